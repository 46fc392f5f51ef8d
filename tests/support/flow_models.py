"""Small networks, written as their authors write them, with torch's own functions."""

import torch
from torch import nn
from torch.nn import functional

GRIDS = {}


class Rife(nn.Module):
    """Estimates a flow at half size, and warps by a grid from `torch.linspace` that it caches."""

    def __init__(self):
        super().__init__()
        self.flow = nn.Conv2d(6, 2, 3, padding=1)

    def forward(self, first, second):
        pair = functional.interpolate(
            torch.cat([first, second], 1), scale_factor=0.5, mode="bilinear"
        )
        flow = 2 * functional.interpolate(self.flow(pair), scale_factor=2, mode="bilinear")
        n, _, h, w = flow.shape
        key = str(flow.size())
        if key not in GRIDS:
            across = torch.linspace(-1.0, 1.0, w).view(1, 1, 1, w).expand(n, -1, h, -1)
            down = torch.linspace(-1.0, 1.0, h).view(1, 1, h, 1).expand(n, -1, -1, w)
            GRIDS[key] = torch.cat([across, down], 1)
        moves = torch.cat([flow[:, :1] / ((w - 1.0) / 2.0), flow[:, 1:] / ((h - 1.0) / 2.0)], 1)
        grid = (GRIDS[key] + moves).permute(0, 2, 3, 1)
        return functional.grid_sample(first, grid, padding_mode="border", align_corners=True)


class Raft(nn.Module):
    """All-pairs correlation at an eighth of the size, lookups, and convex upsampling."""

    def __init__(self, levels=2, radius=1, iterations=2):
        super().__init__()
        self.levels, self.radius, self.iterations = levels, radius, iterations
        self.encoder = nn.Sequential(
            nn.Conv2d(3, 4, 7, 2, 3), nn.Conv2d(4, 4, 3, 2, 1), nn.Conv2d(4, 4, 3, 2, 1)
        )
        self.update = nn.Conv2d(levels * (2 * radius + 1) ** 2, 2, 3, padding=1)
        self.mask = nn.Conv2d(4, 9 * 64, 1)

    def forward(self, first, second):
        n, _, height, width = first.shape
        features, others = self.encoder(torch.cat([first, second])).split([n, n])
        _, c, h, w = features.shape
        volume = features.view(n, c, h * w).transpose(1, 2) @ others.view(n, c, h * w)
        pyramid = [volume.reshape(n * h * w, 1, h, w) / torch.sqrt(torch.tensor(c).float())]
        for _ in range(self.levels - 1):
            pyramid.append(functional.avg_pool2d(pyramid[-1], 2, stride=2))
        axes = torch.meshgrid(torch.arange(height // 8), torch.arange(width // 8), indexing="ij")
        start = centres = torch.stack(axes[::-1]).float()[None].repeat(n, 1, 1, 1)
        for _ in range(self.iterations):
            points = centres.permute(0, 2, 3, 1).reshape(n * h * w, 1, 1, 2)
            found = [
                self.look_up(x, points / 2**i).view(n, h, w, -1) for i, x in enumerate(pyramid)
            ]
            centres = centres + self.update(torch.cat(found, -1).permute(0, 3, 1, 2))
        mask = self.mask(features).view(n, 1, 9, 8, 8, h, w).softmax(2)
        flow = functional.unfold(8 * (centres - start), 3, padding=1).view(n, 2, 9, 1, 1, h, w)
        return (mask * flow).sum(2).permute(0, 1, 4, 2, 5, 3).reshape(n, 2, 8 * h, 8 * w)

    def look_up(self, volume, points):
        steps = torch.linspace(-self.radius, self.radius, 2 * self.radius + 1)
        x, y = (points + torch.stack(torch.meshgrid(steps, steps, indexing="ij"), -1)).split(1, -1)
        h, w = volume.shape[-2:]
        grid = torch.cat([2 * x / (w - 1) - 1, 2 * y / (h - 1) - 1], -1)
        return functional.grid_sample(volume, grid, align_corners=True)
