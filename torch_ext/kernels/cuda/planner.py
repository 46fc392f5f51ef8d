"""Turns the operands of one call into kernels and their arguments."""

import math
from collections.abc import Sequence
from typing import Any

import torch

from torch_ext.call.modes import MODES
from torch_ext.call.sources import SOURCES
from torch_ext.call.spec import Operand, Spec, coordinate_dtype, extent
from torch_ext.kernels.cuda.job import Axis, Divisor, GridStrides, Job, Lattice, Strides
from torch_ext.kernels.cuda.launch import BUSY_PROGRAMS, Kernel, Number, Pointer, scalar
from torch_ext.kernels.cuda.like_torch import rule_for
from torch_ext.kernels.cuda.sources import source_of
from torch_ext.kernels.cuda.tiling import Tile, choose_tile, holds_vectors, tap_count

NARROW_LIMIT = 2**31 - 2**16  # for 32-bit offsets; leaves room for a tile that hangs over the end
MAX_UNROLLED_TAPS = 16
IDLE_SHARE = 32  # of `BUSY_PROGRAMS`, which leaves two programs for each processor of a large card
MANY_STEPS = 8  # below this, the launch that adds up the parts costs more than it saves
SPARSE_SHARE = 16  # two more passes move about 48 bytes per tap, and save 8 per element
SPARSE_MIN_ELEMENTS = 2**22  # below this, one more launch costs more than it saves


class Plan:
    """The kernels of one call. `reach` is the largest offset or count that they compute.

    With `like`, all that sizes decide is taken from that plan, so that a small problem runs on the
    compiled kernels of a large one.
    """

    def __init__(self, options: Any, device: torch.device, reach: int, like: "Plan | None") -> None:
        self.options, self.device = options, device
        self.kernels: list[Kernel] = []
        self.wide: bool = like.wide if like else reach >= NARROW_LIMIT

    @property
    def kinds(self) -> frozenset[Any]:
        return frozenset(kernel.binary.kind for kernel in self.kernels)

    def index(self, value: int, factor: int = 1) -> Number:
        return Number(value, torch.int64 if self.wide else torch.int32, factor)

    def kernel(self, function: Any, programs: tuple[int, int], *arguments: Any) -> Kernel:
        self.kernels.append(Kernel(function, programs, self.device, *arguments))
        return self.kernels[-1]

    def lattice(
        self,
        batch: int,
        points: Sequence[int],
        tile_points: int,
        one_entry: bool = False,
        rows: int = 1,
    ) -> tuple[Lattice, int]:
        """The lattice, and the number of programs that cover it."""
        axes, count, bands = tuple(map(self.divisor, points)), math.prod(points), None
        if rows > 1:
            groups = *points[:-2], _ceil_div(points[-2], rows), points[-1]
            bands, count = tuple(map(self.divisor, groups)), math.prod(groups)
        per_batch = count + (-count % tile_points if one_entry else 0)
        end = self.index(count if one_entry else batch * count)
        lattice = Lattice(one_entry, tile_points, end, self.divisor(per_batch), axes, rows, bands)
        return lattice, _ceil_div(batch * per_batch, tile_points)

    def divisor(self, value: int) -> Divisor:
        unsigned, bits = (torch.uint64, 64) if self.wide else (torch.uint32, 32)
        shift = (value - 1).bit_length()
        magic = _ceil_div(1 << (bits - 1 + shift), value)
        return Divisor(self.index(value), Number(magic, unsigned), Number(shift, unsigned))

    def plain_strides(self, steps: Sequence[int]) -> GridStrides:
        """For `point_offset`, from the strides of a tensor with one number per point."""
        return GridStrides(self.index(steps[0]), None, tuple(map(self.index, steps[1:])))


