"""Routes torch's own sampler to ours, so that a model runs on it unchanged."""

import threading
from contextlib import ExitStack
from types import BuiltinFunctionType
from typing import Any

import torch
from torch.nn import functional

from torch_ext.dispatch.choice import has_fast_kernels
from torch_ext.dispatch.torch_private import prepare_to_replace_builtin, tag_compiler_cache
from torch_ext.patching import attention, samplers
from torch_ext.patching.samplers import grid_sample as _grid_sample  # the name in old pickles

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
    """Runs `F.grid_sample`, `torch.grid_sampler` and `transformers`' attention on our kernels.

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
    prepare_to_replace_builtin(samplers.grid_sampler, "aten::grid_sampler")
    torch.compiler.assume_constant_result(has_fast_kernels)
    found: Any = torch.grid_sampler
    if isinstance(found, BuiltinFunctionType):
        samplers.torch_grid_sampler = found
    # Another library's wrapper of this one stays in place, since there is no way beneath it.
    if isinstance(found, BuiltinFunctionType) or found is samplers.grid_sampler:
        _replace(torch, "grid_sampler", samplers.torch_grid_sampler, samplers.grid_sampler)

    found = functional.grid_sample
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
