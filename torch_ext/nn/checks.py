"""Checks of the arguments that only layers have."""

from __future__ import annotations

from collections.abc import Sequence

import torch

from torch_ext.call.arguments import check_tensors, unbatched_hint
from torch_ext.call.options import check_size
from torch_ext.call.shapes import known
from torch_ext.call.spec import MAX_RANK


def check_lengths(name: str, size: Sequence[int], rank: int | None = None) -> tuple[int, ...]:
    """A spatial size of `rank` axes, or of any rank that can be sampled."""
    try:
        size = check_size(size)
    except TypeError:
        raise TypeError(f"{name} must be a sequence of ints, one per axis, got {size!r}") from None
    fits = len(size) == rank if rank else 1 <= len(size) <= MAX_RANK
    if not fits or any(known(length < 1) for length in size):
        raise ValueError(
            f"{name} must hold {rank or f'1 to {MAX_RANK}'} spatial lengths of at least 1, "
            f"without N and C, got {size}"
        )
    return size


def check_image(input: torch.Tensor, rank: int) -> None:
    check_tensors(input=input)
    if input.ndim != rank + 2:
        raise ValueError(
            f"input must be (N, C, *spatial) with {rank} spatial axes for this layer, "
            f"got {tuple(input.shape)}{unbatched_hint('input', input.ndim == rank + 1)}"
        )
