"""The sampler's options, pair by pair, against eager results. The benchmark has them all."""

import math

import numpy as np
import onnx
import pytest
import torch

import onnx_export
import torch_ext.nn
from onnx_export.rewrite.targets import newest_opset
from tests.support import export_matrix as matrix
from tests.support.export_matrix import Case
from tests.support.runtimes import onnxruntime_runner, openvino_runner, operators

#: What onnxruntime has a kernel for, which few of the pairwise cases are.
NATIVE = [
    Case("grid_sample", 2, "bilinear", "zeros", True, "normalized", "xy", "float32"),
    Case("grid_sample", 2, "nearest", "border", True, "normalized", "xy", "float32"),
    Case("grid_sample", 2, "bicubic", "reflection", False, "normalized", "ij", "float32", "data"),
    Case("grid_sample", 2, "nearest", "border", False, "pixel", "xy", "uint8", "grid"),
    Case("warp", 2, "bilinear", "reflection", True, "pixel", "ij", "float16"),
    Case("affine_sample", 2, "bicubic", "border", False, "normalized", "xy", "float32"),
]
LOWERED = [
    Case("warp", 2, "bilinear", "mixed", True, "pixel", "xy", "float64", "data"),
    Case("affine_sample", 2, "bilinear", "nan", True, "normalized", "xy", "float64"),
    Case("grid_sample", 2, "nearest", "border", True, "normalized", "xy", "int32"),
    Case("grid_sample", 2, "nearest", "reflection", False, "normalized", "xy", "float32"),
    Case("grid_sample", 2, "nearest", "constant", False, "pixel", "ij", "int64"),
    Case("splat", 2, "bilinear", "zeros", False, "pixel", "xy", "float32", "grid"),
]
#: One or two of each call that torch's sampler has nothing like.
FURTHER = [
    Case("weighted", 2, "bilinear", "zeros", False, "pixel", "xy", "float32", "data"),
    Case("deformable_attention", 2, "bilinear", "zeros", False, "normalized", "xy", "float32"),
    Case("resample", 2, "label", "constant", True, "matrix", "ij", "int32", supersample=2),
    Case("spline_coefficients", 2, "bspline", "mixed", True, "pixel", "xy", "float64"),
    Case("correlate", 2, "bilinear", "border", True, "pixel", "ij", "bfloat16", "data"),
    Case("resample", 2, "bicubic", "zeros", True, "matrix", "xy", "uint8", supersample=2),
    Case("resample", 2, "nearest", "channels", True, "homography", "xy", "int32"),
    Case("warp", 2, "bspline", "channels", True, "pixel", "xy", "float64"),
]


def opset_of(path):
    return {each.domain: each.version for each in onnx.load(path).opset_import}[""]


@pytest.mark.parametrize(("rank", "opset"), [(1, 18), (2, 18), (3, 20)])
def test_every_pair_of_options(tmp_path, rank, opset):
    cases = [case for case in matrix.pairwise_cases() if case.rank == rank]
    matrix.export_cases(cases, path := tmp_path / "m.onnx")
    assert matrix.wrong_cases(cases, onnxruntime_runner(path)) == {}
    assert matrix.wrong_cases(cases, onnxruntime_runner(path, library=True)) == {}
    assert opset_of(path) == opset


@pytest.mark.parametrize(
    ("target", "opset", "natives"),
    [("onnxruntime", "newest", 6), ("openvino", 17, 6), ("tensorrt", 20, 0), ("portable", None, 0)],
)
def test_targets_and_opsets(tmp_path, target, opset, natives):
    opset = newest_opset() if opset == "newest" else opset
    cases = NATIVE + LOWERED
    cases = matrix.in_32_bits(cases) if target in ("openvino", "tensorrt") else cases
    report = matrix.export_cases(cases, path := tmp_path / "m.onnx", target=target, opset=opset)
    onnx.checker.check_model(path, full_check=True)
    assert opset_of(path) == (opset or 18) and operators(path)["GridSample"] == natives
    assert bool(onnx.load(path).functions) == (target == "onnxruntime")
    runner = openvino_runner if target == "openvino" else onnxruntime_runner
    assert matrix.wrong_cases(cases, runner(path)) == {}
    kinds = {finding.kind for finding in report.findings}
    assert ("untested-target" in kinds) == (target == "tensorrt")
    assert any("float16 values are cast to float32" in each.message for each in report.findings)


@pytest.mark.parametrize("way", ["onnxruntime", "openvino", "torchscript"])
def test_further_calls(tmp_path, way):
    cases = matrix.in_32_bits(FURTHER) if way == "openvino" else FURTHER
    options = {"exporter": way} if way == "torchscript" else {"target": way, "opset": 16}
    matrix.export_cases(cases, path := tmp_path / "m.onnx", **options)
    onnx.checker.check_model(path, full_check=True)
    runner = openvino_runner if way == "openvino" else onnxruntime_runner
    assert matrix.wrong_cases(cases, runner(path)) == {}
    if way == "onnxruntime":
        assert len(onnx.load(path).functions) == len(cases)
        assert matrix.wrong_cases(cases, runner(path, library=True)) == {}


@pytest.mark.slow
def test_further_calls_with_torchs_default_exporter(tmp_path):
    cases = matrix.in_32_bits(FURTHER)  # it rounds the splines' constants to float32
    matrix.export_cases(cases, path := tmp_path / "m.onnx", "dynamo")
    assert matrix.wrong_cases(cases, onnxruntime_runner(path)) == {}


