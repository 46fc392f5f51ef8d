"""`resample`, against torch's sampler on the grid that the matrix stands for, and SciPy."""

import math
import random

import pytest
import torch
import torch.nn.functional as F
from scipy.ndimage import affine_transform

from tests.support import oracle
from tests.support.cases import FLOATS, LAYOUTS, MODES, PADDINGS, check_against, laid_out
from torch_ext import resample


def expected(image, matrix, size, mode, padding, order, fill, supersample):
    rank = len(size)
    counts = supersample[::-1] if order == "xy" else supersample
    axes = [
        (torch.arange(n * k).to(matrix) + 0.5) / k - 0.5 for n, k in zip(size, counts, strict=True)
    ]
    points = torch.stack(torch.meshgrid(*axes, indexing="ij"), -1)
    points = F.pad(points.flip(-1) if order == "xy" else points, (0, 1), value=1)
    grid = (points.flatten(0, -2) @ matrix.mT).unflatten(1, points.shape[:-1])
    grid = grid[..., :rank] / grid[..., rank:] if matrix.shape[1] > rank else grid
    fine = oracle.grid_sample(image, grid, mode, padding, True, "pixel", order, fill)
    return (F.avg_pool1d, F.avg_pool2d, F.avg_pool3d)[rank - 1](fine, counts)


@pytest.mark.parametrize("seed", range(30))
def test_table(seed, backend):
    lot = random.Random(seed)
    torch.manual_seed(seed)
    rank, mode, padding = (2, 1, 2, 3)[seed % 4], MODES[seed % 3], PADDINGS[seed % 5]
    sizes, size = lot.choices((2, 5, 9), k=rank), lot.choices((2, 3, 18)[: 5 - rank], k=rank)
    batches = lot.choice(((2, 2), (1, 1), (1, 3), (3, 1)))
    matrix = torch.eye(rank + 1) + 0.4 * torch.randn(batches[1], rank + 1, rank + 1)
    matrix[:, rank] = torch.cat([0.03 * torch.rand(rank), torch.tensor([1.1])])
    dtype = lot.choice((*FLOATS, torch.float32))
    image = torch.randn(batches[0], lot.choice((1, 3, 4, 9)), *sizes).to(dtype)
    matrix = matrix[:, : lot.choice((rank, rank + 1))].to(lot.choice(FLOATS[2:]))
    order, fill = lot.choice(("xy", "ij")), 1.5 * (padding == "constant")
    counts = tuple(lot.choices((1, 2, 3), k=rank)) if lot.random() < 0.4 else (1,) * rank
    options = {"order": order, "fill": fill, "supersample": counts}
    for differentiable in (True, False):  # supersampling takes another way when it has a gradient
        check_against(
            lambda *tensors: resample(*tensors, size, mode, padding, **options),
            lambda *tensors: expected(*tensors, size, mode, padding, *options.values()),
            [laid_out(each, lot.choice(LAYOUTS)) for each in (image, matrix)],
            backend,
            differentiable,
            redrawn=1,  # the matrix
        )


@pytest.mark.parametrize(("mode", "order"), [("nearest", 0), ("bilinear", 1), ("bspline", 3)])
@pytest.mark.parametrize(
    ("padding", "scipy_mode"),
    [("constant", "grid-constant"), ("reflection", "mirror"), ("circular", "grid-wrap")],
)
def test_a_matrix_in_ij_order_is_scipys(mode, order, padding, scipy_mode, backend):
    torch.manual_seed(0)
    volume, matrix = torch.rand(5, 6, 7).double(), torch.eye(4).double()
    matrix[:3] += 0.4 * torch.randn(3, 4)
    options = {"order": order, "mode": scipy_mode, "cval": 2, "prefilter": False}
    scipys = affine_transform(volume, matrix.numpy(), output_shape=(4, 7, 9), **options)
    tensors = volume[None, None].to(backend), matrix.to(backend)
    ours = resample(*tensors, (4, 7, 9), mode, padding, order="ij", fill=2)
    torch.testing.assert_close(ours[0, 0].cpu(), torch.from_numpy(scipys))


@pytest.mark.parametrize("rows", [2, 3])
def test_a_half_pixel_crop_drops_no_column(rows, backend):
    image = torch.arange(60.0, device=backend).view(1, 1, 3, 20)
    matrix = image.new_tensor([[1, 0, -0.5], [0, 1, 0.5], [0, 0, 1]])[:rows]
    assert torch.equal(resample(image, matrix, (2, 20), "nearest"), image[:, :, 1:])


@pytest.mark.parametrize("mode", MODES)
def test_the_identity_changes_no_pixel(mode, backend):
    image = torch.randn(1, 3, 7, 23, device=backend)
    assert torch.equal(resample(image, torch.eye(3, device=backend), (7, 23), mode), image)


@pytest.mark.parametrize("padding", ["constant", "border", "reflection"])
def test_a_divisor_of_zero_gives_the_fill(padding, backend):
    image = torch.ones(1, 1, 4, 4, device=backend, requires_grad=True)
    matrix = image.new_tensor([[1, 0, -0.5], [0, 0, 0], [1, 0, -1]]).requires_grad_()
    result = resample(image, matrix, (1, 3), padding_mode=padding, fill=7)
    assert result.flatten().tolist() == [1, 7, 1]
    assert all(each.isfinite().all() for each in torch.autograd.grad(result.sum(), (image, matrix)))


@pytest.mark.parametrize("k", [2, 3, 4])
@pytest.mark.parametrize("dtype", [torch.float32, torch.uint8])
def test_supersampling_a_reduction_is_average_pooling(k, dtype, backend):
    image = torch.randint(256, (1, 3, 2 * k, 9 * k), generator=torch.manual_seed(0)).to(dtype)
    matrix = torch.tensor([[k, 0, (k - 1) / 2], [0, k, (k - 1) / 2]], device=backend)
    means = F.avg_pool2d(image.double(), k)
    for mode in ("bilinear", "nearest"):
        ours = resample(image.to(backend), matrix, (2, 9), mode, supersample=k).cpu()
        torch.testing.assert_close(
            ours, (means if dtype.is_floating_point else means.round()).to(dtype)
        )


def test_a_matrix_that_is_not_finite_gives_the_fill(backend):
    image = torch.ones(1, 2, 3, 4, device=backend)
    for odd in (math.nan, math.inf, 3e38):
        result = resample(
            image, torch.full((2, 3), odd, device=backend), (2, 9), "cubic", "constant", fill=7
        )
        assert (result == 7).all()
