"""Seeded problems for the C++ kernels, big enough for chunks, groups and threads."""

import ctypes
import math
import mmap
import random

import torch

from tests.support.cases import FLOATS, LAYOUTS, laid_out
from tests.support.plans import on
from torch_ext.call.modes import MODES
from torch_ext.call.sources import SOURCES
from torch_ext.call.spec import Spec
from torch_ext.operations.pull_push_slope import pull

PADDINGS = ("constant", "border", "reflection", "circular")
INTEGERS = (torch.bool, torch.uint8, torch.int16, torch.int32, torch.int64)
PIXELS = (torch.uint8, torch.int8, torch.uint16, torch.int16)
LABELS = (torch.bool, *PIXELS, torch.int32, torch.uint32, torch.int64, torch.uint64)
TORCHS_MODES = ("nearest", "linear", "linear", "cubic")
GRIDS, MATRICES = ("normalized", "pixel", "flow", "affine"), ("matrix", "homography")
MAP_NORESERVE = 0x4000  # on Linux; mmap names it from Python 3.13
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


def fenced(tensor, at_the_end):
    """A copy of a dense tensor beside a page that may not be read, after it or before it."""
    page = mmap.PAGESIZE
    room = -(-tensor.nbytes // page) * page
    memory = torch.frombuffer(mmap.mmap(-1, room + 2 * page), dtype=torch.uint8)
    for fence in (memory, memory[-page:]):
        assert not ctypes.CDLL(None).mprotect(ctypes.c_void_p(fence.data_ptr()), page, 0)
    start = page + (room - tensor.nbytes) * at_the_end
    flat = memory[start : start + tensor.nbytes].view(tensor.dtype)
    return flat.as_strided(tensor.shape, tensor.stride()).copy_(tensor)


def stretched(tensor):
    """A copy whose shortest axis spans 2^31 elements of address space, on few pages."""
    tensor = tensor.contiguous()
    axes = [axis for axis in range(1, tensor.dim()) if tensor.shape[axis] > 1]
    if not axes:
        return tensor
    axis = min(axes[1:] or axes, key=tensor.size)
    strides, count = list(tensor.stride()), tensor.numel()
    strides[axis] += count * math.ceil(2**31 / count / (tensor.shape[axis] - 1))
    length = strides[axis] * (tensor.shape[axis] - 1) + count
    flags = mmap.MAP_PRIVATE | mmap.MAP_ANONYMOUS | MAP_NORESERVE
    space = mmap.mmap(-1, length * tensor.itemsize, flags)
    space.madvise(mmap.MADV_NOHUGEPAGE)
    storage = torch.frombuffer(space, dtype=tensor.dtype)
    return storage.as_strided(tensor.shape, strides).copy_(tensor)


def draw_matrix(lot, spec, batch, sizes, points):
    """Roughly spans the image. In eighths, it puts many points on ties, or on the horizon."""
    rank = spec.rank
    lengths, counts = (
        torch.tensor([*(each[spec.component(axis)] for axis in range(rank)), 1])
        for each in (sizes, points)
    )
    noise = lot.choice((0.02, 0.3, 1)) * torch.randn(batch, rank + 1, rank + 1)
    noise[:, rank] = noise[:, rank].abs()
    matrix = (torch.eye(rank + 1) + noise) * lengths[:, None] / counts
    if lot.random() < 0.4:
        matrix = (8 * matrix).round() / 8
        matrix[:, rank] = torch.tensor([lot.choice((0, 0.125)), *[0] * (rank - 1), -1])
        matrix[:, :rank] *= lot.choice((1, -1))
    return matrix[:, : rank + (spec.source == "homography")]


def draw_grid(lot, spec, batch, sizes, points):
    """Gentle or scattered, reaching outside the image, with ties, and with hostile entries."""
    rank = spec.rank
    if spec.source in MATRICES:
        grid = draw_matrix(lot, spec, batch, sizes, points)
    elif spec.source == "affine":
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


def draw_problem(seed, modes=TORCHS_MODES, sources=GRIDS):
    lot = random.Random(seed)
    torch.manual_seed(seed)
    rank, mode = lot.randint(1, 3), lot.choice(modes)
    source = lot.choice(sources)
    orders = MODES[mode].degree if SOURCES[source].per_point and lot.random() < 0.2 else 0
    spec = Spec(
        mode=mode,
        padding=tuple(lot.choices(PADDINGS, k=rank)),
        align_corners=source in ("flow", *MATRICES) or lot.random() < 0.5,
        source=source,
        order="xy" if source == "affine" else lot.choice(("xy", "ij")),
        fill=lot.choice((0.0, 1.5) if orders else (0.0, 1.5, math.nan)),
        derivative=tuple(lot.randint(0, orders) for _ in range(rank)),
        channels_last=lot.random() < 0.5,
    )
    batch, channels = lot.choice((1, 1, 2, 3, 5)), lot.choice((1, 1, 2, 3, 4, 7, 8, 13, 16, 35, 48))
    count = lot.choice((0.01, 1, 1)) * WORK / (batch * channels * (MODES[mode].degree + 1) ** rank)
    count = min(count, 20_000)
    points = draw_sizes(lot, lot.randint(1, 3) if SOURCES[source].any_points else rank, count)
    sizes = points if source == "flow" else draw_sizes(lot, rank, count * lot.choice((0.05, 1, 4)))

    dtype = lot.choice((*FLOATS, torch.float32, torch.float32))
    image_batch, grid_batch = lot.choice(((batch, batch), (batch, batch), (1, batch), (batch, 1)))
    grid = draw_grid(lot, spec, grid_batch, sizes, points)
    grid = grid.to(lot.choice((*FLOATS, torch.float32, torch.float32)))
    image = torch.randn(image_batch, channels, *sizes).to(dtype)
    samples = torch.randn(batch, channels, *points).to(dtype)
    image, samples = draw_layout(lot, image), draw_layout(lot, samples)
    if source in MATRICES:  # a repeated column would throw points too far for any fixed result
        return lot, spec, image, samples, laid_out(grid, lot.choice(LAYOUTS))
    return lot, spec, image, samples, draw_layout(lot, grid)


def draw_integers(lot, shape, dtype):
    """Of the type's whole range: a few values, many, or patches of one."""
    count = math.prod(shape)
    palette = torch.randint(256, (lot.choice((2, 5, 5000)), 8), dtype=torch.uint8)
    if lot.random() < 0.5:  # 64-bit labels that fit 32 bits take a shorter way
        palette = palette.view(torch.int32)[:, :1].long().view(torch.uint8)
    palette = palette[:, 0] > 127 if dtype == torch.bool else palette.view(dtype)[:, 0]
    picks = torch.randint(len(palette), (count,)).repeat_interleave(lot.choice((1, 1, 40)))
    bits = {1: torch.int8, 2: torch.int16, 4: torch.int32, 8: torch.int64}[dtype.itemsize]
    return palette.view(bits)[picks[:count]].view(dtype).view(shape)


def draw_pull(seed):
    """What only pull takes: integers, labels, subsamples and a fill per channel."""
    modes = (*TORCHS_MODES, "bspline", "label", "label")
    lot, spec, image, samples, grid = draw_problem(seed, modes, GRIDS + 2 * MATRICES)
    spec, points = spec._replace(derivative=(0,) * spec.rank), samples.shape[2:]
    if spec.source in MATRICES and lot.random() < 0.6:
        spec = spec._replace(supersample=tuple(lot.choices((1, 2, 2, 3, 4), k=spec.rank)))
        points = tuple(-(-n // k) for n, k in zip(points, spec.supersample, strict=True))
    fills = torch.randn(image.shape[1])
    if spec.mode == "label" or lot.random() < 0.7:
        dtype = lot.choice(LABELS if spec.mode == "label" else PIXELS)
        image, fills = (draw_integers(lot, each.shape, dtype) for each in (image, fills))
        image = draw_layout(lot, image)
        spec = spec._replace(fill=fills.tolist()[0] + 0)
    if len(fills) > 1 and lot.random() < 0.6:
        spec = spec._replace(fill=tuple(each + 0 for each in fills.tolist()))
    return lot, spec, image, grid, points


def draw_picture(seed):
    """A picture of a few channels, whose samples mostly come in tiles."""
    lot = random.Random(seed)
    torch.manual_seed(seed)
    mode, source = lot.choice(("linear", "linear", "cubic")), lot.choice((*MATRICES, "pixel"))
    channels, dtype = lot.choice((2, 3, 3, 4)), lot.choice((*PIXELS, *FLOATS[:3]))
    fill = lot.choice((7, tuple(range(channels)), math.nan if dtype.is_floating_point else 0))
    padding, last = tuple(lot.choices(PADDINGS, k=2)), lot.random() < 0.8
    spec = Spec(mode, padding, True, source, "xy", fill, (0, 0), last)
    sizes, points = (
        lot.choices((1, 2, 5, 70, 90, 90), k=2),
        (lot.randint(50, 90), lot.randint(50, 110)),
    )
    shape = (1, *sizes, channels + lot.choice((0, 0, 1)))
    image = torch.randn(shape) if dtype.is_floating_point else draw_integers(lot, shape, dtype)
    grid = draw_grid(lot, spec, 2, sizes, points).to(lot.choice(FLOATS[2:]))
    image = image[..., -channels:].movedim(-1, 1)
    return lot, spec, image.contiguous() if lot.random() < 0.3 else image, grid, points


def draw_nearest(seed):
    """Planes or small pixels of any width, of which the last is read too."""
    lot = random.Random(seed)
    torch.manual_seed(seed)
    rank, source = lot.choice((2, 2, 3)), lot.choice((*MATRICES, "normalized", "normalized"))
    channels, dtype = lot.choice((1, 2, 3, 4, 7)), lot.choice((*INTEGERS[1:], torch.int32))
    padding, last = tuple(lot.choices((*PADDINGS[:2], *PADDINGS), k=rank)), lot.random() < 0.5
    fill = lot.choice((0, 7, tuple(range(1, channels + 1)) if channels > 1 else 1))
    spec = Spec("nearest", padding, True, source, "xy", fill, (0,) * rank, last)
    sizes = draw_sizes(lot, rank, lot.choice((4, 50, 5000)))
    points = (*[2] * (rank - 2), lot.randint(50, 90), lot.randint(50, 110))
    image = draw_integers(lot, (2, channels, *sizes), dtype)
    grid = draw_grid(lot, spec, 2, sizes, points).to(lot.choice(FLOATS[2:]))
    return lot, spec, laid_out(image, "channels_last" if last else "contiguous"), grid, points


def draw_planes(seed):
    """Linear float32 planes with no fill, at points in runs, in a gentle warp, or anywhere."""
    lot = random.Random(seed)
    torch.manual_seed(seed)
    rank, source = lot.choice((2, 2, 3)), lot.choice((*GRIDS, "normalized", "matrix"))
    padding = tuple(lot.choices(("constant", *PADDINGS[:3]), k=lot.choice((1, 1, rank)))) * rank
    align_corners = source in ("flow", "matrix") or lot.random() < 0.5
    order = "xy" if source == "affine" else lot.choice(("xy", "ij"))
    spec = Spec("linear", padding[:rank], align_corners, source, order, 0.0, (0,) * rank, False)
    batch, channels = lot.choice((1, 1, 3)), lot.choice((1, 1, 2, 3, 4, 5, 9))
    pixels = lot.choice((50, 3000, 5000 if channels < 5 else 70_000))
    sizes = tuple(max(length, 2) for length in draw_sizes(lot, rank, pixels))
    points = sizes if source == "flow" else draw_sizes(lot, rank, min(pixels, 9000))

    grid = draw_grid(lot, spec, batch, sizes, points)
    if SOURCES[source].per_point and lot.random() < 0.6:
        drift = lot.choice((0, 0.05)) * torch.randn(grid.shape).cumsum(-2)
        gentle = drift + torch.tensor(lot.choices((-2.5, -1, 0, 0.3, 1), k=rank))
        axes = [spec.component(axis) for axis in range(rank)]
        if source != "flow":
            indices = torch.meshgrid(*map(torch.arange, points), indexing="ij")
            gentle += torch.stack(indices, -1)[..., axes]
        if source == "normalized":
            gentle = gentle / torch.tensor(sizes)[axes] * 2 - 1
        grid = torch.where(grid.isfinite(), gentle, grid)
    image = torch.randn(lot.choice((1, batch)), channels, *sizes)
    samples = torch.randn(batch, channels, *points)
    if lot.random() < 0.3:
        samples = draw_layout(lot, samples)
    planar = grid.movedim(-1, 1).contiguous().movedim(1, -1)
    return lot, spec, image, samples, lot.choice((grid, planar, laid_out(grid, "sliced")))


def draw_prefilter(seed):
    lot = random.Random(seed)
    torch.manual_seed(seed)
    rank, leading = lot.randint(1, 3), (lot.choice((1, 2, 5)), lot.choice((1, 1, 3, 20)))
    sizes = draw_sizes(lot, rank, lot.choice((30, 3000, 60_000)) / math.prod(leading))
    padding, align_corners = tuple(lot.choices(PADDINGS, k=rank)), lot.random() < 0.5
    last = lot.random() < 0.5
    spec = Spec("bspline", padding, align_corners, "pixel", "xy", 0.0, (0,) * rank, last)
    return lot, spec, draw_layout(lot, torch.randn(*leading, *sizes).to(lot.choice(FLOATS[2:])))


def assert_pull_agrees(ours, spec, image, grid, points):
    """With the reference. An integer is the rounding of a sum that agrees with the reference's."""
    exact = on("reference", pull, image, grid, points, spec)
    if image.is_floating_point():
        return assert_agrees(ours, exact, (image, grid))
    assert (ours.dtype, ours.shape) == (exact.dtype, exact.shape)
    if spec.mode == "label" or (spec.mode == "nearest" and not spec.supersample):
        assert torch.equal(ours, exact)
    else:
        limits = torch.iinfo(image.dtype)
        sums = on("reference", pull, image.float(), grid, points, spec)
        error = (ours.float() - sums.clamp(limits.min, limits.max)).abs().max()
        assert error <= 0.5 + limits.max * 64 * torch.finfo(torch.float32).eps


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
