"""The parent's handle on the worker process."""

from __future__ import annotations

import atexit
import os
import pickle
import signal
import subprocess
import sys
import threading
from contextlib import suppress
from typing import Any

# Not multiprocessing: its spawn runs the user's script again, and a fork is unsafe beside torch.
_START = (
    "import sys; sys.path[:] = sys.argv[1:]; from onnx_export.runtime.worker import serve; serve()"
)
_TICK = 0.25  # seconds
_DEFAULT_TIMEOUT = 60.0
_START_TIMEOUT = 300.0
_EXIT_TIMEOUT = 5.0

#: A worker waits here for the next check, under its parent's id: a forked child needs its own.
_idle: dict[int, subprocess.Popen[bytes]] = {}


class Refusal(Exception):
    """onnx or onnxruntime raised an error; the argument is its text."""


class Breakdown(Exception):
    """The worker crashed or hung."""

    def __init__(self, hung: bool, description: str) -> None:
        super().__init__(description)
        self.hung = hung


class WorkerProcess:
    """A worker process, for a `with` block. `timeout` is the seconds that one call may take."""

    def __init__(self, timeout: float | None = None) -> None:
        self._chosen = _timeout_from_environment() if timeout is None else timeout
        self.timeout = _DEFAULT_TIMEOUT if self._chosen is None else self._chosen
        if not self.timeout > 0:
            raise ValueError(
                f"the timeout must be a positive number of seconds, got {self.timeout}"
            )
        waiting = _idle.pop(os.getpid(), None)
        self._process = waiting or _start()
        self._busy = False
        self._providers: list[str] | None = None
        if self._process.poll() is not None:
            self.restart()

    def allow_for(self, weight_bytes: int) -> None:
        """Unless the user chose a timeout, give a large model as long again for each GiB."""
        if self._chosen is None:
            self.timeout = _DEFAULT_TIMEOUT * (1 + weight_bytes // 2**30)

    def restart(self) -> None:
        """Replace the worker with a fresh one."""
        _stop(self._process)
        self._process, self._busy, self._providers = _start(), False, None

    def __enter__(self) -> WorkerProcess:
        return self

    def __exit__(self, *_: object) -> None:
        if self._busy:
            _stop(self._process)
            return
        try:
            if self._providers is not None:
                self.call("close")
        except Breakdown:
            return
        if _idle.setdefault(os.getpid(), self._process) is not self._process:
            _stop(self._process)

    def providers(self) -> list[str]:
        """The available execution providers. The first call waits for the worker to start."""
        if self._providers is None:
            try:
                self._providers = self._exchange("providers", (), _START_TIMEOUT)
            except Breakdown as error:
                raise OSError(
                    f"onnxruntime's process {error} as it started; to see why, run: "
                    f'{sys.executable} -c "import onnxruntime"'
                ) from None
        return self._providers

    def call(self, method: str, *arguments: Any) -> Any:
        """Call a method of `Worker`. Raises `Refusal` or `Breakdown`."""
        self.providers()
        return self._exchange(method, arguments, self.timeout)

    def _exchange(self, method: str, arguments: tuple[Any, ...], timeout: float) -> Any:
        process, replies = self._process, []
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


def _timeout_from_environment() -> float | None:
    text = os.environ.get("GRIDWARP_TIMEOUT")
    try:
        return float(text) if text else None
    except ValueError:
        raise ValueError(f"GRIDWARP_TIMEOUT must be a number of seconds, got {text!r}") from None


def _start() -> subprocess.Popen[bytes]:
    return subprocess.Popen(
        [sys.executable, "-c", _START, *map(os.path.abspath, sys.path)],
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        stderr=subprocess.DEVNULL,
        env={**os.environ, "ORT_DISABLE_TELEMETRY": "1"},
    )


def _stop(process: subprocess.Popen[bytes]) -> None:
    process.kill()
    try:
        process.__exit__(None, None, None)  # closes the pipes and waits
    except BrokenPipeError:
        process.wait()


@atexit.register
def _stop_idle() -> None:
    if process := _idle.pop(os.getpid(), None):
        _stop(process)
