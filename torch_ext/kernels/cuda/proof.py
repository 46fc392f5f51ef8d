"""Runs a call's compiled kernels on a small problem, and compares them with the reference.

The problem keeps all that is compiled in, and has sizes of its own. Its numbers have so few bits
that every coordinate is exact, so a sound kernel picks the reference's pixels even at a tie. They
come from a generator of our own, and the reference runs on the CPU in float64, so torch's random
state, defaults, autocast and deterministic switch play no part.
"""

import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from torch_ext.call.shapes import image_of
from torch_ext.call.sources import SOURCES
from torch_ext.call.spec import Operand, Spec, describe, widened
from torch_ext.kernels import reference
from torch_ext.kernels.backend import Launcher
from torch_ext.kernels.cuda import pull, push, slope
from torch_ext.kernels.cuda.planner import Planner
from torch_ext.kernels.cuda.sources import source_of
from torch_ext.kernels.cuda.tiling import holds_vectors

BATCH = 3
SIZES = (5, 6, 7)
# Of the point axes: enough for several programs, the last one partial. Their ratios are powers of
# two, or a matrix's coordinates would not be exact.
EXTENTS = {1: (101,), 2: (7, 14), 3: (3, 6, 6)}
CHANNEL_STEPS = 3
ULPS = 1024  # of the largest result, for a sum of thousands of terms in another order


class Family(NamedTuple):
    """One of a backend's three plan functions, and what each of its operands is shaped like."""

    name: str
    plan: Callable[..., tuple[Launcher, Planner]]
    inputs: tuple[str, ...]
    results: tuple[str, ...]


PULL = Family("plan_pull", pull.plan, ("image", "grid"), ("samples",))
PUSH = Family("plan_push", push.plan, ("samples", "grid"), ("image",))
SLOPE = Family("plan_slope", slope.plan, ("image", "samples", "grid"), ("grid", "image"))


class Disproved(Exception):
    """A kernel ran, and cannot be trusted."""


def prove(family: Family, operands: Sequence[Any], deterministic: bool, planner: Planner) -> None:
    """Raises unless the kernels of `planner`, which was made for `operands`, are right."""
    spec, small, launch = small_problem(family, operands, deterministic, planner)
    lot, count = np.random.default_rng(0), len(family.inputs)
    values = [_draw(lot, small[i], spec, role) for i, role in enumerate(family.inputs)]
    values += [each and _unwritten(each) for each in small[count:]]

    tensors = [each and _upload(x, each) for each, x in zip(small, values, strict=True)]
    launch(*tensors)
    results = _download([each for each in tensors[count:] if each is not None])

    exact = [x.double() if x is not None and x.is_floating_point() else x for x in values]
    described = [None if x is None else Operand(*describe(x)) for x in exact]
    getattr(reference, family.name)(spec, *described)(*exact)
    for result, expected in zip(results, exact[count:], strict=False):
        _compare(result, expected, small[0].dtype)


def small_problem(
    family: Family, operands: Sequence[Any], deterministic: bool, planner: Planner
) -> tuple[Spec, list[Any], Launcher]:
    """A spec, operands and their launcher, which runs the very binaries that `planner` does."""
    spec, tile, source = planner.spec, planner.tile, SOURCES[planner.spec.source]
    if spec.fill and math.isfinite(spec.fill):
        spec = spec._replace(fill=1)  # a large one would drown the pixels
    _, channels, *points = planner.samples.shape
    step = tile.channels * tile.unroll
    channels -= max(math.ceil(channels / step) - CHANNEL_STEPS, 0) * step
    few = tuple(each + spec.align_corners for each in EXTENTS[len(points)])
    shapes = {
        "image": (BATCH, channels, *(SIZES[: spec.rank] if source.any_points else few)),
        "samples": (BATCH, channels, *few),
        "grid": (BATCH, *source.shape(spec.rank, few)),
    }

    def shrink(operand: Operand, role: str) -> Operand:
        last = role != "grid" and operand.strides[1] == 1
        # One spare channel keeps an operand that does not suit vectors from suiting them.
        spare = last and not holds_vectors(operand, tile.vector)
        batch, second, *rest = shapes[role]
        roomy = image_of(spec._replace(channels_last=last), operand, (batch, second + spare, *rest))
        return roomy._replace(shape=shapes[role])

    roles = family.inputs + family.results
    small = [each and shrink(each, role) for each, role in zip(operands, roles, strict=True)]
    launch, twin = family.plan(spec, small, deterministic, planner)
    if [each.kind for each in twin.kernels] != [each.kind for each in planner.kernels]:
        raise Disproved("no small problem reaches the same kernel")
    return spec, small, launch


def _draw(lot: np.random.Generator, operand: Operand, spec: Spec, role: str) -> Tensor:
    sixteenths = torch.from_numpy(lot.integers(-16, 17, operand.shape))
    if not operand.dtype.is_floating_point:
        return (sixteenths > 0 if operand.dtype == torch.bool else sixteenths).to(operand.dtype)
    noise = sixteenths.double() / 16
    return (source_of(spec).example(spec, noise) if role == "grid" else noise).to(operand.dtype)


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


def _compare(result: Tensor, expected: Tensor, pixels: torch.dtype) -> None:
    rtol = atol = 0.0
    if result.is_floating_point():
        largest = expected.nan_to_num(0, 0, 0).abs().max().item()
        rtol = torch.finfo(result.dtype).eps
        atol = ULPS * torch.finfo(widened(pixels)).eps * max(largest, 1)
    rounded = expected.to(result.dtype).double()
    wrong = ~torch.isclose(result.double(), rounded, rtol, atol, equal_nan=True)
    if wrong.any():
        raise Disproved(f"a kernel got {int(wrong.sum())} of {wrong.numel()} test values wrong")
