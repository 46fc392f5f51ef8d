"""A CUDA driver with no GPU behind it.

Triton's own compiler and C launcher run as they do on a GPU, on CPU or meta tensors. They end in
a `libcuda.so.1` built here, which records each launch.
"""

import ctypes
import ctypes.util
import os
import re
import subprocess
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import torch
import triton
from triton.backends.nvidia.driver import CudaDriver

STREAM = 0x57EA

LIBCUDA = """
int (*on_launch)(const void *, void *, void **);
int cuLaunchKernelEx(const void *config, void *function, void **parameters, void **extra) {
    return on_launch ? on_launch(config, function, parameters) : 0;
}
int cuCtxGetCurrent(void **context) { *context = &on_launch; return 0; }
"""


class Launch(NamedTuple):
    name: str
    ptx: str
    cubin: bytes
    programs: tuple[int, int, int]
    threads: int
    shared_bytes: int
    stream: int
    parameters: list[int]  # the bits of each, at the width that the kernel declares


class _Config(ctypes.Structure):
    _fields_ = (
        ("programs", ctypes.c_uint * 3),
        ("threads", ctypes.c_uint * 3),
        ("shared", ctypes.c_uint),
        ("stream", ctypes.c_void_p),
    )


class StandIn(CudaDriver):
    """Becomes Triton's driver for a card of `capability`, such as 90, and reports to `observe`.

    With None for that, a launch does nothing.
    """

    def __init__(self, capability: int, observe: Callable[[Launch], None] | None) -> None:
        # torch must look for a driver before the stand-in is there to be found.
        if torch.cuda.is_available() or has_real_driver() or triton.knobs.runtime.interpret:
            raise RuntimeError("this needs a machine with no CUDA driver, and no TRITON_INTERPRET")
        self._observe = observe
        self._binaries: list[tuple[str, str, bytes]] = []
        self._install_library()
        super().__init__()
        self.get_current_device = lambda: None  # the index of a CPU or meta device
        self.get_device_capability = lambda device: divmod(capability, 10)
        self.get_current_stream = lambda device: STREAM
        self.utils.get_device_properties = lambda device: {"max_shared_mem": 48 * 1024}
        self.utils.load_binary = self._load_binary
        self.utils.unload_module = lambda module: None
        triton.knobs.runtime.kernel_load_start_hook.add(self._read_ptx)
        triton.runtime.driver.set_active(self)

    def _install_library(self) -> None:
        self._folder = tempfile.TemporaryDirectory()
        library = Path(self._folder.name, "libcuda.so.1")
        command = ["cc", "-shared", "-fPIC", "-Wl,-soname,libcuda.so.1", "-xc", "-", "-o", library]
        subprocess.run(command, input=LIBCUDA, text=True, check=True)
        os.environ["TRITON_LIBCUDA_PATH"] = self._folder.name
        sys.setdlopenflags(os.RTLD_LAZY)  # Triton names driver functions that no launch calls
        pointer = ctypes.POINTER
        signature = (ctypes.c_int, pointer(_Config), ctypes.c_size_t, pointer(ctypes.c_void_p))
        self._callback = ctypes.CFUNCTYPE(*signature)(self._on_launch)
        hook = ctypes.c_void_p.in_dll(ctypes.CDLL(str(library)), "on_launch")
        hook.value = self._observe and ctypes.cast(self._callback, ctypes.c_void_p).value

    def _read_ptx(self, module: Any, function: Any, name: str, files: dict, key: str) -> None:
        self._loading = Path(files[f"{name}.ptx"]).read_text()

    def _load_binary(self, name: str, cubin: bytes, shared: int, device: None) -> tuple[int, ...]:
        self._binaries.append((name, self._loading, cubin))
        handle = len(self._binaries)
        registers, stack = resources(cubin)
        return handle, handle, registers, stack // 4, 1024  # the last is the most threads

    def _on_launch(self, config: Any, function: int, parameters: Any) -> int:
        name, ptx, cubin = self._binaries[function - 1]
        values = [
            int.from_bytes(ctypes.string_at(parameters[i], int(bits) // 8), "little")
            for i, bits in enumerate(re.findall(r"\.param \.[a-z](\d+) ", ptx))
        ]
        config = config.contents
        shape = tuple(config.programs), config.threads[0], config.shared
        self._observe(Launch(name, ptx, cubin, *shape, config.stream, values))
        return 0


def has_real_driver() -> bool:
    return ctypes.util.find_library("cuda") is not None


def dump(cubin: bytes, option: str) -> str:
    """What cuobjdump, which comes with Triton, says of a binary."""
    tool = Path(triton.knobs.nvidia.cuobjdump.path)
    with tempfile.NamedTemporaryFile(suffix=".cubin") as file:
        Path(file.name).write_bytes(cubin)
        path = {"PATH": str(tool.parent)}  # where it looks for nvdisasm
        command = [str(tool), option, file.name]
        return subprocess.run(command, capture_output=True, text=True, env=path, check=True).stdout


def resources(cubin: bytes) -> tuple[int, int]:
    """A thread's registers, and its bytes of stack, which only spills use."""
    ((registers, stack),) = re.findall(r"REG:(\d+) STACK:(\d+)", dump(cubin, "-res-usage"))
    return int(registers), int(stack)
