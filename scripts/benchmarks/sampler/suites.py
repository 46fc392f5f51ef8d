"""The groups of measurements that `--suite` selects."""

from __future__ import annotations

import itertools
import math
import random
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import torch

from scripts.benchmarks.export.library import deployments, with_and_without_library
from scripts.benchmarks.sampler.augmentation import AUGMENTATIONS, against_monai
from scripts.benchmarks.sampler.contenders import ATEN_MODES, ATEN_PADDINGS
from scripts.benchmarks.sampler.jobs import WHOLE_JOBS
from scripts.benchmarks.sampler.measure import (
    Record,
    Settings,
    against_peers,
    against_tenfold_points,
    at_drawn_sizes,
)
from scripts.benchmarks.sampler.ndimage import TRANSFORMS, against_scipy
from scripts.benchmarks.sampler.neighbours import against_neighbour, against_one_thread, pairs
from scripts.benchmarks.sampler.recipes import RECIPES, against_peer_at_drawn_sizes
from scripts.benchmarks.sampler.resampling import JOBS, against_other_libraries
from scripts.benchmarks.sampler.training import TRAININGS, with_and_without_patch
from scripts.benchmarks.sampler.transforms import PHOTOGRAPHS, against_torchvision
from scripts.benchmarks.sampler.weighted import ATTENTIONS, CORRELATIONS, against_plain_torch
from scripts.benchmarks.sampler.workloads import Workload, rows

SWEEP_CHANNELS = (1, 2, 3, 4, 5, 8, 12, 16, 17, 32, 64, 128, 256, 512)
SWEEP_SIZES = ((23, 37), (127, 131), (13, 29, 31))
SWEEP_POINTS_PER_PIXEL = (0.01, 0.25, 4)
SWEEP_MAX_OUTPUT = 2**24  # elements
PATCHED_CALLS = 400
PATCHED_MAX_WORK = 2**22  # taps times channels times points


@dataclass(frozen=True)
class Suite:
    cases: Sequence[Any]  # each with a `name`
    measure: Callable[[Any, str, Settings], Record | None] = against_peers  # None: no such pass
    passes: tuple[str, ...] = ("forward", "both")
    seconds: float = 1.5
    peers: tuple[str, ...] | None = None  # where it ignores the ones that were asked for
    memory: bool = False


def suites(device: str) -> dict[str, Suite]:
    nine = rows(device)
    tiny, digits = Workload("tiny", (1, 1, 4, 4)), Workload("digits", (64, 1, 28, 28))
    fused = [
        nine[name].variant(function.split("_")[0], function=function)
        for function in ("warp", "affine_sample")
        for name in ("frame", "feat", "vxm", "vecint")
    ]
    scattered = [nine["detr"], nine["triplane"]] + [
        nine[name].variant("random", pattern="random", points=points)
        for name, points in {"frame": (1, 200_000), "vxm": (1, 1, 200_000)}.items()
    ]
    return {
        "rows": Suite(list(nine.values()), at_drawn_sizes, seconds=0.5),
        "options": Suite(list(_options(nine, device)), seconds=0.5),
        "fused": Suite(fused, at_drawn_sizes, seconds=0.5, memory=True),
        "jobs": Suite(
            WHOLE_JOBS if device == "cpu" else [],
            against_other_libraries,
            passes=("forward",),
            memory=True,
        ),
        "neighbours": Suite(
            list(pairs()) if device == "cpu" else [], against_neighbour, seconds=0.3
        ),
        "threads": Suite(
            list(nine.values()) if device == "cpu" else [],
            against_one_thread,
            passes=("forward",),
            seconds=0.5,
        ),
        "overhead": Suite([tiny, digits], passes=("forward", "tracked", "both"), seconds=0.5),
        "scaling": Suite(scattered, against_tenfold_points, seconds=0.5),
        "memory": Suite(list(nine.values()), seconds=0, memory=True),
        "sweep": Suite(list(_sweep()), seconds=0.05),
        "patched": Suite(list(_drawn_under_patch()), seconds=0.04, peers=("torch",)),
        "deterministic": Suite(
            list(nine.values()), passes=("backward",), seconds=0.5, peers=("deterministic",)
        ),
        "training": Suite(TRAININGS, with_and_without_patch, passes=("both",), seconds=5),
        "attention": Suite(ATTENTIONS, against_plain_torch, memory=True),
        "correlation": Suite(CORRELATIONS, against_plain_torch, memory=True),
        "recipes": Suite(
            RECIPES if device == "cpu" else [], against_peer_at_drawn_sizes, seconds=1
        ),
        "augmentation": Suite(
            AUGMENTATIONS if device == "cpu" else [], against_monai, passes=("forward",), seconds=1
        ),
        "transforms": Suite(
            PHOTOGRAPHS if device == "cpu" else [],
            against_torchvision,
            passes=("forward",),
            seconds=0.3,
        ),
        "ndimage": Suite(
            TRANSFORMS if device == "cpu" else [], against_scipy, passes=("forward",), seconds=0.3
        ),
        "resample": Suite(
            JOBS if device == "cpu" else [], against_other_libraries, passes=("forward",)
        ),
        "onnxruntime": Suite(
            list(deployments()) if device == "cpu" else [],
            with_and_without_library,
            passes=("forward",),
            seconds=1,
        ),
    }


