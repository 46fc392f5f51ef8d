"""Attention, correlation and fills in Triton: their small problems, scatters and limits."""

import math
from unittest import mock

import pytest
import torch

import torch_ext
from tests.support import plain
from tests.support.cases import check_against
from tests.support.plans import forget_plans
from tests.torch_ext.kernels import test_attention, test_correlation
from torch_ext.kernels.cuda import attend, planner, proof, terms, tiling, trust, weigh

pytestmark = pytest.mark.parametrize("backend", ["cuda"], indirect=True)


@pytest.fixture(autouse=True)
def fresh_plans():
    forget_plans()
    yield
    torch.use_deterministic_algorithms(False)
    forget_plans()


def attention(seed):
    sizes, points, tensors = test_attention.draw(seed)
    return (
        lambda value, *rest: torch_ext.deformable_attention(value, sizes, *rest, points=points),
        lambda value, *rest: plain.attention(value, sizes, *rest, points),
        tensors,
    )


def correlation(seed):
    radius, padding, order, tensors = test_correlation.draw(seed)
    return (
        lambda *tensors: torch_ext.correlate(*tensors, radius, padding, order=order),
        lambda *tensors: plain.lookup(*tensors, radius, padding, order),
        tensors,
    )


@pytest.mark.parametrize("draw", [attention, correlation])
def test_a_small_problem_reaches_the_kernels_of_any_call(draw, backend, monkeypatch):
    """Or the proof would fail, and take every kernel from that GPU."""
    reached = []

    def only_plan(self, family, options, operands, deterministic):
        large = family.plan(options, operands, deterministic)[1]
        reached.append(proof.small_problem(family, operands, deterministic, large))  # or it raises
        return lambda *tensors: None

    monkeypatch.setattr(trust.Triton, "_plan", only_plan)
    for seed in range(40):
        forget_plans()
        monkeypatch.setattr(tiling, "REPACK_MIN_SAMPLES", seed % 2 * 2**18)
        torch.use_deterministic_algorithms(seed % 3 == 0)
        ours, _, tensors = draw(seed)
        for position, each in enumerate(tensors):
            tensors[position] = each.to(backend).requires_grad_((seed % 7 + 1) >> position & 1 == 1)
        ours(*tensors).sum().backward()
    assert len(reached) == 80


@pytest.mark.parametrize("deterministic", [False, True])
def test_repacked_operands_and_64_bit_offsets(deterministic, backend, monkeypatch):
    monkeypatch.setattr(tiling, "REPACK_MIN_SAMPLES", 0)
    monkeypatch.setattr(planner, "NARROW_LIMIT", 0)
    torch.use_deterministic_algorithms(deterministic)
    torch.manual_seed(0)
    features = [torch.randn(2, 8, 3, 4), torch.randn(2, 8, 3, 4), torch.rand(2, 3, 4, 2) * 4]
    lookups = (lambda *x, f=f: f(*x, 1) for f in (torch_ext.correlate, plain.lookup))
    check_against(*lookups, features, backend)
    value = torch.randn(2, 8, 7, 3).movedim(1, -1)
    points = torch.rand(2, 5, 3, 2, 2, 2), torch.rand(2, 5, 3, 2, 2)
    forms = torch_ext.deformable_attention, plain.attention
    attentions = (lambda value, *x, f=f: f(value, [(2, 3), (1, 1)], *x) for f in forms)
    check_against(*attentions, [value, *points], backend)


