"""Tells the nodes that sample an image at coordinates from the others."""

import re
from collections import Counter

import onnx

from onnx_export.model.limits import function_id
from onnx_export.model.protos import model_nodes

_GRID_SAMPLER = re.compile(r"(?i)grid_?sampl")
_SAMPLING_NAME = re.compile(r"(?i)grid_?sampl|affine_?grid|deform|resampler")


def op_name(node: onnx.NodeProto) -> str:
    """The op's type or, for torch's fallback node `ATen`, the operator that it stands for."""
    named = (each.s for each in node.attribute if each.name == "operator")
    return next(named, b"ATen").decode(errors="replace") if node.op_type == "ATen" else node.op_type


def is_foreign_sampler(node: onnx.NodeProto) -> bool:
    """True for an op outside ONNX's standard that is a sampler by its name."""
    standard = node.domain in ("", "ai.onnx") and onnx.defs.has(node.op_type)
    contributed = (node.domain, node.op_type) == ("com.microsoft", "GridSample")
    return not (standard or contributed) and bool(_SAMPLING_NAME.search(op_name(node)))


def foreign_samplers(model: onnx.ModelProto) -> Counter[str]:
    """How often each such op occurs, as `domain::op`. A call of a local function is none."""
    functions = set(map(function_id, model.functions))
    return Counter(
        f"{node.domain or 'ai.onnx'}::{op_name(node)}"
        for node in model_nodes(model)
        if is_foreign_sampler(node) and function_id(node) not in functions
    )


def samples_at_a_grid(node: onnx.NodeProto) -> bool:
    """True for `GridSample`, and for other libraries' ops of that name."""
    return bool(_GRID_SAMPLER.search(op_name(node)))
