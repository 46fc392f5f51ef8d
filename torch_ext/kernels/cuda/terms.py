"""Where the terms of a weighted sum lie: in one image, or in the levels of an attention.

A point is a query and one of its K terms. `sums` are `(N, C, *queries)`, `weights`
`(N, *queries, K)` and the grid `(N, *queries, K, D)`.
"""

import math
from collections.abc import Sequence
from typing import Any

import torch
import triton.language as tl

from torch_ext.call.spec import Operand, Spec
from torch_ext.call.weighted import Level, level_spec
from torch_ext.kernels.cuda.buffers import repeated
from torch_ext.kernels.cuda.job import Axis, Job, Strides
from torch_ext.kernels.cuda.launch import device_function
from torch_ext.kernels.cuda.planner import Planner, steps_of
from torch_ext.kernels.cuda.push import first_dtype
from torch_ext.kernels.cuda.sources.grid import load_component
from torch_ext.kernels.cuda.taps import sample_taps, taps_at
from torch_ext.kernels.cuda.tiling import Tile, choose_tile

MAX_PLAIN_TERMS = 128  # a plain float32 sum of more may be off by 1e-5


class TermPlanner(Planner):
    """Its samples are the sums, repeated for each term. `others` count for the size of offsets."""

    levels: tuple[Any, ...] | None = None

    def __init__(
        self,
        spec: Spec,
        image: Operand | None,
        sums: Operand,
        grid: Operand,
        others: Sequence[Operand | None],
        like: Planner | None,
        image_grad: Operand | None = None,
        deterministic: bool = False,
    ) -> None:
        images = [each for each in (image, image_grad) if each]
        packed = sums._replace(shape=(math.prod(sums.shape),), strides=(1,))  # if they are repacked
        grids = [grid, packed, *(each for each in others if each)]
        atomics = first_dtype(image_grad, deterministic) if image_grad else None
        self.terms, self.deterministic = grid.shape[-2], deterministic
        long = self.terms > MAX_PLAIN_TERMS
        self.compensates: bool = like.compensates if isinstance(like, TermPlanner) else long
        super().__init__(spec, images, grids, self._per_term(sums), atomics, like)

    def sum_strides(self, sums: Operand) -> Strides:
        each = self._per_term(sums)
        return self.strides(each, steps_of(each)[2:])

    def _per_term(self, sums: Operand) -> Operand:
        return repeated(sums, len(sums.shape), self.terms)

    def _tile(self, image: Operand, atomics: torch.dtype | None) -> Tile:
        batch, channels, *points = self.samples.shape
        listed = self.samples._replace(shape=(batch, channels, math.prod(points)))
        return choose_tile(self.spec, image, self.grid, listed, atomics=atomics)

    def _is_sparse(self, image: Operand, atomics: torch.dtype | None) -> bool:
        return False

    def _is_flat(self, grids: Sequence[Operand]) -> bool:
        return False


class LevelPlanner(TermPlanner):
    """For an attention. Its image is `(N, C, S, heads)`, and its queries are `(Q, heads)`."""

    def __init__(self, levels: Sequence[Level], *arguments: Any) -> None:
        by_axis = zip(*(level.sizes for level in levels), strict=True)
        self._largest = list(map(max, by_axis))
        super().__init__(level_spec(len(self._largest)), *arguments)
        self.options = levels
        rows, term, start = [], 0, 0
        for sizes, points in levels:
            if points:
                rows.append(tuple(map(self.index, (term, start, *sizes))))
            term, start = term + points, start + math.prod(sizes)
        self.levels = tuple(rows)

    def image_strides(self, image: Operand) -> Strides:
        batch, channel, (pixel, head) = super().image_strides(image)
        return Strides((batch, head), channel, (pixel,) * self.spec.rank)

    def _sizes(self, image: Operand) -> Sequence[int]:
        return self._largest


@device_function
def term_taps(
    grid: tl.tensor, job: Job, levels: tl.tuple, points: tl.tuple, dtype: tl.constexpr
) -> tl.tuple:
    """What `sample_taps` gives, and the points' entry in the image: with levels, their head too."""
    if levels is None:
        taps, kept = sample_taps(grid, job, points, dtype)
        entry = points[0]
    else:
        taps, kept = _level_taps(grid, job, levels, points, dtype)
        entry = (points[0], points[1][1])
    return taps, kept, entry


@device_function
def _level_taps(
    locations: tl.tensor, job: Job, levels: tl.tuple, points: tl.tuple, dtype: tl.constexpr
) -> tl.tuple:
    """Taps whose pixels, one from each axis, add up to a place along S."""
    _, position, kept = points
    taps, pitch = (), 1
    for axis in tl.static_range(job.rank - 1, -1, -1):
        x = load_component(locations, job, axis, points)
        size = _of_level(levels, position[2], 2 + axis)
        length = size.to(x.dtype)
        along, reaches = taps_at(
            x * length - 0.5,
            # Triton lets a call take a tuple that holds a string, but no variable.
            Axis("constant", 0, False, size, length, None, length - 1, None, None, None),
            job.mode,
            dtype,
        )
        start = _of_level(levels, position[2], 1) if axis == 0 else 0
        placed = ()
        for k in tl.static_range(len(along)):
            pixel, inside, weight, slope = along[k]
            placed += ((start + pixel * pitch, inside, weight, slope),)
        taps = (placed,) + taps  # noqa: RUF005 (Triton cannot unpack into a tuple)
        pitch *= size
        kept &= reaches
    return taps, kept


@device_function
def _of_level(levels: tl.tuple, term: tl.tensor, field: tl.constexpr) -> tl.tensor:
    """A field of each term's level, which holds its first term, its first pixel and its sizes."""
    chosen = levels[0][field]
    for i in tl.static_range(1, len(levels)):
        chosen = tl.where(term >= levels[i][0], levels[i][field], chosen)
    return chosen
