"""Gathers a check's evidence: infer, choose inputs, run as deployed, run with probes."""

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from onnx_export.checker.evidence.inference import (
    STRICT,
    ShapeInferenceOptions,
    infer_afresh,
    require_room,
)
from onnx_export.checker.evidence.observation import Observer, Sighting, Trial
from onnx_export.checker.evidence.reference import call_reference
from onnx_export.checker.evidence.sessions import Libraries, Providers, Sessions
from onnx_export.checker.inputs.data_sets import DataSet, read_values
from onnx_export.checker.inputs.feeds import FeedMaker
from onnx_export.checker.inputs.search import Recorded, Run, Search
from onnx_export.checker.inputs.signature import Dims, Feed, Inputs, Signature, Sizes
from onnx_export.checker.inputs.sizes import largest_of, revealing_sizes, sizes_near
from onnx_export.model.arrays import Array
from onnx_export.model.loading import Model
from onnx_export.model.messages import readable
from onnx_export.model.program import Program
from onnx_export.model.staging import Staged
from onnx_export.report.findings import Finding
from onnx_export.report.kinds import make_finding
from onnx_export.report.progress import progress
from onnx_export.report.text import at_sizes, some
from onnx_export.report.tolerance import Tolerance
from onnx_export.report.value_info import ValueInfo
from onnx_export.runtime.outcomes import Failure
from onnx_export.runtime.process import Breakdown, OutOfMemory, Refusal, WorkerProcess

_MOST_USUAL_INPUT_BYTES = 2**24


@dataclass(frozen=True)
class Settings:
    """The arguments of a check. With `vary`, the first inputs also run at two other sizes."""

    inputs: Inputs | None = None
    dims: Dims | None = None
    options: ShapeInferenceOptions = STRICT
    reference: Callable[..., Any] | Model | None = None
    tolerance: Tolerance = field(default_factory=Tolerance)
    providers: Providers | None = None
    vary: bool = False
    custom_ops: Libraries | None = None
    largest: Sizes = field(default_factory=dict)  # the sizes past which the model is not used


@dataclass
class Evidence:
    """What running a model showed. Once `broken` is set, nothing more can be run."""

    settings: Settings
    program: Program
    signature: Signature
    findings: list[Finding]
    broken: bool
    data_folder: Path
    largest: Sizes
    complaints: list[Finding] = field(default_factory=list)  # of onnx's checker and inference
    inferred: dict[str, ValueInfo] = field(default_factory=dict)
    trials: list[Trial] = field(default_factory=list)
    sightings: list[Sighting] = field(default_factory=list)
    refusal: Failure | None = None  # why the user's model did not load
    blindness: Failure | None = None  # why the model with probes did not load
    activity: str = ""
    sessions: Sessions = field(init=False, repr=False)
    search: Search = field(init=False, repr=False)

    def doing(self, activity: str) -> None:
        """Name the current activity, for the progress line and in case of a crash."""
        self.activity = activity
        progress(activity)

    @contextmanager
    def surviving(self) -> Iterator[None]:
        """Turn a crash or a hang in the block into a finding."""
        try:
            yield
        except Breakdown as error:
            self.broken = True
            self.record(error)

    def record(self, error: Breakdown) -> None:
        """Add a finding for the first crash, and for the first hang."""
        kind = "runtime-hang" if error.hung else "runtime-crash"
        if all(finding.kind != kind for finding in self.findings):
            message = f"onnxruntime {error} while {self.activity}"
            fix = "try smaller inputs, or raise GRIDWARP_MEMORY"
            starved = isinstance(error, OutOfMemory)
            self.findings.append(make_finding(kind, message, fix=fix if starved else None))

    def expected(self, feed: Feed) -> list[Array]:
        """The reference's result."""
        assert callable(self.settings.reference)
        arguments = [feed[name] for name in self.signature.inputs]
        return call_reference(self.settings.reference, arguments)

    def is_valid(self, feed: Feed) -> bool:
        """True if there is a reference, and it accepts these inputs."""
        with suppress(Exception):
            if self.settings.reference is not None:
                self.expected(feed)
                return True
        return False


