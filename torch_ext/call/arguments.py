"""Checks the tensors of a call against each other and its options, and makes the Spec."""

import math
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Any

import torch

from torch_ext.call.modes import MODE_BY_NAME, MODES
from torch_ext.call.options import Options, check_fill_fits
from torch_ext.call.shapes import common_batch, known
from torch_ext.call.sources import SOURCES, Source
from torch_ext.call.spec import MAX_RANK, MAX_SUPERSAMPLES, Operand, Spec

FLOATS = (torch.float16, torch.bfloat16, torch.float32, torch.float64)
LABELS = (
    *(torch.bool, torch.int8, torch.int16, torch.int32, torch.int64),
    *(torch.uint8, torch.uint16, torch.uint32, torch.uint64),
)
INTEGER_PIXELS = (torch.uint8, torch.int8, torch.uint16, torch.int16)  # float32 sums round rightly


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
    check_pair("input", input, SOURCES[options.coords].name, grid)
    # Under `patch()` an integer image stays an error, which a program may count on.
    check_type("input", input.dtype, options.mode, options.supersample, rounding=not like_torch)
    return make_spec(input, len(input.shape) - 2, options, like_torch), tuple(points)


def check_image(shape: Sequence[int]) -> int:
    """Returns the number of spatial axes."""
    if not 1 <= len(shape) - 2 <= MAX_RANK:
        raise ValueError(
            f"input must be (N, C, *spatial) with 1 to 3 spatial axes, got {show(shape)}"
        )
    check_spatial(shape)
    return len(shape) - 2


def _check_points(
    shape: Sequence[int], grid: Operand, size: Sequence[int], source: Source
) -> Sequence[int]:
    rank = check_image(shape)
    if source.any_points:
        _check_grid(grid, rank, f"input {show(shape)}")
        return grid.shape[1:-1]
    if not source.per_point and len(size) == len(shape) <= MAX_RANK:
        raise ValueError(
            f"input must be (N, C, *spatial) with an axis for each of size {show(size)}, got "
            f"{show(shape)}. If N and C are missing, add them, as in input[None, None]"
        )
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
    check_pair("values", values, "grid", grid)
    check_type("values", values.dtype, options.mode, (), rounding=False, votes=False)
    shared = known(values.shape[0] == 1) and not known(grid.shape[0] == 1)
    return make_spec(values, len(size), options), shared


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


def check_pair(name: str, data: Operand, grid_name: str, grid: Operand) -> None:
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


def check_floats(**operands: Operand | None) -> None:
    """All are floats, on one device."""
    (first, leader), *_ = present = [(name, each) for name, each in operands.items() if each]
    for name, each in present:
        if each.dtype not in FLOATS:
            raise TypeError(
                f"{name} must be float16, bfloat16, float32 or float64, got {each.dtype}; "
                f"convert it, as in {name}.float()"
            )
        if each.device != leader.device:
            raise ValueError(
                f"{first} is on {leader.device} and {name} on {each.device}; "
                f"move one of them, as in {name}.to({first}.device)"
            )


def check_shape(
    name: str, operand: Operand, wanted: Sequence[Any], reason: str | Callable[[], str]
) -> None:
    """A string in `wanted` stands for any length.

    Code that torch.compile traces gives its reason as a function: a size that may vary has no text.
    """
    pairs = zip(operand.shape, wanted, strict=False)
    lengths = [got if isinstance(want, str) else want for got, want in pairs]
    if len(operand.shape) != len(wanted) or not same_shape(operand.shape, lengths):
        why = reason if isinstance(reason, str) else reason()
        raise ValueError(f"{name} must be {show(wanted)} {why}, got {show(operand.shape)}")


def shared_batch(**operands: Operand) -> int:
    """The batch size of operands of which any may have a batch of 1."""
    batch = 1
    for each in operands.values():
        batch = common_batch(batch, each.shape[0])
    if not all(
        known(x.shape[0] == 1) or same_shape(x.shape[:1], (batch,)) for x in operands.values()
    ):
        raise ValueError(
            f"{', '.join(operands)} must have the same batch size, or 1, "
            f"got {', '.join(show(each.shape) for each in operands.values())}"
        )
    return batch


