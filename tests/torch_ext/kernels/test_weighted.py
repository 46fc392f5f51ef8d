"""`grid_sample(weights=)`, against torch's samples times the weights."""

import math
import random
from contextlib import nullcontext

import pytest
import torch
import torch.nn.functional as F

from tests.support import quick
from tests.support.cases import CASES, FLOATS, Case, check_against, laid_out
from torch_ext import deformable_attention, grid_sample, use_backend

TABLE = [case for case in CASES if case.function == "grid_sample"][::3]
PAIRWISE = quick.covering(TABLE, lambda case: case.options)


def options_of(case):
    names = "mode", "padding_mode", "align_corners", "coords", "order", "fill"
    return {name: getattr(case, name) for name in names}


@pytest.mark.parametrize("case", TABLE, ids=str)
@quick.in_the_interpreter_only_if(lambda case: case in PAIRWISE)
def test_table(case, backend):
    lot = random.Random(case.seed)
    weights = torch.randn(
        lot.choice((1, *case.batches)), *case.points, generator=torch.manual_seed(0)
    )
    weights = laid_out(weights.to(lot.choice((case.dtypes[0], FLOATS[2]))), case.layouts[1])
    if (
        weights.dtype.itemsize == 2 or case.dtypes[1].itemsize == 2
    ):  # a shared half would add halves
        case = Case(**vars(case) | {"batches": (case.batches[0], max(case.batches))})
        weights = weights.expand(case.batches[1], *case.points)
    check_against(
        lambda image, grid, weights: grid_sample(image, grid, **options_of(case), weights=weights),
        lambda image, grid, weights: (case.expected(image, grid) * weights[:, None]).sum(-1),
        [*case.tensors(), weights],
        backend,
        redrawn=1 if case.seed == 12 else None,  # even the reference is 7% past one draw's bound
    )


@pytest.mark.parametrize("wanted", range(3))
def test_one_gradient_alone(wanted, backend):
    case = Case(dtypes=(torch.float64,) * 2, channels=9)
    tensors = [*case.tensors(), torch.randn(2, 4, 6, generator=torch.manual_seed(0)).double()]
    image, grid, weights = tensors
    tensors[wanted].requires_grad_()
    ours = grid_sample(image.to(backend), grid.to(backend), weights=weights.to(backend))
    expected = (case.expected(image, grid) * weights[:, None]).sum(-1)
    torch.testing.assert_close(
        *(torch.autograd.grad(x.sum(), tensors[wanted]) for x in (ours, expected))
    )


def test_the_fill_is_weighted_but_a_zero_weight_adds_nothing(backend):
    image = torch.tensor([[[10.0, 20, math.nan]]], device=backend)
    grid = torch.tensor([[[0.0, 9], [0, 9], [0, 1.5], [0, math.nan]]], device=backend)[..., None]
    weights = torch.tensor([[[1.0, 2], [1, 0], [1, 0], [1, 3]]], device=backend)
    for fill, expected in ((5, [20, 10, 10, 25]), (math.nan, [math.nan, 10, 10, math.nan])):
        sums = grid_sample(
            image, grid, "linear", "constant", coords="pixel", fill=fill, weights=weights
        )
        torch.testing.assert_close(
            sums.flatten().tolist(), expected, equal_nan=True, check_dtype=False
        )


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
def test_half_types_sum_in_float32(dtype, backend):
    image = torch.ones(1, 1, 1, 1, dtype=dtype, device=backend, requires_grad=True)
    sums = grid_sample(
        image, image.new_zeros(1, 64, 64, 2), weights=image.new_ones(1, 64, 64) * 65 / 64
    )
    sums.backward(torch.ones_like(sums))
    assert (sums == 65).all() and image.grad.item() == 4160


@pytest.mark.parametrize("flat", [False, True])
@pytest.mark.parametrize(("channels", "queries"), [(1, 1), (8, 3)])
@pytest.mark.parametrize("name", [None, "reference"])
def test_a_million_points_add_up(name, channels, queries, flat, device):
    """Equal terms all round the same way, so a flat image is the harder one."""
    count, make = 10**6 // queries, torch.ones if flat else torch.rand
    torch.manual_seed(0)
    image, weights = make(1, channels, 4, 5) * 0.7, make(1, queries, count) * 0.3
    grid = make(1, queries, count, 2) * 0.6
    samples = F.grid_sample(image.double(), grid.double(), align_corners=False)
    expected = (samples * weights[:, None]).sum(-1)
    image, grid, weights = (each.to(device) for each in (image, grid, weights))
    value = image.flatten(2).mT[:, :, None]
    locations, shares = (grid[:, :, None, None] + 1) / 2, weights[:, :, None, None]
    with use_backend(name) if name else nullcontext():
        weighted = grid_sample(image, grid, weights=weights)
        attended = deformable_attention(value, [(4, 5)], locations, shares).mT
    for ours in (weighted, attended):
        torch.testing.assert_close(ours.cpu().double(), expected, rtol=1e-5, atol=0)


@pytest.mark.parametrize("points", [(0, 3), (3, 0), (0,)])
def test_no_points(points, backend):
    image = torch.ones(2, 3, 4, 5, device=backend, requires_grad=True)
    sums = grid_sample(image, image.new_ones(2, *points, 2), weights=image.new_ones(2, *points))
    sums.sum().backward()
    assert sums.shape == (2, 3, *points[:-1]) and not sums.any() and not image.grad.any()
