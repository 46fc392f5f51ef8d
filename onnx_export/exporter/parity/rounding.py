"""What a hair's change to a step's operands can make of its result.

Each function for a sampler takes torch's result and the op's arguments, and returns the test that
another runtime's result must pass.
"""

from collections.abc import Callable, Iterator, Sequence
from functools import cache, reduce
from itertools import product
from operator import or_
from typing import Any

import torch
from torch import Tensor

from torch_ext.call.modes import MODES
from torch_ext.call.sources import SOURCES
from torch_ext.call.spec import Spec, decode, widened
from torch_ext.call.weighted import level_spec
from torch_ext.stock.form import ANY_OPSET
from torch_ext.stock.sampling import ballots

HAIR = 2.0**-17  # 64 roundings in float32, relative to the size of a coordinate or a value

Test = Callable[[Tensor], bool]
ours = torch.ops.gridwarp


def of_pull(own: Tensor, image: Tensor, grid: Tensor, points: Sequence[int], text: str) -> Test:
    spec = decode(text)
    mode = MODES[spec.mode]
    picks = mode.votes or (mode.rounds and not spec.supersample)
    # An integer that was rounded is judged by the sum that it was rounded from.
    rounded = not (picks or image.is_floating_point())
    pixels = image.float() if rounded else image
    grids = [grid, *_moved(grid, slack(grid, image.shape[2:], spec, points), spec)]
    nearby = [ours.pull(pixels, each, points, text) for each in grids]
    if not rounded:
        nearby.append(own)  # torch's own sampler has other ideas of NaN
    room = margin(nearby[0])

    def comparable(labels: Tensor) -> Tensor:
        return labels if labels.is_floating_point() else labels.long()

    @cache
    def votes() -> tuple[Tensor, Tensor]:
        return ballots(comparable(image), grid.to(widened(grid.dtype)), points, spec, ANY_OPSET)

    def weight_of(label: Tensor) -> Tensor:
        labels, weights = votes()
        return torch.where(labels == comparable(label)[..., None], weights, 0).sum(
            -1
        ) / weights.sum(-1)

    def is_explained(theirs: Tensor) -> bool:
        if picks:
            found = reduce(or_, (between(theirs, each, each, room) for each in nearby))
            if mode.votes and not found.all():  # a tie that no move breaks, but rounding does
                found |= weight_of(theirs) >= weight_of(own) - _blur(image.shape[2:])
            return bool(found.all())
        low, high = _envelope(nearby, spec)
        if rounded:
            limits = torch.iinfo(image.dtype)
            low, high = (x.round().clamp(limits.min, limits.max) for x in (low - room, high + room))
            return bool(between(theirs.float(), low, high, 0).all())
        return _is_within(theirs, own, low, high)

    return is_explained


def of_weigh(own: Tensor, image: Tensor, grid: Tensor, weights: Tensor, text: str) -> Test:
    spec, pixels = decode(text), image.to(widened(image.dtype))
    grids = [grid, *_moved(grid, slack(grid, image.shape[2:], spec), spec)]
    terms = [ours.pull(pixels, each, grid.shape[1:-1], text) * weights[:, None] for each in grids]
    low, high = (each.where(weights[:, None] != 0, 0).sum(-1) for each in _envelope(terms, spec))
    return lambda theirs: _is_within(theirs, own, low, high)


def of_attend(
    own: Tensor,
    value: Tensor,
    locations: Tensor,
    weights: Tensor,
    sizes: Sequence[int],
    points: Sequence[int],
) -> Test:
    spec = level_spec(locations.shape[-1], "normalized")
    grids = _moved(locations, slack(locations, sizes, spec), spec)
    changes = [(ours.attend(value, each, weights, sizes, points) - own).abs() for each in grids]
    # The changes of a query's points may cancel, so a typical change is allowed everywhere.
    reach = reduce(torch.fmax, changes)
    reach = reach + reach.nanmedian() if reach.numel() else reach
    return lambda theirs: _is_within(theirs, own, own - reach, own + reach)


def of_lookup(
    own: Tensor, queries: Tensor, image: Tensor, centres: Tensor, radius: Sequence[int], text: str
) -> Test:
    spec = decode(text)
    grids = _moved(centres, slack(centres, image.shape[2:], spec), spec)
    nearby = [ours.lookup(queries, image, each, radius, text) for each in grids]
    return lambda theirs: _is_within(theirs, own, *_envelope([own, *nearby], spec))


def slack(grid: Tensor, sizes: Sequence[int], spec: Spec, points: Sequence[int] = ()) -> Tensor:
    """How far rounding may have moved each entry of a grid, a flow or a matrix's last column."""
    size, hair = grid.to(widened(grid.dtype)).abs().nan_to_num(0, 0), _hair(grid.dtype)
    floor = HAIR if spec.source in ("normalized", "affine") else _blur(sizes)
    if SOURCES[spec.source].per_point:
        return hair * size + floor
    if spec.source != "affine":  # a matrix multiplies the points' indices
        size = size * size.new_tensor([*(points[spec.component(i)] for i in range(spec.rank)), 1])
    rows = size.sum(-1, keepdim=True)
    shift = hair * rows + floor * (rows[:, -1:] if spec.source == "homography" else 1)
    return torch.nn.functional.pad(shift, (spec.rank, 0))


def margin(values: Tensor) -> Any:
    """How far rounding may have moved the values themselves."""
    if not values.is_floating_point() or not values.numel():
        return 0
    size = values.float().abs().nan_to_num(0, 0)
    return 8 * _hair(values.dtype) * (size + size.median())


def between(x: Tensor, low: Tensor, high: Tensor, room: Any) -> Tensor:
    if not x.is_floating_point():
        return x == low
    return ((x >= low - room) & (x <= high + room)) | (x.isnan() & low.isnan())


def _hair(dtype: torch.dtype) -> float:
    return max(HAIR, 2 * torch.finfo(dtype).eps)


def _blur(sizes: Sequence[int]) -> float:
    """A hair of a normalized coordinate, in pixels."""
    return HAIR * max(sizes) / 2


def _moved(grid: Tensor, by: Tensor, spec: Spec) -> Iterator[Tensor]:
    """The grid with all its points moved along each diagonal."""
    for signs in product((-1, 1), repeat=spec.rank):
        direction = by.new_tensor([*signs, 0] if spec.source == "homography" else signs)
        yield grid + by * (direction if SOURCES[spec.source].per_point else direction[:, None])


def _envelope(nearby: Sequence[Tensor], spec: Spec) -> tuple[Tensor, Tensor]:
    """The range of samples from the unmoved grid, which come first, and from the moved ones."""
    low, high = reduce(torch.fmin, nearby), reduce(torch.fmax, nearby)
    if MODES[spec.mode].rounds:
        return low, high
    # Beside a peak at a pixel's centre, every move leads down, though a smaller one would lead up.
    return low.fmin(2 * nearby[0] - high), high.fmax(2 * nearby[0] - low)


def _is_within(theirs: Tensor, own: Tensor, low: Tensor, high: Tensor) -> bool:
    return bool((between(theirs, low, high, margin(own)) | between(theirs, own, own, 0)).all())
