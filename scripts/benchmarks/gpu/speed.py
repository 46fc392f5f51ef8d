"""The timed steps, which are those of `scripts/bench`, and how they stand to the targets."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import partial

from scripts.benchmarks.sampler import weighted
from scripts.benchmarks.sampler.contenders import OURS
from scripts.benchmarks.sampler.measure import Record, Settings, against_peers
from scripts.benchmarks.sampler.report import PASS_NAMES, mean_speedup
from scripts.benchmarks.sampler.workloads import Workload, rows

Steps = dict[str, Callable[[], Record]]

PASSES = ("forward", "both")
SECONDS = 0.3  # per step, which is hundreds of calls on a GPU
MEAN_TARGET, LEAST_TARGET = 2, 1
SMALL_MODELS = (
    weighted.Model("decoder", partial(weighted.attention, (9, 7), 8, 5, True)),
    weighted.Model("raft", partial(weighted.raft, (16, 16), 1, lookups=1)),
)

ROW_PEERS = {"aten": "ATen", "torch": "cuDNN"}
MODEL_PEERS = {"torch": "torch"}


def row_steps(device: str, *, patched: bool = False, seed: int | None = None) -> Steps:
    steps = {}
    for name, row in rows("cuda").items():
        row = row if seed is None else row.drawn(seed)
        row = replace(row if device == "cuda" else _small(row), patched=patched)
        peers = ("aten", "torch") if row.rank == 2 else ("aten",)  # cuDNN has no volumes
        for pass_ in PASSES:
            steps[f"{name} {pass_}"] = partial(_time, against_peers, row, pass_, device, peers)
    return steps


def model_steps(device: str) -> Steps:
    models = (*weighted.ATTENTIONS, *weighted.CORRELATIONS) if device == "cuda" else SMALL_MODELS
    measure = partial(_time, weighted.against_plain_torch)
    return {f"{x.name} {y}": partial(measure, x, y, device, ()) for x in models for y in PASSES}


def _small(row: Workload) -> Workload:
    batch, channels, *sizes = row.shape
    shape = min(batch, 2), min(channels, 8), *(5 + size % 3 for size in sizes)
    return replace(row, shape=shape, points=tuple(min(each, 4) for each in row.points))


def _time(
    measure: Callable[..., Record],
    case: Workload | weighted.Model,
    pass_: str,
    device: str,
    peers: Sequence[str],
) -> Record:
    settings = Settings(device, peers, SECONDS if device == "cuda" else 0, memory=False)
    record = {"name": case.name, "pass": pass_, **measure(case, pass_, settings)}
    return record | ({"shape": case.shape} if isinstance(case, Workload) else {})


def heading(peers: dict[str, str]) -> str:
    times = "".join(f"{name + ' ms':>11}" for name in ("our", *peers.values()))
    return f"{'':24}{times}  speedup over the faster (quartiles)"


def line(peers: dict[str, str], record: Record) -> str:
    seconds, speedup = record["seconds"], record["speedup"]
    times = [f"{seconds[x] * 1e3:11.4f}" if x in seconds else f"{'-':>11}" for x in (OURS, *peers)]
    cells = [f"{speedup['median']:5.2f}× ({speedup['low']:.2f}–{speedup['high']:.2f})"]
    if "shape" in record:
        cells.append(f"floor {record['floor_seconds'] / seconds[OURS]:4.0%}")
        cells.append("×".join(map(str, record["shape"])))
    if speedup["median"] < LEAST_TARGET:
        cells.append("SLOWER")
    return f"{record['name'] + ' ' + record['pass']:24}{''.join(times)}  {'  '.join(cells)}"


def summary(records: Sequence[Record], rows_wanted: int | None = None) -> Iterator[str]:
    """With `rows_wanted`, each pass gets a verdict on the targets, which needs all those rows."""
    for pass_ in PASSES:
        if not (chosen := [each for each in records if each["pass"] == pass_]):
            continue
        worst = min(chosen, key=lambda each: each["speedup"]["median"])
        mean, least = mean_speedup(chosen), worst["speedup"]["median"]
        text = (
            f"{PASS_NAMES[pass_]}: geometric mean {mean:.2f}× over {len(chosen)}, "
            f"least {least:.2f}× on {worst['name']}"
        )
        if rows_wanted is not None:
            verdict = "MET" if mean >= MEAN_TARGET and least >= LEAST_TARGET else "MISSED"
            if len(chosen) < rows_wanted:
                verdict = "UNKNOWN, since rows are missing"
            text += f". Target of {MEAN_TARGET}× and none under {LEAST_TARGET}×: {verdict}"
        yield text
