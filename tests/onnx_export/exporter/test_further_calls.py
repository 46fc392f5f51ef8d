"""Validated exports of weighted sums, attention, correlation, matrices, splines and flows."""

from collections import Counter

import numpy as np
import onnx
import pytest
import torch
from torch import nn
from transformers.models.deformable_detr import modeling_deformable_detr

import onnx_export
import torch_ext.nn
from tests.onnx_export.exporter.test_parity import export, hair, refusal
from tests.support import plain
from tests.support.runtimes import onnxruntime_runner

AXES = {0: "batch", 2: "height", 3: "width"}


@pytest.fixture(autouse=True)
def seed():
    torch.manual_seed(0)


def calls_in(path):
    nodes = onnx.load(path).graph.node
    return Counter(node.op_type.split("_")[0] for node in nodes if node.domain == "gridwarp")


def assert_runs_both_ways(path, inputs, expected):
    names = [value.name for value in onnx.load(path).graph.input]
    feed = {name: x.numpy() for name, x in zip(names, inputs, strict=True)}
    for library in (False, True):
        results = onnxruntime_runner(path, library=library)(feed)
        for actual, wanted in zip(results, expected, strict=True):
            np.testing.assert_allclose(actual, wanted.detach(), atol=1e-4)


def test_a_registration_with_splines_and_flows(tmp_path):
    class Registration(nn.Module):
        def __init__(self):
            super().__init__()
            self.field = torch_ext.nn.DeformationField((3, 4), basis="bspline", mode="bspline")
            nn.init.normal_(self.field.displacement, std=0.1)

        def forward(self, image, velocity):
            flow = torch_ext.flow.compose(velocity, torch_ext.flow.integrate(velocity, 2))
            moved = self.field(torch_ext.spline_coefficients(image, align_corners=True))
            return moved, torch_ext.flow.jacobian_determinant(flow)

    def inputs(n, *size):
        return torch.randn(n, 3, *size), torch.randn(n, 2, *size)

    model, path = Registration(), tmp_path / "m.onnx"
    assert onnx_export.export(model, inputs(2, 6, 7), path, dynamic_shapes=(AXES, AXES)).ok
    assert calls_in(path) == {"Pull": 6, "Prefilter": 1}
    other = inputs(3, 1, 9)
    assert_runs_both_ways(path, other, model.double()(*(x.double() for x in other)))


def test_float_labels_long_sums_and_a_shared_image(tmp_path):
    def calls(row, places, image, grid, weights, queries, centres):
        return (
            torch_ext.grid_sample(row, places, "label", "constant", coords="pixel", fill=-1.5),
            torch_ext.grid_sample(image, grid, weights=weights) / 10**5,
            torch_ext.correlate(queries, image, centres, 1),
        )

    row = torch.tensor([[[0.5, 0.25, -np.inf, np.inf, np.nan, np.nan, 7]]])
    places = torch.tensor([0.25, 0.5, 2.5, 3.5, 3.75, 4.5, 5.5, 9]).view(1, -1, 1)
    labels = torch.tensor([[[0.5, 0.25, -np.inf, np.inf, np.nan, np.nan, 7, -1.5]]])
    image, weights = torch.full((1, 1, 4, 5), 7.0), torch.full((1, 1, 10**5), 0.3)
    windows = torch.rand(3, 1, 2), torch.rand(3, 2, 2) * 4
    args = row, places, image, torch.zeros(1, 1, 10**5, 2), weights, *windows
    path = tmp_path / "m.onnx"
    assert export(calls, args, path).ok
    assert calls_in(path) == {"Weigh": 1, "Correlate": 1}
    expected = labels, torch.tensor([[[2.1]]]), plain.lookup(windows[0], image, windows[1], 1)
    assert_runs_both_ways(path, args, expected)


def test_a_batch_of_one_beside_a_shared_image_stays_dynamic(tmp_path):
    image, queries, weights = torch.rand(1, 2, 3, 4), torch.rand(1, 2, 5), torch.rand(1, 5, 1, 1, 1)
    value = image.flatten(2).mT[:, :, None]

    def calls(centres, lookup=torch_ext.correlate, attention=torch_ext.deformable_attention):
        locations = centres[:, :, None, None, None]
        return lookup(queries, image, centres, 1), attention(value, [(3, 4)], locations, weights)

    path, other = tmp_path / "m.onnx", torch.rand(4, 5, 2)
    assert export(calls, (torch.rand(1, 5, 2),), path, ({0: "batch"},)).ok
    assert_runs_both_ways(path, [other], calls(other, plain.lookup, plain.attention))


def test_the_recipes_run_at_other_sizes_and_with_any_number_of_boxes(tmp_path):
    weight, bias = torch.randn(4, 2, 3, 3), torch.randn(4)

    def like_torchvision(library, image, offset, mask, boxes):
        convolved = library.deform_conv(image, offset, weight, bias, (1, 1), (1, 1), (1, 1), mask)
        return convolved, library.roi_align(image, boxes, (2, 3), 0.5, 2, True)

    def ours(image, flow, weights, *rest):
        warped = torch_ext.forward_warp(image, flow, weights, normalize=True)
        volume = torch_ext.correlate(image, image, None, 1)
        return *like_torchvision(torch_ext, image, *rest), warped, volume

    def inputs(n, height, width, count):
        starts = torch.rand(count, 2) * 9
        boxes = torch.cat([torch.randint(n, (count, 1)), starts, starts + 5], 1)
        return *(torch.rand(n, channels, height, width) for channels in (4, 2, 1, 18, 9)), boxes

    path = tmp_path / "m.onnx"
    assert export(ours, inputs(1, 6, 7, 1), path, (*[AXES] * 5, {0: "boxes"})).ok
    assert calls_in(path) == {"Pull": 1, "Weigh": 1, "Push": 2, "Correlate": 1}
    image, flow, weights, *rest = other = inputs(3, 5, 14, 7)
    expected = [
        *like_torchvision(plain, image, *rest),
        plain.forward_warp(image, flow, weights, True, "xy"),
        plain.cost_volume(image, image, (1, 1)),
    ]
    assert_runs_both_ways(path, other, expected)
    expected[1] = expected[1][:0]
    assert_runs_both_ways(path, [*other[:-1], other[-1][:0]], expected)


