"""Hands out kernels that have passed their proof, and torch's sampler where they cannot."""

import contextlib
import functools
import subprocess
import sys
import textwrap
import threading
import warnings
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor
from triton.runtime import driver

from torch_ext.call.spec import Operand
from torch_ext.kernels import fallback, reference
from torch_ext.kernels.backend import Launcher
from torch_ext.kernels.cuda import families
from torch_ext.kernels.cuda.families import Family
from torch_ext.kernels.cuda.launch import INTERPRETED
from torch_ext.kernels.cuda.planner import Plan
from torch_ext.kernels.cuda.proof import Disproved, prove

OLDEST_CAPABILITY = (7, 0)  # the first with relaxed atomics
COMPILER_REMEDY = "Install a C compiler and Python's headers, or name the compiler in $CC"
TRITON_REMEDY = (
    "Install the Triton that your torch requires and a driver for its CUDA, and empty Triton's "
    "cache (~/.triton/cache)"
)
CAPTURING = "a kernel cannot be tested during a graph capture. Make the same call before capturing"

_lock = threading.Lock()  # one proof at a time
_proved: set[frozenset[Any]] = set()
_failures: dict[int | None, str] = {}  # by device index: why no more kernels are tried there
_warned: set[str] = set()


def _method(family: Family) -> Callable[..., Launcher]:
    def plan(self: "Triton", options: Any, *operands: Operand | None) -> Launcher:
        if not family.takes(options):
            return getattr(reference, family.name)(options, *operands)
        if not family.scatters(operands):
            return self._plan(family, options, operands, False)
        return _Scattering(self._plan, family, options, operands)

    return plan


class _Scattering:
    """The launcher of a scatter, which follows torch's deterministic switch at each call."""

    def __init__(self, plan: Callable[..., Launcher], *call: Any) -> None:
        self._plan = functools.partial(plan, *call)
        now = torch.are_deterministic_algorithms_enabled()
        self._launchers = {now: self._plan(now)}

    def __call__(self, *tensors: Tensor) -> None:
        now = torch.are_deterministic_algorithms_enabled()
        if now not in self._launchers:
            self._launchers = self._launchers | {now: self._plan(now)}
        self._launchers[now](*tensors)


class Triton:
    """The backend. Where a `strict` one would have to fall back, it raises."""

    follows_torch = True  # its kernels heed `Spec.like_torch`

    def __init__(self, *, strict: bool) -> None:
        self._strict = strict

    def variant(self) -> str:
        if obstacle := None if INTERPRETED else _obstacle(None):
            _warn_once(obstacle)  # `patch()` asks, and then keeps its calls from us
        return fallback.variant() if obstacle or _failures else "triton"

    plan_pull = _method(families.PULL)
    plan_push = _method(families.PUSH)
    plan_slope = _method(families.SLOPE)
    plan_weigh = _method(families.WEIGH)
    plan_weigh_backward = _method(families.WEIGH_BACKWARD)
    plan_attend = _method(families.ATTEND)
    plan_attend_backward = _method(families.ATTEND_BACKWARD)
    plan_correlate = _method(families.CORRELATE)
    plan_correlate_backward = _method(families.CORRELATE_BACKWARD)
    plan_prefilter = _method(families.PREFILTER)

    def _plan(
        self, family: Family, options: Any, operands: Sequence[Any], deterministic: bool
    ) -> Launcher:
        device = next(each for each in operands if each).device

        def instead(reason: str) -> Launcher:
            if self._strict:
                raise RuntimeError(f"the cuda backend cannot run on {device}: {reason}.") from None
            _warn_once(reason)
            return getattr(fallback, family.name)(options, *operands)

        def settle() -> Launcher | None:
            """The launcher for good: proved kernels, or the fallback. None if no proof can run."""
            with _lock:
                failed = not self._strict and device.index in _failures
                reason = _failures[device.index] if failed else _obstacle(device.index)
                if reason is None:
                    launch, planner = family.plan(options, operands, deterministic)
                    if planner.kinds in _proved:
                        return launch
                    try:
                        return launch if _passes(family, operands, deterministic, planner) else None
                    except Exception as error:
                        reason = _explain(error)
                if not self._strict:
                    _failures[device.index] = reason
            return instead(reason)

        if INTERPRETED:
            return family.plan(options, operands, deterministic)[0]
        settled = settle()

        def settle_and_launch(*tensors: Tensor) -> None:
            """For a plan that has had no proof: the first call outside a capture settles it."""
            nonlocal settled
            settled = settled or settle()
            (settled or instead(CAPTURING))(*tensors)

        return settled or settle_and_launch


def _passes(family: Family, operands: Sequence[Any], deterministic: bool, planner: Plan) -> bool:
    """Raises if the proof fails. False where none can run, which is in a capture."""
    if _is_capturing(planner.device):
        return False
    with contextlib.redirect_stdout(_Muted()):
        prove(family, operands, deterministic, planner)
    _proved.add(planner.kinds)
    return True


@functools.cache
def _obstacle(index: int | None) -> str | None:
    """What rules out every kernel on this device, or with None on the current one."""
    if torch.version.hip:
        return "its kernels are for NVIDIA's warps of 32 threads, and this is ROCm"
    try:
        capability = driver.active.get_device_capability(index)  # builds Triton's launcher
    except Exception as error:
        return _explain(error)
    if capability >= OLDEST_CAPABILITY:
        return None
    wanted, found = ("{}.{}".format(*each) for each in (OLDEST_CAPABILITY, capability))
    return f"its kernels need compute capability {wanted}, and this GPU has {found}"


def _is_capturing(device: torch.device) -> bool:
    if device.type != "cuda":
        return False
    with torch.cuda.device(device):
        return torch.cuda.is_current_stream_capturing()


def _explain(error: Exception) -> str:
    """The cause and a remedy, in brief. A lack of memory is raised: it is the user's to mend."""
    if isinstance(error, MemoryError | torch.OutOfMemoryError) or "out of memory" in str(error):
        raise error
    while isinstance(error.__cause__, Exception):
        error = error.__cause__  # Triton's outer errors quote the kernel's source
    # Triton runs the C compiler unguarded, and wraps the failures of its own tools.
    no_compiler = isinstance(error, subprocess.CalledProcessError | FileNotFoundError)
    remedy = COMPILER_REMEDY if no_compiler or "C compiler" in str(error) else TRITON_REMEDY
    cause = str(error) if isinstance(error, Disproved) else f"{type(error).__name__}: {error}"
    summary = textwrap.shorten(cause, 200).rstrip(".")
    return f"{summary}. {remedy}"


def _warn_once(reason: str) -> None:
    topic = "capture" if reason is CAPTURING else "failure"
    if topic not in _warned:
        _warned.add(topic)
        message = f"gridwarp falls back to torch's sampler on this GPU: {reason}."
        warnings.warn(message, RuntimeWarning, stacklevel=1)


class _Muted:
    """Standard output without this thread's prints: when ptxas fails, Triton prints all the PTX."""

    def __init__(self) -> None:
        self._stream, self._thread = sys.stdout, threading.get_ident()

    def write(self, text: str) -> int:
        if self._stream is None or threading.get_ident() == self._thread:
            return len(text)
        return self._stream.write(text)

    def __getattr__(self, name: str) -> Any:
        return getattr(self._stream, name)
