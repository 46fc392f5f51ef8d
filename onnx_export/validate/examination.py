"""The course of one check: infer, choose inputs, run as deployed, run with probes, compare."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from typing import Any

from onnx_export.text import at_sizes, some
from onnx_export.validate.annotations import Views
from onnx_export.validate.claims import Sighting
from onnx_export.validate.dataflow import upstream
from onnx_export.validate.feeds import FeedMaker
from onnx_export.validate.infer import STRICT, ShapeInferenceOptions, infer_afresh
from onnx_export.validate.messages import tidy
from onnx_export.validate.numerics import Array, Tolerance
from onnx_export.validate.outputs import Outputs
from onnx_export.validate.program import build_program
from onnx_export.validate.reference import call_reference
from onnx_export.validate.report import Finding, Report
from onnx_export.validate.runtime import Breakdown, Refusal, Runtime
from onnx_export.validate.search import Run, Search, failure_finding, run_failed
from onnx_export.validate.sessions import Failure, Providers, Result, Sessions
from onnx_export.validate.signature import Dims, Feed, Inputs, Signature
from onnx_export.validate.sizes import revealing_sizes, sizes_near
from onnx_export.validate.staging import Staged
from onnx_export.validate.value_info import ValueInfo, from_runtime

_MOST_USUAL_INPUT_BYTES = 2**24


@dataclass(frozen=True)
class Request:
    """What to check a model with. With `vary`, the first of `inputs` is also tried at two other sizes."""

    inputs: Inputs | None = None
    dims: Dims | None = None
    options: ShapeInferenceOptions = STRICT
    reference: Callable[..., Any] | None = None
    tolerance: Tolerance = field(default_factory=Tolerance)
    providers: Providers | None = None
    vary: bool = False
    progress: Callable[[str], None] = lambda activity: None


@dataclass
class _Trial:
    """One run's outcome for the user's model as it is, and for the bare, unoptimized one."""

    run: Run
    deployed: Result | Failure | None = None
    bare: Result | Failure | None = None

    @property
    def result(self) -> Result | None:
        return next(
            (outcome for outcome in (self.deployed, self.bare) if isinstance(outcome, Result)), None
        )


class Examination:
    """Construction does the whole check. `report` is its result, and `views` the evidence."""

    def __init__(self, runtime: Runtime, source: Staged, request: Request) -> None:
        self._runtime, self._source, self._request = runtime, source, request
        self._program = build_program(source.proto)
        self._signature = Signature(self._program)
        self._given = self._signature.read_inputs(request.inputs)
        self._pins = self._signature.read_dims(request.dims)
        self._findings = list(self._program.faults)
        self._inferred: dict[str, ValueInfo] = {}
        self._complaints: list[Finding] = []  # onnx's own
        self._trials: list[_Trial] = []
        self._sightings: list[Sighting] = []
        self._refusal: Failure | None = None  # to load the user's model
        self._blindness: Failure | None = None  # to load the probed one
        self._activity = ""
        self._broken = bool(self._findings)

        with self._surviving():
            if not self._broken:
                self._gather()
        self.views = Views(self._program, self._inferred, self._sightings)
        self._annotation_findings = self.views.false_declarations()
        self._inference_findings = self.views.false_inferences()
        with self._surviving():
            if not self._broken:
                self._judge_runs()
        self.report = self._report()

    def _doing(self, activity: str) -> None:
        self._activity = activity
        self._request.progress(activity)

    @contextmanager
    def _surviving(self) -> Iterator[None]:
        try:
            yield
        except Breakdown as error:
            self._broken = True
            self._findings.append(self._breakdown(error))

    def _breakdown(self, error: Breakdown) -> Finding:
        message = f"onnxruntime {error} while {self._activity}"
        if error.hung:
            fix = "look for a loop that never ends; for a slow model, raise --timeout or GRIDWARP_TIMEOUT"
            return Finding("error", "runtime-hang", None, None, message, fix)
        fix = "try smaller or real inputs, and another version of onnxruntime; do not deploy the model until then"
        return Finding("error", "runtime-crash", None, None, message, fix)

    # Gathering evidence

    def _gather(self) -> None:
        self._infer()
        program, example = self._program, self._given[0] if self._given else {}
        self._maker = FeedMaker(program, self._signature, self._inferred, example)
        self._sessions = Sessions(
            self._runtime, self._source, program, self._inferred, self._request.providers
        )
        self._search = Search(
            program,
            self._signature,
            self._maker,
            self._sessions,
            self._runtime.timeout,
            self._doing,
            self._is_valid,
        )
        self._trials = [_Trial(run) for run in self._plan()]
        self._findings += self._search.findings
        self._search.findings = []
        try:
            self._deploy()
        except Breakdown as error:
            if error.hung:
                raise
            # A false annotation can crash onnxruntime, and the bare model may still show which.
            self._findings.append(self._breakdown(error))
            self._runtime.restart()
        self._observe()

    def _infer(self) -> None:
        self._doing("inferring shapes")
        self._inferred, error = infer_afresh(self._runtime, self._program, self._request.options)
        if error is not None:
            failure = Failure(
                tidy(error, self._program), self._program.step_in(error.partition("\n")[0])
            )
            fix = "correct the node; runtimes that rely on ONNX's inference may refuse it"
            lead = "ONNX's shape inference fails"
            self._complaints.append(
                failure_finding(failure, "warning", "inference-failed", lead, fix)
            )
        try:
            self._runtime.call("lint", self._source.proto.SerializeToString())
        except Refusal as refusal:
            message = f"onnx.checker rejects the model: {tidy(str(refusal), self._program)}"
            fix = "correct it; runtimes that are stricter than onnxruntime may refuse the model"
            self._complaints.append(
                Finding("warning", "nonstandard-model", None, None, message, fix)
            )

    def _plan(self) -> list[Run]:
        signature, maker = self._signature, self._maker
        choices = revealing_sizes(signature, small=False)
        if maker.nbytes(choices[-1]) > _MOST_USUAL_INPUT_BYTES:
            choices = revealing_sizes(signature, small=True)
        runs = []
        for given in self._given:
            sizes = {**choices[0], **signature.sizes_of(given)}
            missing = [name for name in signature.inputs if name not in given]
            runs.append(Run(maker.make(sizes, given=given), sizes, made_up=bool(missing)))
            if missing:
                message = f"inputs lacks {some(missing)}, so they were made up"
                self._add(
                    [Finding("note", "made-up-inputs", missing[0], None, message, "pass them too")]
                )
        if runs and not (self._pins or (self._request.vary and signature.free)):
            return runs
        known = runs[0].sizes if runs else None
        if known is None:
            maker.make(
                {**choices[0], **next(iter(self._pins), {})}
            )  # refuses a size past the limit at once
        self._doing("loading the model")
        if self._sessions.open_any() is not None:
            return runs
        return runs + self._search.plan(
            choices if known is None else sizes_near(signature, known), self._pins, known
        )

    def _is_valid(self, feed: Feed) -> bool:
        """True if the reference vouches for these inputs by accepting them."""
        try:
            return self._request.reference is not None and self._expected(feed) is not None
        except Exception:
            return False

    def _expected(self, feed: Feed) -> list[Array]:
        assert self._request.reference is not None
        return call_reference(
            self._request.reference, [feed[name] for name in self._signature.inputs]
        )

    def _deploy(self) -> None:
        self._doing("loading the model at default settings")
        self._refusal = self._sessions.open_original()
        for trial in self._trials if self._refusal is None else ():
            self._doing(f"running the model{at_sizes(trial.run.sizes)}")
            trial.deployed = self._sessions.run(trial.run.feed)

    def _observe(self) -> None:
        if not self._trials:
            return
        self._doing("loading the model with probes")
        self._blindness = self._sessions.open_probed()
        loaded = self._blindness is None or self._sessions.open_bare() is None
        for trial in self._trials if loaded else ():
            self._doing(f"observing values{at_sizes(trial.run.sizes)}")
            trial.bare = self._sessions.run(trial.run.feed)
        traces = iter(self._sessions.read_probes() if self._blindness is None else [])
        kinds = self._signature.feedable
        for trial in self._trials:
            result = trial.bare if isinstance(trial.bare, Result) else trial.result
            infos = {
                **{key: [info] for key, info in self._program.initializers.items()},
                **(result.infos if result else {}),
                **next(traces, {}),
                **{
                    name: from_runtime(value, kinds[name]) for name, value in trial.run.feed.items()
                },
            }
            self._sightings.append(Sighting(trial.run.sizes, infos, trial.run.made_up))

    # Judging it

    def _add(self, findings: Iterable[Finding]) -> None:
        """Keep the first finding of each kind at each value."""
        for finding in findings:
            if all(_identity(finding) != _identity(other) for other in self._findings):
                self._findings.append(finding)

    def _judge_runs(self) -> None:
        outputs = Outputs(self._program, self._sessions, self._inferred, self._request.tolerance)
        if self._refusal is not None:
            self._judge_refusal(self._refusal)
        self._judge_failures()
        unreliable = [trial for trial in self._trials if self._judge_optimizer(trial, outputs)]
        if self._request.reference is not None:
            self._judge_reference(outputs, unreliable)

    def _judge_refusal(self, refusal: Failure) -> None:
        self._doing("loading the model without its annotations")
        bare = self._sessions.open_bare(optimize=True)
        failure = (
            refusal if bare is None or bare.step is None else bare
        )  # it names nodes that have no name
        fix = "use an op, type and opset that this onnxruntime and provider have, or upgrade onnxruntime"
        if failure.step is not None and failure.step.proto.op_type == "GridSample":
            fix += "; `gridwarp lower` rewrites a GridSample"
        finding = failure_finding(
            failure, "error", "runtime-refused", "onnxruntime refuses to load the model", fix
        )
        if bare is not None or not self._fold_under_annotation(finding):
            self._findings.append(finding)

    def _judge_failures(self) -> None:
        failed = [
            (t.run.sizes, f)
            for t in self._trials
            if not t.result and isinstance(f := t.bare or t.deployed, Failure)
        ]
        working = next((trial.run.sizes for trial in self._trials if trial.result), None)
        diagnosed = any(finding.kind == "frozen-size" for finding in self._findings)
        if failed and working and not diagnosed and self._sessions.open_any() is None:
            self._search.diagnose(working)
            self._add(finding for finding in self._search.findings if finding.severity == "error")
        for sizes, failure in failed:
            finding = run_failed(failure, sizes)
            if not _fold(
                self._findings,
                finding,
                lambda cause: (cause.kind, cause.node) == ("frozen-size", finding.node),
            ):
                self._add([finding])

    def _judge_optimizer(self, trial: _Trial, outputs: Outputs) -> bool:
        """True if the user's model does not do what the bare, unoptimized one does."""
        if not isinstance(trial.bare, Result) or trial.deployed is None:
            return False
        self._doing(f"comparing outputs{at_sizes(trial.run.sizes)}")
        if isinstance(trial.deployed, Failure):
            lead = f"the model runs unoptimized, but fails at default settings{at_sizes(trial.run.sizes)}"
            fix = "lower graph_optimization_level where the model is deployed, or rewrite this node"
            findings = [
                failure_finding(trial.deployed, "error", "optimization-mismatch", lead, fix)
            ]
        else:
            findings = list(outputs.against_unoptimized(trial.run, trial.deployed, trial.bare))
        errors = [finding for finding in findings if finding.severity == "error"]
        self._add(finding for finding in findings if finding.severity != "error")
        by_annotation = bool(errors and self._annotation_findings) and self._is_cured_by_stripping(
            trial, outputs
        )
        for finding in errors:
            if not (
                by_annotation and self._fold_under_annotation(finding)
            ) and not self._fold_under_inference(finding):
                self._add([finding])
        return bool(errors)

    def _is_cured_by_stripping(self, trial: _Trial, outputs: Outputs) -> bool:
        result = self._sessions.open_bare(optimize=True) or self._sessions.run(trial.run.feed)
        return (
            isinstance(result, Result)
            and isinstance(trial.bare, Result)
            and outputs.agree(result, trial.bare)
        )

    def _nodes_before(self, finding: Finding) -> set[str | None]:
        keys = [
            site.key
            for site in self._program.sites
            if (site.name, site.node) == (finding.value, finding.node)
        ]
        return {step.path for key in keys for step in upstream(self._program, key)}

    def _fold_under_annotation(self, finding: Finding) -> bool:
        nodes = self._nodes_before(finding)
        tests: list[Callable[[Finding], bool]] = [
            lambda cause: cause.severity == "error" and cause.node in nodes,
            lambda cause: cause.severity == "error" and f"({cause.value})" in finding.message,
            lambda cause: cause.severity == "error",
        ]
        return any(_fold(self._annotation_findings, finding, test) for test in tests)

    def _fold_under_inference(self, finding: Finding) -> bool:
        """onnxruntime's optimizer trusts inference, so a disagreement upstream is the likely cause."""
        nodes = self._nodes_before(finding)
        return _fold(self._inference_findings, finding, lambda cause: cause.node in nodes)

    def _judge_reference(self, outputs: Outputs, unreliable: list[_Trial]) -> None:
        compared, error = False, None
        for trial in self._trials:
            result = trial.bare if any(trial is other for other in unreliable) else trial.result
            if not isinstance(result, Result):
                continue
            self._doing(f"comparing with the reference{at_sizes(trial.run.sizes)}")
            try:
                expected = self._expected(trial.run.feed)
            except Exception as raised:
                if not trial.run.made_up:
                    raise
                error = raised
                message = (
                    f"the reference raised {raised!r} on made-up inputs{at_sizes(trial.run.sizes)}"
                )
                fix = "pass inputs or dims that the reference accepts"
                self._add(
                    [
                        Finding(
                            "warning",
                            "reference-failed",
                            None,
                            None,
                            message,
                            fix,
                            {"sizes": trial.run.sizes},
                        )
                    ]
                )
                continue
            compared = True
            self._add(outputs.against_reference(trial.run, result, expected))
        if error is not None and not compared:
            raise error

    def _report(self) -> Report:
        runs = [trial.run.sizes for trial in self._trials if trial.result]
        findings = [*self._annotation_findings, *self._inference_findings, *self._findings]
        for complaint in self._complaints:
            if not _fold(
                findings,
                complaint,
                lambda cause: cause.kind in ("runtime-refused", "invalid-model"),
            ):
                findings.append(complaint)
        reason = "since no run computed them" if runs else "since the model did not run"
        if runs and self._blindness is not None:
            reason = f"since onnxruntime would not load the model with probes ({self._blindness.message})"
        findings += [replace(f, fix=f.fix if runs else "") for f in self.views.unobserved(reason)]
        steady = [
            name for name in self._signature.free if len({sizes[name] for sizes in runs}) == 1
        ]
        if steady and not any(
            finding.kind in ("frozen-size", "needs-inputs") for finding in findings
        ):
            message = f"each of {some(steady)} was checked at one size only, which cannot show that it is dynamic"
            findings.append(
                Finding(
                    "note",
                    "one-size",
                    None,
                    None,
                    message,
                    "add other sizes (--dim name=size,size)",
                )
            )
        return Report(findings, self.views.table(), runs)


def _identity(finding: Finding) -> tuple[str | None, ...]:
    return finding.severity, finding.kind, finding.value, finding.node


def _fold(
    findings: list[Finding], consequence: Finding, is_cause: Callable[[Finding], bool]
) -> bool:
    """Put `consequence` under the first cause, which is then at least as severe. False if there is none."""
    for index, cause in enumerate(findings):
        if is_cause(cause):
            if _identity(consequence) not in map(_identity, cause.consequences):
                severity = "error" if consequence.severity == "error" else cause.severity
                findings[index] = replace(cause.causing(consequence), severity=severity)
            return True
    return False
