"""Runs the parts in turn, each within its share of the time, and writes results as they come."""

from __future__ import annotations

import argparse
import importlib.metadata
import sys
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from fnmatch import fnmatch
from functools import partial
from typing import NamedTuple, TextIO

import torch

from scripts.benchmarks.gpu import odd, speed
from scripts.benchmarks.gpu.tests import run_tests
from scripts.benchmarks.gpu.worker import Failed, Worker
from scripts.benchmarks.sampler.measure import Record
from scripts.benchmarks.sampler.workloads import rows

TESTS_SHARE = 5
STEP_SHARE = 1 / 8  # of the whole run. A step that takes longer counts as hung.
SHORTEST_SECONDS = 3  # with less time left, no step is begun

Write = Callable[[str], None]


class Part(NamedTuple):
    name: str
    share: int  # of the time. What one part leaves goes to those after it.
    steps: dict[str, Callable[[], Record]]
    heading: str
    format: Callable[[Record], str]
    summary: Callable[[Sequence[Record]], Iterable[str]]


def parts(device: str) -> list[Part]:
    def table(peers: dict[str, str]) -> tuple[str, Callable[[Record], str]]:
        return speed.heading(peers), partial(speed.line, peers)

    judged = *table(speed.ROW_PEERS), partial(speed.summary, rows_wanted=len(rows("cuda")))
    return [
        Part("rows", 4, speed.row_steps(device), *judged),
        Part("patch", 3, speed.row_steps(device, patched=True), *judged),
        Part("models", 3, speed.model_steps(device), *table(speed.MODEL_PEERS), speed.summary),
        Part("nan", 4, odd.steps(device), odd.HEADING, odd.lines, odd.summary),
        Part("drawn", 2, speed.row_steps(device, seed=0), *judged),
    ]


def run(args: argparse.Namespace, start: float) -> int:
    """Returns the exit status. `start` is when the command began, by `time.monotonic`."""
    if args.rehearse == torch.cuda.is_available():
        return _refuse(
            "the emulator cannot run beside a GPU"
            if args.rehearse
            else "needs a GPU, and torch sees none"
        )
    with_tests = _is_chosen("tests", "", args.only)
    chosen = [
        part._replace(steps=steps)
        for part in parts("cpu" if args.rehearse else "cuda")
        if (steps := {k: v for k, v in part.steps.items() if _is_chosen(part.name, k, args.only)})
    ]
    if not (with_tests or chosen):
        return _refuse(f"no step matches {args.only}; see --help")
    try:
        args.output.parent.mkdir(parents=True, exist_ok=True)
        file = args.output.open("a", encoding="utf-8")
    except OSError as error:
        return _refuse(f"--output must be a file to append to: {error}")

    shares = [TESTS_SHARE] * with_tests + [part.share for part in chosen]
    deadlines = _deadlines(shares, start + args.seconds)
    write, summary, sound = partial(_write, file), [], True
    with file:
        write(f"# {time.strftime('%Y-%m-%d %H:%M')}, {_machine(args.rehearse)}")
        if with_tests:
            write("\n## tests")
            sound, counts = run_tests(write, next(deadlines) - time.monotonic(), args.rehearse)
            summary.append(f"tests: {counts}")
        worker = Worker(emulated=args.rehearse)
        try:
            for part in chosen:
                write(f"\n## {part.name}\n{part.heading}")
                records = _run_part(part, worker, next(deadlines), args.seconds * STEP_SHARE, write)
                lines = list(part.summary(records))
                if missing := len(part.steps) - len(records):
                    lines.append(f"{missing} of {len(part.steps)} steps FAILED or were not run")
                    sound = False
                write("\n".join(lines))
                summary += [f"{part.name}: {line}" for line in lines]
        finally:
            worker.stop()
        write(f"\n## summary, after {time.monotonic() - start:.0f} s: {_machine(args.rehearse)}")
        write("\n".join(summary) + "\n")
    print(f"Wrote {args.output}")
    return int(not sound)


def _run_part(
    part: Part, worker: Worker, deadline: float, step_seconds: float, write: Write
) -> list[Record]:
    records = []
    for name, step in part.steps.items():
        left = deadline - time.monotonic()
        if left < SHORTEST_SECONDS:
            write(f"{name}: not run, for lack of time")
            continue
        try:
            records.append(worker.run(step, min(left, step_seconds)))
        except Failed as failure:
            write(f"{name}: FAILED: {failure}")
        else:
            write(part.format(records[-1]))
    return records


def _deadlines(shares: Sequence[int], end: float) -> Iterator[float]:
    """Each part's, worked out when it begins."""
    for position, share in enumerate(shares):
        now = time.monotonic()
        yield now + (end - now) * share / sum(shares[position:])


def _is_chosen(part: str, step: str, patterns: Sequence[str]) -> bool:
    return any(each == part or fnmatch(f"{part}/{step}", each) for each in patterns)


def _machine(emulated: bool) -> str:
    triton = next((x.version for x in importlib.metadata.distributions(name="triton")), "missing")
    versions = f"torch {torch.__version__}, Triton {triton}"
    if emulated:
        return f"A REHEARSAL, in which no time or value is a GPU's, {versions}"
    return f"{torch.cuda.get_device_name()}, {versions}, cuDNN {torch.backends.cudnn.version()}"


def _write(file: TextIO, text: str) -> None:
    for stream in (file, sys.stdout):
        print(text, file=stream, flush=True)


def _refuse(reason: str) -> int:
    print(f"scripts/gpu: {reason}", file=sys.stderr)
    return 2
