"""No command replaces or deletes a file that an input or another model needs."""

import os
import shutil
import stat
import sys
from pathlib import Path

import numpy as np
import onnx
import pytest
import torch

import onnx_export
from onnx_export.cli import main
from tests.support.onnx_models import WEIGHT, linear

REWRITERS = pytest.mark.parametrize("command", ["repair", "lower"])
NETS = """
import torch
from parts import Layer

def build():
    return Layer(2, 2), (torch.ones(1, 2),)

def trained():
    model, args = build()
    model.load_state_dict(torch.load("w.pt"))
    return model, args
"""


def save(path, weight=WEIGHT):
    location = f"{Path(path).name}.data"
    onnx.save(linear(weight, width=41), path, save_as_external_data=True, location=location)


def weight_of(path):
    return onnx.numpy_helper.to_array(onnx.load(path).graph.initializer[0])


def contents(folder="."):
    files = (file for file in Path(folder).rglob("*") if "__pycache__" not in file.parts)
    return {file: file.read_bytes() for file in files if file.is_file()}


def mode_of(path):
    return stat.S_IMODE(os.stat(path).st_mode)


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    """Has m.onnx, with a false annotation, and its weights in m.onnx.data."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))
    save("m.onnx")
    Path("nets.py").write_text(NETS)
    Path("parts.py").write_text("from torch.nn import Linear as Layer")
    umask = os.umask(0o022)
    yield
    os.umask(umask)
    for name in ("nets", "parts"):
        sys.modules.pop(name, None)


@pytest.fixture
def refused(capsys):
    def run(command, words):
        before = contents()
        assert main(command.split()) == 2
        (line,) = capsys.readouterr().err.splitlines()
        assert words in line
        assert contents() == before

    return run


@REWRITERS
@pytest.mark.parametrize("source", ["m.onnx", "orig.onnx"])
@pytest.mark.parametrize("copy", [shutil.copy, os.link])
def test_a_copy_that_shares_the_weights_still_loads(command, source, copy):
    copy("m.onnx", "orig.onnx")
    before = contents()
    assert main([command, source, "-o", "m.onnx"]) == 0
    assert np.array_equal(weight_of("m.onnx"), WEIGHT)
    assert contents() == before | {Path("m.onnx"): Path("m.onnx").read_bytes()}
    assert onnx_export.check("m.onnx").ok == (command == "repair")


@REWRITERS
@pytest.mark.parametrize("sharer", [None, "backup", "m.onnx.bak", "link"])
def test_old_weights_are_deleted_only_if_nothing_beside_them_needs_them(command, sharer):
    save("new.onnx", 2 * WEIGHT)
    if sharer == "link":
        os.symlink("m.onnx.data", sharer)
    elif sharer:
        shutil.copy("m.onnx", sharer)
    assert main([command, "new.onnx", "-o", "m.onnx"]) == 0
    assert np.array_equal(weight_of("m.onnx"), 2 * WEIGHT)
    assert os.path.exists("m.onnx.data") == bool(sharer)


def test_the_replaced_models_weights_stay_if_an_input_elsewhere_uses_them():
    os.mkdir("out")
    for name in ("m.onnx", "m.onnx.data"):
        os.rename(name, f"out/{name}")
    outer = onnx.load("out/m.onnx", load_external_data=False)
    outer.graph.initializer[0].external_data[0].value = "out/m.onnx.data"
    outer.graph.initializer[0].name = outer.graph.node[0].input[1] = "renamed"
    Path("outer.onnx").write_bytes(outer.SerializeToString())
    assert main(["repair", "outer.onnx", "-o", "out/m.onnx"]) == 0
    assert all(np.array_equal(weight_of(path), WEIGHT) for path in ("outer.onnx", "out/m.onnx"))


@REWRITERS
@pytest.mark.parametrize("output", ["m.onnx.data", "here/./m.onnx.data", "soft.onnx", "hard.onnx"])
def test_the_inputs_weights_are_refused_under_any_name(refused, command, output):
    os.symlink(".", "here")
    os.symlink("m.onnx.data", "soft.onnx")
    os.link("m.onnx.data", "hard.onnx")
    refused(f"{command} m.onnx -o {output}", "that is the input")


@pytest.mark.parametrize("command", ["repair m.onnx", "lower m.onnx", "export nets:build"])
def test_another_models_weights_are_refused(refused, command):
    save("other.onnx")
    refused(f"{command} -o other.onnx.data", "other.onnx keeps its weights there")


def test_the_export_function_refuses_a_models_weights():
    before = contents()
    with pytest.raises(FileExistsError, match="keeps its weights there"):
        onnx_export.export(torch.nn.ReLU(), torch.ones(2), "m.onnx.data")
    assert contents() == before


@pytest.mark.parametrize(
    "command",
    [
        "repair m.onnx --inputs in.npz -o in.npz",
        "export nets:build in.npz --inputs in.npz",
        "export nets:build w.pt --checkpoint w.pt",
        "export nets:build --checkpoint w.pt ./w.pt",
        "export nets:trained w.pt",
        "export nets:build nets.py",
        "export nets.py:build -o parts.py",
        "export w.pt w.pt",
    ],
)
def test_every_other_input_is_refused(refused, command):
    np.savez("in.npz", x=np.ones((1, 40), np.float32))
    torch.save(torch.nn.Linear(2, 2).state_dict(), "w.pt")
    refused(command, "that is the input")


def test_an_input_named_like_the_outputs_data_is_kept():
    with open("out.onnx.data", "wb") as file:
        np.savez(file, x=np.ones((1, 40), np.float32))
    before = Path("out.onnx.data").read_bytes()
    assert main(["repair", "m.onnx", "-o", "out.onnx", "--inputs", "out.onnx.data"]) == 0
    assert np.array_equal(weight_of("out.onnx"), WEIGHT)
    assert Path("out.onnx.data").read_bytes() == before


def test_export_takes_its_path_after_an_option_and_spares_a_backups_weights():
    torch.save(state := torch.nn.Linear(2, 2).state_dict(), "w.pt")
    shutil.copy("m.onnx", "backup.onnx")
    assert main(["export", "nets:build", "--checkpoint", "w.pt", "m.onnx", "--no-validate"]) == 0
    torch.testing.assert_close(onnx_export.read_state("m.onnx"), state)
    assert np.array_equal(weight_of("backup.onnx"), WEIGHT)


@REWRITERS
@pytest.mark.parametrize("external", [True, False])
def test_a_download_caches_blobs_are_untouched(command, external, refused):
    os.mkdir("blobs")
    os.mkdir("snapshot")
    if not external:
        onnx.save(linear(width=41), "m.onnx")
    for name, blob in (("m.onnx", "blobs/0a1b"), ("m.onnx.data", "blobs/2c3d")):
        os.rename(name, blob)
        os.symlink(f"../{blob}", f"snapshot/{name}")
    if external:
        refused(f"{command} snapshot/m.onnx -o blobs/0a1b", "that is the input")
    blobs = contents("blobs")
    assert main([command, "snapshot/m.onnx", "-o", "snapshot/m.onnx"]) == 0
    assert np.array_equal(weight_of("snapshot/m.onnx"), WEIGHT)
    assert contents("blobs") == blobs


def test_a_link_to_an_onnx_file_is_written_through():
    os.symlink("m.onnx", "latest.onnx")
    assert main(["repair", "latest.onnx", "-o", "latest.onnx"]) == 0
    assert os.readlink("latest.onnx") == "m.onnx"
    assert onnx_export.check("m.onnx").ok


@REWRITERS
@pytest.mark.parametrize("source", ["m.onnx", "public.onnx"])
def test_a_replaced_model_keeps_its_modes(command, source):
    save("public.onnx", 2 * WEIGHT)
    os.chmod("m.onnx", 0o664)
    os.chmod("m.onnx.data", 0o600)
    assert main([command, source, "-o", "m.onnx"]) == 0
    (data,) = Path().glob("m.onnx*.data")
    assert (mode_of("m.onnx"), mode_of(data)) == (0o664, 0o600)


@REWRITERS
@pytest.mark.parametrize("mode", [0o600, 0o644])
def test_a_new_copy_is_as_private_as_its_source(command, mode):
    os.chmod("m.onnx.data", mode)
    assert main([command, "m.onnx", "-o", "new.onnx"]) == 0
    assert mode_of("new.onnx") == mode_of("new.onnx.data") == mode
