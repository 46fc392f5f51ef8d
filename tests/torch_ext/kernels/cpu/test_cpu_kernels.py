"""The C++ kernels against the reference, on problems big enough for chunks, groups and threads.

Each runs on every instruction set that this processor has. scripts/sanitize runs this file too.
"""

import itertools
import math
import random

import pytest
import torch

from tests.support import quick
from tests.support.cases import laid_out
from tests.support.drawn import (
    INTEGERS,
    MATRICES,
    PADDINGS,
    assert_agrees,
    assert_pull_agrees,
    draw_grid,
    draw_layout,
    draw_nearest,
    draw_picture,
    draw_planes,
    draw_prefilter,
    draw_problem,
    draw_pull,
    fenced,
    stretched,
)
from tests.support.native import ISAS, fresh_plans
from tests.support.plans import on
from torch_ext import use_backend
from torch_ext.call.spec import Spec
from torch_ext.operations.prefilter import prefilter
from torch_ext.operations.pull_push_slope import pull, push, push_and_slope, slope


@pytest.fixture(params=ISAS)
def each_isa(request):
    with fresh_plans(request.param):
        yield


def check(lot, spec, image, samples, grid):
    threads, points = lot.choice((1, 2, 3, 7)), samples.shape[2:]

    def results(backend):
        return (
            on(backend, pull, image, grid, points, spec),
            on(backend, push, samples, grid, image.shape, spec),
            on(backend, slope, image, samples, grid, spec),
            *on(backend, push_and_slope, image, samples, grid, spec),
        )

    torch.set_num_threads(1)
    expected = results("reference")
    if spec.mode == "nearest":
        labels = draw_layout(lot, (image.double() * 1e12).long().to(lot.choice(INTEGERS)))
        pick = labels, grid, points, spec._replace(fill=1)
        picked = on("reference", pull, *pick)

    for isa in ISAS:
        print("on", isa)
        with fresh_plans(isa) as made:
            torch.set_num_threads(threads)
            ours = results("cpu")
            assert spec.mode != "nearest" or torch.equal(on("cpu", pull, *pick), picked)
        assert made
        torch.set_num_threads(1)
        for mine, exact in zip(ours, expected, strict=True):
            assert_agrees(mine, exact, (image, grid))


@pytest.mark.parametrize("seed", range(150))
@quick.only_if(lambda seed: seed < 75)
def test_a_drawn_problem(seed):
    check(*draw_problem(seed))


def check_matrix(seed):
    check(*draw_problem(seed, ("nearest", "linear", "linear", "cubic", "bspline"), MATRICES))


def on_each_isa(lot, call):
    threads, results = lot.choice((1, 2, 3, 7)), []
    for isa in ISAS:
        with fresh_plans(isa) as made, use_backend("cpu"):
            torch.set_num_threads(threads)
            results.append(call())
        assert made
    torch.set_num_threads(1)
    return results


def check_pull(lot, spec, image, grid, points):
    for ours in on_each_isa(lot, lambda: pull(image, grid, points, spec)):
        assert_pull_agrees(ours, spec, image, grid, points)


def check_nearest(seed):
    check_copies(*draw_nearest(seed)[1:])


def check_copies(spec, image, grid, points):
    exact = on("reference", pull, image, grid, points, spec)
    for isa, gathers in itertools.product(ISAS, (False, True)):
        with fresh_plans(isa, gathers):
            assert torch.equal(on("cpu", pull, image, grid, points, spec), exact), (isa, gathers)


def check_halves(seed):
    lot, spec, image, samples, grid = draw_planes(seed)
    dtype, last = lot.choice((torch.float16, torch.bfloat16)), lot.random() < 0.6
    if last:  # with enough channels for a vector
        image, samples = (x[:, :1].repeat_interleave(19, 1) for x in (image, samples))
        image, samples = (
            laid_out(x + torch.randn_like(x), "channels_last") for x in (image, samples)
        )
    spec = spec._replace(channels_last=last, fill=lot.choice((0.0, 0.0, 1.5, 0.1)))
    check(lot, spec, image.to(dtype), samples.to(dtype), grid)


def check_prefilter(seed):
    lot, spec, image = draw_prefilter(seed)
    exact = on("reference", prefilter, image, spec)
    for ours in on_each_isa(lot, lambda: prefilter(image, spec)):
        assert_agrees(ours, exact, (image,))


KINDS = {
    "matrix": check_matrix,
    "pull": lambda seed: check_pull(*draw_pull(seed)),
    "picture": lambda seed: check_pull(*draw_picture(seed)),
    "planes": lambda seed: check(*draw_planes(seed)),
    "nearest": check_nearest,
    "halves": check_halves,
    "prefilter": check_prefilter,
}
COUNTS = {"pull": 90, "planes": 90, "nearest": 120}


@pytest.mark.parametrize(
    ("kind", "seed"), [(kind, i) for kind in KINDS for i in range(COUNTS.get(kind, 30))]
)
@quick.only_if(lambda kind, seed: seed < COUNTS.get(kind, 30) / 2)
def test_a_drawn_problem_of_another_kind(kind, seed):
    KINDS[kind](seed)


