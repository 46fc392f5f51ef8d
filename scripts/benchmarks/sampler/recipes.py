"""torchvision's layers with and without `patch()`, and two flow operations against plain torch."""

from __future__ import annotations

import itertools
import random
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import torch
import torch.nn.functional as F
from torch import Tensor

import torch_ext
from scripts.benchmarks.sampler.contenders import OURS
from scripts.benchmarks.sampler.measure import Record, Settings, mean_of
from scripts.benchmarks.sampler.weighted import Form, Model, against_plain_torch

Draw = Callable[[int], int]  # from a nominal length to one within a third of it
Problem = tuple[dict[str, Tensor], dict[str, Form]]

RADIUS = 4


@dataclass(frozen=True)
class Recipe:
    name: str
    build: Callable[[Draw], Problem]


def against_peer_at_drawn_sizes(recipe: Recipe, pass_: str, settings: Settings) -> Record:
    def at(seed: int | None) -> Record:
        lot = random.Random(seed)
        draw = int if seed is None else lambda n: lot.randint(n - n // 3, n + n // 3)
        return against_plain_torch(
            Model(recipe.name, lambda _: recipe.build(draw)), pass_, settings
        )

    return mean_of([at(seed) for seed in settings.seeds or [None]])


def _with_and_without_patch(function: Form) -> dict[str, Form]:
    def patched(*tensors: Tensor) -> Tensor:
        with torch_ext.patch():
            return function(*tensors)

    return {OURS: patched, "torch": function}


def _deformable(
    channels: int, outputs: int, groups: int, size: tuple[int, int], draw: Draw
) -> Problem:
    from torchvision.ops import deform_conv2d

    height, width = map(draw, size)
    inputs = {
        "input": torch.randn(1, channels, height, width),
        "offset": 2 * torch.randn(1, 18 * groups, height, width),
        "weight": torch.randn(outputs, channels, 3, 3),
        "bias": torch.randn(outputs),
        "mask": torch.rand(1, 9 * groups, height, width),
    }
    return inputs, _with_and_without_patch(lambda *x: deform_conv2d(*x[:4], padding=1, mask=x[4]))


def _regions(batch: int, ratio: int, draw: Draw) -> Problem:
    """Boxes of 4 to 28 pixels, as a feature pyramid gives to one of its levels."""
    from torchvision.ops import RoIAlign

    height, width, count = draw(100), draw(152), draw(512)
    lengths = 4 + 24 * torch.rand(count, 2)
    starts = torch.rand(count, 2) * (torch.tensor([width, height]) - lengths)
    boxes = list(torch.cat([starts, starts + lengths], 1).chunk(batch))
    layer = RoIAlign(7, 1.0, ratio, aligned=True)
    inputs = {"input": torch.randn(batch, 256, height, width)}
    return inputs, _with_and_without_patch(lambda input: layer(input, boxes))


def _scattered(image: Tensor, flow: Tensor, metric: Tensor) -> Tensor:
    (height, width), weights = image.shape[2:], metric.exp()
    values = torch.cat([image * weights, weights], 1).flatten(2)
    x, y = torch.arange(width) + flow[:, :1], torch.arange(height)[:, None] + flow[:, 1:]
    sums = torch.zeros_like(values)
    for right, down in itertools.product((0, 1), repeat=2):
        column, row = x.detach().floor() + right, y.detach().floor() + down
        inside = (column >= 0) & (column < width) & (row >= 0) & (row < height)
        share = (1 - (2 * right - 1) * (column - x)) * (1 - (2 * down - 1) * (row - y)) * inside
        index = (row.long() * width + column.long()) * inside
        sums.scatter_add_(2, index.flatten(2).expand_as(values), values * share.flatten(2))
    landed, total = sums.split(image.shape[1], 1)
    return (landed / (total + 1e-7)).view(image.shape)


def _splatting(channels: int, size: tuple[int, int], draw: Draw) -> Problem:
    def ours(image: Tensor, flow: Tensor, metric: Tensor) -> Tensor:
        return torch_ext.forward_warp(image, flow, metric.exp(), normalize=True)

    drawn = tuple(map(draw, size))
    flow = F.interpolate(3 * torch.randn(1, 2, 6, 6), drawn, mode="bicubic")
    inputs = {
        "image": torch.randn(1, channels, *drawn),
        # On a lattice, so that both sides add it to the pixel's position without rounding.
        "flow": (flow * 256).round() / 256 + 1 / 512,
        "metric": torch.randn(1, 1, *drawn),
    }
    return inputs, {OURS: ours, "torch": _scattered}


def _shifted_products(first: Tensor, second: Tensor) -> Tensor:
    (height, width), padded = first.shape[2:], F.pad(second, [RADIUS] * 4)
    shifts = itertools.product(range(2 * RADIUS + 1), repeat=2)
    parts = [(first * padded[..., y : y + height, x : x + width]).sum(1) for y, x in shifts]
    return torch.stack(parts, 1)


def _cost_volume(batch: int, channels: int, size: tuple[int, int], draw: Draw) -> Problem:
    first, second = torch.randn(2, batch, channels, *map(draw, size))
    return {"first": first, "second": second}, {
        OURS: lambda *pair: torch_ext.correlate(*pair, None, RADIUS).flatten(1, 2),
        "torch": _shifted_products,
    }


RECIPES = [
    Recipe("deform-16-groups", partial(_deformable, 128, 64, 16, (64, 64))),
    Recipe("deform-12-groups", partial(_deformable, 144, 144, 12, (64, 64))),
    Recipe("deform-256", partial(_deformable, 256, 256, 1, (50, 68))),
    Recipe("roi-align", partial(_regions, 1, 2)),
    Recipe("roi-align-2-images", partial(_regions, 2, 2)),
    Recipe("roi-align-adaptive", partial(_regions, 1, -1)),
    Recipe("splat-3", partial(_splatting, 3, (540, 960))),
    Recipe("splat-32", partial(_splatting, 32, (256, 448))),
    Recipe("cost-volume-32", partial(_cost_volume, 2, 32, (96, 112))),
    Recipe("cost-volume-96", partial(_cost_volume, 4, 96, (48, 56))),
]
