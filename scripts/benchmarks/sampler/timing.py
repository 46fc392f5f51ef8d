"""Interleaved timing: contenders take turns, so a drift in the machine's speed hits them alike."""

from __future__ import annotations

import statistics
import time
from collections.abc import Callable, Mapping, Sequence

import torch

Call = Callable[[], object]

MIN_ROUNDS = 5
MIN_SAMPLE_SECONDS = 2e-3  # quicker calls are repeated, to stand clear of the clock's own cost


def interleave(calls: Mapping[str, Call], device: str, seconds: float) -> dict[str, list[float]]:
    """Seconds per call, one for each contender in each round, over about `seconds`."""
    repeats = {}
    for name, call in calls.items():
        call()  # compiles, plans and fills caches
        repeats[name] = 1
        while _time(call, repeats[name], device) * repeats[name] < MIN_SAMPLE_SECONDS:
            repeats[name] *= 4

    names = list(calls)
    samples: dict[str, list[float]] = {name: [] for name in names}
    deadline, rounds = time.perf_counter() + seconds, 0
    while rounds < MIN_ROUNDS or time.perf_counter() < deadline:
        for name in names if rounds % 2 else reversed(names):
            samples[name].append(_time(calls[name], repeats[name], device))
        rounds += 1
    return samples


def ratio(numerators: Sequence[float], denominators: Sequence[float]) -> dict[str, float]:
    """The median and the quartiles of the ratios within each round."""
    ratios = [top / bottom for top, bottom in zip(numerators, denominators, strict=True)]
    low, median, high = statistics.quantiles(ratios, n=4, method="inclusive")
    return {"median": median, "low": low, "high": high}


def copy_bandwidth(device: str) -> float:
    """Bytes read plus bytes written per second, in a copy that no cache holds."""
    source = torch.ones(2**28 if device == "cuda" else 2**25, device=device)
    target = torch.empty_like(source)
    samples = interleave({"copy": lambda: target.copy_(source)}, device, seconds=0.2)
    return 2 * source.nbytes / statistics.median(samples["copy"])


def _time(call: Call, repeats: int, device: str) -> float:
    if device == "cuda":
        first, last = (torch.cuda.Event(enable_timing=True) for _ in range(2))
        torch.cuda.synchronize()  # earlier work would hide the time to launch
        first.record()
        for _ in range(repeats):
            call()
        last.record()
        last.synchronize()
        return first.elapsed_time(last) / 1000 / repeats
    start = time.perf_counter()
    for _ in range(repeats):
        call()
    return (time.perf_counter() - start) / repeats