@pytest.mark.slow
@pytest.mark.parametrize("kind", KINDS)
def test_many_more_of_another_kind(kind):
    for seed in range(100, 600):
        print("seed", seed)
        KINDS[kind](seed)


@pytest.mark.parametrize("dtype", [torch.int16, torch.int64])
def test_a_vote_among_hundreds_of_labels(dtype):
    torch.manual_seed(0)
    spec = Spec("label", ("border",) * 2, True, "matrix", "xy", 0, (0, 0), False)
    labels = torch.randint(-300, 300, (1, 2, 40, 200)).to(dtype)
    for scale in (16, 15.3):  # whole pixels tie, and others need the sums
        matrix = torch.tensor([[[scale, 0, 7.5], [0, scale, 7.5]]])
        check_pull(random.Random(0), spec._replace(supersample=(16, 16)), labels, matrix, (2, 11))


@pytest.mark.slow
@pytest.mark.parametrize("first", range(150, 2150, 100))
def test_many_more_drawn_problems(first):
    for seed in range(first, first + 100):
        print("seed", seed)
        check(*draw_problem(seed))


@pytest.mark.parametrize("seed", range(20))
@quick.only_if(lambda seed: seed < 12)
def test_offsets_past_two_to_the_31(seed):
    lot, spec, image, samples, grid = draw_problem(seed)
    image = image[(..., *[slice(500)] * spec.rank)]  # each step along a stretched axis takes a page
    check(lot, spec, stretched(image), samples, grid)
    lot, spec, image, grid, points = draw_pull(seed)
    check_pull(lot, spec, stretched(image), grid, points)


@pytest.mark.parametrize("padding", PADDINGS)
@pytest.mark.parametrize("mode", ["nearest", "linear", "cubic"])
@pytest.mark.parametrize("points", [(1, 1), (1, 3), (9, 9)])
def test_small_images_in_a_stack_stay_apart(points, mode, padding):
    lot, batch = random.Random(str((points, mode, padding))), 201
    torch.manual_seed(0)
    spec = Spec(mode, (padding,) * 2, False, "pixel", "xy", 1.5, (0, 0), False)
    image, samples = torch.randn(batch, 1, 19, 23), torch.randn(batch, 1, *points)
    check(lot, spec, image, samples, draw_grid(lot, spec, batch, (19, 23), points))


@pytest.mark.parametrize("mode", ["nearest", "linear", "cubic", "label"])
@pytest.mark.parametrize("dtype", [torch.uint8, torch.int16])
@pytest.mark.parametrize("sizes", [(7,), (1, 7), (2, 2), (6, 7), (2, 3, 5)], ids=str)
def test_a_wide_load_stays_within_the_image(mode, dtype, sizes, each_isa):
    """Every point reads the first or the last pixels of an image that touches a fence."""
    rank = len(sizes)
    for channels, last, at_the_end in itertools.product((1, 3), (False, True), (False, True)):
        spec = Spec(mode, ("border",) * rank, True, "pixel", "ij", 0, (0,) * rank, last)
        ones = torch.ones(1, channels, *sizes, dtype=dtype)
        image = fenced(laid_out(ones, "channels_last" if last else "contiguous"), at_the_end)
        for inset in (0.25, 1.25):
            point = torch.tensor(sizes) - 1 - inset if at_the_end else torch.full((rank,), inset)
            assert (on("cpu", pull, image, point.repeat(1, 200, 1), (200,), spec) == 1).all()


@pytest.mark.parametrize("dtype", [torch.uint8, torch.int16, torch.int32])
@pytest.mark.parametrize("last", [False, True])
def test_a_gathered_word_stays_within_the_image(dtype, last):
    spec = Spec("nearest", ("constant",) * 2, True, "pixel", "ij", 0, (0, 0), last)
    image = torch.arange(3 * 42).view(1, 3, 6, 7).to(dtype)
    image = fenced(laid_out(image, "channels_last" if last else "contiguous"), True)
    for column in range(2, 9):
        check_copies(spec, image, torch.tensor([5.0, column]).repeat(1, 200, 1), (200,))


@pytest.mark.parametrize("padding", [*itertools.product(("constant", "border"), repeat=2)], ids=str)
@pytest.mark.parametrize("source", ["pixel", "normalized"])
def test_nearest_in_one_pass_at_ties_edges_and_odd_numbers(padding, source):
    torch.manual_seed(0)
    odd = [math.nan, math.inf, -math.inf, 2.0**31, -(2.0**31), 2.0**32, 1e30]
    steps = torch.arange(-6, 40) / 2 if source == "pixel" else torch.arange(-23, 23) / 16
    grid = torch.cartesian_prod(*[torch.cat([steps, torch.tensor(odd)])] * 2)[None]
    # One pass takes up to 4 planes, or 16 channels last.
    images = [(n, "contiguous") for n in (1, 4, 5)] + [(n, "channels_last") for n in (7, 16, 17)]
    for (channels, layout), order, aligned in itertools.product(
        images, ("xy", "ij"), (False, True)
    ):
        fill = tuple(range(1, channels + 1)) if channels > 1 else 7
        spec = Spec("nearest", padding, aligned, source, order, fill, (0, 0), False)
        image = laid_out(torch.randn(1, channels, 9, 17), layout)
        check_copies(spec, image, grid, grid.shape[1:2])


