"""`gridwarp export` and `gridwarp lower`."""

import json
import sys
from pathlib import Path

import numpy as np
import onnx
import pytest
import torch
from safetensors.torch import save_file

import onnx_export
import torch_ext.nn
from onnx_export.cli import main
from onnx_export.model.saving import save_model
from tests.onnx_export.rewrite.test_lowering import assert_samples_right, feed_for, samplers
from tests.support.runtimes import onnxruntime_runner, operators

NETS = """
import torch, torch_ext.nn

def build():
    print("building")
    return torch_ext.nn.DeformationField((3, 3))

class Frozen(torch.nn.Module):
    def forward(self, x):
        return x / len(x)

def frozen():
    return Frozen(), (torch.ones(3),), ({0: "n"},)

def mistranslated():
    return torch.nn.AvgPool2d(2, divisor_override=3), (torch.rand(1, 1, 4, 4),)
"""


@pytest.fixture(autouse=True)
def project(tmp_path, monkeypatch):
    (tmp_path / "nets.py").write_text(NETS)
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))
    yield
    sys.modules.pop("nets", None)


def trained_field():
    torch.manual_seed(0)
    field = torch_ext.nn.DeformationField((3, 3)).requires_grad_(False)
    field.displacement.normal_(std=0.2)
    return field


def assert_is(path, field, name):
    x = torch.randn(1, 2, 11, 5)
    (actual,) = onnxruntime_runner(path)({name: x.numpy()})
    np.testing.assert_allclose(actual, field(x), atol=1e-4)


def test_a_factory_with_a_checkpoint(capsys):
    torch.save({"epoch": 3, "model": trained_field().state_dict()}, "last.pt")
    shape = "image=1,2,height:6,width:7"
    assert (
        main(["export", "nets:build", "--checkpoint", "last.pt", "--shape", shape, "--json"]) == 0
    )
    assert json.loads(capsys.readouterr().out)["ok"]
    assert_is("build.onnx", trained_field(), "image")


@pytest.mark.parametrize("decomposed", [False, True])
def test_a_saved_program(decomposed, capsys):
    axes = ({2: torch.export.Dim.DYNAMIC, 3: torch.export.Dim.DYNAMIC},)
    untrained = torch_ext.nn.DeformationField((3, 3))
    program = torch.export.export(untrained, (torch.randn(1, 2, 6, 7),), dynamic_shapes=axes)
    torch.export.save(program.run_decompositions() if decomposed else program, "field.pt2")
    save_file(trained_field().state_dict(), "field.safetensors")
    assert main(["export", "field.pt2", "out.onnx", "--checkpoint", "field.safetensors"]) == 0
    assert "float32[1, 2, input_2, input_3]" in capsys.readouterr().out
    assert_is("out.onnx", trained_field(), "input")
    assert list(onnx_export.read_state("out.onnx")) == ["displacement"]


def test_a_failed_export_is_status_1(tmp_path, capsys):
    assert main(["export", "nets.py:frozen", "-o", "out.onnx"]) == 1
    assert "return x / len(x)" in capsys.readouterr().out
    assert not (tmp_path / "out.onnx").exists()


def test_lower_keeps_external_data_external(tmp_path, capsys):
    options = [("cubic", "border", 0)]
    model = samplers(3, options)
    model.graph.initializer.append(onnx.numpy_helper.from_array(feed_for(3)["x"], "x"))
    del model.graph.input[0]
    save_model(model, "volume.onnx", external_data=True)
    assert main(["lower", "volume.onnx", "--target", "openvino", "--opset", "16"]) == 0
    assert "0 GridSample nodes (it had 1)" in capsys.readouterr().out
    path = tmp_path / "volume.lowered.onnx"
    assert "GridSample" not in operators(path) and (tmp_path / f"{path.name}.data").exists()
    assert_samples_right(onnxruntime_runner(path)(feed_for(3)), feed_for(3), options)


