"""`deformable_attention`, against the plain form on torch's sampler."""

import math
import random

import pytest
import torch

from tests.support import plain, quick
from tests.support.cases import FLOATS, LAYOUTS, check_against, laid_out
from torch_ext import deformable_attention


def draw(seed):
    lot = random.Random(seed)
    torch.manual_seed(seed)
    rank, levels, heads = (2, 2, 1, 3)[seed % 4], lot.randint(1, 3), lot.choice((1, 2, 3))
    sizes = [tuple(lot.choices((1, 2, 5, 7), k=rank)) for _ in range(levels)]
    points = [2, *lot.choices((0, 1, 3), k=levels - 1)] if seed % 3 == 0 else None
    middle = (sum(points),) if points else (levels, lot.choice((1, 4)))
    batch, queries, channels = (
        lot.choice((1, 2)),
        lot.choice((1, 5, 19)),
        lot.choice((1, 3, 8, 19, 32)),
    )
    value = torch.randn(batch, sum(map(math.prod, sizes)), heads, channels)
    # Multiples of 1/128 that are odd, which no type rounds and no level puts on a kink.
    locations = (2 * torch.randint(-12, 76, (batch, queries, heads, *middle, rank)) + 1) / 128
    weights = torch.randn(locations.shape[:-1])
    dtype = (*FLOATS, torch.float32)[seed % 5]
    types = dtype, *lot.choices((dtype, dtype, *FLOATS), k=2)
    tensors = zip(
        (value, locations, weights), types, lot.choices(LAYOUTS[:1] * 3 + LAYOUTS, k=3), strict=True
    )
    return sizes, points, [laid_out(tensor.to(each), layout) for tensor, each, layout in tensors]


def options_of(seed):
    sizes, points, (value, *_) = draw(seed)
    return len(sizes[0]), points is None, value.dtype


PAIRWISE = quick.covering(range(20), options_of)


@pytest.mark.parametrize("seed", range(20))
@quick.in_the_interpreter_only_if(lambda seed: seed in PAIRWISE)
def test_table(seed, backend):
    sizes, points, tensors = draw(seed)
    check_against(
        lambda value, *rest: deformable_attention(value, sizes, *rest, points=points),
        lambda value, *rest: plain.attention(value, sizes, *rest, points),
        tensors,
        backend,
    )


def test_sizes_may_be_a_tensor_and_any_batch_may_be_one(backend):
    torch.manual_seed(0)
    shapes = (3, 26, 2, 4), (3, 5, 2, 2, 3, 2), (3, 5, 2, 2, 3)
    for shared in range(3):
        tensors = [
            torch.rand(shape).double()[: 1 if i == shared else 3] for i, shape in enumerate(shapes)
        ]
        check_against(
            lambda value, *rest: deformable_attention(value, torch.tensor([[4, 5], [2, 3]]), *rest),
            lambda value, *rest: plain.attention(value, [(4, 5), (2, 3)], *rest),
            tensors,
            backend,
        )


@pytest.mark.parametrize("wanted", range(3))
def test_one_gradient_alone(wanted, backend):
    sizes, points, tensors = draw(4)
    value, *rest = tensors = [each.double() for each in tensors]
    tensors[wanted].requires_grad_()
    ours = deformable_attention(
        value.to(backend), sizes, *(x.to(backend) for x in rest), points=points
    )
    expected = plain.attention(value, sizes, *rest, points)
    torch.testing.assert_close(
        *(torch.autograd.grad(x.sum(), tensors[wanted]) for x in (ours, expected))
    )


def test_a_location_that_is_not_ordinary_adds_nothing(backend):
    odd = [math.nan, math.inf, -math.inf, 3e38, -1e30, 0.5]
    locations = torch.tensor([[x, 0.5] for x in odd], device=backend).view(1, 1, 1, 1, -1, 2)
    value, weights = torch.ones(1, 12, 1, 8, device=backend), torch.ones_like(locations[..., 0])
    tensors = [each.requires_grad_() for each in (value, locations, weights)]
    result = deformable_attention(value, [(3, 4)], locations, weights)
    gradients = torch.autograd.grad(result.sum(), tensors)
    assert (result == 1).all()
    assert [each.sum().item() for each in gradients] == [8, 0, 8]


def test_a_level_may_have_no_points(backend):
    torch.manual_seed(0)
    sizes, shapes = [(4, 5), (2, 3)], ((1, 26, 2, 4), (1, 5, 2, 4, 2), (1, 5, 2, 4))
    check_against(
        lambda value, *rest: deformable_attention(value, sizes, *rest, points=[0, 4]),
        lambda value, *rest: plain.attention(value, sizes, *rest, [0, 4]),
        [torch.rand(shape).double() for shape in shapes],
        backend,
    )
