"""A small network that learns to align one pair of images, and its training."""

from __future__ import annotations

import torch
import torch.nn.functional as F
from tqdm import tqdm

import torch_ext

SHRINK = (32, 16, 8, 4, 2, 1)  # of the images, at each level of training
SPACING = 2  # pixels between control points, at the level where a field joins
FEATURES = 8
STEP_IN_PIXELS = 0.15
SMOOTHNESS = 0.45


class Localization(torch.nn.Module):
    """From an image of any size to `FEATURES` numbers."""

    def __init__(self) -> None:
        super().__init__()
        self.coarse = torch.nn.Conv2d(3, FEATURES, 5, stride=8, padding=2)
        self.mix = torch.nn.Conv2d(FEATURES, FEATURES, 3, stride=2, padding=1)

    def forward(self, image: torch.Tensor) -> torch.Tensor:
        return self.mix(self.coarse(image).relu()).mean((2, 3)).tanh()


class Aligner(torch.nn.Module):
    """A spatial transformer for the camera's motion, and ever finer fields for the rest."""

    def __init__(self, size: tuple[int, int]) -> None:
        super().__init__()
        self.transformer = torch_ext.nn.SpatialTransformer(
            Localization(), FEATURES, padding_mode="border", align_corners=True
        )
        self.fields = torch.nn.ModuleList(
            torch_ext.nn.DeformationField([2 + side // (shrink * SPACING) for side in size])
            for shrink in SHRINK[1:]
        )
        self.warp = torch_ext.nn.Warp(padding_mode="border")

    def forward(self, moving: torch.Tensor) -> torch.Tensor:
        """`(N, 3, H, W)`, aligned with the image that this network was trained on."""
        flow = sum(field.flow(moving.shape[2:]) for field in self.fields)
        return self.warp(self.transformer(moving), flow)

    def motion(self, moving: torch.Tensor) -> torch.Tensor:
        """From each pixel of the output to its source in `moving`, in pixels: `(2, H, W)`."""
        height, width = size = moving.shape[2:]
        pitch = moving.new_tensor([2 / (width - 1), 2 / (height - 1)])
        flow = sum(field.flow(size) for field in self.fields)[0].permute(1, 2, 0)
        start = F.affine_grid(torch.eye(2, 3).to(moving)[None], moving.shape, True)[0]
        theta = self.transformer.theta(moving)[0]
        source = F.linear(start + flow * pitch, theta[:, :2], theta[:, 2])
        return ((source - start) / pitch).permute(2, 0, 1)


def train(model: Aligner, moving: torch.Tensor, fixed: torch.Tensor, steps: int) -> None:
    """Coarse to fine, `steps` at each level: the transformer alone, then one more field each."""
    with tqdm(total=steps * len(SHRINK), desc="training", unit="step") as progress:
        for level, shrink in enumerate(SHRINK):
            size = [max(side // shrink, 4) for side in fixed.shape[2:]]
            source, target = (_contrast(each, size) for each in (moving, fixed))
            rate = STEP_IN_PIXELS * 2 / max(size)  # both layers count the image's width as 2
            optimizer = torch.optim.Adam(model.parameters(), rate)
            schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, steps)
            for _ in range(steps):
                theta = model.transformer.theta(moving)
                moved = torch_ext.affine_sample(source, theta, size, "bilinear", "border", True)
                flow = source.new_zeros(1, 2, *size)
                flow = sum((field.flow(size) for field in model.fields[:level]), flow)
                loss = _robust(model.warp(moved, flow) - target) + SMOOTHNESS * _roughness(flow)
                optimizer.zero_grad()
                loss.backward()
                optimizer.step()
                schedule.step()
                progress.set_postfix(size=f"{size[1]}x{size[0]}", loss=loss.item(), refresh=False)
                progress.update()


def _contrast(image: torch.Tensor, size: list[int]) -> torch.Tensor:
    """The image at `size`, with local brightness and contrast divided out: exposures differ."""
    image = F.interpolate(image, size, mode="bilinear", antialias=True)
    detail = image - _local_mean(image)
    return detail / (_local_mean(detail.square().mean(1, keepdim=True)).sqrt() + 0.02)


def _local_mean(image: torch.Tensor) -> torch.Tensor:
    return F.avg_pool2d(image, 9, stride=1, padding=4, count_include_pad=False)


def _robust(difference: torch.Tensor) -> torch.Tensor:
    return F.smooth_l1_loss(difference, torch.zeros_like(difference), beta=0.05)


def _roughness(flow: torch.Tensor) -> torch.Tensor:
    return _robust(flow.diff(dim=2)) + _robust(flow.diff(dim=3))
