"""Steps run in a child process, since one may crash, hang, or leave CUDA refusing all work."""

from __future__ import annotations

import importlib
import multiprocessing
import textwrap
import traceback
import warnings
from collections.abc import Callable
from concurrent import futures
from typing import Any

EMULATOR = "tests.support.ptx.plugin"


class Failed(Exception):
    """A step gave no result."""


class Worker:
    """Keeps its process, and so the compiled kernels, until a step fails."""

    def __init__(self, *, emulated: bool) -> None:
        self._emulated = emulated
        self._pool: futures.ProcessPoolExecutor | None = None
        self._processes: set[multiprocessing.process.BaseProcess] = set()

    def run(self, step: Callable[[], Any], seconds: float) -> Any:
        others = set(multiprocessing.active_children())
        if self._pool is None:
            context = multiprocessing.get_context("spawn")
            self._pool = futures.ProcessPoolExecutor(1, context, _prepare, (self._emulated,))
        try:
            future = self._pool.submit(_attempt, step)
            self._processes |= set(multiprocessing.active_children()) - others
            return future.result(seconds)
        except futures.TimeoutError:
            reason = f"stopped after {seconds:.0f} s"
        except futures.BrokenExecutor:
            reason = "its process died"
        except Failed as failure:
            reason = str(failure)
        self.stop()
        raise Failed(reason)

    def stop(self) -> None:
        while self._processes:  # the pool would wait for a step that hangs
            self._processes.pop().kill()
        if self._pool is not None:
            self._pool.shutdown(cancel_futures=True)
            self._pool = None


def _prepare(emulated: bool) -> None:
    if emulated:
        importlib.import_module(EMULATOR)
    warnings.filterwarnings("error", "gridwarp falls back")  # the warning holds the cause


def _attempt(step: Callable[[], Any]) -> Any:
    try:
        return step()
    except Exception as error:  # Triton's own errors may not survive the way to the parent
        traceback.print_exc()
        raise Failed(textwrap.shorten(f"{type(error).__name__}: {error}", 500)) from None
