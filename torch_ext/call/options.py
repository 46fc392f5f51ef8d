"""Checks the options of a call, which needs no tensors."""

import math
import numbers
from collections.abc import Sequence
from enum import Enum
from typing import Any, NamedTuple

import numpy as np
import torch

from torch_ext.call.modes import MODE_BY_NAME, MODES
from torch_ext.call.spec import canonical

Fill = float | Sequence[float] | torch.Tensor

PADDINGS = ("zeros", "border", "reflection", "circular", "constant")


class Options(NamedTuple):
    """Options under their canonical names. `padding_mode` has one entry, or one per component."""

    mode: str
    padding_mode: tuple[str, ...]
    align_corners: bool
    coords: str
    order: str
    fill: Any  # a number, or a tuple with one per channel
    supersample: tuple[int, ...] = ()


def check_options(
    mode: Any, padding_mode: Any, align_corners: Any, coords: Any, order: Any, fill: Any
) -> Options:
    """Raises for a wrong option, naming it. torch.compile traces this function."""
    mode = _choice("mode", mode, tuple(MODE_BY_NAME))
    paddings = as_tuple(padding_mode)
    if not 1 <= len(paddings) <= 3:
        raise ValueError(
            f"padding_mode must be one name, or one per grid component, got {padding_mode!r}"
        )
    paddings = tuple(_choice("padding_mode", padding, PADDINGS) for padding in paddings)
    if isinstance(align_corners, torch.Tensor) or align_corners not in (None, False, True):
        raise TypeError(f"align_corners must be True, False or None, got {align_corners!r}")
    coords = _choice("coords", coords, ("normalized", "pixel"))
    order = check_order(order)
    if isinstance(fill, (np.ndarray, np.bool_, range)):  # torch.compile cannot join these by `|`
        fill = list(fill) if isinstance(fill, range) else fill.tolist()
    fill = tuple(map(_as_number, fill)) if isinstance(fill, tuple | list) else _as_number(fill)
    if fill == ():
        raise ValueError("fill must be one number, or one per channel, got none")
    if "zeros" in paddings and any(each != 0 for each in as_tuple(fill)):
        raise ValueError(
            f'fill={fill} contradicts padding_mode="zeros"; use padding_mode="constant"'
        )
    mode = MODES[MODE_BY_NAME[mode]].names[0]
    return Options(mode, paddings, bool(align_corners), coords, order, fill)


def as_tuple(option: Any) -> tuple[Any, ...]:
    """An option that is one value for all, or one each."""
    return tuple(option) if isinstance(option, tuple | list) else (option,)


def check_order(order: Any) -> str:
    return _choice("order", order, ("xy", "ij"))


def check_count(name: str, value: Any, least: int = 1, most: int | None = None) -> int:
    if isinstance(value, np.ndarray) and value.ndim == 0:  # how torch.compile passes numpy's ints
        value = value.item()
    if not isinstance(value, numbers.Integral) or isinstance(value, bool):
        raise TypeError(f"{name} must be an int, got {value!r}")
    count = int(value)
    if count < least or (most is not None and count > most):
        allowed = f"at least {least}" if most is None else f"from {least} to {most}"
        raise ValueError(f"{name} must be {allowed}, got {value}")
    return count


def check_counts(name: str, value: Any, least: int) -> tuple[int, ...]:
    """An int, or a sequence of them."""
    if not (counts := as_tuple(value.tolist() if isinstance(value, np.ndarray) else value)):
        raise ValueError(f"{name} must hold at least one int, got {value!r}")
    return tuple(check_count(name, each, least) for each in counts)


def check_per_axis(name: str, value: Any, rank: int, least: int) -> tuple[int, ...]:
    """An int for all axes, or one for each."""
    counts = check_counts(name, value, least)
    if len(counts) not in (1, rank):
        raise ValueError(f"{name} must be one int, or {rank} for a {rank}-D input, got {counts}")
    return counts * (rank // len(counts))


def check_size(size: Any, name: str = "size") -> tuple[Any, ...]:
    """The `size` argument as ints, or as the SymInts or scalar tensors of a tracer."""
    if isinstance(size, (tuple, list)) and all(type(length) is int for length in size):
        return tuple(size)  # the tests below take a third of a tiny call's time
    if isinstance(size, np.ndarray):
        size = size.tolist()
    elif isinstance(size, torch.Tensor) and size.dim() == 1:
        size = size.unbind()
    if not isinstance(size, Sequence) or not all(_is_integer(length) for length in size):
        raise TypeError(f"{name} must be a sequence of ints, such as (height, width), got {size!r}")
    if not torch.compiler.is_dynamo_compiling() and torch.jit.is_tracing():
        return tuple(size)
    return tuple(n if isinstance(n, int | torch.SymInt) else int(n) for n in size)


def check_fill_fits(fill: float, dtype: torch.dtype, name: str = "fill") -> float:
    """The fill as the kernels take it: an int for integer images."""
    if dtype.is_floating_point:
        fill, largest = float(fill), torch.finfo(dtype).max
        if largest < abs(fill) < math.inf:
            raise ValueError(f"{name}={fill} does not fit {dtype}, which holds up to ±{largest:g}")
        return canonical(fill)
    low, high = (0, 1) if dtype == torch.bool else (torch.iinfo(dtype).min, torch.iinfo(dtype).max)
    if not (low <= fill <= high and fill == int(fill)):
        raise ValueError(f"{name}={fill} does not fit {dtype}: use a whole number, {low} to {high}")
    return int(fill)


def _choice(name: str, value: Any, choices: tuple[str, ...]) -> str:
    """The plain string that `value` equals: a member of a string enum prints as something else."""
    text = value.value if isinstance(value, Enum) else value
    if not isinstance(text, str) or text not in choices:
        raise ValueError(f"{name} must be one of {', '.join(map(repr, choices))}, got {value!r}")
    return choices[choices.index(text)]


def _as_number(fill: Any) -> Any:
    if isinstance(fill, int | float | torch.SymInt | torch.SymFloat):
        return fill
    if not isinstance(fill, numbers.Real):
        raise TypeError(
            f"fill must be a number, got {type(fill).__name__}; for one per channel, pass a list"
        )
    return int(fill) if isinstance(fill, numbers.Integral) else float(fill)


def _is_integer(length: Any) -> bool:
    if isinstance(length, torch.Tensor):
        return length.dim() == 0 and not length.is_floating_point()
    return isinstance(length, int | torch.SymInt | numbers.Integral)