def check_type(
    name: str,
    dtype: torch.dtype,
    mode: str,
    supersample: Sequence[int],
    rounding: bool,
    votes: bool = True,
) -> None:
    """`rounding` allows small integers to be interpolated, and `votes` allows the mode "label"."""
    row = MODES[MODE_BY_NAME[mode]]
    if dtype not in FLOATS + LABELS:
        raise TypeError(
            f"{name} must be float16, bfloat16, float32, float64, integer or bool, got {dtype}"
        )
    if row.votes and not votes:
        raise ValueError(f'mode={mode!r} has no adjoint; use mode="nearest" or "bilinear"')
    copies = row.votes or (row.rounds and math.prod(supersample) == 1)
    if dtype in LABELS and not copies and not (rounding and dtype in INTEGER_PIXELS):
        work, other = ("average", "label") if row.rounds else ("interpolate", "nearest")
        raise TypeError(
            f"{name} is {dtype}, which mode={mode!r} cannot {work}; "
            f'convert it, as in {name}.float(), or use mode="{other}"'
        )


def make_spec(data: Operand, rank: int, options: Options, like_torch: bool = False) -> Spec:
    names = per_axis("padding_mode", "name", options.padding_mode, rank, options.order)
    supersample = per_axis("supersample", "int", options.supersample or (1,), rank, options.order)
    if math.prod(supersample) > MAX_SUPERSAMPLES:
        raise ValueError(
            f"supersample must come to at most {MAX_SUPERSAMPLES} samples per pixel, "
            f"got {show(supersample)}; reduce the image in two steps"
        )
    fields: Any = {
        "mode": MODE_BY_NAME[options.mode],
        "padding": tuple("constant" if name == "zeros" else name for name in names),
        "align_corners": options.align_corners,
        "source": options.coords,
        "order": options.order,
        "fill": check_fills(options.fill, data),
        "derivative": (0,) * rank,
        "channels_last": not like_torch and _is_channels_last(data),
        "like_torch": like_torch,
        "supersample": supersample if max(supersample) > 1 else (),
    }
    return Spec(**fields)


def per_axis(name: str, kind: str, values: Sequence[Any], rank: int, order: str) -> tuple[Any, ...]:
    """From one value for all components, or one each, to one per axis of the image."""
    if len(values) not in (1, rank):
        raise ValueError(
            f"{name} must be one {kind}, or {rank} for {rank}-D sampling, got {tuple(values)}"
        )
    return tuple(values[::-1] if order == "xy" else values) * (rank // len(values))


def check_fills(fill: Any, data: Operand) -> Any:
    """The fill as a Spec holds it: a tuple only if the channels' fills differ."""
    if not isinstance(fill, tuple):
        return check_fill_fits(fill, data.dtype)
    if len(fill) != 1 and not (fill and same_shape(data.shape[1:2], (len(fill),))):
        raise ValueError(
            f"fill must be one number, or one for each of the {data.shape[1]} channels, got {fill}"
        )
    fills = tuple(check_fill_fits(each, data.dtype) for each in fill)
    return fills if len(set(fills)) > 1 else fills[0]


def _is_channels_last(data: Operand) -> bool:
    # With one channel or one pixel the layouts coincide, and contiguous is what callers expect.
    return (
        known(data.strides[1] == 1)
        and known(data.shape[1] > 1)
        and any(known(length > 1) for length in data.shape[2:])
    )


def same_shape(shape: Sequence[int], wanted: Sequence[int]) -> bool:
    if len(shape) != len(wanted):
        return False
    for a, b in zip(shape, wanted, strict=False):
        if (equal := a == b) is not True:
            if known(a != b):
                return False
            torch._check(equal)  # a size that depends on data is compared when the graph runs
    return True


def show(shape: Sequence[Any]) -> str:
    return f"({', '.join(map(str, shape))})"
