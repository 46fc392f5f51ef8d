"""The functions that stand in for torch's, and which of their calls stay with torch."""

import functools
from collections.abc import Callable
from types import BuiltinFunctionType
from typing import Any

import torch
from torch import Tensor
from torch.compiler import is_dynamo_compiling
from torch.nn import functional
from torch.overrides import handle_torch_function, has_torch_function_variadic

from torch_ext.call import modes
from torch_ext.call.spec import HALVES, TORCH_MODES, TORCH_PADDINGS
from torch_ext.dispatch.choice import has_fast_kernels
from torch_ext.dispatch.eager import call
from torch_ext.dispatch.operation import wants_stock_ops
from torch_ext.dispatch.torch_private import (
    has_own_dispatch,
    in_selective_checkpoint,
    is_transformed,
    prepare_to_replace_builtin,
)
from torch_ext.kernels.fallback.like_torch import last_pull
from torch_ext.operations.sample import LIKE_TORCH
from torch_ext.patching import tally
from torch_ext.patching.routing import Route

# As users write them, in the order of torch's numbers for them.
MODES = tuple(modes.MODES[key].names[0] for key in TORCH_MODES)
PADDINGS = tuple("zeros" if each == "constant" else each for each in TORCH_PADDINGS)
TORCH_DIFFERENTIATES_TWICE = torch.__version__ >= "2.14"

NAME = "grid_sample"
# Why a call is left, for the report.
EXPORTED = "it was being exported or traced"
NO_KERNELS = 'our kernels were not in use: backends() says "torch"'
SELECTIVE = "it ran inside a selective checkpoint"
UNUSUAL = "its arguments were wrong, or of a kind that we do not know"

# `patch()` sets these three. A module imported under the patch holds our functions after it ends.
active = False
torch_grid_sample = functional.grid_sample
torch_grid_sampler = torch.grid_sampler


class RefusedValue(ValueError, RuntimeError):
    """Our error, of a type that an `except` written for torch's also catches."""


class RefusedType(TypeError, NotImplementedError):
    """Our error, of a type that an `except` written for torch's also catches."""


def grid_sample(
    input: Tensor,
    grid: Tensor,
    mode: str = "bilinear",
    padding_mode: str = "zeros",
    align_corners: bool | None = None,
) -> Tensor:
    """Stands in for `F.grid_sample`."""
    overridden = has_torch_function_variadic(input, grid)
    if overridden and not is_dynamo_compiling():
        # A subclass knows torch's function by identity, and torch's would pass it this one.
        options: Any = {"mode": mode, "padding_mode": padding_mode, "align_corners": align_corners}
        return handle_torch_function(torch_grid_sample, (input, grid), input, grid, **options)
    if overridden or why_not_ours(input, grid):
        return torch_grid_sample(input, grid, mode, padding_mode, align_corners)
    if mode not in MODES or padding_mode not in PADDINGS:
        return _sample(input, grid, mode, padding_mode, align_corners)
    if align_corners is None and is_dynamo_compiling():
        align_corners = False
    if align_corners is not None and torch.grid_sampler is grid_sampler:
        return _faster(input, grid, mode, padding_mode, align_corners)
    # This warns of None, and comes back to us through any wrapper of `torch.grid_sampler`.
    return torch_grid_sample(input, grid, mode, padding_mode, align_corners)


grid_sample.__prepare_scriptable__ = lambda: torch_grid_sample  # type: ignore[attr-defined]


def _in_front_of(wrapper: Callable[..., Tensor]) -> Callable[..., Tensor]:
    """Stands in for another library's `F.grid_sample`, which keeps every call that torch knows."""

    def is_theirs(
        input: Any,
        grid: Any,
        mode: Any = MODES[0],
        padding_mode: Any = PADDINGS[0],
        *_: Any,
        **__: Any,
    ) -> bool:
        return (mode in MODES and padding_mode in PADDINGS) or bool(why_not_ours(input, grid))

    @functools.wraps(wrapper)
    def either(*arguments: Any, **keywords: Any) -> Tensor:
        return (wrapper if is_theirs(*arguments, **keywords) else grid_sample)(
            *arguments, **keywords
        )

    either.__prepare_scriptable__ = lambda: wrapper  # type: ignore[attr-defined]
    return either


def grid_sampler(
    input: Tensor, grid: Tensor, interpolation_mode: int, padding_mode: int, align_corners: bool
) -> Tensor:
    """Stands in for `torch.grid_sampler`."""
    is_known = interpolation_mode in (0, 1, 2) and padding_mode in (0, 1, 2)
    if reason := why_not_ours(input, grid) if is_known else UNUSUAL:
        tally.count(NAME, reason)
        return torch_grid_sampler(input, grid, interpolation_mode, padding_mode, align_corners)
    return _faster(input, grid, MODES[interpolation_mode], PADDINGS[padding_mode], align_corners)


