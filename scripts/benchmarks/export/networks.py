"""Whole networks with random weights, at the sizes at which they are deployed."""

from __future__ import annotations

import math
from collections.abc import Callable

import torch
import torch.nn.functional as F
from torch import Tensor, nn

import torch_ext

Network = tuple[nn.Module, tuple[Tensor, ...]]  # with its inputs; it returns one tensor

ENCODER_LEVELS = [(64, 80), (32, 40), (16, 20), (8, 10)]
HEADS, CHANNELS, POINTS = 8, 32, 4


class Function(nn.Module):
    def __init__(self, function: Callable[..., Tensor]) -> None:
        super().__init__()
        self.function = function

    def forward(self, *inputs: Tensor) -> Tensor:
        return self.function(*inputs)


def stock_warp(image: Tensor, flow: Tensor, padding: str = "zeros") -> Tensor:
    """A warp as flow networks write it, on torch's sampler."""
    height, width = flow.shape[2:]
    down, across = torch.meshgrid(torch.arange(height), torch.arange(width), indexing="ij")
    x, y = (flow[:, 0] + across) * (2 / (width - 1)), (flow[:, 1] + down) * (2 / (height - 1))
    return F.grid_sample(image, torch.stack([x - 1, y - 1], -1), "bilinear", padding, True)


def encoder_attention() -> tuple[nn.Module, Callable[..., Tensor], tuple[Tensor, ...]]:
    """Ours, the plain form and the inputs: each pixel attends to points a few pixels around it."""
    from tests.support import plain

    axes = [[(torch.arange(n) + 0.5) / n for n in size] for size in ENCODER_LEVELS]
    centres = torch.cat([torch.cartesian_prod(*each).flip(1) for each in axes])
    shape = (1, sum(map(math.prod, ENCODER_LEVELS)), HEADS, len(ENCODER_LEVELS), POINTS)
    offsets = 2 * torch.randn(*shape[2:], 2) + torch.randn(*shape, 2)
    locations = (
        centres[:, None, None, None] + offsets / torch.tensor(ENCODER_LEVELS).flip(1)[:, None]
    )
    weights = torch.randn(shape).flatten(3).softmax(3).view(shape)
    inputs = torch.randn(*shape[:3], CHANNELS), locations, weights
    ours = Function(
        lambda value, *rest: torch_ext.deformable_attention(value, ENCODER_LEVELS, *rest)
    )
    return ours, lambda value, *rest: plain.attention(value, ENCODER_LEVELS, *rest), inputs


def _smooth(channels: int, *size: int) -> Tensor:
    coarse = torch.rand(1, channels, *(length // 16 for length in size))
    return F.interpolate(coarse, size, mode="bilinear" if len(size) == 2 else "trilinear")


def voxelmorph() -> Network:
    """MONAI's, which integrates its velocity in seven steps."""
    from monai.networks.nets import VoxelMorph

    class Registration(VoxelMorph):
        def forward(self, moving: Tensor, fixed: Tensor) -> Tensor:
            return super().forward(moving, fixed)[0]

    return Registration(), (_smooth(1, 80, 96, 112), _smooth(1, 80, 96, 112))


class Interpolator(nn.Module):
    """Like RIFE: three blocks, from coarse to fine, refine two flows and a mask between frames."""

    def __init__(self) -> None:
        super().__init__()
        self.blocks = nn.ModuleList(map(self._block, (96, 64, 32)))

    @staticmethod
    def _block(width: int) -> nn.Module:
        convolutions = [nn.Conv2d(11, width // 2, 3, 2, 1), nn.Conv2d(width // 2, width, 3, 2, 1)]
        convolutions += [nn.Conv2d(width, width, 3, 1, 1) for _ in range(8)]
        layers = (each for layer in convolutions for each in (layer, nn.LeakyReLU(0.2)))
        return nn.Sequential(*layers, nn.Conv2d(width, 5 * 16, 3, 1, 1), nn.PixelShuffle(4))

    def forward(self, first: Tensor, second: Tensor) -> Tensor:
        state, warped = first.new_zeros(1, 5, *first.shape[2:]), [first, second]
        for block, scale in zip(self.blocks, (4, 2, 1), strict=True):
            seen = F.interpolate(torch.cat([*warped, state], 1), None, 1 / scale, "bilinear")
            state = state + scale * F.interpolate(block(seen), None, float(scale), "bilinear")
            frames = (first, state[:, :2]), (second, state[:, 2:4])
            warped = [stock_warp(frame, flow, "border") for frame, flow in frames]
        return torch.lerp(*warped, state[:, 4:].sigmoid())


def rife() -> Network:
    return Interpolator(), (_smooth(3, 720, 1280), _smooth(3, 720, 1280))


def rt_detr() -> Network:
    """RT-DETR-R18 from transformers."""
    from transformers import RTDetrConfig, RTDetrForObjectDetection, RTDetrResNetConfig

    class Detector(RTDetrForObjectDetection):
        def forward(self, image: Tensor) -> Tensor:
            # Sorted, since rounding may swap two queries of nearly equal scores.
            return super().forward(pixel_values=image).logits.sort(1).values

    widths = [64, 128, 256, 512]
    backbone = RTDetrResNetConfig(
        layer_type="basic", depths=[2, 2, 2, 2], hidden_sizes=widths, out_indices=[2, 3, 4]
    )
    config = RTDetrConfig(
        backbone_config=backbone,
        freeze_backbone_batch_norms=False,
        encoder_in_channels=widths[1:],
        hidden_expansion=0.5,
        decoder_layers=3,
        num_denoising=0,
    )
    model, image = Detector(config), _smooth(3, 640, 640)
    # Without statistics in its norms, the features fade and all scores tie.
    torch.optim.swa_utils.update_bn([image], model)
    return model, (image,)


NETWORKS = {"voxelmorph": voxelmorph, "rife": rife, "rt-detr": rt_detr}
