"""Finds a model's samplers, native or lowered, and the values that make their coordinates."""

from collections.abc import Callable, Iterable
from typing import NamedTuple

from onnx_export.model.program import Infos, Program, Step
from onnx_export.model.protos import subgraphs
from onnx_export.model.samplers import samples_at_a_grid
from onnx_export.report.value_info import TensorInfo, is_float, leaf

QUANTIZING = ("QuantizeLinear", "DequantizeLinear")
ROUNDING = ("Floor", "Round")
#: Ops whose result holds numbers of their first input, or means of those.
KEEPING = (
    *("Identity", "Cast", "CastLike", "Reshape", "Flatten", "Squeeze", "Unsqueeze", "Transpose"),
    *("Expand", "Tile", "Slice", "Split", "Pad", "Gather", "GatherElements", "GatherND"),
    *("Resize", "Upsample", "AveragePool", "GridSample", "DepthToSpace", "SpaceToDepth"),
    *QUANTIZING,
)
ARITHMETIC = ("Add", "Sub", "Mul", "Div", "Neg", "Abs", "Min", "Max", "Clip", "Where", "Mod")
_COMPUTING = (*KEEPING, *ARITHMETIC, "Concat")
_INDEXING = ("Gather", "GatherElements", "GatherND", "ScatterElements", "ScatterND")
_LAYERS = ("Conv", "Gemm", "MatMul", "Einsum", "Attention", "LSTM", "GRU", "RNN")  # within a name
_MOST_COMPONENTS = 4  # of a point in three dimensions, in homogeneous coordinates
_WIDEST_SMALL_LAYER = 16


class Read(NamedTuple):
    """A sampler's coordinates: a normalized grid, or whole pixels on their way to an index."""

    sampler: Step
    key: str
    is_grid: bool


