"""Calls beside linear float32, each against the nearest call that is known to be quick.

A row's ratio is that call's time over its own, so 0.8 means a quarter more time.
"""

from __future__ import annotations

import random
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import torch

import torch_ext
from scripts.benchmarks.sampler.contenders import OURS, make_pass, our_sampler
from scripts.benchmarks.sampler.measure import Record, Settings, compare, mean_of, prepare
from scripts.benchmarks.sampler.resampling import opencv, require_agreement, turn
from scripts.benchmarks.sampler.timing import Call
from scripts.benchmarks.sampler.weighted import attention
from scripts.benchmarks.sampler.workloads import Workload, make_tensors, rows

Calls = dict[str, Call]
PHOTOGRAPH = Workload("photograph", (1, 3, 421, 563))


@dataclass(frozen=True)
class Pair:
    name: str
    build: Callable[[int, str], Calls]  # of a seed and a pass; the results have been compared
    has_backward: bool = True


def against_neighbour(pair: Pair, pass_: str, settings: Settings) -> Record | None:
    if pass_ != "forward" and not pair.has_backward:
        return None
    with torch_ext.patch():  # it routes only the rows that call F.grid_sample
        return mean_of([compare(pair.build(x, pass_), settings) for x in settings.seeds or [0]])


def _ours(workload: Workload, pass_: str) -> Call:
    return prepare(workload, pass_, (), "cpu")[0][OURS]


def _drawn(workload: Workload, seed: int) -> Workload:
    """With the batch and the channels as they are, since some rows are about those."""
    drawn = workload.drawn(seed)
    return replace(drawn, shape=(*workload.shape[:2], *drawn.size))


def _patched(workload: Workload, seed: int, pass_: str) -> Calls:
    drawn = _drawn(workload, seed)
    return {OURS: _ours(replace(drawn, patched=True), pass_), "direct": _ours(drawn, pass_)}


def _halves(workload: Workload, seed: int, pass_: str) -> Calls:
    """float32 gets the same numbers, since a grid of halves is far from smooth."""
    drawn = _drawn(workload, seed)
    image, grid = (x.float() for x in make_tensors(drawn, "cpu"))
    sample = our_sampler(drawn)
    wide = make_pass(sample, pass_, image, grid, torch.randn_like(sample(image, grid)))
    return {OURS: _ours(drawn, pass_), "float32": wide}


def _against_torch(workload: Workload, seed: int, pass_: str) -> Calls:
    return prepare(replace(_drawn(workload, seed), patched=True), pass_, ("torch",), "cpu")[0]


def _photograph(mode: str, in_planes: bool, seed: int, _: str) -> Calls:
    size = PHOTOGRAPH.drawn(seed).size
    matrix = turn(size, size, random.Random(seed).uniform(-30, 30))[:2]
    calls = opencv(size, size, torch.uint8, matrix, mode)
    require_agreement(mode, calls, 0.05 if mode == "nearest" else 1e-3)
    if not in_planes:
        return calls
    photo = torch.randint(256, (1, *size, 3), dtype=torch.uint8).permute(0, 3, 1, 2)
    layouts = {OURS: photo.contiguous(), "channels-last": photo}
    calls = {
        name: partial(torch_ext.resample, x, matrix, size, mode) for name, x in layouts.items()
    }
    require_agreement(mode, calls, 1e-3)
    return calls


def _with_gradients(form: Callable[..., torch.Tensor], pass_: str, *tensors: torch.Tensor) -> Call:
    if pass_ == "forward":
        return partial(form, *tensors)
    upstream, leaves = torch.randn_like(form(*tensors)), [x.requires_grad_() for x in tensors]
    return lambda: torch.autograd.grad(form(*leaves), leaves, upstream)


def _heads(queries: int | None, seed: int, pass_: str) -> Calls:
    size = Workload("", (1, 1, 72, 80)).drawn(seed).size

    def of(channels: int) -> Call:
        inputs, forms = attention(size, channels, queries, bool(queries), "cpu")
        require_agreement("attention", {k: partial(f, *inputs.values()) for k, f in forms.items()})
        return _with_gradients(forms[OURS], pass_, *inputs.values())

    return {OURS: of(27), "32 channels": of(32)}


