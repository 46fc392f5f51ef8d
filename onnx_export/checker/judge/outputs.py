"""Findings from a model's numbers: against its reference, and optimized against unoptimized."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, replace

import numpy as np

from onnx_export.checker.evidence.sessions import Sessions
from onnx_export.checker.inputs.search import Run
from onnx_export.checker.judge.numerics import Difference, difference, needed_atol
from onnx_export.checker.judge.ties import RANKING_OPS, Ranking
from onnx_export.model.arrays import Array, flatten
from onnx_export.model.dataflow import upstream
from onnx_export.model.program import Program, Site, Step
from onnx_export.model.quantized import QUANTIZING_OPS
from onnx_export.report.findings import Finding
from onnx_export.report.kinds import make_finding
from onnx_export.report.text import at_sizes, count
from onnx_export.report.tolerance import Tolerance
from onnx_export.report.value_info import TensorInfo, ValueInfo, is_float
from onnx_export.runtime.outcomes import Failure, Result

_OPTIMIZER_SLACK = 10  # fused kernels use other approximations
_RANDOM_OPS = (
    *("RandomNormal", "RandomUniform", "RandomNormalLike", "RandomUniformLike"),
    *("Bernoulli", "Multinomial"),
)
_ROUNDING_OPS = (
    *("Round", "Floor", "Ceil", "Sign", "Cast", "GridSample"),
    *("Greater", "Less", "GreaterOrEqual", "LessOrEqual"),
)
_MOST_QUANTIZER_CHANGE = 0.25  # of an output's norm; many layers compound their flipped steps
_ALIKE = 10  # the factor within which two changes are of one size
_MOST_FLIPPED = 1e-3  # the share of elements that may sit on a threshold

_Expected = dict[Site, list[Array]]


@dataclass(frozen=True)
class _Mismatch:
    site: Site
    actual: Array | None
    expected: Array | None
    difference: Difference


class Outputs:
    """Compares results. Explaining a difference may open another session."""

    def __init__(
        self,
        program: Program,
        sessions: Sessions,
        inferred: Mapping[str, ValueInfo],
        tolerance: Tolerance,
        drift: Callable[[Run, Site], float],
    ) -> None:
        self._program, self._sessions, self._drift = program, sessions, drift
        self._tolerance = tolerance.for_model(inferred.values())
        self._optimizer_tolerance = replace(self._tolerance, slack=_OPTIMIZER_SLACK)

    def against_reference(
        self, run: Run, result: Result, expected: list[Array]
    ) -> Iterator[Finding]:
        """A finding for each output that differs from the reference's."""
        for site in self._program.outputs:
            if _was_withheld(site, result):
                message = (
                    "no output was compared with the reference: onnxruntime does not return this "
                    "type to Python when an input is a string or a container"
                )
                yield site.finding("unobserved", message, fix="cast the output to float32")
                return
        counts = [len(list(flatten(result.outputs[site.key]))) for site in self._program.outputs]
        if sum(counts) != len(expected):
            returned = count(sum(counts), "array")
            message = f"the model returns {returned}, but the reference {len(expected)}"
            fix = "make the reference return the graph's outputs, in their order"
            yield make_finding("reference-mismatch", message + at_sizes(run.sizes), fix=fix)
            return
        remaining = iter(expected)
        groups = {
            site: [next(remaining) for _ in range(number)]
            for site, number in zip(self._program.outputs, counts, strict=True)
        }
        yield from self._against(run, result, groups, "it differs from the reference")

    def against_recorded(self, run: Run, result: Result) -> Iterator[Finding]:
        """A finding for each output that differs from the one that came with the inputs."""
        folder, outputs = run.recorded or ("", {})
        groups = {
            site: list(flatten(outputs[site.name]))
            for site in self._program.outputs
            if site.name in outputs and not _was_withheld(site, result)
        }
        lead = f"it differs from the expected output in {folder}"
        for finding in self._against(run, result, groups, lead):
            yield replace(finding, details={**finding.details, "data_set": folder})

    def _against(self, run: Run, result: Result, groups: _Expected, lead: str) -> Iterator[Finding]:
        for site in [each.site for each in self._mismatches(result, groups, self._tolerance)]:
            tolerance = replace(self._tolerance, drift=self._drift(run, site))
            for mismatch in self._mismatches(result, {site: groups[site]}, tolerance):
                finding = self._finding(mismatch, run, "reference-mismatch", lead)
                yield self._excused(finding, mismatch, run, tolerance)

    def all_nan(self, run: Run, result: Result) -> Iterator[Finding]:
        """A warning for each output that holds nothing but NaN, which agrees with any other NaN."""
        for site in self._program.outputs:
            arrays = [x for x in flatten(result.outputs[site.key]) if x.size]
            if arrays and all(is_float(x.dtype) and np.isnan(x).all() for x in arrays):
                inputs = "made-up" if run.made_up else "the given"
                message = f"every element is NaN on {inputs} inputs{at_sizes(run.sizes)}"
                yield site.finding("nan-output", message, sizes=run.sizes)

    def against_unoptimized(
        self, run: Run, result: Result, unoptimized: Result
    ) -> Iterator[Finding]:
        """A finding for each output that changes when onnxruntime optimizes."""
        for mismatch in self._optimizer_mismatches(result, unoptimized):
            lead = "it changes when onnxruntime optimizes, as it does by default"
            finding = self._finding(mismatch, run, "optimization-mismatch", lead)
            finding = self._excused(finding, mismatch, run, self._optimizer_tolerance)
            wrong = mismatch.difference.wrong
            if finding.severity == "error" and wrong is not None:
                ops = {step.proto.op_type for step in upstream(self._program, mismatch.site.key)}
                if not ops.isdisjoint(QUANTIZING_OPS):
                    finding = _by_quantizer(finding, mismatch)
                elif not ops.isdisjoint(_ROUNDING_OPS) and wrong.mean() <= _MOST_FLIPPED:
                    finding = _softened(
                        finding, "these few may have crossed a threshold by rounding"
                    )
                elif self._amplifies_rounding(run, mismatch):
                    finding = _softened(finding, "rounding the inputs changes it about as much")
                    finding = replace(finding, fix="pass real inputs (--inputs file.npz)")
            yield finding

    def against_bodies(self, run: Run) -> Finding | None:
        """The first call at which a library's kernel does not do what the function's body does."""
        sessions, calls = self._sessions, self._sessions.replaceable_calls
        if not calls:
            return None
        callees = {name: f"{x.domain}::{x.op_type}" for x in calls for name in x.output}
        # A call in a subgraph or a function shows only in the outputs.
        sites = [x for x in self._program.sites if not x.scope and x.name in callees]
        keys = [site.key for site in sites]
        fused, bodies = (
            sessions.open_declared(keys, inlined=inlined) or sessions.run(run.feed)
            for inlined in (False, True)
        )
        lead = "the library and the body of {} disagree"
        any_call = " or ".join(dict.fromkeys(callees.values()))
        if isinstance(fused, Result) and isinstance(bodies, Result):
            sites += self._program.outputs
            groups = {site: list(flatten(bodies.outputs[site.key])) for site in sites}
            for first in self._mismatches(fused, groups, self._optimizer_tolerance):
                lead = lead.format(callees.get(first.site.name, any_call))
                return self._finding(first, run, "library-mismatch", lead)
        for side, outcome, other in (("library", fused, bodies), ("body", bodies, fused)):
            if isinstance(outcome, Failure) and isinstance(other, Result):
                lead = f"{lead.format(any_call)}{at_sizes(run.sizes)}, where only the {side} fails"
                return outcome.finding("library-mismatch", lead, sizes=run.sizes)
        return None

    def _amplifies_rounding(self, run: Run, mismatch: _Mismatch) -> bool:
        """True if made-up inputs, nudged in their last bits, move the unoptimized output alike."""
        floats = {
            k: x for k, x in run.feed.items() if isinstance(x, np.ndarray) and x.dtype.kind == "f"
        }
        if not (run.made_up and floats) or self._sessions.open_bare() is not None:
            return False
        nudged = {
            k: np.asarray(x * (1 + 4 * np.finfo(x.dtype).eps), x.dtype) for k, x in floats.items()
        }
        result = self._sessions.run(run.feed | nudged)
        if not isinstance(result, Result) or mismatch.expected is None:
            return False
        groups, own = {mismatch.site: [mismatch.expected]}, mismatch.difference.details
        return any(
            all(
                _ALIKE * (other.difference.details.get(key) or 0) >= (own.get(key) or np.inf)
                for key in ("wrong_elements", "passing_atol")
            )
            for other in self._mismatches(result, groups, self._optimizer_tolerance)
        )

    def agree(self, result: Result, unoptimized: Result) -> bool:
        """True if optimizing changed no output."""
        return not any(self._optimizer_mismatches(result, unoptimized))

    def _optimizer_mismatches(self, result: Result, unoptimized: Result) -> Iterator[_Mismatch]:
        groups = {x: list(flatten(unoptimized.outputs[x.key])) for x in self._program.outputs}
        return self._mismatches(result, groups, self._optimizer_tolerance)

    def _mismatches(
        self, result: Result, groups: _Expected, tolerance: Tolerance
    ) -> Iterator[_Mismatch]:
        for site, expected in groups.items():
            actual = list(flatten(result.outputs[site.key]))
            if len(actual) != len(expected):
                counts = Difference(f"it has {len(actual)} items, expected {len(expected)}")
                yield _Mismatch(site, None, None, counts)
                continue
            mismatches = [
                _Mismatch(site, have, want, found)
                for have, want in zip(actual, expected, strict=True)
                if (found := difference(have, want, tolerance))
                and not self._is_unlooped(site, have, want)
            ]
            if mismatches:
                yield max(mismatches, key=lambda entry: needed_atol(entry.difference.details))

    def _is_unlooped(self, site: Site, *arrays: Array) -> bool:
        """True if both are empty after a Loop, whose sizes onnxruntime then makes up."""
        steps = [] if any(x.size for x in arrays) else upstream(self._program, site.key)
        return any(step.proto.op_type == "Loop" for step in steps)

    def _finding(self, mismatch: _Mismatch, run: Run, kind: str, lead: str) -> Finding:
        message = f"{lead}{at_sizes(run.sizes)}: {mismatch.difference.description}"
        return mismatch.site.finding(kind, message, sizes=run.sizes, **mismatch.difference.details)

    def _excused(
        self, finding: Finding, mismatch: _Mismatch, run: Run, tolerance: Tolerance
    ) -> Finding:
        """The finding, or a milder one if chance or a tie accounts for the difference."""
        steps = upstream(self._program, mismatch.site.key)
        if random := next(filter(self._is_random, steps), None):
            message = f"its numbers cannot be compared, since {_named(random)} is random"
            return mismatch.site.finding("random-output", message)
        actual, expected, wrong = mismatch.actual, mismatch.expected, mismatch.difference.wrong
        if actual is None or expected is None or wrong is None:
            return finding
        rankings = self._rankings(steps, run)
        for step, ranking in rankings:
            if ranking.explains(actual, expected, wrong, tolerance):
                message = f"nearly equal scores changed places in {_named(step)}; the rest agrees"
                return mismatch.site.finding("near-tie", message + at_sizes(run.sizes))
        if tied := next((step for step, ranking in rankings if ranking.tied.any()), None):
            hint = f"{_named(tied)} has nearly equal scores, but swapped rows do not explain it"
            details = {**finding.details, "tie": tied.path}
            return replace(finding, message=f"{finding.message}; {hint}", details=details)
        return finding

    def _is_random(self, step: Step) -> bool:
        node = step.proto
        if node.op_type == "Dropout" and len(node.input) == 3 and node.input[2]:
            training = self._program.constants.get(node.input[2])
            return training is None or any(training.raw_data) or any(training.int32_data)
        return node.op_type in _RANDOM_OPS

    def _rankings(self, steps: list[Step], run: Run) -> list[tuple[Step, Ranking]]:
        main = {node.name for node in self._program.model.graph.node}
        steps = [
            step for step in steps if step.proto.op_type in RANKING_OPS and step.proto.name in main
        ]
        pairs = [(step.proto.input[0], next(filter(None, step.proto.output))) for step in steps]
        keys = [key for pair in pairs for key in pair]
        if not steps or self._sessions.open_bare(extra_outputs=keys) is not None:
            return []
        result = self._sessions.run(run.feed)
        if not isinstance(result, Result):
            return []
        return [
            (step, Ranking(step, *(result.outputs[key] for key in pair)))
            for step, pair in zip(steps, pairs, strict=True)
        ]