@pytest.mark.parametrize(
    ("command", "words"),
    [
        ("export missing.pt2", "missing.pt2: No such file"),
        ("export nets.py", "not a program from torch.export.save"),
        ("export other.pt", "use module:factory with --checkpoint"),
        ("export elsewhere/nets.py:frozen", "elsewhere/nets.py: No such file"),
        ("export torch_ext.nn:Warp --shape flow=1,1,2 --shape input=1,1,2", "order input, flow"),
        ("export nets:absent", "cannot get a model from nets:absent"),
        ("export os:getcwd", "must return a module"),
        ("export nets:Frozen", "gave no example input"),
        ("export nets:Frozen --shape 1x2", "--shape must look like"),
        ("export nets:Frozen --shape 99999,99999", "past the limit"),
        ("export nets:Frozen --shape 2 --shape 2", "do not fit forward"),
        ("export nets:Frozen --shape 2 --target tpu", "target must be one of"),
        ("export nets:Frozen --shape 2 --checkpoint nets.py", "not a checkpoint"),
        ("export nets:Frozen --shape 2 --checkpoint other.pt", "does not fit the model"),
        ("lower missing.onnx", "missing.onnx: No such file"),
        ("lower nets.py", "not an ONNX model"),
    ],
)
def test_bad_input_is_one_line_and_status_2(command, words, capsys):
    torch.save({"weight": torch.ones(2)}, "other.pt")
    assert main(command.split()) == 2
    (line,) = capsys.readouterr().err.splitlines()
    assert words in line


def unknown_input_type(model):
    model.graph.input[0].type.tensor_type.elem_type = 999


def unknown_tensor_type(model):
    model.graph.initializer.add(name="w", data_type=999, dims=[1], raw_data=b"1234")


def size_name_that_is_not_text(model):
    model.graph.input[0].type.tensor_type.shape.dim[0].dim_param = "BYTES"


def short_external_data(model):
    Path("data").write_bytes(bytes(100))
    tensor = model.graph.initializer.add(name="w", data_type=1, dims=[999], data_location=1)
    tensor.external_data.add(key="location", value="data")


@pytest.mark.parametrize(
    "spoil",
    [unknown_input_type, unknown_tensor_type, size_name_that_is_not_text, short_external_data],
)
def test_lower_refuses_a_malformed_model_in_one_line(spoil, capsys):
    model = samplers(2, [("linear", "zeros", 0)])
    model.graph.input[0].name = model.graph.node[0].input[0] = "\x1b[2J"
    spoil(model)
    Path("m.onnx").write_bytes(model.SerializeToString().replace(b"BYTES", b"\xff\xfeTES"))
    assert main(["lower", "m.onnx", "--target", "portable", "out.onnx"]) == 2
    (line,) = capsys.readouterr().err.splitlines()
    assert line.isprintable() and not Path("out.onnx").exists()


@pytest.mark.parametrize(
    "rest", ["a --opset 16 b", "--opset 16 a b", "-o a b", "--opset 16 --what"]
)
def test_a_second_path_or_an_unknown_option_is_still_refused(rest):
    with pytest.raises(SystemExit, match="2"):
        main(["lower", "m.onnx", *rest.split()])


def test_a_failed_model_is_kept_where_asked(capsys):
    command = ["export", "nets:mistranslated", "m.onnx", "--keep-failed"]
    assert main([*command, "failed.onnx", "--json"]) == 1
    assert json.loads(capsys.readouterr().out)["kept"] == "failed.onnx"
    assert operators("failed.onnx")["AveragePool"] == 1 and not Path("m.onnx").exists()

    assert main(["export", "nets:frozen", "m.onnx", "--keep-failed", "none.onnx"]) == 1
    assert "no model to keep" in capsys.readouterr().out and not Path("none.onnx").exists()

    for path in ("./m.onnx", "nets.py", "missing/failed.onnx"):
        assert main([*command, path]) == 2
    assert Path("nets.py").read_text() == NETS and not Path("m.onnx").exists()