def _weighted(channels_last: bool, seed: int, pass_: str) -> Calls:
    def form(image: torch.Tensor, grid: torch.Tensor, weights: torch.Tensor) -> torch.Tensor:
        return torch_ext.grid_sample(image, grid, weights=weights)

    def of(channels: int) -> Call:
        nominal = Workload("", (2, channels, 96, 96), "random", (2000, 9), channels_last)
        sizes = replace(nominal, shape=(2, 1, 96, 96)).drawn(seed)
        drawn = replace(nominal, shape=(2, channels, *sizes.size), points=sizes.points)
        image, grid = make_tensors(drawn, "cpu")
        weights = torch.rand(grid.shape[:-1])
        plain = (torch.grid_sampler_2d(image, grid, 0, 0, False) * weights[:, None]).sum(-1)
        calls = {OURS: partial(form, image, grid, weights), "torch": lambda: plain}
        require_agreement("weights", calls)
        return _with_gradients(form, pass_, image, grid, weights)

    return {OURS: of(27), "32 channels": of(32)}


def _fills(workload: Workload, seed: int, pass_: str) -> Calls:
    image, grid = make_tensors(_drawn(workload, seed), "cpu")
    fills = torch.rand(image.shape[1], 1, 1)
    upstream = torch.randn_like(torch_ext.grid_sample(image, grid))

    def sampler(fill: Any) -> Callable[..., torch.Tensor]:
        return partial(torch_ext.grid_sample, padding_mode="constant", fill=fill)

    forms = {
        OURS: sampler(fills.flatten().tolist()),
        "torch": lambda image, grid: (
            torch.grid_sampler_2d(image - fills, grid, 0, 0, False) + fills
        ),
        "one fill": sampler(0.5),
    }
    calls = {name: make_pass(form, pass_, image, grid, upstream) for name, form in forms.items()}
    require_agreement("fills", {OURS: calls[OURS], "torch": calls.pop("torch")}, 0.05)
    return calls


def pairs() -> Iterator[Pair]:
    nine = rows("cpu")
    for name, row in nine.items():
        if not row.channels_last:  # the patch must return planes, and the direct call need not
            yield Pair(f"patch-{name}", partial(_patched, row))
    for planes, size in (
        (1, (224, 224)),
        (1, (720, 1280)),
        (2, (480, 640)),
        (3, (720, 1280)),
        (4, (256, 256)),
    ):
        nearest = Workload("nearest", (1, planes, *size), mode="nearest")
        yield Pair(f"nearest-{planes}x{size[0]}", partial(_against_torch, nearest), False)
    for mode in ("nearest", "bilinear"):
        yield Pair(f"bytes-{mode}", partial(_photograph, mode, False), False)
        yield Pair(f"bytes-{mode}-planes", partial(_photograph, mode, True), False)
    single = Workload("single", (1, 48, 120, 160))
    for row in (nine["frame"], nine["feat"], nine["vxm"], single):
        for layout in (row, row.variant("cl", channels_last=True))[: 1 + (row.shape[1] > 1)]:
            for kind in ("float16", "bfloat16"):
                build = partial(_halves, replace(layout, dtype=getattr(torch, kind)))
                yield Pair(f"{kind}-{layout.name}", build)
    yield Pair("odd-encoder", partial(_heads, None))
    yield Pair("odd-decoder", partial(_heads, 300))
    yield Pair("odd-weights", partial(_weighted, False))
    yield Pair("odd-weights-cl", partial(_weighted, True))
    for name in ("frame", "feat", "feat-cl"):
        yield Pair(f"fills-{name}", partial(_fills, nine[name]))


def against_one_thread(workload: Workload, pass_: str, settings: Settings) -> Record:
    """Two threads against one, beside the same for a copy of as many bytes into a new tensor."""

    def on(threads: int, call: Call) -> Call:
        def run() -> None:
            torch.set_num_threads(threads)
            call()

        return run

    def at(seed: int) -> Record:
        calls, sizes = prepare(workload.drawn(seed), pass_, (), "cpu")
        copy = torch.ones(sum(sizes.values()) // 8).clone
        record = compare({OURS: on(2, calls[OURS]), "one thread": on(1, calls[OURS])}, settings)
        copies = compare({OURS: on(2, copy), "a copy's gain": on(1, copy)}, settings)
        return record | {"ratios": record["ratios"] | copies["ratios"]}

    threads = torch.get_num_threads()
    try:
        return mean_of([at(seed) for seed in settings.seeds or [0]])
    finally:
        torch.set_num_threads(threads)
