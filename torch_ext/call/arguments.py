"""Checks the tensors of a call against each other and its options, and makes the Spec."""

import math
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

import torch

from torch_ext.call.modes import MODE_BY_NAME, MODES
from torch_ext.call.options import Options, check_fill_fits
from torch_ext.call.shapes import known
from torch_ext.call.sources import SOURCES, Source
from torch_ext.call.spec import MAX_RANK, Operand, Spec

FLOATS = (torch.float16, torch.bfloat16, torch.float32, torch.float64)
LABELS = (
    *(torch.bool, torch.int8, torch.int16, torch.int32, torch.int64),
    *(torch.uint8, torch.uint16, torch.uint32, torch.uint64),
)


def check_tensors(**tensors: Any) -> None:
    for name, tensor in tensors.items():
        if not isinstance(tensor, torch.Tensor | torch.fx.Proxy):
            raise TypeError(f"{name} must be a torch.Tensor, got {type(tensor).__name__}")
        if isinstance(tensor, torch.Tensor) and (
            tensor.layout != torch.strided or tensor.is_nested
        ):
            kind = "a nested tensor" if tensor.is_nested else tensor.layout
            raise TypeError(f"{name} must be a dense tensor, got {kind}")


def check_sample(
    input: Operand, grid: Operand, size: Sequence[int], options: Options, like_torch: bool
) -> tuple[Spec, tuple[int, ...]]:
    """The Spec and the shape of the points, for a grid, a flow `(N, D, *spatial)` or theta."""
    try:
        points = _check_points(input.shape, grid, size, SOURCES[options.coords])
    except ValueError as error:
        raise ValueError(f"{error}{_missing_batch(input.shape, grid, size, options)}") from None
    check_pair("input", input, SOURCES[options.coords].name, grid, options.mode)
    return _make_spec(input, len(input.shape) - 2, options, like_torch), tuple(points)


def _check_points(
    shape: Sequence[int], grid: Operand, size: Sequence[int], source: Source
) -> Sequence[int]:
    rank = len(shape) - 2
    if not 1 <= rank <= MAX_RANK:
        raise ValueError(
            f"input must be (N, C, *spatial) with 1 to 3 spatial axes, got {show(shape)}"
        )
    check_spatial(shape)
    if source.any_points:
        _check_grid(grid, rank, f"input {show(shape)}")
        return grid.shape[1:-1]
    points = shape[2:] if source.per_point else _check_size(size, rank, smallest=0)
    wanted = (rank, *points) if source.components_first else source.shape(rank, points)
    if not same_shape(grid.shape[1:], wanted):
        raise ValueError(
            f"{source.name} must be {show(('N', *wanted))} for input {show(shape)}, "
            f"got {show(grid.shape)}"
        )
    return points


def _missing_batch(
    shape: Sequence[int], grid: Operand, size: Sequence[int], options: Options
) -> str:
    """A hint, if a refused call would be right with a batch axis on either tensor or on both."""
    source, batched = SOURCES[options.coords], grid._replace(shape=(1, *grid.shape))
    for name, shapes in {
        "input": ((1, *shape), grid),
        source.name: (shape, batched),
        f"input[None] and {source.name}": ((1, *shape), batched),
    }.items():
        with suppress(ValueError):
            _check_points(*shapes, size, source)
            return unbatched_hint(name, True)
    return ""


def unbatched_hint(name: str, likely: bool) -> str:
    return f". If the batch axis is missing, add it, as in {name}[None]" if likely else ""


def check_splat(
    values: Operand, grid: Operand, size: Sequence[int], options: Options
) -> tuple[Spec, bool]:
    """The Spec, and whether one batch entry of values serves the grid's whole batch."""
    if not 1 <= len(size) <= MAX_RANK:
        raise ValueError(
            f"size must hold 1 to 3 spatial lengths, without N and C, got {show(size)}"
        )
    _check_size(size, len(size), smallest=1)
    _check_grid(grid, len(size), f"size {show(size)}")
    if not same_shape(values.shape[2:], grid.shape[1:-1]):
        raise ValueError(
            f"values must be {show(('N', 'C', *grid.shape[1:-1]))} for grid {show(grid.shape)}, "
            f"got {show(values.shape)}"
            + unbatched_hint("values", len(values.shape) == len(grid.shape) - 1)
        )
    check_pair("values", values, "grid", grid, options.mode)
    shared = known(values.shape[0] == 1) and not known(grid.shape[0] == 1)
    return _make_spec(values, len(size), options, like_torch=False), shared


