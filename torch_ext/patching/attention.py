"""Routes the deformable attention of `transformers` to ours, without ever importing it.

Each model's file has its own copy of a class or a function. Some models keep that function in an
attribute, so it is the function's code that is replaced, and not its name in the file.
"""

import inspect
import sys
import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import cache
from importlib.machinery import ModuleSpec, PathFinder
from types import CodeType, FunctionType, ModuleType
from typing import Any

import torch
from torch import Tensor
from torch.compiler import is_dynamo_compiling

from torch_ext.call.spec import widened
from torch_ext.dispatch.choice import has_fast_kernels
from torch_ext.dispatch.torch_private import in_checkpoint, is_plain
from torch_ext.functional import deformable_attention
from torch_ext.kernels.fallback.aten import is_finite
from torch_ext.patching.samplers import is_ours
from torch_ext.patching.stand_ins import STAND_INS

_lock = threading.RLock()
_users = 0
_exports = 0  # those users that want the calls whole, whatever backend would run them
_original_code: dict[FunctionType, CodeType] = {}


@contextmanager
def routed(for_export: bool = True) -> Iterator[None]:
    """Routes the models that are imported now or inside the block."""
    global _users, _exports
    with _lock:
        if not _users:
            sys.meta_path.insert(0, _Watcher)
        _users, _exports = _users + 1, _exports + for_export
    try:
        for name, module in list(sys.modules.items()):
            if _is_a_models_file(name) and module:
                _route_all(module)
        yield
    finally:
        with _lock:
            _users, _exports = _users - 1, _exports - for_export
            if not _users and not sys.is_finalizing():  # a patch may last until Python exits
                sys.meta_path[:] = [each for each in sys.meta_path if each is not _Watcher]
                while _original_code:
                    function, code = _original_code.popitem()
                    function.__code__ = code


class _Watcher:
    """Finds a model's file as Python would, and routes it once it has run."""

    @staticmethod
    def find_spec(name: str, path: Any = None, target: Any = None) -> ModuleSpec | None:
        spec = PathFinder.find_spec(name, path, target) if _is_a_models_file(name) else None
        if spec and spec.loader:
            loader: Any = spec.loader

            def exec_module(module: ModuleType) -> None:
                del loader.exec_module
                loader.exec_module(module)
                _route_all(module)

            loader.exec_module = exec_module
        return spec


def _is_a_models_file(name: str) -> bool:
    return name.startswith("transformers.models.") and ".modeling_" in name


def _route_all(module: ModuleType) -> None:
    for name, stand_in in STAND_INS.items():
        found = vars(module).get(name)
        function = vars(found).get("forward") if isinstance(found, type) else found
        with _lock:
            if not _users or not isinstance(function, FunctionType) or function in _original_code:
                continue
            if _is_recognized(function, function.__code__, stand_in):
                names, code = function.__globals__, function.__code__
                names["_gridwarp_attention"] = _fused
                originals = names.setdefault("_gridwarp_originals", {})
                originals[stand_in.__name__] = FunctionType(code, names)
                # A copy, since torch.compile keeps what it compiled with the code, for one file.
                _original_code[function], function.__code__ = code, stand_in.__code__.replace()


@cache
def _is_recognized(function: FunctionType, code: CodeType, stand_in: FunctionType) -> bool:
    """Whether the parameters are those of the stand-in, and a small call gives our result."""
    names = list(inspect.signature(function, follow_wrapped=False).parameters)
    if code.co_freevars or names != list(inspect.signature(stand_in).parameters):
        return False

    def numbers(*shape: int) -> Tensor:
        steps = torch.arange(torch.Size(shape).numel(), dtype=torch.float64, device="cpu")
        return steps.square().sin().view(shape) * 0.7 + 0.5  # some locations are outside

    sizes, axes = [(3, 4), (2, 1)], (5,) if "num_points_list" in names else (2, 3)
    call = {
        "value": numbers(2, 14, 2, 3),
        "value_spatial_shapes": torch.tensor(sizes, device="cpu"),
        "value_spatial_shapes_list": sizes,
        "sampling_locations": numbers(2, 4, 2, *axes, 2),
        "attention_weights": numbers(2, 4, 2, *axes),
        "num_points_list": [2, 3],
        "method": "default",
    }
    arguments = [call.get(name) for name in names]
    scope = {"_gridwarp_attention": lambda *call: deformable_attention(*call[:4], points=call[4])}
    try:
        ours, theirs = FunctionType(stand_in.__code__, scope)(*arguments), function(*arguments)
        return ours.shape == theirs.shape and torch.allclose(ours, theirs)
    except Exception:  # whatever another version does, it must not stop the import or the patch
        return False


def _fused(
    value: Tensor, sizes: Any, locations: Tensor, weights: Tensor, points: Sequence[int] | None
) -> Tensor | None:
    """Our result, or None where the program could tell it from theirs by more than its speed."""
    if not (_exports or _may_fuse(value, locations)):
        return None
    autocast = torch.is_autocast_enabled(value.device.type)
    if not autocast and not value.dtype == locations.dtype == weights.dtype:
        return None
    # On the CPU torch gives NaN for a location that is not finite, and a diverged network shows.
    shows_nan = value.is_cpu and not _exports
    if shows_nan and not is_dynamo_compiling() and is_plain(locations):
        if not is_finite(locations.detach()):
            return None
        shows_nan = False
    try:
        result = deformable_attention(value, sizes, locations, weights, points=points)
    except (TypeError, ValueError):
        return None
    if shows_nan:
        nan_or_zero = (locations * 0).flatten(3).sum(3, keepdim=True).to(result.dtype)
        result = (result.unflatten(2, value.shape[2:]) + nan_or_zero).flatten(2)
    return result.to(widened(result.dtype)) if autocast else result


def _may_fuse(value: Tensor, locations: Tensor) -> bool:
    if not is_ours(value, locations) or not has_fast_kernels("cpu" if value.is_cpu else "cuda"):
        return False
    # A checkpoint may be recomputed after the patch ends, and must then save the same tensors.
    return is_dynamo_compiling() or not in_checkpoint()
