"""Under `patch()`, the Triton kernels treat odd coordinates as torch does on a GPU."""

import itertools
import math
from functools import partial
from unittest import mock

import pytest
import torch
import torch.nn.functional as F

import torch_ext
from tests.support import aten_cuda, quick
from tests.support.cases import MODES, with_gradients
from tests.support.oracle import TORCH_PADDINGS
from tests.support.plans import forget_plans
from tests.support.ptx import card
from tests.torch_ext.kernels.cuda.switches import switched
from torch_ext.call.spec import Operand, Spec
from torch_ext.kernels import fallback
from torch_ext.kernels.cuda import tiling
from torch_ext.kernels.fallback.like_torch import like_torch

on_triton = pytest.mark.parametrize("backend", ["cuda"], indirect=True)
OPTIONS = [
    each
    for each in itertools.product((2, 3), MODES, TORCH_PADDINGS, (False, True))
    if each[:2] != (3, "bicubic")
]
CUDNNS = "bilinear", "zeros", True
ODD = (math.nan, math.inf, -math.inf, 3e38, -3e38, 1e38)  # the last overflows only if not aligned
ORDINARY = (0.28125, -1.09375, 2.53125)


@pytest.fixture(autouse=True)
def with_cudnn(monkeypatch):
    """As in a CUDA build of torch, whichever build runs this."""
    monkeypatch.setattr(torch.backends.cudnn, "is_available", lambda: True)
    forget_plans()


def problem(sizes, numbers, channels=2, dtype=torch.float32):
    """A batch entry for each point, which has one of the numbers on one axis or on all."""
    rank, generator = len(sizes), torch.Generator().manual_seed(0)
    chosen = torch.cat([torch.eye(rank), torch.ones(1, rank)]).bool()
    grid = torch.cat([torch.where(chosen, each, 0.15625) for each in numbers])
    image = torch.randn(len(grid), channels, *sizes, generator=generator)
    return image.to(dtype), grid.view(-1, *[1] * rank, rank).to(dtype)


def upstream_for(samples):
    return torch.ones_like(samples).cumsum(1) % 3 + 1


def torchs(image, grid, *options):
    return with_gradients(lambda *x: F.grid_sample(*x, *options), image, grid, upstream_for)


def patched(image, grid, *options, device="cpu"):
    with torch_ext.patch():
        results = torchs(image.to(device), grid.to(device), *options)
    return [each.cpu().double() for each in results]


def atens(image, grid, *options):
    upstream = upstream_for(image.flatten(2)[..., 0].float())
    points = grid.flatten(1).to(torch.promote_types(grid.dtype, torch.float32))
    entries = (aten_cuda.at_point(*x, *options) for x in zip(image, points, upstream, strict=True))
    samples, pushed, slopes = map(torch.stack, zip(*entries, strict=True))
    return [samples.view(*image.shape[:2], *grid.shape[1:-1]), pushed, slopes.view(grid.shape)]


assert_same = partial(torch.testing.assert_close, rtol=1e-5, atol=1e-5, equal_nan=True)


@pytest.mark.parametrize(("rank", "mode", "padding", "align_corners"), OPTIONS)
def test_the_model_of_aten_is_torch_at_ordinary_points(rank, mode, padding, align_corners):
    tensors = problem((3, 5, 6)[-rank:], ORDINARY, dtype=torch.float64)
    options = mode, padding, align_corners
    assert_same(atens(*tensors, *options), list(torchs(*tensors, *options)))


@on_triton
@pytest.mark.parametrize(("rank", "mode", "padding", "align_corners"), OPTIONS)
@quick.in_the_interpreter_only_if(lambda rank, align_corners, **_: rank == 2 or align_corners)
def test_odd_coordinates_give_what_aten_gives(rank, mode, padding, align_corners, backend):
    options = mode, padding, align_corners
    # Where a huge number stays finite, reflection has a test of its own.
    numbers = ODD[: 5 - 2 * align_corners] if padding == "reflection" else (*ODD, 1e12, -1e12)
    tensors = problem((4, 1 if align_corners else 2, 5)[-rank:], (*numbers, *ORDINARY))
    with torch.backends.cudnn.flags(enabled=False):
        assert_same(patched(*tensors, *options, device=backend), atens(*tensors, *options))


@on_triton
@pytest.mark.parametrize("switches", ["", "repack", "wide deterministic"])
@pytest.mark.parametrize("options", [CUDNNS, ("bilinear", "reflection", True)], ids=str)
@quick.in_the_interpreter_only_if(lambda switches, **_: not switches)
def test_an_odd_point_spoils_no_neighbour_that_it_merges_with(
    options, switches, backend, monkeypatch
):
    monkeypatch.setattr(tiling, "PAIRING_MIN_PROGRAMS", 0)
    image, _ = problem((2, 3), [0], channels=8 if switches == "repack" else 1)
    image, grid = image[:1], torch.full((1, 8, 8, 2), -0.875)
    grid[0, ::3, ::3, 0], grid[0, 1::3, 1::3, 1] = math.nan, math.inf
    with switched(switches):
        ours = patched(image, grid, *options, device=backend)
    samples, pushed, slopes = atens(image.expand(64, -1, -1, -1), grid.view(64, 1, 1, 2), *options)
    if options == CUDNNS:
        odd = ~grid.view(64, 2).isfinite().all(1)
        samples[odd] = slopes[odd] = math.nan
    expected = (
        samples.view(64, -1).T.view(ours[0].shape),
        pushed.sum(0)[None],
        slopes.view(grid.shape),
    )
    assert_same(tuple(ours), expected)


