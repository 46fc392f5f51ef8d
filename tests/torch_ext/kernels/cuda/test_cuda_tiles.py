"""The Triton backend's rule for sharing out work, and right results on each of its branches."""

from functools import partial

import pytest
import torch
import torch.nn.functional as F

import torch_ext
from tests.support.cases import Case, check, laid_out, with_gradients
from tests.support.plans import forget_plans
from torch_ext.call.shapes import samples_of
from torch_ext.call.spec import Operand, Spec, describe
from torch_ext.kernels.cuda import planner, push, tiling
from torch_ext.kernels.cuda.buffers import allocate
from torch_ext.kernels.cuda.sources import flow

on_triton = pytest.mark.parametrize("backend", ["cuda"], indirect=True)
LAST = ("channels_last", "contiguous")


@pytest.fixture(autouse=True)
def as_on_a_gpu(monkeypatch):
    """The interpreter's programs are so wide that these sizes would fit in one."""
    monkeypatch.setattr(tiling, "THREADS", 128)
    monkeypatch.setattr(planner, "BUSY_PROGRAMS", 6)
    forget_plans()
    yield
    forget_plans()


@pytest.fixture
def jobs(monkeypatch):
    """The job and the grid of programs of each kernel that is planned, the forward's first."""
    planned, job = [], planner.Planner.job

    def recording(self, **options):
        result = job(self, **options)
        if not self._is_twin:  # on a GPU, the proof plans a small problem too
            planned.append(result)
        return result

    monkeypatch.setattr(planner.Planner, "job", recording)
    return planned


def tile_for(shape, points, layout="contiguous", dtype=torch.float32, atomics=None):
    rank = len(shape) - 2
    spec = Spec("linear", ("constant",) * rank, False, "normalized", "xy", 0, (0,) * rank, False)
    image = Operand(*describe(laid_out(torch.empty(shape, dtype=dtype, device="meta"), layout)))
    grid = Operand(*describe(torch.empty(shape[0], *points, rank, device="meta")))
    samples = samples_of(spec, image, grid, points)
    return tiling.choose_tile(spec, image, grid, samples, atomics=atomics)


@pytest.mark.parametrize(("channels", "unroll"), [(1, 1), (2, 2), (3, 3), (7, 1), (9, 3), (64, 4)])
def test_threads_take_points_in_a_contiguous_picture(channels, unroll):
    tile = tile_for((2, channels, 100, 100), (100, 100))
    assert tile == (1, 128 if unroll > 1 else 256, 1, unroll, 1)


@pytest.mark.parametrize(
    ("channels", "dtype", "width", "vector"),
    [
        (3, torch.float32, 1, 1),
        (8, torch.float32, 8, 4),
        (64, torch.float32, 32, 4),
        (64, torch.bfloat16, 64, 8),
        (64, torch.float64, 16, 2),
        (19, torch.float32, 16, 1),
    ],
)
def test_threads_take_many_channels_when_they_are_last(channels, dtype, width, vector):
    tile = tile_for((2, channels, 50, 50), (50, 50), "channels_last", dtype)
    assert (tile.channels, tile.vector) == (width, vector)


@pytest.mark.parametrize(
    ("atomics", "capable", "vector"),
    [(torch.float32, True, 4), (torch.float32, False, 1), (torch.int32, True, 1)],
)
def test_a_scatter_uses_vectors_only_where_atomics_have_them(atomics, capable, vector, monkeypatch):
    monkeypatch.setattr(tiling, "has_vector_atomics", lambda device: capable)
    assert tile_for((2, 64, 9, 9), (9, 9), "channels_last", atomics=atomics).vector == vector


@pytest.mark.parametrize(
    ("shape", "points", "repacks"),
    [
        ((2, 24, 100, 100), (1, 50_000), True),
        ((2, 24, 100, 100), (400, 400), True),
        ((2, 24, 100, 100), (200, 200), False),
        ((64, 24, 100, 100), (500, 4), True),
        ((64, 24, 100, 100), (200, 4), False),
        ((2, 3, 100, 100), (1, 500_000), False),
        ((2, 24, 4, 4), (1, 500), False),
    ],
)
def test_an_image_is_repacked_for_many_scattered_points(shape, points, repacks):
    assert (tile_for(shape, points).channels > 1) == repacks


