"""Stands in for the operator behind `F.affine_grid`, and gives the same bits sooner.

torch writes out every point's coordinates and multiplies them by theta. Here each axis's products
are made once, and added by broadcasting. How torch rounds depends on its BLAS and the processor,
so each known way is first compared with it, and if none agrees, torch keeps the call.
"""

import math
import operator
from collections.abc import Callable, Sequence
from functools import cache
from typing import Any

import torch
from torch import Tensor

from torch_ext.dispatch.autograd import check_memory
from torch_ext.dispatch.choice import prefer_huge_pages
from torch_ext.dispatch.torch_private import are_plain
from torch_ext.patching import samplers, tally
from torch_ext.patching.routing import Route

FEWEST_POINTS = 2**14  # below this torch is as quick, and a BLAS has other ways to round
SLAB = 2**16  # the elements per thread that stay in the cache between two passes

MultiplyAdd = Callable[[Tensor, Tensor, Tensor, Tensor], Tensor]
ROUNDINGS: tuple[MultiplyAdd, ...] = (
    lambda total, x, y, out: torch.add(total, x * y, out=out),
    lambda total, x, y, out: torch.addcmul(total, x, y, out=out),
)

torch_generator = torch.affine_grid_generator  # `patch()` sets it


def affine_grid_generator(theta: Tensor, size: Sequence[int], align_corners: bool) -> Tensor:
    if not (samplers.active and are_plain(theta)):
        reason = "it was being compiled, exported or transformed, or theta was no plain tensor"
    elif not _is_worth_it(theta, lengths := _as_ints(size), align_corners):
        reason = "the grid was small, not on the CPU, or not in float32 or float64"
    elif not (rounding := _torchs_rounding(theta.dtype, len(lengths) - 2, len(theta) == 1)):
        reason = "we do not know how torch rounds it on this machine"
    else:
        check_memory(["theta"], [theta])
        tally.count("affine_grid")
        return _AffineGrid.apply(theta, lengths[2:], align_corners, rounding)
    tally.count("affine_grid", reason)
    return torch_generator(theta, size, align_corners)


def _as_ints(size: Any) -> tuple[int, ...]:
    """Lengths also come as numpy's integers and as tensors. Any others are for torch to refuse."""
    try:
        return tuple(map(operator.index, size))
    except TypeError:
        return ()


def _is_worth_it(theta: Tensor, size: Sequence[int], align_corners: Any) -> bool:
    rank = len(size) - 2
    return (
        rank in (2, 3)
        and theta.shape == (size[0], rank, rank + 1)
        and min(size) > 0
        and math.prod(size[2:]) >= FEWEST_POINTS
        and isinstance(align_corners, bool)
        and theta.is_cpu
        and theta.dtype in (torch.float32, torch.float64)
        and not torch.is_autocast_enabled("cpu")  # these two change torch's own product
        and torch.backends.mkldnn.matmul.fp32_precision in ("none", "ieee")  # type: ignore[attr-defined]
    )


@cache
def _torchs_rounding(dtype: torch.dtype, rank: int, alone: bool) -> MultiplyAdd | None:
    batch, points = 1 if alone else 2, (131, 137) if rank == 2 else (23, 29, 31)
    theta = torch.arange(1, 1 + batch * rank * (rank + 1), dtype=dtype, device="cpu").sin()
    theta = theta.view(batch, rank, rank + 1)
    torchs = torch_generator(theta, (batch, 1, *points), False)
    return next(
        (x for x in ROUNDINGS if torch.equal(_build(theta, points, False, x), torchs)), None
    )


class _AffineGrid(torch.autograd.Function):
    """Like torch's, it saves no tensor, which a checkpoint would notice."""

    @staticmethod
    def forward(ctx: Any, theta: Tensor, *options: Any) -> Tensor:
        ctx.align_corners = options[1]
        return _build(theta.as_subclass(Tensor), *options)

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> Any:  # type: ignore[override]
        batch, rank = grad.shape[0], grad.shape[-1]
        columns: list[Tensor] = []
        for _ in range(rank):  # from the slowest axis on, so that sums run along rows
            steps = _steps(grad, grad.shape[1], ctx.align_corners)
            moment = (steps @ grad.reshape(*grad.shape[:2], -1)).reshape(batch, -1, rank).sum(1)
            columns, grad = [moment, *columns], grad.sum(1)
        return torch.stack([*columns, grad], -1), None, None, None


def _build(theta: Tensor, points: Sequence[int], align_corners: bool, add: MultiplyAdd) -> Tensor:
    batch, row = len(theta), points[-1] * len(points)
    # A row's components lie side by side, which makes it one long vector.
    first, *others, shift = (x.repeat(1, points[-1])[:, None] for x in theta.detach().unbind(2))
    steps = [_steps(theta, count, align_corners)[:, None] for count in points]
    inner = first * steps[-1].repeat_interleave(len(points))
    if len(points) == 3:
        inner = add(inner, steps[1], others[0], theta.new_empty(batch, points[1], row))

    grid = theta.new_empty(batch, *points, len(points))
    prefer_huge_pages(grid)  # faulting ordinary pages in would cost more than the arithmetic
    planes = max(SLAB * torch.get_num_threads() // inner.numel(), 1)
    slabs = grid.view(batch, points[0], -1, row).split(planes, 1)
    for slab, outer in zip(slabs, steps[0].split(planes), strict=True):
        add(inner[:, None], outer[:, None], others[-1][:, None], slab).add_(shift[:, None])
    return grid


def _steps(like: Tensor, count: int, align_corners: bool) -> Tensor:
    if count == 1:
        return like.new_zeros(1)
    steps = torch.linspace(-1, 1, count, dtype=like.dtype, device=like.device)
    return steps if align_corners else steps * (count - 1) / count


def _for_generator(found: Any) -> Any:
    global torch_generator
    if not samplers.may_replace(found, affine_grid_generator):
        return None
    torch_generator = found
    return affine_grid_generator


ROUTES = (Route("torch", "affine_grid_generator", _for_generator, by_name=True),)
