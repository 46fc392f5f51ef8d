"""The parent's handle on the worker process, with its limits of time and memory."""

from __future__ import annotations

import atexit
import json
import math
import os
import pickle
import signal
import subprocess
import sys
import threading
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import psutil

_TICK = 0.05  # seconds
_DEFAULT_TIMEOUT = 60.0
_START_TIMEOUT = 300.0
_EXIT_TIMEOUT = 5.0
_GIB = 2**30

#: A worker waits here for the next check, under its parent's id: a forked child needs its own.
_idle: dict[int, _Children] = {}


class Refusal(Exception):
    """onnx or onnxruntime raised an error; the argument is its text."""


class Breakdown(Exception):
    """The worker crashed or hung."""

    def __init__(self, hung: bool, description: str) -> None:
        super().__init__(description)
        self.hung = hung


class OutOfMemory(Breakdown):
    """The worker was stopped at its memory limit."""

    def __init__(self, limit: float) -> None:
        super().__init__(False, f"needed more than {gibibytes(limit)} of memory")


class _Children:
    """A worker, and the guard that cleans up if this process is killed."""

    def __init__(self) -> None:
        self.worker = _python("worker", "serve()", stdout=subprocess.PIPE)
        # In a session of its own, the guard survives a signal to the whole process group.
        watch = f"watch({os.getpid()}, {self.worker.pid})"
        self.guard = _python("guard", watch, stdout=subprocess.DEVNULL, start_new_session=True)
        self.libraries: dict[str, int] = {}  # those that the worker has loaded, with their times

    def announce(self, scratch: Path | None) -> None:
        """Tell the guard which folder to delete."""
        assert self.guard.stdin is not None
        with suppress(OSError):  # a check works without its guard
            self.guard.stdin.write(json.dumps(scratch and str(scratch)).encode() + b"\n")
            self.guard.stdin.flush()

    def stop(self) -> None:
        for process in (self.worker, self.guard):
            _stop(process)


