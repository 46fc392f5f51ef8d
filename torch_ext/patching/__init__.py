"""Routes torch's own sampler to ours, so that a model runs on it unchanged."""

import threading
from contextlib import ExitStack

import torch

from torch_ext.dispatch.choice import has_fast_kernels
from torch_ext.dispatch.torch_private import tag_compiler_cache
from torch_ext.patching import (
    affine_grid,
    samplers,
    tally,
    torchvision_ops,
    torchvision_transforms,
    transformers,
)
from torch_ext.patching.routing import routed

# The first release's pickles have these names.
_grid_sample, _grid_sampler = samplers.grid_sample, samplers.grid_sampler

ROUTES = (
    *samplers.ROUTES,
    *affine_grid.ROUTES,
    *transformers.ROUTES,
    *torchvision_ops.ROUTES,
    *torchvision_transforms.ROUTES,
)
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

    On the CPU it also takes torchvision's `deform_conv2d` and `roi_align`, and its v2 `affine`,
    `rotate`, `perspective` and `elastic`.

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
    torch.compiler.assume_constant_result(tally.add)
    _undo.enter_context(routed(ROUTES))
    _set_active(True)
    _undo.callback(_set_active, False)


def _set_active(active: bool) -> None:
    samplers.active = active
    # A call to torch's own function looks the same to the compiler's disk cache with and without
    # the patch, so a program that never imported us could be handed our ops.
    tag_compiler_cache(CACHE_TAG, active)
