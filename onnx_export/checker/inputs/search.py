"""Finds inputs that a model accepts, and learns which of its dynamic sizes can really change."""

import copy
import re
import time
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property
from itertools import chain, product
from typing import Any, NamedTuple

import numpy as np

from onnx_export.checker.inputs.feeds import STYLES, FeedMaker
from onnx_export.checker.inputs.freedom import runs_far_apart, values_taken
from onnx_export.checker.inputs.signature import Feed, Signature, Sizes
from onnx_export.checker.inputs.sizes import changes_to, demanded_sizes, fallback_sizes
from onnx_export.model.arrays import flatten
from onnx_export.model.dataflow import Influence
from onnx_export.model.program import Program, Step
from onnx_export.report.findings import Finding
from onnx_export.report.kinds import frozen_size, make_finding
from onnx_export.report.text import at_sizes, some
from onnx_export.report.value_info import is_float
from onnx_export.runtime.outcomes import Failure, Result

_MOST_GUESS_BYTES = 2**26
_UNSUPPORTED = re.compile(
    r"(?i)not (yet |currently )?(supported|implemented)|only support|unsupported"
)
_ABOUT_SIZES = re.compile("(?i)mismatch|shape|multiple of|divisible")


class Recorded(NamedTuple):
    """The outputs, by name, that came with a run's inputs from a folder."""

    folder: str
    outputs: dict[str, Any]


@dataclass(frozen=True)
class Run:
    """Inputs to check the model with. `made_up` says that they are not the user's own."""

    feed: Feed
    sizes: Sizes
    made_up: bool
    recorded: Recorded | None = None


