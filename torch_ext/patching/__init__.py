"""Routes torch's own sampler to ours, so that a model runs on it unchanged."""

import threading
from contextlib import ExitStack
from types import BuiltinFunctionType
from typing import Any

import torch
from torch.nn import functional

from torch_ext.dispatch.choice import has_fast_kernels
from torch_ext.dispatch.torch_private import prepare_to_replace_builtin, tag_compiler_cache
from torch_ext.patching import affine_grid, attention, samplers
from torch_ext.patching.samplers import grid_sample as _grid_sample  # the names in old pickles
from torch_ext.patching.samplers import grid_sampler as _grid_sampler

CACHE_TAG = "+gridwarp"

_lock = threading.Lock()
_handles: set["Patch"] = set()
_undo = ExitStack()


class Patch:
    """What `patch()` returns. torch is restored when the last handle is removed."""

    def remove(self) -> None:
        with _lock:
            if _handles == {self}:
                _undo.close()
            _handles.discard(self)

    def __enter__(self) -> "Patch":
        return self

    def __exit__(self, *exception: object) -> None:
        self.remove()


def patch() -> Patch:
    """Runs `F.grid_sample`, `F.affine_grid` and `transformers`' attention on our code.

    It holds in all threads until the handle's `remove()`, or the end of its `with` block. Layouts,
    NaN, errors and checkpoints stay as they are with torch. TorchScript, ONNX export, and devices
    other than CPU and CUDA keep torch's own sampler.
    """
    handle = Patch()
    with _lock:
        if not _handles:
            _install()
        _handles.add(handle)
    return handle


def _install() -> None:
    torch.compiler.assume_constant_result(has_fast_kernels)
    samplers.torch_grid_sampler = _replace_builtin(_grid_sampler, samplers.torch_grid_sampler)
    affine_grid.torch_generator = _replace_builtin(
        affine_grid.affine_grid_generator, affine_grid.torch_generator
    )

    found: Any = functional.grid_sample
    is_torchs = getattr(found, "__globals__", None) is vars(functional)
    if is_torchs:
        samplers.torch_grid_sample = found
    if is_torchs or found is _grid_sample:
        _replace(functional, "grid_sample", samplers.torch_grid_sample, _grid_sample)
    else:
        _replace(functional, "grid_sample", found, samplers.in_front_of(found))
    _set_active(True)
    _undo.callback(_set_active, False)
    _undo.enter_context(attention.routed(for_export=False))


def _replace_builtin(ours: Any, known: Any) -> Any:
    """Puts `ours` in place of torch's function of that name, and returns torch's.

    Another library's wrapper stays in place, since there is no way beneath it.
    """
    prepare_to_replace_builtin(ours, f"aten::{ours.__name__}")
    found = getattr(torch, ours.__name__)
    original = found if isinstance(found, BuiltinFunctionType) else known
    if isinstance(found, BuiltinFunctionType) or found is ours:
        _replace(torch, ours.__name__, original, ours)
    return original


def _replace(module: Any, name: str, original: Any, ours: Any) -> None:
    def restore() -> None:
        if getattr(module, name) is ours:  # or else another library's wrapper, which stays
            setattr(module, name, original)

    setattr(module, name, ours)
    _undo.callback(restore)


def _set_active(active: bool) -> None:
    samplers.active = active
    # A call to torch's own function looks the same to the compiler's disk cache with and without
    # the patch, so a program that never imported us could be handed our ops.
    tag_compiler_cache(CACHE_TAG, active)