@pytest.mark.parametrize(
    ("points", "dtype", "atomics", "rows"),
    [
        ((600, 600), torch.float32, torch.float32, 2),
        ((600, 600), torch.float32, None, 1),
        ((600, 600), torch.float64, torch.float64, 1),
        ((100, 100), torch.float32, torch.float32, 1),
        ((90_000, 4), torch.float32, torch.float32, 1),
    ],
)
def test_a_scatter_of_a_large_picture_takes_two_rows_a_thread(points, dtype, atomics, rows):
    assert tile_for((2, 3, 50, 50), points, dtype=dtype, atomics=atomics).rows == rows


# Each case, with the fields of the forward's job, and its programs, that show the branch.
BRANCHES = {
    "two points a thread": (Case(points=(13, 11), channels=1), {"tile_points": 256, "steps": None}),
    "unrolled channels": (Case(points=(13, 11), channels=4, batches=(1, 2)), {"unroll": 4}),
    "channels split among programs": (
        Case(points=(3, 23), channels=15),
        {"steps": 5, "steps_per_program": 2, "programs": (2, 3)},
    ),
    "vectors, the last tile partial": (
        Case(points=(3, 5), channels=36, layouts=LAST),
        {"vector": 4, "tile_channels": 32, "steps": 2},
    ),
    "half vectors": (
        Case(points=(3, 5), channels=16, layouts=LAST, dtypes=(torch.bfloat16,) * 2),
        {"vector": 8},
    ),
    "lanes without vectors": (
        Case(points=(3, 3), channels=19, layouts=LAST),
        {"vector": 1, "tile_channels": 16},
    ),
    "point axes that flatten": (Case(points=(3, 7, 9)), {"point_rank": 1}),
    "point axes that do not flatten": (
        Case(points=(3, 7, 9), layouts=("contiguous", "reversed")),
        {"point_rank": 3},
    ),
    "theta summed over programs": (
        Case("affine_sample", points=(13, 11), channels=3),
        {"one_entry": True, "programs": (4, 1)},
    ),
    "theta in lanes": (
        Case("affine_sample", points=(7, 11), channels=8, layouts=LAST),
        {"one_entry": True, "tile_channels": 8},
    ),
    "flow": (Case("warp", sizes=(13, 11), channels=1), {"pixel": flow.pixel, "point_rank": 2}),
    "nearest in lanes": (
        Case(points=(5, 7), mode="nearest", channels=16, layouts=LAST),
        {"mode": "nearest", "tile_channels": 16},
    ),
}


@on_triton
@pytest.mark.parametrize("name", BRANCHES)
def test_each_branch(name, backend, jobs):
    case, expected = BRANCHES[name]
    check(case, backend)
    job, programs = jobs[0]
    planned = job._asdict() | {"programs": programs, "vector": job.channels.factor}
    planned |= {"one_entry": job.lattice.one_entry, "point_rank": len(job.lattice.axes)}
    found = {field: getattr(planned[field], "value", planned[field]) for field in expected}
    assert found == expected


@on_triton
@pytest.mark.parametrize("function", ["grid_sample", "warp", "affine_sample"])
def test_a_backward_of_few_points_splits_its_channels(function, backend, monkeypatch, jobs):
    monkeypatch.setattr(planner, "BUSY_PROGRAMS", 64)
    check(Case(function, channels=11, dtypes=(torch.float32, torch.float16)), backend)
    _, (_, groups) = jobs[1]
    assert groups == 6


@on_triton
@pytest.mark.parametrize("function", ["grid_sample", "splat"])
@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16], ids=str)
def test_a_repacked_image(dtype, function, backend, monkeypatch, jobs):
    monkeypatch.setattr(tiling, "REPACK_MIN_SAMPLES", 0)
    check(Case(function, points=(1, 37), channels=12, dtypes=(dtype, torch.float32)), backend)
    assert {job.tile_channels for job, _ in jobs} == {16}


@on_triton
@pytest.mark.parametrize("function", ["grid_sample", "warp", "affine_sample"])
def test_64_bit_offsets(function, backend, monkeypatch, jobs):
    monkeypatch.setattr(planner, "NARROW_LIMIT", 0)
    check(Case(function, sizes=(11, 3), points=(7, 2), padding_mode="circular"), backend)
    assert {job.lattice.end.dtype.itemsize for job, _ in jobs} == {8}