class Paths:
    """`values` has the keys from which the coordinates of `reads` are computed."""

    def __init__(self, program: Program, infos: Infos) -> None:
        self.program, self._infos = program, infos
        self._handed = _handed_over(program)
        self.reads = [read for step in program.steps.values() for read in self._reads(step)]
        self.values = self.behind([read.key for read in self.reads], self._computes)

    def info(self, key: str) -> TensorInfo:
        return leaf(self._infos.get(key))

    def op(self, key: str) -> str:
        """The type of the node that makes a value; empty for an input or an initializer."""
        step = self.program.producers.get(key)
        return step.proto.op_type if step else ""

    def handed_over(self, key: str) -> list[str]:
        """The values that an If, a Loop or a Scan passes on as this one."""
        return self._handed.get(key, [])

    def sources(self, key: str) -> list[str]:
        step = self.program.producers.get(key)
        return self.handed_over(key) or list(filter(None, step.proto.input if step else ()))

    def behind(self, keys: Iterable[str], passes: Callable[[str], bool]) -> dict[str, None]:
        """These values, and the sources of each one that `passes`, nearest first."""
        queue = list(found := dict.fromkeys(keys))
        for key in queue:
            fresh = [x for x in self.sources(key) if x not in found] if passes(key) else []
            found.update(dict.fromkeys(fresh))
            queue += fresh
        return found

    def steps(self) -> list[Step]:
        """The nodes that compute coordinates or read them, and the samplers, in graph order."""
        producers = self.program.producers
        chosen = {producers[key] for key in self.values if key in producers and self._computes(key)}
        chosen.update(read.sampler for read in self.reads)
        lowered = [read.sampler for read in self.reads if not read.is_grid]
        indices = self.behind([step.proto.input[1] for step in lowered], self._is_index)
        chosen.update(producers[key] for key in indices if self._is_index(key))

        # A tool rounds a value for any one reader, and the other readers then get it rounded too.
        positions = self._positions()
        # A lowered sampler goes on to weigh its taps by the coordinates' fractions.
        inner = {key for step in lowered for key in step.proto.output}
        for step in self.program.steps.values():
            node, operands = step.proto, list(filter(None, step.proto.input))
            own = [
                key in inner or key in self.values or key in self.program.constants
                for key in operands
            ]
            weighs = node.op_type in ARITHMETIC and all(own) and not inner.isdisjoint(operands)
            if weighs or (not positions.isdisjoint(operands) and self._computes(node.output[0])):
                chosen.add(step)
                inner.update(node.output if lowered else ())
        return [step for step in self.program.steps.values() if step in chosen]

    def predicts(self, key: str) -> bool:
        """True for the result of a layer with weights. A matrix that moves points is none."""
        if self.op(key) not in ("MatMul", "QLinearMatMul"):
            return any(name in self.op(key) for name in _LAYERS)
        inputs = self.program.producers[key].proto.input
        left, right = inputs[0], inputs[3 if self.op(key) == "QLinearMatMul" else 1]
        inner = (*(self.info(left).shape or ())[-1:], *(self.info(right).shape or ())[-2:-1])
        if not any(isinstance(size, int) and size <= _MOST_COMPONENTS for size in inner):
            return True
        sources = self.behind([left], lambda each: self.op(each) in _COMPUTING)
        return self._is_small_weight(right) and "Range" not in map(self.op, sources)

    def _is_small_weight(self, key: str) -> bool:
        while self.op(key) in ("Transpose", "Cast", *QUANTIZING):
            key = self.sources(key)[0]
        stored = self.program.initializers.get(key)
        shape = stored.shape if stored and stored.shape else ()
        return len(shape) == 2 and all(int(size or 0) <= _WIDEST_SMALL_LAYER for size in shape)

    def _computes(self, key: str) -> bool:
        return self.op(key) not in ("Shape", "Size") and not self.predicts(key)

    def _positions(self) -> set[str]:
        """The float values that run across the image, unlike a flow."""
        found: set[str] = set()
        for key in filter(self.values.__contains__, self.program.parents):
            if self.op(key) == "Range" or not found.isdisjoint(self.sources(key)):
                found.update([key] if self._computes(key) else [])
            if self.op(key) in ROUNDING:
                found.update([key, *self.sources(key)])
        return {key for key in found if is_float(self.info(key).dtype)}

    def _is_index(self, key: str) -> bool:
        return not is_float(self.info(key).dtype) and self.op(key) in _COMPUTING

    def _reads(self, step: Step) -> list[Read]:
        node = step.proto
        if len(node.input) < 2:
            return []
        if samples_at_a_grid(node):
            return [Read(step, node.input[1], is_grid=True)]
        if node.op_type not in _INDEXING:
            return []
        indices = self.behind([node.input[1]], self._is_index)
        floats = [key for key in indices if is_float(self.info(key).dtype)]
        return [Read(step, key, is_grid=False) for key in floats if self._is_rounded(key)]

    def _is_rounded(self, key: str) -> bool:
        """True for the pixels of a coordinate, unlike an index that is computed from a size."""
        near = self.behind([key], lambda each: self.op(each).removeprefix("QLinear") in _COMPUTING)
        shape = self.info(key).shape
        is_small = shape is not None and all(size == 1 for size in shape)
        return not is_small and any(self.op(each) in ROUNDING for each in near)


def _handed_over(program: Program) -> dict[str, list[str]]:
    handed: dict[str, list[str]] = {}
    for node in (step.proto for step in program.steps.values()):
        skipped = int(node.op_type == "Loop")  # its body also returns a condition
        for _, body in subgraphs(node.attribute):
            results = [value.name for value in body.output[skipped:]]
            arguments = [value.name for value in body.input[2 * skipped :]]
            pairs = [
                *zip(node.output, results, strict=False),
                *zip(arguments, node.input[2 * skipped :], strict=False),
                *zip(arguments, results, strict=False),
            ]
            for key, source in filter(all, pairs):
                handed.setdefault(key, []).append(source)
    return handed