def _was_withheld(site: Site, result: Result) -> bool:
    return result.outputs[site.key] is None and isinstance(result.infos[site.key][0], TensorInfo)


def _named(step: Step) -> str:
    return f"{step.proto.op_type} at {step.path}"


def _softened(finding: Finding, reason: str) -> Finding:
    return replace(finding, severity="warning", message=f"{finding.message}; {reason}")


def _by_quantizer(finding: Finding, mismatch: _Mismatch) -> Finding:
    """A note if the change is of the size of a quantizer's own rounding, or else a warning."""
    assert mismatch.actual is not None and mismatch.expected is not None
    finding = _softened(finding, "fused quantized kernels round differently")
    if mismatch.actual.dtype.kind in "OUS":
        return finding
    with np.errstate(all="ignore"):
        actual, expected = (
            x.astype(np.float64).ravel() for x in (mismatch.actual, mismatch.expected)
        )
        compared = np.isfinite(actual) | np.isfinite(expected)
        change = np.linalg.norm((actual - expected)[compared]) / np.linalg.norm(expected[compared])
    if change <= _MOST_QUANTIZER_CHANGE:
        return replace(finding, severity="note", fix="")
    fix = "compare both with the model from before quantization (--reference), on real inputs"
    return replace(finding, message=f"{finding.message}, here by {change:.0%} in all", fix=fix)
