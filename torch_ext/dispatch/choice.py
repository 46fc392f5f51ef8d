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
    """Runs this thread's calls on one backend inside a `with` block, to compare or to debug.

    The choice also holds for a call's backward, unless that is compiled: on CUDA it then takes the
    default backend.

    Args:
        name: "cpu" for the C++ kernels, "cuda" for the Triton kernels, "torch" for torch's own
            sampler wherever it gives our results, or "reference" for slow, plain torch code that
            runs on any device.

    Raises:
        RuntimeError: if that backend is not available, or cannot reach a call's device.

    Example:
        >>> import torch, torch_ext
        >>> row, flow = torch.tensor([[[10.0, 20.0, 30.0]]]), torch.ones(1, 1, 3)
        >>> with torch_ext.use_backend("reference"):
        ...     torch_ext.warp(row, flow)
        tensor([[[20., 30.,  0.]]])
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
    """Says which kernels a call on each kind of device runs on now.

    Returns:
        A dict with the keys "cpu" and "cuda". Our own kernels are "avx512", "avx2" or "baseline" on
        the CPU, and "triton" on CUDA. Where they cannot run, the value is "torch". Without a GPU,
        "cuda" is None.

    Example:
        >>> import torch_ext
        >>> torch_ext.backends()  # such as {'cpu': 'avx2', 'cuda': None}
        {'cpu': ..., 'cuda': ...}
        >>> with torch_ext.use_backend("torch"):
        ...     torch_ext.backends()["cpu"]
        'torch'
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
