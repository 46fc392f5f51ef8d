"""Runs test_core.cpp, which an editable install builds and puts beside the Python module."""

import subprocess
from pathlib import Path

from torch_ext.kernels import cpu


def test_the_core_passes_its_own_test():
    program = Path(cpu._native.__file__).with_name("test_core")
    run = subprocess.run([program], capture_output=True, text=True)
    assert run.returncode == 0, run.stdout + run.stderr
    assert run.stdout.split() == [*cpu._native.supported_isas(), "passed"]
