"""The operator library as a file: finding it, and what it asks of the process that loads it."""

import re
import shutil
import subprocess
import sys

import pytest

import onnx_export


def test_a_missing_library_says_so(monkeypatch, tmp_path):
    find = onnx_export.get_library_path
    monkeypatch.setattr(onnx_export, "__path__", [str(tmp_path)])
    with pytest.raises(FileNotFoundError, match="installed without its onnxruntime library"):
        find()


@pytest.mark.skipif(sys.platform != "linux", reason="reads an ELF file")
def test_it_needs_only_the_c_library_and_shows_only_its_entry_point():
    def output(*command):
        return subprocess.check_output([*command, onnx_export.get_library_path()], text=True)

    needed = re.findall(r"NEEDED +([\w+]+)", output("objdump", "-p"))
    assert "libc" in needed and set(needed) <= {"libc", "libm", "libpthread", "ld"}
    assert output("nm", "-D", "--defined-only").split()[2::3] == ["RegisterCustomOps"]


SERVICE = """
import sys, numpy, onnxruntime
from onnx.parser import parse_model
model = parse_model('''<ir_version: 10, opset_import: ["": 20]>
    line (int32[1, 1, 2] x, float[1, 1, 1] grid) => (int32[1, 1, 1] y) {
        y = GridSample(x, grid)
    }''')
feeds = {"x": numpy.int32([[[10, 20]]]), "grid": numpy.float32([[[0]]])}
for registrations in (1, 2):
    options = onnxruntime.SessionOptions()
    for _ in range(registrations):
        options.register_custom_ops_library(sys.argv[1])
    session = onnxruntime.InferenceSession(model.SerializeToString(), options)
    del options
    print(session.run(None, feeds)[0].item())
    del session
print(*sorted({"torch", "torch_ext", "onnx_export"} & set(sys.modules)))
"""


def test_a_copy_runs_alone_and_may_be_registered_again(tmp_path):
    copy = shutil.copy(onnx_export.get_library_path(), tmp_path / "ops.so")
    run = subprocess.run([sys.executable, "-c", SERVICE, copy], capture_output=True, text=True)
    assert run.returncode == 0, run.stderr
    assert run.stdout.split() == ["15", "15"]