class Search:
    """Tries the model on made-up inputs, by way of `run`.

    `budget` is the seconds for each search, and `is_valid` is true of a feed known to be legal.
    """

    def __init__(
        self,
        program: Program,
        signature: Signature,
        maker: FeedMaker,
        run: Callable[[Feed], Result | Failure],
        budget: float,
        progress: Callable[[str], None],
        is_valid: Callable[[Feed], bool],
    ) -> None:
        self._program, self._signature, self._maker = program, signature, maker
        self._run, self._budget = run, budget
        self._progress, self._is_valid = progress, is_valid
        self._rankless = None in signature.shapes.values()  # each style gives such an input a rank
        self._styles = list(STYLES)  # the last one that ran comes first
        #: The sizes tried, each with the style that ran or the failure.
        self._tried: dict[tuple[int, ...], tuple[Sizes, str | Failure]] = {}
        self._seed = 0  # of the contents that are tried
        self._detour: int | None = None  # a seed whose contents enter a branch that fails

    def plan(
        self, choices: list[Sizes], pins: list[Sizes], known: Sizes | None
    ) -> tuple[list[Run], list[Finding]]:
        """The runs to check the model with, and findings about the sizes that it refuses.

        The runs are at `choices` if those work, or else at other sizes that vary as much. `pins`
        has the sizes that the user asked for, one entry per run; such a run is planned even if it
        fails. `known` has the sizes of the user's own inputs.
        """
        runs, findings = self._plan(choices, pins, known)
        if self._detour is not None:
            branch = copy.copy(self)
            branch._seed, branch._tried, branch._styles = self._detour, {}, self._styles[:1]
            more_runs, more_findings = branch._plan(choices, pins, known)
            told = {(finding.kind, finding.node) for finding in findings}
            runs += more_runs
            findings += [f for f in more_findings if (f.kind, f.node) not in told]
        return runs, findings

    def _plan(
        self, choices: list[Sizes], pins: list[Sizes], known: Sizes | None
    ) -> tuple[list[Run], list[Finding]]:
        wanted = [{**choices[run % len(choices)], **pin} for run, pin in enumerate(pins)] or choices
        working = list(filter(self._runs_at, wanted))
        if len(working) == len(wanted):
            return self._as_runs(wanted), [] if pins else self._frozen_around(known or wanted[0])
        # A run that succeeds only where a size is 1 may owe that to an unintended broadcast.
        working = [sizes for sizes in working if 1 not in sizes.values()]
        guesses = chain(working, [known] if known else [], self._guesses(wanted[0], pins), wanted)
        anchor = self._first_working(guesses)
        if anchor is None:
            return [], [] if known else [self._nothing_ran()]  # the user's own run tells more
        moves, frozen, undecided = self._explore(anchor)
        for name in [name for name in frozen if anchor[name] == 1]:
            # A size of 1 may run only by broadcasting against the size that is really frozen.
            if better := self._first_working(self._as_demanded(anchor, [name])):
                anchor = better
                moves, frozen, undecided = self._explore(anchor)
        varied = self._variations(anchor, moves)
        if pins:
            planned = [
                self._first_working({**other, **pin} for other in (sizes, *varied, anchor))
                or {**anchor, **pin}
                for sizes, pin in zip(wanted, pins, strict=True)
            ]
            if all(map(self._runs_at, planned)):
                frozen = [name for name in frozen if name not in pins[0]]
                undecided = [name for name in undecided if name not in pins[0]]
            return self._as_runs(planned), self._blame(anchor, frozen, undecided)
        findings = self._blame(anchor, frozen, undecided)
        held = {name: anchor[name] for name in (*frozen, *undecided)}
        thawed = [sizes | held for sizes in wanted]
        refused = [sizes for sizes in thawed if not self._runs_at(sizes)]
        planned = [anchor, *thawed]
        if refused:
            sound = [sizes for sizes in thawed if sizes not in refused and 1 not in sizes.values()]
            planned = [anchor, *sound, *varied]
            findings.append(self._restricted(refused[0], anchor))
        distinct = {self._key(sizes): sizes for sizes in planned if sizes != known}
        return self._as_runs(list(distinct.values())), findings

    def _frozen_around(self, anchor: Sizes) -> list[Finding]:
        """Neighbouring sizes all run under a large stride, so one cheap run is made far away."""
        leading = self._signature.leading
        halved = {name: x if name in leading else max(x // 2, 2) for name, x in anchor.items()}
        return [] if self._runs_at(halved) else self.diagnose(anchor)

    def diagnose(self, anchor: Sizes) -> list[Finding]:
        """The frozen sizes of a model that ran at `anchor` and failed elsewhere."""
        if anchor.keys() != self._signature.free.keys() or not self._runs_at(anchor):
            return []
        return self._blame(anchor, *self._explore(anchor)[1:])

    @cached_property
    def _influence(self) -> Influence:
        return Influence(self._program)

    def _feed(self, sizes: Sizes, style: str = "varied") -> Feed:
        return self._maker.make(sizes, style, self._seed)

    def _key(self, sizes: Sizes) -> tuple[int, ...]:
        return tuple(sizes[name] for name in self._signature.free)

    def _outcome(self, sizes: Sizes) -> str | Failure:
        if self._key(sizes) not in self._tried:
            self._progress(f"trying inputs{at_sizes(sizes)}")
            self._tried[self._key(sizes)] = sizes, self._try(sizes)
        return self._tried[self._key(sizes)][1]

    def _try(self, sizes: Sizes) -> str | Failure:
        for style in list(self._styles):
            outcome = self._run(self._feed(sizes, style))
            if isinstance(outcome, Result):
                # NaN, as from the root of a negative number, would hide every difference.
                if style == "varied" and _has_nan(outcome):
                    positive = self._run(self._feed(sizes, "positive"))
                    if isinstance(positive, Result) and not _has_nan(positive):
                        style = "positive"
                self._styles.insert(0, self._styles.pop(self._styles.index(style)))
                return style
            failure = outcome
            if not (self._rankless or self._influence.may_fail_on_contents(failure.step)):
                break
        return failure

    def _runs_at(self, sizes: Sizes) -> bool:
        return isinstance(self._outcome(sizes), str)

    def _failure_at(self, sizes: Sizes) -> Failure:
        outcome = self._outcome(sizes)
        assert isinstance(outcome, Failure)
        return outcome

    def _first_working(self, guesses: Iterable[Sizes]) -> Sizes | None:
        deadline = time.monotonic() + self._budget
        for sizes in filter(self._maker.is_affordable, guesses):
            if self._runs_at(sizes):
                return sizes
            if time.monotonic() > deadline:
                break
        return None

    def _guesses(self, start: Sizes, pins: list[Sizes]) -> Iterator[Sizes]:
        most = max(_MOST_GUESS_BYTES, self._maker.nbytes(start))
        for pin in (*pins[:1], {}):
            for sizes in fallback_sizes(self._program, self._signature, start):
                if self._maker.nbytes({**sizes, **pin}) <= most:
                    yield {**sizes, **pin}
        yield from self._as_demanded(start, start)

    def _as_demanded(self, sizes: Sizes, names: Iterable[str]) -> Iterator[Sizes]:
        """`sizes`, with one of `names` set to a number that the failures so far point to."""
        most = max(_MOST_GUESS_BYTES, self._maker.nbytes(sizes))
        failures = [x for _, x in self._tried.values() if isinstance(x, Failure)]
        for size, name in product(demanded_sizes(self._program, failures), names):
            if self._maker.nbytes({**sizes, name: size}) <= most:
                yield {**sizes, name: size}

    def _as_runs(self, planned: list[Sizes]) -> list[Run]:
        runs = []
        for seed, sizes in enumerate(planned):
            style = outcome if isinstance(outcome := self._outcome(sizes), str) else self._styles[0]
            feed = self._maker.make(sizes, style, self._seed or seed)
            if seed and isinstance(failure := self._run(feed), Failure):
                feed = self._feed(sizes, style)
                if self._detour is None and self._runs_at(sizes) and self._is_detour(failure.step):
                    self._detour = seed
            runs.append(Run(feed, sizes, made_up=True))
        return runs

    def _is_detour(self, step: Step | None) -> bool:
        """True if the node is in a branch of an If, and fails whatever the inputs' contents."""
        if step is None or self._influence.may_fail_on_contents(step):
            return False
        return any(
            other.proto.op_type == "If" and step.path.startswith(f"{other.path}/")
            for other in self._program.steps.values()
        )

    def _explore(self, anchor: Sizes) -> tuple[list[Sizes], list[str], list[str]]:
        """The changes to the working sizes `anchor` that also run, and the frozen sizes.

        Last come the sizes that may be frozen, for which the time ran out.
        """
        deadline = time.monotonic() + self._budget
        moves: list[Sizes] = []
        frozen: list[str] = []
        undecided: list[str] = []
        skipped: list[Sizes] = []

        def works(sizes: Sizes) -> bool:
            if not self._maker.is_affordable(sizes):
                return False
            if time.monotonic() > deadline and self._key(sizes) not in self._tried:
                skipped.append(sizes)
                return False
            return self._runs_at(sizes)

        ran = [sizes for sizes, outcome in self._tried.values() if isinstance(outcome, str)]
        ran = [anchor, *(sizes for sizes in ran if 1 not in sizes.values())]
        for name in anchor:
            skipped.clear()
            # Size 1 proves nothing, since it broadcasts against a constant of any size.
            seen = {sizes[name] for sizes in (*ran, *moves) if name in sizes} - {1}
            for move in changes_to(self._signature, anchor, name):
                if len(seen) > 1 or skipped:
                    break
                if move[name] > 1 and move[name] not in seen and works(anchor | move):
                    moves.append(move)
                    seen.add(move[name])
            seen = values_taken(name, anchor, [*ran, *(anchor | move for move in moves)]) - {1}
            can_grow = self._maker.is_affordable({**anchor, name: 2 * anchor[name]})
            is_free = not can_grow or runs_far_apart(self._signature, anchor, name, seen, works)
            if not is_free:
                (undecided if skipped else frozen).append(name)
        return moves, frozen, undecided

    def _variations(self, anchor: Sizes, moves: list[Sizes]) -> list[Sizes]:
        """A few sizes that run, and that between them make every one of the moves."""
        varied: list[Sizes] = []
        for group in (moves[::2], moves[1::2]):
            merged = {**anchor, **{name: size for move in group for name, size in move.items()}}
            together = self._maker.is_affordable(merged) and self._runs_at(merged)
            varied += [merged] if together else [{**anchor, **move} for move in group]
        return varied

    def _blame(self, anchor: Sizes, frozen: list[str], undecided: list[str]) -> list[Finding]:
        """A finding for each node that holds sizes frozen, and one for the undecided sizes."""
        by_node: dict[Step | None, dict[str, Sizes]] = {}
        for name in frozen:
            others = ({**anchor, name: anchor[name] + step} for step in (1, 2, anchor[name]))
            if other := next((sizes for sizes in others if not self._runs_at(sizes)), None):
                by_node.setdefault(self._failure_at(other).step, {})[name] = other
        findings = [
            self._frozen({name: anchor[name] for name in refused}, next(iter(refused.values())))
            for refused in by_node.values()
        ]
        return [*findings, self._undecided(anchor, undecided)] if undecided else findings

    def _undecided(self, anchor: Sizes, names: list[str]) -> Finding:
        message = (
            f"could not tell whether {some(names)} can change or is frozen: the model runs"
            f"{at_sizes(anchor)} but not at all sizes, and the search ran out of time after "
            f"{self._budget:g} s"
        )
        return make_finding("undecided-size", message, sizes=anchor, undecided=names)

    def _frozen(self, fixed: Sizes, refused: Sizes) -> Finding:
        failure = self._failure_at(refused)
        story = (
            f"only at or around{at_sizes(fixed).removeprefix(' at')}; it fails{at_sizes(refused)}"
        )
        by_contents = self._influence.may_fail_on_contents(failure.step)
        if by_contents and not self._is_valid(self._feed(refused)):
            lead = f"on made-up inputs, which may be to blame, the model runs {story}"
            return failure.finding("needs-inputs", lead, sizes=refused)
        inputs = list(dict.fromkeys(self._signature.free[name][0] for name in fixed))
        lead = f"input {some(inputs)} is declared dynamic but runs {story}"
        details: dict[str, Any] = {"sizes": refused, "frozen": fixed, "inputs": inputs}
        return frozen_size("node", f"{lead}: {failure.message}", *failure.place, **details)

    def _restricted(self, refused: Sizes, working: Sizes) -> Finding:
        lead = f"the model runs only at some sizes:{at_sizes(working)} but not{at_sizes(refused)}"
        return self._failure_at(refused).finding("restricted-size", lead, sizes=refused)

    def _nothing_ran(self) -> Finding:
        failures = [(sizes, x) for sizes, x in self._tried.values() if isinstance(x, Failure)]
        order: dict[Step | None, int] = {
            step: i for i, step in enumerate(self._program.steps.values())
        }
        # The trial that got furthest has passed the nodes that were only fussy about sizes.
        sizes, failure = max(failures, key=lambda entry: order.get(entry[1].step, -1))
        varies = len({other.message for _, other in failures if other.step is failure.step}) > 1
        by_shape = self._rankless or varies
        unsupported = _UNSUPPORTED.search(failure.message) and not by_shape
        by_shape = by_shape or bool(sizes and _ABOUT_SIZES.search(failure.message))
        innocent = by_shape or self._influence.may_fail_on_contents(failure.step)
        if unsupported or not innocent or self._is_valid(self._feed(sizes)):
            return failure.as_run_failure(sizes)
        takes = some([f"{name}: {info}" for name, info in self._signature.inputs.items()])
        lead = f"no made-up inputs ran. The model takes {takes}, and fails{at_sizes(sizes)}"
        return failure.finding("needs-inputs", lead, sizes=sizes)


def _has_nan(result: Result) -> bool:
    arrays = flatten(tuple(result.outputs.values()))
    return any(is_float(array.dtype) and np.isnan(array).any() for array in arrays)
