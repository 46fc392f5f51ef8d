"""The worked values, odd coordinates and torch's faults, from docs/reference/semantics.md."""

import math

import pytest
import torch
import torch.nn.functional as F

import torch_ext
from tests.support.cases import MODES, PADDINGS, Case, laid_out, with_gradients
from torch_ext import affine_sample, grid_sample, splat, warp

ROW = torch.tensor([[[10.0, 20, 30, 40]]])
INTEGERS = [torch.uint8, torch.int8, torch.int16, torch.uint16, torch.int32, torch.uint32]


def along_row(xs, device, *options, **keywords):
    grid = torch.tensor(xs, device=device).view(1, -1, 1)
    return grid_sample(ROW.to(device), grid, *options, **keywords).flatten().tolist()


@pytest.mark.parametrize(
    ("xs", "options", "keywords", "expected"),
    [
        ([1.0], ("linear", "zeros"), {}, [20]),
        ([1.0], ("linear", "border"), {}, [40]),
        ([1.0], ("linear", "circular"), {}, [25]),
        ([1.0], ("linear", "constant"), {"fill": 100}, [70]),
        ([-1.125], ("cubic", "border"), {}, [9.6484375]),
        ([0.5, 1.5, 2.5], ("nearest",), {"coords": "pixel"}, [10, 30, 30]),
        ([-1.0, 4.0], ("linear", "reflection", True), {"coords": "pixel"}, [20, 30]),
        ([-1.0, 4.0], ("linear", "reflection", False), {"coords": "pixel"}, [10, 40]),
        ([3.5, -1.0], ("linear", "circular", True), {"coords": "pixel"}, [25, 40]),
    ],
)
def test_worked_values(xs, options, keywords, expected, backend):
    assert along_row(xs, backend, *options, **keywords) == expected


def test_circular_ties_round_before_they_wrap(backend):
    grid = torch.tensor([2.5, 3.5, 4.5, -0.5, -1.5], device=backend).view(1, -1, 1)
    picked = grid_sample(ROW[..., :3].to(backend), grid, "nearest", "circular", coords="pixel")
    assert picked.flatten().tolist() == [30, 20, 20, 10, 20]


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize("padding", PADDINGS)
@pytest.mark.parametrize("coords", ["normalized", "pixel"])
def test_coordinates_that_are_not_ordinary(mode, padding, coords, backend):
    fill = 0 if padding == "zeros" else 7
    xs = [math.nan, -math.inf, math.inf, -1e30, 1e30, -3e38, 3e38]
    samples = along_row(xs, backend, mode, padding, coords=coords, fill=fill)
    if padding == "border":
        assert samples == [fill, *[10, 40] * 3]
    elif padding in ("zeros", "constant"):
        assert samples == [fill] * 7
    else:
        assert samples[:3] == [fill] * 3
        assert all(0 < sample < 50 for sample in samples[3:])


@pytest.mark.parametrize("mode", MODES)
def test_infinity_finds_the_border_of_a_single_pixel(mode, backend):
    grid = torch.tensor([[[math.inf], [-math.inf], [-3.0], [math.nan]]], device=backend)
    samples = grid_sample(ROW[..., :1].to(backend), grid, mode, "border", True, fill=7)
    assert samples.flatten().tolist() == [10, 10, 10, 7]


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize("padding", PADDINGS)
def test_a_lost_sample_passes_no_gradient(mode, padding, backend):
    """Not even a NaN, whether it comes from a pixel or from further on."""
    bad = [math.nan] if padding == "border" else [math.nan, math.inf, -math.inf]
    bad += [1e30, -3e38, 9.0] if padding in ("zeros", "constant") else []
    grid = torch.tensor([[[x, 0.1], [0.1, x]] for x in bad], device=backend)[None]
    image = torch.full((1, 2, 3, 4), math.nan, device=backend)
    results = with_gradients(
        lambda *tensors: grid_sample(*tensors, mode, padding),
        *(image, grid, lambda result: torch.full_like(result, math.nan)),
    )
    assert all((result == 0).all() for result in results)


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize("padding", ["zeros", "border", "reflection"])
@pytest.mark.parametrize("channels", [1, 16])
def test_a_nan_pixel_spreads_as_in_torch(mode, padding, channels, backend):
    image = torch.ones(3, channels, 5, 9)
    image[0, :, 0, 0] = image[1, :, 3, 7] = image[2, :, 4, 8] = math.nan
    axes = torch.arange(-12, 13) / 8, torch.arange(-8, 9) / 4
    grid = torch.stack(torch.meshgrid(*axes, indexing="xy"), -1).expand(3, -1, -1, -1)
    ours = grid_sample(image.to(backend), grid.to(backend), mode, padding, True)
    assert torch.equal(ours.isnan().cpu(), F.grid_sample(image, grid, mode, padding, True).isnan())


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize("fill", [math.nan, -math.inf])
def test_a_fill_that_is_not_finite_marks_only_samples_that_need_it(mode, fill, backend):
    image = torch.rand(1, 2, 3, 4, device=backend)
    flow = torch.zeros(1, 2, 3, 4, device=backend)
    flow[0, 0, 0, -1] = 0.75
    expected = image.clone()
    expected[0, :, 0, -1] = fill
    warped, *gradients = with_gradients(
        lambda *tensors: warp(*tensors, mode, "constant", fill=fill),
        *(image, flow, lambda result: result.isfinite().float()),
    )
    torch.testing.assert_close(warped, expected, rtol=0, atol=0, equal_nan=True)
    assert all(gradient.isfinite().all() for gradient in gradients)


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
def test_half_precision_reaches_the_last_pixel(dtype, backend):
    image = torch.ones(1, 1, 182, 182, dtype=dtype, device=backend)
    grid = torch.full((1, 1, 1, 2), 0.99, dtype=dtype, device=backend)
    assert grid_sample(image, grid).item() == 1


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
def test_half_precision_gradients_add_up(dtype, backend):
    image = torch.ones(1, 1, 1, 1, dtype=dtype, device=backend, requires_grad=True)
    grid_sample(image, image.new_zeros(1, 64, 64, 2)).sum().backward()
    assert image.grad.item() == 4096


