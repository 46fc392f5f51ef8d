"""What torch returns for NaN, infinite and huge coordinates, beside what `patch()` returns."""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import NamedTuple

import torch
import torch.nn.functional as F

import torch_ext
from scripts.benchmarks.sampler.contenders import ATEN_MODES, ATEN_PADDINGS
from scripts.benchmarks.sampler.measure import Record, require_kernels

NUMBERS = (math.nan, math.inf, -math.inf, 3e38, 1e12)
CELL = 24
HEADING = (
    "A point has the number as x, and 0.75 on the other axes. Pixels count 1, 2, 3 and so on.\n"
    "Cells: the sample, the sum of the image's gradient, and the point's gradient in x and y.\n"
    "In float16 the last two numbers are infinite.\n"
    + " " * 8
    + "".join(f"{number:>{CELL}g}" for number in NUMBERS)
)


class Call(NamedTuple):
    rank: int = 2
    mode: str = "bilinear"
    padding: str = "zeros"
    align_corners: bool = True
    dtype: torch.dtype = torch.float32
    channels: int = 1
    cudnn: bool = True

    def __str__(self) -> str:
        words = [f"{self.rank}d", self.mode, self.padding, "aligned" * self.align_corners]
        words.append(str(self.dtype).removeprefix("torch.") * (self.dtype != torch.float32))
        words += [f"{self.channels}-channels" * (self.channels > 1), "no-cudnn" * (not self.cudnn)]
        return " ".join(filter(None, words))


def steps(device: str) -> dict[str, Callable[[], Record]]:
    """First the calls on either side of cuDNN's limits, of which torch's source tells least."""
    calls = [Call(), Call(cudnn=False), Call(channels=1024), Call(channels=1025)]
    calls += [Call(dtype=each) for each in (torch.float16, torch.bfloat16, torch.float64)]
    options = itertools.product((2, 3), ATEN_MODES, ATEN_PADDINGS, (False, True))
    calls += [Call(*each) for each in options if each[:2] != (3, "bicubic")]
    return {str(call): partial(_compare, call, device) for call in calls}


def _compare(call: Call, device: str) -> Record:
    # In a rehearsal, torch's CPU backward would crash on these.
    crashes = device == "cpu" and call[:2] == (2, "bilinear") and call.padding != "zeros"
    with torch.backends.cudnn.flags(enabled=call.cudnn):
        with torch_ext.patch():
            ours = _results(call, device, backward=not crashes)
            require_kernels(device)
        torchs = _results(call, device, backward=not crashes)
    same = torch.isclose(ours, torchs, rtol=1e-2, atol=1e-4, equal_nan=True).all(1).tolist()
    differs = [number for number, each in zip(NUMBERS, same, strict=True) if not each]
    return {"name": str(call), "torch": torchs.tolist(), "patch": ours.tolist(), "differs": differs}


def _results(call: Call, device: str, backward: bool) -> torch.Tensor:
    """A row for each number, which has a batch entry to itself."""
    sizes = (2, 3, 5)[-call.rank :]
    pixels = torch.arange(1, math.prod(sizes) + 1).view(sizes).to(device, call.dtype)
    image = pixels.expand(len(NUMBERS), call.channels, *sizes).contiguous().requires_grad_()
    points = torch.tensor([[x, *[0.75] * (call.rank - 1)] for x in NUMBERS])
    grid = points.view(-1, *[1] * call.rank, call.rank).to(device, call.dtype).requires_grad_()
    samples = F.grid_sample(image, grid, call.mode, call.padding, call.align_corners)[:, 0]
    columns = [samples.detach()]
    if backward:
        pushed, slopes = torch.autograd.grad(samples.sum(), (image, grid))
        columns += [pushed.flatten(1).sum(1, keepdim=True), slopes[..., :2]]
    return torch.cat([each.flatten(1) for each in columns], 1).to("cpu", torch.float64)


def lines(record: Record) -> str:
    numbers = ", ".join(f"{each:g}" for each in record["differs"])
    text = f"{record['name']}: {f'DIFFERS at {numbers}' if numbers else 'same'}"
    for side in ("torch", "patch"):
        cells = (" ".join(f"{x + 0:.3g}" for x in cell) for cell in record[side])
        text += f"\n  {side:6}" + "".join(f" {cell:>{CELL - 1}}" for cell in cells)
    return text


def summary(records: Sequence[Record]) -> Iterator[str]:
    counts = (f"{sum(str(x) in map(str, y['differs']) for y in records)} at {x:g}" for x in NUMBERS)
    yield f"of {len(records)} calls, patch() differs from torch in " + ", ".join(counts)
