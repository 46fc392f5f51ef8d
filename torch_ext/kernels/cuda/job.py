"""The arguments that all kernels share, and how a plan derives them from its operands."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import torch

from torch_ext.call.spec import Operand, Spec, coordinate_dtype, extent
from torch_ext.kernels.cuda.launch import BUSY_PROGRAMS, Multiple, Pointer
from torch_ext.kernels.cuda.tiling import Tile, holds_vectors

NARROW_LIMIT = 2**31 - 2**16  # leaves room for a tile that hangs over the end


class Divisor(NamedTuple):
    """GPUs have no integer division: `n // value` is the top half of `2 * n * magic` >> `shift`."""

    value: Any
    magic: Any
    shift: Any


class Axis(NamedTuple):
    """One spatial axis of the image. A grid value g is at pixel `(g + bias) * scale + shift`."""

    padding: str
    derivative: int
    size: Any
    bias: Any
    scale: Any
    shift: Any
    last: Any  # size - 1, as a float
    mirror: Any  # where reflection turns, at the low end
    period: Any  # of reflection or circular padding
    frequency: Any  # 1 / period
    stretch: Any  # affine: pixels per step along each point axis, for a theta of 1


class Strides(NamedTuple):
    """Of an image or of samples. A batch of 1 has stride 0."""

    batch: Any
    channel: Any
    axes: tuple[Any, ...]


class GridStrides(NamedTuple):
    """Of a grid. For theta, `axes` holds the offset of each axis's column, then of the last."""

    batch: Any
    components: tuple[Any, ...]  # the offset of each image axis's component
    axes: tuple[Any, ...]


class Job(NamedTuple):
    """What a program needs to find its points and their taps."""

    source: str
    mode: str
    rank: int
    point_rank: int
    planes: int  # the turns of a loop over the first axis's taps, where unrolling would spill
    tile_channels: int
    tile_points: int
    unroll: int
    channels: Any
    steps: Any  # of `unroll` tiles of channels each; None is 1, which leaves no loop
    steps_per_program: Any
    end: Any  # of the points: those of one batch entry if affine, or else all
    per_batch: Divisor  # affine rounds it up to whole tiles, so that a program has one theta
    point_axes: tuple[Divisor, ...]
    axes: tuple[Axis, ...]
    grid: GridStrides


def scalar(value: float, dtype: torch.dtype) -> np.floating:
    """A run-time argument of float32 or float64."""
    return np.float64(value) if dtype == torch.float64 else np.float32(value)


