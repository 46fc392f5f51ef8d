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
    """Runs code that you did not write on gridwarp's kernels, by replacing the functions it calls.

    It routes `F.grid_sample`, `F.affine_grid` and `transformers`' deformable attention. On the CPU
    it also routes torchvision's `deform_conv2d` and `roi_align`, and its v2 `affine`, `rotate`,
    `perspective` and `elastic`. `python -m torch_ext script.py` runs a whole program under it.

    Layouts, NaN, errors and checkpoints stay as they are with torch. TorchScript, ONNX export, and
    devices other than CPU and CUDA keep torch's own sampler.

    Returns:
        A handle. The patch holds in all threads until the handle's `remove()`, or the end of its
        `with` block. With several handles, it holds until the last is removed.

    Example:
        >>> import torch, torch_ext
        >>> import torch.nn.functional as F
        >>> image, middle = torch.tensor([[[[0.0, 10.0], [20.0, 30.0]]]]), torch.zeros(1, 1, 1, 2)
        >>> with torch_ext.patch():
        ...     F.grid_sample(image, middle, align_corners=False)
        tensor([[[[15.]]]])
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