def test_holes_stay_holes(tmp_path):
    def calls(depth, raster, flow):
        return torch_ext.warp(depth, flow, nodata=np.nan), torch_ext.warp(raster, flow, nodata=-99)

    def inputs(*shape):
        raster = torch.randint(-99, -95, shape, dtype=torch.int16)
        return raster.float().masked_fill(raster == -99, np.nan), raster

    path, other = tmp_path / "m.onnx", inputs(3, 2, 4, 9)
    assert export(calls, (*inputs(2, 2, 6, 7), torch.randn(2, 2, 6, 7)), path, (AXES,) * 3).ok
    assert_runs_both_ways(path, (*other, torch.full((3, 2, 4, 9), 1e-6)), other)


def test_the_sizes_of_an_attention_may_be_an_input(tmp_path):
    def inputs(sizes, queries):
        length, places = sum(h * w for h, w in sizes), (1, queries, 2, 2, 3)
        value = torch.randn(1, length, 2, 4)
        return value, torch.tensor(sizes), torch.rand(*places, 2), torch.rand(places)

    axes, path = ({1: "pixels"}, None, {1: "queries"}, {1: "queries"}), tmp_path / "m.onnx"
    assert export(torch_ext.deformable_attention, inputs([(3, 4), (2, 2)], 5), path, axes).ok
    assert calls_in(path) == {"Attend": 1}
    value, sizes, *rest = other = inputs([(7, 2), (1, 5)], 9)
    assert_runs_both_ways(path, other, [plain.attention(value, sizes.tolist(), *rest)])


def test_the_attention_of_transformers_is_captured_whole(tmp_path):
    attention, sizes = modeling_deformable_detr.MultiScaleDeformableAttention(), [(3, 4), (2, 2)]

    def attend(value, locations, weights):
        return attention(value, torch.tensor(sizes), sizes, None, locations, weights, 64)

    inputs = torch.randn(2, 16, 2, 4), torch.rand(2, 5, 2, 2, 3, 2), torch.rand(2, 5, 2, 2, 3)
    path = tmp_path / "m.onnx"
    assert export(attend, inputs, path, ({0: "batch"},) * 3).ok
    assert calls_in(path) == {"Attend": 1}
    assert_runs_both_ways(path, inputs, [attend(*inputs)])


def test_ties_are_not_blamed_but_a_shift_is(tmp_path):
    def calls(shift, labels, photo, wide):
        matrix = torch.tensor([[1, 0, 0.5 + shift], [0, 1, 0], [0, 0, 1]])
        steps = torch.arange(8.0)
        places = torch.stack([steps + 0.5 + shift, steps], -1).view(1, 2, 4, 2)
        far = (places + torch.tensor([4000.3, 0])) * torch.tensor([1, 0.1])
        locations = (far / torch.tensor([5000, 2]) + shift / 10).view(1, 2, 1, 1, 4, 2)
        value, weights = wide.flatten(2).mT[:, :, None], torch.ones(1, 2, 4)
        return (
            torch_ext.resample(labels, matrix[:2], (8, 7), "label"),
            torch_ext.resample(photo, matrix, (8, 7)),
            torch_ext.grid_sample(photo * 1.0, places, "nearest", coords="pixel", weights=weights),
            torch_ext.correlate(wide[..., :4], wide, far + torch.tensor([1000 * shift, 0]), 1),
            torch_ext.deformable_attention(
                value, [(2, 5000)], locations, weights[:, :, None, None]
            ),
        )

    labels, photo = (
        torch.randint(0, 99, (1, 1, 8, 8), dtype=t) for t in (torch.int32, torch.uint8)
    )
    args, every = (labels, photo, torch.randn(1, 2, 2, 5000)), {f"output_{i}" for i in range(5)}
    report = export(lambda *args: calls(hair(), *args), args, tmp_path / "m.onnx")
    assert report.ok and {x.value for x in report.findings if x.kind == "near-tie"} == every
    (tmp_path / "m.onnx").unlink()
    errors = refusal(lambda *args: calls(2e4 * hair(), *args), args, tmp_path)
    assert {error.value for error in errors} == every


@pytest.mark.parametrize("op", ["dot", "attend_backward"])
def test_a_gradient_is_refused(tmp_path, op):
    def gradient(image, grid):
        ours = torch.ops.gridwarp
        if op == "dot":
            spec = torch_ext.call.weighted.level_spec(1).encode()
            return ours.dot(image, image[:, :, :2], grid, spec)
        value, places = image[..., None].transpose(1, 2), grid[:, :, None]
        wanted = [True] * 3
        return ours.attend_backward(value, places, places[..., 0], value[:, :2], [4], [3], wanted)

    (error,) = refusal(gradient, (torch.randn(1, 1, 4), torch.rand(1, 2, 3, 1)), tmp_path)
    assert error.kind == "translation-failed" and "gradient cannot be exported" in error.message
