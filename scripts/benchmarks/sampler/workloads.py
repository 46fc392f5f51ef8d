"""The shapes and sampling patterns that real models pass, and the tensors for them."""

from __future__ import annotations

import math
import random
from dataclasses import dataclass, replace
from typing import Literal

import torch
import torch.nn.functional as F

SMOOTH_AMPLITUDE = 3.0  # pixels
SMOOTH_KNOTS = 6  # along each axis


@dataclass(frozen=True)
class Workload:
    """One call of `function`, with `align_corners=True`, the only setting that cuDNN serves.

    `pattern` places the points: "smooth" is the identity plus a slow displacement, "window" is a
    block of pixels about a random centre, and "random" is uniform over the image.
    """

    name: str
    shape: tuple[int, ...]  # the input's (N, C, *spatial)
    pattern: Literal["smooth", "window", "random"] = "smooth"
    points: tuple[int, ...] = ()  # by default, the input's spatial size
    channels_last: bool = False
    dtype: torch.dtype = torch.float32
    mode: str = "bilinear"
    padding_mode: str = "zeros"
    function: Literal["grid_sample", "warp", "affine_sample"] = "grid_sample"
    patched: bool = False  # whether ours is `F.grid_sample` under `patch()`

    @property
    def size(self) -> tuple[int, ...]:
        return self.shape[2:]

    @property
    def rank(self) -> int:
        return len(self.size)

    @property
    def output_shape(self) -> tuple[int, ...]:
        return (*self.shape[:2], *(self.points or self.size))

    def drawn(self, seed: int) -> Workload:
        """With each length and count within a third of this one's. A window keeps its size."""
        lot = random.Random(f"{self.shape} {seed}")

        def near(lengths: tuple[int, ...]) -> tuple[int, ...]:
            return tuple(lot.randint(math.ceil(2 * n / 3), 4 * n // 3) for n in lengths)

        points = self.points if self.pattern == "window" else near(self.points)
        return replace(self, shape=near(self.shape), points=points)

    def variant(self, suffix: str, **changes: object) -> Workload:
        return replace(self, name=f"{self.name}-{suffix}", **changes)


def rows(device: str) -> dict[str, Workload]:
    """The nine rows of the headline figure. A GPU gets larger ones."""
    gpu = device == "cuda"
    feat = Workload("feat", (8, 64, 256, 256) if gpu else (2, 64, 120, 160))
    volume = (160, 192, 224) if gpu else (80, 96, 112)
    workloads = [
        Workload("frame", (4, 3, 1080, 1920) if gpu else (1, 3, 720, 1280)),
        feat,
        feat.variant("cl", channels_last=True),
        Workload("raft", (22816 if gpu else 2852, 1, 46, 62), "window", (9, 9)),
        Workload("detr", (128 if gpu else 8, 32, 80, 80), "random", (300, 4)),
        Workload("triplane", (3, 32, 256, 256), "random", (1, 1_000_000 if gpu else 20_000)),
        Workload("vxm", (1, 1, *volume)),
        Workload("vecint", (1, 3, *volume)),
        Workload("portrait", (8 if gpu else 1, 32, 16, 64, 64)),
    ]
    return {workload.name: workload for workload in workloads}


def make_tensors(workload: Workload, device: str) -> tuple[torch.Tensor, torch.Tensor]:
    """The input, and the grid, flow or theta. They are the same in every run."""
    torch.manual_seed(0)
    image = torch.randn(workload.shape, device=device, dtype=workload.dtype)
    if workload.channels_last:
        image = image.movedim(1, -1).contiguous().movedim(-1, 1)
    make = {"grid_sample": _grid, "warp": _smooth_flow, "affine_sample": _theta}[workload.function]
    return image, make(workload, device).to(workload.dtype).contiguous()


def pixel_indices(size: tuple[int, ...], device: str | torch.device) -> torch.Tensor:
    """Each pixel's own coordinates, x first: `(*size, D)`."""
    axes = [torch.arange(length, device=device, dtype=torch.float32) for length in size]
    return torch.stack(torch.meshgrid(*axes, indexing="ij")[::-1], dim=-1)


def pixel_pitch(size: tuple[int, ...], device: str | torch.device) -> torch.Tensor:
    """One pixel in normalized coordinates, x first: `(D,)`."""
    return 2 / (torch.tensor(size[::-1], device=device) - 1)


def touched_share(workload: Workload, device: str) -> float:
    """The share of the input's pixels that some sample reads."""
    image = torch.zeros(workload.shape[0], 1, *workload.size, device=device, requires_grad=True)
    grid = _grid(workload, device)
    with torch.backends.cudnn.flags(enabled=False):  # cuDNN refuses some sizes
        F.grid_sample(image, grid, workload.mode, workload.padding_mode, True).sum().backward()
    return image.grad.count_nonzero().item() / image.numel()


def _grid(workload: Workload, device: str) -> torch.Tensor:
    batch, rank, pitch = workload.shape[0], workload.rank, pixel_pitch(workload.size, device)
    if workload.pattern == "random":
        return torch.rand(batch, *workload.points, rank, device=device) * 2 - 1
    if workload.pattern == "window":
        centres = torch.rand(batch, *[1] * rank, rank, device=device) * 2 - 1
        window = pixel_indices(workload.points, device)
        return centres + (window - window.flatten(0, -2).mean(0)) * pitch
    flow = _smooth_flow(workload, device).movedim(1, -1)
    return (pixel_indices(workload.size, device) + flow) * pitch - 1


def _smooth_flow(workload: Workload, device: str) -> torch.Tensor:
    batch, rank = workload.shape[0], workload.rank
    knots = torch.randn(batch, rank, *[SMOOTH_KNOTS] * rank, device=device) * SMOOTH_AMPLITUDE
    mode = "bilinear" if rank == 2 else "trilinear"
    return F.interpolate(knots, workload.size, mode=mode, align_corners=True)


def _theta(workload: Workload, device: str) -> torch.Tensor:
    batch, rank = workload.shape[0], workload.rank
    identity = torch.eye(rank, rank + 1, device=device)
    return identity + 0.1 * torch.randn(batch, rank, rank + 1, device=device)