class Planner(Plan):
    """Plans kernels that sample. Taps index the `images`, and `grids` starts with the grid.

    `atomics` is the type that a scatter adds in.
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
        self.source, self.sizes = source_of(spec), self._sizes(images[0])
        self.one_entry = not SOURCES[spec.source].per_point
        self.block: Sequence[int] = spec.supersample
        self.tile: Tile = like.tile if like else self._tile(images[0], atomics)
        self.flat: bool = like.flat if like else self._is_flat(grids)
        real = coordinate_dtype(spec, samples.dtype, self.grid.dtype, self.sizes)
        self.real: torch.dtype = like.real if like else real
        self._is_twin = like is not None

        batch, channels, *points = samples.shape
        count = math.prod(points)
        count += -count % self.tile.points if self.one_entry else 0
        reach = [x.span for x in (*images, *map(self.tile.layout, images), *grids, samples)]
        reach += [batch * count, channels, *(2 * size for size in images[0].shape[2:])]
        super().__init__(spec, samples.device, max(reach), like)

        # Whether a program per tile of points would leave most of a card idle, for many steps.
        few_points = batch * count * IDLE_SHARE <= BUSY_PROGRAMS * self.tile.points
        many_steps = channels >= MANY_STEPS * self.tile.channels * self.tile.unroll
        self.starved: bool = like.starved if like else few_points and many_steps
        self.sparse: bool = like.sparse if like else self._is_sparse(images[0], atomics)

    def _sizes(self, image: Operand) -> Sequence[int]:
        return image.shape[2:]

    def _tile(self, image: Operand, atomics: torch.dtype | None) -> Tile:
        return choose_tile(self.spec, image, self.grid, self.samples, atomics=atomics)

    def _is_sparse(self, image: Operand, atomics: torch.dtype | None) -> bool:
        """Whether a scatter into a half type should visit its taps, and not its whole buffer."""
        if atomics != torch.float32 or image.dtype == atomics:
            return False
        elements, taps = (
            math.prod(image.shape),
            math.prod(self.samples.shape) * tap_count(self.spec),
        )
        return elements >= SPARSE_MIN_ELEMENTS and taps * SPARSE_SHARE <= elements

    def _is_flat(self, grids: Sequence[Operand]) -> bool:
        """Whether the point axes count as one."""
        return (
            self.tile.rows == 1
            and SOURCES[self.spec.source].any_points
            and all(
                _flat_stride(self.samples.shape[2:], strides) is not None
                for strides in (self.samples.strides[2:], *(grid.strides[1:-1] for grid in grids))
            )
        )

    def job(
        self,
        *,
        split_channels: bool,
        summed_axes: int = 0,
        fewest_steps: int = 1,
        pulls: bool = False,
    ) -> tuple[Job, tuple[int, int]]:
        """The job and its grid of programs. A sum over channels that splits them comes in parts.

        The last `summed_axes` of the points get no threads, since the kernel loops over them.
        """
        spec, tile = self.spec, self.tile
        batch, channels, *points = self.samples.shape
        points = [math.prod(points)] if self.flat else points[: len(points) - summed_axes]
        lattice, point_tiles = self.lattice(batch, points, tile.points, self.one_entry, tile.rows)
        steps = _ceil_div(channels, tile.channels) // tile.unroll
        # Two groups of channels make a small problem both split its steps and loop over them.
        groups = 2 if self._is_twin else _ceil_div(BUSY_PROGRAMS, point_tiles)
        shared = max(_ceil_div(steps, groups), fewest_steps)
        steps_per_program = shared if split_channels else steps
        job = Job(
            pixel=self.source.pixel,
            adjoint=self.source.adjoint,
            mode=spec.mode,
            torchs_rule=rule_for(spec, forward=pulls),
            rank=spec.rank,
            planes=len(MODES[spec.mode].taps) if tap_count(spec) > MAX_UNROLLED_TAPS else 1,
            tile_channels=tile.channels,
            tile_points=tile.points,
            unroll=tile.unroll,
            channels=self.index(channels, tile.vector),
            steps=None if steps == 1 and tile.channels == 1 else self.index(steps),
            steps_per_program=self.index(steps_per_program),
            lattice=lattice,
            block=tuple(map(self.divisor, self.block)) or None,
            axes=tuple(map(self._axis, range(spec.rank))),
            grid=self.grid_strides(self.grid),
        )
        return job, (point_tiles, _ceil_div(steps, steps_per_program))

    def pointer(self, operand: Operand) -> Pointer:
        """The argument for an image or for samples."""
        vector = self.tile.vector
        return Pointer(operand.dtype, vector > 1 and holds_vectors(operand, vector))

    def image_strides(self, image: Operand) -> Strides:
        return self.strides(image, steps_of(image)[2:])

    def sample_strides(self) -> Strides:
        return self.strides(self.samples, self._point_steps(steps_of(self.samples)[2:]))

    def grid_strides(self, grid: Operand) -> GridStrides:
        batch, *steps, last = steps_of(grid)
        offsets = self.source.layout(self.spec, self._point_steps(steps), last)
        return GridStrides(self.index(batch), *(tuple(map(self.index, each)) for each in offsets))

    def _point_steps(self, steps: Sequence[int]) -> list[int]:
        return [_flat_stride(self.samples.shape[2:], steps) or 0] if self.flat else list(steps)

    def strides(self, operand: Operand, axes: Sequence[int]) -> Strides:
        batch, channel, *_ = steps_of(operand)
        factor = self.tile.vector if self.pointer(operand).vectorized else 1
        # Triton lays threads along the axis that it knows to be contiguous.
        adjacent = self.tile.channels > 1 and channel == 1
        return Strides(
            self.index(batch, factor),
            1 if adjacent else self.index(channel),
            tuple(self.index(step, factor) for step in axes),
        )

    def _axis(self, axis: int) -> Axis:
        spec, size, padding = self.spec, self.sizes[axis], self.spec.padding[axis]
        mirror = 0.0 if spec.align_corners else -0.5
        period = size if padding == "circular" else max(2 * extent(size, spec.align_corners), 1)
        gain, terms = self.source.constants(spec, axis, size, self.samples.shape[2:])
        return Axis(
            padding,
            spec.derivative[axis],
            SOURCES[spec.source].ties_up,
            self.index(size),
            None if gain is None else scalar(gain, self.real),
            tuple(scalar(each, self.real) for each in terms) or None,
            *(scalar(each, self.real) for each in (size - 1, mirror, period, 1 / period)),
        )


def _ceil_div(numerator: int, denominator: int) -> int:
    return -(-numerator // denominator)


def steps_of(operand: Operand) -> list[int]:
    """The strides, with 0 for an axis of size 1, whose own may be anything."""
    return [step * (size > 1) for size, step in zip(operand.shape, operand.strides, strict=True)]


def _flat_stride(sizes: Sequence[int], strides: Sequence[int]) -> int | None:
    """The one stride that walks these axes in order, if there is one."""
    axes = [axis for axis, size in enumerate(sizes) if size > 1]
    step = strides[axes[-1]] if axes else 0
    flat = all(strides[axis] == step * math.prod(sizes[axis + 1 :]) for axis in axes)
    return step if flat else None
