"""Operators without a translation, the user's own translations, and the opset that nodes need."""

from functools import partial

import numpy as np
import onnx
import pytest
import torch
from onnxscript import opset18, opset20
from torch.export import Dim
from torch.nn import functional

from onnx_export.exporter.capture import shapes
from tests.support.exports import export, failure, refusal
from tests.support.runtimes import onnxruntime_runner

aten = torch.ops.aten
AXES = {2: "height", 3: "width"}


@torch.library.custom_op("gridwarp_tests::halves", mutates_args=())
def halves(x: torch.Tensor, scale: float) -> tuple[torch.Tensor, torch.Tensor]:
    return x * scale, x * (1 - scale)


halves.register_fake(lambda x, scale: (torch.empty_like(x), torch.empty_like(x)))
HALVES = torch.ops.gridwarp_tests.halves.default


def split(x):
    return halves(x, 0.25)


def lacking(x):
    first, second = split(x)
    return torch.special.bessel_j0(first) + second.sin()


def test_one_run_names_every_operator_in_the_way_with_its_line(tmp_path):
    def broken(x):
        raise RuntimeError("a long story " * 100 + "\n\nand its end")

    raised = failure(lacking, (torch.ones(3),), tmp_path, translations={aten.sin.default: broken})
    custom, special, sine = errors = raised.report.errors
    assert raised.model is None and {each.kind for each in errors} == {"translation-failed"}
    assert "return halves(x, 0.25)" in custom.details["line"]
    assert "(float32[3], 0.25)" in custom.message and "No decompositions" in custom.message
    assert "translations={torch.ops.gridwarp_tests.halves.default: function}" in custom.fix
    assert "function(x, scale)" in custom.fix
    assert "bessel_j0" in special.details["operator"] and "bessel_j0(first)" in special.message
    assert "and its end" in sine.message and "second.sin()" in sine.message


def test_translations_fill_a_gap_and_come_before_ours(tmp_path):
    def model(x, grid):
        return split(x)[1], functional.grid_sample(x, grid, align_corners=True)

    def sample(x, grid, *_):
        return opset18.Abs(opset18.GridSample(x, grid, align_corners=1))

    translations = {
        HALVES: lambda x, scale: (opset18.Mul(x, scale), opset18.Mul(x, 1 - scale)),
        aten.grid_sampler.default: sample,
        aten.grid_sampler_2d.default: sample,
    }
    path, args = tmp_path / "m.onnx", (torch.rand(1, 1, 3, 3), torch.rand(1, 2, 2, 2))
    (warning,) = export(model, args, path, translations=translations).findings
    assert warning.kind == "unused-translation" and "aten.grid_sampler.default" in warning.message
    assert "Abs" in [node.op_type for node in onnx.load(path).graph.node]


@pytest.mark.parametrize(
    "translations, words",
    [
        ([aten.sin.default], "must be a dict"),
        ({aten.sin: abs}, "must be torch.ops.aten.sin.default or"),
        ({"aten::sin": abs}, "got 'aten::sin'"),
        ({aten.sin.default: "Sin"}, "operators to functions"),
    ],
)
def test_translations_of_the_wrong_form(tmp_path, translations, words):
    with pytest.raises(TypeError, match=words):
        export(torch.sin, (torch.ones(1),), tmp_path / "m.onnx", translations=translations)


@pytest.mark.parametrize(
    "translation, words",
    [
        (lambda x: (opset18.Tanh(x), x), "must return one value, got 2"),
        (lambda x: opset18.ReduceSum(x, keepdims=0), "differ in rank"),
    ],
)
def test_a_translation_with_other_results_writes_no_file(tmp_path, translation, words):
    options = {"translations": {aten.tanh.default: translation}, "validate": False}
    (error,) = refusal(torch.tanh, (torch.ones(3),), tmp_path, **options)
    assert error.kind == "translation-failed" and words in error.message


def test_quick_shapes_keep_the_layout_and_the_checks(tmp_path):
    def viewing(x):
        larger = functional.interpolate(x.permute(0, 3, 1, 2), scale_factor=2, mode="bilinear")
        return larger.permute(0, 2, 3, 1).view(-1, 3)

    args = torch.ones(2, 3, 4, 4), torch.ones(3, 1, 1, 2)
    sample = partial(functional.grid_sample, align_corners=True)
    (error,) = refusal(sample, args, tmp_path, validate=False)
    assert error.kind == "capture-failed"
    assert export(viewing, (torch.rand(2, 4, 4, 3),), tmp_path / "m.onnx").ok


