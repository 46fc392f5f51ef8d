"""SciPy's interpolation on our kernels: at points, one axis at a time, or under a matrix."""

import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor

from torch_ext.call.spec import MAX_RANK
from torch_ext.functional import grid_sample, resample, spline_coefficients
from torch_ext.ndimage.arrays import AT_ONCE, Refused
from torch_ext.ndimage.edges import EDGES, MARGIN, Edge, Padding

MODES = {0: "nearest", 1: "linear", 3: "bspline"}


class Interpolation(NamedTuple):
    """Its methods take and give tensors of the working type."""

    order: int
    edge: Edge
    cval: Any
    prefilter: bool

    @property
    def keeps_pixels(self) -> bool:
        """Whether a sample at a whole coordinate is that pixel."""
        return self.order < 3 or self.prefilter

    def at_points(self, image: Tensor, coordinates: Tensor) -> Tensor:
        """For coordinates `(D, *points)`."""
        lines = coordinates.flatten(1)
        samples = self._sample(image[None, None], lines.shape[1], lambda part: lines[:, part])
        # Under the other modes SciPy gives `cval` for a NaN coordinate, as we do.
        if self.order and self.edge.is_padded and lines.sum().isnan():
            samples = samples.masked_fill(lines.isnan().any(0), math.nan)
        return samples.reshape(coordinates.shape[1:])

    def by_axes(self, image: Tensor, coordinates: Mapping[int, Tensor]) -> Tensor:
        """Each axis that is named has a line of coordinates of its own."""
        lengths = image.shape
        # The axes that shrink go first, and the last axis, which is the slowest, while it is small.
        for axis in sorted(coordinates, key=lambda a: (len(coordinates[a]) / lengths[a], -a)):
            image = along(image, axis, self._on_lines(coordinates[axis]))
        # Later axes have interpolated among the `cval` of earlier ones, and rounded it.
        for axis, line in coordinates.items() if self.edge.cuts_off else ():
            outside = self._folded(line, lengths[axis]).isnan().nonzero()[:, 0]
            if len(outside):
                image.index_fill_(axis, outside, self.cval)
        return image

    def _on_lines(self, line: Tensor) -> Callable[[Tensor], Tensor]:
        return lambda lines: self._sample(lines, len(line), lambda part: line[None, part])

    def under(self, image: Tensor, matrix: Tensor, offset: Tensor, size: Sequence[int]) -> Tensor:
        """For an image `(1, C, *spatial)`. The result is `(1, C, *size)`."""
        rank, fold = image.dim() - 2, self.edge.fold
        if rank != len(size) or not (fold is None or (self.order and self.edge == EDGES["mirror"])):

            def coordinates(part: slice) -> Tensor:
                flat = torch.arange(*part.indices(math.prod(size)), device=image.device)
                return _transformed(matrix, offset, torch.unravel_index(flat, size))

            return self._sample(image, math.prod(size), coordinates).unflatten(2, size)
        coefficients, margin = self._coefficients(image)
        whole = torch.cat([matrix, (offset + margin)[:, None]], 1)
        options: Any = {"order": "ij", "fill": self.cval}
        # Within the cut-off only a cubic's taps reach outside, and clamping is the quickest rule.
        padding = "border" if self.edge.cuts_off and self.order < 3 else self.edge.taps.padding_mode
        samples = resample(coefficients, whole, size, MODES[self.order], padding, **options)
        if self.edge.cuts_off:
            outside = _outside(matrix.detach(), offset.detach(), image.shape[2:], size)
            samples.masked_fill_(outside, self.cval)
        return samples

    def _sample(self, image: Tensor, count: int, coordinates: Callable[[slice], Tensor]) -> Tensor:
        """`(N, C, count)`, where `coordinates` gives `(D, points)` for some of the points."""
        (coefficients, margin), parts = self._coefficients(image), []
        options: Any = {"coords": "pixel", "order": "ij", "fill": self.cval}
        for first in range(0, count, AT_ONCE):
            lines = coordinates(slice(first, first + AT_ONCE)).double()
            places = [
                self._folded(x, n) + margin for x, n in zip(lines, image.shape[2:], strict=True)
            ]
            grid = torch.stack(places).T[None]
            parts.append(
                grid_sample(coefficients, grid, MODES[self.order], *self.edge.taps, **options)
            )
        return parts[0] if len(parts) == 1 else torch.cat(parts, 2)

    def _folded(self, x: Tensor, length: int) -> Tensor:
        if self.edge.cuts_off:
            x = x.masked_fill((x < 0) | (x > length - 1), math.nan)  # which gives the fill
        elif self.edge.fold and (self.order == 0 or self.edge == EDGES["wrap"]):
            x = self.edge.fold(x, length)
        return x if self.order else (x + 0.5).floor()

    def _coefficients(self, image: Tensor) -> tuple[Tensor, int]:
        """And the pixels that were added at each end of each axis."""
        if (rank := image.dim() - 2) > MAX_RANK:
            raise Refused(
                f"gridwarp interpolates along at most {MAX_RANK} axes at once, got {rank}; "
                "call it on each part of the input, or use SciPy"
            )
        if self.order < 3 or not self.prefilter:
            return image, 0
        margin = MARGIN * self.edge.is_padded
        if margin and self.edge.taps.padding_mode == "border":
            image = torch.nn.functional.pad(image, [margin] * 2 * rank, "replicate")
        elif margin:
            image = torch.nn.functional.pad(image, [margin] * 2 * rank, value=self.cval)
        return spline_coefficients(image, *self.edge.filter), margin


