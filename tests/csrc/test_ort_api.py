"""Against onnxruntime's real headers: the entries that the library declares, and a C++ caller.

The pip package has no headers, so csrc/onnxruntime/ort_api.h declares the few entries that the
library uses. conda-forge's onnxruntime-cpp has the real ones:

    export ONNXRUNTIME_INCLUDE=<the folder of onnxruntime_c_api.h>
    scripts/test --slow tests/csrc/test_ort_api.py
"""

import os
import re
import shutil
import subprocess
from pathlib import Path

import onnxruntime
import pytest

import onnx_export

ROOT = Path(__file__).parents[2]
DECLARED = (ROOT / "csrc/onnxruntime/ort_api.h").read_text()
HEADERS = os.environ.get("ONNXRUNTIME_INCLUDE")

needs_headers = pytest.mark.skipif(
    not HEADERS, reason="set ONNXRUNTIME_INCLUDE to onnxruntime_c_api.h's folder"
)


def test_the_library_asks_for_the_oldest_declared_onnxruntime():
    (oldest,) = re.findall(r'"onnxruntime>=1\.(\d+)', (ROOT / "pyproject.toml").read_text())
    assert f"API_VERSION = {oldest};" in DECLARED


@needs_headers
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


@pytest.mark.slow
@needs_headers
def test_the_deployment_guides_program_runs(tmp_path, monkeypatch):
    page = (ROOT / "docs/guides/deployment.md").read_text("utf-8")
    (program,) = re.findall(r"^```cpp\n(.*?)^```", page, re.M | re.S)
    (tmp_path / "main.cpp").write_text(program)
    compiler = ["c++", "-std=c++17", "-Wall", "-Werror", "-isystem", HEADERS]
    subprocess.run([*compiler, "-c", tmp_path / "main.cpp", "-o", tmp_path / "main.o"], check=True)

    # On Linux, the pip package has the runtime that a C++ program links to.
    runtimes = list(Path(onnxruntime.__file__).parent.glob("capi/libonnxruntime.so.*"))
    header = Path(HEADERS, "onnxruntime_c_api.h").read_text("utf-8")
    (version,) = re.findall(r"#define ORT_API_VERSION (\d+)", header)
    if not runtimes or int(version) > int(onnxruntime.__version__.split(".")[1]):
        pytest.skip("it compiles, but the pip package has no runtime for these headers")
    monkeypatch.chdir(tmp_path)
    Path("libonnxruntime.so.1").symlink_to(runtimes[0])
    subprocess.run(["c++", "main.o", "libonnxruntime.so.1", "-Wl,-rpath,$ORIGIN"], check=True)
    shutil.copy(onnx_export.get_library_path(), tmp_path)
    exec(re.findall(r"^```python\n(.*?)^```", page, re.M | re.S)[0], {"__name__": "page"})
    run = subprocess.run(["./a.out"], capture_output=True, text=True)
    assert (run.returncode, run.stdout) == (0, "0.5\n"), run.stderr