def _options(nine: dict[str, Workload], device: str) -> Iterator[Workload]:
    for name in ("frame", "feat", "vxm"):
        row = nine[name]
        yield row.variant("nearest", mode="nearest")
        if row.rank == 2:  # torch has no cubic in 3-D
            yield row.variant("cubic", mode="bicubic")
        yield row.variant("border", padding_mode="border")
        yield row.variant("reflection", padding_mode="reflection")
        yield row.variant("float64", dtype=torch.float64)
    # In half precision, torch's CPU kernel reads out of bounds on pictures as large as a frame.
    for name in ("frame" if device == "cuda" else "raft", "feat", "feat-cl", "vxm"):
        yield nine[name].variant("float16", dtype=torch.float16)
        yield nine[name].variant("bfloat16", dtype=torch.bfloat16)


def _sweep() -> Iterator[Workload]:
    for size, density, channels in itertools.product(
        SWEEP_SIZES, SWEEP_POINTS_PER_PIXEL, SWEEP_CHANNELS
    ):
        points = (*[1] * (len(size) - 1), math.ceil(density * math.prod(size)))
        name = f"{'x'.join(map(str, size))}-d{density}-c{channels}"
        workload = Workload(name, (2, channels, *size), "random", points)
        if math.prod(workload.output_shape) <= SWEEP_MAX_OUTPUT:
            yield workload
            if channels > 1:
                yield workload.variant("cl", channels_last=True)


def _drawn_under_patch() -> Iterator[Workload]:
    """Calls of every kind that torch computes rightly, so that `patch()` could leave them to it."""
    lot, count = random.Random(0), 0
    while count < PATCHED_CALLS:
        mode, rank = lot.choice(ATEN_MODES), lot.choice((2, 2, 2, 3))
        batch, channels = (
            lot.choice((1, 1, 2, 16)),
            lot.choice((1, 1, 2, 3, 3, 4, 5, 8, 17, 64, 256)),
        )
        size = tuple(
            round(lot.choice((16, 48, 128, 400)) ** (2 / rank) * lot.uniform(0.7, 1.3))
            for _ in range(rank)
        )
        density = lot.choice((0, 0, *SWEEP_POINTS_PER_PIXEL))  # 0 is a smooth warp
        points = (*[1] * (rank - 1), math.ceil(density * math.prod(size))) if density else ()
        last, dtype = channels > 1 and lot.random() < 0.4, lot.choice(("32", "32", "64"))
        padding = lot.choice(ATEN_PADDINGS)
        shape = (batch, channels, *size)
        name = f"{mode}-{padding}-f{dtype}-{'x'.join(map(str, shape))}{'-cl' * last}-d{density}"
        pattern = "random" if density else "smooth"
        workload = Workload(
            name,
            shape,
            pattern,
            points,
            last,
            getattr(torch, f"float{dtype}"),
            mode,
            padding,
            patched=True,
        )
        taps = {"nearest": 1, "bilinear": 2, "bicubic": 4}[mode] ** rank
        work = max(taps * math.prod(workload.output_shape), math.prod(shape))
        if (mode, rank) != ("bicubic", 3) and 2**13 < work <= PATCHED_MAX_WORK:
            count += 1
            yield workload
