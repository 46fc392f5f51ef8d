"""The kernel variants to compile, as calls on meta tensors, so that any size is free."""

import itertools
import math
import random
from collections.abc import Iterator
from typing import NamedTuple, get_args
from unittest import mock

import torch

from torch_ext.call.shapes import samples_of
from torch_ext.call.sources import SOURCES
from torch_ext.call.spec import Operand, Padding, Spec, describe
from torch_ext.dispatch import plans
from torch_ext.kernels import cuda

PASSES = ("pull", "backward", "slope", "push", "deterministic")


class Variant(NamedTuple):
    rank: int = 2
    mode: str = "linear"
    padding: Padding = "constant"
    source: str = "normalized"
    dtype: torch.dtype = torch.float32
    grid_dtype: torch.dtype = torch.float32
    channels: int = 3
    layout: str = "contiguous"  # or "channels-last", or "scattered": contiguous, with a point list
    fill: float = 0.0
    derivative: int = 0
    wide: bool = False  # whether offsets pass 2^31
    offset: int = 0  # of the image in its storage

    def __str__(self) -> str:
        changed = [
            f"{name}={value}".replace("torch.", "")
            for name, value in self._asdict().items()
            if value != self._field_defaults[name]
        ]
        return " ".join(changed) or "default"

    def run(self, name: str, size: int = 64, batch: int = 2) -> None:
        """Launches the kernels of one of the `PASSES`."""
        last = self.layout == "channels-last"
        spec = Spec(
            self.mode,
            (self.padding,) * self.rank,
            False,
            self.source,
            "xy",
            self.fill,
            (self.derivative, *[0] * (self.rank - 1)),
            last,
        )
        batch *= 2**31 // size**self.rank if self.wide else 1
        sizes = (size,) * self.rank
        points = (2**16 + size,) if self.layout == "scattered" else sizes
        count = self.offset + batch * self.channels * size**self.rank
        storage = torch.empty(count, dtype=self.dtype, device="meta")
        image = storage[self.offset :].view(batch, *sizes, self.channels)
        image = image.movedim(-1, 1) if last else image.movedim(-1, 1).contiguous()
        shape = (self.rank, self.rank + 1) if self.source == "affine" else (*points, self.rank)
        grid = torch.empty(batch, *shape, dtype=self.grid_dtype, device="meta")
        operands = Operand(*describe(image)), Operand(*describe(grid))
        samples = plans.allocator(samples_of(spec, *operands, points))()

        torch.use_deterministic_algorithms(name == "deterministic")
        with mock.patch.object(plans, "backend_for", return_value=cuda):
            if name == "pull":
                plans.pull(image, grid, points, spec, "cuda")
            elif name == "push":
                plans.push(samples, grid, image.shape, spec.without_fill(), "cuda")
            else:
                plans.slope(image, samples, grid, spec, "cuda", with_push=name != "slope")


COMMON = [
    Variant(channels=1),
    Variant(channels=3),
    Variant(channels=64),
    Variant(channels=64, layout="channels-last"),
    Variant(channels=64, layout="channels-last", dtype=torch.bfloat16),
    Variant(channels=32, layout="scattered"),
    Variant(rank=3, channels=1),
    Variant(rank=3, channels=32),
    Variant(mode="nearest"),
    Variant(mode="cubic"),
    Variant(source="flow"),
    Variant(source="affine"),
]

_HUNGRY = Variant(3, "cubic", "constant", "affine", torch.float64, fill=math.nan, wide=True)
HUNGRIEST = [
    _HUNGRY._replace(rank=rank, mode=mode, **options)
    for rank, mode in ((3, "cubic"), (2, "cubic"), (3, "linear"))
    for options in (
        {"channels": 12},
        {"channels": 64, "layout": "channels-last"},
        {"channels": 64, "layout": "channels-last", "dtype": torch.bfloat16},
        {"channels": 12, "dtype": torch.float32},
    )
]


def drawn() -> Iterator[Variant]:
    """Each rank, mode, type and tile once, in a seeded order, with the other options by lot."""
    lot = random.Random(0)
    floats = (torch.float16, torch.bfloat16, torch.float32, torch.float64)
    tiles = [(channels, "contiguous") for channels in (1, 4, 7, 12)]
    tiles += [(19, "channels-last"), (64, "channels-last"), (32, "scattered")]
    combinations = list(itertools.product((1, 2, 3), ("nearest", "linear", "cubic"), floats, tiles))
    lot.shuffle(combinations)
    for rank, mode, dtype, (channels, layout) in combinations:
        source = "pixel" if layout == "scattered" else lot.choice(tuple(SOURCES))
        derivative = lot.choice((0, 0, 1)) if mode != "nearest" and source != "affine" else 0
        fill = lot.choice((0.0, 1.5, 0.0 if derivative else math.nan))
        types = dtype, lot.choice((dtype, *floats))
        options = channels, layout, fill, derivative, lot.random() < 0.25
        yield Variant(rank, mode, lot.choice(get_args(Padding)), source, *types, *options)
