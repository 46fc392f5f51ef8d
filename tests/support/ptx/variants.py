"""The kernel variants to compile, as calls on meta tensors, so that any size is free."""

import itertools
import math
import random
from collections.abc import Iterator
from typing import NamedTuple, get_args

import torch

from torch_ext.call.modes import MODES
from torch_ext.call.shapes import grid_grad_of, image_of, samples_of
from torch_ext.call.sources import SOURCES
from torch_ext.call.spec import Operand, Padding, Spec, describe
from torch_ext.kernels.cuda.families import PULL, PUSH, SLOPE, Family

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
        """Launches the kernels of one of the `PASSES`, with no proof."""
        family, spec, tensors = self.call(name, size, batch)
        launch, _ = family.plan(spec, operands_of(tensors), name == "deterministic")
        launch(*tensors)

    def call(self, name: str, size: int = 64, batch: int = 2) -> tuple[Family, Spec, list]:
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
        shape = SOURCES[self.source].shape(self.rank, points)
        grid = torch.empty(batch, *shape, dtype=self.grid_dtype, device="meta")
        pixels, coordinates = operands_of([image, grid])
        samples = _empty(samples_of(spec, pixels, coordinates, points))
        image_grad = _empty(image_of(spec, pixels, image.shape))
        if name == "pull":
            return PULL, spec, [image, grid, samples]
        if name == "push" or MODES[self.mode].rounds:  # a mode that rounds has no slope
            return PUSH, spec.without_fill(), [samples, grid, image_grad]
        grads = _empty(grid_grad_of(spec, coordinates)), None if name == "slope" else image_grad
        return SLOPE, spec.with_finite_fill(), [image, samples, grid, *grads]


def operands_of(tensors: list) -> list:
    return [None if each is None else Operand(*describe(each)) for each in tensors]


def _empty(operand: Operand) -> torch.Tensor:
    return torch.empty_strided(operand.shape, operand.strides, dtype=operand.dtype, device="meta")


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
        derivative = lot.choice((0, 0, 1)) if mode != "nearest" and SOURCES[source].per_point else 0
        fill = lot.choice((0.0, 1.5, 0.0 if derivative else math.nan))
        types = dtype, lot.choice((dtype, *floats))
        options = channels, layout, fill, derivative, lot.random() < 0.25
        yield Variant(rank, mode, lot.choice(get_args(Padding)), source, *types, *options)
