"""What is known of the numbers on the way to a sampler, without running the model at that size."""

import math
from collections.abc import Callable, Sequence
from functools import reduce
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import onnx

from onnx_export.checker.coordinates.paths import KEEPING, Paths
from onnx_export.model.arrays import Array
from onnx_export.report.value_info import is_float

_MOST_EXACT = 8  # elements, as in a shape or a scale per axis
_MOST_READ = 2**26  # elements of a stored tensor
_ELEMENTWISE: dict[str, Callable[..., Any]] = {
    **{"Add": np.add, "Sub": np.subtract, "Mul": np.multiply, "Div": np.divide},
    **{"Min": np.minimum, "Max": np.maximum, "Neg": np.negative, "Abs": np.abs},
    **{"Floor": np.floor, "Ceil": np.ceil, "Round": np.round, "Sqrt": np.sqrt},
    **{"Reciprocal": np.reciprocal, "Equal": np.equal, "Greater": np.greater, "Less": np.less},
}
_BOUNDED = {"Sigmoid": (0.0, 1.0), "Tanh": (-1.0, 1.0)}
#: In onnxruntime's quantized ops, where the operands start. Each has its scale and zero point.
_FIRST_OPERAND = {"QLinearAdd": 0, "QLinearMul": 0, "QLinearMatMul": 0, "QLinearConcat": 2}


class Known(NamedTuple):
    """A short vector's numbers if `exact`, or else the ends of a tensor's range.

    In a sum, such as a grid plus a flow, the range is that of the terms that are known.
    """

    values: Array
    exact: bool
    whole: bool = False

    @property
    def width(self) -> float:
        return float(np.ptp(self.values))


def meaning(node: onnx.NodeProto) -> tuple[str, list[str]]:
    """A node's op and operands, with a quantized op as the ordinary one that it stands for."""
    if node.op_type not in _FIRST_OPERAND:
        return node.op_type, list(node.input)
    operands = node.input[
        _FIRST_OPERAND[node.op_type] : None if "Concat" in node.op_type else 6 : 3
    ]
    return node.op_type.removeprefix("QLinear"), list(operands)


class Numbers:
    """`shape` gives a value's shape at the size in question, and `folder` has external data."""

    def __init__(self, paths: Paths, shape: Callable[[str], Sequence[int]], folder: Path) -> None:
        self._paths, self._shape, self._folder = paths, shape, folder
        self._known: dict[str, Known] = {}
        for key in filter(paths.values.__contains__, paths.program.parents):
            try:
                with np.errstate(all="ignore"):
                    known = self._derive(key)
            except (ValueError, IndexError, TypeError):  # a malformed node, which other checks name
                continue
            if known is not None and known.values.size and np.isfinite(known.values).all():
                self._known[key] = known

    def get(self, key: str) -> Known | None:
        return self._known.get(key)

    def exact(self, key: str) -> Array | None:
        known = self.get(key)
        return known.values if known and known.exact else None

    def operands(self, node: onnx.NodeProto) -> list[Known | None]:
        """What is known of each operand in `meaning(node)`, dequantized."""
        keys = meaning(node)[1]
        if node.op_type not in (*_FIRST_OPERAND, "DequantizeLinear"):
            return list(map(self.get, keys))
        places = map(list(node.input).index, keys[:1] if "Dequantize" in node.op_type else keys)
        return [self._dequantized(*node.input[place : place + 3]) for place in places]

    def _dequantized(self, key: str, scale: str = "", zero: str = "") -> Known | None:
        known, stored = self.get(key), key
        while self._paths.op(stored) in KEEPING and self._paths.op(stored) != "QuantizeLinear":
            stored = self._paths.sources(stored)[0]
        if known is None or stored not in self._paths.program.constants:
            return known  # a computed value is known by its real numbers all along
        if (step := self.exact(scale)) is None:
            return None
        origin = self.exact(zero)
        return Known((known.values - (0 if origin is None else origin[0])) * step[0], known.exact)

    def _derive(self, key: str) -> Known | None:
        paths = self._paths
        if (tensor := paths.program.constants.get(key)) is not None:
            is_readable = math.prod(tensor.dims) <= _MOST_READ
            return _of(_read(tensor, self._folder)) if is_readable else None
        if handed := paths.handed_over(key):
            return _union(list(map(self.get, handed)))
        if (step := paths.program.producers.get(key)) is None or paths.predicts(key):
            return None
        node, (op, _) = step.proto, meaning(step.proto)
        settings = {each.name: onnx.helper.get_attribute_value(each) for each in node.attribute}
        if op == "Constant":
            return _of(np.asarray(next(iter(settings.values()))))
        if op == "Shape":
            sizes = self._shape(node.input[0])[settings.get("start") : settings.get("end")]
            return _of(np.asarray(sizes))
        if op in _BOUNDED:
            return Known(np.array(_BOUNDED[op]), exact=False)
        operands = self.operands(node)
        known = _exactly(op, operands, list(node.output).index(key), len(node.output))
        known = known or _roughly(op, operands)
        is_integer = not is_float(paths.info(key).dtype) and op in ("Div", "Cast")
        return (
            known._replace(values=np.trunc(known.values), whole=True)
            if known and is_integer
            else known
        )


