"""The compiled PTX of the weighted family, and of the kernels for photographs and scans.

Each call proves its kernels first. Its own results are then compared with the reference's, which
the tests of the folder above hold to torch and SciPy.
"""

import pytest
import torch

import torch_ext
from scripts.benchmarks.sampler.measure import Settings, against_peers
from scripts.benchmarks.sampler.workloads import Workload
from tests.support.cases import assert_as_accurate, laid_out
from tests.support.ptx import card, stand_in
from tests.support.ptx.planted import planted
from tests.torch_ext.kernels.cuda.switches import switched
from tests.torch_ext.kernels.cuda.test_cuda_trust import first_use
from torch_ext import correlate, deformable_attention, grid_sample, resample, spline_coefficients

OLD, NEW = 70, 90


def pixels(*shape, dtype=torch.float32, layout="contiguous"):
    values = torch.randn(shape) if dtype.is_floating_point else torch.randint(0, 256, shape)
    return laid_out(values.to(dtype), layout)


def places(*shape, low=-0.2, high=1.2):
    """Odd multiples of 1/128, which are exact and never whole."""
    return (2 * torch.randint(int(low * 64), int(high * 64), shape) + 1) / 128


def tilted(rows):
    return torch.tensor([[0.875, 0.25, -1.125], [-0.25, 1.125, 0.5], [1 / 64, 1 / 32, 1]])[:rows]


def weighted():
    def call(image, grid, weights):
        return grid_sample(image, grid, "bilinear", "constant", fill=1.5, weights=weights)

    return call, [pixels(2, 3, 5, 7), places(2, 9, 4, 2, low=-1.2), pixels(2, 9, 4)]


def attention(dtype=torch.float32):
    def call(value, *rest):
        return deformable_attention(value, [(5, 6), (1, 1), (3, 2)], *rest, points=[2, 1, 2])

    return call, [pixels(2, 37, 3, 32, dtype=dtype), places(2, 7, 3, 5, 2), pixels(2, 7, 3, 5)]


def deep_attention():
    """Its backward shares the channels among programs."""
    tensors = [pixels(1, 4, 1, 256), places(1, 3, 1, 1, 2, 2), pixels(1, 3, 1, 1, 2)]
    return lambda value, *rest: deformable_attention(value, [(2, 2)], *rest), tensors


def half_attention():
    return attention(torch.bfloat16)


def correlation(channels=16, layout="channels_last", padding="zeros"):
    tensors = [pixels(1, channels, 3, 4), pixels(1, channels, 6, 7, layout=layout)]
    return lambda *x: correlate(*x, (2, 1), padding), [*tensors, places(1, 3, 4, 2, low=-3, high=9)]


def narrow_correlation():
    return correlation(3, "contiguous", "reflection")


def perspective():
    return lambda *x: resample(*x, (9, 11)), [pixels(2, 1, 8, 9), tilted(3)]


def photograph():
    photo = pixels(1, 3, 8, 9, dtype=torch.uint8, layout="channels_last")
    options = {"padding_mode": "constant", "fill": (255, 7, 128)}
    return lambda *x: resample(*x, (9, 11), **options), [photo, tilted(2)]


def reduction():
    scan = pixels(1, 1, 9, 12, dtype=torch.int16) * 200 - 25_000
    return lambda *x: resample(*x, (4, 5), supersample=(4, 2)), [scan, tilted(2) * 2]


def labels():
    tensors = [pixels(1, 2, 4, 5, 6, dtype=torch.int64) % 3 - 1, places(1, 2, 3, 7, 3, low=-1.2)]
    return lambda *x: grid_sample(*x, "label"), tensors


def reduced_labels():
    tensors = [pixels(1, 1, 9, 12, dtype=torch.uint8) % 3 * 100, tilted(2) * 2]
    return lambda *x: resample(*x, (4, 5), "label", supersample=2), tensors


def coefficients():
    return lambda image: spline_coefficients(image, ("border", "zeros")), [pixels(1, 2, 5, 19)]


