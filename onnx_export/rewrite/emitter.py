"""Writes the ONNX nodes that replace one node, as operations on `Symbol`s ask for them."""

from __future__ import annotations

from collections.abc import Hashable, Sequence
from typing import Any

import numpy as np
import onnx_ir as ir
import torch

from onnx_export.rewrite.dtypes import from_torch_dtype, to_torch_dtype
from onnx_export.rewrite.symbol import Symbol
from torch_ext.stock.primitives import Size


class Emitter:
    """Collects the nodes that replace one node, and never writes the same one twice."""

    def __init__(self, replaced: ir.Node, opset: int) -> None:
        self.replaced, self.opset = replaced, opset
        self._nodes: list[ir.Node] = []
        self._written: dict[Hashable, list[Symbol]] = {}
        self._named_sizes: dict[str, Symbol] = {}

    def input(self, value: ir.Value, dims: Sequence[Any]) -> Symbol:
        """A symbol for `value`. An `ir.SymbolicDim` among `dims` is read with a Shape node."""
        assert value.dtype is not None
        symbol = Symbol(self, value, to_torch_dtype(value.dtype), ())

        def read(axis: int) -> Symbol:
            return self.node("Shape", [symbol], torch.int64, (1,), start=axis, end=axis + 1)

        symbol.shape = tuple(
            self._size(dim, read(axis)) if isinstance(dim, ir.SymbolicDim) else dim
            for axis, dim in enumerate(dims)
        )
        return symbol

    def size(self, value: ir.Value, dim: int | ir.SymbolicDim) -> Size:
        """The size that the scalar `value` holds, and that the model calls `dim`."""
        return dim if isinstance(dim, int) else self._size(dim, self.input(value, ()).unsqueeze(0))

    def sizes(self, value: ir.Value, dims: Sequence[int | ir.SymbolicDim]) -> list[Size]:
        """The sizes that the vector `value` holds, and that the model calls `dims`."""
        vector = self.input(value, [len(dims)])
        return [
            dim if isinstance(dim, int) else self._size(dim, vector.narrow(0, index, 1))
            for index, dim in enumerate(dims)
        ]

    def _size(self, dim: ir.SymbolicDim, symbol: Symbol) -> Symbol:
        if dim.value is None:
            return symbol
        symbol.label = dim.value
        return self._named_sizes.setdefault(dim.value, symbol)

    def constant(self, value: Any, dtype: torch.dtype = torch.int64) -> Symbol:
        with np.errstate(over="ignore"):
            array = np.array(value).astype(from_torch_dtype(dtype).numpy())
        key = (dtype, array.shape, array.tobytes())
        attributes = {"value": ir.tensor(array)}
        return self._write(key, "Constant", [], [dtype], [array.shape], attributes)[0]

    def vector(self, sizes: Sequence[Size]) -> Symbol:
        if all(isinstance(size, int) for size in sizes):
            return self.constant(list(sizes))
        parts = [self.constant([size]) if isinstance(size, int) else size for size in sizes]
        return self.node("Concat", parts, torch.int64, (len(sizes),), axis=0)

    def node(
        self, op: str, inputs: Sequence[Symbol], dtype: torch.dtype, shape: Any, **attributes: Any
    ) -> Symbol:
        return self.nodes(op, inputs, [dtype], [shape], **attributes)[0]

    def nodes(
        self, op: str, inputs: Sequence[Symbol], dtypes: Any, shapes: Any, **attributes: Any
    ) -> list[Symbol]:
        key = (op, *(each.value for each in inputs), *attributes.items())
        return self._write(key, op, inputs, dtypes, shapes, attributes)

    def _write(
        self,
        key: Hashable,
        op: str,
        inputs: Sequence[Symbol],
        dtypes: Sequence[torch.dtype],
        shapes: Sequence[Sequence[Size]],
        attributes: dict[str, Any],
    ) -> list[Symbol]:
        if key not in self._written:
            name = f"{self.replaced.outputs[0].name}/{op}_{len(self._nodes)}"
            outputs = [
                ir.Value(
                    name=f"{name}.{index}" if index else name,
                    type=ir.TensorType(from_torch_dtype(dtype)),
                    shape=ir.Shape([n if isinstance(n, int) else n.label for n in shape]),
                )
                for index, (dtype, shape) in enumerate(zip(dtypes, shapes, strict=True))
            ]
            values = [each.value for each in inputs]
            domain = attributes.pop("domain", "")
            node = ir.node(op, values, attributes, domain=domain, outputs=outputs, name=name)
            node.metadata_props.update(self.replaced.metadata_props)
            self._nodes.append(node)
            self._written[key] = [
                Symbol(self, value, dtype, tuple(shape))
                for value, dtype, shape in zip(outputs, dtypes, shapes, strict=True)
            ]
        return self._written[key]

    def needed(self, result: Any) -> list[ir.Node]:
        """The nodes that `result` needs, with its own last. The others let go of their inputs."""
        for node in reversed(self._nodes):
            if not any(value is result.value or value.uses() for value in node.outputs):
                node.resize_inputs(0)
        used = [node for node in self._nodes if any(value.uses() for value in node.outputs)]
        return [*used, result.value.producer()]

    def finish(self, result: Any) -> ir.Value:
        """Puts the nodes that `result` needs in the old node's place, and returns its value."""
        old = self.replaced
        assert old.graph is not None
        ir.convenience.replace_nodes_and_values(
            old.graph, old, [old], self.needed(result), old.outputs, [result.value]
        )
        return result.value
