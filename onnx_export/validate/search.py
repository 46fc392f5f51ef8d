"""Finds inputs that a model accepts, and learns which of its dynamic sizes can really change."""

import re
import time
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from itertools import chain

from onnx_export.text import at_sizes, some
from onnx_export.validate.dataflow import Influence
from onnx_export.validate.feeds import STYLES, FeedMaker
from onnx_export.validate.limits import MAX_MADE_INPUT_BYTES
from onnx_export.validate.program import Program
from onnx_export.validate.report import Finding, Severity
from onnx_export.validate.sessions import Failure, Sessions
from onnx_export.validate.signature import Feed, Signature, Sizes
from onnx_export.validate.sizes import fallback_sizes

_MOST_GUESS_BYTES = 2**26
_UNSUPPORTED = re.compile(
    r"not (yet |currently )?(supported|implemented)|only support|unsupported", re.IGNORECASE
)
_REAL_INPUTS = (
    "pass real inputs (--inputs file.npz), or sizes at which the model runs (--dim name=size)"
)


@dataclass(frozen=True)
class Run:
    """Inputs to check the model with. `made_up` says that they are not the user's own."""

    feed: Feed
    sizes: Sizes
    made_up: bool


def failure_finding(
    failure: Failure, severity: Severity, kind: str, lead: str, fix: str, **details: object
) -> Finding:
    """A finding at the node that failed, with onnxruntime's words at the end."""
    message = f"{lead}: {failure.message}"
    if failure.step is None:
        return Finding(severity, kind, None, None, message, fix, details)
    return failure.step.finding(severity, kind, message, fix, **details)


