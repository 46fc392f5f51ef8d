"""Cuts RoIAlign into pieces of bounded size, each with boxes of one image and of like width."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from torch_ext.call.spec import pixel_spec
from torch_ext.recipes import bins
from torch_ext.recipes.bins import Pooling, Taps

PIECE = 2**20  # taps, unless the image has more pixels
TAPS_PER_PIXEL = 2  # a piece costs as much as this many taps for each pixel of its image


class Piece(NamedTuple):
    rows: Tensor  # of the boxes, in order
    widths: Sequence[int]  # a bin's taps along each axis
    part: slice  # of those along the first, since one box may have more taps than a piece

    def rows_of(self, tensor: Tensor) -> Tensor:
        """Without a copy if they are adjacent, as those of boxes in a list are."""
        first, last = self.rows[0].item(), self.rows[-1].item()
        if last - first < len(self.rows):
            return tensor.narrow(0, int(first), len(self.rows))
        return tensor.index_select(0, self.rows)


class Plan:
    """For an input of that `shape`. It reads the boxes, and so waits for their device."""

    def __init__(self, shape: Sequence[int], boxes: Tensor, pooling: Pooling) -> None:
        self._sizes, self._pooling = sizes, _ = shape[2:], pooling
        self._starts, self._steps = bins.lay_bins(boxes[:, 1:], pooling)
        self.spec = pixel_spec("linear" if pooling.ratio else "nearest", len(sizes))
        widths = [
            [pooling.ratio] * len(boxes) if pooling.ratio else bins.adaptive_width(step, n).tolist()
            for step, n in zip(self._steps.unbind(1), sizes, strict=True)
        ]
        pixels, count = math.prod(sizes), math.prod(pooling.bins)
        budget, entries = max(PIECE, pixels), boxes[:, 0].detach().long().tolist()

        self.pieces: dict[int, list[Piece]] = {}  # by their image
        for entry, width, members in _groups(entries, widths, TAPS_PER_PIXEL * pixels // count):
            taps = count * math.prod(width)
            length = max(width[0] * budget // taps, 1)
            self.pieces.setdefault(entry, []).extend(
                Piece(rows, width, slice(first, first + length))
                for rows in torch.tensor(sorted(members), device=boxes.device).split(
                    max(budget // taps, 1)
                )
                for first in range(0, width[0], length)
            )
        self.is_one_piece = sum(map(len, self.pieces.values())) == 1

    def taps(self, piece: Piece) -> tuple[Tensor, Tensor]:
        """The grid and the weights for `weigh`."""
        make = bins.fixed_samples if self._pooling.ratio else bins.adaptive_pixels
        starts, steps = (each[piece.rows].unbind(1) for each in (self._starts, self._steps))
        first, *others = map(make, starts, steps, self._pooling.bins, self._sizes, piece.widths)
        return bins.combined([Taps(*(each[..., piece.part] for each in first)), *others])


def _groups(
    entries: Sequence[int], widths: Sequence[Sequence[int]], spare: int
) -> list[tuple[int, Sequence[int], list[int]]]:
    """Each group's image, its widths, and its boxes.

    Boxes are widened to join a group, up to twice the taps that they need and `spare` more per bin.
    """
    alike: dict[tuple[int, ...], list[int]] = {}
    for row, key in enumerate(zip(entries, *widths, strict=True)):
        alike.setdefault(key, []).append(row)
    groups: list[tuple[int, Sequence[int], list[int]]] = []
    needed = 0
    for entry, *own in sorted(alike, key=lambda key: (key[0], math.prod(key[1:]))):
        rows = alike[(entry, *own)]
        needed += (taps := math.prod(own) * len(rows))
        if groups and groups[-1][0] == entry:
            both, members = list(map(max, own, groups[-1][1])), groups[-1][2]
            if math.prod(both) * (len(members) + len(rows)) <= 2 * needed + spare:
                groups[-1] = entry, both, members + rows
                continue
        groups.append((entry, own, rows))
        needed = taps
    return groups
