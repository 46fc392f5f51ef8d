"""Export PyTorch models to ONNX, and check any ONNX model against what onnxruntime computes.

Names load on first use, so that checking a model never imports torch.
"""

import sys
from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from onnx_export.checker.checking import check
    from onnx_export.checker.coordinates.listing import coordinate_nodes
    from onnx_export.checker.evidence.inference import ShapeInferenceOptions
    from onnx_export.checker.infer import value_infos
    from onnx_export.checker.repairing import repair
    from onnx_export.exporter.exporting import export
    from onnx_export.exporter.failures import ExportError
    from onnx_export.library import get_library_path
    from onnx_export.model.loading import ModelError
    from onnx_export.report.findings import CheckError, Finding, Report
    from onnx_export.report.value_info import (
        MapInfo,
        OptionalInfo,
        SequenceInfo,
        TensorInfo,
        ValueInfo,
    )
    from onnx_export.rewrite.lowering import lower
    from onnx_export.rewrite.state import read_state, write_state

_MODULES = {
    "exporter.exporting": ("export",),
    "exporter.failures": ("ExportError",),
    "library": ("get_library_path",),
    "model.loading": ("ModelError",),
    "rewrite.lowering": ("lower",),
    "rewrite.state": ("read_state", "write_state"),
    "checker.checking": ("check",),
    "checker.coordinates.listing": ("coordinate_nodes",),
    "checker.evidence.inference": ("ShapeInferenceOptions",),
    "checker.infer": ("value_infos",),
    "checker.repairing": ("repair",),
    "report.findings": ("CheckError", "Finding", "Report", "ValueViews"),
    "report.value_info": ("MapInfo", "OptionalInfo", "SequenceInfo", "TensorInfo", "ValueInfo"),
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
    "coordinate_nodes",
    "export",
    "get_library_path",
    "lower",
    "read_state",
    "repair",
    "value_infos",
    "write_state",
]

# Pickles from version 0.1.0 look for reports, infos, options and errors in these modules.
_FORMER = "exporting files validate validate.infer validate.report validate.value_info"
sys.modules.update({f"{__name__}.{name}": sys.modules[__name__] for name in _FORMER.split()})


def __getattr__(name: str) -> Any:
    for module, names in _MODULES.items():
        if name in names:
            return getattr(import_module(f"{__name__}.{module}"), name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


def __dir__() -> list[str]:
    return __all__
