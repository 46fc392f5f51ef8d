"""Follows a mismatch with torch back to the first value that goes wrong, and to the user's line."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cache, lru_cache
from typing import NamedTuple

import numpy as np
import onnx
import torch
from torch.fx import Node

from onnx_export.checker.evidence.batches import in_batches
from onnx_export.checker.evidence.gathering import Settings
from onnx_export.checker.evidence.observation import Sighting
from onnx_export.checker.evidence.sessions import Sessions, sessions_of
from onnx_export.checker.inputs.signature import Feed, Sizes
from onnx_export.checker.judge.numerics import difference, relative_error, without_advice
from onnx_export.checker.judge.origin import Link, with_origin
from onnx_export.exporter.capture.example import Example, without_tf32
from onnx_export.exporter.capture.lines import line_of, place_of
from onnx_export.exporter.capture.translations import name_of
from onnx_export.exporter.parity.stepping import ALIKE, Stepper
from onnx_export.model.arrays import Array
from onnx_export.report.findings import Finding
from onnx_export.report.progress import progress
from onnx_export.report.text import at_sizes
from onnx_export.report.tolerance import Tolerance
from onnx_export.runtime.outcomes import Result
from onnx_export.runtime.process import Breakdown

_UNLIKE = (
    "The translation is not at fault: the graph that torch captured already differs from the model"
)
_UNLIKE_FIX = (
    "look for a size or a value that Python froze, for state that `forward` keeps, and for code "
    "that acts differently while it is exported"
)


class Captured(NamedTuple):
    """What torch translated, and the name in the ONNX graph of each node's value."""

    program: torch.export.ExportedProgram
    names: Mapping[Node, str]


class _Miss(NamedTuple):
    """An output that differs in one run."""

    finding: Finding
    link: Link | None  # None if the captured graph differs from the model too


@dataclass
class Diagnosis:
    model: onnx.ModelProto
    example: Example
    captured: Captured
    runs: Sequence[tuple[Sizes, Feed]]
    sightings: Sequence[Sighting]
    tolerance: Tolerance

    def explained(self, findings: list[Finding], settings: Settings) -> list[Finding]:
        """The findings, with a first wrong value for each mismatch. Without one, nothing runs."""
        outputs = {value.name for value in self.model.graph.output}
        doubted = [
            each
            for each in findings
            if each.kind == "reference-mismatch" and each.value in outputs
            if "data_set" not in each.details
        ]
        if not doubted:
            return findings
        progress("looking for the first value that differs")
        with sessions_of(self.model, settings.providers, settings.custom_ops) as sessions:
            misses = cache(lambda index: self._misses(sessions, *self.runs[index], doubted))

            def of(output: str | None) -> Iterator[_Miss]:
                each_run = map(misses, range(len(self.runs)))
                return (each[output] for each in each_run if output in each)

            try:
                return [_explained(x, of) if x in doubted else x for x in findings]
            except Breakdown:
                return findings

    def _misses(
        self, sessions: Sessions, sizes: Sizes, feed: Feed, findings: Sequence[Finding]
    ) -> dict[str | None, _Miss]:
        result = sessions.open_declared((), inlined=False) or sessions.run(feed)
        if not isinstance(result, Result):
            return {}
        arrays = [feed[value.name] for value in self.model.graph.input]
        outputs = [value.name for value in self.model.graph.output]
        expected = dict(zip(outputs, self.example(*arrays), strict=False))
        differing = {
            finding: found
            for finding in findings
            if (name := str(finding.value)) in expected
            if (found := difference(result.outputs[name], expected[name], self.tolerance))
        }
        if not differing:
            return {}
        steps = dict(zip(outputs, self._step(sessions, sizes, feed, arrays), strict=False))
        misses = {}
        for finding, found in differing.items():
            name = str(finding.value)
            if name in steps:
                pure, link = steps[name]
                is_faithful = self._is_faithful(pure, expected[name], result.outputs[name])
                message = f"it differs from torch{at_sizes(sizes)}: {found.description}"
                own = replace(finding, message=message, details={"sizes": sizes, **found.details})
                if link or not is_faithful:
                    misses[finding.value] = _Miss(own, link if is_faithful else None)
        return misses

    def _is_faithful(self, captured: Array, model: Array, actual: Array) -> bool:
        """A fused layer rounds unlike its captured parts, about as much as onnxruntime does."""
        if difference(captured, model, self.tolerance) is None:
            return True
        return relative_error(captured, model) <= ALIKE * relative_error(actual, captured)

    def _step(
        self, sessions: Sessions, sizes: Sizes, feed: Feed, arrays: Sequence[Array]
    ) -> list[tuple[Array, Link | None]]:
        program, names = self.captured
        wanted = (names[node] for node in program.graph.nodes if node in names)
        batches = in_batches((x for x in wanted if x not in feed), self.sightings, sizes)
        batch_of = {name: index for index, batch in enumerate(batches) for name in batch}

        @lru_cache(maxsize=2)
        def fetched(index: int) -> Mapping[str, Array]:
            result = sessions.open_declared(batches[index], inlined=False) or sessions.run(feed)
            return result.outputs if isinstance(result, Result) else {}

        def fetch(name: str) -> Array | None:
            value = feed[name] if name in feed else fetched(batch_of[name]).get(name)
            return value if isinstance(value, np.ndarray) else None

        stepper = Stepper(program, names, fetch, self.tolerance)
        try:
            with torch.no_grad(), without_tf32():
                return stepper.run(self.example.leaves_for(arrays))
        except Breakdown:
            raise
        except Exception:  # the captured graph holds only for some sizes, and these are others
            return []


def _explained(worst: Finding, misses: Callable[[str | None], Iterator[_Miss]]) -> Finding:
    finding = with_origin(worst, ((x.finding, x.link) for x in misses(worst.value) if x.link))
    if not finding.details.get("jump") and any(x.link is None for x in misses(worst.value)):
        message = f"{without_advice(worst.message)}. {_UNLIKE}"
        return replace(worst, message=message, fix=_UNLIKE_FIX)
    return finding


def with_lines(findings: Sequence[Finding], captured: Captured) -> list[Finding]:
    """Adds the operator and the user's line where onnxruntime refuses a node or fails in one."""
    nodes = {name: node for node, name in reversed(list(captured.names.items()))}
    located = []
    for finding in findings:
        node = nodes.get(str(finding.value))
        if node and finding.kind in ("runtime-refused", "run-failed"):
            message = f"{finding.message}; it comes from {name_of(node.target)}{place_of(node)}"
            details = {**finding.details, "line": line_of(node)}
            finding = replace(finding, message=message, details=details)
        located.append(finding)
    return located
