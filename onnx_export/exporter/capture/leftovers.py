"""Removes the tracer's stand-in tensors from caches that a model filled while it was traced.

RIFE, for one, keeps its grids in a global dict. The next call or export would read a stand-in.
"""

import inspect
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from types import FunctionType, ModuleType
from typing import Any

import torch
from torch._subclasses import FakeTensor


@contextmanager
def leaving_no_stand_ins(model: torch.nn.Module) -> Iterator[None]:
    try:
        yield
    finally:
        for cache in _caches(model):
            for key in [key for key, value in cache.items() if _is_stand_in(value)]:
                del cache[key]


def _is_stand_in(value: Any) -> bool:
    parts = value if type(value) in (tuple, list) else [value]
    return any(issubclass(type(part), FakeTensor) for part in parts)


def _caches(model: torch.nn.Module) -> list[dict[Any, Any]]:
    """The dicts in the model's layers and classes, and in the files that their code reaches."""
    scopes: list[Any] = [vars(each) for layer in model.modules() for each in (layer, type(layer))]
    seen, caches = set(), []
    for scope in scopes:
        for value in list(scope.values()):
            if issubclass(type(value), dict):
                caches.append(value)
            elif (namespace := _namespace(value)) is not None and id(namespace) not in seen:
                seen.add(id(namespace))
                scopes.append(namespace)
    return caches


def _namespace(value: Any) -> dict[str, Any] | None:
    """The globals of a function or a module, unless it is torch's or Python's own."""
    if type(value) not in (FunctionType, ModuleType):
        return None
    namespace = value.__globals__ if inspect.isfunction(value) else vars(value)
    package = str(namespace.get("__name__")).partition(".")[0]
    return None if package == "torch" or package in sys.stdlib_module_names else namespace