def test_a_half_image_keeps_a_float32_grids_precision(backend):
    image = torch.zeros(1, 1, 1, 4096, dtype=torch.float16, device=backend)
    image[..., 4001] = 1
    grid = torch.tensor([[[[4000.25, 0]]]], device=backend)
    sample = grid_sample(image, grid, coords="pixel")
    assert (sample.dtype, sample.item()) == (torch.float16, 0.25)


@pytest.mark.parametrize("dtype", [*INTEGERS, torch.int64, torch.uint64, torch.bool])
def test_label_maps_are_exact(dtype, backend):
    top = 1 if dtype == torch.bool else torch.iinfo(dtype).max
    labels = torch.tensor([[[[top - 1, 0, top]]]], dtype=dtype, device=backend)
    flow = torch.tensor([[[[2.2, -1, 5]], [[0, 0, 0]]]], device=backend, requires_grad=True)
    warped = warp(labels, flow, "nearest", "constant", fill=top)
    assert (warped.dtype, warped.flatten().tolist()) == (dtype, [top, top - 1, top])
    assert not warped.requires_grad


def test_integers_splat_exactly(backend):
    values = torch.tensor([[[2**60, 1, 5]]], device=backend)
    grid = torch.tensor([[[1.2], [0.9], [7]]], device=backend)
    assert splat(values, grid, (3,), "nearest", coords="pixel").tolist() == [[[0, 2**60 + 1, 0]]]


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize("padding", PADDINGS)
def test_the_identity_changes_no_pixel(mode, padding, backend):
    image = torch.randn(1, 2, 7, 23, device=backend)
    assert torch.equal(warp(image, torch.zeros_like(image), mode, padding), image)
    theta = torch.eye(2, 3, device=backend)[None]
    assert torch.equal(affine_sample(image, theta, (7, 23), mode, padding), image)


def test_an_axis_longer_than_float32_counts(backend):
    signal = torch.zeros(1, 1, 2**24 + 4, device=backend)
    signal[..., -1] = 1
    grid = torch.tensor([[[1.0], [5.0]]], device=backend)
    assert grid_sample(signal, grid, "nearest", "border", True).tolist() == [[[1, 1]]]


@pytest.mark.filterwarnings("ignore:.*affine_grid behavior has changed")
@pytest.mark.parametrize("align_corners", [False, True])
def test_an_affine_axis_of_one_point_samples_the_centre(align_corners, backend):
    case = Case("affine_sample", points=(1, 6), align_corners=align_corners)
    expected = case.expected(*case.tensors())
    torch.testing.assert_close(case.ours(*case.tensors(backend)).cpu(), expected)


@pytest.mark.parametrize(
    "empty", [{"batches": (0, 0)}, {"batches": (1, 0)}, {"channels": 0}, {"points": (0, 3)}]
)
@pytest.mark.parametrize("function", ["grid_sample", "splat"])
def test_empty_operands(function, empty, backend):
    case = Case(function, **empty)
    data, grid = case.tensors(backend)
    result, *gradients = with_gradients(case.ours, data, grid, torch.ones_like)
    spatial = case.sizes if function == "splat" else case.points
    assert result.shape == (case.batches[1], case.channels, *spatial)
    assert [gradient.shape for gradient in gradients] == [data.shape, grid.shape]
    assert all((tensor == 0).all() for tensor in (result, *gradients))


@pytest.mark.parametrize("function", ["grid_sample", "warp", "affine_sample", "splat"])
@pytest.mark.parametrize("layout", ["contiguous", "channels_last"])
def test_the_result_has_the_inputs_layout(function, layout, device):
    case = Case(function, layouts=(layout, "contiguous"))
    result, gradient, _ = with_gradients(case.ours, *case.tensors(device), torch.ones_like)
    assert result.stride() == laid_out(result.contiguous(), layout).stride()
    assert gradient.stride() == laid_out(gradient.contiguous(), layout).stride()


def test_modes_go_by_any_of_their_names(device):
    image, grid = Case().tensors(device)
    for member, *aliases in [
        (torch_ext.GridSampleMode.BILINEAR, "linear", "trilinear"),
        (torch_ext.GridSampleMode.BICUBIC, "cubic", "tricubic"),
        (torch_ext.GridSampleMode.NEAREST, "nearest"),
    ]:
        expected = F.grid_sample(image, grid, member, align_corners=False)
        for mode in (member, *aliases):
            torch.testing.assert_close(grid_sample(image, grid, mode), expected)
