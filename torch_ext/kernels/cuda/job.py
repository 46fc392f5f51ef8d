"""The arguments that all kernels share. `planner.py` derives them from a call's operands."""

from typing import Any, NamedTuple


class Divisor(NamedTuple):
    """GPUs have no integer division: `n // value` is the top half of `2 * n * magic` >> `shift`."""

    value: Any
    magic: Any
    shift: Any


class Axis(NamedTuple):
    """One spatial axis of the image."""

    padding: str
    derivative: int
    ties_up: bool  # or else "nearest" takes the even pixel
    size: Any
    gain: Any  # pixels per unit of what the slopes are taken by; None is 1
    terms: Any  # the source's own constants
    last: Any  # size - 1, in the float type of coordinates
    mirror: Any  # where reflection turns, at the low end
    period: Any  # of reflection or circular padding
    frequency: Any  # 1 / period


class Strides(NamedTuple):
    """Of an image or of samples. A batch of 1 has stride 0."""

    batch: Any  # for the value of an attention, a pair: per batch entry and per head
    channel: Any
    axes: tuple[Any, ...]


class GridStrides(NamedTuple):
    """Of a source's operand or its gradient. The source's `layout` gives the two tuples."""

    batch: Any
    components: Any
    axes: tuple[Any, ...]


class Lattice(NamedTuple):
    """What a program needs to find its points."""

    one_entry: bool  # whether each program keeps to one batch entry, and so to one matrix
    tile_points: int
    end: Any  # the number of points: in a batch entry under `one_entry`, or else in all
    per_batch: Divisor  # points in a batch entry, which `one_entry` rounds up to whole tiles
    axes: tuple[Divisor, ...]
    rows: int  # the points, one below another, that each thread takes; `end` counts them as one
    bands: Any  # `axes` with those groups counted on the last axis but one, or None for one row


class Job(NamedTuple):
    """What a program needs to find its points, their taps and its channels."""

    pixel: Any  # the source's two device functions
    adjoint: Any
    mode: str
    torchs_rule: str | None  # see `like_torch.py`
    rank: int
    planes: int  # the turns of a loop over the first axis's taps, where unrolling would spill
    tile_channels: int
    tile_points: int
    unroll: int
    channels: Any
    steps: Any  # each covers `unroll` tiles of channels; None is 1, which leaves no loop
    steps_per_program: Any
    lattice: Lattice
    block: Any  # a `Divisor` per axis of a pixel's supersamples or of a window, or None
    axes: tuple[Axis, ...]
    grid: GridStrides
