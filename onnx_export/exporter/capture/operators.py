"""Operators that torch's exporter lacks, written in those that it has.

A decomposition that returns `NotImplemented` leaves its call as it is.
"""

from typing import Any

import torch

from onnx_export.exporter.capture import matrices, scalars, scans, vision
from onnx_export.rewrite.targets import Target


def decompositions(target: Target, opset: int | None) -> dict[Any, Any]:
    widest = torch.float64 if target.has_float64 else torch.float32
    return {
        **_assertions(),
        **scalars.decompositions(),
        **scans.decompositions(widest),
        **matrices.decompositions(widest),
        **vision.decompositions(target, opset),
    }


def _assertions() -> dict[Any, Any]:
    """torch drops the assertion itself. What it tested is then unused, and goes too."""
    aten = torch.ops.aten
    return {
        aten._is_all_true.default: torch.all,
        aten._is_any_true.default: torch.any,
        aten._linalg_check_errors.default: _nothing,
        aten.sym_constrain_range.default: _nothing,
        aten._print.default: _nothing,
    }


def _nothing(*_: Any, **__: Any) -> None:
    return None
