"""For onnxruntime, a call is a function that runs anywhere and that the operator library fuses."""

import json
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import onnx
import onnxruntime
import pytest
import torch
from torch import nn
from torch.nn import functional

import onnx_export
import torch_ext.nn
from onnx_export.cli import main
from onnx_export.exporter.parity import library
from onnx_export.rewrite.passes import expand_samplers
from tests.support.runtimes import onnxruntime_runner, openvino_runner, operators

AXES = {0: "batch", 2: "height", 3: "width"}


class Calls(nn.Module):
    def __init__(self):
        super().__init__()
        self.gain = nn.Parameter(torch.tensor(0.5))

    def forward(self, image, flow, theta):
        moved = torch_ext.warp(torch_ext.warp(image, flow), flow * self.gain)
        grid = flow.permute(0, 2, 3, 1)
        return (
            moved,
            functional.grid_sample(image, grid, padding_mode="border", align_corners=False),
            torch_ext.affine_sample(image, theta, (3, image.shape[3])),
            torch_ext.splat(image[:1], grid, image.shape[2:]),
            torch_ext.grid_sample(
                torch_ext.splat(image[:, :, 0], grid[:, 0, :, :1], (5,)),
                grid[:, 1, :, 1:],
                padding_mode="border",
            ),
        )


def inputs(batch, height, width):
    torch.manual_seed(batch)
    shapes = (batch, 3, height, width), (batch, 2, height, width), (batch, 2, 3)
    return dict(zip(("image", "flow", "theta"), map(torch.randn, shapes), strict=True))


def assert_agrees(run, model):
    given = inputs(3, 7, 4)
    with torch.no_grad():
        expected = model(**{name: x.double() for name, x in given.items()})
    for actual, wanted in zip(run({n: x.numpy() for n, x in given.items()}), expected, strict=True):
        np.testing.assert_allclose(actual, wanted, atol=2e-5)


def executed(path, feed, folder):
    """The operators that a session with the library runs."""
    options = onnxruntime.SessionOptions()
    options.register_custom_ops_library(onnx_export.get_library_path())
    options.enable_profiling, options.profile_file_prefix = True, str(folder / "profile")
    session = onnxruntime.InferenceSession(path, options)
    session.run(None, feed)
    events = json.loads(Path(session.end_profiling()).read_text())
    return [event["args"]["op_name"] for event in events if event["cat"] == "Node"]


@pytest.fixture(scope="module")
def exported(tmp_path_factory):
    path, model = tmp_path_factory.mktemp("functions") / "m.onnx", Calls()
    args, axes = tuple(inputs(2, 5, 6).values()), (AXES, AXES, {0: "batch"})
    report = onnx_export.export(model, args, path, dynamic_shapes=axes)
    return SimpleNamespace(model=model, path=path, report=report)


def test_calls_with_one_body_share_a_function(exported):
    proto = onnx.load(exported.path)
    onnx.checker.check_model(proto, full_check=True)
    calls = [node.op_type for node in proto.graph.node if node.domain == "gridwarp"]
    assert calls == ["Pull_0", "Pull_0", "Pull_1", "Pull_2", "Push_0", "Push_1", "Pull_3"]
    assert [function.name for function in proto.functions] == list(dict.fromkeys(calls))
    assert proto.ir_version == 8


@pytest.mark.parametrize("library", [False, True])
def test_it_is_right_both_ways(exported, library):
    assert_agrees(onnxruntime_runner(exported.path, library=library), exported.model)


def test_with_the_library_a_warp_is_one_kernel(tmp_path):
    image, flow, _ = inputs(2, 5, 6).values()
    path = tmp_path / "m.onnx"
    onnx_export.export(torch_ext.nn.Warp(), (image, flow), path, dynamic_shapes=(AXES, AXES))
    assert executed(path, {"input": image.numpy(), "flow": flow.numpy()}, tmp_path) == ["Pull_0"]


