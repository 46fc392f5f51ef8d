"""Names the graph's inputs and outputs, and makes other values give way to them."""

from collections.abc import Sequence

import onnx_ir as ir
import onnx_ir.passes.common as common


def check_names(
    input_names: Sequence[str] | None, output_names: Sequence[str] | None
) -> tuple[list[str], list[str]]:
    for argument, names in (("input_names", input_names), ("output_names", output_names)):
        if not isinstance(names, list | tuple | None) or not all(
            isinstance(name, str) and name for name in names or ()
        ):
            raise TypeError(f"{argument} must be a list of non-empty strings, got {names!r}")
    inputs, outputs = list(input_names or ()), list(output_names or ())
    if len({*inputs, *outputs}) < len(inputs) + len(outputs):
        raise ValueError(
            f"input_names and output_names must all differ, got {inputs} and {outputs}"
        )
    return inputs, outputs


def rename_ends(model: ir.Model, input_names: Sequence[str], output_names: Sequence[str]) -> None:
    """Inputs default to the arguments' names, and outputs to "output" or "output_0" and so on."""
    graph = model.graph
    if clashes := sorted({*input_names, *output_names} & set(graph.initializers)):
        raise ValueError(
            f"{clashes[0]!r} cannot name an input or output: the model has such a weight"
        )
    arguments = [str(value.name) for value in graph.inputs]
    for name, own in zip(input_names, arguments, strict=False):
        if name != own and name in arguments:  # the user expects another order
            raise ValueError(
                f"the name {name!r} would go to the argument {own!r}: "
                f"inputs are named in the order {', '.join(arguments)}"
            )
    count = len(graph.outputs)
    results = [f"output_{i}" for i in range(count)] if count > 1 else ["output"]
    taken = {*input_names, *output_names, *graph.initializers}
    for argument, values, names, defaults in (
        ("input_names", graph.inputs, input_names, arguments),
        ("output_names", graph.outputs, output_names, results),
    ):
        if len(names) > len(values):
            raise ValueError(f"{argument} has {len(names)} names, but the graph has {len(values)}")
        for index, value in enumerate(values):
            name = names[index] if index < len(names) else defaults[index]
            while index >= len(names) and name in taken:
                name += "_"
            taken.add(name)
            value.name = name
    common.NameFixPass()(model)
