import os
import platform
import signal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import onnx
import pytest

from onnx_export import check
from onnx_export.checker.evidence import gathering, observation
from onnx_export.runtime import process
from tests.support.onnx_models import ENDLESS, RELU, STALE, kinds, model


def test_a_hang_is_a_finding_and_the_next_check_works(monkeypatch):
    monkeypatch.setenv("GRIDWARP_TIMEOUT", "1")
    report = check(model(ENDLESS))
    assert kinds(report, "error") == ["runtime-hang"]
    monkeypatch.delenv("GRIDWARP_TIMEOUT")
    assert check(model(RELU)).ok


@pytest.mark.parametrize("moment", ["running the model", "observing values"])
def test_a_crash_is_a_finding_beside_the_others(moment, monkeypatch):
    check(model(RELU))
    worker = process._idle[os.getpid()].worker

    def crash_at_the_moment(activity):
        if activity.startswith(moment) and worker.poll() is None:
            os.kill(worker.pid, signal.SIGKILL)

    monkeypatch.setattr(gathering, "progress", crash_at_the_moment)
    report = check(model(STALE))
    assert set(kinds(report, "error")) == {"runtime-crash", "wrong-size"}
    assert f"died with SIGKILL while {moment}" in str(report)


@pytest.mark.skipif(platform.machine() != "x86_64", reason="only x86 traps on this division")
def test_a_real_crash_of_onnxruntime():
    overflow = model("g (int32[1] a, int32[1] b) => (int32[1] y) { y = Div(a, b) }")
    (finding,) = check(overflow, {"a": [-(2**31)], "b": [-1]}).errors
    assert finding.kind == "runtime-crash"
    assert "SIGFPE" in finding.message


def test_a_long_loop_is_observed_at_its_start_and_after_its_end(monkeypatch):
    monkeypatch.setattr(observation, "_LOOP_PATIENCE", 0.1)
    text = """g (float[2] x) => (float[2] y) <int64 n = {20000}, float[3] after> {
        a = Loop(n, , x) <body = b (int64 i, bool c, float[2] v) => (bool d, float[2] w)
            <float[4] inside> { d = Identity(c)  inside = Neg(v)  w = Neg(inside) }>
        after = Abs(a)  y = Neg(after) }"""
    report = check(model(text), {"x": [1.0, 2.0]})
    assert [finding.value for finding in report.findings] == ["inside", "after"]
    assert report.values["after"].observed.shape == (2,)


def test_checks_run_side_by_side():
    with ThreadPoolExecutor(2) as pool:
        reports = pool.map(check, [model(RELU), model(STALE)] * 2)
    assert [report.ok for report in reports] == [True, False] * 2


def test_a_script_without_a_main_guard_runs_once_and_may_fork(tmp_path):
    onnx.save(model(RELU), tmp_path / "model.onnx")
    (tmp_path / "script.py").write_text("""
import os, sys, warnings, onnx_export
print(onnx_export.check("model.onnx").ok, flush=True)
warnings.filterwarnings("ignore", ".*use of fork")  # Python 3.12 counts numpy's threads
child = os.fork()
ok = onnx_export.check("model.onnx").ok
if not child:
    sys.exit(not ok)
print(ok, os.waitpid(child, 0)[1], onnx_export.check("model.onnx").ok, "torch" in sys.modules)
""")
    environment = {**os.environ, "PYTHONPATH": str(Path(__file__).parents[3])}
    done = subprocess.run(
        [sys.executable, "script.py"], cwd=tmp_path, env=environment, capture_output=True, text=True
    )
    assert (done.stdout, done.stderr) == ("True\nTrue 0 True False\n", "")


def test_a_refusal_of_a_file_has_no_cpp_signature(tmp_path):
    onnx.save(model(RELU, opset=99), tmp_path / "model.onnx")
    (finding,) = check(tmp_path / "model.onnx").errors
    assert "99" in finding.message
    assert "::" not in finding.message
