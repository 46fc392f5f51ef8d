"""Runs a call's compiled kernels on a small problem, and compares them with the reference.

The problem keeps all that is compiled in, and has sizes of its own. Its numbers have so few bits
that every coordinate is exact, so a sound kernel picks the reference's pixels even at a tie. They
come from a generator of our own, and the reference runs on the CPU in float64, so torch's random
state, defaults, autocast and deterministic switch play no part.
"""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from torch_ext.call.modes import MODES
from torch_ext.call.shapes import dense
from torch_ext.call.spec import Operand, describe, widened
from torch_ext.kernels import reference
from torch_ext.kernels.backend import Launcher
from torch_ext.kernels.cuda.buffers import permuted
from torch_ext.kernels.cuda.families import CHANNEL_AXES, Family
from torch_ext.kernels.cuda.planner import Plan, Planner
from torch_ext.kernels.cuda.sources import source_of
from torch_ext.kernels.cuda.tiling import holds_vectors

ULPS = 1024  # of the largest result, for a sum of thousands of terms in another order


class Disproved(Exception):
    """A kernel ran, and cannot be trusted."""


def prove(family: Family, operands: Sequence[Any], deterministic: bool, plan: Plan) -> None:
    """Raises unless the kernels of `plan`, which was made for `operands`, are right."""
    options, small, launch = small_problem(family, operands, deterministic, plan)
    lot, count = np.random.default_rng(0), len(family.inputs)
    values = [
        x and _draw(lot, x, options, role) for x, role in zip(small, family.inputs, strict=False)
    ]
    values += [each and _unwritten(each) for each in small[count:]]

    tensors = [each and _upload(x, each) for each, x in zip(small, values, strict=True)]
    launch(*tensors)
    results = _download([each for each in tensors[count:] if each is not None])

    exact = [x.double() if x is not None and x.is_floating_point() else x for x in values]
    described = [None if x is None else Operand(*describe(x)) for x in exact]
    getattr(reference, family.name)(options, *described)(*exact)
    pixels = next(each for each in small if each).dtype
    for result, expected in zip(results, [x for x in exact[count:] if x is not None], strict=True):
        _compare(result, expected, pixels, options)


def small_problem(
    family: Family, operands: Sequence[Any], deterministic: bool, plan: Plan
) -> tuple[Any, list[Any], Launcher]:
    """Options, operands and their launcher, which runs the very binaries that `plan` does."""
    options, shapes = family.problem(plan)
    vector = plan.tile.vector if isinstance(plan, Planner) else 1
    small = [
        each and _shrink(each, shapes[role], CHANNEL_AXES.get(role), vector)
        for each, role in zip(operands, family.inputs + family.results, strict=True)
    ]
    launch, twin = family.plan(options, small, deterministic, plan)
    if twin.kinds != plan.kinds:
        raise Disproved("no small problem reaches the same kernel")
    return options, small, launch


def _shrink(operand: Operand, shape: tuple[int, ...], channels: int | None, vector: int) -> Operand:
    """An operand of `shape` whose channels are adjacent, or suit vectors, if those of this do."""
    if channels is None:
        return dense(operand, shape)
    order, roomy = [axis for axis in range(len(shape)) if axis != channels], list(shape)
    apart = [0, channels, *order[1:]]
    if operand.strides[channels] == 1:
        order.append(channels)
        # One spare channel keeps an operand that does not suit vectors from suiting them.
        roomy[channels] += not holds_vectors(permuted(operand, apart), vector)
    else:
        order = apart
    laid_out = dense(operand, [roomy[axis] for axis in order])
    return permuted(laid_out, list(map(order.index, range(len(shape)))))._replace(shape=shape)


def _draw(lot: np.random.Generator, operand: Operand, options: Any, role: str) -> Tensor:
    sixteenths = torch.from_numpy(lot.integers(-16, 17, operand.shape))
    if operand.dtype == torch.bool:
        return sixteenths > 0
    if not operand.dtype.is_floating_point:  # labels must recur, for their votes to add up
        return (sixteenths // 8 if MODES[options.mode].votes else sixteenths).to(operand.dtype)
    noise = sixteenths.double() / 16
    if role == "grid":
        noise = source_of(options).example(options, noise)
    elif role == "locations":
        noise = noise * 0.625 + 0.5
    elif role == "centres":  # never whole, where the gradient may take either side
        noise = noise * 4 + 2.625
    return noise.to(operand.dtype)


def _unwritten(operand: Operand) -> Tensor:
    mark = math.nan if operand.dtype.is_floating_point else 99
    return torch.full(operand.shape, mark, dtype=operand.dtype, device="cpu")


def _upload(values: Tensor, operand: Operand) -> Tensor:
    memory = values.new_zeros(operand.shape[0] * operand.strides[0])
    memory.as_strided(operand.shape, operand.strides).copy_(values)
    return memory.to(operand.device, non_blocking=True).as_strided(operand.shape, operand.strides)


def _download(tensors: Sequence[Tensor]) -> list[Tensor]:
    """Waits on an event, which `torch.cuda.set_sync_debug_mode` does not object to."""
    copies = [each.to("cpu", non_blocking=True) for each in tensors]
    if tensors[0].is_cuda:
        torch.cuda.current_stream(tensors[0].device).record_event().synchronize()
    return copies


def _compare(result: Tensor, expected: Tensor, pixels: torch.dtype, options: Any) -> None:
    rtol = atol = 0.0
    if result.is_floating_point():
        largest = expected.nan_to_num(0, 0, 0).abs().max().item()
        rtol = torch.finfo(result.dtype).eps
        atol = ULPS * torch.finfo(widened(pixels)).eps * max(largest, 1)
    elif MODES[options.mode].degree and not MODES[options.mode].votes:
        atol = 1  # an inexact sum near a half may round either way
    rounded = expected.to(result.dtype).double()
    wrong = ~torch.isclose(result.double(), rounded, rtol, atol, equal_nan=True)
    if wrong.any():
        raise Disproved(f"a kernel got {int(wrong.sum())} of {wrong.numel()} test values wrong")
