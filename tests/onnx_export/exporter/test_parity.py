"""Validation refuses wrong exports and names the cause, and lets rounding and ties pass."""

import numpy as np
import pytest
import torch
from torch import nn
from torch.export import Dim
from torch.nn import functional

import onnx_export
import torch_ext.nn
from tests.support.exports import export, refusal
from tests.support.runtimes import onnxruntime_runner, operators

AXES = {0: "batch", 2: "height", 3: "width"}


def hair():
    """Stands for rounding that differs between torch and onnxruntime."""
    return 1e-6 if torch.onnx.is_in_onnx_export() else -1e-6


@pytest.fixture(autouse=True)
def seed():
    torch.manual_seed(0)


def test_a_frozen_size_is_blamed_on_its_line(tmp_path):
    def freezing(x):
        count = len(x)
        ramp = torch.arange(int(x.shape[3]))
        return x * ramp / count

    first, second = refusal(freezing, (torch.randn(2, 1, 4, 5),), tmp_path, (AXES,))
    assert first.kind == second.kind == "frozen-size"
    assert "'batch'" in first.message and "count = len(x)" in first.message
    assert "'width'" in second.message and f"{__file__}:" in second.message
    assert "int(x.shape[3])" in second.message


def test_a_size_that_numpy_froze_is_blamed_on_the_caller(tmp_path):
    def ramped(x):
        return x + torch.from_numpy(np.linspace(-1, 1, x.shape[3], dtype="f4"))

    (error,) = refusal(ramped, (torch.randn(2, 1, 4, 5),), tmp_path, (AXES,))
    assert f"{__file__}:" in error.message and "NumPy" in error.fix


def test_a_layer_that_needs_one_area_freezes_height_and_width(tmp_path):
    def classify(x):
        return x.flatten(1) @ torch.ones(20, 2)

    (error,) = refusal(classify, (torch.randn(2, 1, 4, 5),), tmp_path, (AXES,))
    assert error.kind == "frozen-size" and error.details["frozen"] == ["height", "width"]
    assert "x.flatten(1) @" in error.message


def test_a_branch_on_a_size_is_tried_on_its_other_side(tmp_path):
    def branching(x):
        if x.shape[2] > 100:
            return x[:, :, ::2].repeat_interleave(2, 2)[:, :, : x.shape[2]]
        return x * 1

    args = (torch.randn(2, 1, 8, 9),)
    (error,) = refusal(branching, args, tmp_path, (AXES,))
    assert error.kind == "frozen-size" and "height <= 100" in error.message
    assert "if x.shape[2] > 100:" in error.message
    assert export(branching, args, tmp_path / "small.onnx", ({2: Dim("height", max=100)},)).ok


def test_a_model_for_multiples_of_32_is_validated_at_such_sizes(tmp_path):
    def pyramid(x):
        return x + functional.interpolate(functional.avg_pool2d(x, 32), scale_factor=32)

    axes = ({2: "height", 3: 32 * Dim("columns", max=16)},)
    report = export(pyramid, (torch.randn(1, 1, 64, 64),), tmp_path / "m.onnx", axes)
    assert len({run["height"] for run in report.runs}) >= 3
    assert all(run["height"] % 32 == 0 and run["columns"] <= 16 for run in report.runs)
    (warning,) = report.findings
    assert warning.kind == "restricted-size" and "avg_pool2d" in warning.message


def test_a_blank_example_and_a_tame_grid_hide_nothing(tmp_path):
    def sample(image, grid):
        padding = "border" if torch.onnx.is_in_onnx_export() else "zeros"
        return torch_ext.grid_sample(image, grid, padding_mode=padding)

    (error,) = refusal(sample, (torch.zeros(1, 1, 8, 8), torch.rand(1, 4, 4, 2) / 2), tmp_path)
    assert (error.kind, error.value) == ("reference-mismatch", "output")


