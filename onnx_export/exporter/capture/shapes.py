"""Results of sampling and resizing that have the right shape and no contents, for the tracer."""

from collections.abc import Callable, Sequence
from fractions import Fraction
from typing import Any

import torch
from torch import Tensor

_LARGEST_DENOMINATOR = 1024


def sampled(input: Tensor, grid: Tensor, **_: Any) -> Tensor:
    return input.new_empty(*input.shape[:2], *grid.shape[1:-1])


def resized(input: Tensor, size: Sequence[Any], *_: Any, **__: Any) -> Tensor:
    result: Tensor = _Resized.apply(input, size)  # type: ignore[no-untyped-call]
    return result


def resized_by_cubics(input: Tensor, size: Sequence[Any], _: bool, *factors: Any) -> Tensor:
    """torch's caller has worked out `size` in floats."""
    whole = _scaled(input.shape[2:], factors) if all(factors) else None
    return resized(input, whole or size)


class _Resized(torch.autograd.Function):
    """A plain empty tensor would leave this path out of a gradient, and nothing would say so."""

    @staticmethod
    def forward(context: Any, input: Tensor, size: Sequence[Any]) -> Tensor:
        return input.new_empty(*input.shape[:2], *size)

    @staticmethod
    def backward(context: Any, *_: Tensor) -> None:
        raise NotImplementedError("torch cannot export the gradient of interpolate")


def in_whole_numbers(compute: Callable[..., Any]) -> Callable[..., Any]:
    """torch's rule for the sizes after `interpolate`, so that a quarter of `32*h` is `8*h`."""

    def sizes(shape: Sequence[Any], size: Any, factors: Sequence[Any] | None) -> Any:
        torchs = compute(shape, size, factors)  # which also checks the arguments
        return _scaled(shape[2:], factors) or torchs if factors else torchs

    return sizes


def _scaled(lengths: Sequence[Any], factors: Sequence[Any]) -> list[Any] | None:
    """The lengths times the factors, unless torch's product of floats might round otherwise."""
    scaled = []
    for length, factor in zip(lengths, factors, strict=True):
        if isinstance(factor, torch.SymFloat):
            return None
        ratio = Fraction(factor).limit_denominator(_LARGEST_DENOMINATOR)
        # 3 * (1/3) is 1 in floats, and so on for its multiples, but 49 * (1/49) is less.
        if ratio != factor and not (ratio.numerator == 1 and ratio.denominator * factor == 1):
            return None
        scaled.append(length * ratio.numerator // ratio.denominator)
    return scaled
