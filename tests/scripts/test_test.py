"""`scripts/test`, with a stand-in for a GPU machine's own Python."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

PYTHON = f"""#!{sys.executable}
import runpy, sys
if sys.argv[1] == "-m":  # or else it is asked whether torch sees a GPU, and says yes
    sys.modules["torch_ext.kernels.cpu._native"] = None
    del sys.argv[:2]
    runpy.run_module(sys.argv[0], run_name="__main__")
"""


@pytest.mark.slow
def test_the_cuda_tests_are_collected_without_the_extension(tmp_path):
    (tmp_path / "python3").write_text(PYTHON)
    (tmp_path / "python3").chmod(0o755)
    result = subprocess.run(
        [Path(__file__).parents[2] / "scripts/test", "--cuda", "--collect-only"],
        env=os.environ | {"PATH": f"{tmp_path}{os.pathsep}{os.environ['PATH']}"},
        capture_output=True,
        text=True,
    )
    assert result.returncode == 0, result.stdout[-2000:]
    assert "test_cuda_gpu.py::" in result.stdout
