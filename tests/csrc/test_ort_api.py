"""The entries of onnxruntime's C interface that the library declares, against the real header."""

import os
import re
import subprocess
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
DECLARED = (ROOT / "csrc/onnxruntime/ort_api.h").read_text()
HEADERS = os.environ.get("ONNXRUNTIME_INCLUDE")


def test_the_library_asks_for_the_oldest_declared_onnxruntime():
    (oldest,) = re.findall(r'"onnxruntime>=1\.(\d+)', (ROOT / "pyproject.toml").read_text())
    assert f"API_VERSION = {oldest};" in DECLARED


@pytest.mark.skipif(not HEADERS, reason="set ONNXRUNTIME_INCLUDE to onnxruntime_c_api.h's folder")
def test_each_entry_has_the_real_offset_and_signature(tmp_path):
    tables = dict(re.findall(r"^struct (\w+) \{(.*?)^\};", DECLARED, re.M | re.S))
    assert set(tables) == {"Api", "ApiBase", "CustomOp"}
    with (tmp_path / "entries.inc").open("w") as entries:
        for table, body in tables.items():
            for name in re.findall(r"\(\*([A-Z]\w+)\)", body):
                print(f"ENTRY({table}, {name})", file=entries)
    folders = [f"-I{folder}" for folder in (HEADERS, ROOT / "csrc", tmp_path)]
    source = Path(__file__).with_name("check_ort_api.cpp")
    command = ["c++", "-std=c++17", "-fsyntax-only", *folders, source]
    run = subprocess.run(command, capture_output=True, text=True)
    assert run.returncode == 0, run.stderr
