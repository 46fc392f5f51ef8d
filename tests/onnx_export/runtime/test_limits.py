"""The worker's memory is limited, and neither it nor its files outlive its parent."""

import errno
import os
import signal
import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path

import onnx
import psutil
import pytest

from onnx_export import check, lower
from onnx_export.cli import main
from onnx_export.runtime import process
from tests.support.onnx_models import ENDLESS, RELU, WEIGHT, doubling, model

COMMAND = "from onnx_export.cli import main; main(['check', 'm.onnx'])"
# The fork inherits the pipes to the worker and the guard, and holds them open.
WITH_A_FORK = """
import os, onnx_export, sys
onnx_export.value_infos("m.onnx")
if not os.fork():
    sys.stdin.read()
    os._exit(0)
onnx_export.check("m.onnx")
"""


def wait_until(condition):
    deadline = time.monotonic() + 60
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.05)


def has_ended(child):
    with suppress(psutil.NoSuchProcess):
        return child.status() == psutil.STATUS_ZOMBIE
    return True


@pytest.mark.parametrize(
    ("script", "kill", "number"),
    [
        (COMMAND, os.kill, signal.SIGTERM),
        (COMMAND, os.kill, signal.SIGKILL),
        (COMMAND, os.killpg, signal.SIGKILL),
        (WITH_A_FORK, os.kill, signal.SIGTERM),
    ],
    ids=["terminated", "killed", "group killed", "forked"],
)
def test_nothing_outlives_the_parent(tmp_path, script, kill, number):
    endless = model(ENDLESS)
    endless.graph.initializer.append(onnx.numpy_helper.from_array(WEIGHT, "w"))
    onnx.save(endless, tmp_path / "m.onnx")
    (temporary := tmp_path / "tmp").mkdir()
    root = Path(__file__).parents[3]
    with subprocess.Popen(
        [sys.executable, "-c", script],
        cwd=tmp_path,
        env={**os.environ, "PYTHONPATH": str(root), "TMPDIR": str(temporary)},
        stdin=subprocess.PIPE,
        start_new_session=True,
    ) as parent:
        family = psutil.Process(parent.pid)

        def is_looping():
            busy = any(child.cpu_times().user > 0.7 for child in family.children())
            return busy and any(temporary.glob("*/weights"))

        try:
            wait_until(is_looping)
            children = [x for x in family.children() if x.cmdline() != family.cmdline()]
        finally:
            kill(parent.pid, number)
        assert len(children) == 2
        wait_until(lambda: all(map(has_ended, children)) and not any(temporary.glob("gridwarp*")))
    assert parent.returncode == -number


@pytest.mark.parametrize("command", ["check", "inspect", "repair", "lower"])
def test_a_model_that_explodes_in_inference_is_refused(command, tmp_path, capsys, monkeypatch):
    monkeypatch.setattr("onnx_export.checker.evidence.inference._LEAST_MEMORY", 2**25)
    onnx.save(doubling(40), tmp_path / "m.onnx")
    assert main([command, str(tmp_path / "m.onnx")]) == 2
    (line,) = capsys.readouterr().err.splitlines()
    assert "GRIDWARP_MEMORY" in line


def test_a_long_vector_that_is_too_much_for_data_propagation_is_still_taken(monkeypatch):
    monkeypatch.setattr("onnx_export.checker.evidence.inference._LEAST_MEMORY", 2**25)
    long = model("g (float[1000000] x) => (float[1000000] y) { y = Add(x, x) }")
    assert check(long).findings == []
    assert lower(long) == long


def test_a_run_past_the_memory_limit_is_a_finding(monkeypatch):
    monkeypatch.setenv("GRIDWARP_MEMORY", "0.3")
    growing = ENDLESS.replace("[2]", "[?]").replace("Neg(v)", "Concat<axis = 0>(v, v)")
    (finding,) = check(model(growing), {"x": [1.0]}).errors
    assert finding.kind == "runtime-crash" and "more than 0.3 GiB" in finding.message
    assert "GRIDWARP_MEMORY" in finding.fix


@pytest.mark.parametrize("text", ["much", "0", "-1", "nan"])
def test_a_bad_memory_limit_is_named(monkeypatch, text):
    monkeypatch.setenv("GRIDWARP_MEMORY", text)
    with pytest.raises(ValueError, match=f"GRIDWARP_MEMORY must be .* GiB, got {text}"):
        check(model(RELU))


def test_a_dead_worker_is_a_breakdown_also_where_its_pipe_raises_einval():
    class WindowsPipe:
        def write(self, data=None):
            raise OSError(errno.EINVAL, "Invalid argument")

        close = write

    with process.WorkerProcess() as worker:
        worker.providers()
        child = worker._children.worker
        child.kill()
        child.stdin.close()
        child.stdin = WindowsPipe()
        with pytest.raises(process.Breakdown, match="died"):
            worker.call("close")
