"""The mode "bspline" and `spline_coefficients`, against SciPy and the dense system."""

import math

import numpy as np
import pytest
import torch
from scipy.ndimage import map_coordinates, spline_filter

from tests.support.cases import FLOATS, LAYOUTS, PADDINGS, check_against, laid_out
from torch_ext import grid_sample, splat, spline_coefficients, warp

SCIPY_MODES = {
    ("constant", False): "grid-constant",
    ("border", False): "nearest",
    ("reflection", False): "reflect",
    ("reflection", True): "mirror",
    ("circular", False): "grid-wrap",
}
PIXELS = {"coords": "pixel", "order": "ij"}


@pytest.mark.parametrize("rank", [1, 2, 3])
@pytest.mark.parametrize(("padding", "align_corners"), SCIPY_MODES)
def test_values_and_gradients_are_scipys(rank, padding, align_corners, backend):
    torch.manual_seed(0)
    image, grid = torch.randn((4, 5, 6)[:rank]).double(), torch.randn(30, rank).double() * 3 + 2
    options = {"order": 3, "mode": SCIPY_MODES[padding, align_corners], "prefilter": False}

    def scipys(image, grid, fill=1.5):
        return torch.from_numpy(map_coordinates(image, grid.T, cval=fill, **options))

    tensors = [
        x.to(backend).requires_grad_() for x in (image[None, None].clone(), grid[None].clone())
    ]
    ours = grid_sample(*tensors, "bspline", padding, align_corners, **PIXELS, fill=1.5)
    image_grad, grid_grad = (each.cpu() for each in torch.autograd.grad(ours.sum(), tensors))
    steps = torch.eye(rank).double() * 1e-6
    slopes = torch.stack(
        [(scipys(image, grid + h) - scipys(image, grid - h)) / 2e-6 for h in steps], -1
    )
    torch.testing.assert_close((ours[0, 0].cpu(), grid_grad[0]), (scipys(image, grid), slopes))
    torch.testing.assert_close((image_grad * image).sum(), scipys(image, grid, 0).sum())
    ones = torch.ones_like(ours)
    pushed = splat(ones, tensors[1], image.shape, "bspline", padding, align_corners, **PIXELS)
    torch.testing.assert_close(pushed.cpu(), image_grad)


@pytest.mark.parametrize(("padding", "align_corners"), list(SCIPY_MODES)[2:])
def test_coefficients_are_scipys(padding, align_corners, backend):
    image = torch.randn(45, 70, generator=torch.manual_seed(0)).double()
    ours = spline_coefficients(image[None, None].to(backend), padding, align_corners)[0, 0]
    expected = spline_filter(image, mode=SCIPY_MODES[padding, align_corners])
    torch.testing.assert_close(ours.cpu(), torch.from_numpy(expected), rtol=0, atol=1e-13)


@pytest.mark.parametrize("fill", [math.nan, -math.inf, (math.nan, 100)])
@pytest.mark.parametrize("others", ["constant", "reflection", "circular"])
def test_a_flat_image_stays_flat_beside_a_fill_that_is_not_finite(fill, others, backend):
    image = torch.full((1, 2, 6, 9), 100.0, device=backend)
    grid = torch.cartesian_prod(torch.tensor([2.5]), torch.arange(9) + 0.5)[None].to(backend)
    options = {"padding_mode": (others, "constant"), "order": "ij", "fill": fill}
    coefficients = spline_coefficients(image, **options)
    samples = grid_sample(coefficients, grid, "bspline", coords="pixel", **options)
    expected = torch.tensor(fill).view(1, -1, 1).expand(1, 2, 9).clone()
    expected[..., 1:7] = 100
    torch.testing.assert_close(samples.cpu(), expected, equal_nan=True)


def test_under_a_nan_fill_the_inside_is_scipys(device):
    image = torch.randn(7, 9, generator=torch.manual_seed(0)).double()
    ours = spline_coefficients(image[None, None].to(device), "constant", fill=math.nan)[0, 0]
    torch.testing.assert_close(ours.cpu(), torch.from_numpy(spline_filter(image, mode="constant")))


def test_under_zeros_the_first_pixel_outside_has_a_sixth_of_the_edges_coefficient(device):
    """The edge's own sample, 100, is `(4 c0 + c1) / 6`, and c falls to 100 by the pole's powers."""
    coefficients = spline_coefficients(torch.full((1, 1, 40), 100.0, device=device))
    moved = warp(coefficients, torch.full_like(coefficients, -3), "bspline")[0, 0, :5]
    edge = 100 * (1 - (math.sqrt(3) - 2))
    torch.testing.assert_close(moved.cpu(), torch.tensor([0, 0, edge / 6, 100, 100]))


def solved(image, paddings, align_corners, fill):
    """Each axis's matrix is SciPy's spline through the columns of the identity."""
    image = image - fill
    for dim, padding in enumerate(paddings, start=2):
        size = image.shape[dim]
        mode = SCIPY_MODES[
            padding.replace("zeros", "constant"), align_corners and padding == "reflection"
        ]
        options = {"order": 3, "mode": mode, "prefilter": False}
        rows = np.stack(
            [map_coordinates(unit, [np.arange(size)], **options) for unit in np.eye(size)]
        )
        image = (image.movedim(dim, -1) @ torch.from_numpy(np.linalg.inv(rows)).to(image)).movedim(
            -1, dim
        )
    return image + fill


@pytest.mark.parametrize("seed", range(20))
def test_coefficients_solve_the_dense_system(seed, backend):
    sizes = [(1, 2, 3, 9, 40)[(seed + 2 * axis) % 5] for axis in range(1 + seed % 3)]
    paddings = [PADDINGS[1 + (seed // 5 + axis) % 4] for axis in range(len(sizes))]
    align_corners, fill = seed % 2 == 0, 1.5 * (seed % 3 > 0)
    image = torch.randn(2, (1, 3, 9)[seed // 7], *sizes, generator=torch.manual_seed(seed))
    check_against(
        lambda image: spline_coefficients(image, paddings, align_corners, order="ij", fill=fill),
        lambda image: solved(image, paddings, align_corners, fill),
        [laid_out(image.to(FLOATS[seed % 4]), LAYOUTS[seed // 4 % 4])],
        backend,
    )


@pytest.mark.parametrize("padding", PADDINGS)
@pytest.mark.parametrize("align_corners", [False, True])
def test_the_spline_passes_through_a_photographs_pixels(padding, align_corners, backend):
    photo = torch.randint(256, (1, 3, 5, 7), generator=torch.manual_seed(0)).to(
        backend, torch.uint8
    )
    options = {"padding_mode": padding, "align_corners": align_corners}
    options["fill"] = (9, 0, 200) if padding == "constant" else 0
    grid = torch.cartesian_prod(torch.arange(5.0), torch.arange(7.0)).view(1, 5, 7, 2).to(backend)
    samples = grid_sample(
        spline_coefficients(photo, **options), grid, "bspline", **options, **PIXELS
    )
    torch.testing.assert_close(samples, photo.float(), rtol=0, atol=255 * 8 * 2**-23)
