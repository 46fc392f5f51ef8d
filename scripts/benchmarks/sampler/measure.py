"""From a workload to one line of results."""

from __future__ import annotations

import math
import statistics
from collections.abc import Collection, Mapping, Sequence
from contextlib import nullcontext
from dataclasses import dataclass
from functools import cache
from typing import Any

import torch

import torch_ext
from scripts.benchmarks.sampler.contenders import OURS, STOCK, make_calls
from scripts.benchmarks.sampler.memory import peak_bytes
from scripts.benchmarks.sampler.timing import Call, copy_bandwidth, interleave, ratio
from scripts.benchmarks.sampler.verify import verify
from scripts.benchmarks.sampler.workloads import Workload, make_tensors, touched_share
from torch_ext.dispatch.choice import backend_for

Record = dict[str, Any]


@dataclass(frozen=True)
class Settings:
    device: str
    peers: Collection[str]
    seconds: float
    memory: bool
    seeds: Sequence[int] = ()  # of the sizes to draw


def require_kernels(device: str) -> None:
    """Raises if torch's sampler stands in for our kernels, as it does after a failed proof."""
    if backend_for(torch.device(device), None).variant() == "torch":
        raise RuntimeError(f"gridwarp has fallen back to torch's sampler on {device}")


def compare(calls: Mapping[str, Call], settings: Settings) -> Record:
    """Each contender's median time, and that time as a multiple of ours."""
    samples = interleave(calls, settings.device, settings.seconds)
    require_kernels(settings.device)  # only now has every kernel had its proof
    seconds = {name: statistics.median(times) for name, times in samples.items()}
    ratios = {name: ratio(times, samples[OURS]) for name, times in samples.items() if name != OURS}
    record: Record = {"rounds": len(samples[OURS]), "seconds": seconds, "ratios": ratios}
    if stock := [name for name in STOCK if name in calls]:
        record["speedup"] = ratios[min(stock, key=seconds.get)]
    if settings.memory:
        record["peak_bytes"] = {
            name: peak_bytes(call, settings.device) for name, call in calls.items()
        }
    return record


def against_peers(workload: Workload, pass_: str, settings: Settings) -> Record:
    """Ours beside the peers, and beside the time that the memory traffic alone would take."""
    with torch_ext.patch() if workload.patched else nullcontext():
        calls, sizes = prepare(workload, pass_, settings.peers, settings.device)
        record = compare(calls, settings)
    bandwidth = _bandwidth(settings.device, torch.get_num_threads())
    record["copy_bandwidth"] = bandwidth
    record["floor_seconds"] = _traffic(workload, pass_, sizes, settings.device) / bandwidth
    if settings.memory:
        results = {"both": sum(sizes.values()), "backward": sizes["input"] + sizes["grid"]}
        scratch = record["peak_bytes"][OURS] - results.get(pass_, sizes["output"])
        record["scratch_share"] = max(scratch, 0) / (sizes["input"] + sizes["output"])
    return record


def at_drawn_sizes(workload: Workload, pass_: str, settings: Settings) -> Record:
    """`against_peers` at each seed's sizes. Every figure is the geometric mean over those."""
    workloads = [workload.drawn(seed) for seed in settings.seeds] or [workload]
    records = [against_peers(each, pass_, settings) for each in workloads]
    draws = [
        {"shape": each.shape, "points": each.points, "speedup": record.get("speedup")}
        for each, record in zip(workloads, records, strict=True)
    ]
    return {**mean_of(records), "draws": draws}


def mean_of(values: Sequence[Any]) -> Any:
    if isinstance(values[0], dict):
        shared = [key for key in values[0] if all(key in each for each in values)]
        return {key: mean_of([each[key] for each in values]) for key in shared}
    return statistics.geometric_mean(values) if min(values) > 0 else statistics.fmean(values)


def against_tenfold_points(workload: Workload, pass_: str, settings: Settings) -> Record:
    """Ours beside itself on ten times the points."""
    *leading, last = workload.points
    tenfold = workload.variant("x10", points=(*leading, 10 * last))
    calls = {
        name: prepare(each, pass_, (), settings.device)[0][OURS]
        for name, each in {OURS: workload, "10x points": tenfold}.items()
    }
    return compare(calls, settings)


def prepare(
    workload: Workload, pass_: str, peers: Collection[str], device: str
) -> tuple[dict[str, Call], dict[str, int]]:
    """The verified calls, and the bytes in the input, the grid and the output."""
    image, grid = make_tensors(workload, device)
    upstream = torch.randn(workload.output_shape, device=device, dtype=workload.dtype)
    if workload.channels_last:
        upstream = upstream.movedim(1, -1).contiguous().movedim(-1, 1)
    tensors = image, grid, upstream
    calls = make_calls(workload, pass_, peers, tensors)
    verify(calls, workload, pass_, tensors)
    return calls, {"input": image.nbytes, "grid": grid.nbytes, "output": upstream.nbytes}


def _traffic(workload: Workload, pass_: str, sizes: dict[str, int], device: str) -> int:
    """The bytes that must be read or written once."""
    touched = math.ceil(touched_share(workload, device) * sizes["input"])
    forward = touched + sizes["grid"] + sizes["output"]
    backward = forward + sizes["input"] + sizes["grid"]
    return {"both": forward + backward, "backward": backward}.get(pass_, forward)


@cache
def _bandwidth(device: str, threads: int) -> float:
    return copy_bandwidth(device)