class Planner:
    """Turns the operands of one call into kernel arguments.

    `images` are all the operands that taps index, and `grids` the grid and then its gradient.
    """

    def __init__(
        self,
        spec: Spec,
        tile: Tile,
        images: Sequence[Operand],
        grids: Sequence[Operand],
        samples: Operand,
    ) -> None:
        self.spec, self.tile, self.grid, self.samples = spec, tile, grids[0], samples
        self.sizes = images[0].shape[2:]
        self.real = coordinate_dtype(spec, samples.dtype, self.grid.dtype, self.sizes)
        self.affine = spec.source == "affine"

        batch, _, *points = samples.shape
        self.per_batch = math.prod(points)
        if self.affine:
            self.per_batch += -self.per_batch % tile.points
        self.point_tiles = _ceil_div(batch * self.per_batch, tile.points)

        self.flat = spec.source in ("normalized", "pixel") and all(
            _flat_stride(points, strides) is not None
            for strides in (samples.strides[2:], *(grid.strides[1:-1] for grid in grids))
        )
        reach = [_span(operand) for operand in (*images, *grids, samples)]
        reach += [batch * self.per_batch, samples.shape[1], 2 * max(self.sizes)]
        self.index = np.int32 if max(reach) < NARROW_LIMIT else np.int64

    def job(self, *, split_channels: bool) -> tuple[Job, tuple[int, int]]:
        """The job and its grid of programs. A sum over channels must not split them."""
        spec, tile = self.spec, self.tile
        batch, channels, *points = self.samples.shape
        steps = _ceil_div(channels, tile.channels) // tile.unroll
        groups = _ceil_div(BUSY_PROGRAMS, self.point_tiles) if split_channels else 1
        steps_per_program = _ceil_div(steps, groups)
        count = math.prod(points)
        job = Job(
            source=spec.source if spec.source in ("flow", "affine") else "grid",
            mode=spec.mode,
            rank=spec.rank,
            point_rank=1 if self.flat else len(points),
            planes=4 if spec.mode == "cubic" and spec.rank == 3 else 1,
            tile_channels=tile.channels,
            tile_points=tile.points,
            unroll=tile.unroll,
            channels=Multiple(self.index(channels), tile.vector),
            steps=None if steps == 1 and tile.channels == 1 else self.index(steps),
            steps_per_program=self.index(steps_per_program),
            end=self.index(count if self.affine else batch * count),
            per_batch=self._divisor(self.per_batch),
            point_axes=tuple(map(self._divisor, [count] if self.flat else points)),
            axes=tuple(map(self._axis, range(spec.rank))),
            grid=self.grid_strides(self.grid),
        )
        return job, (self.point_tiles, _ceil_div(steps, steps_per_program))

    def pointer(self, operand: Operand) -> Pointer:
        """The argument for an image or for samples."""
        vector = self.tile.vector
        return Pointer(operand.dtype, vector > 1 and holds_vectors(operand, vector))

    def image_strides(self, image: Operand) -> Strides:
        return self._strides(image, _steps(image)[2:])

    def sample_strides(self) -> Strides:
        return self._strides(self.samples, self._point_steps(_steps(self.samples)[2:]))

    def grid_strides(self, grid: Operand) -> GridStrides:
        batch, *steps, last = _steps(grid)
        components = [self.spec.component(axis) for axis in range(self.spec.rank)]
        if self.affine:
            offsets = [steps[0] * row for row in components]
            axes = [last * column for column in (*components, self.spec.rank)]
        else:
            offsets = [last * component for component in components]
            axes = self._point_steps(steps)
        index = self.index
        return GridStrides(index(batch), tuple(map(index, offsets)), tuple(map(index, axes)))

    def _point_steps(self, steps: Sequence[int]) -> list[int]:
        return [_flat_stride(self.samples.shape[2:], steps) or 0] if self.flat else list(steps)

    def _strides(self, operand: Operand, axes: Sequence[int]) -> Strides:
        batch, channel, *_ = _steps(operand)
        factor = self.tile.vector if self.pointer(operand).vectorized else 1
        # Triton lays threads along the axis that it knows to be contiguous.
        adjacent = self.tile.channels > 1 and channel == 1
        return Strides(
            Multiple(self.index(batch), factor),
            1 if adjacent else self.index(channel),
            tuple(Multiple(self.index(step), factor) for step in axes),
        )

    def _divisor(self, value: int) -> Divisor:
        unsigned, bits = (np.uint64, 64) if self.index is np.int64 else (np.uint32, 32)
        shift = (value - 1).bit_length()
        magic = _ceil_div(1 << (bits - 1 + shift), value)
        return Divisor(self.index(value), unsigned(magic), unsigned(shift))

    def _axis(self, axis: int) -> Axis:
        spec, size = self.spec, self.sizes[axis]
        padding, span = spec.padding[axis], extent(size, spec.align_corners)
        mirror = 0.0 if spec.align_corners else -0.5
        period = size if padding == "circular" else max(2 * span, 1)
        bias, scale, shift, stretch = 0.0, spec.pixels_per_unit(size, axis), 0.0, None
        if spec.source == "normalized":
            bias, shift = 1.0, mirror
        elif self.affine:
            scale, shift = span / 2, (size - 1) / 2
            spans = [max(extent(count, spec.align_corners), 1) for count in self.samples.shape[2:]]
            stretch = tuple(scalar(span / each, self.real) for each in spans)
        reals = (bias, scale, shift, size - 1, mirror, period, 1 / period)
        return Axis._make(
            (
                padding,
                spec.derivative[axis],
                self.index(size),
                *(scalar(value, self.real) for value in reals),
                stretch,
            )
        )


def _ceil_div(numerator: int, denominator: int) -> int:
    return -(-numerator // denominator)


def _steps(operand: Operand) -> list[int]:
    """The strides, with 0 for an axis of size 1, whose own may be anything."""
    return [step * (size > 1) for size, step in zip(operand.shape, operand.strides, strict=True)]


def _span(operand: Operand) -> int:
    return sum((size - 1) * step for size, step in zip(operand.shape, operand.strides, strict=True))


def _flat_stride(sizes: Sequence[int], strides: Sequence[int]) -> int | None:
    """The one stride that walks these axes in order, if there is one."""
    axes = [axis for axis, size in enumerate(sizes) if size > 1]
    step = strides[axes[-1]] if axes else 0
    flat = all(strides[axis] == step * math.prod(sizes[axis + 1 :]) for axis in axes)
    return step if flat else None
