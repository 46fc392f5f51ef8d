"""Training steps of other libraries' models, with and without `torch_ext.patch()`."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import partial

import torch
import torch.nn.functional as F

import torch_ext
from scripts.benchmarks.sampler.contenders import OURS
from scripts.benchmarks.sampler.measure import Record, Settings, compare
from scripts.benchmarks.sampler.verify import WrongResult
from scripts.benchmarks.sampler.workloads import make_tensors, rows

# The parameters, and a function that computes their loss.
Problem = tuple[Iterable[torch.Tensor], Callable[[], torch.Tensor]]

COMPARED_STEPS = 3
LOSS_TOLERANCE = 1e-3


@dataclass(frozen=True)
class Training:
    name: str
    build: Callable[[str], Problem]
    learning_rate: float


def with_and_without_patch(training: Training, pass_: str, settings: Settings) -> Record:
    """Train two copies from one seed: their losses must agree, and then their steps are timed."""
    patched_step, stock_step = (_make_step(training, settings.device) for _ in range(2))

    def our_step() -> torch.Tensor:
        with torch_ext.patch():
            return patched_step()

    calls = {OURS: our_step, "torch": stock_step}
    losses = {name: [step().item() for _ in range(COMPARED_STEPS)] for name, step in calls.items()}
    if not all(map(partial(math.isclose, rel_tol=LOSS_TOLERANCE), *losses.values())):
        raise WrongResult(f"{training.name}: the losses differ: {losses}")
    return {**compare(calls, settings), "losses": losses}


def _make_step(training: Training, device: str) -> Callable[[], torch.Tensor]:
    torch.manual_seed(0)
    parameters, compute_loss = training.build(device)
    optimizer = torch.optim.Adam(parameters, training.learning_rate)

    def step() -> torch.Tensor:
        optimizer.zero_grad()
        loss = compute_loss()
        loss.backward()
        optimizer.step()
        return loss.detach()

    return step


def _pair(row: str, device: str) -> tuple[torch.Tensor, torch.Tensor]:
    """A smooth image of the row's shape, and a warped copy to align it with."""
    noise, grid = make_tensors(rows(device)[row], device)
    mode = "bilinear" if noise.ndim == 4 else "trilinear"
    moving = F.interpolate(F.interpolate(noise, scale_factor=1 / 8), noise.shape[2:], mode=mode)
    return moving, F.grid_sample(moving, grid, align_corners=True)


def _monai(device: str, *, integrate: bool) -> Problem:
    """Register two volumes by a dense displacement, or by a velocity that DVF2DDF integrates."""
    from monai.networks.blocks import DVF2DDF, Warp

    moving, fixed = _pair("vxm", device)
    field = torch.full((1, 3, *moving.shape[2:]), 0.25, device=device, requires_grad=True)
    warp, to_displacement = Warp(), DVF2DDF() if integrate else torch.nn.Identity()
    return [field], lambda: F.mse_loss(warp(moving, to_displacement(field)), fixed)


def _kornia(device: str) -> Problem:
    """Fit a homography between two frames."""
    from kornia.geometry.transform import warp_perspective

    moving, fixed = _pair("frame", device)
    start = torch.tensor([[1.0, 0.002, 0.3], [-0.002, 1.0, 0.3], [0.0, 0.0, 1.0]], device=device)
    units = torch.tensor([[1e-3, 1e-3, 1.0], [1e-3, 1e-3, 1.0], [1e-6, 1e-6, 0.0]], device=device)
    change = torch.zeros(len(moving), 3, 3, device=device, requires_grad=True)
    return [change], lambda: F.mse_loss(
        warp_perspective(moving, start + change * units, moving.shape[2:]), fixed
    )


def _deformable_detr(device: str) -> Problem:
    """The standard transformer on a ResNet-18, with random weights and without dropout."""
    from transformers import DeformableDetrConfig, DeformableDetrForObjectDetection, ResNetConfig

    backbone = ResNetConfig(
        layer_type="basic",
        depths=[2, 2, 2, 2],
        hidden_sizes=[64, 128, 256, 512],
        out_features=["stage2", "stage3", "stage4"],
    )
    config = DeformableDetrConfig(
        backbone_config=backbone, dropout=0.0, disable_custom_kernels=True
    )
    model = DeformableDetrForObjectDetection(config).to(device).train()
    shape = (2, 3, 800, 1056) if device == "cuda" else (1, 3, 256, 320)
    images = torch.randn(shape, device=device)
    labels = [
        {
            "class_labels": torch.randint(config.num_labels, (4,), device=device),
            "boxes": 0.2 + 0.4 * torch.rand(4, 4, device=device),
        }
        for _ in images
    ]
    return model.parameters(), lambda: model(pixel_values=images, labels=labels).loss


def _video_restoration(device: str) -> Problem:
    from scripts.benchmarks.sampler.video_network import VideoNetwork

    model = VideoNetwork().to(device)
    frames = F.interpolate(torch.rand(5, 3, 8, 8, device=device), (64, 64), mode="bicubic")
    flows = F.interpolate(2 * torch.randn(5, 2, 3, 3, device=device), (64, 64), mode="bicubic")
    sharp = F.interpolate(frames, scale_factor=4, mode="bicubic")
    return model.parameters(), lambda: F.l1_loss(model(frames, flows), sharp)


TRAININGS = [
    Training("monai-warp", partial(_monai, integrate=False), learning_rate=0.1),
    Training("monai-dvf2ddf", partial(_monai, integrate=True), learning_rate=0.1),
    Training("kornia-warp", _kornia, learning_rate=0.1),
    Training("basicvsr++", _video_restoration, learning_rate=1e-4),
    Training("deformable-detr", _deformable_detr, learning_rate=1e-5),
]
