"""Routes torch's own sampler to ours, so that a model runs on it unchanged."""

import threading
from typing import Any

import torch
from torch import Tensor
from torch.compiler import config as compiler_config
from torch.compiler import is_dynamo_compiling
from torch.nn import functional
from torch.overrides import handle_torch_function, has_torch_function_variadic

from torch_ext.dispatch.composite import wants_stock_ops
from torch_ext.dispatch.eager import sample
from torch_ext.dispatch.torch_private import has_own_dispatch, prepare_to_replace_builtin

MODES = {0: "bilinear", 1: "nearest", 2: "bicubic"}
PADDINGS = {0: "zeros", 1: "border", 2: "reflection"}
CACHE_TAG = "+gridwarp"

_torch_grid_sample = functional.grid_sample
_torch_grid_sampler = torch.grid_sampler
_lock = threading.Lock()
_handles: set["Patch"] = set()
_active = False  # a module imported under the patch holds our functions after it ends


class Patch:
    """What `patch()` returns. torch is restored when the last handle is removed."""

    def remove(self) -> None:
        with _lock:
            if _handles == {self}:
                _set_active(False)
            _handles.discard(self)

    def __enter__(self) -> "Patch":
        return self

    def __exit__(self, *exception: object) -> None:
        self.remove()


def patch() -> Patch:
    """Runs `F.grid_sample` and `torch.grid_sampler` on our kernels, in all threads.

    It lasts until the handle's `remove()`, or the end of its `with` block. Outputs are contiguous,
    like torch's. TorchScript, ONNX export, and devices other than CPU and CUDA keep torch's own.
    """
    handle = Patch()
    with _lock:
        if not _handles:
            prepare_to_replace_builtin(_grid_sampler, "aten::grid_sampler")
            _set_active(True)
        _handles.add(handle)
    return handle


def _set_active(active: bool) -> None:
    global _active
    _active = active
    functional.grid_sample = _grid_sample if active else _torch_grid_sample
    torch.grid_sampler = _grid_sampler if active else _torch_grid_sampler  # type: ignore[assignment]
    # A call to torch's own function looks the same to the compiler's disk cache with and without
    # the patch, so a program that never imported us could be handed our ops.
    tag = compiler_config.cache_key_tag.removesuffix(CACHE_TAG)
    compiler_config.cache_key_tag = tag + CACHE_TAG if active else tag


def _grid_sample(
    input: Tensor,
    grid: Tensor,
    mode: str = "bilinear",
    padding_mode: str = "zeros",
    align_corners: bool | None = None,
) -> Tensor:
    overridden = has_torch_function_variadic(input, grid)
    if overridden and not is_dynamo_compiling():
        # A subclass knows torch's function by identity, and torch's would pass it this one.
        options: Any = {"mode": mode, "padding_mode": padding_mode, "align_corners": align_corners}
        return handle_torch_function(_torch_grid_sample, (input, grid), input, grid, **options)
    if overridden or _stays_with_torch(input, grid):
        return _torch_grid_sample(input, grid, mode, padding_mode, align_corners)
    return _sample_contiguous(input, grid, mode, padding_mode, align_corners)


_grid_sample.__prepare_scriptable__ = lambda: _torch_grid_sample  # type: ignore[attr-defined]


def _grid_sampler(
    input: Tensor, grid: Tensor, interpolation_mode: int, padding_mode: int, align_corners: bool
) -> Tensor:
    named = interpolation_mode in MODES and padding_mode in PADDINGS
    if not named or _stays_with_torch(input, grid):
        return _torch_grid_sampler(input, grid, interpolation_mode, padding_mode, align_corners)
    mode, padding = MODES[interpolation_mode], PADDINGS[padding_mode]
    return _sample_contiguous(input, grid, mode, padding, align_corners)


def _sample_contiguous(input: Tensor, grid: Tensor, *options: Any) -> Tensor:
    return sample(input, grid, (*options, "normalized", "xy", 0.0, None, (), True))


def _stays_with_torch(input: Any, grid: Any) -> bool:
    if not (_active and isinstance(input, Tensor) and isinstance(grid, Tensor)):
        return True
    if not (input.is_cpu or input.is_cuda) or has_own_dispatch(input) or has_own_dispatch(grid):
        return True
    return not is_dynamo_compiling() and wants_stock_ops()
