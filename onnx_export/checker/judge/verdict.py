"""Turns a check's evidence into a report, with each consequence under its cause."""

from collections.abc import Callable, Iterable
from contextlib import nullcontext, suppress
from dataclasses import replace
from functools import partial
from typing import NamedTuple

from onnx_export.checker.evidence.gathering import Evidence
from onnx_export.checker.evidence.observation import Trial
from onnx_export.checker.evidence.reference_model import ReferenceModel
from onnx_export.checker.inputs.search import Run
from onnx_export.checker.inputs.signature import Sizes
from onnx_export.checker.judge.annotations import Views
from onnx_export.checker.judge.counterparts import Counterparts
from onnx_export.checker.judge.numerics import needed_atol
from onnx_export.checker.judge.outputs import Outputs
from onnx_export.checker.judge.precision import drift, with_coarse_coordinates
from onnx_export.model.dataflow import upstream
from onnx_export.model.program import Step
from onnx_export.report.findings import Finding, Report
from onnx_export.report.kinds import make_finding
from onnx_export.report.text import at_sizes, some
from onnx_export.report.value_info import dtype_name, leaf
from onnx_export.runtime.outcomes import Failure, Result


class Verdict(NamedTuple):
    report: Report
    views: Views  # what the report rests on


def judge(evidence: Evidence) -> Verdict:
    """Judge the evidence. Finding a cause may take further runs of the model."""
    views = Views(evidence.program, evidence.inferred, evidence.sightings)
    judgement = _Judgement(evidence, views)
    if not evidence.broken:
        with evidence.surviving():
            judgement.judge_runs()
    return Verdict(judgement.report(), views)