def _read(tensor: onnx.TensorProto, folder: Path) -> Array:
    copy = onnx.TensorProto()
    copy.CopyFrom(tensor)  # reading external data changes the message
    return onnx.numpy_helper.to_array(copy, str(folder))


def _of(array: Array) -> Known:
    values = array.astype(np.float64).ravel()
    exact = values.size <= _MOST_EXACT and values.size == max(array.shape, default=1)
    return Known(values if exact else _ends(values), exact, bool((values % 1 == 0).all()))


def _ends(values: Array) -> Array:
    return np.array([values.min(), values.max()])


def _union(parts: Sequence[Known | None]) -> Known | None:
    known = [part for part in parts if part is not None]
    if not known:
        return None
    whole = len(known) == len(parts) and all(part.whole for part in known)
    return Known(_ends(np.concatenate([part.values for part in known])), False, whole)


def _exactly(op: str, operands: list[Known | None], output: int, outputs: int) -> Known | None:
    """Arithmetic on sizes and other short vectors."""
    if op == "Clip":
        return operands[0] if operands[0] and operands[0].exact else None
    if op in KEEPING and op not in ("Gather", "Slice", "Split"):
        operands = operands[:1]
    values = [each.values for each in operands if each and each.exact]
    if not values or len(values) < len(operands):
        return None
    first, whole = (
        values[0],
        [each.astype(np.float64).clip(-(2**31), 2**31).astype(int) for each in values],
    )
    if op in _ELEMENTWISE:
        function = _ELEMENTWISE[op]
        return _of(np.asarray(reduce(function, values) if len(values) > 1 else function(first)))
    if op == "Range":
        start, limit, step = (float(each[0]) for each in values)
        return Known(_ends(np.array([start, limit - step])), False, start % 1 == step % 1 == 0)
    picks: dict[str, Callable[[], Any]] = {
        "Concat": lambda: np.concatenate(values),
        "Where": lambda: np.where(*values),
        "Gather": lambda: first[whole[1]],
        "Slice": lambda: first[whole[1][0] : whole[2][0]],
        "Split": lambda: np.array_split(first, outputs)[output],
    }
    return _of(picks[op]()) if op in picks else _of(first) if op in KEEPING else None


def _roughly(op: str, operands: list[Known | None]) -> Known | None:
    """The range of a tensor."""
    if op in ("Concat", "Where"):
        return _union(operands[op == "Where" :])
    if op in (*KEEPING, "Clip", "Min", "Max", "Floor", "Round"):
        known = _union(operands[:1])
        blends = op in ("Resize", "Upsample", "AveragePool", "GridSample")
        return known and known._replace(
            whole=op in ("Floor", "Round") or (known.whole and not blends)
        )
    if op not in ("Add", "Sub", "Mul", "Div") or not any(operands):
        return None
    unknown = Known(np.zeros(1), exact=False) if op in ("Add", "Sub") else None
    first, second = (each or unknown for each in operands)
    if first is None or second is None:
        return None
    results = _ELEMENTWISE[op](first.values[:, None], second.values)
    return Known(_ends(results), False, first.whole and second.whole and op != "Div")
