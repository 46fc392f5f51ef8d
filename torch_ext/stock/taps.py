"""From a pixel coordinate to its taps along one axis, without masks.

An axis with constant padding is read from an image framed with one pixel of the fill, so a tap
outside is clamped like any other.
"""

import math
from collections.abc import Sequence
from functools import reduce
from operator import mul
from typing import NamedTuple

import torch
from torch import Tensor

from torch_ext.call.modes import MODES
from torch_ext.call.spec import Spec, extent
from torch_ext.stock.form import Capabilities
from torch_ext.stock.primitives import (
    Number,
    Size,
    as_number,
    at_least_one,
    clamp,
    nearest_pixel,
    where,
    wrap,
)

REACH = 3.0  # this many pixels outside, no tap is inside


class Tap(NamedTuple):
    pixel: Tensor  # int64, within the framed axis
    weight: Tensor | None  # None for nearest


class Axis(NamedTuple):
    size: Size  # with its frame
    framed: bool
    taps: list[Tap]
    lost: Tensor | None  # where the coordinate gives the fill; None without the guard


def axis_taps(x: Tensor, size: Size, axis: int, spec: Spec, runtime: Capabilities) -> Axis:
    padding, order, unfolded = spec.padding[axis], spec.derivative[axis], x
    length = as_number(size, x)
    last = length - 1
    mode = MODES[spec.mode]
    folds_taps = mode.folds_taps or (mode.rounds and runtime.rounds_before_reflecting)

    low: Number = -REACH
    high = last + REACH
    if padding == "circular" or (padding == "reflection" and folds_taps):
        # An even period keeps the side that a tie rounds to.
        high = length * 2 if padding == "circular" else _period(length, spec.align_corners)
        x, low = wrap(x, high), -high
    elif padding != "constant" and not folds_taps:
        x = _reflect(x, length, spec.align_corners) if padding == "reflection" else x
        low, high = 0.0, last

    lost = x.isnan() if runtime.guard else None
    x = clamp(x if lost is None else where(lost, 0.0, x), low, high)

    first = nearest_pixel(x, spec) if mode.rounds else x.floor()
    fraction = None if mode.rounds else x - first
    taps = []
    for offset, polynomial in mode.taps.items():
        if padding == "constant":
            pixel = clamp(first + (offset + 1), 0.0, length + 1)
        elif padding == "circular" or (padding == "reflection" and folds_taps):
            pixel = fold_index(first + offset, length, padding == "circular", spec.align_corners)
        else:
            pixel = clamp(first + offset, 0.0, last) if folds_taps or offset else first
        weight = None if fraction is None else _evaluate(polynomial, fraction)
        if order:
            weight = _differentiated(
                polynomial, order, x - first, _rate(unfolded, x, length, axis, spec)
            )
        taps.append(Tap(pixel.to(torch.int64), weight))
    framed = padding == "constant"
    return Axis(size + 2 if framed else size, framed, taps, lost)


def _rate(unfolded: Tensor, folded: Tensor, length: Number, axis: int, spec: Spec) -> Number:
    """How far the folded coordinate moves when the grid's component grows by 1."""
    rate = extent(length, spec.align_corners) / 2 if spec.source == "normalized" else 1.0
    if MODES[spec.mode].folds_taps or spec.padding[axis] in ("constant", "circular"):
        return rate
    moving = (~(folded.eq(0) | (folded - (length - 1)).eq(0))).to(folded.dtype) * rate
    if spec.padding[axis] == "border":
        return moving
    phase = wrap(
        unfolded + (0.0 if spec.align_corners else 0.5), _period(length, spec.align_corners)
    )
    return where(phase.eq(phase.abs()), moving, -moving)


def _differentiated(polynomial: Sequence[float], order: int, t: Tensor, rate: Number) -> Tensor:
    terms = [float(x * math.perm(power, order)) for power, x in enumerate(polynomial)][order:]
    return reduce(mul, [rate] * order, _evaluate([*terms, 0.0, 0.0][: max(len(terms), 2)], t))


def fold_index(index: Tensor, length: Number, circular: bool, align_corners: bool) -> Tensor:
    """A whole number, brought into the image by circular padding or else by reflection."""
    if circular:
        return index - ((index + 0.5) / length).floor() * length
    return _reflect(index, length, align_corners)


def _period(length: Number, align_corners: bool) -> Number:
    return at_least_one(extent(length, align_corners) * 2)


def _reflect(x: Tensor, length: Number, align_corners: bool) -> Tensor:
    if align_corners:
        return wrap(x, _period(length, align_corners)).abs()
    return wrap(x + 0.5, _period(length, align_corners)).abs() - 0.5


def _evaluate(polynomial: Sequence[float], t: Tensor) -> Tensor:
    constant, *higher = polynomial
    factor = _evaluate(higher, t) if len(higher) > 1 else higher[0]
    return t * factor + constant if constant else t * factor
