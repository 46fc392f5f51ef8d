"""A video super-resolution network in the manner of BasicVSR++, on torch and torchvision alone.

It has that model's widths and its flow-guided deformable alignment of two earlier frames. It is
reduced to one pass each way with two residual blocks, and is given its flows.
"""

from __future__ import annotations

from itertools import pairwise

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torchvision.ops import DeformConv2d

WIDTH, OFFSET_GROUPS, TAPS, BLOCKS = 64, 16, 9, 2
LARGEST_RESIDUE = 10  # pixels


def _convolutions(*widths: int) -> nn.Sequential:
    layers = [nn.Conv2d(a, b, 3, padding=1) for a, b in pairwise(widths)]
    return nn.Sequential(*(x for layer in layers for x in (layer, nn.LeakyReLU(0.1))))[:-1]


def _warp(image: Tensor, flow: Tensor) -> Tensor:
    height, width = image.shape[2:]
    x = (torch.arange(width, device=flow.device) + flow[:, 0]) / (width - 1)
    y = (torch.arange(height, device=flow.device)[:, None] + flow[:, 1]) / (height - 1)
    return F.grid_sample(image, torch.stack([x, y], -1) * 2 - 1, align_corners=True)


class Trunk(nn.Module):
    def __init__(self, inputs: int) -> None:
        super().__init__()
        self.entry = _convolutions(inputs, WIDTH)
        self.blocks = nn.ModuleList(_convolutions(WIDTH, WIDTH, WIDTH) for _ in range(BLOCKS))

    def forward(self, *parts: Tensor) -> Tensor:
        features = self.entry(torch.cat(parts, 1))
        for block in self.blocks:
            features = features + block(features)
        return features


class Alignment(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.head = _convolutions(3 * WIDTH + 4, WIDTH, WIDTH, WIDTH, 3 * OFFSET_GROUPS * TAPS)
        self.convolution = DeformConv2d(2 * WIDTH, WIDTH, 3, padding=1)

    def forward(self, own: Tensor, earlier: list[Tensor], flows: list[Tensor]) -> Tensor:
        guesses = self.head(torch.cat([own, *map(_warp, earlier, flows), *flows], 1))
        residues, mask = guesses.split(2 * OFFSET_GROUPS * TAPS, 1)
        guides = [each.flip(1).repeat(1, OFFSET_GROUPS * TAPS // 2, 1, 1) for each in flows]
        offset = LARGEST_RESIDUE * residues.tanh() + torch.cat(guides, 1)
        return self.convolution(torch.cat(earlier, 1), offset, mask.sigmoid())


class Propagation(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.align, self.trunk = Alignment(), Trunk(2 * WIDTH)

    def forward(self, features: Tensor, flows: Tensor) -> Tensor:
        states = [torch.zeros_like(features[:1])] * 2
        for time, (own, flow) in enumerate(zip(features.split(1), flows.split(1), strict=True)):
            aligned = states[-1]
            if time:
                further = flow + _warp(flows[time - 1 : time], flow)
                aligned = self.align(own, states[:-3:-1], [flow, further])
            states.append(aligned + self.trunk(own, aligned))
        return torch.cat(states[2:])


class VideoNetwork(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.features, self.merge = Trunk(3), Trunk(3 * WIDTH)
        self.back, self.forth = Propagation(), Propagation()
        self.enlarge = nn.Sequential(_convolutions(WIDTH, 3 * 4**2), nn.PixelShuffle(4))

    def forward(self, frames: Tensor, flows: Tensor) -> Tensor:
        """Frames `(T, 3, H, W)`, and the flow `(T, 2, H, W)` from each to the one before."""
        features = self.features(frames)
        back = self.back(features.flip(0), -flows.flip(0)).flip(0)
        merged = self.merge(features, back, self.forth(back, flows))
        return self.enlarge(merged) + F.interpolate(frames, scale_factor=4, mode="bilinear")
