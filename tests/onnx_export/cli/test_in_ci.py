"""What a pipeline relies on: several models, a choice of what fails, and JSON on every exit."""

import io
import json
import sys
import time
from pathlib import Path

import numpy as np
import onnx
import pytest

from onnx_export import Finding, Report
from onnx_export.cli import check as check_command
from onnx_export.cli import main
from onnx_export.report import progress
from onnx_export.report.gate import Gate
from tests.support.onnx_models import RELU, STALE, model, write_data_set

CHAIN = "  ".join(f"a{i + 1} = Neg(a{i})" for i in range(100))
MODELS = {
    "sound": RELU,
    "stale": STALE,
    "abs": RELU.replace("Relu", "Abs"),
    "nan": "g (float[N] x) => (float[N] y) { z = Sub(x, x)  y = Div(z, z) }",
    "long": f"g (float[N] a0) => (float[N] a100) {{ {CHAIN} }}",
    "foreign": RELU.replace("Relu(x)", "local.grid_sampler(x, x)"),
}
NETS = """
import torch

class Blocks(torch.nn.Module):
    def forward(self, x):
        return x.reshape(x.shape[0] // 8, 8)

def blocks():
    return Blocks(), (torch.ones(16),), ({0: "n"},)
"""


@pytest.fixture
def gridwarp(tmp_path, monkeypatch, capsys):
    """Runs a command line, and returns the status and stdout, which is parsed if it is JSON."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))
    for name, text in MODELS.items():
        onnx.save(model(text), f"{name}.onnx")

    def run(line):
        try:
            status = main(line.split())
        except SystemExit as stop:
            status = stop.code
        out = capsys.readouterr().out
        return status, json.loads(out) if "--json" in line else out

    return run


def test_several_models_are_all_tried_and_the_highest_status_counts(gridwarp):
    status, documents = gridwarp("check stale.onnx absent.onnx --json sound.onnx")
    listed = [(each["model"], each["status"], each["ok"]) for each in documents]
    assert status == 2 and "absent.onnx" in documents[1]["error"]
    assert listed == [("stale.onnx", 1, False), ("absent.onnx", 2, False), ("sound.onnx", 0, True)]
    status, out = gridwarp("check stale.onnx sound.onnx")
    assert status == 1 and out.splitlines()[-1] == "2 models; failed: 'stale.onnx'"
    assert len(gridwarp("inspect stale.onnx sound.onnx --json")[1]) == 2


def test_one_model_keeps_its_object(gridwarp):
    keys = ["version", "ok", "runs", "findings", "values"]
    assert list(gridwarp("check sound.onnx --json")[1]) == keys


@pytest.mark.parametrize(
    ("line", "status"),
    [
        ("check nan.onnx", 0),
        ("check nan.onnx --strict", 1),
        ("repair nan.onnx --strict", 1),
        ("check nan.onnx --strict --ignore near-tie,nan-output", 0),
        ("check sound.onnx --strict --dim N=2", 0),  # only a note
        ("check stale.onnx --ignore nan-output", 1),
        ("check nan.onnx --ignore nan", 2),
        ("check abs.onnx --reference sound.onnx", 1),
        ("check abs.onnx --reference sound.onnx --ignore reference-mismatch", 0),
        ("check sound.onnx --reference nan.onnx", 2),
    ],
)
def test_what_fails(gridwarp, line, status):
    assert gridwarp(line)[0] == status


def test_ignored_findings_are_set_aside_but_not_what_they_cause(gridwarp):
    _, document = gridwarp("check nan.onnx --ignore nan-output --json")
    assert document["findings"] == [] and document["ignored"][0]["kind"] == "nan-output"
    effect = Finding("error", "optimization-mismatch", "y", None, "")
    cause = Finding("error", "wrong-size", "a", None, "").causing(effect)
    assert Gate(ignored=["wrong-size"]).failures(Report([cause])) == [effect]


def test_a_strict_export_with_a_warning_writes_nothing(gridwarp):
    Path("blocks.py").write_text(NETS)
    status, document = gridwarp("export blocks.py:blocks --strict --json")
    assert (status, document["status"], Path("blocks.onnx").exists()) == (1, 1, False)
    assert gridwarp("export blocks.py:blocks --strict --ignore restricted-size")[0] == 0
    assert Path("blocks.onnx").exists()


def test_a_data_set_is_compared_and_never_overwritten(gridwarp):
    write_data_set(Path("set"), [np.float32([[-1, 2, 3]])], [np.float32([[0, 2, 3]])])
    _, documents = gridwarp("check sound.onnx abs.onnx --inputs set --json")
    assert [each["status"] for each in documents] == [0, 1]
    assert gridwarp("repair sound.onnx --inputs set -o set/output_0.pb")[0] == 2


@pytest.mark.parametrize(
    "line",
    [
        *(f"{command} absent.onnx" for command in ("check", "inspect", "repair", "lower")),
        *("export absent.pt2", "check", "check sound.onnx --dim N", "check sound.onnx --dim M=2"),
    ],
)
def test_status_2_has_json_with_the_error(gridwarp, line):
    status, document = gridwarp(f"{line} --json")
    assert (status, document["status"], document["ok"], document["version"]) == (2, 2, False, 1)
    assert document["error"]


def test_an_interrupt_has_json_too(gridwarp, monkeypatch):
    def interrupt(*_):
        raise KeyboardInterrupt

    monkeypatch.setattr(check_command, "examine", interrupt)
    status, document = gridwarp("check sound.onnx --json")
    assert (status, document["error"]) == (130, "interrupted")


def test_inspect_is_a_screenful_with_the_summary_first(gridwarp):
    lines = gridwarp("inspect long.onnx")[1].splitlines()
    assert len(lines) <= 24 and lines[1] == "ops: Neg 100"
    assert [line.split()[0] for line in lines[5:7]] == ["a0", "a100"]
    assert lines[-1] == "... and 99 more values; --all lists them"
    assert "a57" in gridwarp("inspect long.onnx --all")[1]


def test_lower_says_what_it_left(gridwarp):
    status, out = gridwarp("lower foreign.onnx")
    assert status == 0 and "left 1 local::grid_sampler node unchanged" in out
    assert gridwarp("lower foreign.onnx --json")[1]["left"] == {"local::grid_sampler": 1}


@pytest.mark.parametrize("is_terminal", [True, False])
def test_only_a_terminal_shows_progress(monkeypatch, is_terminal):
    class Stream(io.StringIO):
        def isatty(self):
            return is_terminal

    monkeypatch.setattr(sys, "stderr", stream := Stream())
    monkeypatch.setattr(progress, "_QUIET_SECONDS", 0)
    with progress.showing_progress(), progress.showing_progress():
        progress.progress("tracing\x1b")
        for _ in range(300 if is_terminal else 5):
            time.sleep(0.1 * ("tracing" not in stream.getvalue()))
    assert (r"tracing\x1b" in stream.getvalue()) == is_terminal