class _Judgement:
    def __init__(self, evidence: Evidence, views: Views) -> None:
        self._evidence, self._views, self._findings = evidence, views, evidence.findings
        self._false_declarations = views.false_declarations()
        self._false_inferences = views.false_inferences()

    def _add(self, findings: Iterable[Finding]) -> None:
        """Of findings alike in kind and value, keep the one that needs the widest `atol`."""
        places = {_identity(finding): place for place, finding in enumerate(self._findings)}
        for finding in findings:
            place = places.get(_identity(finding))
            if place is None:
                self._findings.append(finding)
            elif needed_atol(finding.details) > needed_atol(self._findings[place].details):
                self._findings[place] = finding

    def judge_runs(self) -> None:
        evidence = self._evidence
        outputs = Outputs(
            evidence.program,
            evidence.sessions,
            evidence.inferred,
            evidence.settings.tolerance,
            partial(drift, evidence),
        )
        if evidence.refusal is not None:
            self._judge_refusal(evidence.refusal)
        self._judge_failures()
        distorted = [trial for trial in evidence.trials if self._judge_optimizer(trial, outputs)]
        results = {
            trial: trial.bare if trial in distorted else trial.result for trial in evidence.trials
        }
        runs = [(trial.run, x) for trial, x in results.items() if isinstance(x, Result)]
        for run, result in runs:
            self._add(outputs.all_nan(run, result))
            self._add(outputs.against_recorded(run, result))
        if evidence.settings.reference is not None:
            self._judge_reference(outputs, runs)

    def _judge_refusal(self, refusal: Failure) -> None:
        self._evidence.doing("loading the model without its annotations")
        bare = self._evidence.sessions.open_bare(optimize=True)
        # The bare model's error can name a node that has no name in the user's.
        failure = refusal if bare is None or bare.step is None else bare
        finding = self._with_mixed_types(failure.as_refusal(), failure.step)
        if bare is not None or not self._fold_under_declaration(finding):
            self._findings.append(finding)

    def _with_mixed_types(self, refusal: Finding, step: Step | None) -> Finding:
        """ONNX lets a grid have another type than its image, but onnxruntime does not."""
        if step is None or step.proto.op_type != "GridSample":
            return refusal
        known = {**self._evidence.program.initializers, **self._evidence.inferred}
        types = [dtype_name(leaf(known.get(key)).dtype) for key in step.proto.input]
        if len(set(types)) != 2 or dtype_name(None) in types:
            return refusal
        cause = f"its image is {types[0]} and its grid {types[1]}, which onnxruntime cannot mix"
        fix = "run `gridwarp lower`, or load the operator library, which takes any pair of floats"
        return replace(refusal, message=f"{cause}; {refusal.message}", fix=fix)

    def _judge_failures(self) -> None:
        evidence = self._evidence
        failures = [
            outcome.as_run_failure(trial.run.sizes)
            for trial in evidence.trials
            if not trial.result and isinstance(outcome := trial.bare or trial.deployed, Failure)
        ]
        working = next((trial.run.sizes for trial in evidence.trials if trial.result), None)
        diagnosed = any(finding.kind == "frozen-size" for finding in self._findings)
        if failures and working and not diagnosed and evidence.sessions.open_any() is None:
            self._add(f for f in evidence.search.diagnose(working) if f.severity == "error")
        for failure in failures:
            if not self._fold_under_frozen_size(failure):
                self._add([failure])

    def _judge_optimizer(self, trial: Trial, outputs: Outputs) -> bool:
        """True if the user's model does not do what the bare, unoptimized one does."""
        if isinstance(trial.bare, Failure) and isinstance(trial.deployed, Result):
            self._add(filter(None, [outputs.against_bodies(trial.run)]))
        if not isinstance(trial.bare, Result) or trial.deployed is None:
            return False
        where = at_sizes(trial.run.sizes)
        self._evidence.doing(f"comparing outputs{where}")
        if isinstance(trial.deployed, Failure):
            lead = f"the model runs unoptimized, but fails at default settings{where}"
            findings = [trial.deployed.finding("optimization-mismatch", lead)]
        else:
            findings = list(outputs.against_unoptimized(trial.run, trial.deployed, trial.bare))
        changes = [finding for finding in findings if finding.kind == "optimization-mismatch"]
        if changes and (cause := outputs.against_bodies(trial.run)):
            # What excuses the change of the outputs, such as a few ties, excuses its cause.
            is_error = any(finding.severity == "error" for finding in changes)
            self._add([cause if is_error else replace(cause, severity="warning")])
            self._add(finding for finding in findings if finding not in changes)
            return is_error
        self._add(finding for finding in findings if finding.severity != "error")
        errors = [finding for finding in findings if finding.severity == "error"]
        cured = False  # whether the errors vanish without the annotations
        if errors and self._false_declarations:
            sessions = self._evidence.sessions
            result = sessions.open_bare(optimize=True) or sessions.run(trial.run.feed)
            cured = isinstance(result, Result) and outputs.agree(result, trial.bare)
        for error in errors:
            folded = cured and self._fold_under_declaration(error)
            # The optimizer trusts inference, so a disagreement upstream is the likely cause.
            if not (folded or self._fold_upstream(self._false_inferences, error)):
                self._add([error])
        return bool(errors)

    def _judge_reference(self, outputs: Outputs, runs: list[tuple[Run, Result]]) -> None:
        compared, error = False, None
        misses: list[tuple[Run, Finding]] = []
        for run, result in runs:
            self._evidence.doing(f"comparing with the reference{at_sizes(run.sizes)}")
            try:
                expected = self._evidence.expected(run.feed)
            except Exception as raised:
                if not run.made_up:
                    raise
                error = raised
                self._add([_reference_failed(raised, run.sizes)])
            else:
                compared = True
                findings = list(outputs.against_reference(run, result, expected))
                misses += [(run, x) for x in findings if x.kind == "reference-mismatch"]
                self._add(findings)
        if error is not None and not compared:
            raise error
        if misses and isinstance(reference := self._evidence.settings.reference, ReferenceModel):
            counterparts = Counterparts(self._evidence, reference)
            for place, finding in enumerate(self._findings):
                alike = [miss for miss in misses if _identity(miss[1]) == _identity(finding)]
                if any(miss is finding for _, miss in alike):
                    self._findings[place] = counterparts.explained(finding, alike)

    def _fold_under_frozen_size(self, failure: Finding) -> bool:
        cause = ("frozen-size", failure.node)
        return _fold(self._findings, failure, lambda other: (other.kind, other.node) == cause)

    def _fold_upstream(self, causes: list[Finding], finding: Finding) -> bool:
        if not causes:
            return False
        program, place = self._evidence.program, (finding.value, finding.node)
        keys = [site.key for site in program.sites if (site.name, site.node) == place]
        nodes = {step.path for key in keys for step in upstream(program, key)}
        return _fold(causes, finding, lambda cause: cause.node in nodes and _is_refuted(cause))

    def _fold_under_declaration(self, finding: Finding) -> bool:
        """Fold under a false declaration: one upstream, else one that it names, else any."""
        causes = self._false_declarations
        return (
            self._fold_upstream(causes, finding)
            or _fold(
                causes, finding, lambda c: _is_refuted(c) and f"({c.value})" in finding.message
            )
            or _fold(causes, finding, _is_refuted)
        )

    def _explains(self, complaint: Finding, cause: Finding) -> bool:
        """A refusal explains any complaint; a false annotation in a body, one about its node."""
        inside = (cause.node or "").startswith(f"{complaint.node}/")
        return cause.kind == "runtime-refused" or (inside and cause in self._false_declarations)

    def report(self) -> Report:
        evidence = self._evidence
        runs = [trial.run.sizes for trial in evidence.trials if trial.result]
        findings = [*self._false_declarations, *self._false_inferences, *self._findings]
        for complaint in evidence.complaints:
            if not _fold(findings, complaint, partial(self._explains, complaint)):
                findings.append(complaint)
        # A model that does not run may have a node that lacks an operand.
        with nullcontext() if runs else suppress(IndexError):
            findings = with_coarse_coordinates(findings, evidence, self._views)
        if not runs:
            findings += self._views.unobserved("the model did not run")
        elif blindness := evidence.blindness:
            reason = f"onnxruntime would not load the model with probes ({blindness.message})"
            findings += self._views.unobserved(reason)
        else:
            fix = "pass inputs that take every branch and enter every loop"
            findings += self._views.unobserved("no run showed them", fix)
        free = evidence.signature.free
        steady = [name for name in free if len({run[name] for run in runs if name in run}) == 1]
        if steady and not any(f.kind in ("frozen-size", "needs-inputs") for f in findings):
            message = f"only one size was run for {some(steady)}, so a frozen size would not show"
            findings.append(make_finding("one-size", message))
        return Report(
            findings, evidence.program.table(evidence.inferred, self._views.observed), runs
        )


def _reference_failed(error: Exception, sizes: Sizes) -> Finding:
    message = f"the reference raised {error!r} on made-up inputs{at_sizes(sizes)}"
    return make_finding("reference-failed", message, sizes=sizes)


def _is_refuted(finding: Finding) -> bool:
    return finding.kind != "needs-inputs"


def _identity(finding: Finding) -> tuple[str | None, ...]:
    return finding.severity, finding.kind, finding.value, finding.node


def _fold(
    findings: list[Finding], consequence: Finding, is_cause: Callable[[Finding], bool]
) -> bool:
    """Put `consequence` under the first cause, if any. What causes an error is an error."""
    for index, cause in enumerate(findings):
        if is_cause(cause):
            if _identity(consequence) not in map(_identity, cause.consequences):
                severity = "error" if consequence.severity == "error" else cause.severity
                findings[index] = replace(cause.causing(consequence), severity=severity)
            return True
    return False
