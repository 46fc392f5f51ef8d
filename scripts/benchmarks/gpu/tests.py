"""A sample of the tests that runs every kernel."""

from __future__ import annotations

import importlib.util
import os
import re
import signal
import subprocess
import sys
import threading
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from scripts.benchmarks.gpu.worker import EMULATOR

ROOT = Path(__file__).parents[3]
FOLDER = "tests/torch_ext/kernels/cuda/"
SAMPLE = (
    "test_cuda_sample.py",
    "test_cuda_gpu.py::test_many_programs_at_once",
    "test_cuda_gpu.py::test_kernels_run_in_the_current_stream",
    "test_cuda_gpu.py::test_a_captured_graph_replays_on_new_values",
    "test_cuda_gpu.py::test_deterministic_gradients_repeat_bit_for_bit",
)
PROCESSES = 8  # the time goes into compiling, which the processors share


def run_tests(write: Callable[[str], None], seconds: float, emulated: bool) -> tuple[bool, str]:
    """Writes each verdict as it comes. Returns whether all passed, and the count of each."""
    command = [sys.executable, "-u", "-m", "pytest", "-v", "--tb=short", "--no-header", "-rN"]
    if emulated:
        command += ["-p", EMULATOR]
    elif importlib.util.find_spec("xdist"):
        command += ["-n", "auto", f"--maxprocesses={PROCESSES}"]
    with subprocess.Popen(
        [*command, "--color=no", *(FOLDER + each for each in SAMPLE)],
        cwd=ROOT,
        env=os.environ | {"OMP_NUM_THREADS": "1"},
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        start_new_session=True,  # so that its own children can be stopped with it
    ) as process:

        def stop() -> None:
            with suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)

        timer, last = threading.Timer(seconds, stop), ""
        timer.start()
        try:
            for line in filter(None, map(str.rstrip, process.stdout)):
                write(last := re.sub(rf"{FOLDER}|^\[gw\d+\] ", "", line))
            process.wait()
        finally:
            timer.cancel()
            stop()
    if process.returncode < 0:
        return False, f"ended by {signal.Signals(-process.returncode).name}, given {seconds:.0f} s"
    return process.returncode == 0, last.strip("= ")