def linear(rank):
    return Spec("linear", ("constant",) * rank, True, "pixel", "xy", 0.0, (0,) * rank, False)


@pytest.mark.parametrize("points", [(1, 1), (1, 3), (9, 9)])
def test_small_images_in_a_stack_stay_apart_with_no_fill(points):
    lot, batch = random.Random(str(points)), 201
    torch.manual_seed(0)
    image, samples = torch.randn(batch, 1, 19, 23), torch.randn(batch, 1, *points)
    check(lot, linear(2), image, samples, draw_grid(lot, linear(2), batch, (19, 23), points))


@pytest.mark.parametrize("rank", [2, 3])
@pytest.mark.parametrize("channels", [1, 3, 16])
@pytest.mark.parametrize("poison", [math.nan, math.inf])
def test_a_point_over_an_edge_keeps_clear_of_the_pixels_behind_its_taps(
    rank, channels, poison, each_isa
):
    """Points half a pixel outside read and write the outer layer of pixels, and not the next."""
    image = torch.full((1, channels, *[4] * rank), poison)
    image[..., 0] = image[..., 3] = 2
    grid = torch.full((1, 3, 20, rank), 1.5)
    grid[0, :, :, 0] = torch.tensor([-0.5, 3.5, 9])[:, None]
    samples = on("cpu", pull, image, grid, (3, 20), linear(rank))
    assert torch.equal(samples, torch.tensor([1.0, 1, 0])[:, None].expand_as(samples))

    slopes = on("cpu", slope, image, torch.ones_like(samples), grid, linear(rank))
    assert slopes[0, :, :, 0].tolist() == [[2 * channels * sign] * 20 for sign in (1, -1, 0)]
    assert not slopes[..., 1:].any()

    pushed, slopes = on(
        "cpu", push_and_slope, image, torch.full_like(samples, poison), grid, linear(rank)
    )
    taps = torch.zeros_like(image, dtype=torch.bool)
    taps[(..., *[slice(1, 3)] * (rank - 1), slice(0, 4, 3))] = True
    assert torch.equal(~pushed.isfinite(), taps)
    assert not pushed[~taps].any()
    assert not slopes[0, 2].any()


def test_a_channel_is_pushed_to_the_same_bits_whatever_its_neighbours_hold(each_isa):
    torch.manual_seed(0)
    torch.set_num_threads(1)
    samples, grid = torch.randn(1, 2, 40, 50), torch.rand(1, 40, 50, 2) * 14 - 1
    samples[0, 1, ::4] = math.nan
    both = on("cpu", push, samples, grid, (1, 2, 12, 12), linear(2))
    alone = on("cpu", push, samples[:, :1], grid, (1, 1, 12, 12), linear(2))
    assert torch.equal(both[:, :1], alone)


@pytest.mark.parametrize(
    ("shape", "last"),
    [((1, 2, 1025, 1031), False), ((1, 9, 487, 491), True), ((901, 1, 47, 53), False)],
)
def test_a_large_gradient_with_few_points_is_zero_elsewhere(shape, last):
    lot, spec = random.Random(0), linear(2)._replace(channels_last=last)
    torch.manual_seed(0)
    image = laid_out(torch.randn(shape), "channels_last" if last else "contiguous")
    samples = torch.randn(*shape[:2], 1, 37)
    check(lot, spec, image, samples, draw_grid(lot, spec, shape[0], shape[2:], (1, 37)))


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
            samples = on("cpu", pull, ones, grid, grid.shape[1:2], spec).flatten()
            is_pixel = (samples - 1).abs() < 1e-5
            assert (is_pixel | ((samples == 5) & (grid.flatten().abs() > 2**24))).all()
            pushed = on("cpu", push, torch.ones_like(samples)[None, None], grid, ones.shape, spec)
            assert pushed.sum().item() == pytest.approx(is_pixel.sum().item(), rel=1e-4)


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
def test_every_half_precision_number_converts_as_in_torch(dtype, each_isa):
    """Reads every bit pattern, and writes sums that fall on, and to both sides of, each tie."""
    image = torch.arange(-(2**15), 2**15).to(torch.int16).view(dtype).view(1, 1, -1)
    spec = Spec("linear", ("constant",), True, "pixel", "xy", 0.0, (0,), False)
    grid = (torch.arange(2**16)[:, None] + torch.tensor([0, 0.25, 0.5, 0.75])).view(1, -1, 1)
    ours, exact = (on(each, pull, image, grid, (2**18,), spec) for each in ("cpu", "reference"))
    torch.testing.assert_close(ours, exact, rtol=0, atol=0, equal_nan=True)