class Search:
    """Trial runs in the session that is open. `findings` has what they showed."""

    def __init__(
        self,
        program: Program,
        signature: Signature,
        maker: FeedMaker,
        sessions: Sessions,
        budget: float,
        tick: Callable[[str], None],
        is_valid: Callable[[Feed], bool],
    ) -> None:
        """`budget` is the seconds for each search. `is_valid` is true of a feed that is known to be legal."""
        self._program, self._signature, self._maker, self._sessions = (
            program,
            signature,
            maker,
            sessions,
        )
        self._budget, self._tick, self._is_valid = budget, tick, is_valid
        self._influence = Influence(program)
        self._outcomes: dict[
            tuple[int, ...], str | Failure
        ] = {}  # the style that ran, or the failure
        self._styles = list(STYLES)
        self.findings: list[Finding] = []

    def plan(self, choices: list[Sizes], pins: list[Sizes], known: Sizes | None) -> list[Run]:
        """Runs at `choices`, or at sizes as varied if the model refuses those.

        `pins` has the sizes that the user asked for, one entry per run; a run at those is planned even if
        it fails. `known` is a size at which the user's own inputs may be expected to run.
        """
        wanted = [
            {**choices[run % len(choices)], **pinned} for run, pinned in enumerate(pins)
        ] or choices
        working = [sizes for sizes in wanted if self._runs_at(sizes)]
        if len(working) == len(wanted):
            return self._as_runs(wanted)
        anchor = self._first_working(
            chain(working, [known] if known else [], self._guesses(wanted[0], pins))
        )
        if anchor is None:
            if known is None:
                self.findings.append(self._nothing_ran(wanted[0]))
            return []
        moves, frozen = self._explore(anchor)
        varied = self._variations(anchor, moves)
        if pins:
            planned = [
                self._first_working({**other, **pinned} for other in (sizes, *varied, anchor))
                or {**anchor, **pinned}
                for sizes, pinned in zip(wanted, pins, strict=True)
            ]
            all_ran = all(map(self._runs_at, planned))
            self._blame(anchor, [name for name in frozen if not (all_ran and name in pins[0])])
            return self._as_runs(planned)
        self._blame(anchor, frozen)
        thawed = [{**sizes, **{name: anchor[name] for name in frozen}} for sizes in wanted]
        refused = [sizes for sizes in thawed if not self._runs_at(sizes)]
        planned = [anchor, *filter(self._runs_at, thawed), *(varied if refused else [])]
        planned = list({self._key(sizes): sizes for sizes in planned}.values())
        if refused:
            self.findings.append(self._restricted(refused[0], planned))
        return self._as_runs(planned)

    def diagnose(self, anchor: Sizes) -> None:
        """Find the frozen sizes of a model that ran at `anchor` and failed elsewhere."""
        if self._runs_at(anchor):
            self._blame(anchor, self._explore(anchor)[1])

    def _key(self, sizes: Sizes) -> tuple[int, ...]:
        return tuple(sizes[name] for name in self._signature.free)

    def _outcome(self, sizes: Sizes) -> str | Failure:
        if self._key(sizes) not in self._outcomes:
            self._outcomes[self._key(sizes)] = self._try(sizes)
        return self._outcomes[self._key(sizes)]

    def _try(self, sizes: Sizes) -> str | Failure:
        self._tick(f"trying inputs{at_sizes(sizes)}")
        failures = []
        rankless = (
            None in self._signature.shapes.values()
        )  # styles differ in the rank of such inputs
        for style in list(self._styles):
            outcome = self._sessions.run(self._maker.make(sizes, style), keep=[])
            if not isinstance(outcome, Failure):
                self._styles.sort(key=lambda other: other != style)
                return style
            failures.append(outcome)
            if not (rankless or self._influence.may_fail_on_contents(outcome.step)):
                break
        return failures[-1]

    def _runs_at(self, sizes: Sizes) -> bool:
        return isinstance(self._outcome(sizes), str)

    def _failure_at(self, sizes: Sizes) -> Failure:
        outcome = self._outcome(sizes)
        assert isinstance(outcome, Failure)
        return outcome

    def _first_working(self, guesses: Iterable[Sizes]) -> Sizes | None:
        deadline = time.monotonic() + self._budget
        for sizes in guesses:
            if self._runs_at(sizes):
                return sizes
            if time.monotonic() > deadline:
                break
        return None

    def _guesses(self, start: Sizes, pins: list[Sizes]) -> Iterator[Sizes]:
        most = max(_MOST_GUESS_BYTES, self._maker.nbytes(start))
        for pinned in (*pins[:1], {}):
            guesses = (
                {**sizes, **pinned}
                for sizes in fallback_sizes(self._program, self._signature, start)
            )
            yield from (sizes for sizes in guesses if self._maker.nbytes(sizes) <= most)

    def _as_runs(self, planned: list[Sizes]) -> list[Run]:
        runs = []
        for seed, sizes in enumerate(planned):
            style = outcome if isinstance(outcome := self._outcome(sizes), str) else self._styles[0]
            feed = self._maker.make(sizes, style, seed)
            if seed and isinstance(self._sessions.run(feed, keep=[]), Failure):
                feed = self._maker.make(sizes, style)  # the contents that were tried
            runs.append(Run(feed, sizes, made_up=True))
        return runs

    def _explore(self, anchor: Sizes) -> tuple[list[Sizes], list[str]]:
        """Changes to `anchor` that run, and the names that no change could move."""
        deadline = time.monotonic() + self._budget
        moves: list[Sizes] = []
        frozen = []
        for name in anchor:
            # Size 1 proves nothing, since it broadcasts against a constant of any size.
            tried = {sizes[name] for sizes in (anchor, *moves) if name in sizes} - {1}
            for move in self._moves(anchor, name):
                if len(tried) > 1 or time.monotonic() > deadline:
                    break
                if move[name] not in {0, 1, *tried} and self._is_affordable({**anchor, **move}):
                    if self._runs_at({**anchor, **move}):
                        moves.append(move)
                        tried.add(move[name])
            else:
                if len(tried) <= 1 and self._is_affordable({**anchor, name: 2 * anchor[name]}):
                    frozen.append(name)
        return moves, frozen

    def _is_affordable(self, sizes: Sizes) -> bool:
        return self._maker.nbytes(sizes) <= MAX_MADE_INPUT_BYTES

    def _moves(self, anchor: Sizes, name: str) -> Iterator[Sizes]:
        """Other sizes for `name`: alone, then along with the sizes that it may be tied to."""
        for key, outcome in list(self._outcomes.items()):
            if isinstance(outcome, str):
                yield dict(zip(self._signature.free, key, strict=True))
        size = anchor[name]
        for other in (
            *(size + 2**power for power in range(6)),
            2 * size,
            size // 2,
            size - 1,
            3 * size,
        ):
            yield {name: other}
        equal = [other for other in anchor if anchor[other] == size]
        inner = [other for other in anchor if other not in self._signature.leading or other == name]
        for group in (
            equal,
            *([name, other] for other in anchor if other != name),
            inner,
            list(anchor),
        ):
            for scale, shift in ((2, 0), (1, 1), (0.5, 0), (3, 0)):
                yield {member: max(int(anchor[member] * scale) + shift, 1) for member in group}

    def _variations(self, anchor: Sizes, moves: list[Sizes]) -> list[Sizes]:
        """A few sizes that run, and among which each size that can change does."""
        varied: list[Sizes] = []
        for group in (moves[::2], moves[1::2]):
            merged = {**anchor, **{name: size for move in group for name, size in move.items()}}
            together = self._is_affordable(merged) and self._runs_at(merged)
            varied += [merged] if together else [{**anchor, **move} for move in group]
        return varied

    def _blame(self, anchor: Sizes, frozen: list[str]) -> None:
        """Report the frozen sizes at the nodes that hold them."""
        by_node: dict[object, list[tuple[str, Sizes]]] = {}
        for name in frozen:
            others = ({**anchor, name: anchor[name] + step} for step in (1, 2))
            if other := next((sizes for sizes in others if not self._runs_at(sizes)), None):
                by_node.setdefault(self._failure_at(other).step, []).append((name, other))
        for entries in by_node.values():
            other = entries[0][1]
            failure = self._failure_at(other)
            fixed = {name: anchor[name] for name, _ in entries}
            inputs = list(dict.fromkeys(self._signature.free[name][0] for name in fixed))
            lead = f"input {some(inputs)} is declared dynamic but runs only{at_sizes(fixed)}; it fails{at_sizes(other)}"
            if self._influence.may_fail_on_contents(failure.step) and not self._is_valid(
                self._maker.make(other)
            ):
                lead = f"made-up inputs run only{at_sizes(fixed)}, maybe for their contents; they fail{at_sizes(other)}"
                self.findings.append(
                    failure_finding(failure, "warning", "needs-inputs", lead, _REAL_INPUTS)
                )
                continue
            fix = (
                "compute this node's sizes from the input's shape instead of a constant, and export again; "
                "or declare the size as fixed"
            )
            self.findings.append(
                failure_finding(
                    failure,
                    "error",
                    "frozen-size",
                    lead,
                    fix,
                    sizes=other,
                    frozen=fixed,
                    inputs=inputs,
                )
            )

    def _restricted(self, refused: Sizes, working: list[Sizes]) -> Finding:
        lead = f"the model runs only at some sizes: it ran{at_sizes(working[0])} but fails{at_sizes(refused)}"
        fix = "if that is intended, name the sizes to check (--dim name=size,size); if not, pad or crop in the model"
        return failure_finding(
            self._failure_at(refused), "warning", "restricted-size", lead, fix, sizes=refused
        )

    def _nothing_ran(self, first: Sizes) -> Finding:
        failures = [outcome for outcome in self._outcomes.values() if isinstance(outcome, Failure)]
        order = {step: index for index, step in enumerate(self._program.steps.values())}
        # The trial that got furthest has passed the nodes that were only fussy about sizes.
        failure = max(
            failures, key=lambda failure: order.get(failure.step, -1) if failure.step else -1
        )
        sizes = next(
            dict(zip(self._signature.free, k, strict=True))
            for k, f in self._outcomes.items()
            if f is failure
        )
        alike = {other.message for other in failures if other.step is failure.step}
        by_size = len(alike) > 1 or (
            first and re.search("mismatch|shape", failure.message, re.IGNORECASE)
        )
        by_rank = None in self._signature.shapes.values()
        innocent = by_size or by_rank or self._influence.may_fail_on_contents(failure.step)
        unsupported = _UNSUPPORTED.search(failure.message) and len(alike) == 1 and not by_rank
        if unsupported or not innocent or self._is_valid(self._maker.make(sizes)):
            return run_failed(failure, sizes)
        wants = "; ".join(
            f"{name}: {info}" for name, info in list(self._signature.inputs.items())[:8]
        )
        lead = f"no made-up inputs ran, so nothing was observed. The model takes {wants}. It fails{at_sizes(sizes)}"
        return failure_finding(failure, "warning", "needs-inputs", lead, _REAL_INPUTS, sizes=sizes)


def run_failed(failure: Failure, sizes: Sizes) -> Finding:
    """The error for a model that loads and then fails."""
    op = "" if failure.step is None else f" in {failure.step.proto.op_type}"
    fix = "correct the node or its inputs; if onnxruntime lacks this form of the op, replace it"
    if failure.step is not None and failure.step.proto.op_type == "GridSample":
        fix += " (`gridwarp lower` does that)"
    lead = f"onnxruntime loads the model but fails{op}{at_sizes(sizes)}"
    return failure_finding(failure, "error", "run-failed", lead, fix, sizes=sizes)
