"""Deformable attention and RAFT's lookups, against the forms that models write in plain torch."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial

import torch
import torch.nn.functional as F
from torch import Tensor

import torch_ext
from scripts.benchmarks.sampler.contenders import OURS
from scripts.benchmarks.sampler.measure import Record, Settings, compare
from scripts.benchmarks.sampler.verify import TOLERANCE, TOLERANCE_ACROSS_JUMPS, WrongResult

Size = tuple[int, int]
Form = Callable[..., Tensor]

HEADS, POINTS, LEVELS = 8, 4, 4
LOOKUPS, RADIUS = 12, 4


@dataclass(frozen=True)
class Model:
    name: str
    # From a device to the inputs by name, and each contender's function of them.
    build: Callable[[str], tuple[dict[str, Tensor], dict[str, Form]]]


def against_plain_torch(model: Model, pass_: str, settings: Settings) -> Record:
    torch.manual_seed(0)
    inputs, forms = model.build(settings.device)
    tensors = [each.requires_grad_(pass_ != "forward") for each in inputs.values()]
    with torch.no_grad():
        upstream = torch.randn_like(forms[OURS](*tensors))

    def run(form: Form) -> Sequence[Tensor]:
        output = form(*tensors)
        differentiates = pass_ in ("backward", "both")
        return output, *(torch.autograd.grad(output, tensors, upstream) if differentiates else ())

    names = ["output", *(f"gradient for {name}" for name in inputs)]
    for name, ours, expected in zip(names, run(forms[OURS]), run(forms["torch"]), strict=False):
        jumps = name.endswith(("locations", "offset", "flow"))
        norm, tolerance = (
            (2, TOLERANCE_ACROSS_JUMPS) if jumps else (math.inf, TOLERANCE[ours.dtype])
        )
        error, scale = (
            torch.linalg.vector_norm(x, norm).item() for x in (ours - expected, expected)
        )
        if not error <= tolerance * scale:
            raise WrongResult(f"{model.name}: our {name} is off by {error / scale:.2g} of its size")
    return compare({name: partial(run, form) for name, form in forms.items()}, settings)


def _pixels(size: Size, device: str) -> Tensor:
    """Each pixel's x and y: `(H, W, 2)`."""
    rows, columns = (torch.arange(length, device=device).float() for length in size)
    return torch.stack(torch.meshgrid(columns, rows, indexing="xy"), -1)


def _plain_attention(
    sizes: list[Size], value: Tensor, locations: Tensor, weights: Tensor
) -> Tensor:
    images = value.permute(0, 2, 3, 1).flatten(0, 1).split([math.prod(each) for each in sizes], 2)
    grids = (2 * locations - 1).transpose(1, 2).flatten(0, 1).unbind(2)
    samples = [
        F.grid_sample(image.unflatten(2, size).contiguous(), grid, align_corners=False)
        for image, size, grid in zip(images, sizes, grids, strict=True)
    ]
    shares = weights.transpose(1, 2).flatten(0, 1).flatten(2).unsqueeze(1)
    sums = (torch.stack(samples, -2).flatten(3) * shares).sum(-1)
    return sums.view(len(value), -1, sums.shape[-1]).mT.contiguous()


def attention(
    size: Size, channels: int, queries: int | None, scattered: bool, device: str
) -> tuple[dict[str, Tensor], dict[str, Form]]:
    """With no count of queries each pixel is one. Points lie anywhere, or a few pixels from it."""
    sizes = [(-(-size[0] // 2**i), -(-size[1] // 2**i)) for i in range(LEVELS)]
    lengths = torch.tensor(sizes, device=device).flip(-1)
    own = torch.cat(
        [(_pixels(x, device).flatten(0, 1) + 0.5) / n for x, n in zip(sizes, lengths, strict=True)]
    )
    batch = 2 if device == "cuda" else 1
    shape = (batch, queries or len(own), HEADS, LEVELS, POINTS)
    locations = torch.rand(*shape, 2, device=device)
    if not scattered:
        locations = own.view(-1, 1, 1, 1, 2) + 3 * torch.randn_like(locations) / lengths[:, None]
    inputs = {
        "value": torch.randn(batch, len(own), HEADS, channels, device=device),
        "locations": locations,
        "weights": torch.randn(shape, device=device).flatten(3).softmax(-1).view(shape),
    }
    return inputs, {
        OURS: lambda value, *rest: torch_ext.deformable_attention(value, sizes, *rest),
        "torch": partial(_plain_attention, sizes),
    }


def _pyramid(image: Tensor) -> list[Tensor]:
    levels = [image]
    while len(levels) < LEVELS:
        levels.append(F.avg_pool2d(levels[-1], 2))
    return levels


def _our_lookup(first: Tensor, second: Tensor) -> Form:
    levels = _pyramid(second)
    return lambda centres: torch.cat(
        [torch_ext.correlate(first, x, centres / 2**i, RADIUS) for i, x in enumerate(levels)], 1
    ).flatten(1, 2)


def _volume_lookup(first: Tensor, second: Tensor) -> Form:
    levels = _pyramid((first.flatten(2).mT @ second.flatten(2)).view(-1, 1, *second.shape[2:]))
    window = _pixels((2 * RADIUS + 1,) * 2, str(first.device)) - RADIUS

    def lookup(centres: Tensor) -> Tensor:
        dots = []
        for i, volume in enumerate(levels):
            extent = centres.new_tensor([volume.shape[3] - 1, volume.shape[2] - 1])
            grid = (centres.view(-1, 1, 1, 2) / 2**i + window) * (2 / extent) - 1
            dots.append(
                F.grid_sample(volume, grid, align_corners=True).view(*centres.shape[:3], -1)
            )
        return torch.cat(dots, -1).permute(0, 3, 1, 2).contiguous()

    return lookup


def raft(
    size: Size, channels: int, device: str, lookups: int = LOOKUPS
) -> tuple[dict[str, Tensor], dict[str, Form]]:
    """Each lookup has a smooth flow and a jitter of a pixel. RAFT detaches its centres too."""
    knots = 3 * torch.randn(1, 2, 6, 6, device=device)
    flow = F.interpolate(knots, size, mode="bicubic").permute(0, 2, 3, 1)
    steps = _pixels(size, device) + flow + torch.randn(lookups, 1, *size, 2, device=device)

    def refine(prepare: Callable[[Tensor, Tensor], Form], first: Tensor, second: Tensor) -> Tensor:
        lookup = prepare(first, second)
        total = lookup(steps[0])
        for centres in steps[1:]:  # the sum stands in for the network that takes each lookup
            total += lookup(centres)
        return total

    first, second = (torch.randn(1, channels, *size, device=device) for _ in range(2))
    forms = {OURS: _our_lookup, "torch": _volume_lookup}
    return {"first": first, "second": second}, {k: partial(refine, v) for k, v in forms.items()}


ATTENTIONS = [
    Model("encoder", partial(attention, (64, 80), 32, None, False)),
    Model("encoder-random", partial(attention, (64, 80), 32, None, True)),
    Model("encoder-odd", partial(attention, (61, 83), 28, None, False)),
    Model("decoder", partial(attention, (80, 80), 32, 300, True)),
    Model("decoder-odd", partial(attention, (77, 85), 28, 301, True)),
]
CORRELATIONS = [
    Model("raft-46x62", partial(raft, (46, 62), 256)),
    Model("raft-47x61", partial(raft, (47, 61), 250)),
    Model("raft-90x160", partial(raft, (90, 160), 256)),
    Model("raft-91x157", partial(raft, (91, 157), 250)),
]
