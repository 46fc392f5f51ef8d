"""`correlate`, against torch's sampler on the volume of all pairs."""

import math
import random

import pytest
import torch

from tests.support import plain, quick
from tests.support.cases import FLOATS, LAYOUTS, check_against, laid_out
from torch_ext import correlate

PADDINGS = ("zeros", "border", "reflection", "circular")


def draw(seed):
    lot = random.Random(seed)
    torch.manual_seed(seed)
    rank, channels = (2, 1, 2, 3, 2)[seed % 5], lot.choice((1, 3, 8, 19, 40))
    sizes, points = lot.choices((1, 2, 5, 9), k=rank), lot.choices((1, 3, 5), k=lot.randint(1, 2))
    dtype = lot.choice((*FLOATS, torch.float32, torch.float32))
    batches = lot.choice(
        ((2, 2, 2), (1, 1, 1), *([(1, 2, 2), (2, 1, 1)] if dtype.itemsize > 2 else []))
    )
    queries, image = (
        torch.randn(batches[0], channels, *points),
        torch.randn(batches[1], channels, *sizes),
    )
    centres = (
        torch.randint(-4, 10, (batches[2], *points, rank))
        + torch.randint(1, 8, (*points, rank)) / 8
    )
    radius = lot.choice((1, tuple(lot.choices((0, 1, 2), k=rank))))
    padding = PADDINGS[seed % 4] if seed % 3 else tuple(lot.choices(PADDINGS, k=rank))
    types = dtype, dtype, lot.choice((dtype, torch.float32, torch.float64))
    tensors = zip((queries, image, centres), types, lot.choices(LAYOUTS, k=3), strict=True)
    laid = [laid_out(tensor.to(each), layout) for tensor, each, layout in tensors]
    return radius, padding, lot.choice(("xy", "ij")), laid


def options_of(seed):
    _, padding, order, (_, image, _) = draw(seed)
    return padding if isinstance(padding, str) else "per axis", order, image.dim(), image.dtype


PAIRWISE = quick.covering(range(24), options_of)


@pytest.mark.parametrize("seed", range(24))
@quick.in_the_interpreter_only_if(lambda seed: seed in PAIRWISE)
def test_table(seed, backend):
    radius, padding, order, tensors = draw(seed)
    check_against(
        lambda *tensors: correlate(*tensors, radius, padding, order=order),
        lambda *tensors: plain.lookup(*tensors, radius, padding, order),
        tensors,
        backend,
    )


@pytest.mark.parametrize("wanted", range(3))
def test_one_gradient_alone_at_whole_centres(wanted, backend):
    """RAFT's first lookup is at whole pixels, where the gradient takes the side that torch does."""
    torch.manual_seed(0)
    centres = torch.randint(-2, 9, (1, 3, 4, 2)).double()
    tensors = [torch.randn(1, 16, 3, 4).double(), torch.randn(1, 16, 4, 8).double(), centres]
    tensors[wanted].requires_grad_()
    results = correlate(*(each.to(backend) for each in tensors), 2), plain.lookup(*tensors, 2)
    torch.testing.assert_close(
        *(torch.autograd.grad(x.square().sum(), tensors[wanted]) for x in results)
    )


def test_a_stereo_window_runs_along_x(backend):
    image = torch.arange(12.0, device=backend).view(1, 1, 2, 6)
    dots = correlate(image.new_full((1, 1, 1), 2), image, image.new_tensor([[[4.5, 1]]]), (2, 0))
    assert dots.tolist() == [[[[17], [19], [21], [11], [0]]]]


@pytest.mark.parametrize("padding", PADDINGS)
def test_a_centre_that_is_not_ordinary(padding, backend):
    odd = [math.nan, math.inf, -math.inf, *[3e38, -1e30] * (padding in PADDINGS[:2])]
    centres = torch.tensor([[[x, 1.0] for x in odd]], device=backend)
    tensors = [torch.ones(1, 8, *shape, device=backend) for shape in ((len(odd),), (3, 4))] + [
        centres
    ]
    dots = correlate(*(each.requires_grad_() for each in tensors), 1, padding)
    expected = [0] + [8 * (padding == "border")] * (len(odd) - 1)
    assert (dots.cpu() == torch.tensor(expected)).all()
    assert all(each.isfinite().all() for each in torch.autograd.grad(dots.sum(), tensors))


@pytest.mark.parametrize("seed", range(16))
@quick.in_the_interpreter_only_if(lambda seed: seed in (0, 1))
def test_without_centres_it_is_a_cost_volume(seed, backend):
    lot, rank = random.Random(seed), 1 + seed % 3
    sizes = [*(lot.choice([1, 3, 4]) for _ in range(rank - 1)), lot.choice([5, 13, 16, 35])]
    radii = [*(lot.choice([0, 1, 3]) for _ in range(rank - 1)), lot.choice([0, 2, 4, 5])]
    channels, batches = (
        lot.choice([1, 3, 8, 19]),
        [(2, 2), (2, 2), (1, 1), (1, 2), (2, 1)][seed % 5],
    )
    torch.manual_seed(seed)
    dtype, order = FLOATS[seed % 4 if batches[0] == batches[1] else 2], ("xy", "ij")[seed % 2]
    check_against(
        lambda *x: correlate(*x, None, radii[:: -1 if order == "xy" else 1], order=order),
        lambda *x: plain.cost_volume(*x, radii),
        [
            laid_out(torch.randn(n, channels, *sizes).to(dtype), lot.choice(LAYOUTS))
            for n in batches
        ],
        backend,
    )


def test_a_cost_volume_needs_queries_of_the_inputs_size():
    with pytest.raises(ValueError, match=r"without centres, queries must be \(N, 2, 4, 5\)"):
        correlate(torch.ones(1, 2, 5, 4), torch.ones(1, 2, 4, 5), None, 1)
