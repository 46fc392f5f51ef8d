"""Gathers a check's evidence: infer, choose inputs, run as deployed, run with probes."""

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any

from onnx_export.checker.evidence.inference import STRICT, ShapeInferenceOptions, infer_afresh
from onnx_export.checker.evidence.observation import Observer, Trial
from onnx_export.checker.evidence.reference import call_reference
from onnx_export.checker.evidence.sessions import Failure, Providers, Sessions
from onnx_export.checker.inputs.feeds import FeedMaker
from onnx_export.checker.inputs.search import Run, Search
from onnx_export.checker.inputs.signature import Dims, Feed, Inputs, Signature, Sizes
from onnx_export.checker.inputs.sizes import revealing_sizes, sizes_near
from onnx_export.checker.judge.claims import Sighting
from onnx_export.checker.judge.numerics import Array, Tolerance
from onnx_export.model.messages import tidy
from onnx_export.model.rebuild import build_program
from onnx_export.model.staging import Staged
from onnx_export.report.findings import Finding
from onnx_export.report.text import at_sizes, some
from onnx_export.report.value_info import ValueInfo
from onnx_export.runtime.process import Breakdown, Refusal, Runtime

_MOST_USUAL_INPUT_BYTES = 2**24


@dataclass(frozen=True)
class Request:
    """The arguments of a check. With `vary`, the first inputs are also tried at two other sizes."""

    inputs: Inputs | None = None
    dims: Dims | None = None
    options: ShapeInferenceOptions = STRICT
    reference: Callable[..., Any] | None = None
    tolerance: Tolerance = field(default_factory=Tolerance)
    providers: Providers | None = None
    vary: bool = False
    progress: Callable[[str], None] = lambda activity: None


class Examination:
    """Construction gathers the evidence. Once `broken` is set, nothing more can be run."""

    def __init__(self, runtime: Runtime, source: Staged, request: Request) -> None:
        self._runtime, self._source, self.request = runtime, source, request
        self.program = build_program(source.proto)
        self.signature = Signature(self.program)
        self._given = self.signature.read_inputs(request.inputs)
        self._pins = self.signature.read_dims(request.dims)
        self._activity = ""

        self.findings = list(self.program.faults)
        self.complaints: list[Finding] = []  # those of onnx's checker and inference
        self.inferred: dict[str, ValueInfo] = {}
        self.trials: list[Trial] = []
        self.sightings: list[Sighting] = []
        self.refusal: Failure | None = None  # to load the user's model
        self.blindness: Failure | None = None  # to load the probed one
        self.broken = bool(self.findings)
        if not self.broken:
            with self.surviving():
                self._gather()

    def doing(self, activity: str) -> None:
        """Name the current activity, for the progress line and in case of a crash."""
        self._activity = activity
        self.request.progress(activity)

    @contextmanager
    def surviving(self) -> Iterator[None]:
        """Turn a crash or a hang in the block into a finding."""
        try:
            yield
        except Breakdown as error:
            self.broken = True
            self._record(error)

    def expected(self, feed: Feed) -> list[Array]:
        """The reference's result."""
        assert self.request.reference is not None
        arguments = [feed[name] for name in self.signature.inputs]
        return call_reference(self.request.reference, arguments)

    def _record(self, error: Breakdown) -> None:
        if error.hung:
            kind = "runtime-hang"
            fix = "look for an endless loop; for a slow model, raise --timeout or GRIDWARP_TIMEOUT"
        else:
            kind = "runtime-crash"
            fix = "try smaller or real inputs, or another version of onnxruntime"
        if all(finding.kind != kind for finding in self.findings):
            message = f"onnxruntime {error} while {self._activity}"
            self.findings.append(Finding("error", kind, None, None, message, fix))

    def _gather(self) -> None:
        self._infer()
        program, runtime = self.program, self._runtime
        maker = FeedMaker(program, self.signature, self.inferred, next(iter(self._given), {}))
        providers = self.request.providers
        self.sessions = Sessions(runtime, self._source, program, self.inferred, providers)
        self.search = Search(
            program,
            self.signature,
            maker,
            self.sessions,
            runtime.timeout,
            self.doing,
            self._is_valid,
        )
        self.trials = [Trial(run) for run in self._plan(maker)]
        try:
            self._deploy()
        except Breakdown as error:
            if error.hung:
                raise
            # A false annotation can crash onnxruntime, and the bare model may still show which.
            self._record(error)
            runtime.restart()
        if self.trials:
            observer = Observer(program, self.sessions, self.doing)
            self.sightings = observer.observe(self.trials, self.signature)
            self.blindness = observer.blindness

    def _infer(self) -> None:
        self.doing("inferring shapes")
        self.inferred, error = infer_afresh(self._runtime, self.program, self.request.options)
        if error is not None:
            step = self.program.step_in(error.partition("\n")[0])
            failure = Failure(tidy(error, self.program), step)
            fix = "correct the node; runtimes that rely on ONNX's inference may refuse it"
            lead = "ONNX's shape inference fails"
            self.complaints.append(failure.finding("warning", "inference-failed", lead, fix))
        try:
            self._runtime.call("lint", self._source.without_locations())
        except Refusal as refusal:
            message = f"onnx.checker rejects the model: {tidy(str(refusal), self.program)}"
            fix = "correct it; runtimes that are stricter than onnxruntime may refuse the model"
            self.complaints.append(
                Finding("warning", "nonstandard-model", None, None, message, fix)
            )

    def _plan(self, maker: FeedMaker) -> list[Run]:
        choices = revealing_sizes(self.signature, small=False)
        if maker.nbytes(choices[-1]) > _MOST_USUAL_INPUT_BYTES:
            choices = revealing_sizes(self.signature, small=True)
        runs = [self._completed(given, maker, choices[0]) for given in self._given]
        if runs and not (self._pins or (self.request.vary and self.signature.free)):
            return runs
        known = {**choices[0], **runs[0].sizes} if runs else None
        if known is not None:
            choices = sizes_near(self.signature, known)
        maker.require_affordable({**choices[0], **next(iter(self._pins), {})})
        self.doing("loading the model")
        if self.sessions.open_any() is None:
            made, findings = self.search.plan(choices, self._pins, known)
            runs += made
            self.findings += findings
        return runs

    def _completed(self, given: Feed, maker: FeedMaker, usual: Sizes) -> Run:
        """A run on the user's inputs, with any that are missing made up."""
        missing = [name for name in self.signature.inputs if name not in given]
        needed = self.signature.names_in(missing)
        sizes = {name: size for name, size in usual.items() if name in needed}
        sizes.update(self.signature.sizes_of(given))
        if missing:
            message = f"the inputs lack {some(missing)}, so that was made up"
            self.findings.append(Finding("note", "made-up-inputs", missing[0], None, message))
        return Run(maker.make(sizes, given=given), sizes, made_up=bool(missing))

    def _is_valid(self, feed: Feed) -> bool:
        """True if there is a reference, and it vouches for these inputs by accepting them."""
        if self.request.reference is None:
            return False
        try:
            self.expected(feed)
        except Exception:
            return False
        return True

    def _deploy(self) -> None:
        self.doing("loading the model at default settings")
        self.refusal = self.sessions.open_original()
        for trial in self.trials if self.refusal is None else ():
            self.doing(f"running the model{at_sizes(trial.run.sizes)}")
            start = time.monotonic()
            trial.deployed = self.sessions.run(trial.run.feed)
            trial.seconds = time.monotonic() - start
