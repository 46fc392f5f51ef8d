"""Follows a mismatch between two files inwards, through the values that have one name in both."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from onnx_export.checker.evidence.batches import in_batches
from onnx_export.checker.evidence.gathering import Evidence
from onnx_export.checker.evidence.reference_model import ReferenceModel
from onnx_export.checker.inputs.search import Run
from onnx_export.checker.judge.origin import Link, with_origin
from onnx_export.model.arrays import Array
from onnx_export.model.dataflow import downstream, upstream
from onnx_export.model.quantized import CONVERSIONS, dequantized, is_quantized, readings
from onnx_export.report.findings import Finding
from onnx_export.report.text import count, some
from onnx_export.report.tolerance import default_tolerance
from onnx_export.report.value_info import TensorInfo
from onnx_export.runtime.outcomes import Result

_QUANTIZED_STEP = 0.1  # the relative error that one well-calibrated step stays below
_MOST_LOSSES = 5
_FIX = "compare this node, its attributes and its weights with the reference's"


class Counterparts:
    def __init__(self, evidence: Evidence, reference: ReferenceModel) -> None:
        self._evidence, self._reference, program = evidence, reference, evidence.program
        self._tolerance = evidence.settings.tolerance.for_model(evidence.inferred.values())
        is_half = self._tolerance.floor > default_tolerance(np.dtype("float32"))
        self._coarseness = (
            _QUANTIZED_STEP if is_quantized(program) else self._tolerance.floor * is_half
        )
        # Constants are left out: tools number them, so that one name need not be one value.
        computed, outputs = downstream(program, program.inputs), {x.key for x in program.outputs}
        #: By the name in the reference, the keys from which each value is read here.
        self._readings: dict[str, tuple[str, ...]] = {}
        for name, keys in readings(program).items():
            is_tensor = isinstance(evidence.inferred.get(keys[0]), TensorInfo | None)
            if is_tensor and (
                name in outputs or (keys[0] in computed and reference.computes(name))
            ):
                # The range of an integer operator's result stands for the Relu after it.
                name = reference.clipped(name) if keys[1:] else name
                self._readings.pop(name, None)
                self._readings[name] = keys
        self._names = {keys[0]: name for name, keys in self._readings.items()}
        self._measurements: dict[int, dict[str, Link]] = {}  # by the run's id

    def explained(self, worst: Finding, runs: Sequence[tuple[Run, Finding]]) -> Finding:
        """The finding for an output with its first wrong value. `runs` are those that differ."""
        name = str(worst.value)
        # In a quantized reference, a name may stand for a value before a Relu that was dropped.
        if name not in self._readings or self._reference.is_quantized:
            return worst
        parents, nodes = self._span(name)
        if not parents and nodes > 1:
            return replace(worst, message=f"{worst.message}; no value before it is in both files")
        measured = ((finding, self._links(run).get(name)) for run, finding in runs)
        finding = with_origin(worst, ((each, link) for each, link in measured if link))
        output = self._links(runs[0][0]).get(name)
        if output and self._coarseness:
            return self._with_losses(finding, output)
        return finding

    def _with_losses(self, finding: Finding, output: Link) -> Finding:
        def loss(link: Link) -> float:
            # A step may also amplify what it is given, which its own error does not show.
            return max(link.own_error, link.error - link.error_before)

        worst = sorted(filter(loss, output.ancestry()), key=loss, reverse=True)[:_MOST_LOSSES]
        # The reference's nodes, since those are the ones that a converter is told to leave out.
        nodes = {x: self._reference.nodes_of(x.name, self._readings) for x in worst}
        losses = [{"value": x.name, "nodes": nodes[x], "loss": loss(x)} for x in worst]
        listed = "; ".join(f"{x.name!r}, {loss(x):.2g}, from {some(nodes[x], 3)}" for x in worst)
        return replace(
            finding,
            message=f"{finding.message}. The values that lose the most are {listed}",
            fix=f"keep the nodes that lose the most in float32; or, {finding.fix}",
            details={**finding.details, "losses": losses},
        )

    def _span(self, name: str) -> tuple[list[str], int]:
        """The nearest values before this one that both files have, and the nodes since those."""
        program, key = self._evidence.program, self._readings[name][0]
        steps = upstream(program, key, stops=self._names)
        sources = (
            x for step in steps for out in step.proto.output for x in program.parents.get(out, ())
        )
        parents = [self._names[x] for x in dict.fromkeys(sources) if x in self._names and x != key]
        return parents, sum(step.proto.op_type != "Constant" for step in steps)

    def _links(self, run: Run) -> dict[str, Link]:
        if id(run) not in self._measurements:
            self._measurements[id(run)] = self._measured(run)
        return self._measurements[id(run)]

    def _measured(self, run: Run) -> dict[str, Link]:
        evidence, links = self._evidence, dict[str, Link]()
        evidence.doing("looking for the first value that differs")
        for keys in in_batches(self._names, evidence.sightings, run.sizes):
            parents = {name: self._span(name)[0] for name in map(self._names.__getitem__, keys)}
            sources = {source for each in parents.values() for source in each}
            actual = self._fetch(run, [*parents, *sources])
            expected = self._reference.values(run.feed, [*parents, *sources])
            if not (actual and expected):
                return {}
            alike = {x: actual[x] for x in sources if _fits(actual.get(x), expected.get(x))}
            fed = {x: value.astype(expected[x].dtype) for x, value in alike.items()}
            alone = self._reference.values(run.feed, list(parents), fed)
            for name in filter(lambda name: name in actual and name in expected, parents):
                link = self._link(name, [links[x] for x in parents[name] if x in links], len(links))
                link.measure(actual[name], expected[name], self._tolerance)
                link.measure_alone(actual[name], alone.get(name, expected[name]), self._coarseness)
                links[name] = link
        return links

    def _link(self, name: str, parents: list[Link], place: int) -> Link:
        steps = upstream(self._evidence.program, self._readings[name][0], stops=self._names)
        step = next((x for x in steps if x.proto.op_type not in CONVERSIONS), steps[0])
        maker = f"{step.proto.op_type} at {step.path}"
        if others := sum(
            x.proto.op_type not in (*CONVERSIONS, "Constant") for x in steps if x != step
        ):
            maker += f" or the {count(others, 'node')} before it that the reference names otherwise"
        return Link(name, maker, parents, place, _FIX, {"operator": step.proto.op_type})

    def _fetch(self, run: Run, names: Sequence[str]) -> dict[str, Array]:
        sessions = self._evidence.sessions
        keys = [key for name in names for key in self._readings[name]]
        result = sessions.open_bare(extra_outputs=keys) or sessions.run(run.feed)
        if not isinstance(result, Result):
            return {}
        read = {name: [result.outputs[key] for key in self._readings[name]] for name in names}
        return {name: dequantized(*x) for name, x in read.items() if isinstance(x[0], np.ndarray)}


def _fits(actual: Array | None, expected: Array | None) -> bool:
    return actual is not None and expected is not None and actual.shape == expected.shape
