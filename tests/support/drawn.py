"""Seeded problems for the C++ kernels, big enough for chunks, groups and threads."""

import math
import random

import torch

from tests.support.cases import FLOATS, LAYOUTS, laid_out
from torch_ext.call.modes import MODES
from torch_ext.call.spec import Spec

PADDINGS = ("constant", "border", "reflection", "circular")
INTEGERS = (torch.bool, torch.uint8, torch.int16, torch.int32, torch.int64)
WORK = 400_000  # taps times channels times points, which keeps the reference quick


def draw_sizes(lot, rank, total):
    """Odd and even lengths, now and then 1, with a product of about `total`."""
    shares = [lot.choice((0, 1, 1, 1, 2)) + 1e-9 for _ in range(rank)]
    return tuple(
        math.ceil(total ** (share / sum(shares)) * lot.uniform(0.7, 1)) for share in shares
    )


def draw_layout(lot, tensor):
    if lot.random() < 0.1:
        return tensor.narrow(lot.randrange(tensor.dim()), 0, 1).expand(tensor.shape)
    return laid_out(tensor, lot.choice((*LAYOUTS, "contiguous", "channels_last")))


def draw_grid(lot, spec, batch, sizes, points):
    """Gentle or scattered, reaching outside the image, with ties, and with hostile entries."""
    rank = spec.rank
    if spec.source == "affine":
        grid = torch.eye(rank, rank + 1) + lot.choice((0.02, 1)) * torch.randn(
            batch, rank, rank + 1
        )
    else:
        lengths = torch.tensor([sizes[spec.component(axis)] for axis in range(rank)])
        grid = torch.randn(batch, *points, rank) * lengths * lot.choice((0.02, 0.3, 3))
        if spec.source != "flow":
            grid += torch.linspace(0, 1, math.prod(points)).view(*points, 1) * (lengths - 1)
        grid = torch.where(torch.rand(grid.shape) < 0.1, (2 * grid).round() / 2, grid)
        if spec.source == "normalized":
            grid = grid / lengths * 2 - 1
    hostile = [math.nan, math.inf, -math.inf]
    if not {"reflection", "circular"} & set(spec.padding):  # there a huge one has no fixed result
        hostile += [3e38, -1e30, 2.0**31, -(2.0**31), 2.0**63]
    picks = torch.tensor(hostile)[torch.randint(len(hostile), grid.shape)]
    return torch.where(torch.rand(grid.shape) < lot.choice((0, 0.002, 0.05)), picks, grid)


def draw_problem(seed):
    lot = random.Random(seed)
    torch.manual_seed(seed)
    rank, mode = lot.randint(1, 3), lot.choice(("nearest", "linear", "linear", "cubic"))
    source = lot.choice(("normalized", "pixel", "flow", "affine"))
    orders = MODES[mode].degree if source != "affine" and lot.random() < 0.2 else 0
    spec = Spec(
        mode=mode,
        padding=tuple(lot.choices(PADDINGS, k=rank)),
        align_corners=source == "flow" or lot.random() < 0.5,
        source=source,
        order="xy" if source == "affine" else lot.choice(("xy", "ij")),
        fill=lot.choice((0.0, 1.5) if orders else (0.0, 1.5, math.nan)),
        derivative=tuple(lot.randint(0, orders) for _ in range(rank)),
        channels_last=lot.random() < 0.5,
    )
    batch, channels = lot.choice((1, 1, 2, 3, 5)), lot.choice((1, 1, 2, 3, 4, 7, 8, 13, 16, 35, 48))
    count = lot.choice((0.01, 1, 1)) * WORK / (batch * channels * (MODES[mode].degree + 1) ** rank)
    count = min(count, 20_000)
    points = draw_sizes(lot, rank if source in ("flow", "affine") else lot.randint(1, 3), count)
    sizes = points if source == "flow" else draw_sizes(lot, rank, count * lot.choice((0.05, 1, 4)))

    dtype = lot.choice((*FLOATS, torch.float32, torch.float32))
    image_batch, grid_batch = lot.choice(((batch, batch), (batch, batch), (1, batch), (batch, 1)))
    grid = draw_grid(lot, spec, grid_batch, sizes, points)
    grid = grid.to(lot.choice((*FLOATS, torch.float32, torch.float32)))
    image = torch.randn(image_batch, channels, *sizes).to(dtype)
    samples = torch.randn(batch, channels, *points).to(dtype)
    return lot, spec, *(draw_layout(lot, tensor) for tensor in (image, samples, grid))


def assert_agrees(ours, exact, operands):
    """Within the rounding of the sums, which the largest result sets, and of the stored type."""
    wide = all(each.dtype == torch.float64 for each in operands)
    scale = max(exact.double().nan_to_num(0, 0, 0).abs().max().item(), 1)
    torch.testing.assert_close(
        ours,
        exact,
        rtol=torch.finfo(ours.dtype).eps,
        atol=scale * 256 * torch.finfo(torch.float64 if wide else torch.float32).eps,
        equal_nan=True,
    )
