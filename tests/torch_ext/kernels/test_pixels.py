"""Integer pixels, labels and a fill per channel, against torch's sampler in float64."""

import math

import pytest
import torch
import torch.nn.functional as F

from tests.support import oracle, quick
from tests.support.cases import CASES, FLOATS, LAYOUTS, Case, check_against, laid_out
from torch_ext import grid_sample, resample, warp

PIXELS = (torch.uint8, torch.int8, torch.uint16, torch.int16)
LABELS = (torch.bool, *PIXELS, torch.int32, torch.uint32, torch.int64, torch.uint64)
PULLS = [case for case in CASES[36:] if case.function != "splat"]


def filled(case, fill):
    """The case, with another fill."""
    return type("Filled", (Case,), {"fill": fill})(**vars(case))


@pytest.mark.parametrize("case", [case for case in PULLS if case.mode != "nearest"][::2], ids=str)
def test_integers_round_once_and_saturate(case, backend):
    dtype, case = PIXELS[case.seed // 2 % 4], filled(case, 100 if case.fill else 0)
    low, high = torch.iinfo(dtype).min, torch.iinfo(dtype).max
    data, grid = case.tensors()
    data = (data.double() * (high - low) / 2 + (high + low) / 2).round().clamp(low, high)
    ours = case.ours(laid_out(data.to(dtype), case.layouts[0]).to(backend), grid.to(backend))
    exact, peer = (
        case.expected(data.to(each), grid.to(each)) for each in (torch.float64, torch.float32)
    )
    allowed = 0.5 + max(2 * (peer - exact).abs().max(), 8 * high * torch.finfo(torch.float32).eps)
    assert ours.dtype == dtype
    assert (ours.cpu().double() - exact.clamp(low, high)).abs().max() <= allowed


@pytest.mark.parametrize("dtype", PIXELS)
def test_a_half_rounds_to_even_and_an_overshoot_saturates(dtype, backend):
    low, high = torch.iinfo(dtype).min, torch.iinfo(dtype).max
    row = torch.tensor([[[0, 1, 2, 3, low, low, high, high, low, low, high]]]).to(backend, dtype)
    grid = torch.tensor([[[0.5], [1.5], [2.5], [6.5], [8.5]]], device=backend)
    assert grid_sample(row, grid[:, :3], coords="pixel").flatten().tolist() == [0, 2, 2]
    assert grid_sample(row, grid[:, 3:], "cubic", coords="pixel").flatten().tolist() == [high, low]


@pytest.mark.parametrize("case", [case for case in PULLS if case.mode == "bilinear"], ids=str)
def test_a_label_is_the_argmax_of_its_one_hot_form(case, backend):
    dtype = LABELS[case.seed % 9]
    top = 1 if dtype == torch.bool else torch.iinfo(dtype).max
    names = torch.tensor([0, 1] if top == 1 else [0, 3, top // 2, top], dtype=dtype)
    data, grid = case.tensors()
    classes = torch.randint(len(names), data.shape, generator=torch.manual_seed(0))
    outside = 1 if case.fill else 0
    votes = [filled(case, float(i == outside) * bool(case.fill)) for i in range(len(names))]
    votes = [each.expected((classes == i).double(), grid.double()) for i, each in enumerate(votes)]
    votes = torch.stack([1 - sum(votes[1:]), *votes[1:]])
    labels = torch.tensor([names.tolist()[i] for i in classes.flatten()], dtype=dtype).view(
        data.shape
    )
    labels = laid_out(labels, case.layouts[0].replace("sliced", "reversed"))
    case = filled(Case(**vars(case) | {"mode": "label"}), int(names.tolist()[outside]))
    ours = case.ours(labels.to(backend), grid.to(backend))
    chosen = torch.tensor([names.tolist().index(each) for each in ours.flatten().tolist()])
    assert ours.dtype == dtype
    assert (votes.flatten(1).gather(0, chosen[None]) >= votes.flatten(1).amax(0) - 1e-5).all()


@pytest.mark.parametrize("dtype", FLOATS)
def test_each_float_is_a_label(dtype, backend):
    nan, inf = math.nan, math.inf
    row = torch.tensor([[[0.5, 0.25, -3, -2, inf, nan, -inf, 7]]], dtype=dtype, device=backend)
    grid = torch.tensor([0.25, 0.5, 1.5, 2.5, 3.75, 4.5, 4.75, 5.5, 7.5, 9, nan], device=backend)
    tensors = row.requires_grad_(), grid.view(1, -1, 1).requires_grad_()
    labels = grid_sample(*tensors, "label", "constant", coords="pixel", fill=-1.5)
    expected = row.new_tensor([0.5, 0.25, -3, -3, inf, inf, nan, -inf, -1.5, -1.5, -1.5])
    torch.testing.assert_close(labels[0, 0], expected, rtol=0, atol=0, equal_nan=True)
    assert not labels.requires_grad


@pytest.mark.parametrize("layout", LAYOUTS)
def test_a_float_map_has_the_labels_of_an_integer_one(layout, backend):
    whole = torch.randint(-1, 2, (2, 2, 5, 6), generator=torch.manual_seed(0)).to(backend)
    floats = whole * torch.tensor([1.0, 1.0, 1.0, -1.0, -1.0, -1.0], device=backend)  # some are -0
    whole, matrix = floats.long(), [[0.9, 0.3, -0.6], [-0.2, 1.1, 0.4]]
    options = {"mode": "label", "padding_mode": "constant", "fill": (4, -7), "supersample": (1, 2)}
    ours, expected = (
        resample(x, matrix, (4, 7), **options) for x in (laid_out(floats, layout), whole)
    )
    assert ours.dtype == torch.float32 and torch.equal(ours, expected)


@pytest.mark.parametrize(
    ("dtype", "large"), [(torch.int8, 5), (torch.int64, 2**62), (torch.uint64, 2**63)]
)
def test_the_smallest_label_wins_a_tie(dtype, large, backend):
    small = 1 if dtype == torch.uint64 else -3
    row = torch.tensor([[[large, small, large]]], dtype=dtype, device=backend)
    grid = torch.tensor([[[0.5], [1.5], [1.75], [2.5], [2.75], [math.nan]]], device=backend)
    labels = grid_sample(row, grid, "label", "constant", coords="pixel", fill=2)
    assert labels.flatten().tolist() == [small, small, large, 2, 2, 2]


@pytest.mark.parametrize("k", [2, 3])
@quick.in_the_interpreter_only_if(lambda k: k == 2)
def test_a_supersampled_label_is_its_blocks_commonest(k, backend):
    labels = torch.randint(4, (1, 2, 2 * k, 3 * k, 5 * k), generator=torch.manual_seed(0))
    matrix = torch.cat([torch.eye(3) * k, torch.full((3, 1), (k - 1) / 2)], 1).to(backend)
    counts = torch.stack(
        [F.avg_pool3d((labels == i).double(), k, divisor_override=1) for i in range(4)]
    )
    ours = resample(labels.to(backend), matrix, (2, 3, 5), "label", supersample=k)
    assert torch.equal(ours.cpu(), counts.argmax(0))


@pytest.mark.parametrize("mode", ["bilinear", "nearest", "bicubic"])
@pytest.mark.parametrize("layout", ["contiguous", "channels_last"])
@pytest.mark.parametrize("channels", [3, 9])
def test_a_fill_per_channel(mode, layout, channels, backend):
    fills = [each * 1.5 - 3 for each in range(channels)]
    case = Case(mode=mode, channels=channels, layouts=(layout, "contiguous"))

    def expected(image, grid):
        options = mode, "constant", False, "normalized", "xy"
        parts = zip(image.split(1, 1), fills, strict=True)
        return torch.cat([oracle.grid_sample(x, grid, *options, fill) for x, fill in parts], 1)

    def ours(image, grid):
        result = grid_sample(image, grid, mode, "constant", fill=fills)
        assert result.stride() == laid_out(result.contiguous(), layout).stride()
        return result

    for differentiable in (True, False):
        check_against(ours, expected, case.tensors(), backend, differentiable)


@pytest.mark.parametrize("mode", ["bilinear", "nearest", "bspline", "label"])
@pytest.mark.parametrize("padding", ["constant", "border"])
def test_a_colour_fills_a_photograph(mode, padding, backend):
    photo = laid_out(torch.zeros(1, 3, 4, 5, dtype=torch.uint8, device=backend), "channels_last")
    flow = torch.full(
        (1, 2, 4, 5), 99 if padding == "constant" else math.nan, device=backend
    ).float()
    moved = warp(photo, flow, mode, padding, fill=(255, 7, 128))
    assert (moved.movedim(1, -1).cpu() == torch.tensor([255, 7, 128])).all()


@pytest.mark.parametrize("mode", ["bilinear", "bicubic"])
@quick.in_the_interpreter_only_if(lambda mode: mode == "bilinear")
def test_a_fill_per_channel_has_derivatives_of_every_kind(backend, mode):
    torch.manual_seed(0)
    image, grid = torch.randn(1, 3, 3, 4).double(), 3 * torch.rand(2, 2, 3, 2).double() - 1.5
    fills, cotangent = torch.tensor([0.5, -2, 7]).double(), torch.randn(2, 3, 2, 3).double()

    def ours(image, grid):
        tensors = image.to(backend), grid.to(backend)
        return grid_sample(*tensors, mode, "constant", False, fill=fills.tolist()).cpu()

    def theirs(image, grid):  # the weights add up to 1
        centred = (image - fills[:, None, None]).expand(2, -1, -1, -1)
        samples = torch.nn.functional.grid_sample(centred, grid, mode, "zeros", False)
        return samples + fills[:, None, None]

    gradients = (torch.autograd.functional.vjp(x, (image, grid), cotangent) for x in (ours, theirs))
    torch.testing.assert_close(*gradients)
    inputs = image.requires_grad_(), grid.requires_grad_()
    assert torch.autograd.gradcheck(ours, inputs, check_forward_ad=True, fast_mode=True)
    assert torch.autograd.gradgradcheck(ours, inputs, fast_mode=True)


def test_an_image_of_its_fills_has_no_slope_in_half_precision(backend):
    fills = [124.0, 116.0, 104.0]
    image = torch.tensor(fills, device=backend).half()[None, :, None, None].expand(1, 3, 400, 400)
    grid = torch.tensor([[[[1.0, 0.3], [-1, 0.5]]]], device=backend).half().requires_grad_()
    grid_sample(image, grid, "bilinear", "constant", False, fill=fills).sum().backward()
    assert not grid.grad.any()


def test_one_channels_fill_may_be_nan(backend):
    image, grid = (
        torch.ones(1, 2, 3, device=backend),
        torch.tensor([[[2.0], [2.5]]], device=backend),
    )
    options = {"padding_mode": "constant", "coords": "pixel", "fill": [math.nan, 3]}
    samples = grid_sample(image, grid, **options).flatten().tolist()
    sums = grid_sample(image, grid, **options, weights=grid[..., 0]).flatten().tolist()
    torch.testing.assert_close(
        samples + sums, [1, math.nan, 1, 2, math.nan, 7], equal_nan=True, check_dtype=False
    )