class WorkerProcess:
    """A worker process and a temporary folder, `scratch`, for a `with` block.

    `timeout` is the seconds that one call may take, and `memory` the bytes that it may hold.
    """

    def __init__(self, timeout: float | None = None) -> None:
        self._chosen_timeout = _setting("GRIDWARP_TIMEOUT", "seconds", timeout)
        self._chosen_memory = _setting("GRIDWARP_MEMORY", "GiB")
        self.allow_for(0)
        self._folder = TemporaryDirectory(prefix="gridwarp-", ignore_cleanup_errors=True)
        self.scratch = Path(self._folder.name)
        waiting = _idle.pop(os.getpid(), None)
        self._adopt(waiting or _Children())
        if self._children.worker.poll() is not None or self._children.guard.poll() is not None:
            self.restart()

    def allow_for(self, weight_bytes: int) -> None:
        """Set each limit that the user did not choose, so that it suits a model of this size."""
        self.timeout = self._chosen_timeout or _DEFAULT_TIMEOUT * (1 + weight_bytes // _GIB)
        total = psutil.virtual_memory().total
        usual = min(total / 2 + 2 * weight_bytes, 0.9 * total)
        self.memory = self._chosen_memory * _GIB if self._chosen_memory else usual

    def restart(self) -> None:
        """Replace the worker with a fresh one."""
        old = self._children
        _stop(old.worker)
        self._adopt(_Children())
        old.stop()

    def require_libraries(self, paths: Sequence[str]) -> None:
        """Raise `OSError` or `ValueError` unless each file is a library of custom ops."""
        times = {path: os.stat(path).st_mtime_ns for path in paths}
        # A process keeps the code that it first loaded from a path, even after a rebuild.
        if any(self._children.libraries.get(path, time) != time for path, time in times.items()):
            self.restart()
        self._children.libraries.update(times)
        for path in paths:
            try:
                self.call("try_library", path)
            except (Refusal, Breakdown) as error:
                reason = " ".join(str(error).split(" : ")[-1].split())
                raise ValueError(
                    f"custom_ops has {path}, which onnxruntime cannot register: {reason}"
                ) from None

    def _adopt(self, children: _Children) -> None:
        self._children, self._busy = children, False
        self._providers: list[str] | None = None
        self._worker_id = children.worker.pid
        children.announce(self.scratch)

    def __enter__(self) -> WorkerProcess:
        return self

    def __exit__(self, *_: object) -> None:
        children = self._children
        try:
            with suppress(Breakdown):
                if not self._busy and self._providers is not None:
                    self.call("close")
        finally:
            if self._busy:
                _stop(children.worker)
            self._folder.cleanup()
            children.announce(None)
            if self._busy or _idle.setdefault(os.getpid(), children) is not children:
                children.stop()

    def providers(self) -> list[str]:
        """The available execution providers. The first call waits for the worker to start."""
        if self._providers is None:
            try:
                # In a virtual environment on Windows, the process that we start is only a launcher.
                self._worker_id, self._providers = self._exchange(
                    "greet", (), _START_TIMEOUT, math.inf
                )
            except Breakdown as error:
                raise OSError(
                    f"onnxruntime's process {error} as it started; to see why, run: "
                    f'{sys.executable} -c "import onnxruntime"'
                ) from None
        return self._providers

    def call(self, method: str, *arguments: Any, growth: float = math.inf) -> Any:
        """Call a method of `Worker`. Raises `Refusal` or `Breakdown`.

        Unless the user chose a memory limit, the worker may also grow by only `growth` bytes.
        """
        self.providers()
        memory = self.memory if self._chosen_memory else min(self.memory, self._resident() + growth)
        return self._exchange(method, arguments, self.timeout, memory)

    def _resident(self) -> int:
        with suppress(psutil.Error):
            return int(psutil.Process(self._worker_id).memory_info().rss)
        return 0

    def _exchange(
        self, method: str, arguments: tuple[Any, ...], timeout: float, memory: float
    ) -> Any:
        process, replies = self._children.worker, []
        request = pickle.dumps((method, arguments), protocol=5)

        def talk() -> None:
            assert process.stdin is not None and process.stdout is not None
            with suppress(OSError, EOFError, ValueError, pickle.UnpicklingError):  # the worker died
                process.stdin.write(request)
                process.stdin.flush()
                replies.append(pickle.load(process.stdout))

        self._busy = True
        talker = threading.Thread(target=talk, daemon=True)
        talker.start()
        waited = 0.0  # counted in ticks, so that time spent suspended is no hang
        while talker.is_alive():
            if waited >= timeout:
                _stop(process)
                raise Breakdown(True, f"did not finish in {timeout:g} s")
            talker.join(_TICK)
            waited += _TICK
            if talker.is_alive() and self._resident() > memory:
                _stop(process)
                raise OutOfMemory(memory)
        if not replies:
            with suppress(subprocess.TimeoutExpired):
                process.wait(_EXIT_TIMEOUT)
            _stop(process)
            status = process.returncode
            cause = signal.Signals(-status).name if status < 0 else f"exit status {status}"
            raise Breakdown(False, f"died with {cause}")
        self._busy = False
        result, error = replies[0]
        if error is not None:
            raise Refusal(error)
        return result


def gibibytes(size: float) -> str:
    return f"{size / _GIB:,.1f} GiB"


def _setting(variable: str, unit: str, given: float | None = None) -> float | None:
    """The limit that the user chose: `given`, or else the one in the environment."""
    text = os.environ.get(variable) if given is None else str(given)
    with suppress(ValueError):
        if not text or float(text) > 0:
            return float(text) if text else None
    name = variable if given is None else "the timeout"
    raise ValueError(f"{name} must be a positive number of {unit}, got {text}")


def _python(module: str, call: str, **options: Any) -> subprocess.Popen[bytes]:
    # Not multiprocessing: its spawn reruns the user's script, and a fork is unsafe beside torch.
    code = f"import sys; sys.path[:] = sys.argv[1:]; import {__package__}.{module} as m; m.{call}"
    return subprocess.Popen(
        [sys.executable, "-c", code, *map(os.path.abspath, sys.path)],
        stdin=subprocess.PIPE,
        stderr=subprocess.DEVNULL,
        env={**os.environ, "ORT_DISABLE_TELEMETRY": "1"},
        **options,
    )


def _stop(process: subprocess.Popen[bytes]) -> None:
    process.kill()
    try:
        process.__exit__(None, None, None)  # closes the pipes and waits
    except OSError:  # a pipe to a dead process gives EPIPE, but EINVAL on Windows
        process.wait()


@atexit.register
def _stop_idle() -> None:
    if children := _idle.pop(os.getpid(), None):
        children.stop()
