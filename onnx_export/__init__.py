"""Export PyTorch models to ONNX, and check any ONNX model against what onnxruntime computes.

Names load on first use, so that checking a model never imports torch.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from onnx_export.exporting import ExportError, export
    from onnx_export.files import ModelError
    from onnx_export.lowering import lower
    from onnx_export.state import read_state, write_state
    from onnx_export.validate.checking import check
    from onnx_export.validate.infer import ShapeInferenceOptions, value_infos
    from onnx_export.validate.repairing import repair
    from onnx_export.validate.report import CheckError, Finding, Report
    from onnx_export.validate.value_info import (
        MapInfo,
        OptionalInfo,
        SequenceInfo,
        TensorInfo,
        ValueInfo,
    )

_MODULES = {
    "exporting": ("ExportError", "export"),
    "files": ("ModelError",),
    "lowering": ("lower",),
    "state": ("read_state", "write_state"),
    "validate.checking": ("check",),
    "validate.infer": ("ShapeInferenceOptions", "value_infos"),
    "validate.repairing": ("repair",),
    "validate.report": ("CheckError", "Finding", "Report"),
    "validate.value_info": ("MapInfo", "OptionalInfo", "SequenceInfo", "TensorInfo", "ValueInfo"),
}

__all__ = [
    "CheckError",
    "ExportError",
    "Finding",
    "MapInfo",
    "ModelError",
    "OptionalInfo",
    "Report",
    "SequenceInfo",
    "ShapeInferenceOptions",
    "TensorInfo",
    "ValueInfo",
    "check",
    "export",
    "lower",
    "read_state",
    "repair",
    "value_infos",
    "write_state",
]


def __getattr__(name: str) -> Any:
    for module, names in _MODULES.items():
        if name in names:
            return getattr(import_module(f"{__name__}.{module}"), name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


def __dir__() -> list[str]:
    return __all__
