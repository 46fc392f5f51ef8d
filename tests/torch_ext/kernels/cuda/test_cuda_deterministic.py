"""The Triton scatter under `torch.use_deterministic_algorithms(True)`."""

import math

import pytest
import torch

import torch_ext
from tests.support.cases import Case, check

pytestmark = pytest.mark.parametrize("backend", ["cuda"], indirect=True)
FLOATS = [torch.float32, torch.float64]


@pytest.fixture(autouse=True)
def deterministic():
    torch.use_deterministic_algorithms(True)
    yield
    torch.use_deterministic_algorithms(False)


def scatter(values, pixels, size, device):
    """Adds `values` (C, P) at whole `pixels` (P,) of a row."""
    grid = pixels.to(device, values.dtype)[None, :, None]
    return torch_ext.splat(values.to(device)[None], grid, (size,), "nearest", coords="pixel")[
        0
    ].cpu()


@pytest.mark.parametrize(
    "case",
    [
        Case(batches=(1, 3), padding_mode="border"),
        Case(channels=8, layouts=("channels_last", "sliced"), dtypes=(torch.bfloat16,) * 2),
        Case("splat", (6,), (40,), "bicubic", "circular", dtypes=(torch.float64,) * 2),
        Case("warp", (3, 4, 5), channels=1, dtypes=(torch.float16, torch.float32)),
        Case("affine_sample", padding_mode="reflection"),
    ],
    ids=str,
)
def test_results_are_as_accurate_as_ever(case, backend):
    check(case, backend)


@pytest.mark.parametrize("dtype", FLOATS)
def test_the_order_of_the_points_changes_no_bit(dtype, backend):
    generator = torch.manual_seed(0)
    image = torch.zeros(1, 2, 3, 3, dtype=dtype, device=backend, requires_grad=True)
    grid = torch.rand(1, 1, 900, 2, generator=generator).to(image) * 2 - 1
    upstream = torch.randn(1, 2, 1, 900, generator=generator).to(image)

    def gradient(order):
        samples = torch_ext.grid_sample(image, grid[:, :, order].requires_grad_())
        return torch.autograd.grad(samples, image, upstream[..., order])[0]

    first, second = (torch.randperm(900, generator=generator) for _ in range(2))
    assert torch.equal(gradient(first), gradient(second))


def test_the_switch_is_read_at_each_call(backend):
    values, pixels = torch.tensor([[2.0**24, *[1.0] * 64, -(2.0**24)]]), torch.zeros(66)
    torch.use_deterministic_algorithms(False)
    scatter(values, pixels, 1, backend)  # float32 sums lose ones here; this makes the plan
    torch.use_deterministic_algorithms(True)
    assert scatter(values, pixels, 1, backend).item() == 64


@pytest.mark.parametrize("dtype", FLOATS)
def test_each_element_is_accurate_at_its_own_magnitude(dtype, backend):
    """Neighbouring pixels and channels range from subnormal to near the largest float."""
    generator, info = torch.manual_seed(0), torch.finfo(dtype)
    low, high = math.log2(info.tiny) - 10, math.log2(info.max) - 8
    exponents = torch.linspace(low, high, 60, dtype=torch.float64)
    scales = exponents[torch.randperm(60, generator=generator)].exp2().view(3, 20, 1)
    values = (torch.randn(3, 20, 15, generator=generator, dtype=torch.float64) * scales).to(dtype)
    ours = scatter(values.flatten(1), torch.arange(20).repeat_interleave(15), 20, backend)
    sums = [math.fsum(terms) for terms in values.flatten(0, 1).tolist()]
    exact = torch.tensor(sums, dtype=torch.float64).view(3, 20)
    assert ((ours - exact).abs() <= info.eps * (exact.abs() + info.tiny)).all()


@pytest.mark.parametrize("dtype", FLOATS)
def test_the_largest_terms_do_not_overflow_the_integers(dtype, backend):
    values = torch.full((1, 1023), -(2 - torch.finfo(dtype).eps), dtype=dtype)
    ours = scatter(values, torch.zeros(1023), 1, backend)
    torch.testing.assert_close(ours, values[:, :1] * 1023, rtol=torch.finfo(dtype).eps, atol=0)


@pytest.mark.parametrize("dtype", [*FLOATS, torch.bfloat16])
def test_non_finite_terms_add_as_floats_do(dtype, backend):
    inf, nan, most = math.inf, math.nan, torch.finfo(dtype).max
    terms = [[inf, 1], [-2, -inf], [inf, inf], [inf, -inf], [nan, 1], [inf, -nan], [most, most]]
    values = torch.tensor([*terms, [most, -most], [1, 2], [0, 0]], dtype=dtype)
    ours = scatter(values.view(1, -1), torch.arange(10).repeat_interleave(2), 10, backend)
    expected = torch.tensor([[inf, -inf, inf, nan, nan, nan, inf, 0, 3, 0]], dtype=dtype)
    torch.testing.assert_close(ours, expected, rtol=0, atol=0, equal_nan=True)


def test_a_nan_at_a_lost_sample_reaches_nothing(backend):
    values, pixels = torch.tensor([[math.nan, math.inf, 5]]), torch.tensor([math.nan, 1e30, 0])
    assert scatter(values, pixels, 2, backend).tolist() == [[5, 0]]