WEIGH = "_weigh _weigh_backward"
LOOKUP = "_weigh_backward _blend _blend _weigh"
FIXED = "_weigh_backward _to_float"

# A card, a call, the switches of `_check`, and the kernels that must run, in order.
SAMPLE = [
    (OLD, weighted, "", WEIGH),
    (NEW, attention, "", WEIGH),
    (NEW, deep_attention, "", WEIGH),
    (OLD, half_attention, "wide deterministic", f"{WEIGH} {FIXED}"),
    (NEW, correlation, "", f"_copy {LOOKUP} _copy _weigh_backward _centre_slopes"),
    (OLD, perspective, "", "_interpolate _slope"),
    (NEW, photograph, "", "_write_fills _interpolate"),
    (OLD, reduction, "", "_average"),
    (NEW, labels, "", "vote"),
    (OLD, reduced_labels, "", "vote"),
    (NEW, coefficients, "", "_prefilter " * 4),
]
OTHER_WAYS = [(OLD + NEW - each, call, *rest) for each, call, *rest in SAMPLE] + [
    (
        NEW,
        narrow_correlation,
        "wide deterministic",
        f"{LOOKUP} _weigh_backward {FIXED} _centre_slopes",
    )
]


def _results(call, tensors):
    tensors = [each.detach().requires_grad_(tensors[0].is_floating_point()) for each in tensors]
    result = call(*tensors)
    if not result.requires_grad:
        return [result]
    upstream = torch.arange(result.numel()).view(result.shape) % 7 - 3
    return [result.detach(), *torch.autograd.grad(result, tensors, upstream.to(result))]


def compare(make, device="cpu"):
    torch.manual_seed(0)
    call, tensors = make()
    ours = [each.cpu() for each in _results(call, [x.to(device) for x in tensors])]
    with torch_ext.use_backend("reference"):
        exact, peer = (
            _results(call, [x.to(dtype) if x.is_floating_point() else x for x in tensors])
            for dtype in (torch.float64, torch.float32)
        )
    for each in zip(ours, exact, peer, strict=True):
        if each[0].is_floating_point():
            assert_as_accurate(*each)
        else:
            assert torch.equal(*each[:2])


def _check(make, switches):
    """Returns the kernels that ran. The first round is for the proofs, which launch too."""
    with switched(switches):
        for _ in range(2):
            card.records.clear()
            compare(make)
    launches = [record.launch for record in card.records]
    assert {stand_in.resources(each.cubin)[1] for each in launches} == {0}, "registers spill"
    return [each.name for each in launches]


@pytest.mark.parametrize(
    ("capability", "make", "switches", "kernels"),
    [*SAMPLE, *(pytest.param(*each, marks=pytest.mark.slow) for each in OTHER_WAYS)],
)
def test_a_sample_of_every_kernel(capability, make, switches, kernels, on_card):
    assert on_card(capability, _check, make, switches) == kernels.split()


def _with_a_wrong_kernel(make):
    with first_use() as caught, planted("wrong product"):
        compare(make)
        card.records.clear()
        compare(make)
    assert not card.records
    return [str(each.message) for each in caught]


@pytest.mark.parametrize("make", [attention, correlation, photograph, coefficients])
def test_a_wrong_kernel_leaves_the_call_to_the_reference(make, on_card):
    (warning,) = on_card(NEW, _with_a_wrong_kernel, make)
    assert "test values wrong" in warning


def _time_a_wrong_kernel(patched):
    row = Workload("row", (2, 3, 5, 7), patched=patched)
    with first_use(), planted("wrong product"):
        against_peers(row, "forward", Settings("cpu", ["aten"], seconds=0, memory=False))


@pytest.mark.parametrize("patched", [False, True])
def test_the_benchmark_does_not_time_the_fallback_as_ours(patched, on_card):
    with pytest.raises(RuntimeError, match="fallen back to torch's sampler"):
        on_card(NEW, _time_a_wrong_kernel, patched)
