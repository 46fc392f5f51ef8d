"""Which values depend on which, and whether for their contents or for their shapes too."""

from collections.abc import Container, Iterable

from onnx_export.model.program import Program, Step
from onnx_export.report.value_info import TensorInfo, is_float, leaf

_REST = range(1, 64)
#: The operands whose contents are parameters of an op: they set the shape of its result.
_SHAPE_OPERANDS: dict[str, Container[int]] = {
    **dict.fromkeys(
        ("Reshape", "Expand", "Tile", "Slice", "Squeeze", "Unsqueeze", "Split", "TopK"), _REST
    ),
    **dict.fromkeys(
        ("Resize", "Upsample", "AffineGrid", "CenterCropPad", "Col2Im", "DFT", "SplitToSequence"),
        _REST,
    ),
    **dict.fromkeys(("ConstantOfShape", "Range", "MelWeightMatrix", "ImageDecoder"), range(64)),
    **dict.fromkeys(("BlackmanWindow", "HammingWindow", "HannWindow"), (0,)),
    **dict.fromkeys(("SequenceAt", "SequenceErase", "OneHot", "Reduce"), (1,)),
    "Pad": (1, 3),
    "STFT": (1, 3),
    "MaxUnpool": (2,),
    "NonMaxSuppression": (2,),
}
#: Ops whose result has a shape that follows from ordinary data.
_SELECTING = (
    *("NonZero", "Compress", "Unique", "NonMaxSuppression"),
    *("StringSplit", "StringNormalizer", "If", "Loop"),
)
_FAIL_ON_SHAPES_ONLY = (
    *("Reshape", "Expand", "Concat", "Where"),
    *("Add", "Sub", "Mul", "MatMul", "Gemm", "Conv"),
)


def upstream(program: Program, key: str, stops: Container[str] = ()) -> list[Step]:
    """The nodes that a value depends on, nearest first, back to the values in `stops`."""
    queue, seen = [key], {key}
    for current in queue:
        parents = dict.fromkeys(program.parents.get(current, ()))
        fresh = [x for x in parents if x not in seen and x not in stops]
        seen.update(fresh)
        queue += fresh
    return list(dict.fromkeys(program.producers[key] for key in queue if key in program.producers))


def downstream(program: Program, keys: Iterable[str]) -> set[str]:
    """These values, and all that depend on them."""
    found = set(keys)
    for key, parents in program.parents.items():
        if not found.isdisjoint(parents):
            found.add(key)
    return found


class Influence:
    """What the contents of the model's inputs decide, as opposed to their shapes."""

    def __init__(self, program: Program) -> None:
        self._program = program
        #: `shaped_by_data` has the values whose shapes can change with the contents of any input.
        self._filled, self.shaped_by_data = self._spread(program.inputs, _SELECTING)
        parameters = [name for name, info in program.inputs.items() if _is_parameter(leaf(info))]
        #: The values whose shapes are spelled out by an input, such as the target of a `Reshape`.
        self.shaped_by_parameters = self._spread(parameters, ())[1]
        codes = [name for name, info in program.inputs.items() if _is_code(leaf(info))]
        self._filled_by_codes = self._spread(codes, ())[0]

    def may_fail_on_contents(self, step: Step | None) -> bool:
        """Could other contents of the inputs, at the same sizes, make this node run?"""
        if step is None:
            return bool(self._program.inputs)
        node = step.proto
        if not self.shaped_by_data.isdisjoint(node.input) or not self._filled.isdisjoint(
            _shape_operands(step)
        ):
            return True
        if node.op_type in _FAIL_ON_SHAPES_ONLY:
            return False
        if node.op_type.startswith(("Gather", "Scatter")):
            return not self._filled.isdisjoint(node.input[1:2])
        return not self._filled_by_codes.isdisjoint(node.input)

    def _spread(
        self, sources: Iterable[str], selecting: tuple[str, ...]
    ) -> tuple[set[str], set[str]]:
        filled, shaped = set(sources), set[str]()
        for key, parents in self._program.parents.items():
            step = self._program.producers.get(key)
            op_type = step.proto.op_type if step else ""
            deciding = [] if step is None else _shape_operands(step)
            if step and op_type in selecting:
                deciding = list(step.proto.input[: {"If": 1, "Loop": 2}.get(op_type)])
            if not shaped.isdisjoint(parents) or not filled.isdisjoint(deciding):
                shaped.add(key)
            if key in shaped or (
                op_type not in ("Shape", "Size") and not filled.isdisjoint(parents)
            ):
                filled.add(key)
        return filled, shaped


def _shape_operands(step: Step) -> list[str]:
    node = step.proto
    positions = _SHAPE_OPERANDS.get(
        "Reduce" if node.op_type.startswith("Reduce") else node.op_type, ()
    )
    return [key for position, key in enumerate(node.input) if key and position in positions]


def _is_code(info: TensorInfo) -> bool:
    """True for integers, strings and lone numbers, of which only some values may be legal."""
    return not is_float(info.dtype) or info.shape in ((), (1,))


def _is_parameter(info: TensorInfo) -> bool:
    return not is_float(info.dtype) or len(info.shape or ()) <= 1
