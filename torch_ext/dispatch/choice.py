"""Which backend runs a call."""

import importlib
import os
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from functools import cache
from typing import Any

import torch

from torch_ext.kernels.backend import Backend

REMEDIES = {
    "cpu": "Install a C++ compiler (GCC or clang) and install gridwarp again",
    "cuda": "Install triton, which comes with CUDA builds of torch on Linux",
}

forced: ContextVar[str | None] = ContextVar("gridwarp_backend", default=None)


@contextmanager
def use_backend(name: str) -> Iterator[None]:
    """Runs this thread's calls on the backend "cpu", "cuda" or "reference".

    Raises if that backend is not available, or cannot reach a call's device. The choice holds for
    the ordinary backward of an eager sampling call; any other backward on CUDA runs in torch's own
    thread, and so on the default backend.
    """
    if name not in ("cpu", "cuda", "reference"):
        raise ValueError(f"name must be one of 'cpu', 'cuda', 'reference', got {name!r}")
    if isinstance(problem := _load(name), ImportError):
        raise RuntimeError(f"the {name} backend is not available ({problem}). {REMEDIES[name]}.")
    token = forced.set(name)
    try:
        yield
    finally:
        forced.reset(token)


def backends() -> dict[str, str | None]:
    """What a call on each kind of device runs on now, such as `{"cpu": "avx2", "cuda": None}`.

    For "cpu" that is "avx512", "avx2", "baseline" or "reference". For "cuda" it is "triton",
    "reference", or None without a GPU.
    """

    def variant(device_type: str) -> str | None:
        name = forced.get() or device_type
        if not _reaches(name, device_type):
            return None
        backend = _load(name)
        return "reference" if isinstance(backend, ImportError) else backend.variant()

    return {"cpu": variant("cpu"), "cuda": variant("cuda") if torch.cuda.is_available() else None}


def backend_for(device: torch.device, name: str | None) -> Backend:
    """The backend `name`, or with None the fastest one for `device`."""
    if name is None:
        return _fastest(device.type)
    if not _reaches(name, device.type):
        raise RuntimeError(
            f"use_backend({name!r}) cannot run tensors on {device}; "
            'move them, or use "reference", which runs anywhere'
        )
    return _load(name)


def _reaches(name: str, device_type: str) -> bool:
    interpreted = name == "cuda" and os.environ.get("TRITON_INTERPRET") == "1"
    return name in ("reference", device_type) or interpreted


@cache
def _load(name: str) -> Any:
    """The backend's module, or the ImportError that says why there is none."""
    try:
        return importlib.import_module(f"torch_ext.kernels.{name}")
    except ImportError as error:
        return error


@cache
def _fastest(device_type: str) -> Backend:
    if device_type not in REMEDIES:
        problem = "there are fast kernels for CPU and CUDA only"
    elif isinstance(backend := _load(device_type), ImportError):
        problem = f"{backend}. {REMEDIES[device_type]} to get the fast one"
    else:
        return backend
    warnings.warn(
        f"gridwarp uses its slow reference backend on {device_type}: {problem}.",
        RuntimeWarning,
        stacklevel=1,
    )
    return _load("reference")