@on_triton
@pytest.mark.parametrize("padding", ["border", "reflection"])
def test_nan_reads_the_first_pixel_and_passes_no_gradient(padding, backend):
    image = torch.tensor([[[[1.0, 2, 3], [4, 5, 6]]]])
    grid = torch.tensor([[[[math.nan, 1], [1, math.nan], [math.nan, math.nan]]]])
    samples, *gradients = patched(image, grid, "bilinear", padding, True, device=backend)
    assert samples.flatten().tolist() == [4, 3, 1]
    assert not any(each.any() for each in gradients)


@on_triton
@pytest.mark.parametrize("mode", MODES)
def test_a_huge_coordinate_is_reflected_to_the_first_pixel(mode, backend):
    """torch reads some pixel too. Which one follows from an integer's overflow."""
    image, grid = torch.tensor([[[[7.0, 2, 3]]]]), torch.tensor([[[[1e30, 0], [-1e12, 0]]]])
    samples, pushed, _ = patched(image, grid, mode, "reflection", False, device=backend)
    assert (samples.flatten().tolist(), pushed.flatten().tolist()) == ([7, 7], [4, 0, 0])


@on_triton
@pytest.mark.parametrize(
    ("channels", "dtype", "shown"),
    [
        (2, torch.float32, True),
        (2, torch.float16, True),
        (2, torch.float64, True),
        (2, torch.bfloat16, False),
        (1024, torch.float32, True),
        (1025, torch.float32, False),
    ],
    ids=str,
)
def test_nan_shows_in_just_the_calls_that_cudnn_takes(channels, dtype, shown, backend):
    image, grid = problem((2, 3), (*ODD[:3], 0.5, 9), channels, dtype)
    image = image.contiguous(memory_format=torch.channels_last)
    samples, pushed, slopes = patched(image, grid, *CUDNNS, device=backend)
    expected, odd = atens(image, grid, *CUDNNS), ~grid.isfinite().flatten(1).all(1)
    assert not expected[0][odd].any()
    if shown:
        expected[0][odd] = expected[2][odd] = math.nan
    rtol = max(torch.finfo(dtype).eps, 1e-5)
    assert_same([samples, pushed, slopes], expected, rtol=rtol)


@on_triton
def test_cudnns_switch_is_read_at_each_call(backend):
    tensors = problem((2, 3), [math.inf])
    for enabled in (True, False, True):
        with torch.backends.cudnn.flags(enabled=enabled):
            samples, _, _ = patched(*tensors, *CUDNNS, device=backend)
        assert_same(samples, torch.full_like(samples, math.nan if enabled else 0))


@pytest.mark.parametrize(("batch", "shown"), [(2**11 - 1, True), (2**11, False)])
def test_cudnn_takes_no_image_of_2_to_the_31_elements(batch, shown):
    spec = Spec("linear", ("constant",) * 2, True, "normalized", "xy", 0.0, (0, 0), False, True)
    shapes = (batch, 1, 1024, 1024), (batch, 1, 1, 2)
    operands = [Operand.of(torch.empty(shape, device="meta")) for shape in shapes]
    backend = mock.Mock()
    like_torch(backend, spec, *operands).plan_pull(spec, *operands)
    assert backend.plan_pull.call_args.args[0].like_torch == shown


@on_triton
def test_options_that_torch_lacks_keep_our_rule(backend):
    results = patched(*problem((2, 3), [math.nan]), "bicubic", "circular", False, device=backend)
    assert not any(each.any() for each in results)


def test_after_a_failed_proof_torch_gets_the_coordinates_as_they_are(monkeypatch):
    spec = Spec("cubic", ("border",) * 2, False, "normalized", "xy", 0.0, (0, 0), False, True)
    tensors = [torch.empty(1, 2, 2, 2, device="meta") for _ in range(3)]
    monkeypatch.setattr(fallback.aten, "pull", pull := mock.Mock())
    fallback.plan_pull(spec, *map(Operand.of, tensors))(*tensors)
    assert pull.call_args.args[2] is tensors[1]


def _compiled(options):
    """The results, our launches, and torch's own operators that only mend results."""
    tensors = problem((4, 5), (*ODD[:3], *ORDINARY))
    with mock.patch.object(torch.backends.cudnn, "is_available", lambda: True):
        patched(*tensors, *options)  # the proofs
        card.records.clear()
        with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CPU]) as profile:
            results = patched(*tensors, *options)
    mending = {each.name for each in profile.events()} & {"aten::add_", "aten::mul", "aten::sum"}
    return results, atens(*tensors, *options), [x.launch.name for x in card.records], mending


@pytest.mark.parametrize("options", [CUDNNS, ("bilinear", "reflection", False)], ids=str)
def test_the_compiled_kernels_do_it_in_one_launch_each(options, on_card):
    ours, expected, launches, mending = on_card(90, _compiled, options)
    if options == CUDNNS:
        expected[0][:9] = expected[2][:9] = math.nan
    assert_same(ours, expected)
    assert (launches, mending) == (["_interpolate", "_slope"], set())
