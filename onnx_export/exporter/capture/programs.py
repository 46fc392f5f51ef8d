"""Prepares an `ExportedProgram` for torch's exporter, which fails on a constant result."""

import torch
from torch.export.graph_signature import ConstantArgument, TensorArgument


def with_tensor_results(program: torch.export.ExportedProgram) -> torch.export.ExportedProgram:
    """As for a module, each number in the result becomes a scalar tensor, and text becomes None."""
    arguments = [spec.arg for spec in program.graph_signature.output_specs]
    if not any(isinstance(x, ConstantArgument) and x.value is not None for x in arguments):
        return program
    program = program.run_decompositions({})  # a copy that shares the weights
    graph = program.graph
    (output,) = graph.find_nodes(op="output")
    results = list(output.args[0])
    fake_mode = torch._guards.detect_fake_mode([node.meta.get("val") for node in graph.nodes])
    for index, spec in enumerate(program.graph_signature.output_specs):
        value = results[index]
        if isinstance(value, str):
            results[index], spec.arg = None, ConstantArgument("", None)
        elif isinstance(value, int | float):
            scalar = torch.tensor(value)
            with graph.inserting_before(output):
                node = graph.call_function(
                    torch.ops.aten.full.default, ([], value), {"dtype": scalar.dtype}
                )
            node.meta["val"] = fake_mode.from_tensor(scalar) if fake_mode else scalar
            results[index], spec.arg = node, TensorArgument(node.name)
    output.args = (tuple(results),)
    program.graph_module.recompile()
    return program
