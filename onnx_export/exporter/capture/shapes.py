"""Results of sampling and resizing that have the right shape and no contents, for the tracer."""

from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from fractions import Fraction
from typing import Any

import torch
from torch import Tensor

from onnx_export.exporter.capture.patches import skipping_to_shapes, suggest_memory_format

_LARGEST_DENOMINATOR = 1024


def quick_shapes() -> AbstractContextManager[None]:
    """With dynamic sizes, torch's own way to these shapes would take half of an export's time."""
    quick: dict[str, Callable[..., Tensor]] = {
        "sample": _sampled,
        "linear": _resized,
        "nearest": _resized,
        "cubic": _resized_by_cubics,
    }
    return skipping_to_shapes(quick, _in_whole_numbers)


def _sampled(input: Tensor, grid: Tensor, **_: Any) -> Tensor:
    torch._check(
        input.dim() == grid.dim() == 4 and grid.shape[3] == 2 and input.shape[0] == grid.shape[0],
        lambda: f"grid_sample: a grid of {tuple(grid.shape)} does not fit {tuple(input.shape)}",
    )
    return input.new_empty(*input.shape[:2], *grid.shape[1:-1])


def _resized(input: Tensor, size: Sequence[Any], *_: Any, **__: Any) -> Tensor:
    result: Tensor = _Resized.apply(input, size)  # type: ignore[no-untyped-call]
    return result


def _resized_by_cubics(input: Tensor, size: Sequence[Any], _: bool, *factors: Any) -> Tensor:
    """torch's caller has worked out `size` in floats."""
    whole = _scaled(input.shape[2:], factors) if all(factors) else None
    return _resized(input, whole or size)


class _Resized(torch.autograd.Function):
    """A plain empty tensor would leave this path out of a gradient, and nothing would say so."""

    @staticmethod
    def forward(context: Any, input: Tensor, size: Sequence[Any]) -> Tensor:
        like: Any = {"dtype": input.dtype, "device": input.device}
        layout = suggest_memory_format(input)  # the model may take a view that depends on it
        return torch.empty(*input.shape[:2], *size, memory_format=layout, **like)

    @staticmethod
    def backward(context: Any, *_: Tensor) -> None:
        raise NotImplementedError("torch cannot export the gradient of interpolate")


def _in_whole_numbers(compute: Callable[..., Any]) -> Callable[..., Any]:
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
