"""Chooses an export's opset, and refuses a node that is not valid in it."""

import onnx_ir as ir

from onnx_export.exporter.capture.lines import line_of, place_of
from onnx_export.exporter.capture.translate import TORCH_OPSET
from onnx_export.exporter.capture.translations import how_to_translate, name_of
from onnx_export.report.findings import CheckError, Finding, Report
from onnx_export.report.kinds import make_finding
from onnx_export.rewrite.passes.annotate import annotate
from onnx_export.rewrite.samplers import placeholders
from onnx_export.rewrite.targets import Target, newest_opset
from onnx_export.rewrite.validity import least_opset, objection

ANY_RANK_OPSET = 20


def choose_opset(model: ir.Model, target: Target, wanted: int | None) -> int:
    """`wanted`, or the least opset that suits every node. Raises `CheckError` for any in the way.

    Below torch's own opset, `set_opset` decides, since it can spell out some nodes.
    """
    annotate(model)
    current = model.opset_imports[""]
    opset, faults = wanted or _best_for_samplers(model, target), {}
    for node in ir.traversal.RecursiveGraphIterator(model.graph):
        if node.domain:
            continue
        needed = least_opset(node, current)
        if needed == current or (
            needed and needed <= (wanted or min(target.newest_opset, newest_opset()))
        ):
            opset = wanted or max(opset, needed)
            node.version = node.version and min(node.version, needed)  # converters only go up
        else:
            fault = _refusal(node, current, needed)
            faults[node.op_type, fault.details["line"]] = fault
    if faults:
        raise CheckError(Report(list(faults.values())))
    return opset


def _best_for_samplers(model: ir.Model, target: Target) -> int:
    gains = (
        sampler.form(target, ANY_RANK_OPSET).native > sampler.form(target, TORCH_OPSET).native
        for _, sampler in placeholders(model)
    )
    return ANY_RANK_OPSET if any(gains) else TORCH_OPSET


def _refusal(node: ir.Node, opset: int, needed: int | None) -> Finding:
    source = node.meta.get("node")  # the captured node that torch translated
    origin = f" from {name_of(source.target)}{place_of(source)}" if source else ""
    message = f"{node.op_type}{origin} is not valid in opset {opset}: {objection(node, opset)}"
    fix = how_to_translate(source.target) if source else ""
    if needed:
        message += f"; it needs opset {needed}"
        fix = f"export with opset={needed}, if the target has that" + (fix and f"; or {fix}")
    return make_finding("translation-failed", message, fix=fix, line=source and line_of(source))
