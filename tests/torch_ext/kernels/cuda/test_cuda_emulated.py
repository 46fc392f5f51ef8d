"""The compiled PTX of every kernel, launched by Triton and executed by the emulator."""

from contextlib import nullcontext
from unittest import mock

import pytest
import torch

import torch_ext
from tests.support import oracle
from tests.support.cases import CASES, Case, check, with_gradients
from tests.support.plans import forget_plans
from tests.support.ptx import card
from tests.support.ptx.planted import planted
from tests.support.ptx.program import Fault
from tests.torch_ext.kernels.cuda.switches import switched
from torch_ext.kernels.cuda import tiling

OLD, NEW = 70, 90
LAST = ("channels_last", "contiguous")
HALF, BRAIN, DOUBLE = ((dtype,) * 2 for dtype in (torch.float16, torch.bfloat16, torch.float64))
PLAIN = Case(points=(13, 11), channels=3)
THETA = Case("affine_sample", points=(13, 11), padding_mode="reflection", channels=1)
BOTH = "_interpolate _slope"
SPARSE = "_interpolate _visit _slope _visit"
FIXED = "_interpolate _slope _push _to_float"

# A card, a case, the switches of `_check`, and the kernels that must run, in order.
SAMPLE = [
    (OLD, PLAIN, "", BOTH),
    (NEW, PLAIN, "", BOTH),
    (NEW, THETA, "", BOTH),
    (NEW, Case(channels=36, layouts=LAST, padding_mode="border"), "", BOTH),
    (OLD, Case(channels=16, layouts=LAST, dtypes=BRAIN, coords="pixel"), "", BOTH),
    (NEW, Case(points=(1, 37), channels=12), "repack", "_copy _interpolate _copy _slope _copy"),
    (NEW, Case(sizes=(40, 30), points=(5,), dtypes=HALF), "sparse", SPARSE),
    (OLD, Case(channels=11), "", BOTH),  # the backward splits these among programs
    (OLD, Case("warp", (3, 4, 5), padding_mode="circular", channels=1, dtypes=HALF), "", BOTH),
    (NEW, Case(sizes=(9,), mode="bicubic", padding_mode="constant", dtypes=DOUBLE), "", BOTH),
    (OLD, Case(mode="nearest", channels=19, layouts=LAST), "", "_copy_nearest _push"),
    (NEW, Case("splat", (6,), (150,), batches=(3, 1)), "", "_push _interpolate _slope"),
    (NEW, Case("warp", (5, 9), channels=1), "wide deterministic", FIXED),
    (OLD, Case("affine_sample", (7,), (150,), dtypes=DOUBLE), "deterministic", FIXED),
    (NEW, Case(sizes=(3, 4, 5), mode="bicubic", padding_mode="border", channels=1), "", BOTH),
]


def _check(case, switches=""):
    """Returns the kernels that ran. The first round is for the proofs, which launch too."""
    with switched(switches):
        for _ in range(2):
            card.records.clear()
            check(case, "cpu")
    ptx = card.records[0].launch.ptx
    assert ("mul.hi.u64" in ptx) == ("wide" in switches)
    assert "repack" not in switches or ".v4." in card.records[1].launch.ptx
    return [record.launch.name for record in card.records]


@pytest.mark.parametrize(("capability", "case", "switches", "kernels"), SAMPLE, ids=str)
def test_a_sample_of_every_kernel(capability, case, switches, kernels, on_card):
    assert on_card(capability, _check, case, switches) == kernels.split()


@pytest.mark.slow
@pytest.mark.parametrize("case", CASES, ids=str)
def test_every_case(case, on_card):
    capability = (OLD, 80, NEW, 100, 120)[case.seed % 5]
    switches = ("", "deterministic", "", "wide", "", "", "")[case.seed % 7]
    assert on_card(capability, _check, case, switches)


def _labels(dtype):
    generator = torch.manual_seed(0)
    labels = torch.randint(-100, 100, (2, 16, 5, 7), generator=generator)
    labels = labels.to(dtype).contiguous(memory_format=torch.channels_last)
    _, grid = Case(mode="nearest").tensors()
    with torch_ext.use_backend("cuda"):
        ours = torch_ext.grid_sample(labels, grid, "nearest")
    options = "nearest", "zeros", False, "normalized", "xy", 0
    return ours, oracle.grid_sample(labels.double(), grid.double(), *options).to(dtype)


@pytest.mark.parametrize("dtype", [torch.int8, torch.int64], ids=str)
def test_labels_are_copied(dtype, on_card):
    assert torch.equal(*on_card(NEW, _labels, dtype))


def _check_with_fault(case, fault):
    _check(case)  # so that the proofs have passed, and only this test can see the fault
    with planted(fault):
        _check(case)


@pytest.mark.parametrize(
    ("case", "fault", "error", "message"),
    [
        (PLAIN, "unmasked load", Fault, "out of bounds: ld.global"),
        (PLAIN, "misaligned load", Fault, "misaligned address"),
        (PLAIN, "unknown instruction", Fault, "unknown instruction fma.rz.f32"),
        (PLAIN, "wrong shuffle", AssertionError, "data: off by"),
        (PLAIN, "unwritten register", AssertionError, "result: off by nan"),
        (THETA, "wrong sum over lanes", AssertionError, "grid: off by"),
        (THETA, "unwritten shared memory", AssertionError, "grid: off by nan"),
    ],
    ids=str,
)
def test_a_planted_fault_is_caught(case, fault, error, message, on_card):
    with pytest.raises(error, match=message):
        on_card(NEW, _check_with_fault, case, fault)


def _counts_of_a_shift(pairs):
    case = Case("warp", (8, 64), channels=1)
    image, flow = torch.ones(1, 1, 8, 64), torch.full((1, 2, 8, 64), 0.5)
    forget_plans()
    with (
        torch_ext.use_backend("cuda"),
        mock.patch.object(tiling, "PAIRING_MIN_PROGRAMS", 0) if pairs else nullcontext(),
    ):
        for _ in range(2):
            card.records.clear()
            with_gradients(case.ours, image, flow, torch.ones_like)
    forget_plans()
    return [record.counts for record in card.records]


# Each row of points has two rows of taps, of which the last lies outside. A pair shares one.
@pytest.mark.parametrize(("pairs", "tap_rows"), [(False, 8 * 2 - 1), (True, 4 * 3 - 1)])
def test_a_smooth_warp_fills_its_sectors_and_merges_its_atomics(pairs, tap_rows, on_card):
    forward, backward = on_card(NEW, _counts_of_a_shift, pairs)
    assert (forward["stores"], forward["store sectors"]) == (512, 512 * 4 // 32)
    # A row of taps takes one atomic per point, and one where its warps meet.
    assert backward["atomics"] == tap_rows * (64 + 1)
