"""Learn a signed distance field on FeatureGrids from an outline, with an eikonal loss.

The outline is Andreas Preuss's horse (CC0), shipped by scikit-image. Training sees points on it
and which side is inside, and never a distance.
"""

import argparse
from pathlib import Path

import numpy as np
import torch
from matplotlib.figure import Figure
from scipy import ndimage
from skimage import data, measure
from tqdm import trange

import onnx_export
import torch_ext

SIDE = 440  # pixels of the square that the points' -1..1 spans


class DistanceField(torch.nn.Module):
    """Points `(..., 2)` to distances `(...)`: the sum of four grids, from coarse to fine."""

    def __init__(self) -> None:
        super().__init__()
        self.grids = torch.nn.ModuleList(
            torch_ext.nn.FeatureGrid(1, (side, side), align_corners=True, order="ij")
            for side in (8, 20, 48, 128)
        )

    def forward(self, points: torch.Tensor) -> torch.Tensor:
        # Scaled by its cell's width, a step of the optimizer changes each grid's slope alike.
        return sum(grid(points) / grid.size[0] for grid in self.grids).squeeze(-1)


def main(brief: bool, output: Path) -> None:
    outside = np.pad(data.horse(), ((56, 56), (20, 20)), constant_values=True)
    pitch = 2 / (SIDE - 1)
    outline = torch.tensor(np.concatenate(measure.find_contours(outside))).float() * pitch - 1
    sides = torch.tensor(outside)[None, None]

    torch.manual_seed(0)
    model, steps = DistanceField(), 20 if brief else 600
    optimizer = torch.optim.Adam(model.parameters(), 0.1)
    schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, steps)
    for step in trange(steps):
        points = (torch.rand(4096, 2) * 2 - 1).requires_grad_()
        is_outside = torch_ext.grid_sample(
            sides, points[None], "nearest", "border", True, order="ij"
        )
        distance = model(points)
        (slope,) = torch.autograd.grad(distance.sum(), points, create_graph=True)
        excess = slope.norm(dim=-1) - 1
        depth = torch.where(is_outside[0, 0], distance, -distance)
        misplaced = model(outline).abs().mean() + 30 * (-depth).relu().mean()
        # Wrinkled fields have unit slope too. The distance is the one furthest from zero, so the
        # field is pulled outward at first, and a slope below 1 is only penalized late.
        progress = step / steps
        eikonal = (torch.where(excess > 0, 1, progress**4) * excess.square()).mean()
        optimizer.zero_grad()
        (misplaced + eikonal - 0.5 * (1 - progress) ** 2 * depth.mean()).backward()
        optimizer.step()
        schedule.step()

    pixels = torch.cartesian_prod(*[torch.arange(SIDE) * pitch - 1] * 2)
    learned = model(pixels).detach().view(SIDE, SIDE).numpy() / pitch
    edt = ndimage.distance_transform_edt
    exact = np.where(outside, edt(outside) - 0.5, 0.5 - edt(~outside))
    print(f"Mean of |slope - 1|: {excess.abs().mean():.3f}")
    print(f"Mean error against the exact distance: {np.abs(learned - exact).mean():.2f} pixels")

    figure = Figure(figsize=(10, 5.2), layout="constrained")
    fields = {"learned": learned, "exact (SciPy)": exact}
    for axes, (title, field) in zip(figure.subplots(1, 2), fields.items(), strict=True):
        axes.imshow(field, cmap="RdBu", vmin=-120, vmax=120)
        axes.contour(field, np.arange(-60, 200, 15), colors="black", linewidths=0.5)
        axes.set_title(title)
        axes.set_axis_off()
    output.mkdir(parents=True, exist_ok=True)
    figure.savefig(output / "signed_distance.png")

    path = output / "signed_distance.onnx"
    print(onnx_export.export(model.eval(), (outline,), path, dynamic_shapes=({0: "points"},)))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--brief", action="store_true", help="train for a few steps only")
    parser.add_argument("--output", type=Path, default=Path("output"))
    main(**vars(parser.parse_args()))
