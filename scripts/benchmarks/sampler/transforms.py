"""torchvision's geometric transforms on uint8 photographs, with and without `patch()`."""

from __future__ import annotations

import random
from dataclasses import dataclass
from functools import partial

import torch

import torch_ext
from scripts.benchmarks.sampler.contenders import OURS
from scripts.benchmarks.sampler.measure import Record, Settings, compare, mean_of
from scripts.benchmarks.sampler.verify import WrongResult

SIZE = (375, 500)
CALLS = 8  # per round, so that entering the patch does not count


@dataclass(frozen=True)
class Photograph:
    function: str
    mode: str
    layout: str

    @property
    def name(self) -> str:
        return f"{self.function}-{self.mode}-{self.layout}"


def against_torchvision(case: Photograph, pass_: str, settings: Settings) -> Record:
    return mean_of([_at_size(case, seed, settings) for seed in settings.seeds or [None]])


def _at_size(case: Photograph, seed: int | None, settings: Settings) -> Record:
    """Through the random classes, with their default fill of 0."""
    from torchvision.transforms import InterpolationMode, v2

    lot = random.Random(seed)
    height, width = (n if seed is None else lot.randint(n - n // 3, n + n // 3) for n in SIZE)
    image = torch.randint(256, (height, width, 3), dtype=torch.uint8).permute(2, 0, 1)
    image = image.contiguous() if case.layout == "planes" else image
    transform = {
        "affine": partial(v2.RandomAffine, 30, (0.1, 0.1), (0.8, 1.2), 10),
        "rotate": partial(v2.RandomRotation, 30),
        "perspective": partial(v2.RandomPerspective, p=1),
    }[case.function](interpolation=InterpolationMode(case.mode))

    def theirs() -> list[torch.Tensor]:
        torch.default_generator.manual_seed(seed or 0)
        return [transform(image) for _ in range(CALLS)]

    def ours() -> list[torch.Tensor]:
        with torch_ext.patch():
            return theirs()

    errors = (torch.stack(ours()).int() - torch.stack(theirs())).abs()
    if (errors > 1).float().mean() > (1e-3 if case.mode == "nearest" else 0):
        raise WrongResult(f"{case.name}: the patch changed the pixels")
    return compare({OURS: ours, "torch": theirs}, settings)


PHOTOGRAPHS = [
    Photograph(function, mode, layout)
    for function in ("affine", "rotate", "perspective")
    for mode in ("nearest", "bilinear")
    for layout in ("planes", "cl")
]