def _faster(input: Tensor, grid: Tensor, mode: str, padding: str, align_corners: Any) -> Tensor:
    selective = not is_dynamo_compiling() and in_selective_checkpoint()
    is_useless = selective or not has_fast_kernels("cpu" if input.is_cpu else "cuda")
    if is_useless and _torch_does_it_all(input, grid, mode, padding, align_corners, selective):
        tally.count(NAME, SELECTIVE if selective else NO_KERNELS)
        return _torchs(input, grid, mode, padding, align_corners)
    return _sample(input, grid, mode, padding, align_corners)


def _torchs(input: Tensor, grid: Tensor, mode: str, padding: str, align_corners: Any) -> Tensor:
    return torch_grid_sampler(
        input, grid, MODES.index(mode), PADDINGS.index(padding), align_corners
    )


def _sample(input: Tensor, grid: Tensor, mode: Any, padding: Any, align_corners: Any) -> Tensor:
    try:
        run = _counted if tally.on else call
        return run(LIKE_TORCH, (mode, padding, align_corners), input, grid)
    except (TypeError, ValueError) as error:
        refusal = RefusedType if isinstance(error, TypeError) else RefusedValue
        message = str(error)
    tally.count(NAME, UNUSUAL)
    # Programs also match the text of torch's errors. It refuses these calls before reading them.
    if not is_dynamo_compiling() and mode in MODES and padding in PADDINGS:
        try:
            return _torchs(input, grid, mode, padding, align_corners)
        except (IndexError, RuntimeError, TypeError) as error:
            message += f"\ntorch says: {error}"
    raise refusal(message)


def _counted(*arguments: Any) -> Tensor:
    if is_dynamo_compiling():
        tally.count(NAME)
        return call(*arguments)
    last_pull.was_torchs = False
    result = call(*arguments)
    tally.count(NAME, "a coordinate was NaN, infinite or huge" if last_pull.was_torchs else None)
    return result


def why_not_ours(input: Any, grid: Any) -> str | None:
    """None if the patch is on, and these are tensors that it routes."""
    if not (active and isinstance(input, Tensor) and isinstance(grid, Tensor)):
        return UNUSUAL
    if not (input.is_cpu or input.is_cuda):
        return "its tensors were not on the CPU or CUDA"
    if has_own_dispatch(input) or has_own_dispatch(grid):
        return "a tensor was of a subclass with its own operators"
    return EXPORTED if not is_dynamo_compiling() and wants_stock_ops() else None


def _torch_does_it_all(
    input: Tensor, grid: Tensor, mode: str, padding: str, align_corners: Any, selective: bool
) -> bool:
    """For a call that we would only slow, or in which we would upset a selective checkpoint."""
    if not isinstance(align_corners, bool) or not _torch_accepts(input, grid, mode):
        return False
    if is_transformed():
        return False
    if selective or not (torch.is_grad_enabled() and (input.requires_grad or grid.requires_grad)):
        return True
    if input.is_cpu:
        unsafe = (
            input.dim() == 4 and mode == "bilinear" and padding != "zeros"
        )  # NaN would crash it
    else:
        unsafe = torch.are_deterministic_algorithms_enabled()
    return TORCH_DIFFERENTIATES_TWICE and not unsafe


def _torch_accepts(input: Tensor, grid: Tensor, mode: str) -> bool:
    rank = input.dim() - 2
    if rank not in ((2,) if mode == "bicubic" else (2, 3)) or grid.dim() != input.dim():
        return False
    if grid.shape[0] != input.shape[0] or grid.shape[-1] != rank or 0 in input.shape[2:]:
        return False
    if input.device != grid.device or input.layout != torch.strided or grid.layout != torch.strided:
        return False
    types = {input.dtype, grid.dtype}
    if torch.is_autocast_enabled(input.device.type) and types <= {torch.float32, *HALVES}:
        return True
    # On the CPU, torch's half precision is wrong for all but small images.
    right = (torch.float32, torch.float64, *(() if input.is_cpu else HALVES))
    return len(types) == 1 and input.dtype in right


def may_replace(builtin: Any, ours: Callable[..., Tensor]) -> bool:
    """False for another library's wrapper, which stays, since there is no way beneath it."""
    prepare_to_replace_builtin(ours, f"aten::{ours.__name__}")
    return isinstance(builtin, BuiltinFunctionType)


def _for_grid_sampler(found: Any) -> Any:
    global torch_grid_sampler
    if not may_replace(found, grid_sampler):
        return None
    torch_grid_sampler = found
    return grid_sampler


def _for_grid_sample(found: Any) -> Any:
    global torch_grid_sample
    if getattr(found, "__globals__", None) is not vars(functional):
        return _in_front_of(found)
    torch_grid_sample = found
    return grid_sample


# By name: a builtin has no code, and torch's compilers know its own functions by their identity.
ROUTES = (
    Route("torch", "grid_sampler", _for_grid_sampler, by_name=True),
    Route("torch.nn.functional", "grid_sample", _for_grid_sample, by_name=True),
)
