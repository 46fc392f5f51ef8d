import json
import subprocess
import sys
from pathlib import Path

import numpy as np
import onnx
import pytest

from onnx_export import check
from onnx_export.cli import main
from tests.support.onnx_models import ENDLESS, RELU, STALE, model


@pytest.fixture
def gridwarp(tmp_path, monkeypatch, capsys):
    """Runs the command on a model saved as m.onnx, and returns status, stdout and stderr."""
    monkeypatch.chdir(tmp_path)

    def run(command, source, *options):
        onnx.save(model(source) if isinstance(source, str) else source, "m.onnx")
        return main([command, "m.onnx", *options]), *capsys.readouterr()

    return run


def test_a_sound_model_passes(gridwarp):
    status, out, err = gridwarp("check", RELU, "--provider", "CPUExecutionProvider")
    assert (status, err) == (0, "")
    assert out.splitlines()[0].split() == ["value", "role", "declared", "inferred", "observed"]
    assert out.splitlines()[-1].startswith("PASSED")


def test_a_faulty_model_has_status_1(gridwarp):
    status, out, _ = gridwarp("check", STALE)
    assert status == 1
    assert "error: wrong-size at 'a'" in out


def test_a_model_that_no_input_suits_has_status_2(gridwarp):
    text = "g (float[7, 11] x, int64[3] s) => (float[?, ?, ?] y) { y = Reshape(x, s) }"
    status, out, _ = gridwarp("check", text)
    assert status == 2
    assert "--inputs" in out


def test_json_dims_and_inputs(gridwarp):
    np.savez("in.npz", x=np.ones((9, 3), np.float32))
    status, out, _ = gridwarp("check", RELU, "--json", "--inputs", "in.npz", "--dim", "N=4,6")
    document = json.loads(out)
    assert (status, document["version"]) == (0, 1)
    assert document["runs"] == [{"N": 9}, {"N": 4}, {"N": 6}]


def test_a_hang_has_status_1(gridwarp):
    status, out, _ = gridwarp("check", ENDLESS, "--timeout", "1")
    assert status == 1
    assert "runtime-hang" in out


@pytest.mark.parametrize(
    "options",
    [
        ["--inputs", "absent.npz"],
        ["--inputs", "m.onnx"],
        ["--inputs", "pickled.npz"],
        ["--dim", "M=3"],
        ["--provider", "Abacus"],
        ["--timeout", "0"],
    ],
    ids=" ".join,
)
def test_a_bad_option_gets_one_line(gridwarp, options):
    np.savez("pickled.npz", x=np.array([{}], object))
    status, out, err = gridwarp("check", RELU, *options)
    assert (status, out, err.count("\n")) == (2, "", 1)


@pytest.mark.parametrize(
    ("field", "value"), [(8, 1), (10, 9), (10, 12)], ids=["encrypted", "deflate64", "false bzip2"]
)
def test_an_archive_that_cannot_be_unpacked_gets_one_line(gridwarp, field, value):
    np.savez("in.npz", x=np.ones((9, 3), np.float32))
    archive = bytearray(Path("in.npz").read_bytes())
    archive[archive.rindex(b"PK\1\2") + field] = value  # the directory's flags, or its method
    Path("in.npz").write_bytes(archive)
    status, out, err = gridwarp("check", RELU, "--inputs", "in.npz")
    assert (status, out, err.count("\n")) == (2, "", 1)
    assert "in.npz is not an .npz file" in err


@pytest.mark.parametrize("command", ["check", "inspect", "repair"])
def test_a_missing_or_truncated_file_gets_one_line(command, tmp_path, capsys):
    (tmp_path / "cut.onnx").write_bytes(model(RELU).SerializeToString()[:30])
    for name in ("absent.onnx", "cut.onnx"):
        assert main([command, str(tmp_path / name)]) == 2
        out, err = capsys.readouterr()
        assert (out, err.count("\n")) == ("", 1)
        assert name in err


@pytest.mark.parametrize("command", ["check", "inspect", "repair"])
def test_names_print_as_plain_text(gridwarp, command):
    name = "\x1b[2J\r\n\u202e[bold]<b>{0}%s"
    faulty = model(STALE)
    graph = faulty.graph
    graph.node[0].output[0] = graph.node[1].input[0] = graph.value_info[0].name = name
    graph.node[0].name = graph.input[0].type.tensor_type.shape.dim[0].dim_param = name
    _, out, _ = gridwarp(command, faulty)
    assert r"\x1b[2J\r\n\u202e[bold]<b>{0}%s" in out
    assert out.replace("\n", "").isprintable()


def test_inspect_lists_values_without_running(gridwarp):
    status, out, _ = gridwarp("inspect", ENDLESS)
    assert status == 0
    assert "Loop#0/body/w" in out
    document = json.loads(gridwarp("inspect", RELU, "--json")[1])
    assert (document["ops"], document["dynamic_sizes"]) == ({"Relu": 1}, ["N"])


@pytest.mark.parametrize(
    ("options", "output"),
    [([], "m.repaired.onnx"), (["-o", "m.onnx"], "m.onnx")],
)
def test_repair_writes_a_model_that_passes(gridwarp, options, output):
    status, out, _ = gridwarp("repair", STALE, "--json", *options)
    assert (status, list(json.loads(out)["changes"])) == (0, ["a", "y"])
    assert check(output).findings == []


def test_repair_reports_what_it_cannot_mend(gridwarp):
    text = "g (float[N, 6] x) => (float[?] y) <int64[1] s = {12}> { y = Reshape(x, s) }"
    status, out, _ = gridwarp("repair", text)
    assert status == 1
    assert "frozen-size" in out


def test_the_command_does_not_import_torch(tmp_path):
    onnx.save(model(RELU), tmp_path / "m.onnx")
    command = [
        sys.executable,
        "-X",
        "importtime",
        "-m",
        "onnx_export",
        "check",
        tmp_path / "m.onnx",
    ]
    done = subprocess.run(command, cwd=Path(__file__).parents[3], capture_output=True, text=True)
    imported = {line.rpartition("|")[2].strip() for line in done.stderr.splitlines()}
    assert done.returncode == 0
    assert "onnx" in imported
    assert "torch" not in imported