@pytest.mark.parametrize("deterministic", [False, True])
def test_few_terms_share_their_channels_among_programs(deterministic, backend, monkeypatch):
    monkeypatch.setattr(planner, "BUSY_PROGRAMS", 64)
    added, add_up, prove = [], weigh._add_up, trust.prove

    def unseen(*problem):
        with mock.patch.object(weigh, "_add_up", add_up):
            prove(*problem)

    monkeypatch.setattr(weigh, "_add_up", lambda *x: added.append(len(x[0])) or add_up(*x))
    monkeypatch.setattr(trust, "prove", unseen)  # on a GPU, the proofs add up parts too
    torch.use_deterministic_algorithms(deterministic)
    torch.manual_seed(0)
    image, centres = torch.randn(2, 11, 4), torch.rand(2, 3, 1) * 3
    lookups = (lambda *x, f=f: f(*x, 1) for f in (torch_ext.correlate, plain.lookup))
    check_against(*lookups, [torch.randn(2, 11, 3), image, centres], backend)
    forms = torch_ext.deformable_attention, plain.attention
    attentions = (lambda value, *x, f=f: f(value, [(4,)], *x) for f in forms)
    points = torch.rand(2, 3, 1, 1, 2, 1), torch.rand(2, 3, 1, 1, 2)
    check_against(*attentions, [torch.randn(2, 11, 4, 1).movedim(1, -1), *points], backend)
    assert added == [6] * 4


def test_the_order_of_the_queries_changes_no_bit_of_the_values_gradient(backend):
    torch.use_deterministic_algorithms(True)
    torch.manual_seed(0)
    value = torch.zeros(1, 10, 2, 3, device=backend, requires_grad=True)
    per_query = [torch.rand(1, 200, *x).to(backend) for x in ((2, 2, 2, 2), (2, 2, 2), (6,))]

    def gradient(order):
        locations, weights, upstream = (each[:, order] for each in per_query)
        result = torch_ext.deformable_attention(value, [(2, 3), (2, 2)], locations, weights)
        return torch.autograd.grad(result, value, upstream)[0]

    assert torch.equal(gradient(torch.randperm(200)), gradient(torch.randperm(200)))


def test_a_level_may_have_no_points(backend):
    torch.manual_seed(0)
    sizes, points = [(2, 2), (3, 4), (1, 2), (2, 3)], [0, 2, 0, 1]
    check_against(
        lambda value, *rest: torch_ext.deformable_attention(value, sizes, *rest, points=points),
        lambda value, *rest: plain.attention(value, sizes, *rest, points),
        [torch.randn(1, 24, 2, 3), torch.rand(1, 5, 2, 3, 2), torch.rand(1, 5, 2, 3)],
        backend,
    )


def long_sums(weights):
    """A weighted sum and an attention over ones, and so each the sum of the weights."""
    count, ones = len(weights), weights.new_ones(1, 1, 1, 1)
    middles = weights.new_full((1, 1, count, 1), 0.5)
    return (
        torch_ext.grid_sample(ones[0], middles * 0, weights=weights.view(1, 1, count)),
        torch_ext.deformable_attention(
            ones, [(1,)], middles[:, None, None], weights.view(1, 1, 1, 1, count)
        ),
    )


def test_a_long_sum_keeps_its_small_terms(backend):
    weights = torch.full((terms.MAX_PLAIN_TERMS + 1,), 2.0**-24, device=backend)
    weights[0] = 1  # to which float32 cannot add any one of the others
    assert [each.item() for each in long_sums(weights)] == [weights.double().sum().item()] * 2


@pytest.mark.slow
def test_a_long_sum_of_equal_terms(backend):
    count = 10**6 if backend.type == "cuda" else 3000
    for each in long_sums(torch.full((count,), 0.1, device=backend)):
        assert each.item() == pytest.approx(count / 10, rel=1e-6)


def test_more_levels_than_a_kernel_takes(backend):
    count = attend.MAX_LEVELS + 1
    value = torch.arange(float(count), device=backend).view(1, count, 1, 1)
    locations = value.new_full((1, 1, 1, count, 1, 1), 0.5)
    result = torch_ext.deformable_attention(value, [(1,)] * count, locations, locations[..., 0])
    assert result.item() == math.comb(count, 2) / 2


def test_more_fills_than_one_launch_writes(backend):
    image = torch.zeros(1, 2, 40, dtype=torch.int32, device=backend).mT
    grid, fills = torch.full((1, 1, 1), 9.0, device=backend), list(range(5, 45))
    assert (
        torch_ext.grid_sample(image, grid, "nearest", "constant", fill=fills).flatten().tolist()
        == fills
    )
