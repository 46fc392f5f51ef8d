"""The forms in which a check hands one model to onnxruntime."""

import os
import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import cached_property
from typing import Any

import numpy as np
import onnx

from onnx_export.checker.evidence.probes import PROBE_PREFIX, Probes
from onnx_export.checker.inputs.signature import Feed
from onnx_export.model.arrays import Array
from onnx_export.model.contradictions import contradiction
from onnx_export.model.limits import function_id
from onnx_export.model.messages import readable
from onnx_export.model.program import Program, Site
from onnx_export.model.protos import copy_of, model_nodes, subgraphs
from onnx_export.model.rebuild import build_program
from onnx_export.model.staging import Staged, no_room, stage
from onnx_export.report.text import some
from onnx_export.report.value_info import (
    TensorInfo,
    ValueInfo,
    from_runtime,
    from_runtime_type,
    leaf,
    to_proto,
)
from onnx_export.runtime.outcomes import Failure, Result
from onnx_export.runtime.process import Refusal, WorkerProcess

Providers = Sequence[str | tuple[str, dict[str, Any]]]
Libraries = Sequence[str | os.PathLike[str]] | str | os.PathLike[str]

FED = "gridwarp_fed/"


class Sessions:
    """Opens one form of the model at a time. `run` runs the one opened last."""

    def __init__(
        self,
        worker: WorkerProcess,
        source: Staged,
        program: Program,
        inferred: Mapping[str, ValueInfo],
        providers: Providers | None,
        custom_ops: Libraries | None = None,
    ) -> None:
        self._worker, self._source = worker, source
        self.program, self._inferred = program, inferred
        providers = providers or ["CPUExecutionProvider"]
        self._providers = [providers] if isinstance(providers, str) else list(providers)
        self._require_providers(worker.providers(), "is not available")
        self._libraries = library_paths(custom_ops)
        worker.require_libraries(self._libraries)
        self._kinds = {
            site.key: kind
            for site in program.sites
            if (kind := inferred.get(site.key) or site.declared)
        }
        self._probes: Probes | None = None
        self._outputs = [site.key for site in program.outputs]
        self._kept = self._outputs

    @cached_property
    def _bare(self) -> onnx.ModelProto:
        """The model without annotations, but for the shapes that loops need.

        Of those, one that ONNX's inference cannot confirm is dropped too, if onnxruntime then
        loads a model that it otherwise refuses.
        """
        program, inferred = self.program, self._inferred
        stacked = _stacked_outputs(program)
        confirmed = {k: op for k, op in stacked.items() if leaf(inferred.get(k)).shape is not None}
        trusting = _without_annotations(program, inferred, stacked)
        if confirmed == stacked or self._open(trusting, optimize=False, strict=True) is None:
            return trusting
        wary = _without_annotations(program, inferred, confirmed)
        return wary if self._open(wary, optimize=False, strict=True) is None else trusting

    def open_original(self, extra_outputs: Sequence[str] = ()) -> Failure | None:
        """The user's model as it is, at onnxruntime's default settings."""
        if extra_outputs:
            return self._open_with(copy_of(self._source.proto), extra_outputs, optimize=True)
        path = str(self._source.path or "")
        # onnxruntime takes no path with bytes that are not UTF-8, which are unprintable.
        return self._open(
            path if path and path.isprintable() else self._source.proto, optimize=True
        )

    @cached_property
    def replaceable_calls(self) -> list[onnx.NodeProto]:
        """The calls of local functions, if a library is loaded that may run in their place."""
        model = self._source.proto
        functions = set(map(function_id, model.functions)) if self._libraries else ()
        return [node for node in model_nodes(model) if function_id(node) in functions]

    def open_declared(self, extra_outputs: Sequence[str], *, inlined: bool) -> Failure | None:
        """The user's model, unoptimized. A library can replace a call only if it is not inlined."""
        model = self.program.as_declared() if inlined else copy_of(self._source.proto)
        return self._open_with(model, extra_outputs, optimize=False)

    def open_bare(
        self, *, optimize: bool = False, extra_outputs: Sequence[str] = ()
    ) -> Failure | None:
        """The model without its annotations, so that a false one can do no harm."""
        return self._open_with(copy_of(self._bare), extra_outputs, optimize=optimize)

    def open_fed(self, fed: Mapping[str, Array], extra_outputs: Sequence[str]) -> Failure | None:
        """The bare model, whose nodes read each value in `fed` from the input `FED + key`."""
        model = copy_of(self._bare)
        for node in model_nodes(model):
            node.input[:] = [FED + key if key in fed else key for key in node.input]
        for key, array in fed.items():
            kind = to_proto(TensorInfo(array.dtype, array.shape))
            model.graph.input.add(name=FED + key).type.CopyFrom(kind)
        return self._open_with(model, extra_outputs, optimize=False)

    def _open_with(
        self, model: onnx.ModelProto, extra_outputs: Sequence[str], *, optimize: bool
    ) -> Failure | None:
        for key in set(extra_outputs).difference(self._outputs):
            model.graph.output.add(name=key)
        failure = self._open(model, optimize=optimize)
        self._kept = [*self._outputs, *extra_outputs]
        return failure

    def open_any(self) -> Failure | None:
        """The bare model or, if that does not load, the original."""
        failure = self.open_bare()
        return failure and self.open_original() and failure

    def open_probed(self) -> Failure | None:
        """The model with probes: bare, unless it has ops that need their outputs declared."""
        profile = str(self._source.scratch / "profile")
        self._probes = Probes(self._bare, self._kinds)
        failure = self._open(self._probes.model, optimize=False, profile=profile)
        if failure is not None:
            self._probes = Probes(self.program.as_declared(), self._kinds)
            return self._open(self._probes.model, optimize=False, profile=profile) and failure
        return None

    def read_probes(self) -> list[dict[str, list[ValueInfo]]]:
        """What the probes saw, run by run. The session records nothing more after this."""
        assert self._probes is not None
        traces = self._worker.call("traces", PROBE_PREFIX)
        if traces is None:
            raise no_room(self._source.scratch, "onnxruntime's record of the runs")
        return [self._probes.read(trace) for trace in traces]

    def run(self, feed: Feed, patience: float | None = None) -> Result | Failure:
        """Run the session that is open. It fails if it takes over `patience` seconds."""
        packed = {name: _packed(value) for name, value in feed.items()}
        try:
            returned = self._worker.call("run", packed, patience)
        except Refusal as error:
            return self._failure(str(error))
        outputs = {key: _unpacked(value) for key, (_, value) in returned.items()}
        kinds = {key: from_runtime_type(text) for key, (text, _) in returned.items()}
        infos = {key: from_runtime(value, kinds[key]) for key, value in outputs.items()}
        return Result({key: outputs[key] for key in self._kept}, infos)

    def _open(
        self,
        model: onnx.ModelProto | str,
        *,
        optimize: bool,
        profile: str | None = None,
        strict: bool = False,
    ) -> Failure | None:
        payload = model if isinstance(model, str) else model.SerializeToString()
        folder, self._kept = str(self._source.data_folder), self._outputs
        try:
            active = self._worker.call(
                "open", payload, self._providers, optimize, folder, profile, strict, self._libraries
            )
        except Refusal as error:
            return self._failure(str(error))
        self._require_providers(active, "did not start")
        return None

    def _require_providers(self, present: list[str], problem: str) -> None:
        for provider in self._providers:
            name = provider[0] if isinstance(provider, tuple) else provider
            if name not in present:
                raise ValueError(f"provider {name!r} {problem}; onnxruntime has {some(present)}")

    def _failure(self, message: str) -> Failure:
        step = self.program.step_in(message)
        if step is None:
            paths = set(re.findall(r"Name:'([^']*)'|Node \(([^)]*)\)", message)[-1:])
            op_types = re.findall(
                r"(\w+)\(-?\d+\) is not a registered|No Op registered for (\w+)", message
            )
            steps = self.program.steps.values()
            step = next((s for s in steps if any(s.path in pair for pair in paths)), None)
            step = step or next(
                (s for s in steps if any(s.proto.op_type in pair for pair in op_types)), None
            )
        return Failure(readable(message, self.program), step)


