"""Whole jobs that spend most of their time in or around the sampler."""

from __future__ import annotations

import torch
import torch.nn.functional as F

import torch_ext
from scripts.benchmarks.sampler.contenders import OURS
from scripts.benchmarks.sampler.planning import NEW_SHAPES
from scripts.benchmarks.sampler.resampling import Job
from scripts.benchmarks.sampler.timing import Call


def _spacing() -> dict[str, Call]:
    """MONAI resamples a scan of 1.5 mm voxels to 1 mm."""
    from monai.data import MetaTensor
    from monai.transforms import Spacing

    affine = torch.diag(torch.tensor([1.5, 1.5, 1.5, 1.0], dtype=torch.float64))
    scan, spacing = MetaTensor(torch.rand(1, 97, 93, 99), affine), Spacing(1.0)

    def patched() -> torch.Tensor:
        with torch_ext.patch():
            return spacing(scan)

    return {OURS: patched, "torch": lambda: spacing(scan)}


def _eikonal() -> dict[str, Call]:
    """The gradient of a signed distance field's loss, which holds the field's own slope."""
    grid = torch_ext.nn.FeatureGrid(8, (157, 163, 159))
    weight = grid.weight.detach().movedim(-1, 0)[None].contiguous().requires_grad_()
    points = (torch.rand(4096, 3) * 1.8 - 0.9).requires_grad_()

    def step(features: torch.Tensor, parameter: torch.Tensor) -> torch.Tensor:
        distance = features.sum(-1)
        (slope,) = torch.autograd.grad(distance.sum(), points, create_graph=True)
        loss = distance.square().mean() + (slope.norm(dim=-1) - 1).square().mean()
        return torch.autograd.grad(loss, parameter)[0]

    def stock() -> torch.Tensor:
        samples = F.grid_sample(weight, points[None, None, None], align_corners=False)
        return step(samples.flatten(2)[0].T, weight)[0].movedim(0, -1)

    return {OURS: lambda: step(grid(points), grid.weight), "torch": stock}


WHOLE_JOBS = [
    Job("monai-spacing", _spacing, tolerance=1e-6),
    Job("eikonal", _eikonal, tolerance=1e-5, backward=True),
    *NEW_SHAPES,
]