@pytest.mark.slow
@pytest.mark.parametrize("rank", [1, 2, 3])
def test_every_pair_of_further_options(tmp_path, rank):
    cases = [case for case in matrix.pairwise_cases(matrix.further_cases) if case.rank == rank]
    matrix.export_cases(cases, path := tmp_path / "m.onnx")
    for library in (False, True):
        assert matrix.wrong_cases(cases, onnxruntime_runner(path, library=library)) == {}


def test_openvino_keeps_a_slice_before_the_gather_and_is_told_of_casts(tmp_path):
    cases = [
        Case("warp", 1, "bilinear", "border", True, "pixel", "xy", "float32", "data"),
        Case("warp", 1, "bilinear", "zeros", True, "pixel", "xy", "float64"),
    ]
    report = matrix.export_cases(cases, path := tmp_path / "m.onnx", target="openvino")
    assert matrix.wrong_cases(cases[:1], lambda feed: openvino_runner(path)(feed)[:1]) == {}
    warning = report.findings[0]
    assert (warning.severity, warning.kind, warning.value) == ("warning", "cast", "output_1")
    assert "openvino does not compute in float64" in warning.message


@pytest.mark.parametrize(
    ("exporter", "cases"),
    [
        ("dynamo", NATIVE[4:5] + LOWERED[5:]),
        pytest.param("dynamo", NATIVE[:1] + LOWERED[3:5], marks=pytest.mark.slow),
        ("torchscript", NATIVE + LOWERED),
    ],
)
def test_plain_torch_onnx_export(tmp_path, exporter, cases):
    matrix.export_cases(cases, path := tmp_path / "m.onnx", exporter)
    onnx.checker.check_model(path, full_check=True)
    assert operators(path)["GridSample"] == len(set(cases) & set(NATIVE))
    assert matrix.wrong_cases(cases, onnxruntime_runner(path)) == {}


@pytest.mark.parametrize("dynamo", [False, pytest.param(True, marks=pytest.mark.slow)])
def test_plain_torch_onnx_export_of_the_layers(tmp_path, dynamo):
    class Layers(torch.nn.Module):
        def __init__(self):
            super().__init__()
            pool = torch.nn.Sequential(torch.nn.AdaptiveAvgPool2d(1), torch.nn.Flatten())
            self.stn = torch_ext.nn.SpatialTransformer(pool, 2)
            self.field = torch_ext.nn.DeformationField((3, 3))
            self.warp, self.sample = torch_ext.nn.Warp(), torch_ext.nn.GridSample()
            self.features = torch_ext.nn.FeatureGrid(2, (3, 4))

        def forward(self, x):
            x = self.warp(self.field(self.stn(x)), x)
            return self.sample(x, self.features(x.permute(0, 2, 3, 1)))

    torch.manual_seed(0)
    model, other = Layers().eval().requires_grad_(False), torch.randn(3, 2, 7, 4)
    for weight in model.parameters():
        weight.add_(0.1 * torch.randn_like(weight))
    axes = {"x": {0: "batch", 2: "height", 3: "width"}}
    dynamic = {"dynamic_shapes" if dynamo else "dynamic_axes": axes}
    path, example = tmp_path / "m.onnx", (torch.randn(2, 2, 5, 6),)
    torch.onnx.export(model, example, path, input_names=["x"], dynamo=dynamo, **dynamic)
    (actual,) = onnxruntime_runner(path)({"x": other.numpy()})
    np.testing.assert_allclose(actual, model(other), atol=1e-4)


def test_without_the_guard_a_native_sampler_is_one_node(tmp_path):
    args = torch.randn(2, 3, 4, 5), torch.rand(2, 6, 7, 2)
    axes = ({0: "n", 2: "h", 3: "w"}, {0: "n", 1: "p", 2: "q"})
    layer, path = torch_ext.nn.GridSample(), tmp_path / "m.onnx"
    onnx_export.export(layer, args, path, dynamic_shapes=axes, assume_finite=True)
    assert operators(path) == {"GridSample": 1} and opset_of(path) == 18


class Row(torch.nn.Module):
    def forward(self, image, x):
        flat = torch.stack([x, torch.zeros_like(x)], -1)
        return [
            torch_ext.grid_sample(*operands, "bilinear", padding, fill=fill)
            for padding, fill in (
                ("zeros", 0),
                ("border", -1),
                ("reflection", -1),
                ("circular", -1),
            )
            for operands in ((image[:, :, None], flat), (image, x[..., None]))
        ]


def test_odd_coordinates_and_empty_inputs(tmp_path):
    image = torch.tensor([[[10.0, 20, 30, 40]]])
    x = torch.tensor([[1, math.nan, math.inf, -math.inf, 1e30, -3e38, 1e9]])
    axes = ({0: "n"}, {0: "n", 1: "points"})
    onnx_export.export(
        Row(), (image, x), path := tmp_path / "m.onnx", dynamic_shapes=axes, validate=False
    )
    run = onnxruntime_runner(path)
    results = np.stack(run({"image": image.numpy(), "x": x.numpy()})).reshape(4, 2, -1)
    for zeros, border, reflection, circular in results.transpose(1, 0, 2):  # 2-D, then 1-D
        assert zeros.tolist() == [20, 0, 0, 0, 0, 0, 0]
        assert border.tolist() == [40, -1, 40, 10, 40, 10, 40]
        assert reflection[:4].tolist() == [40, -1, -1, -1] and np.isfinite(reflection).all()
        assert circular[:4].tolist() == [25, -1, -1, -1] and np.isfinite(circular).all()
    for n, points in ((0, 3), (1, 0)):
        empty = run({"image": image.numpy()[:n], "x": x.numpy()[:n, :points]})
        assert {result.shape for result in empty} == {(n, 1, points)}
