"""Finds the operator library for onnxruntime, which csrc/onnxruntime/ builds."""

import sys
from pathlib import Path

FILE = "lib/libgridwarp_onnxruntime" + (".dll" if sys.platform == "win32" else ".so")


def get_library_path() -> str:
    """The file to give to onnxruntime's `SessionOptions.register_custom_ops_library`.

    It runs every `GridSample` on the CPU, and gridwarp's exported calls, on gridwarp's kernels.
    Raises `FileNotFoundError` if gridwarp was installed without them.
    """
    # An editable install has two folders: the sources, and what was built from them.
    for folder in sys.modules["onnx_export"].__path__:
        if (path := Path(folder, FILE)).is_file():
            return str(path.resolve())
    raise FileNotFoundError(
        "gridwarp was installed without its onnxruntime library, which is built with GCC or clang, "
        "version 10 or later (on Windows, MinGW-w64's). Exported models run without it."
    )
