"""What `RandomWarp` may draw, and one draw of it. Everything is in the order of the axes."""

from __future__ import annotations

import math
from collections.abc import Sequence
from numbers import Real
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from torch_ext.call.options import as_tuple, check_count, check_per_axis

# In 3-D, the two axes that turn about each axis.
PLANES = {2: [(0, 1)], 3: [(1, 2), (2, 0), (0, 1)]}


class Ranges(NamedTuple):
    rotate: tuple[float, ...]  # per plane
    scale: tuple[float, ...]
    shift: tuple[float, ...]
    flip: tuple[int, ...]
    elastic: tuple[float, ...]
    control_size: tuple[int, ...]
    spacing: tuple[float, ...]
    p: float


class Draw(NamedTuple):
    chosen: list[bool]  # whether each item is warped at all
    linear: Tensor  # `(N, D, D)`, from the result's pixels to the input's, about their centres
    shift: Tensor  # `(N, D)`, in the input's pixels, as is the displacement
    displacement: Tensor | None  # `(N, D, *control_size)`


def check_ranges(rank: int, given: Ranges) -> Ranges:
    scale = _numbers("scale", given.scale, 2, positive=True)
    if scale[0] > scale[1]:
        raise ValueError(f"scale must be (least, most), got {given.scale!r}")
    (p,) = _numbers("p", given.p, 1)
    if p > 1:
        raise ValueError(f"p must be from 0 to 1, got {given.p!r}")
    with_rank = f"with rank={rank},"  # the default of 2 surprises those who have volumes
    flip, spacing = as_tuple(given.flip), 1 if given.spacing is None else given.spacing
    return Ranges(
        _numbers(f"{with_rank} rotate", given.rotate, len(PLANES[rank])),
        scale,
        _numbers(f"{with_rank} shift", given.shift, rank),
        tuple(check_count(f"{with_rank} each axis in flip", x, 0, rank - 1) for x in flip),
        _numbers(f"{with_rank} elastic", given.elastic, rank),
        check_per_axis("control_size", given.control_size, rank, least=2),
        _numbers(f"{with_rank} spacing", spacing, rank, positive=True),
        p,
    )


def _numbers(name: str, value: Any, count: int, positive: bool = False) -> tuple[float, ...]:
    """One number for all, or `count` of them."""
    numbers = as_tuple(value.tolist() if isinstance(value, (np.ndarray, Tensor)) else value)
    if len(numbers) not in (1, count) or not all(isinstance(each, Real) for each in numbers):
        wanted = "a number" if count == 1 else f"a number, or {count} of them"
        raise TypeError(f"{name} must be {wanted}, got {value!r}")
    if not all(0 <= each < math.inf and (each or not positive) for each in numbers):
        least = "above" if positive else "at least"
        raise ValueError(f"{name} must be finite and {least} 0, got {value!r}")
    return tuple(map(float, numbers)) * (count // len(numbers))


def draw(ranges: Ranges, batch: int, generator: torch.Generator | None) -> Draw:
    """On the CPU unless the generator is elsewhere, so that a seed gives one draw on any device."""
    rank = len(ranges.shift)
    where: Any = {"generator": generator, "device": generator.device if generator else "cpu"}

    def uniform(count: int) -> Tensor:
        return torch.rand(batch, count, dtype=torch.float32, **where).cpu().double()

    def either_way(limits: Sequence[float]) -> Tensor:
        return (2 * uniform(len(limits)) - 1) * constant(limits)

    def constant(numbers: Sequence[float]) -> Tensor:
        return torch.tensor(numbers, dtype=torch.float64, device="cpu")

    chosen = (uniform(1)[:, 0] < ranges.p).tolist()
    zoom = ranges.scale[0] + (ranges.scale[1] - ranges.scale[0]) * uniform(1)
    flipped = (uniform(rank) < 0.5) * constant([axis in ranges.flip for axis in range(rank)])
    turn, spacing = _rotation(either_way(ranges.rotate).deg2rad(), rank), constant(ranges.spacing)
    linear = turn * spacing / spacing[:, None] * ((1 - 2 * flipped) / zoom)[:, None]
    shift, displacement = either_way(ranges.shift), None
    if any(ranges.elastic):
        noise = torch.randn(batch, rank, *ranges.control_size, dtype=torch.float32, **where)
        displacement = noise.cpu() * constant(ranges.elastic).view(rank, *[1] * rank)
    return Draw(chosen, linear, shift, displacement)


def _rotation(angles: Tensor, rank: int) -> Tensor:
    identity = total = torch.eye(rank, dtype=angles.dtype, device="cpu").expand(len(angles), -1, -1)
    for (a, b), angle in zip(PLANES[rank], angles.unbind(1), strict=True):
        turn = identity.clone()
        turn[:, a, a] = turn[:, b, b] = angle.cos()
        turn[:, a, b], turn[:, b, a] = -angle.sin(), angle.sin()
        total = turn @ total
    return total