def check_spatial(shape: Sequence[int]) -> None:
    if any(known(length == 0) for length in shape[2:]):
        raise ValueError(f"input must have no empty spatial axis, got {show(shape)}")


def _check_grid(grid: Operand, rank: int, reason: str) -> None:
    if len(grid.shape) < 3 or not same_shape(grid.shape[-1:], (rank,)):
        raise ValueError(
            f"grid must be (N, *points, {rank}) with at least one point axis for {reason}, "
            f"got {show(grid.shape)}"
        )


def _check_size(size: Sequence[int], rank: int, smallest: int) -> Sequence[int]:
    if len(size) != rank or any(known(length < smallest) for length in size):
        raise ValueError(
            f"size must hold {rank} spatial lengths of at least {smallest}, without N and C, "
            f"got {show(size)}"
        )
    if math.prod(length for length in size if isinstance(length, int)) >= 2**63:
        raise ValueError(f"size must come to fewer than 2^63 elements, got {show(size)}")
    return size


def check_pair(name: str, data: Operand, grid_name: str, grid: Operand, mode: str) -> None:
    batch, grid_batch = data.shape[0], grid.shape[0]
    if not (known(batch == 1) or known(grid_batch == 1) or same_shape((batch,), (grid_batch,))):
        raise ValueError(
            f"{name} and {grid_name} must have the same batch size, or one of them 1, "
            f"got {show(data.shape)} and {show(grid.shape)}"
        )
    if data.device != grid.device:
        raise ValueError(
            f"{name} is on {data.device} and {grid_name} on {grid.device}; "
            f"move one of them, as in {grid_name}.to({name}.device)"
        )
    if grid.dtype not in FLOATS:
        raise TypeError(
            f"{grid_name} must be float16, bfloat16, float32 or float64, got {grid.dtype}; "
            f"convert it, as in {grid_name}.float()"
        )
    if data.dtype not in FLOATS + LABELS:
        raise TypeError(
            f"{name} must be float16, bfloat16, float32, float64, integer or bool, got {data.dtype}"
        )
    if data.dtype in LABELS and not MODES[MODE_BY_NAME[mode]].rounds:
        raise TypeError(
            f"{name} is {data.dtype}, which mode={mode!r} cannot interpolate; "
            f'convert it, as in {name}.float(), or use mode="nearest"'
        )


def _make_spec(data: Operand, rank: int, options: Options, like_torch: bool) -> Spec:
    paddings: Any = ["constant" if name == "zeros" else name for name in options.padding_mode]
    if len(paddings) == 1:
        paddings = paddings * rank
    if len(paddings) != rank:
        raise ValueError(
            f"padding_mode must be one name, or {rank} for {rank}-D sampling, "
            f"got {options.padding_mode}"
        )
    fields: Any = (
        MODE_BY_NAME[options.mode],
        tuple(paddings[::-1] if options.order == "xy" else paddings),
        options.align_corners,
        options.coords,
        options.order,
        check_fill_fits(options.fill, data.dtype),
        (0,) * rank,
        not like_torch and _is_channels_last(data),
        like_torch,
    )
    return Spec(*fields)


def _is_channels_last(data: Operand) -> bool:
    # With one channel or one pixel the layouts coincide, and contiguous is what callers expect.
    return (
        known(data.strides[1] == 1)
        and known(data.shape[1] > 1)
        and any(known(length > 1) for length in data.shape[2:])
    )


def same_shape(shape: Sequence[int], wanted: Sequence[int]) -> bool:
    if len(shape) != len(wanted) or any(known(a != b) for a, b in zip(shape, wanted, strict=True)):
        return False
    for a, b in zip(shape, wanted, strict=True):
        if (equal := a == b) is not True:
            torch._check(equal)  # a size that depends on data is compared when the graph runs
    return True


def show(shape: Sequence[Any]) -> str:
    return f"({', '.join(map(str, shape))})"