def test_ties_and_rounding_are_not_blamed_but_a_fault_behind_them_is(tmp_path):
    def tied(image, wide, scores, fault=0.0):
        halves = torch.arange(8) * 2 + 0.5 + hair()
        pixels = torch.stack(torch.meshgrid(halves, halves, indexing="ij"), -1)[None]
        nearest = torch_ext.grid_sample(image, pixels, "nearest", coords="pixel")
        stock = functional.grid_sample(image, (pixels + 0.5) / 8 - 1, "nearest", "zeros", False)
        spread = torch_ext.splat(nearest, pixels, (16, 16), "nearest", coords="pixel")
        far = torch_ext.warp(wide, torch.full_like(wide, 0.3).expand(1, 2, -1, -1))
        best = (scores.round() + hair() * torch.arange(40)).topk(5).indices
        chosen = scores[best].cumsum(0)
        wrong = fault * torch.onnx.is_in_onnx_export()
        return functional.avg_pool2d(nearest + stock, 2) + wrong, spread, far, chosen + wrong

    args = torch.randn(1, 1, 16, 16), torch.randn(1, 1, 2, 5000), torch.rand(40)
    report = export(tied, args, tmp_path / "m.onnx")
    excused = {finding.value for finding in report.findings if finding.kind == "near-tie"}
    assert report.ok and excused == {"output_0", "output_1", "output_3"}  # output_2 is in tolerance
    (tmp_path / "m.onnx").unlink()
    errors = refusal(lambda *args: tied(*args, fault=0.01), args, tmp_path)
    assert {error.value for error in errors} == {"output_0", "output_3"}


def test_coordinates_that_are_off_by_more_than_rounding_are_blamed(tmp_path):
    def shifted(image, flow, scores):
        error = 0.02 * torch.onnx.is_in_onnx_export()
        best = (scores + error * torch.arange(40)).topk(5).indices
        moved = (torch_ext.warp(image, flow + error, mode) for mode in ("nearest", "bilinear"))
        return *moved, scores[best].cumsum(0)

    args = torch.randn(1, 1, 40, 50), torch.randn(1, 2, 40, 50), torch.rand(40)
    errors = refusal(shifted, args, tmp_path)
    assert [error.value for error in errors] == ["output_0", "output_1", "output_2"]


def test_a_failed_capture_names_the_line(tmp_path, capsys):
    def deciding(x):
        return x if x.sum() > 0 else -x

    (error,) = refusal(deciding, (torch.ones(3),), tmp_path)
    assert error.kind == "capture-failed" and "x.sum() > 0" in error.message
    assert "torch.where" in error.fix and "TORCH_LOGS" not in error.message
    assert "def forward" not in capsys.readouterr().err


def test_an_opset_that_cannot_be_had_is_an_error(tmp_path):
    (error,) = refusal(torch.bitwise_not, (torch.arange(3),), tmp_path, opset=16)
    assert error.kind == "translation-failed" and "needs opset 18" in error.message


def test_one_tensor_passed_twice_is_two_inputs_and_dims_are_obeyed(tmp_path):
    x = torch.randn(4)
    inputs = {"args_0": torch.ones(3), "args_1": torch.arange(3.0)}
    axes = ({0: "n"}, {0: "m"})
    report = export(torch.sub, (x, x), tmp_path / "m.onnx", axes, inputs=inputs, dims={"n": [9]})
    assert report.runs == [{"n": 4}, {"n": 3}, {"n": 9}]


def test_samplers_in_both_branches_of_a_cond(tmp_path):
    def either(x, grid):
        branches = (
            lambda x, grid: torch_ext.grid_sample(x, grid, padding_mode="circular"),
            lambda x, grid: functional.grid_sample(x, grid, align_corners=True),
        )
        return torch.cond(x.sum() > 0, *branches, (x, grid))

    x, grid = torch.rand(2, 1, 4, 5), torch.randn(2, 3, 3, 2)
    report = export(
        either, (x, grid), tmp_path / "m.onnx", inputs={"args_0": -x}, target="portable"
    )
    assert report.ok and not any(finding.severity == "warning" for finding in report.findings)
    assert "GridSample" not in operators(tmp_path / "m.onnx")


def test_numbers_in_the_result_become_scalars_and_text_is_left_out(tmp_path):
    def describing(x):
        return {"twice": 2 * x, "unit": "mm", "shape": tuple(x.shape), "step": 0.5, "none": None}

    export(describing, (torch.ones(2, 3),), tmp_path / "m.onnx", ({0: "n"},))
    outputs = onnxruntime_runner(tmp_path / "m.onnx")({"args_0": torch.ones(1, 3).numpy()})
    assert [each.tolist() for each in outputs] == [[[2, 2, 2]], 1, 3, 0.5]


