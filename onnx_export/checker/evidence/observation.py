"""Sees the type and shape of every value while onnxruntime runs the bare, unoptimized model."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from itertools import takewhile

from onnx_export.checker.evidence.empty_loops import forget_made_up_sizes
from onnx_export.checker.evidence.sessions import Sessions
from onnx_export.checker.inputs.search import Run
from onnx_export.checker.inputs.signature import Signature, Sizes
from onnx_export.model.program import Program
from onnx_export.report.text import at_sizes
from onnx_export.report.value_info import ValueInfo, from_runtime
from onnx_export.runtime.outcomes import Failure, Result

_LOOP_PATIENCE = 2.0  # seconds

_Infos = dict[str, list[ValueInfo]]


@dataclass(eq=False)
class Trial:
    """One run, with its outcome in the deployed (untouched) model and in the bare one."""

    run: Run
    deployed: Result | Failure | None = None
    bare: Result | Failure | None = None
    seconds: float = 0.0  # of the deployed run

    @property
    def result(self) -> Result | None:
        """The deployed model's result, or else the bare one's."""
        return next((x for x in (self.deployed, self.bare) if isinstance(x, Result)), None)


@dataclass(frozen=True)
class Sighting:
    """One run: its sizes and, by key, each value's info every time that it was computed."""

    sizes: Sizes
    infos: Mapping[str, list[ValueInfo]]
    made_up: bool  # the contents of the inputs are not the user's


class Observer:
    """Runs the trials with probes. If the probed model does not load, `blindness` says why."""

    def __init__(self, program: Program, sessions: Sessions, doing: Callable[[str], None]) -> None:
        self._program, self._sessions, self._doing = program, sessions, doing
        self.blindness: Failure | None = None

    def observe(self, trials: list[Trial], signature: Signature) -> list[Sighting]:
        """Fill in each trial's `bare`, and return what it showed."""
        traces = self._probe(trials)
        self._fetch_what_was_missed(trials, traces)
        sightings = []
        for trial, trace in zip(trials, traces, strict=True):
            infos: _Infos = {key: [info] for key, info in self._program.initializers.items()}
            if result := (trial.bare if isinstance(trial.bare, Result) else trial.result):
                infos.update(result.infos)
            infos.update(trace)
            for name, value in trial.run.feed.items():
                infos[name] = from_runtime(value, signature.feedable[name])
            forget_made_up_sizes(self._program, infos)
            sightings.append(Sighting(trial.run.sizes, infos, trial.run.made_up))
        return sightings

    def _probe(self, trials: list[Trial]) -> list[_Infos]:
        """What the probes saw in each trial. A trial that they did not finish gets no `bare`."""
        self._doing("loading the model with probes")
        self.blindness = self._sessions.open_probed()
        if self.blindness is not None:
            return [{} for _ in trials]
        # Recording every iteration of a long loop would take minutes and gigabytes.
        loops = any(step.proto.op_type in ("Loop", "Scan") for step in self._program.steps.values())
        for trial in trials:
            self._doing(f"observing values{at_sizes(trial.run.sizes)}")
            patience = _LOOP_PATIENCE + 3 * trial.seconds if loops else None
            outcome = self._sessions.run(trial.run.feed, patience)
            gave_up = isinstance(outcome, Failure) and "terminate flag" in outcome.message
            trial.bare = None if gave_up else outcome
        traces = self._sessions.read_probes()
        if len(traces) != len(trials):  # a run that fails before it starts leaves no mark
            aligned = list(takewhile(lambda trial: isinstance(trial.bare, Result), trials))
            traces = traces[: len(aligned)]
        return traces + [{} for _ in trials[len(traces) :]]

    def _fetch_what_was_missed(self, trials: list[Trial], traces: list[_Infos]) -> None:
        """Fetch as outputs what probes miss: values after a long loop, or in a compiled part."""
        keys = [key for node in self._program.model.graph.node for key in node.output if key]
        missed: set[str] = set()
        again = []
        for trial, trace in zip(trials, traces, strict=True):
            returned = trial.bare.infos if isinstance(trial.bare, Result) else {}
            unseen = [key for key in keys if key not in trace and key not in returned]
            if trial.bare is None or (returned and unseen):
                again.append(trial)
                missed.update(unseen)
        if again and self._sessions.open_bare(extra_outputs=sorted(missed)) is None:
            for trial in again:
                self._doing(f"fetching values{at_sizes(trial.run.sizes)}")
                trial.bare = self._sessions.run(trial.run.feed)