def test_the_default_opset_rises_for_a_node_and_a_lower_one_is_refused(tmp_path):
    def model(x):
        return functional.gelu(x).amax(1)

    args, path = (torch.randn(2, 3),), tmp_path / "model.onnx"
    options = {"translations": {aten.gelu.default: opset20.Gelu}, "validate": False}
    export(model, args, path, **options)
    onnx.checker.check_model(path, full_check=True)
    assert [each.version for each in onnx.load(path).opset_import] == [20]
    (error,) = refusal(model, args, tmp_path, opset=19, **options)
    assert "needs opset 20" in error.message and "functional.gelu(x)" in error.details["line"]


def test_a_type_raises_the_opset_and_one_that_none_takes_is_refused(tmp_path):
    path = tmp_path / "model.onnx"
    export(torch.sin, (torch.ones(2, dtype=torch.bfloat16),), path, validate=False)
    onnx.checker.check_model(path, full_check=True)
    options = {"translations": {aten.neg.default: opset18.Sin}, "validate": False}
    (error,) = refusal(lambda x: -x, (torch.arange(3),), tmp_path, **options)
    assert "does not take int64" in error.message and "lambda x: -x" in error.details["line"]


def test_a_node_that_onnxruntime_lacks_has_its_line(tmp_path):
    def model(x):
        return functional.conv1d(x, x)

    raised = failure(model, (torch.ones(1, 1, 3, dtype=torch.float64),), tmp_path)
    (error,) = raised.report.errors
    assert error.kind == "runtime-refused" and "conv1d(x, x)" in error.details["line"]
    assert [node.op_type for node in raised.model.graph.node] == ["Conv"]  # and no bias of zeros


def test_resized_sizes_are_whole_multiples_and_the_report_spells_them_out(tmp_path):
    def pyramid(x):
        modes = ("nearest", "bilinear", "bicubic", "nearest-exact")
        small = sum(functional.interpolate(x, scale_factor=0.25, mode=mode) for mode in modes)
        return small, functional.interpolate(small, scale_factor=4.0, mode="bilinear")

    path, axes = tmp_path / "m.onnx", ({2: 32 * Dim("h"), 3: "width"},)
    report = export(pyramid, (torch.randn(1, 1, 64, 23),), path, axes)
    assert [report.values[f"output_{i}"].declared.shape[2] for i in (0, 1)] == ["8*h", "32*h"]
    assert "h=2, on args_0[1, 1, 64, 23]" in str(report)
    x = torch.randn(1, 1, 32, 17)
    outputs = onnxruntime_runner(path)({"args_0": x.numpy()})
    for actual, expected in zip(outputs, pyramid(x.double()), strict=True):
        np.testing.assert_allclose(actual, expected, atol=1e-5)


def test_whole_numbers_give_the_sizes_that_floats_do():
    factors = [1 / n for n in range(1, 200)] + [n / 20 for n in range(1, 100)]
    whole = [factor for factor in factors if shapes._scaled([1], [factor])]
    assert {0.25, 1 / 3, 1.5, 2.0} <= set(whole) and 1 / 49 not in whole
    lengths = range(1, 300)
    for factor in whole:
        assert shapes._scaled(lengths, [factor] * len(lengths)) == [
            int(n * factor) for n in lengths
        ]


def test_a_gradient_through_a_resize_is_refused_and_not_left_out(tmp_path):
    @torch.enable_grad()
    def slope(x):
        x = x.detach().requires_grad_()
        total = functional.interpolate(x, scale_factor=2.0).sum() + x.sum()
        return torch.autograd.grad(total, x)[0]

    (error,) = refusal(slope, (torch.ones(1, 1, 2, 2),), tmp_path, validate=False)
    assert "gradient of interpolate" in error.message


def test_a_pyramid_that_needs_some_width_says_how_much(tmp_path):
    def pyramid(x):
        x = functional.conv2d(x, torch.ones(1, 1, 3, 3), stride=2, padding=1)
        for _ in range(4):
            x = functional.avg_pool2d(x, (1, 2))
        return x

    # 31 columns become 16, and then 8, 4, 2 and 1.
    report = export(pyramid, (torch.ones(1, 1, 4, 32),), tmp_path / "m.onnx", (AXES,))
    (warning,) = report.findings
    assert warning.kind == "restricted-size" and "it needs width >= 31" in warning.message
