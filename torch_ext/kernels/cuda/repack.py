"""Copies to and from channels-last, in tiles, so that both sides move whole sectors."""

from collections.abc import Callable
from typing import Any, NamedTuple

import triton
import triton.language as tl
from torch import Tensor

from torch_ext.call.spec import Operand
from torch_ext.kernels.cuda.buffers import allocate
from torch_ext.kernels.cuda.fills import BITS
from torch_ext.kernels.cuda.job import Lattice, Strides
from torch_ext.kernels.cuda.launch import THREADS, Kernel
from torch_ext.kernels.cuda.offsets import locate, point_offset, sample_pointers
from torch_ext.kernels.cuda.planner import Planner, steps_of
from torch_ext.kernels.cuda.rounding import store

TILE_ELEMENTS = 16 * THREADS
MAX_GROUPS = 2**15  # CUDA's second axis of programs ends at 65,535


class Channels(NamedTuple):
    tile_channels: int
    count: Any
    step: Any  # from one of a program's tiles to its next


def plan_repack(planner: Planner, image: Operand) -> tuple[Operand, Callable[[Tensor], Tensor]]:
    """The layout that the planner's tile needs `image` in, and what brings a tensor into it."""
    layout = planner.tile.layout(image)
    if layout is image:
        return image, lambda image: image
    copy = plan_copy(planner, image, layout)

    def repack(image: Tensor) -> Tensor:
        copy(image, packed := allocate(layout))
        return packed

    return layout, repack


def plan_copy(planner: Planner, source: Operand, target: Operand) -> Kernel:
    """`launch(source, target)`, which may also round float32 to a half type."""
    batch, channels, *sizes = source.shape
    width = planner.tile.channels
    lattice, programs = planner.lattice(batch, sizes, TILE_ELEMENTS // width)
    groups = min(-(-channels // width), MAX_GROUPS)
    count = planner.index(channels, planner.tile.vector)
    both = [source, target]
    if source.dtype == target.dtype:  # one kernel serves all types of a width
        both = [each._replace(dtype=BITS[each.dtype.itemsize]) for each in both]
    return planner.kernel(
        _copy,
        (programs, groups),
        [planner.pointer(each) for each in both],
        lattice,
        Channels(width, count, planner.index(groups)),
        *(planner.strides(each, steps_of(each)[2:]) for each in both),
    )


@triton.jit
def _copy(
    source: tl.tensor,
    target: tl.tensor,
    lattice: Lattice,
    channels: Channels,
    source_strides: Strides,
    target_strides: Strides,
) -> None:
    batch, position, live = locate(lattice)
    read = point_offset(source_strides, batch, position)
    written = point_offset(target_strides, batch, position)
    tile = tl.program_id(1).to(channels.count.dtype)
    while tile <= (channels.count - 1) // channels.tile_channels:
        channel = tile * channels.tile_channels + tl.arange(0, channels.tile_channels)[:, None]
        mask = (channel < channels.count) & live
        values = tl.load(sample_pointers(source, source_strides, channels, channel, read), mask)
        pointers = sample_pointers(target, target_strides, channels, channel, written)
        if source.dtype == target.dtype:
            tl.store(pointers, values, mask)
        else:
            store(pointers, values, mask)
        tile += channels.step
