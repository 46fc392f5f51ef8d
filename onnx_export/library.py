"""Finds the operator library for onnxruntime, which csrc/onnxruntime/ builds."""

import sys
from pathlib import Path

FILE = "lib/libgridwarp_onnxruntime" + (".dll" if sys.platform == "win32" else ".so")


def get_library_path() -> str:
    """Gives the path of the operator library, which puts gridwarp's CPU kernels in onnxruntime.

    A session that registers it runs every `GridSample` of any model on those kernels, and each
    call that `export` wrote as one kernel. The model does not change. The file needs no Python,
    so a C++, C# or Java service can use a copy.

    Returns:
        The path to give to `SessionOptions.register_custom_ops_library`.

    Raises:
        FileNotFoundError: gridwarp was installed without its C++ kernels.

    Example:
        >>> import numpy as np
        >>> import onnx.parser
        >>> import onnxruntime
        >>> import onnx_export
        >>> model = onnx.parser.parse_model('''
        ...     <ir_version: 10, opset_import: ["": 20]>
        ...     sample (float[N, C, W] x, float[N, P, 1] grid) => (float[N, C, P] y) {
        ...         y = GridSample<align_corners = 1>(x, grid)
        ...     }''')
        >>> options = onnxruntime.SessionOptions()
        >>> options.register_custom_ops_library(onnx_export.get_library_path())
        >>> session = onnxruntime.InferenceSession(model.SerializeToString(), options)
        >>> session.run(None, {"x": np.float32([[[10, 20]]]), "grid": np.float32([[[0], [0.5]]])})
        [array([[[15. , 17.5]]], dtype=float32)]
    """
    # An editable install has two folders: the sources, and what was built from them.
    for folder in sys.modules["onnx_export"].__path__:
        if (path := Path(folder, FILE)).is_file():
            return str(path.resolve())
    raise FileNotFoundError(
        "gridwarp was installed without its onnxruntime library, which is built with GCC or clang, "
        "version 10 or later (on Windows, MinGW-w64's). Exported models run without it."
    )
