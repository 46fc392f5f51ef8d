"""scripts/wheel, and its wheel in a new environment that has no compiler."""

import os
import subprocess
import sys
import sysconfig
import venv
from pathlib import Path
from zipfile import ZipFile

import pytest
import torch

pytestmark = [pytest.mark.slow, pytest.mark.skipif(sys.platform != "linux", reason="manylinux")]

ROOT = Path(__file__).parents[2]


@pytest.fixture(scope="module")
def wheel(tmp_path_factory):
    folder = tmp_path_factory.mktemp("dist")
    path = f"{Path(sys.executable).parent}:{os.environ['PATH']}"
    subprocess.run([ROOT / "scripts/wheel", folder], env=os.environ | {"PATH": path}, check=True)
    (file,) = folder.iterdir()
    return file


def test_it_holds_two_binaries_and_no_path_of_this_machine(wheel):
    assert "manylinux" in wheel.name
    with ZipFile(wheel) as archive:
        contents = {name: archive.read(name) for name in archive.namelist()}
    binaries = {name: data for name, data in contents.items() if data.startswith(b"\x7fELF")}
    assert sorted(name.split(".")[0] for name in binaries) == [
        "onnx_export/lib/libgridwarp_onnxruntime",
        "torch_ext/kernels/cpu/_native",
    ]
    for data in binaries.values():
        assert b"libgomp" not in data
        assert bytes(ROOT) not in data


def test_it_trains_exports_and_validates_without_a_compiler(wheel, tmp_path):
    home = tmp_path / "venv"
    venv.create(home, symlinks=True)
    python = home / "bin/python"
    pip = [sys.executable, "-m", "pip", "--python", python]
    subprocess.run([*pip, "install", "--no-deps", "--no-index", wheel], check=True)
    # Borrows torch and the rest. That folder's own .pth files, and so its gridwarp, are not loaded.
    packages = Path(sysconfig.get_path("purelib", vars={"base": home}))
    (packages / "borrowed.pth").write_text(str(Path(torch.__file__).parents[1]))

    bare = {"PATH": str(home / "bin"), "HOME": str(tmp_path), "OMP_WAIT_POLICY": "PASSIVE"}
    for command in ([python, Path(__file__).with_name("use_installed.py")], ["gridwarp", "--help"]):
        subprocess.run(command, cwd=tmp_path, env=bare, check=True)
