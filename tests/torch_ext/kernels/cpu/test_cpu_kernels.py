"""The C++ kernels against the reference, on problems big enough for chunks, groups and threads.

Each runs on every instruction set that this processor has. scripts/sanitize runs this file too.
"""

import math
import mmap
import random
from functools import partial

import pytest
import torch

from tests.support.cases import FLOATS, LAYOUTS, laid_out
from tests.support.native import ISAS, fresh_plans
from torch_ext.call.modes import MODES
from torch_ext.call.spec import Spec
from torch_ext.dispatch import plans

PADDINGS = ("constant", "border", "reflection", "circular")
INTEGERS = (torch.bool, torch.uint8, torch.int16, torch.int32, torch.int64)
MAP_NORESERVE = 0x4000  # on Linux; mmap names it from Python 3.13
WORK = 400_000  # taps times channels times points, which keeps the reference quick


@pytest.fixture(autouse=True)
def restore_threads():
    threads = torch.get_num_threads()
    yield
    torch.set_num_threads(threads)


@pytest.fixture(params=ISAS)
def each_isa(request):
    with fresh_plans(request.param):
        yield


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


def check(lot, spec, image, samples, grid):
    threads, points = lot.choice((1, 2, 3, 7)), samples.shape[2:]

    def results(backend):
        return (
            plans.pull(image, grid, points, spec, backend),
            plans.push(samples, grid, image.shape, spec, backend),
            plans.slope(image, samples, grid, spec, backend, False)[1],
            *plans.slope(image, samples, grid, spec, backend, True),
        )

    torch.set_num_threads(1)
    expected = results("reference")
    if spec.mode == "nearest":
        labels = draw_layout(lot, (image.double() * 1e12).long().to(lot.choice(INTEGERS)))
        pick = partial(plans.pull, labels, grid, points, spec._replace(fill=1))
        picked = pick("reference")

    for isa in ISAS:
        print("on", isa)
        with fresh_plans(isa) as made:
            torch.set_num_threads(threads)
            ours = results("cpu")
            assert spec.mode != "nearest" or torch.equal(pick("cpu"), picked)
        assert made
        torch.set_num_threads(1)
        for mine, exact in zip(ours, expected, strict=True):
            assert_agrees(mine, exact, (image, grid))


@pytest.mark.parametrize("seed", range(150))
def test_a_drawn_problem(seed):
    check(*draw_problem(seed))


@pytest.mark.slow
@pytest.mark.parametrize("first", range(150, 2150, 100))
def test_many_more_drawn_problems(first):
    for seed in range(first, first + 100):
        print("seed", seed)
        check(*draw_problem(seed))


@pytest.mark.parametrize("seed", range(20))
def test_offsets_past_two_to_the_31(seed):
    """The image's shortest axis is stretched over address space, of which few pages are used."""
    lot, spec, image, samples, grid = draw_problem(seed)
    image = image.contiguous()
    axes = [axis for axis in range(1, image.dim()) if image.shape[axis] > 1]
    axis = min(axes[1:] or axes, key=image.size)
    if image.shape[axis] > 500:  # each step along it takes a page
        image = image.narrow(axis, 0, 500).contiguous()
    strides = list(image.stride())
    strides[axis] += image.numel() * math.ceil(2**31 / image.numel() / (image.shape[axis] - 1))
    length = strides[axis] * (image.shape[axis] - 1) + image.numel()
    flags = mmap.MAP_PRIVATE | mmap.MAP_ANONYMOUS | MAP_NORESERVE
    space = mmap.mmap(-1, length * image.itemsize, flags)
    space.madvise(mmap.MADV_NOHUGEPAGE)
    storage = torch.frombuffer(space, dtype=image.dtype)
    check(lot, spec, storage.as_strided(image.shape, strides).copy_(image), samples, grid)


@pytest.mark.parametrize("padding", PADDINGS)
@pytest.mark.parametrize("mode", ["nearest", "linear", "cubic"])
@pytest.mark.parametrize("points", [(1, 1), (1, 3), (9, 9)])
def test_small_images_in_a_stack_stay_apart(points, mode, padding):
    lot, batch = random.Random(str((points, mode, padding))), 201
    torch.manual_seed(0)
    spec = Spec(mode, (padding,) * 2, False, "pixel", "xy", 1.5, (0, 0), False)
    image, samples = torch.randn(batch, 1, 19, 23), torch.randn(batch, 1, *points)
    check(lot, spec, image, samples, draw_grid(lot, spec, batch, (19, 23), points))


@pytest.mark.parametrize("padding", ["reflection", "circular"])
@pytest.mark.parametrize("mode", ["nearest", "linear", "cubic"])
@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
def test_coordinates_of_every_magnitude_give_a_pixel_or_the_fill(padding, mode, dtype, each_isa):
    powers = 2 ** torch.arange(0, 127, dtype=dtype)
    xs = torch.cat([powers, powers * 1.37, powers - 1, powers + 1])
    grid = torch.cat([xs, -xs]).view(1, -1, 1)
    for size in (1, 2, 3, 7):
        for align_corners in (False, True):
            spec = Spec(mode, (padding,), align_corners, "pixel", "xy", 5.0, (0,), False)
            ones = laid_out(torch.ones(1, 1, size, dtype=dtype), "sliced")
            samples = plans.pull(ones, grid, grid.shape[1:2], spec, "cpu").flatten()
            is_pixel = (samples - 1).abs() < 1e-5
            assert (is_pixel | ((samples == 5) & (grid.flatten().abs() > 2**24))).all()
            pushed = plans.push(torch.ones_like(samples)[None, None], grid, ones.shape, spec, "cpu")
            assert pushed.sum().item() == pytest.approx(is_pixel.sum().item(), rel=1e-4)


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
def test_every_half_precision_number_converts_as_in_torch(dtype, each_isa):
    """Reads every bit pattern, and writes sums that fall on, and to both sides of, each tie."""
    image = torch.arange(-(2**15), 2**15).to(torch.int16).view(dtype).view(1, 1, -1)
    spec = Spec("linear", ("constant",), True, "pixel", "xy", 0.0, (0,), False)
    grid = (torch.arange(2**16)[:, None] + torch.tensor([0, 0.25, 0.5, 0.75])).view(1, -1, 1)
    ours, exact = (plans.pull(image, grid, (2**18,), spec, on) for on in ("cpu", "reference"))
    torch.testing.assert_close(ours, exact, rtol=0, atol=0, equal_nan=True)
