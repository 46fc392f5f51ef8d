"""`nodata=`, against the weights that torch's sampler gives to one pixel at a time."""

import math

import pytest
import torch
import torch.nn.functional as F

from tests.support import oracle, quick
from torch_ext import affine_sample, grid_sample, resample, warp

NAN = math.nan


@pytest.mark.parametrize("nodata", [NAN, -9999, math.inf])
@pytest.mark.parametrize("padding", ["zeros", "constant", "border", "reflection", "circular"])
@pytest.mark.parametrize("mode", ["bilinear", "bicubic", "nearest"])
@quick.in_the_interpreter_only_if(
    lambda mode, padding, nodata: (padding, nodata) == ("zeros", -9999)
)
def test_the_weights_that_remain_are_scaled(mode, padding, nodata, backend):
    torch.manual_seed(0)
    pixels, holes = torch.randn(1, 2, 4, 5).double(), torch.rand(1, 2, 4, 5) < 0.3
    grid = torch.rand(1, 6, 7, 2).double() * 2.6 - 1.3
    tensors = pixels.requires_grad_(), grid.requires_grad_()
    units = torch.eye(20).double().view(1, 20, 4, 5)
    weights = oracle.grid_sample(units, grid, mode, padding, False, "normalized", "xy", 0.0)
    weights = weights[:, None] * ~holes.view(1, 2, 20, 1, 1)
    total = weights.sum(2)
    known = total >= 0.5
    means = (weights * pixels.view(1, 2, 20, 1, 1)).sum(2)[known] / total[known]

    image = pixels.masked_fill(holes, nodata).to(backend)
    ours = grid_sample(image, grid.to(backend), mode, padding, nodata=nodata).cpu()
    torch.testing.assert_close(ours[known], means)
    torch.testing.assert_close(ours[~known], torch.full_like(ours, nodata)[~known], equal_nan=True)
    # The holes' own gradients are NaN or infinite here, and must not get through.
    found, expected = (torch.autograd.grad(x.square().sum(), tensors) for x in (ours, means))
    torch.testing.assert_close(found, expected)


@pytest.mark.parametrize("mode", ["bilinear", "bicubic", "nearest"])
@pytest.mark.parametrize("layout", [torch.contiguous_format, torch.channels_last])
def test_an_identity_and_a_quarter_turn_keep_the_holes_and_the_edges(mode, layout, device):
    depth = torch.rand(1, 2, 6, 6, generator=torch.manual_seed(0))
    depth = depth.masked_fill(depth < 0.3, NAN).to(device, memory_format=layout)
    cos, sin = math.cos(math.pi / 2), math.sin(math.pi / 2)
    results = (
        warp(depth, torch.zeros_like(depth), mode, nodata=NAN),
        affine_sample(depth, [[[1, 0, 0], [0, 1, 0]]], (6, 6), mode, nodata=NAN),
        resample(depth, [[cos, -sin, 5], [sin, cos, 0]], (6, 6), mode, nodata=NAN).rot90(
            -1, (2, 3)
        ),
    )
    torch.testing.assert_close(results, (depth,) * 3, equal_nan=True)
    assert results[0].is_contiguous(memory_format=layout)


@pytest.mark.parametrize(
    ("dtype", "nodata"),
    [
        (torch.uint8, 0),
        (torch.int16, -9999),
        (torch.uint16, 65535),
        (torch.float16, -9999),
        (torch.bfloat16, NAN),
        (torch.float32, -3.4028235e38),
    ],
)
def test_a_row_in_each_type(dtype, nodata, device):
    row = torch.tensor([[[10, 14, nodata, 40]]], dtype=torch.float64).to(device, dtype)
    places = torch.tensor([0.25, 1.5, 1.75, 2.75, 3.5, 3.75, NAN], device=device).view(1, -1, 1)
    expected = torch.tensor([[[11, 14, nodata, 40, 40, nodata, nodata]]], dtype=torch.float64)
    ours = grid_sample(row, places, coords="pixel", nodata=nodata)
    assert ours.dtype == dtype
    torch.testing.assert_close(ours.cpu().double(), expected.to(dtype).double(), equal_nan=True)


@pytest.mark.parametrize("dynamic", [None, True])
def test_a_compiled_call_follows_a_changing_value(dynamic):
    def halfway(row, nodata):
        return resample(row, [[1, 0.25]], [2], nodata=nodata)

    torch.compiler.reset()
    compiled = torch.compile(halfway, fullgraph=True, dynamic=dynamic, backend="aot_eager")
    row = torch.tensor([[[4.0, 8, 12]]])
    for nodata, expected in ((8.0, [4, 8]), (12.0, [5, 8]), (4, [4, 9]), (0, [5, 9])):
        assert compiled(row, nodata).tolist() == [[expected]]


def test_nearest_is_exact_for_wide_integers(device):
    row = torch.tensor([[[2**62 + 1, -1]]], device=device)
    assert resample(row, [[1, -1]], [3], "nearest", nodata=-1).tolist() == [[[-1, 2**62 + 1, -1]]]


def test_the_rule_applies_once_to_all_of_a_pixels_samples(device):
    image = torch.rand(1, 1, 8, 8, generator=torch.manual_seed(0)).to(device)
    valid = image > 0.5
    share = F.avg_pool2d(valid.float(), 2)
    expected = (F.avg_pool2d(image * valid, 2) / share).masked_fill(share < 0.5, -1)
    halve = [[2, 0, 0.5], [0, 2, 0.5]]
    ours = resample(image.where(valid, -1), halve, (4, 4), supersample=2, nodata=-1)
    torch.testing.assert_close(ours, expected)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"mode": "bspline"}, 'cannot be used with mode="bspline"'),
        ({"mode": "label"}, 'cannot be used with mode="label"'),
        ({"padding_mode": "constant", "fill": 3}, "fill=3 contradicts nodata"),
        ({"weights": torch.ones(1, 2, 2)}, "cannot be used with weights"),
        ({"nodata": [0, 1]}, "nodata must be a number or None, got list"),
        ({"input": torch.ones(1, 1, 2, 2).byte(), "nodata": NAN}, "nodata=nan does not fit"),
        ({"input": torch.ones(1, 1, 2, 2).int()}, "cannot interpolate"),
    ],
)
def test_what_it_cannot_go_with(options, message):
    call = {"input": torch.ones(1, 1, 2, 2), "grid": torch.zeros(1, 2, 2, 2), "nodata": 0}
    with pytest.raises((TypeError, ValueError), match=message):
        grid_sample(**call | options)