@pytest.mark.parametrize(
    ("target", "opset"), [("openvino", None), ("portable", 16), ("onnxruntime", 21)]
)
def test_lowering_it_gives_a_flat_file(exported, target, opset):
    lowered = onnx_export.lower(exported.path, target=target, opset=opset)
    onnx.checker.check_model(lowered, full_check=True)
    assert not lowered.functions and "CastLike" not in operators(lowered)
    results = {x.output[0] for x in onnx.load(exported.path).graph.node if x.domain == "gridwarp"}
    assert results <= {name for node in lowered.graph.node for name in node.output}
    assert {each.domain: each.version for each in lowered.opset_import} == {"": opset or 18}
    runner = openvino_runner if target == "openvino" else onnxruntime_runner
    assert_agrees(runner(lowered), exported.model)


def test_the_other_tools_take_it(exported, capsys):
    report = onnx_export.check(exported.path, custom_ops=[onnx_export.get_library_path()])
    assert report.ok and not report.findings
    assert onnx_export.repair(exported.path) == onnx.load(exported.path)
    assert main(["inspect", str(exported.path)]) == 0 and "output_4" in capsys.readouterr().out
    retrained = Calls()
    nn.init.constant_(retrained.gain, -2)
    written = onnx_export.write_state(exported.path, retrained.state_dict())
    assert_agrees(onnxruntime_runner(written, library=True), retrained)


def test_a_fault_that_only_the_library_shows_is_refused(tmp_path, monkeypatch):
    right = expand_samplers.attributes_of
    monkeypatch.setattr(
        expand_samplers, "attributes_of", lambda *a, **k: right(*a, **k) | {"order": "ij"}
    )
    image, flow, _ = inputs(1, 5, 6).values()
    with pytest.raises(onnx_export.ExportError) as raised:
        onnx_export.export(torch_ext.nn.Warp(), (image, flow), tmp_path / "m.onnx")
    (error,) = raised.value.report.errors
    assert error.kind == "reference-mismatch" and "with the operator library" in error.message


@pytest.mark.parametrize("edit", ["body", "attribute", "failing body", "failing kernel"])
def test_an_edited_call_is_told_from_a_fault_of_the_optimizer(exported, edit):
    proto = onnx.load(exported.path)
    call = next(node for node in proto.graph.node if node.op_type == "Pull_1")
    (body,) = (each for each in proto.functions if each.name == "Pull_1")
    (padding,) = (each for each in call.attribute if each.name == "padding")
    if edit.endswith("body"):
        (sampler,) = (node for node in body.node if node.op_type == "GridSample")
        sampler.input[0], image = "edited", sampler.input[0]
        op, operands = ("Neg", [image]) if edit == "body" else ("Concat", [image, image])
        node = onnx.helper.make_node(op, operands, ["edited"], axis=None if op == "Neg" else 0)
        body.node.insert(list(body.node).index(sampler), node)
    else:
        padding.s = b"circular,circular" if edit == "attribute" else b"border"
    feed = {name: x.numpy() for name, x in inputs(2, 5, 6).items()}
    report = onnx_export.check(proto, feed, custom_ops=onnx_export.get_library_path())
    (error,) = (each for each in report.errors if each.kind.endswith("-mismatch"))
    assert error.kind == "library-mismatch" and "optimiz" not in error.message + error.fix
    assert "the library and the body of" in error.message and "gridwarp::Pull_1" in error.message
    assert edit.startswith("failing") or error.value == call.output[0]


def test_a_missing_library_is_noted(monkeypatch):
    monkeypatch.setattr("onnx_export.library.FILE", "missing.so")
    (note,) = library.with_library(lambda path: pytest.fail("there is no library"))
    assert (note.severity, note.kind) == ("note", "unfused") and "not built" in note.message


def test_calls_past_the_librarys_names_run_their_bodies(tmp_path):
    class Many(nn.Module):
        def forward(self, image, grid):
            options = {"mode": "nearest", "padding_mode": "constant"}
            return [torch_ext.grid_sample(image, grid, fill=k, **options) for k in range(130)]

    image, grid, path = (
        torch.tensor([[[5.0, 7]]]),
        torch.tensor([[[0.5], [9]]]),
        tmp_path / "m.onnx",
    )
    report = onnx_export.export(Many(), (image, grid), path, validate=False)
    (note,) = [each for each in report.findings if each.kind == "unfused"]
    assert note.details["values"] == ["output_128", "output_129"]
    results = onnxruntime_runner(path, library=True)({"image": image.numpy(), "grid": grid.numpy()})
    assert [each.ravel().tolist() for each in results] == [[7, k] for k in range(130)]
