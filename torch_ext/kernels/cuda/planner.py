"""Turns the operands of one call into kernels and their arguments."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch

from torch_ext.call.modes import MODES
from torch_ext.call.sources import SOURCES
from torch_ext.call.spec import Operand, Spec, coordinate_dtype, extent
from torch_ext.kernels.cuda.job import Axis, Divisor, GridStrides, Job, Strides
from torch_ext.kernels.cuda.launch import BUSY_PROGRAMS, Kernel, Multiple, Pointer, scalar
from torch_ext.kernels.cuda.sources import source_of
from torch_ext.kernels.cuda.tiling import Tile, choose_tile, holds_vectors, tap_count

NARROW_LIMIT = 2**31 - 2**16  # for 32-bit offsets; leaves room for a tile that hangs over the end
MAX_UNROLLED_TAPS = 16


class Planner:
    """`images` are the operands that taps index, and `grids` the grid and then its gradient.

    `atomics` is the type that a scatter adds in. With `like`, all that sizes decide is taken from
    that planner, so that a small problem runs on the compiled kernels of a large one.
    """

    def __init__(
        self,
        spec: Spec,
        images: Sequence[Operand],
        grids: Sequence[Operand],
        samples: Operand,
        atomics: torch.dtype | None,
        like: "Planner | None",
    ) -> None:
        self.spec, self.grid, self.samples = spec, grids[0], samples
        self.source, self.sizes = source_of(spec), images[0].shape[2:]
        self.one_entry = not SOURCES[spec.source].per_point
        self.kernels: list[Kernel] = []
        self.tile: Tile = (
            like.tile if like else choose_tile(spec, images[0], self.grid, samples, atomics=atomics)
        )

        batch, channels, *points = samples.shape
        self.per_batch = math.prod(points)
        if self.one_entry:
            self.per_batch += -self.per_batch % self.tile.points
        self.point_tiles = _ceil_div(batch * self.per_batch, self.tile.points)

        flat = SOURCES[spec.source].any_points and all(
            _flat_stride(points, strides) is not None
            for strides in (samples.strides[2:], *(grid.strides[1:-1] for grid in grids))
        )
        reach = [_span(operand) for operand in (*map(self.tile.layout, images), *grids, samples)]
        reach += [batch * self.per_batch, channels, 2 * max(self.sizes)]
        index = np.int32 if max(reach) < NARROW_LIMIT else np.int64
        real = coordinate_dtype(spec, samples.dtype, self.grid.dtype, self.sizes)
        self.flat: bool = like.flat if like else flat  # whether the point axes count as one
        self.index: Any = like.index if like else index
        self.real: torch.dtype = like.real if like else real
        # Two groups of channels make a small problem both split its steps and loop over them.
        self._channel_groups = 2 if like else _ceil_div(BUSY_PROGRAMS, self.point_tiles)

    def kernel(self, function: Any, programs: tuple[int, int], *arguments: Any) -> Kernel:
        self.kernels.append(Kernel(function, programs, self.samples.device, *arguments))
        return self.kernels[-1]

    def job(self, *, split_channels: bool) -> tuple[Job, tuple[int, int]]:
        """The job and its grid of programs. A sum over channels must not split them."""
        spec, tile = self.spec, self.tile
        batch, channels, *points = self.samples.shape
        steps = _ceil_div(channels, tile.channels) // tile.unroll
        steps_per_program = _ceil_div(steps, self._channel_groups) if split_channels else steps
        count = math.prod(points)
        job = Job(
            pixel=self.source.pixel,
            adjoint=self.source.adjoint,
            one_entry=self.one_entry,
            mode=spec.mode,
            rank=spec.rank,
            point_rank=1 if self.flat else len(points),
            planes=len(MODES[spec.mode].taps) if tap_count(spec) > MAX_UNROLLED_TAPS else 1,
            tile_channels=tile.channels,
            tile_points=tile.points,
            unroll=tile.unroll,
            channels=Multiple(self.index(channels), tile.vector),
            steps=None if steps == 1 and tile.channels == 1 else self.index(steps),
            steps_per_program=self.index(steps_per_program),
            end=self.index(count if self.one_entry else batch * count),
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
        offsets = self.source.layout(self.spec, self._point_steps(steps), last)
        return GridStrides(self.index(batch), *(tuple(map(self.index, each)) for each in offsets))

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
        spec, size, padding = self.spec, self.sizes[axis], self.spec.padding[axis]
        mirror = 0.0 if spec.align_corners else -0.5
        period = size if padding == "circular" else max(2 * extent(size, spec.align_corners), 1)
        gain, terms = self.source.constants(spec, axis, size, self.samples.shape[2:])
        return Axis(
            padding,
            spec.derivative[axis],
            self.index(size),
            None if gain is None else scalar(gain, self.real),
            tuple(scalar(each, self.real) for each in terms) or None,
            *(scalar(each, self.real) for each in (size - 1, mirror, period, 1 / period)),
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