def gather(worker: WorkerProcess, source: Staged, program: Program, settings: Settings) -> Evidence:
    """Run the model. The evidence can run it again for as long as `worker` and `source` last."""
    signature = Signature(program)
    given, pins = signature.read_inputs(settings.inputs), signature.read_dims(settings.dims)
    faults, largest = list(program.faults), settings.largest | largest_of(pins)
    evidence = Evidence(
        settings, program, signature, faults, bool(faults), source.data_folder, largest
    )
    if evidence.broken:
        return evidence
    with evidence.surviving():
        _infer(evidence, worker, source)
        maker = FeedMaker(program, signature, evidence.inferred, next(iter(given), {}))
        if not given:  # fixed inputs that are too large are the plainer cause
            maker.require_affordable(dict.fromkeys(signature.free, 0))
        require_room(program, evidence.inferred, worker.memory)
        sessions = Sessions(
            worker, source, program, evidence.inferred, settings.providers, settings.custom_ops
        )
        evidence.sessions = sessions
        evidence.search = Search(
            program,
            signature,
            maker,
            sessions.run,
            worker.timeout,
            evidence.doing,
            evidence.is_valid,
        )
        evidence.trials = [Trial(run) for run in _plan(evidence, maker, given, pins)]
        try:
            _deploy(evidence)
        except Breakdown as error:
            if error.hung:
                raise
            # A false annotation can crash onnxruntime, and the bare model may still show which.
            evidence.record(error)
            worker.restart()
        if evidence.trials:
            observer = Observer(program, sessions, evidence.doing)
            evidence.sightings = observer.observe(evidence.trials, signature)
            evidence.blindness = observer.blindness
    return evidence


def _infer(evidence: Evidence, worker: WorkerProcess, source: Staged) -> None:
    evidence.doing("inferring shapes")
    program, complaints = evidence.program, evidence.complaints
    evidence.inferred, error = infer_afresh(worker, program, evidence.settings.options)
    if error is not None:
        failure = Failure(readable(error, program), program.step_in(error.partition("\n")[0]))
        complaints.append(failure.finding("inference-failed", "ONNX's shape inference fails"))
    try:
        worker.call("lint", source.without_locations())
    except Refusal as refusal:
        message = f"onnx.checker rejects the model: {readable(str(refusal), program)}"
        complaints.append(make_finding("nonstandard-model", message))


def _plan(evidence: Evidence, maker: FeedMaker, given: list[Feed], pins: list[Sizes]) -> list[Run]:
    """The runs on the user's inputs, then any on made-up ones. `pins` has the user's `dims`."""
    signature = evidence.signature
    choices = revealing_sizes(signature, small=False)
    if maker.nbytes(choices[-1]) > _MOST_USUAL_INPUT_BYTES:
        choices = revealing_sizes(signature, small=True)
    runs = [_completed(evidence, feed, maker, choices[0]) for feed in given]
    if runs and not (pins or (evidence.settings.vary and signature.free)):
        return runs
    known = {**choices[0], **runs[0].sizes} if runs else None
    if known is not None:
        choices = sizes_near(signature, known)
    maker.require_affordable({**choices[0], **next(iter(pins), {})})
    evidence.doing("loading the model")
    if evidence.sessions.open_any() is None:
        made, findings = evidence.search.plan(choices, pins, known)
        runs += made
        evidence.findings += findings
    return runs


def _completed(evidence: Evidence, given: Feed, maker: FeedMaker, usual: Sizes) -> Run:
    """A run on the user's inputs, with any that are missing made up."""
    missing = [name for name in evidence.signature.inputs if name not in given]
    needed = evidence.signature.names_in(missing)
    sizes = {name: size for name, size in usual.items() if name in needed}
    sizes.update(evidence.signature.sizes_of(given))
    if missing:
        message = f"the inputs lack {some(missing)}, so that was made up"
        evidence.findings.append(make_finding("made-up-inputs", message, missing[0]))
    feed = maker.make(sizes, given=given)
    if not isinstance(given, DataSet):
        return Run(feed, sizes, made_up=bool(missing))
    infos = {x.name: x.declared or evidence.inferred.get(x.key) for x in evidence.program.outputs}
    expected = read_values(given.folder, "output", infos)
    if missing and expected:
        raise ValueError(f"{given.folder} has expected outputs, but no input for {some(missing)}")
    return Run(feed, sizes, bool(missing), Recorded(given.folder.name, expected))


def _deploy(evidence: Evidence) -> None:
    """Run the user's own model, at onnxruntime's default settings."""
    evidence.doing("loading the model at default settings")
    evidence.refusal = evidence.sessions.open_original()
    for trial in evidence.trials if evidence.refusal is None else ():
        evidence.doing(f"running the model{at_sizes(trial.run.sizes)}")
        start = time.monotonic()
        trial.deployed = evidence.sessions.run(trial.run.feed)
        trial.seconds = time.monotonic() - start
