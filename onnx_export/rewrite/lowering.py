"""`lower`: makes the samplers of an existing ONNX model run on a target."""

import onnx
import onnx_ir as ir
import onnx_ir.passes.common as common

from onnx_export.checker.evidence.inference import require_inferable
from onnx_export.model.loading import Model, ModelError, load_model
from onnx_export.model.rebuild import build_program
from onnx_export.model.staging import stage
from onnx_export.rewrite.passes.annotate import all_values, annotate
from onnx_export.rewrite.passes.drop_idle_casts import drop_idle_casts
from onnx_export.rewrite.passes.lower_nodes import is_sampling, lower_nodes
from onnx_export.rewrite.passes.respell import respell
from onnx_export.rewrite.passes.set_opset import set_opset
from onnx_export.rewrite.passes.widen_bytes import widen_bytes
from onnx_export.rewrite.quiet import causes_of
from onnx_export.rewrite.samplers import DOMAIN
from onnx_export.rewrite.state import read_mark, write_mark
from onnx_export.rewrite.targets import OLDEST_OPSET, Target, find_target, newest_opset
from onnx_export.runtime.process import WorkerProcess

_LONGEST_MESSAGE = 300


def lower(
    model: Model, *, opset: int | None = None, target: str = "onnxruntime"
) -> onnx.ModelProto:
    """Rewrites the samplers of an existing ONNX model so that another runtime can run them.

    Each `GridSample` or `AffineGrid` that the target lacks becomes ordinary operators, in
    subgraphs and local functions too, and the others stay. The functions that `export` wrote are
    inlined for every target, so the operator library can no longer fuse them.

    Args:
        model: A path or a `ModelProto`. It is not changed.
        opset: The result's opset, from 16. By default the model's own, unless that is below 16 or
            past the newest that the target loads.
        target: `"onnxruntime"`, `"openvino"`, `"tensorrt"`, or `"portable"` for a graph with no
            `GridSample` at all.

    Returns:
        The rewritten copy, for `onnx.save`.

    Raises:
        ValueError: A node, which the message names, has no form in that opset.
        ModelError: The model is malformed or past a limit.

    Example:
        >>> import onnx.parser
        >>> import onnx_export
        >>> model = onnx.parser.parse_model('''
        ...     <ir_version: 10, opset_import: ["": 20]>
        ...     sample (float[1, 3, 8, 8] x, float[1, 4, 4, 2] grid) => (float[1, 3, 4, 4] y) {
        ...         y = GridSample(x, grid)
        ...     }''')
        >>> lowered = onnx_export.lower(model, target="portable", opset=16)
        >>> "GridSample" in {node.op_type for node in lowered.graph.node}
        False
        >>> onnx_export.check(lowered, reference=model).ok
        True
    """
    row = find_target(target, opset)
    with WorkerProcess() as worker:
        # This refuses a cycle, and what is past a limit, before inference runs in this process.
        require_inferable(worker, build_program(stage(model, worker.scratch).proto))
    proto = load_model(model)
    try:
        return _lowered(proto, row, opset)
    except (ValueError, MemoryError):
        raise
    except Exception as error:  # onnx_ir raises errors of any type for a malformed model
        cause = causes_of(error)[-1]
        text = str(cause).partition("\n")[0][:_LONGEST_MESSAGE]
        raise ModelError(f"cannot lower this model, which may be malformed: {text}") from error


def _lowered(proto: onnx.ModelProto, row: Target, opset: int | None) -> onnx.ModelProto:
    holders = read_mark(proto)
    rewritten = ir.from_proto(proto)
    current = rewritten.opset_imports.get("", OLDEST_OPSET)
    if _samples(rewritten, rewritten.graph):
        opset = opset or min(max(current, OLDEST_OPSET), row.newest_opset, newest_opset())
    elif opset is None or opset == current:
        return proto

    rewritten.opset_imports[""] = current
    own = set(ir.traversal.RecursiveGraphIterator(rewritten.graph))
    common.InlinePass(lambda function: _must_inline(rewritten, function))(rewritten)
    if all(node.domain != DOMAIN for node in ir.traversal.RecursiveGraphIterator(rewritten.graph)):
        rewritten.opset_imports.pop(DOMAIN, None)
    common.NameFixPass()(rewritten)
    declared = {value.name: (value.type, value.shape) for value in all_values(rewritten)}
    annotate(rewritten)
    drop_idle_casts(rewritten, own)
    set_opset(rewritten, max(current, opset))
    originals = [value for value in all_values(rewritten) if value.name in declared]
    annotations = [declared[value.name] for value in originals]
    lower_nodes(rewritten, row, opset)
    if not row.has_onnxs_types:
        respell(rewritten)
        widen_bytes(rewritten)
        common.RemoveUnusedNodesPass()(rewritten)
    set_opset(rewritten, opset)
    for value, annotation in zip(originals, annotations, strict=True):
        value.type, value.shape = annotation  # inference would spread a stale size further
    common.NameFixPass()(rewritten)

    result = ir.to_proto(rewritten)
    if holders is not None:
        write_mark(result, holders)
    return result


def _samples(model: ir.Model, body: ir.Graph | ir.Function) -> bool:
    """Whether it has a node to lower or a call of ours, in subgraphs and called functions too."""
    nodes = list(ir.traversal.RecursiveGraphIterator(body))
    identifiers = {node.op_identifier() for node in nodes} & set(model.functions)
    called = (model.functions[each] for each in identifiers)
    return any(map(is_sampling, nodes)) or any(_must_inline(model, each) for each in called)


def _must_inline(model: ir.Model, function: ir.Function) -> bool:
    return function.domain == DOMAIN or _samples(model, function)
