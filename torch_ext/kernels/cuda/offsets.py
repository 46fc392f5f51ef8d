"""From a program's number to its points and channels, and to where those lie in memory.

Tiles are `(channels, points)`. What belongs to a point has the shape `(1, points)`.
"""

# ruff: noqa: RUF005 (Triton cannot unpack into a tuple)

import triton.language as tl

from torch_ext.kernels.cuda.job import Divisor, Job, Lattice, Strides
from torch_ext.kernels.cuda.launch import device_function


@device_function
def locate(lattice: Lattice) -> tl.tuple:
    """The `points`: each one's batch entry, place on the point axes, and whether it exists."""
    start = tl.program_id(0).to(lattice.end.dtype) * lattice.tile_points
    flat = start + tl.arange(0, lattice.tile_points)[None, :]
    batch = quotient(start if lattice.one_entry else flat, lattice.per_batch)
    rest = flat - batch * lattice.per_batch.value
    live = (rest if lattice.one_entry else flat) < lattice.end
    return batch, unravel(rest, lattice.axes if lattice.rows == 1 else lattice.bands), live


@device_function
def locate_rows(lattice: Lattice) -> tl.tuple:
    """The `points` of each of a thread's rows."""
    batch, position, live = locate(lattice)
    if lattice.rows == 1:
        rows = ((batch, position, live),)
    else:
        axis: tl.constexpr = len(position) - 2
        rows = ()
        for row in tl.static_range(lattice.rows):
            line = position[axis] * lattice.rows + row
            exists = live & (line < lattice.axes[axis].value)
            rows += ((batch, position[:axis] + (line, position[axis + 1]), exists),)
    return rows


@device_function
def unravel(flat: tl.tensor, axes: tl.tuple) -> tl.tuple:
    """The place on each axis, where the last one runs fastest."""
    position = ()
    for axis in tl.static_range(len(axes) - 1, 0, -1):
        outer = quotient(flat, axes[axis])
        position = (flat - outer * axes[axis].value,) + position
        flat = outer
    return (flat,) + position


@device_function
def with_term(points: tl.tuple, term: tl.tensor) -> tl.tuple:
    """The points of one term of a sum, whose number is their place on one more axis."""
    batch, position, live = points
    return batch, position + (term,), live


@device_function
def channel_steps(job: Job) -> tl.tuple:
    """This program's first step through the channels, and the one after its last."""
    if job.steps is None:
        first, end = 0, 1
    else:
        first = tl.program_id(1) * job.steps_per_program
        end = tl.minimum(first + job.steps_per_program, job.steps)
    return first, end


@device_function
def tile_channels(job: Job, step: tl.tensor, tile: tl.constexpr) -> tl.tuple:
    """The channels of one tile of a step, `(channels, 1)`, and whether each exists."""
    first = (step * job.unroll + tile) * job.tile_channels
    channel = first + tl.arange(0, job.tile_channels)[:, None]
    return channel, channel < job.channels if job.tile_channels > 1 else tl.full((1, 1), 1, tl.int1)


@device_function
def image_offsets(
    taps: tl.tuple, strides: Strides, channel: tl.tensor, batch: tl.tensor
) -> tl.tuple:
    """What to add to an image's pointer before the taps' offsets, and what to add to those.

    Moving the pointer to the channel saves instructions, but keeps each tap's offset in two
    registers. A mode with more than two taps per axis cannot spare those.
    """
    start = channel * strides.channel
    if isinstance(batch, tl.tensor):
        offset = batch * strides.batch
    else:
        offset = batch[0] * strides.batch[0] + batch[1] * strides.batch[1]
    if len(taps[0]) > 2:
        start, offset = 0, start + offset
    return start, offset


@device_function
def sample_pointers(
    samples: tl.tensor, strides: Strides, job: Job, channel: tl.tensor, offset: tl.tensor
) -> tl.tensor:
    pointers = samples + channel * strides.channel + offset
    if job.tile_channels > 1 and isinstance(strides.channel, tl.tensor):
        # The channels are apart, so threads should lie along the points. The hint says only that:
        # these samples have no known alignment, so it cannot widen a load.
        pointers = tl.max_contiguous(pointers, (1, 2))
    return pointers


@device_function
def point_offset(strides: tl.tuple, batch: tl.tensor, position: tl.tuple) -> tl.tensor:
    offset = batch * strides.batch
    for axis in tl.static_range(len(position)):
        offset += position[axis] * strides.axes[axis]
    return offset


@device_function
def quotient(n: tl.tensor, divisor: Divisor) -> tl.tensor:
    return (tl.umulhi(n.to(divisor.magic.dtype) << 1, divisor.magic) >> divisor.shift).to(n.dtype)
