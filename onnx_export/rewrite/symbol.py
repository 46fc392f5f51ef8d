"""A stand-in for a tensor that writes an ONNX node for each operation on it.

`torch_ext.stock` runs on it, which takes milliseconds where tracing takes seconds, and gives
every new value its type and its shape in the model's own names.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from itertools import zip_longest
from typing import Any, Protocol

import onnx_ir as ir
import torch

from onnx_export.rewrite.dtypes import from_torch_dtype
from torch_ext.call.spec import Spec
from torch_ext.stock import primitives
from torch_ext.stock.primitives import Size, surely_equal

ONNX_PADDINGS = {"constant": "zeros", "border": "border", "reflection": "reflection"}
RENAMED_MODES_OPSET = 20
SLICED = "sliced"  # in `meta`: once functions are inlined, this value comes from a Slice


def onnx_mode(mode: str, opset: int) -> str:
    return f"bi{mode}" if opset < RENAMED_MODES_OPSET and mode != "nearest" else mode


def _binary(op: str, *, swap: bool = False, neutral: int | None = None) -> Callable[..., Symbol]:
    def apply(self: Symbol, other: Any) -> Symbol:
        if not isinstance(other, Symbol):
            if other == neutral:
                return self
            other = self.emitter.constant(other, self.dtype)
        dtype = torch.bool if op == "Equal" else self.dtype
        inputs = [other, self] if swap else [self, other]
        return self.emitter.node(op, inputs, dtype, _broadcast(self, other))

    return apply


def _unary(op: str, dtype: torch.dtype | None = None) -> Callable[..., Symbol]:
    return lambda self: self.emitter.node(op, [self], dtype or self.dtype, self.shape)


def _broadcast(*symbols: Symbol) -> list[Size]:
    columns = zip_longest(*(reversed(symbol.shape) for symbol in symbols), fillvalue=1)
    return [next((n for n in sizes if not surely_equal(n, 1)), 1) for sizes in columns][::-1]


def is_slice(value: ir.Value | None) -> bool:
    while value and (node := value.producer()) and node.op_type in ("Cast", "CastLike", "Slice"):
        if node.op_type == "Slice":
            return True
        value = node.inputs[0]
    return value is not None and value.meta.get(SLICED, False)


class NodeWriter(Protocol):
    """Where a symbol's nodes go; see `Emitter`."""

    opset: int

    def constant(self, value: Any, dtype: torch.dtype = ...) -> Symbol: ...
    def vector(self, sizes: Sequence[Size]) -> Symbol: ...
    def node(self, *args: Any, **attributes: Any) -> Symbol: ...
    def nodes(self, *args: Any, **attributes: Any) -> list[Symbol]: ...


