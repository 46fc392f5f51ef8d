"""Another ONNX model as the reference, such as the one from before a conversion."""

from collections.abc import Container, Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from onnx_export.checker.evidence.sessions import FED, Libraries, Sessions
from onnx_export.checker.inputs.signature import Feed, Signature, Sizes
from onnx_export.model.arrays import Array
from onnx_export.model.dataflow import downstream, upstream
from onnx_export.model.loading import Model, ModelError
from onnx_export.model.program import Program
from onnx_export.model.quantized import is_quantized
from onnx_export.model.rebuild import build_program
from onnx_export.model.staging import stage
from onnx_export.report.text import some
from onnx_export.report.value_info import ValueInfo, is_float, leaf
from onnx_export.runtime.outcomes import Failure
from onnx_export.runtime.process import Breakdown, WorkerProcess


class ReferenceModel:
    """Called with the inputs of the checked `program`, it returns that one's outputs.

    It runs on the CPU without annotations or optimizations, which gives what its nodes mean.
    """

    def __init__(
        self, worker: WorkerProcess, model: Model, checked: Program, custom_ops: Libraries | None
    ) -> None:
        source = stage(model, worker.scratch)
        worker.allow_for(source.weight_bytes)
        self._worker, self._checked = worker, checked
        self._program = own = build_program(source.proto)
        self._inputs = _paired("inputs", list(checked.inputs), list(own.inputs), spare=False)
        names, keys = ([site.key for site in each.outputs] for each in (checked, own))
        self._outputs = _paired("outputs", names, keys, spare=True)
        self._sessions = Sessions(worker, source, own, {}, None, custom_ops)
        self._is_open, self.is_quantized = False, is_quantized(own)
        self._computed = downstream(own, own.inputs).intersection(
            key for node in own.model.graph.node for key in node.output
        )

    @property
    def infos(self) -> list[ValueInfo | None]:
        """The types that it declares."""
        return [*self._program.initializers.values(), *(x.declared for x in self._program.sites)]

    def fixed_sizes(self) -> Sizes:
        """The checked model's dynamic sizes at which this one has a number."""
        signature, sizes = Signature(self._checked), {}
        for name, own in self._inputs.items():
            shape = leaf(self._program.inputs[own]).shape or ()
            for size, fixed in zip(signature.shapes[name] or (), shape, strict=False):
                if isinstance(size, str) and size in signature.free and isinstance(fixed, int):
                    sizes[size] = fixed
        return sizes

    def computes(self, name: str) -> bool:
        """Whether its main graph computes a value of this name from the inputs."""
        return name in self._computed

    def nodes_of(self, name: str, stops: Container[str]) -> list[str]:
        """The nodes or calls that compute a value from those in `stops`, earliest first."""
        steps = upstream(self._program, self._outputs.get(name, name), stops)
        computing = (x for x in reversed(steps) if not self._computed.isdisjoint(x.proto.output))
        return list(dict.fromkeys(x.name or x.path for x in computing))

    def clipped(self, name: str) -> str:
        """The result of a Relu or a Clip that alone reads this value; or else the value itself."""
        readers = [node for node in self._program.model.graph.node if name in node.input]
        is_clipped = len(readers) == 1 and readers[0].op_type in ("Relu", "Clip")
        return readers[0].output[0] if is_clipped else name

    def values(
        self, feed: Feed, names: Sequence[str], replaced: Mapping[str, Array] = {}
    ) -> dict[str, Array]:
        """Its tensors of these names, if its nodes read `replaced` in place of their own."""
        keys = {name: self._outputs.get(name, name) for name in (*names, *replaced)}
        fed = {keys[name]: array for name, array in replaced.items()}
        feed = self._own_feed(feed[name] for name in self._inputs)
        feed |= {FED + key: array for key, array in fed.items()}
        self._is_open = False
        result = self._sessions.open_fed(fed, list(keys.values())) or self._sessions.run(feed)
        found = {} if isinstance(result, Failure) else {x: result.outputs[keys[x]] for x in names}
        return {name: value for name, value in found.items() if isinstance(value, np.ndarray)}

    def _own_feed(self, arguments: Iterable[Any]) -> Feed:
        return {
            own: _as_declared(value, self._program.inputs[own])
            for own, value in zip(self._inputs.values(), arguments, strict=True)
        }

    def __call__(self, *arguments: Any) -> list[Any]:
        feed = self._own_feed(arguments)
        try:
            outcome = None if self._is_open else self._sessions.open_any()
            self._is_open = outcome is None
            result = outcome or self._sessions.run(feed)
        except Breakdown as error:
            self._worker.restart()
            self._is_open = False
            raise ModelError(f"onnxruntime {error} while running the reference model") from None
        if isinstance(result, Failure):
            raise ModelError(f"the reference model fails: {result.message}")
        return [result.outputs[self._outputs[site.key]] for site in self._checked.outputs]


def _paired(role: str, names: Sequence[str], own: Sequence[str], *, spare: bool) -> dict[str, str]:
    """For each name, the reference's: the same if it has them all, or else the one in its place."""
    if set(names) == set(own) or (spare and set(names) <= set(own)):
        return {name: name for name in names}
    if len(names) != len(own):
        raise ValueError(
            f"the reference model's {role} are {some(own)}, but the model's are {some(names)}; "
            "they must have the same names, or be as many"
        )
    others = iter(name for name in own if name not in names)
    return {name: name if name in own else next(others) for name in names}


def _as_declared(value: Any, info: ValueInfo | None) -> Any:
    """A conversion may have changed an input's width, as from float32 to float16."""
    dtype = leaf(info).dtype
    if isinstance(value, np.ndarray) and dtype is not None:
        integers = value.dtype.kind in "iu" and dtype.kind in "iu"
        if integers or (is_float(value.dtype) and is_float(dtype)):
            return value.astype(dtype, copy=False)
    return value
