"""A command that is interrupted as it starts, or has no room to work in, ends plainly."""

import errno
import json
import resource
import signal
import subprocess
import sys
import tempfile
from contextlib import suppress
from pathlib import Path

import onnx
import pytest
import torch

import onnx_export
from onnx_export.cli import main
from onnx_export.cli.outcomes import Outcome
from onnx_export.runtime import process
from tests.support import quick
from tests.support.onnx_models import RELU, linear, model

# The signal arrives within an import that, like an extension module's, would hide it.
SIGNALLED = """
import signal, sys

class Signaller:
    def find_spec(self, name, *_):
        if name == sys.argv[1]:
            try:
                signal.raise_signal(int(sys.argv[2]))
            except BaseException:
                raise ImportError("initialization failed") from None

signal.signal(signal.SIGINT, signal.default_int_handler)
sys.meta_path.insert(0, Signaller())
from onnx_export.cli import main
sys.exit(main([*sys.argv[3:], "--json"]))
"""
NET = "import torch\nbuild = lambda: (torch.nn.Linear(40, 40), torch.ones(2, 40))"


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))
    onnx.save(linear(), "weights.onnx")
    onnx.save(model(RELU), "relu.onnx")
    Path("cramped.py").write_text(NET)


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM], ids=["ctrl-c", "terminated"])
@pytest.mark.parametrize(
    ("line", "module"),
    [
        ("check relu.onnx", "numpy"),
        ("inspect relu.onnx", "onnx"),
        ("repair relu.onnx", "onnx_export.checker.checking"),
        ("lower relu.onnx", "torch"),
        ("export cramped.py:build", "torch"),
    ],
)
@quick.only_if(lambda line, number, **_: "check" in line or (line[:5], number) == ("lower", 2))
def test_a_signal_during_the_imports(line, module, number):
    command = [sys.executable, "-c", SIGNALLED, module, str(int(number)), *line.split()]
    run = subprocess.run(command, capture_output=True, text=True)
    status, error = (130, "interrupted") if number == signal.SIGINT else (-number, "terminated")
    assert (run.returncode, run.stderr, json.loads(run.stdout)["error"]) == (status, "", error)
    assert len(list(Path().iterdir())) == 3


@pytest.mark.parametrize("ending", [lambda: Outcome(0, "", {}), lambda: 1 / 0])
def test_an_interrupt_that_is_swallowed_still_counts(ending, monkeypatch, capsys):
    def swallow(*_):
        with suppress(KeyboardInterrupt):
            signal.raise_signal(signal.SIGINT)
        return ending()

    monkeypatch.setattr("onnx_export.cli.check.for_each_model", swallow)
    before = signal.signal(signal.SIGINT, signal.default_int_handler)  # a background job has none
    try:
        assert main(["check", "relu.onnx", "--json"]) == 130
    finally:
        signal.signal(signal.SIGINT, before)
    assert json.loads(capsys.readouterr().out)["error"] == "interrupted"


@pytest.mark.parametrize(
    ("line", "room"),
    [
        *((f"{command} weights.onnx", 100) for command in ("check", "inspect", "repair", "lower")),
        *(("check relu.onnx", room) for room in (0, 100, 1500)),  # onnxruntime's profile is cut
        ("repair relu.onnx", 1500),
        ("export cramped.py:build", 100),
    ],
)
def test_a_temporary_folder_without_room(line, room, capsys, monkeypatch):
    """A limit on the size of files stands in for a full disk. A new worker inherits it."""
    # Under that limit, Python would cache an import's bytecode cut short.
    monkeypatch.setenv("PYTHONDONTWRITEBYTECODE", "1")
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    temporary, limits = tempfile.gettempdir(), resource.getrlimit(resource.RLIMIT_FSIZE)
    process._stop_idle()
    resource.setrlimit(resource.RLIMIT_FSIZE, (room, limits[1]))
    try:
        status = main([*line.split(), "--json"])
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
        process._stop_idle()
    out, err = capsys.readouterr()
    assert (status, json.loads(out)["status"], err.count("\n")) == (2, 2, 1)
    assert temporary in err and "TMPDIR" in err
    assert {path.name for path in Path().glob("*.onnx*")} == {"weights.onnx", "relu.onnx"}


def test_a_full_disk_while_tracing_is_not_blamed_on_the_model():
    class Caching(torch.nn.Module):
        def forward(self, x):
            raise OSError(errno.ENOSPC, "No space left on device")

    with pytest.raises(OSError, match="No space left"):
        onnx_export.export(Caching(), torch.ones(2), "m.onnx")
