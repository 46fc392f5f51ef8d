"""Operators that torch's exporter lacks, written in those that it has."""

from typing import Any

import torch

from onnx_export.rewrite.targets import Target


def decompositions(target: Target, opset: int | None) -> dict[Any, Any]:
    aten = torch.ops.aten
    return {aten._is_all_true.default: torch.all, aten._is_any_true.default: torch.any}
