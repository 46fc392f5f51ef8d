"""The mode "bspline" and `spline_coefficients`, against SciPy and the dense system."""

import numpy as np
import pytest
import torch
from scipy.ndimage import map_coordinates, spline_filter

from tests.support.cases import FLOATS, LAYOUTS, PADDINGS, check_against, laid_out
from torch_ext import grid_sample, splat, spline_coefficients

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
