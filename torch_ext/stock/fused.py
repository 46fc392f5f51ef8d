"""The weighted sum, deformable attention, the correlation lookup and the prefilter, on a pull."""

import itertools
import math
from collections.abc import Sequence
from functools import reduce
from operator import add

import torch
from torch import Tensor

from torch_ext.call.spec import Spec, widened
from torch_ext.call.weighted import level_spec, levels_of
from torch_ext.kernels.reference.prefilter import reach, sharpen
from torch_ext.stock.form import Capabilities
from torch_ext.stock.primitives import (
    Size,
    as_number,
    concatenate,
    positions,
    product,
    stack_last,
    where,
    wrap,
)
from torch_ext.stock.sampling import pull
from torch_ext.stock.taps import fold_index

LONG_SUM = 2**12  # terms; onnxruntime adds them in a row, so its rounding grows with their number


def weigh(
    image: Tensor, grid: Tensor, weights: Tensor, spec: Spec, runtime: Capabilities
) -> Tensor:
    pixels = image.to(_real(image, runtime))
    grid, weights = grid.to(_real(grid, runtime)), weights.to(pixels.dtype)
    if runtime.guard and spec.has_finite_fill:
        # A weight of zero adds nothing, even from a NaN pixel. Sending its point to the fill is
        # cheaper than masking every channel of the samples.
        grid = where(weights.eq(0).unsqueeze(3), math.nan, grid)
    terms = pull(pixels, grid, (), spec, runtime) * weights.unsqueeze(1)
    if not spec.has_finite_fill:
        terms = where(weights.eq(0).unsqueeze(1), 0.0, terms)
    if runtime.has_float64 and isinstance(count := terms.shape[3], int) and count > LONG_SUM:
        terms = terms.to(torch.float64)
    return terms.sum(3).to(image.dtype)


def attend(
    value: Tensor,
    locations: Tensor,
    weights: Tensor,
    sizes: Sequence[Size],
    points: Sequence[int],
    runtime: Capabilities,
) -> Tensor:
    (batch, _, heads, channels), queries = value.shape, locations.shape[1]
    count, rank = sum(points), len(sizes) // len(points)
    rows, spec = batch * heads, level_spec(rank, "normalized")
    pixels = value.to(_real(value, runtime)).permute(0, 2, 3, 1)
    grid = locations.to(_real(locations, runtime)).transpose(1, 2) * 2.0 - 1.0
    grid = grid.reshape(rows, queries, count, rank)
    shares = weights.to(pixels.dtype).transpose(1, 2).reshape(rows, queries, count)

    parts, first_pixel, first_point = [], 0, 0
    for level in levels_of(sizes, points):
        length = product(level.sizes)
        image = pixels.narrow(3, first_pixel, length).reshape(rows, channels, *level.sizes)
        if level.points or not count:
            places, own = (each.narrow(2, first_point, level.points) for each in (grid, shares))
            parts.append(weigh(image, places, own, spec, runtime))
        first_pixel, first_point = first_pixel + length, first_point + level.points
    sums = reduce(add, parts).reshape(batch, heads, channels, queries)
    return sums.permute(0, 3, 1, 2).to(value.dtype)


def lookup(
    queries: Tensor,
    image: Tensor,
    centres: Tensor,
    radius: Sequence[int],
    spec: Spec,
    runtime: Capabilities,
) -> Tensor:
    """One row of the window at a time, so that only that row's samples are held."""
    *outer, last = radius
    pixels, queries = (each.to(_real(image, runtime)) for each in (image, queries))
    components = centres.to(_real(centres, runtime)).unsqueeze(1).unbind(-1)  # each (N, 1, Q)
    along = (positions(components[0], 2 * last + 1) - float(last)).reshape(2 * last + 1, 1)
    rows = []
    for shifts in itertools.product(*(range(-each, each + 1) for each in outer)):
        offsets = [*(along * 0.0 + float(shift) for shift in shifts), along]
        grid = stack_last(*(x + offsets[spec.component(i)] for i, x in enumerate(components)))
        samples = pull(pixels, grid, (), spec, runtime)
        rows.append((samples * queries.unsqueeze(2)).sum(1))
    return concatenate(rows[0], rows[1:], 1).to(image.dtype)


def prefilter(image: Tensor, spec: Spec, runtime: Capabilities) -> Tensor:
    lines = image.to(_real(image, runtime))
    for axis, padding in enumerate(spec.padding):
        size, margin = image.shape[2 + axis], reach(lines.dtype)
        index = positions(lines, size + 2 * margin) - float(margin)
        if padding == "constant":  # odd about the first pixel outside
            half = as_number(size, lines) + 1
            phase = wrap(index + 1.0, half * 2)
            index = where(phase.abs().eq(half), 1.0, phase.abs()).clamp(min=1.0) - 1.0
            sign = where(phase.abs().eq(half), 0.0, phase.clamp(-1.0, 1.0))
            extended = lines.index_select(2 + axis, index.to(torch.int64))
            extended = extended * sign.reshape(size + 2 * margin, *[1] * (spec.rank - 1 - axis))
        else:  # border acts as a mirror at the edge
            centred = padding == "reflection" and spec.align_corners
            index = fold_index(index, as_number(size, lines), padding == "circular", centred)
            extended = lines.index_select(2 + axis, index.to(torch.int64))
        lines = sharpen(extended, 2 + axis, size)
    return lines.to(image.dtype)


def _real(tensor: Tensor, runtime: Capabilities) -> torch.dtype:
    return widened(tensor.dtype) if runtime.has_float64 else torch.float32
