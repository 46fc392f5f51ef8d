"""`deform_conv`, against torchvision in 2-D and plain torch in other ranks."""

import math
import random
import re

import pytest
import torch
import torch.nn.functional as F
from torch.autograd.graph import saved_tensors_hooks
from torchvision.ops import deform_conv2d

from tests.support import plain, quick
from tests.support.cases import FLOATS, LAYOUTS, check_against, laid_out
from torch_ext import deform_conv
from torch_ext.recipes import columns


def drawn(seed, rank):
    """The input, offset, weight, bias and mask, and the stride, padding and dilation."""
    lot, _ = random.Random(seed), torch.manual_seed(seed)
    groups, offset_groups = lot.choice([(1, 1), (1, 3), (2, 1), (2, 3), (3, 2), (6, 6)])
    batch, channels = lot.randint(1, 3), 6 * lot.choice([1, 4])
    kernel, stride, padding, dilation = (
        tuple(lot.randint(*span) for _ in range(rank)) for span in ((1, 3), (1, 2), (0, 2), (1, 2))
    )
    input = torch.randn(batch, channels, *(lot.randint(5, 7) for _ in range(rank)))
    weight = torch.randn(2 * groups, channels // groups, *kernel)
    steps = stride, padding, dilation
    out = getattr(F, f"conv{rank}d")(input, weight, None, *steps, groups).shape[2:]
    taps = offset_groups * math.prod(kernel)
    # Eighths, which stay off the kinks in every type. A layer starts at zero, which is on them.
    offset = (torch.randn(batch, taps * rank, *out) * 8).round() / 4 + 1 / 8
    mask = torch.randn(batch, taps, *out)
    return [input, offset * (seed % 3 > 0), weight, torch.randn(2 * groups), mask], steps


def assert_agrees(seed, rank, device, dtype=torch.float32, layout="contiguous"):
    tensors, steps = drawn(seed, rank)
    tensors = [laid_out(x.to(dtype), layout) if x.dim() > 1 else x.to(dtype) for x in tensors]
    theirs = deform_conv2d if rank == 2 else plain.deform_conv

    def as_called(function):
        if seed % 2:
            return lambda *tensors: function(*tensors[:4], *steps, tensors[4])
        return lambda *tensors: function(*tensors, None, *steps, None)

    check_against(
        as_called(deform_conv), as_called(theirs), tensors[: 5 if seed % 2 else 3], device
    )


@pytest.mark.parametrize("rank", [1, 2, 3])
@pytest.mark.parametrize("seed", range(8))
@quick.in_the_interpreter_only_if(lambda seed, rank: (seed, rank) == (3, 2))
def test_drawn_layers(seed, rank, backend):
    assert_agrees(seed, rank, backend, FLOATS[2 + seed // 2 % 2], LAYOUTS[seed % 4])


@pytest.mark.parametrize("dtype", FLOATS[:2])
def test_halves_are_rounded_once_on_the_cpu(dtype):
    assert_agrees(1, 2, "cpu", dtype)


@pytest.mark.parametrize("piece", [1, 600, 5000])
@pytest.mark.parametrize("seed", range(1, 7))
def test_pieces_of_any_size(seed, piece, monkeypatch):
    monkeypatch.setattr(columns, "CPU_PIECE", piece)
    assert_agrees(seed, 2, "cpu", torch.float64)


@pytest.mark.parametrize("wanted", range(5))
def test_one_gradient_alone(wanted):
    tensors, steps = drawn(1, 2)
    tensors = [each.double() for each in tensors]
    leaf = tensors[wanted].requires_grad_()
    results = (f(*tensors[:4], *steps, tensors[4]) for f in (deform_conv, deform_conv2d))
    torch.testing.assert_close(*(torch.autograd.grad(x.relu_().sum(), leaf) for x in results))


def test_a_recorded_backward_counts_an_offset_from_the_input_once():
    input = torch.rand(1, 2, 4, 4, generator=torch.manual_seed(0)).double().requires_grad_()
    results = (f(input, input / 2, input[..., :1, :1]) for f in (deform_conv, deform_conv2d))
    torch.testing.assert_close(
        *(torch.autograd.grad(x.sum(), input, create_graph=True) for x in results)
    )


def test_only_the_inputs_are_kept(device):
    (tensors, steps), kept = drawn(1, 2), []
    tensors = [each.to(device).requires_grad_() for each in tensors]
    with saved_tensors_hooks(kept.append, lambda _: None):
        deform_conv(*tensors[:4], *steps, tensors[4])
    assert sorted(map(id, kept)) == sorted(map(id, tensors))


def test_autocast_computes_in_float32_and_keeps_the_inputs_type():
    (input, offset, weight, bias, mask), steps = drawn(1, 2)
    input, offset, rest = input.bfloat16(), offset.bfloat16(), (bias, *steps, mask)
    expected = deform_conv2d(input.float(), offset.float(), weight.requires_grad_(), *rest)
    with torch.autocast("cpu"):
        ours = deform_conv(input, offset, weight, *rest)
        gradient = torch.autograd.grad(ours.sum(), weight)
    torch.testing.assert_close(ours, expected.bfloat16())
    torch.testing.assert_close(gradient, torch.autograd.grad(expected.sum(), weight))


def test_an_empty_batch(device):
    input, offset = torch.ones(0, 2, 4, 4, device=device), torch.ones(0, 18, 2, 2, device=device)
    weight = torch.ones(3, 2, 3, 3, device=device, requires_grad=True)
    (result := deform_conv(input, offset, weight)).sum().backward()
    assert result.shape == (0, 3, 2, 2) and not weight.grad.any()


CALL = {"input": (2, 4, 5, 5), "offset": (2, 36, 3, 3), "weight": (6, 2, 3, 3)}


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"input": (5, 5)}, "input must be (N, C, *spatial)"),
        ({"weight": (6, 2, 3)}, "weight must be (C_out, C / groups, length, length)"),
        ({"weight": (6, 3, 3, 3)}, "groups that divide C = 4 and C_out, got (6, 3, 3, 3)"),
        ({"weight": (5, 2, 3, 3)}, "groups that divide C = 4 and C_out, got (5, 2, 3, 3)"),
        ({"weight": (6, 0, 3, 3)}, "with no empty axis"),
        ({"offset": (1, 36, 3, 3)}, "offset must be (2, G * K * D, 3, 3)"),
        ({"padding": 1}, "offset must be (2, G * K * D, 5, 5)"),
        ({"offset": (2, 20, 3, 3)}, "offset must have G * 18 channels"),
        ({"offset": (2, 54, 3, 3)}, "offset groups G that divide C = 4"),
        ({"mask": (2, 9, 3, 3)}, "mask must be (2, 18, 3, 3)"),
        ({"bias": (4,)}, "bias must be (6)"),
        ({"dilation": 3}, "the dilated kernel must fit the padded input"),
        ({"stride": 0}, "stride must be at least 1"),
        ({"stride": [1, 1, 1]}, "stride must be one int, or 2"),
        ({"padding": "same"}, "padding must be an int, got 'same'"),
        ({"offset": None}, "offset must be a torch.Tensor, got NoneType"),
        ({"bias": torch.zeros(6).double()}, "input and bias must have one type"),
        ({"mask": torch.zeros(2, 18, 3, 3).bool()}, "mask must be float16"),
    ],
)
def test_a_wrong_argument_is_named(change, message):
    call = {name: torch.zeros(x) if type(x) is tuple else x for name, x in (CALL | change).items()}
    with pytest.raises((TypeError, ValueError), match=re.escape(message)):
        deform_conv(**call)
