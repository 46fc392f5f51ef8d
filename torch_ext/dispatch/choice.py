"""Which backend runs a call."""

import importlib
import os
import sys
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from functools import cache
from typing import Any

import torch

from torch_ext.kernels import fallback
from torch_ext.kernels.backend import Backend

NAMES = {"cpu": "cpu", "cuda": "cuda", "torch": "fallback", "reference": "reference"}
FAST_DEVICES = ("cpu", "cuda")

forced: ContextVar[str | None] = ContextVar("gridwarp_backend", default=None)


@contextmanager
def use_backend(name: str) -> Iterator[None]:
    """Runs this thread's calls on the backend "cpu", "cuda", "torch" or "reference".

    Raises if that backend is not available, or cannot reach a call's device. The choice also holds
    for a call's backward, unless that is compiled: on CUDA it then takes the default backend.
    """
    if name not in NAMES:
        raise ValueError(f"name must be one of {', '.join(map(repr, NAMES))}, got {name!r}")
    if isinstance(problem := _load(name), ImportError):
        raise RuntimeError(f"the {name} backend is not available ({problem}). {_remedy(name)}.")
    token = forced.set(name)
    try:
        yield
    finally:
        forced.reset(token)


def backends() -> dict[str, str | None]:
    """What a call on each kind of device runs on now, such as `{"cpu": "avx2", "cuda": None}`.

    Our own kernels are "avx512", "avx2" or "baseline" on the CPU, and "triton" on CUDA. Where they
    cannot run it is "torch". Without a GPU, "cuda" is None.
    """

    def variant(device_type: str) -> str | None:
        name = forced.get() or device_type
        if not _reaches(name, device_type):
            return None
        backend = _load(name)
        return (fallback if isinstance(backend, ImportError) else backend).variant()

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
    backend = _load(name)
    return getattr(backend, "forced", backend)  # one that raises where it would fall back


def has_fast_kernels(device_type: str) -> bool:
    """Whether calls on this kind of device run on our own kernels, or on a forced backend."""
    if forced.get() is not None:
        return forced.get() != "torch"
    backend = _fastest(device_type)
    return backend is not fallback and (device_type == "cpu" or backend.variant() != "torch")


def prefer_huge_pages(fresh: torch.Tensor) -> None:
    """A hint for a dense CPU tensor that is about to be written. It needs the C++ extension."""
    if not isinstance(cpu := _load("cpu"), ImportError):
        cpu.native.module.prefer_huge_pages(fresh.data_ptr(), fresh.nbytes)


def _reaches(name: str, device_type: str) -> bool:
    interpreted = name == "cuda" and os.environ.get("TRITON_INTERPRET") == "1"
    return name in ("reference", "torch", device_type) or interpreted


@cache
def _load(name: str) -> Any:
    """The backend's module, or the ImportError that says why there is none."""
    try:
        return importlib.import_module(f"torch_ext.kernels.{NAMES[name]}")
    except ImportError as error:
        return error


@cache
def _fastest(device_type: str) -> Backend:
    if device_type not in FAST_DEVICES:
        problem = "its own kernels are for the CPU and CUDA. To use them, move the tensors there"
    elif isinstance(backend := _load(device_type), ImportError):
        problem = f"{backend}. {_remedy(device_type)}"
    else:
        return backend
    warnings.warn(
        f"gridwarp runs on torch's sampler on {device_type}, or on slow code where that lacks an "
        f"option: {problem}.",
        RuntimeWarning,
        stacklevel=1,
    )
    return fallback


def _remedy(name: str) -> str:
    if name == "cuda":
        return "Install triton, which comes with CUDA builds of torch on Linux and under WSL"
    compiler = {
        "darwin": "xcode-select --install",
        "win32": "MinGW-w64's g++, and set CXX=g++ and CMAKE_GENERATOR=Ninja",
    }.get(sys.platform, "GCC or clang 10 or later")
    return f"Install a C++ compiler ({compiler}), then gridwarp again with pip's --no-cache-dir"
