"""`scripts/gpu`, rehearsed on the emulator. No test here depends on how long a kernel takes."""

import math
import os
import re
import subprocess
import sys
import time
from functools import partial
from pathlib import Path

import pytest
import torch

from scripts.benchmarks.gpu import odd, run, speed, tests
from scripts.benchmarks.gpu.worker import Worker

ROOT = Path(__file__).parents[2]
pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="Triton is for Linux")
without_a_gpu = pytest.mark.skipif(torch.cuda.is_available(), reason="there is a GPU")


def rehearse(folder, *options, **environment):
    command = [sys.executable, "-m", "scripts.benchmarks.gpu", "--rehearse", "--seconds=7200"]
    environment = os.environ | environment | {"TRITON_CACHE_DIR": str(folder)}
    output = folder / "gpu.txt"
    subprocess.run(
        [*command, f"--output={output}", *options], cwd=ROOT, env=environment, check=True
    )
    return output.read_text("utf-8")


@without_a_gpu
def test_a_rehearsal_of_each_part(tmp_path):
    steps = "rows/frame forward", "patch/frame both", "models/decoder forward"
    only = "--only", "tests", *steps, "nan/2d bilinear zeros aligned no-cudnn"
    text = rehearse(tmp_path, *only, PYTEST_ADDOPTS="-k reduced_labels")
    assert "REHEARSAL" in text.splitlines()[0]
    assert "test_right_results[reduced_labels] PASSED" in text
    assert len(re.findall(r"^frame \w+( +\d+\.\d{4}){3} .*×", text, re.M)) == 2
    assert re.search(r"^decoder forward( +\d+\.\d{4}){2} .*×", text, re.M)
    # On the CPU torch gives NaN for these, and on a GPU ATen gives 0.
    assert re.search(r"DIFFERS at nan, inf.*\n  torch +nan .*\n  patch( +0 0 0 0){5}\n", text)
    summary = text[text.index("## summary") :].splitlines()[1:-1]
    assert [each.split(":")[0] for each in summary] == ["tests", "rows", "patch", "models", "nan"]


@without_a_gpu
@pytest.mark.slow
def test_a_whole_rehearsal(tmp_path):
    text = rehearse(tmp_path)
    assert text.count("Target of 2× and none under 1×: MISSED") == 2 * 3 * 2  # an emulator is slow
    assert f"of {len(odd.steps('cpu'))} calls" in text


@without_a_gpu
def test_without_a_gpu_it_says_so():
    path = os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]])
    call = partial(subprocess.run, env=os.environ | {"PATH": path}, capture_output=True, text=True)
    result = call([ROOT / "scripts/gpu"])
    assert (result.returncode, result.stdout) == (2, "")
    assert result.stderr == "scripts/gpu: needs a GPU, and torch sees none\n"


def run_steps(steps, seconds, step_seconds):
    worker, lines = Worker(emulated=False), []
    part = run.Part("part", 1, steps, "", str, list)
    try:
        run._run_part(part, worker, time.monotonic() + seconds, step_seconds, lines.append)
    finally:
        worker.stop()
    return lines


def test_a_step_that_raises_or_crashes_costs_only_its_process():
    steps = {"a": os.getpid, "b": os.getpid, "raises": partial(math.sqrt, None), "c": os.getpid}
    steps |= {"crashes": partial(os._exit, 1), "d": os.getpid}
    a, b, raised, c, crashed, d = run_steps(steps, 600, 600)
    assert raised.startswith("raises: FAILED: TypeError")
    assert crashed == "crashes: FAILED: its process died"
    assert a == b and len({os.getpid(), int(a), int(c), int(d)}) == 4


def test_a_step_that_hangs_is_stopped_and_none_begins_without_time():
    hangs = {"hangs": partial(time.sleep, 10**6)}
    assert run_steps(hangs, 600, 1) == ["hangs: FAILED: stopped after 1 s"]
    assert run_steps(hangs, 0, 1) == ["hangs: not run, for lack of time"]


def test_tests_that_run_out_of_time_are_stopped_and_do_not_pass():
    assert tests.run_tests(print, 0, emulated=True) == (False, "ended by SIGKILL, given 0 s")


@pytest.mark.parametrize(
    ("speedups", "verdict"),
    [((1.1, 4), "MET"), ((0.9, 9), "MISSED"), ((1.5, 2.5), "MISSED"), ((3,), "UNKNOWN")],
)
def test_the_verdict_needs_the_mean_and_every_row(speedups, verdict):
    records = [{"name": "row", "pass": "both", "speedup": {"median": each}} for each in speedups]
    (line,) = speed.summary(records, rows_wanted=2)
    assert f"none under 1×: {verdict}" in line