@contextmanager
def sessions_of(
    model: onnx.ModelProto, providers: Providers | None, custom_ops: Libraries | None
) -> Iterator[Sessions]:
    """Sessions in a process of their own, for a model that has been checked."""
    with WorkerProcess() as worker:
        source = stage(model, worker.scratch)
        worker.allow_for(source.weight_bytes)
        yield Sessions(worker, source, build_program(source.proto), {}, providers, custom_ops)


def library_paths(custom_ops: Libraries | None) -> list[str]:
    """Absolute paths, since the system looks for a bare name everywhere but in this folder."""
    if custom_ops is None:
        return []
    paths: Sequence[Any] = custom_ops if isinstance(custom_ops, list | tuple) else [custom_ops]
    if not all(isinstance(path, str | os.PathLike) for path in paths):
        raise TypeError(f"custom_ops must be a list of paths to libraries, got {custom_ops!r}")
    return list(dict.fromkeys(map(os.path.abspath, paths)))


def _packed(value: Any) -> Any:
    """The worker's form of a tensor whose type is one that ml_dtypes adds to numpy."""
    if not isinstance(value, np.ndarray) or value.dtype.type.__module__ == "numpy":
        return value
    tensor = onnx.numpy_helper.from_array(value)
    return tensor.data_type, value.shape, tensor.raw_data


def _unpacked(value: Any) -> Any:
    if not isinstance(value, tuple):
        return value
    data_type, shape, data = value
    return onnx.numpy_helper.to_array(
        onnx.TensorProto(data_type=data_type, dims=shape, raw_data=data)
    )


def _stacked_outputs(program: Program) -> dict[str, str]:
    """The outputs of bodies that a Loop or Scan stacks: by key, which of the two does."""
    stacked: dict[str, str] = {}
    for step in program.steps.values():
        node = step.proto
        for _, body in subgraphs(node.attribute) if node.op_type in ("Loop", "Scan") else ():
            first = max(len(node.input) - 1, 1) if node.op_type == "Loop" else 0
            stacked.update((value.name, node.op_type) for value in body.output[first:])
    return stacked


def _without_annotations(
    program: Program, inferred: Mapping[str, ValueInfo], stacked: Mapping[str, str]
) -> onnx.ModelProto:
    """The model in which only the `stacked` outputs have a shape: inference's, if it differs.

    A Loop that runs zero times takes its result's shape from these, and a Scan needs their rank.
    """

    def annotation(site: Site) -> onnx.TypeProto | None:
        declared, known = site.declared if site.key in stacked else None, inferred.get(site.key)
        if not isinstance(declared, TensorInfo) or declared.shape is None:
            return None
        if known is not None and contradiction(declared, known):
            declared = leaf(known)
        fixed = stacked[site.key] == "Loop"
        sizes = [size if fixed and isinstance(size, int) else None for size in declared.shape or ()]
        return to_proto(
            TensorInfo(declared.dtype, None if declared.shape is None else tuple(sizes))
        )

    return program.annotated(annotation)
