"""Whether a node of ONNX's own domain is valid in an opset, and the least opset in which it is."""

from collections.abc import Iterator, Sequence

import onnx
import onnx_ir as ir

#: The opset that brought an attribute's value.
NEW_VALUES = {
    ("Pad", "mode", "wrap"): 19,
    ("Resize", "coordinate_transformation_mode", "half_pixel_symmetric"): 19,
    **{("GridSample", "mode", mode): 20 for mode in ("linear", "cubic")},
    **{
        (op, "reduction", how): 18
        for op in ("ScatterElements", "ScatterND")
        for how in ("max", "min")
    },
}
#: The opset at which an operator's arguments changed their meaning.
REDEFINED = {"DFT": 20, "GroupNormalization": 21}


def exists(op: str, written_for: int, opset: int) -> bool:
    return onnx.defs.has(op, opset) and not opset < REDEFINED.get(op, 0) <= written_for


def least_opset(node: ir.Node, start: int) -> int | None:
    """The first opset from `start` on in which the node is valid as it stands, if any."""
    opsets = range(start, onnx.defs.onnx_opset_version() + 1)
    return next((opset for opset in opsets if objection(node, opset) is None), None)


def objection(node: ir.Node, opset: int) -> str | None:
    """Why the node is not valid in this opset; None if it is."""
    if not exists(node.op_type, node.version or 0, opset):
        return "the operator does not exist there"
    return next(_objections(node, onnx.defs.get_schema(node.op_type, opset), opset), None)


def _objections(node: ir.Node, schema: onnx.defs.OpSchema, opset: int) -> Iterator[str]:
    for name, attribute in node.attributes.items():
        if name not in schema.attributes:
            yield f"its attribute {name!r} does not exist there"
        elif attribute.type == ir.AttributeType.STRING:
            needed = NEW_VALUES.get((node.op_type, name, attribute.value), 0)
            if opset < needed:
                yield f"{name}={attribute.value!r} needs opset {needed}"
    if any(node.inputs[schema.max_input :]):
        yield f"it takes only {schema.max_input} inputs there"
    bound: dict[str, str] = {}  # the type that each of the schema's letters stands for
    for formal, name in _types(node.inputs, schema.inputs):
        if f"tensor({name})" not in formal.types:
            yield f"it does not take {name} there"
        elif formal.is_homogeneous and bound.setdefault(formal.type_str, name) != name:
            yield f"it does not take {bound[formal.type_str]} together with {name}"


def _types(
    values: Sequence[ir.Value | None], formals: Sequence[onnx.defs.OpSchema.FormalParameter]
) -> Iterator[tuple[onnx.defs.OpSchema.FormalParameter, str]]:
    for index, value in enumerate(values):
        if value and isinstance(value.type, ir.TensorType):
            yield formals[min(index, len(formals) - 1)], value.type.dtype.name.lower()
