"""The forms in which a check hands one model to onnxruntime."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import onnx

from onnx_export.checker.evidence.probes import PROBE_PREFIX, Probes
from onnx_export.checker.inputs.signature import Feed, Sizes
from onnx_export.checker.judge.claims import contradiction
from onnx_export.model.messages import tidy
from onnx_export.model.program import Program, Site, Step
from onnx_export.model.protos import copy_of, subgraphs
from onnx_export.model.staging import Staged
from onnx_export.report.findings import Finding, Severity
from onnx_export.report.text import at_sizes, some
from onnx_export.report.value_info import (
    TensorInfo,
    ValueInfo,
    from_runtime,
    from_runtime_type,
    leaf,
    to_proto,
)
from onnx_export.runtime.process import Refusal, Runtime

Providers = Sequence[str | tuple[str, dict[str, Any]]]


@dataclass(frozen=True)
class Failure:
    """onnxruntime would not load or could not run the model. `step` is the node, if known."""

    message: str
    step: Step | None

    def finding(
        self, severity: Severity, kind: str, lead: str, fix: str, **details: Any
    ) -> Finding:
        """A finding at the node's first output, with the runtime's own words at the end."""
        value, node = (None, None) if self.step is None else (self.step.value, self.step.path)
        return Finding(severity, kind, value, node, f"{lead}: {self.message}", fix, details)

    def as_refusal(self) -> Finding:
        """The error for a model that does not load."""
        lead = "onnxruntime refuses to load the model"
        fix = self._fix("correct the node, or use an op, type and opset that onnxruntime has")
        return self.finding("error", "runtime-refused", lead, fix)

    def as_run_failure(self, sizes: Sizes) -> Finding:
        """The error for a model that loads and then fails."""
        op = "" if self.step is None else f" in {self.step.proto.op_type}"
        lead = f"onnxruntime loads the model but fails{op}{at_sizes(sizes)}"
        fix = self._fix("correct the node or its inputs, or replace an op that onnxruntime lacks")
        return self.finding("error", "run-failed", lead, fix, sizes=sizes)

    def _fix(self, fix: str) -> str:
        samples = self.step is not None and self.step.proto.op_type == "GridSample"
        return f"{fix}; `gridwarp lower` rewrites a GridSample" if samples else fix


@dataclass(frozen=True)
class Result:
    """The model's outputs, and the infos of everything that the session returned."""

    outputs: dict[str, Any]
    infos: dict[str, list[ValueInfo]]


class Sessions:
    """Opens one form of the model at a time. `run` runs the one opened last."""

    def __init__(
        self,
        runtime: Runtime,
        source: Staged,
        program: Program,
        inferred: Mapping[str, ValueInfo],
        providers: Providers | None,
    ) -> None:
        self._runtime, self._source, self._program, self._inferred = (
            runtime,
            source,
            program,
            inferred,
        )
        self._providers = (
            [providers]
            if isinstance(providers, str)
            else list(providers or ["CPUExecutionProvider"])
        )
        self._require_providers(runtime.providers(), "is not available")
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
        """Annotations that ONNX's inference cannot confirm stay, unless onnxruntime's objects."""
        program, inferred = self._program, self._inferred
        stacked = _stacked_outputs(program)
        confirmed = {k: op for k, op in stacked.items() if leaf(inferred.get(k)).shape is not None}
        trusting = _without_annotations(program, inferred, stacked)
        if confirmed == stacked or self._open(trusting, optimize=False, strict=True) is None:
            return trusting
        wary = _without_annotations(program, inferred, confirmed)
        return wary if self._open(wary, optimize=False, strict=True) is None else trusting

    def open_original(self) -> Failure | None:
        """The user's model as it is, at onnxruntime's default settings."""
        path = str(self._source.path or "")
        # onnxruntime takes no path with bytes that are not UTF-8, which are unprintable.
        return self._open(
            path if path and path.isprintable() else self._source.proto, optimize=True
        )

    def open_bare(
        self, *, optimize: bool = False, extra_outputs: Sequence[str] = ()
    ) -> Failure | None:
        """The model without its annotations, so that a false one can do no harm."""
        model = copy_of(self._bare)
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
            self._probes = Probes(self._program.as_declared(), self._kinds)
            return self._open(self._probes.model, optimize=False, profile=profile) and failure
        return None

    def read_probes(self) -> list[dict[str, list[ValueInfo]]]:
        """What the probes saw, run by run. It ends the probed session's record."""
        assert self._probes is not None
        return [self._probes.read(trace) for trace in self._runtime.call("traces", PROBE_PREFIX)]

    def run(self, feed: Feed, patience: float | None = None) -> Result | Failure:
        """Run the session that is open. It fails if it takes over `patience` seconds."""
        packed = {name: _packed(value) for name, value in feed.items()}
        try:
            returned = self._runtime.call("run", packed, patience)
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
            active = self._runtime.call(
                "open", payload, self._providers, optimize, folder, profile, strict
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
        step = self._program.step_in(message)
        if step is None:
            paths = set(re.findall(r"Name:'([^']*)'|Node \(([^)]*)\)", message)[-1:])
            op_types = re.findall(
                r"(\w+)\(-?\d+\) is not a registered|No Op registered for (\w+)", message
            )
            steps = self._program.steps.values()
            step = next((s for s in steps if any(s.path in pair for pair in paths)), None)
            step = step or next(
                (s for s in steps if any(s.proto.op_type in pair for pair in op_types)), None
            )
        return Failure(tidy(message, self._program), step)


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
    """By key, the op that stacks each of these outputs of its body."""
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
    """Only the `stacked` outputs keep a shape, unless inference contradicts it.

    A Loop without iterations takes the shape of its result from there, and a Scan needs the rank.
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