def test_dynamic_shapes_names_only_the_dynamic_parts(tmp_path):
    batch = {"bias": [torch.randn(1)], "x": torch.randn(4)}
    axes = ({"x": {0: "n"}},)
    report = export(lambda d: d["bias"][0] + d["x"], (batch,), tmp_path / "m.onnx", axes)
    shapes = [report.values[name].declared.shape for name in ("args_0_bias_0", "args_0_x")]
    assert shapes == [(1,), ("n",)]


@pytest.mark.skipif(torch.__version__ < "2.14", reason="torch.export lists a **kwargs entry twice")
def test_dynamic_shapes_reaches_into_kwargs(tmp_path):
    class Summing(nn.Module):
        def forward(self, x, **rest):
            return x + rest["scale"] * rest["y"]

    x = torch.randn(4)
    report = onnx_export.export(
        Summing(),
        x,
        tmp_path / "m.onnx",
        kwargs={"scale": x[:1], "y": x},
        dynamic_shapes={"y": {0: "n"}, "x": {0: "n"}},
    )
    shapes = [report.values[name].declared.shape for name in ("x", "scale", "y")]
    assert shapes == [("n",), (1,), ("n",)]


@pytest.mark.parametrize("in_place", [True, False])
def test_a_model_that_keeps_state_is_refused_and_left_as_it_was(tmp_path, in_place):
    class Counting(nn.Module):
        def __init__(self):
            super().__init__()
            self.register_buffer("calls", torch.zeros(()))

        def forward(self, x):
            self.calls = self.calls.add_(1) if in_place else self.calls + 1
            return x * self.calls

    model = Counting()
    with pytest.raises(onnx_export.ExportError, match="reference-mismatch"):
        onnx_export.export(model, torch.ones(3), tmp_path / "m.onnx")
    assert model.calls == 0 and not model._forward_hooks


def test_a_fixed_program_is_not_blamed_on_the_models_code(tmp_path):
    program = torch.export.export(nn.ReLU(), (torch.ones(3),))
    with pytest.raises(onnx_export.ExportError, match="fixed in this program"):
        onnx_export.export(program, None, tmp_path / "m.onnx", dynamic_shapes=({0: "n"},))


def test_an_example_that_does_not_fit_is_one_finding_without_a_made_up_line(tmp_path):
    with pytest.raises(onnx_export.ExportError, match="4 channels") as raised:
        onnx_export.export(nn.Conv1d(4, 1, 1), torch.ones(1, 3, 2), tmp_path / "m.onnx")
    assert [each.details["line"] for each in raised.value.report.findings] == [None]


def test_a_remark_names_the_padding_as_it_was_given(tmp_path):
    x = torch.randn(1, 1, 4)
    report = export(torch_ext.warp, (x, x), tmp_path / "m.onnx", validate=False)
    assert "with zeros padding" in report.findings[0].message


def test_an_example_batch_of_one_does_not_hide_a_mixed_up_batch(tmp_path):
    def reversing(x):
        return x if x.shape[0] == 1 else x.flip(0)

    (error,) = refusal(reversing, (torch.randn(1, 3),), tmp_path, ({0: "batch"},))
    assert error.kind == "frozen-size" and "x.shape[0] == 1" in error.message


def test_a_dynamic_int_is_tried_at_other_values(tmp_path):
    def resizing(x, side):
        return torch_ext.affine_sample(x, torch.eye(2, 3)[None], (side, side))

    args, axes = (torch.randn(1, 1, 3, 4), 5), (None, Dim.DYNAMIC)
    (error,) = refusal(lambda x, count: x * len(range(count)), args, tmp_path, axes)
    assert error.kind == "frozen-size" and "range(count)" in error.details["line"]
    assert export(resizing, args, tmp_path / "m.onnx", axes).ok


def test_names_in_the_order_of_kwargs_do_not_swap_two_inputs(tmp_path):
    kwargs = {"flow": torch.ones(1, 1, 2), "input": torch.ones(1, 1, 2)}
    with pytest.raises(ValueError, match="in the order input, flow"):
        onnx_export.export(
            torch_ext.nn.Warp(), (), tmp_path / "m.onnx", kwargs=kwargs, input_names=list(kwargs)
        )