def filtered(image: Tensor, axes: Sequence[int], ends: Padding) -> Tensor:
    for axis in axes:
        image = along(image, axis, lambda lines: spline_coefficients(lines, *ends))
    return image


def along(image: Tensor, axis: int, function: Callable[[Tensor], Tensor]) -> Tensor:
    """Applies a function of lines `(N, C, length)` along one axis."""
    before, length, after = image.shape[:axis], image.shape[axis], image.shape[axis + 1 :]
    if math.prod(after) == 1:
        return function(image.reshape(1, -1, length)).reshape(*before, -1, *after)
    lines = function(image.reshape(math.prod(before), length, -1).transpose(1, 2))
    return lines.transpose(1, 2).reshape(*before, -1, *after)


def _transformed(matrix: Tensor, offset: Tensor, indices: Sequence[Tensor]) -> Tensor:
    """`(D, ...)`, added up in SciPy's order, which decides a point on the cut-off."""
    total = offset.view(-1, *[1] * indices[0].dim())
    for column, index in zip(matrix.T, indices, strict=True):
        total = total + column.view(-1, *[1] * index.dim()) * index
    return total


def _outside(matrix: Tensor, offset: Tensor, lengths: Sequence[int], size: Sequence[int]) -> Tensor:
    """The points beyond the outer centres. Those within are one interval of each row."""
    count = size[-1]
    lines = [torch.arange(n, dtype=matrix.dtype, device=matrix.device) for n in (*size[:-1], 1)]
    starts = _transformed(matrix, offset, torch.meshgrid(lines, indexing="ij")).flatten(1)
    first, last = torch.zeros_like(starts[0]), torch.full_like(starts[0], count - 1)
    for start, step, length in zip(starts, matrix[:, -1].tolist(), lengths, strict=True):
        if step == 0:
            last = last.where((start >= 0) & (start <= length - 1), -1)
            continue
        for bound, outward in ((0, -1), (length - 1, 1)):
            # The quotient may round to the wrong side of a whole number, so that one is tried.
            i = (bound - start).div_(step).clamp_(-1, count).round_()
            beyond = (i * step).add_(start).sub_(bound).mul_(outward).clamp_(min=0).sign_()
            if step * outward > 0:
                last = last.minimum(i - beyond)
            else:
                first = first.maximum(i + beyond)
    # Copying a window of this step for each row is far quicker than comparing every point.
    windows = (torch.arange(2 * count, device=matrix.device) < count).unfold(0, count, 1)
    before, up_to = (
        windows.index_select(0, (count - end.clamp(0, count)).long()) for end in (first, last + 1)
    )
    return up_to.logical_not_().logical_or_(before).view(*size)
