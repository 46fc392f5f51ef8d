"""Gives every value its type and shape, in the user's names for sizes."""

import re
from collections.abc import Callable, Iterator, Mapping

import onnx_ir as ir
import onnx_ir.passes.common as common

from onnx_export.report.expressions import evaluate

TORCH_SYMBOL = re.compile(r"\bs\d+\b")


def all_values(model: ir.Model) -> Iterator[ir.Value]:
    for graph in model.graphs():
        yield from graph.inputs
        yield from graph.initializers.values()
        for node in graph:
            yield from node.outputs


def name_sizes(model: ir.Model, names: Mapping[str, str], fixed: Mapping[str, int]) -> None:
    """Replaces torch's symbols, also within expressions."""

    def rename(text: str) -> int | str | None:
        text = TORCH_SYMBOL.sub(lambda match: str(fixed.get(match[0], match[0])), text)
        if (size := evaluate(text, {})) is not None:
            return int(size)
        if text in names:
            return names[text]
        if all(names.get(symbol, "").isidentifier() for symbol in TORCH_SYMBOL.findall(text)):
            return TORCH_SYMBOL.sub(lambda match: names[match[0]], text)
        return None

    _rewrite_sizes(model, rename)


def annotate(model: ir.Model) -> None:
    """Fills in what is missing. A size that inference cannot name stays unnamed."""
    common.ShapeInferencePass(check_type=False, strict_mode=False, data_prop=True)(model)
    _rewrite_sizes(model, lambda text: None if text.startswith("unk__") else text)


def _rewrite_sizes(model: ir.Model, rewrite: Callable[[str], int | str | None]) -> None:
    for value in dict.fromkeys(all_values(model)):
        if value.shape is not None and not value.shape.is_static():
            dims = [x if isinstance(x, int) else x.value and rewrite(x.value) for x in value.shape]
            value.shape = ir.Shape(dims)
