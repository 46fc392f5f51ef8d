"""Random augmentation of a scan with labels, beside MONAI's transforms."""

from __future__ import annotations

import math
import random
from dataclasses import dataclass

import torch
import torch.nn.functional as F

from scripts.benchmarks.sampler.contenders import OURS
from scripts.benchmarks.sampler.measure import Record, Settings, compare, mean_of
from scripts.benchmarks.sampler.verify import WrongResult
from torch_ext.nn import RandomWarp

SIDE, CLASSES = 96, 14
DEGREES, ZOOM, SHIFT = 15, 0.15, 5


@dataclass(frozen=True)
class Augmentation:
    name: str
    elastic: bool


def against_monai(case: Augmentation, pass_: str, settings: Settings) -> Record:
    return mean_of([_at_size(case, seed, settings) for seed in settings.seeds or [None]])


def _at_size(case: Augmentation, seed: int | None, settings: Settings) -> Record:
    """The two draw different numbers, so only their results' shapes and classes are compared."""
    from monai.transforms import Rand3DElasticd, RandAffined

    lot, _ = random.Random(seed), torch.manual_seed(0)
    size = [SIDE if seed is None else lot.randint(SIDE - 16, SIDE + 16) for _ in range(3)]
    smooth = F.interpolate(torch.rand(1, 1, 6, 6, 6), size, mode="trilinear")[0]
    image, labels = smooth + torch.randn_like(smooth), (smooth * CLASSES).byte()
    ours = RandomWarp(
        rank=3, rotate=DEGREES, scale=(1 - ZOOM, 1 + ZOOM), shift=SHIFT, elastic=4 * case.elastic
    )
    options = {
        "keys": ("image", "labels"),
        "mode": ("bilinear", "nearest"),
        "prob": 1.0,
        "padding_mode": "zeros",
        "rotate_range": (math.radians(DEGREES),) * 3,
        "scale_range": (ZOOM,) * 3,
        "translate_range": (SHIFT,) * 3,
    }
    if case.elastic:
        theirs = Rand3DElasticd(sigma_range=(5, 7), magnitude_range=(50, 150), **options)
    else:
        theirs = RandAffined(spatial_size=size, cache_grid=True, **options)
    calls = {
        OURS: lambda: ours(image, labels),
        "monai": lambda: tuple(theirs({"image": image, "labels": labels}).values()),
    }
    for name, call in calls.items():
        moved, classes = call()
        if moved.shape != image.shape or not torch.isin(classes, torch.arange(CLASSES)).all():
            raise WrongResult(f"{case.name}: {name} gave another shape, or new classes")
    return compare(calls, settings)


AUGMENTATIONS = [Augmentation("random-affine", False), Augmentation("random-elastic", True)]