@on_triton
@pytest.mark.parametrize("deterministic", [False, True])
@pytest.mark.parametrize(("width", "padding"), [(45, "zeros"), (32, "circular"), (1, "circular")])
def test_neighbours_in_a_smooth_warp_merge_their_atomics(width, padding, deterministic, backend):
    case = Case("warp", (3, width), padding_mode=padding, dtypes=(torch.float64,) * 2)
    image, noise = case.tensors()
    shift = 0.3 + noise / 20  # most neighbours share a pixel, and some do not
    expected = with_gradients(case.expected, image, shift, torch.sin)
    torch.use_deterministic_algorithms(deterministic)
    try:
        ours = with_gradients(case.ours, image.to(backend), shift.to(backend), torch.sin)
    finally:
        torch.use_deterministic_algorithms(False)
    torch.testing.assert_close(ours, expected, rtol=0, atol=1e-12, check_device=False)


@on_triton
@pytest.mark.parametrize(
    "case",
    [
        Case(sizes=(4, 3), points=(9, 8), channels=2),
        Case("splat", (3, 4), (8, 9), channels=8, layouts=LAST),
        Case("affine_sample", points=(11, 27), channels=1, padding_mode="border"),
        Case("warp", (2, 9, 8), channels=1, batches=(1, 1)),
    ],
    ids=str,
)
def test_two_rows_a_thread(case, backend, monkeypatch, jobs):
    monkeypatch.setattr(tiling, "PAIRING_MIN_PROGRAMS", 0)
    check(case, backend)
    assert 2 in {job.lattice.rows for job, _ in jobs}


@on_triton
@pytest.mark.parametrize(
    "case",
    [
        Case(sizes=(40, 30), points=(2, 3), dtypes=(torch.float16,) * 2),
        Case("splat", (300,), (5,), channels=8, layouts=LAST, dtypes=(torch.bfloat16,) * 2),
        Case(sizes=(9, 11, 12), points=(1,), mode="bicubic", channels=1, dtypes=(torch.half,) * 2),
    ],
    ids=str,
)
def test_a_sparse_scatter_of_halves_clears_and_rounds_only_its_taps(case, backend, monkeypatch):
    buffers = []

    def poisoned(layout):
        buffers.append(allocate(layout).fill_(torch.nan))
        return buffers[-1]

    monkeypatch.setattr(planner, "SPARSE_MIN_ELEMENTS", 0)
    check(case, backend)  # on a GPU this proves the kernels, on buffers that are not sparse
    monkeypatch.setattr(push, "allocate", poisoned)
    check(case, backend)
    assert buffers and all(each.isnan().float().mean() > 0.9 for each in buffers)


@on_triton
def test_a_sparse_scatter_whose_result_is_laid_out_unlike_its_buffer(backend, monkeypatch):
    """`patch()` returns a contiguous gradient for a channels-last image."""
    monkeypatch.setattr(planner, "SPARSE_MIN_ELEMENTS", 0)
    case = Case(sizes=(20, 30), points=(2, 3), channels=8, layouts=LAST, dtypes=(torch.half,) * 2)
    tensors = case.tensors(backend)
    expected = with_gradients(case.ours, *tensors, torch.ones_like)
    with torch_ext.patch():
        ours = with_gradients(
            partial(F.grid_sample, align_corners=False), *tensors, torch.ones_like
        )
    torch.testing.assert_close(ours, expected)


@on_triton
def test_merging_rows_changes_no_bit_of_a_deterministic_gradient(backend, monkeypatch, jobs):
    case = Case("warp", (9, 12), channels=1)
    image, noise = case.tensors(backend)
    gradients = []
    torch.use_deterministic_algorithms(True)
    try:
        for fewest in (tiling.PAIRING_MIN_PROGRAMS, 0):
            monkeypatch.setattr(tiling, "PAIRING_MIN_PROGRAMS", fewest)
            forget_plans()
            gradients.append(with_gradients(case.ours, image, 0.3 + noise / 20, torch.sin))
    finally:
        torch.use_deterministic_algorithms(False)
    assert {job.lattice.rows for job, _ in jobs} == {1, 2}
    torch.testing.assert_close(*gradients, rtol=0, atol=0)


@on_triton
def test_an_image_that_is_not_aligned_for_vectors(backend):
    case = Case(channels=8, layouts=LAST)
    image, grid = case.tensors(backend)
    shifted = image.new_empty(image.numel() + 1).as_strided(image.shape, image.stride(), 1)
    expected = case.expected(image.cpu(), grid.cpu())
    for each in (image, shifted.copy_(image), image):
        torch.testing.assert_close(case.ours(each, grid).cpu(), expected)
