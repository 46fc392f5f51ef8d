"""Builds test_core for ARM Linux and for Windows, and runs it under qemu and Wine."""

import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from torch_ext.kernels import cpu

pytestmark = pytest.mark.slow

ROOT = Path(__file__).parents[2]


def run(*command, **environment):
    done = subprocess.run(command, capture_output=True, text=True, env=os.environ | environment)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def build(system, isas, programs, packages):
    """The folder is kept, so that a later run compiles only what has changed."""
    if not all(map(shutil.which, ["cmake", *programs])):
        pytest.skip(f"needs: apt install cmake {packages}")
    folder = ROOT / "build" / system
    toolchain = Path(__file__).with_name("toolchains") / f"{system}.cmake"
    options = {"CMAKE_TOOLCHAIN_FILE": toolchain, "Python_EXECUTABLE": sys.executable}
    options |= {"GRIDWARP_ISAS": isas, "GRIDWARP_TESTS": "ON"}
    run("cmake", "-S", ROOT / "csrc", "-B", folder, *(f"-D{k}={v}" for k, v in options.items()))
    run("cmake", "--build", folder, "--parallel", str(os.cpu_count()))
    return folder


@pytest.fixture(scope="module")
def arm():
    programs = ["aarch64-linux-gnu-g++", "qemu-aarch64"]
    return build("aarch64-linux", "baseline", programs, "g++-aarch64-linux-gnu qemu-user")


@pytest.fixture(scope="module")
def windows():
    programs = ["x86_64-w64-mingw32-g++-posix", "wine"]
    return build(
        "x86_64-windows", "avx2;baseline", programs, "g++-mingw-w64-x86-64-posix wine wine64"
    )


def test_the_core_passes_on_arm(arm):
    printed = run("qemu-aarch64", "-L", "/usr/aarch64-linux-gnu", arm / "test_core")
    assert printed.split() == ["baseline", "passed"]


def test_arm_kernels_fuse_round_and_convert_whole_vectors(arm):
    kernels = arm.glob("CMakeFiles/baseline.dir/**/*.o")
    code = run("aarch64-linux-gnu-objdump", "--disassemble", "--reloc", *kernels)
    for instruction in ("fmla", "frintm", "frintn"):
        assert set(re.findall(rf"\t{instruction}\tv\d+\.(\w+)", code)) == {"4s", "2d"}
    assert "\tfcvtl\t" in code
    assert not re.search(r"CALL26\t(fma|floor|nearbyint)", code)


def test_the_core_passes_on_windows(windows):
    settings = {"WINEPREFIX": str(windows / "wine"), "WINEDLLOVERRIDES": "mscoree,mshtml="}
    printed = run("wine", windows / "test_core.exe", WINEDEBUG="-all", **settings)
    wide = ["avx2"] if "avx2" in cpu._native.supported_isas() else []
    assert printed.split() == [*wide, "baseline", "passed"]


def test_windows_kernels_need_no_aligned_stack(windows):
    """Whether an aligned move faults depends on where the stack starts, so a run proves nothing."""
    code = run("x86_64-w64-mingw32-objdump", "--disassemble", windows / "test_core.exe")
    moves = set(re.findall(r"\t(vmov\w+) +%ymm\d+,\S*\(", code))
    assert "vmovups" in moves
    assert not moves & {"vmovaps", "vmovapd", "vmovdqa"}


def test_the_operator_dll_exports_one_function_and_needs_only_windows(windows):
    library = windows / "onnxruntime/libgridwarp_onnxruntime.dll"
    headers = run("x86_64-w64-mingw32-objdump", "--private-headers", library)
    assert re.findall(r"^\t\[ *\d+\] (\w+)$", headers, re.MULTILINE) == ["RegisterCustomOps"]
    assert set(re.findall(r"DLL Name: (\S+)", headers)) == {"KERNEL32.dll", "msvcrt.dll"}
