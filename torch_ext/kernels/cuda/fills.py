"""How the fill reaches a kernel: as arguments, or as a table with one value per channel."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import torch
import triton
import triton.language as tl
from torch import Tensor

from torch_ext.call.spec import Operand, Spec, widened
from torch_ext.kernels.cuda.buffers import allocate
from torch_ext.kernels.cuda.launch import Number, Pointer, device_function, scalar
from torch_ext.kernels.cuda.planner import Plan

BITS = {1: torch.int8, 2: torch.int16, 4: torch.int32, 8: torch.int64}
FILLS_PER_LAUNCH = tl.constexpr(32)


class Fill(NamedTuple):
    """One fill, for a kernel that sums. None stands for zero, and costs nothing."""

    outside: Any  # what a tap outside the image reads
    lost: Any  # the value of a sample that reaches no pixel
    contagious: bool  # a NaN or infinite fill takes over every sample that gives it weight


def fill_of(spec: Spec, dtype: torch.dtype) -> Fill:
    if isinstance(spec.fill, tuple) or not spec.fill:
        return Fill(None, None, False)
    lost, finite = scalar(0 if any(spec.derivative) else spec.fill, dtype), spec.has_finite_fill
    return Fill(scalar(spec.fill, widened(dtype)) if finite else None, lost, not finite)


def bits_of(spec: Spec, dtype: torch.dtype) -> list[Number]:
    """The fills, for a kernel that copies pixels of `dtype`."""
    fills = (torch.full((), each, dtype=dtype, device="cpu") for each in spec.fills)
    return [Number(each.view(BITS[dtype.itemsize]).item(), torch.int64) for each in fills]


def plan_table(plan: Plan, fills: Sequence[Number]) -> tuple[Pointer, Callable[[], Tensor]]:
    """The table's argument, and what makes the table at each call.

    A kernel writes it from its arguments. A copy from the host could wait for the GPU, and a table
    that the plan kept could be freed while a captured graph still reads it.
    """
    dtype, width = fills[0].dtype, FILLS_PER_LAUNCH.value
    layout, pointer = Operand((len(fills),), (1,), dtype, plan.device), Pointer(dtype)
    padded, count = (*fills, *fills[:1] * width), plan.index(len(fills))
    writers = [
        plan.kernel(_write_fills, (1, 1), [pointer], plan.index(i), count, padded[i : i + width])
        for i in range(0, len(fills), width)
    ]

    def write() -> Tensor:
        table = allocate(layout)
        for writer in writers:
            writer(table)
        return table

    return pointer, write


@triton.jit
def _write_fills(table: tl.tensor, first: tl.tensor, count: tl.tensor, fills: tl.tuple) -> None:
    place = tl.arange(0, FILLS_PER_LAUNCH)
    values = tl.full(place.shape, 0, table.dtype.element_ty)
    for i in tl.static_range(FILLS_PER_LAUNCH):
        values = tl.where(place == i, fills[i], values)
    tl.store(table + first + place, values, first + place < count)


@device_function
def fill_as(
    dtype: tl.constexpr, bits: tl.tensor, table: tl.tensor, channel: tl.tensor, exists: tl.tensor
) -> tl.tensor:
    """The fill of these channels, from what `bits_of` gave."""
    return (bits if table is None else tl.load(table + channel, exists)).to(dtype)


@device_function
def unspoiled(kept: tl.tensor, taps: tl.tuple, fill: Fill) -> tl.tensor:
    """`kept`, without the samples that a contagious fill takes over."""
    if fill.contagious:
        for axis in tl.static_range(len(taps)):
            for k in tl.static_range(len(taps[axis])):
                _, inside, weight, _ = taps[axis][k]
                kept &= inside | (weight == 0)
    return kept
