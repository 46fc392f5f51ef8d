"""Run the chosen measurements, print them as they come, and write the data file and the chart."""

from __future__ import annotations

import argparse
import importlib.util
import itertools
import json
import sys
from collections.abc import Iterator
from fnmatch import fnmatch
from pathlib import Path

import torch

from scripts.benchmarks.export.library import Deployment
from scripts.benchmarks.sampler.measure import Record, Settings
from scripts.benchmarks.sampler.report import describe_machine, format_record, summarize
from scripts.benchmarks.sampler.suites import Suite, suites
from scripts.benchmarks.sampler.training import Training
from scripts.benchmarks.sampler.verify import WrongResult
from scripts.benchmarks.sampler.workloads import Workload


def run(args: argparse.Namespace) -> int:
    """Returns the exit status: 1 if some row could not be timed, 2 if nothing could be."""
    if args.device == "cuda" and not torch.cuda.is_available():
        print("bench: --device cuda needs a GPU, and torch sees none", file=sys.stderr)
        return 2
    chosen = {
        name: (suite, cases)
        for name, suite in suites(args.device).items()
        if name in args.suite or "all" in args.suite
        if (cases := [case for case in suite.cases if _matches(case.name, args.rows)])
    }
    if not chosen:
        print(f"bench: no row of {args.suite} matches {args.rows}; see --list", file=sys.stderr)
        return 2
    if args.list:
        for name, (_, cases) in chosen.items():
            print(f"{name}:", *(case.name for case in cases))
        return 0

    try:  # now, and not after minutes of timing
        args.output.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        print(f"bench: --output must be a folder: {error}", file=sys.stderr)
        return 2

    path = args.output / f"{'-'.join(filter(None, ['bench', args.device, args.isa]))}.json"
    machine = describe_machine(args.device)
    print(", ".join(f"{key} {value}" for key, value in machine.items()))
    print("Our time; the memory floor as a share of it; each peer's time over ours (quartiles).")
    all_threads = torch.get_num_threads()
    thread_counts = args.threads or ([1, 0] if args.device == "cpu" else [0])
    records: list[Record] = []
    for threads in dict.fromkeys(count or all_threads for count in thread_counts):
        torch.set_num_threads(threads)
        for name, (suite, cases) in chosen.items():
            print(f"\n{name}, {threads} thread{'s' * (threads > 1)}")
            first = len(records)
            for record in _measure(suite, cases, args):  # a run that is cut short keeps its rows
                records.append({"suite": name, "threads": threads, **record})
                data = {"machine": machine, "records": records}
                path.write_text(json.dumps(data, indent=1) + "\n")
            print(*summarize(records[first:]), sep="\n")

    print(f"\nWrote {path}")
    _draw(path)
    return int(any("error" in record for record in records))


def _matches(name: str, patterns: list[str]) -> bool:
    return any(fnmatch(name, pattern) for pattern in patterns)


def _measure(
    suite: Suite, cases: list[Workload | Training | Deployment], args: argparse.Namespace
) -> Iterator[Record]:
    default_peers = ("torch", "aten") if args.device == "cuda" else ("torch", "cv2")
    settings = Settings(
        device=args.device,
        peers=suite.peers or args.peers or default_peers,
        seconds=suite.seconds if args.seconds is None else args.seconds,
        memory=suite.memory or args.memory,
        seeds=range(args.seed, args.seed + args.draws),
    )
    for case, pass_ in itertools.product(cases, args.passes or suite.passes):
        record: Record = {"name": case.name, "pass": pass_}
        try:
            if (measured := suite.measure(case, pass_, settings)) is None:
                continue
            record |= measured
            print(format_record(record), flush=True)
        except WrongResult as error:
            record["error"] = str(error)
            print(f"WRONG, so not timed: {error}", flush=True)
        except (ModuleNotFoundError, RuntimeError) as error:  # no peer, no memory, or no kernels
            record["error"] = str(error)
            print(f"{case.name} was not timed: {error}", flush=True)
        yield record


def _draw(path: Path) -> None:
    if importlib.util.find_spec("matplotlib") is None:  # a GPU machine's own Python may lack it
        print(f"With matplotlib, `python -m {__package__}.chart {path}` draws the chart.")
        return
    from scripts.benchmarks.sampler.chart import draw

    if chart := draw(path):
        print(f"Wrote {chart}")