class Symbol:
    """The part of `torch.Tensor` that `torch_ext.stock` uses. A dynamic size has shape `(1,)`."""

    def __init__(
        self, emitter: NodeWriter, value: ir.Value, dtype: torch.dtype, shape: tuple[Size, ...]
    ) -> None:
        self.emitter, self.value, self.dtype, self.shape = emitter, value, dtype, shape
        self.label: str | None = None  # if this is a size, its name in the model's shapes

    def __add__(self, other: Any) -> Symbol:
        return self._labelled(_binary("Add", neutral=0)(self, other), "+", other)

    def __mul__(self, other: Any) -> Symbol:
        return self._labelled(_binary("Mul", neutral=1)(self, other), "*", other)

    def _labelled(self, result: Symbol, sign: str, other: Any) -> Symbol:
        labels = [self.label, other.label if isinstance(other, Symbol) else str(other)]
        if self.label and result.label is None and all(labels):
            terms = [
                each if each.replace("_", "").isalnum() else f"({each})" for each in labels if each
            ]
            result.label = sign.join(terms)
        return result

    __radd__, __rmul__ = __add__, __mul__
    __sub__ = _binary("Sub", neutral=0)
    __truediv__, __rtruediv__ = _binary("Div", neutral=1), _binary("Div", swap=True)
    __and__, __or__, eq = _binary("And"), _binary("Or"), _binary("Equal")
    minimum, maximum = _binary("Min"), _binary("Max")
    __neg__, __invert__, abs = _unary("Neg"), _unary("Not"), _unary("Abs")
    floor, round, isnan = _unary("Floor"), _unary("Round"), _unary("IsNaN", torch.bool)

    def _then(self, op: str, shape: Sequence[Size], *others: Symbol, **attributes: Any) -> Symbol:
        return self.emitter.node(op, [self, *others], self.dtype, shape, **attributes)

    def to(self, dtype: torch.dtype) -> Symbol:
        if dtype == self.dtype:
            return self
        return self.emitter.node("Cast", [self], dtype, self.shape, to=int(from_torch_dtype(dtype)))

    def clamp(self, min: float, max: float | None = None) -> Symbol:
        bounds = [
            self.emitter.constant(each, self.dtype) for each in (min, max) if each is not None
        ]
        return self._then("Clip", self.shape, *bounds)

    def reshape(self, *shape: Size) -> Symbol:
        if len(shape) == len(self.shape) and all(map(surely_equal, shape, self.shape)):
            return self
        return self._then("Reshape", shape, self.emitter.vector(shape), allowzero=1)

    def expand(self, *shape: Size) -> Symbol:
        growth = [
            1 if surely_equal(new, old) else new for new, old in zip(shape, self.shape, strict=True)
        ]
        if all(surely_equal(size, 1) for size in growth):
            return self
        return self._then("Expand", shape, self.emitter.vector(growth))

    def unsqueeze(self, dim: int) -> Symbol:
        shape = (*self.shape[:dim], 1, *self.shape[dim:])
        return self._then("Unsqueeze", shape, self.emitter.constant([dim]))

    def squeeze_last(self) -> Symbol:
        return self._then("Squeeze", self.shape[:-1], self.emitter.constant([len(self.shape) - 1]))

    def unbind(self, dim: int) -> list[Symbol]:
        assert dim == -1
        *outer, count = self.shape
        parts = [self]
        if count > 1:
            inputs, shapes = [self, self.emitter.constant([1] * count)], [(*outer, 1)] * count
            types = [self.dtype] * count
            parts = self.emitter.nodes("Split", inputs, types, shapes, axis=len(outer))
        return [part.squeeze_last() for part in parts]

    def transpose(self, first: int, second: int) -> Symbol:
        order = list(range(len(self.shape)))
        order[first], order[second] = second, first
        return self.permute(*order)

    def permute(self, *order: int) -> Symbol:
        return self._then("Transpose", [self.shape[axis] for axis in order], perm=order)

    def sum(self, dim: int) -> Symbol:
        shape = (*self.shape[:dim], *self.shape[dim + 1 :])
        return self._then("ReduceSum", shape, self.emitter.constant([dim]), keepdims=0)

    def cumsum(self, dim: int) -> Symbol:
        return self._then("CumSum", self.shape, self.emitter.constant(dim))

    def argmax(self, dim: int, keepdim: bool) -> Symbol:
        shape = (*self.shape[:dim], *[1] * keepdim, *self.shape[dim + 1 :])
        return self.emitter.node(
            "ArgMax", [self], torch.int64, shape, axis=dim, keepdims=int(keepdim)
        )

    def index_select(self, dim: int, index: Symbol) -> Symbol:
        shape = (*self.shape[:dim], *index.shape, *self.shape[dim + 1 :])
        return self._then("Gather", shape, index, axis=dim)

    def narrow(self, dim: int, start: Size, length: Size) -> Symbol:
        bounds = (self.emitter.vector([each]) for each in (start, length + start, dim))
        return self._then("Slice", (*self.shape[:dim], length, *self.shape[dim + 1 :]), *bounds)

    def gather(self, dim: int, index: Symbol) -> Symbol:
        data = self
        # OpenVINO drops a Slice that feeds a gather, and returns nothing. A Pad shields it.
        if is_slice(self.value):
            ends = [int(axis == dim) for axis in range(len(self.shape))]
            shape = [size + end for size, end in zip(self.shape, ends, strict=True)]
            data = self._then("Pad", shape, self.emitter.constant([0] * len(ends) + ends))
        return data._then("GatherElements", index.shape, index, axis=dim)

    def scatter_add(self, dim: int, index: Symbol, values: Symbol) -> Symbol:
        return self._then("ScatterElements", self.shape, index, values, axis=dim, reduction="add")

    def new_zeros(self, shape: Sequence[Size]) -> Symbol:
        return self.emitter.constant(0, self.dtype)._then(
            "Expand", shape, self.emitter.vector(shape)
        )


@primitives.where.register
def _where(condition: Symbol, chosen: Any, other: Symbol) -> Symbol:
    if not isinstance(chosen, Symbol):
        chosen = other.emitter.constant(chosen, other.dtype)
    inputs = [condition, chosen, other]
    return other.emitter.node("Where", inputs, other.dtype, _broadcast(*inputs))


@primitives.stack_last.register
def _stack_last(first: Symbol, *others: Symbol) -> Symbol:
    axis = len(first.shape)
    head, *tail = (each.unsqueeze(axis) for each in (first, *others))
    return head._then("Concat", (*first.shape, 1 + len(tail)), *tail, axis=axis)


@primitives.concatenate.register
def _concatenate(first: Symbol, others: Sequence[Symbol], dim: int) -> Symbol:
    length = sum(each.shape[dim] for each in (first, *others))
    shape = (*first.shape[:dim], length, *first.shape[dim + 1 :])
    return first._then("Concat", shape, *others, axis=dim) if others else first


@primitives.sort_last.register
def _sort_last(x: Symbol) -> list[Symbol]:
    inputs, types = [x, x.emitter.vector(x.shape[-1:])], [x.dtype, torch.int64]
    return x.emitter.nodes("TopK", inputs, types, [x.shape] * 2, largest=0)


@primitives.numbers.register
def _numbers(like: Symbol, values: Sequence[float]) -> Symbol:
    return like.emitter.constant([primitives.signed(x, like.dtype) for x in values], like.dtype)


@primitives.positions.register
def _positions(like: Symbol, count: Size) -> Symbol:
    emitter = like.emitter
    limit = emitter.constant(count) if isinstance(count, int) else count.squeeze_last()
    return emitter.constant(0)._then("Range", (count,), limit, emitter.constant(1)).to(like.dtype)


@primitives.frame.register
def _frame(image: Symbol, axes: Sequence[bool], fill: float) -> Symbol:
    emitter, widths = image.emitter, [0, 0, *map(int, axes)]
    shape = [size + 2 * width for size, width in zip(image.shape, widths, strict=True)]
    return image._then(
        "Pad", shape, emitter.constant(widths * 2), emitter.constant(fill, image.dtype)
    )


@primitives.grid_sample.register
def _grid_sample(image: Symbol, grid: Symbol, spec: Spec) -> Symbol:
    return image._then(
        "GridSample",
        (*image.shape[:2], *grid.shape[1:-1]),
        grid,
        mode=onnx_mode(spec.mode, image.emitter.opset),
        padding_mode=ONNX_PADDINGS[spec.padding[0]],
        align_corners=int(spec.align_corners),
    )
