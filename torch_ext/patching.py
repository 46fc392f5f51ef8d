"""Routes torch's own sampler to ours, so that a model runs on it unchanged."""

import threading
from typing import Any

import torch
from torch import Tensor
from torch.compiler import is_dynamo_compiling
from torch.nn import functional
from torch.overrides import has_torch_function_variadic

from torch_ext.composite import wants_stock_ops
from torch_ext.eager import sample
from torch_ext.torch_private import has_own_dispatch, prepare_to_replace_builtin

MODES = {0: "bilinear", 1: "nearest", 2: "bicubic"}
PADDINGS = {0: "zeros", 1: "border", 2: "reflection"}

_torch_grid_sample = functional.grid_sample
_torch_grid_sampler = torch.grid_sampler
_lock = threading.Lock()
_handles: set["Patch"] = set()


class Patch:
    """What `patch()` returns. torch is restored when the last handle is removed."""

    def remove(self) -> None:
        with _lock:
            if _handles == {self}:
                _install(_torch_grid_sample, _torch_grid_sampler)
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
            _install(_grid_sample, _grid_sampler)
        _handles.add(handle)
    return handle


def _install(grid_sample: Any, grid_sampler: Any) -> None:
    functional.grid_sample, torch.grid_sampler = grid_sample, grid_sampler


def _grid_sample(
    input: Tensor,
    grid: Tensor,
    mode: str = "bilinear",
    padding_mode: str = "zeros",
    align_corners: bool | None = None,
) -> Tensor:
    # A subclass's __torch_function__ expects torch's function, which goes on to _grid_sampler.
    if has_torch_function_variadic(input, grid) or _stays_with_torch(input, grid):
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
    if not (isinstance(input, Tensor) and isinstance(grid, Tensor)):
        return True
    if not (input.is_cpu or input.is_cuda) or has_own_dispatch(input) or has_own_dispatch(grid):
        return True
    return not is_dynamo_compiling() and wants_stock_ops()
