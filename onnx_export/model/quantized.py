"""Where a quantized model holds the values of the model that it was made from."""

from collections import defaultdict

import numpy as np

from onnx_export.model.arrays import Array
from onnx_export.model.program import Program

QUANTIZING_OPS = ("QuantizeLinear", "DequantizeLinear", "DynamicQuantizeLinear")
#: These only change how a value is held.
CONVERSIONS = (*QUANTIZING_OPS, "Cast", "Identity")


def is_quantized(program: Program) -> bool:
    ops = (step.proto.op_type for step in program.steps.values())
    return any(op in QUANTIZING_OPS or op.endswith(("NBits", "Bnb4")) for op in ops)


def readings(program: Program) -> dict[str, tuple[str, ...]]:
    """For each result of a node of the main graph, in order, the keys that `dequantized` takes.

    A value that is quantized at once is read after that, since the quantizer's range may stand
    for a Relu that was dropped. onnxruntime's integer operators rename theirs.
    """
    nodes, readers = program.model.graph.node, defaultdict(list)
    for node in nodes:
        for key in node.input:
            readers[key].append(node)
    main = {site.key for site in program.sites if not site.scope and site.key == site.name}
    results = [key for node in nodes for key in node.output if key in main]
    outputs = {site.key for site in program.outputs}
    found: dict[str, tuple[str, ...]] = {}
    for key in results:
        name = key.removesuffix("_quantized")
        parts = (key, f"{name}_scale", f"{name}_zero_point")
        if name not in main and all(part in program.initializers for part in parts[1:]):
            found[name] = parts
            continue
        found[key] = (key,)
        if key not in outputs and [x.op_type for x in readers[key]] == ["QuantizeLinear"]:
            for node in readers[readers[key][0].output[0]]:
                if node.op_type == "DequantizeLinear" and node.output[0] not in outputs:
                    found[key] = (node.output[0],)
    return found


def dequantized(values: Array, scale: Array | None = None, zero: Array | None = None) -> Array:
    if scale is None or zero is None:
        return values
    return np.asarray((values.astype(np.float32) - zero.astype(np.float32)) * scale)
