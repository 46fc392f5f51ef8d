"""Running maxima, minima and products, of which ONNX has only the sum."""

from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from torch import Tensor

Combine = Callable[[Tensor, Tensor], Tensor]

_LONGEST = 2**31  # a dynamic axis gets the steps for this length


def decompositions(widest: torch.dtype) -> dict[Any, Any]:
    aten = torch.ops.aten
    return {
        aten.cummax.default: partial(_extremes, torch.maximum),
        aten.cummin.default: partial(_extremes, torch.minimum),
        aten.cumprod.default: partial(_products, widest),
    }


def _scan(combine: Combine, input: Tensor, dim: int) -> Tensor:
    """Each step doubles the span behind an element. The first is combined more than once."""
    length = input.shape[dim]
    behind = (torch.arange(length, device=input.device) - 1).clamp(min=0)
    for _ in range(((length if isinstance(length, int) else _LONGEST) - 1).bit_length()):
        input = combine(input, input.index_select(dim, behind))
        behind = behind.index_select(0, behind)
    return input


def _extremes(combine: Combine, input: Tensor, dim: int) -> tuple[Tensor, Tensor]:
    """As in torch, the index is that of the last of equals, or of the last NaN."""
    if input.dim() == 0:
        return input.clone(), torch.zeros_like(input, dtype=torch.int64)
    dim %= input.dim()
    least = torch.float32 if input.is_floating_point() else torch.int32  # that runtimes compare
    wide = input.to(torch.promote_types(input.dtype, least))
    values = _scan(combine, wide, dim)

    is_record = ((wide == values) | (wide != wide)).long()
    places = torch.arange(input.shape[dim], device=input.device)
    places = places.reshape(places.shape[0], *[1] * (input.dim() - 1 - dim))
    # The records' places are listed in order, and each element looks up the latest.
    latest = is_record.cumsum(dim) - 1
    listed = torch.zeros_like(latest).scatter_add(dim, latest, is_record * places)
    return values.to(input.dtype, copy=True), listed.gather(dim, latest)


def _products(
    widest: torch.dtype, input: Tensor, dim: int, *, dtype: torch.dtype | None = None
) -> Any:
    if input.is_complex():
        return NotImplemented
    dtype = dtype or (input.dtype if input.is_floating_point() else torch.int64)
    if input.dim() == 0:
        return input.to(dtype, copy=True)
    # torch multiplies in float64 too. Here a span might overflow float32 where no result does.
    wide = input.to(dtype).to(widest if dtype.is_floating_point else torch.int64)
    shape = list(input.shape)
    shape[dim] = 1
    products = _scan(torch.mul, torch.cat([wide.new_ones(shape), wide], dim), dim)
    return products.narrow(dim, 1, input.shape[dim]).to(dtype).contiguous()
