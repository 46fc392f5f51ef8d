"""SciPy's modes: where a coordinate outside goes, what its taps read, and the prefilter's ends."""

from collections.abc import Callable
from typing import NamedTuple

import torch
from torch import Tensor

MARGIN = 12  # pixels, by which SciPy pads before it filters under two of its modes


class Padding(NamedTuple):
    padding_mode: str
    align_corners: bool


class Edge(NamedTuple):
    taps: Padding
    filter: Padding
    fold: Callable[[Tensor, int], Tensor] | None = None  # a coordinate, on an axis of that length
    is_padded: bool = False
    cuts_off: bool = False  # whether all beyond the outer centres is `cval`


# The taps would fold alike. These two say to which side a tie falls at order 0.
def _mirror(x: Tensor, length: int) -> Tensor:
    period = max(2 * length - 2, 1)
    phase = x.abs().fmod(period)
    return torch.where(
        torch.where(x < 0, phase > length - 1, phase >= length), period - phase, phase
    )


def _reflect(x: Tensor, length: int) -> Tensor:
    phase = x.remainder(2 * length)
    return torch.where(phase >= length, 2 * length - 1 - phase, phase)


def _wrap(x: Tensor, length: int) -> Tensor:
    """The first pixel and the last coincide."""
    period = max(length - 1, 1)
    return torch.where(x < 0, x.fmod(period) + period, torch.where(x > period, x.fmod(period), x))


_CENTRES, _EDGES = Padding("reflection", True), Padding("reflection", False)
_CIRCLE = Padding("circular", False)
EDGES = {
    "constant": Edge(_CENTRES, _CENTRES, cuts_off=True),
    "grid-constant": Edge(Padding("constant", False), _CENTRES, is_padded=True),
    "nearest": Edge(Padding("border", False), _EDGES, is_padded=True),
    "mirror": Edge(_CENTRES, _CENTRES, _mirror),
    "reflect": Edge(_EDGES, _EDGES, _reflect),
    "grid-mirror": Edge(_EDGES, _EDGES, _reflect),
    "wrap": Edge(_CENTRES, _CENTRES, _wrap),
    "grid-wrap": Edge(_CIRCLE, _CIRCLE),
}
