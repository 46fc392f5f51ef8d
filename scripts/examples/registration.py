"""Register a brain MRI in 3-D with a B-spline DeformationField, and carry its label map along.

The scan is shipped by NiBabel, and its labels are four bands of intensity. The moving volume is the
scan under a random smooth deformation made with SciPy. Both are first resampled, by the scan's own
affine, to cubic voxels along the scanner's axes. Training sees no labels.
"""

import argparse
from pathlib import Path

import nibabel
import numpy as np
import torch
import torch.nn.functional as F
from matplotlib.figure import Figure
from scipy import ndimage
from skimage.filters import threshold_multiotsu
from tqdm import trange

import onnx_export
import torch_ext

VOXEL_MM = 2.0
SIZE = (28, 96, 80)  # along the scanner's z, y and x


def load_pair() -> tuple[list[np.ndarray], np.ndarray]:
    """The fixed volume and its labels, then the moving ones; and their affine, to millimetres."""
    scan = nibabel.load(Path(nibabel.__file__).parent / "tests/data/example4d.nii.gz")
    volume = ndimage.gaussian_filter(scan.get_fdata()[..., 0], 0.7).astype(np.float32)
    volume /= volume.max()
    labels = np.digitize(volume, threshold_multiotsu(volume, classes=4, nbins=64))

    knots = np.random.default_rng(0).normal(size=(3, 7, 5, 3)) * np.reshape([3, 3, 1], (3, 1, 1, 1))
    shifts = [ndimage.zoom(each, np.divide(volume.shape, each.shape)) for each in knots]
    positions = np.indices(volume.shape) + shifts
    moving = ndimage.map_coordinates(volume, positions, order=3, mode="nearest")
    moving_labels = ndimage.map_coordinates(labels, positions, order=0, mode="nearest")
    return [volume, labels, moving, moving_labels], scan.affine


def to_scanner_axes(array: np.ndarray, affine: np.ndarray) -> torch.Tensor:
    """`(1, 1, *SIZE)` around the scan's centre. The scan itself is tilted and mirrored."""
    axes = VOXEL_MM * np.eye(3)[::-1]
    centre = nibabel.affines.apply_affine(affine, (np.array(array.shape) - 1) / 2)
    upright = nibabel.affines.from_matvec(axes, centre - axes @ (np.array(SIZE) - 1) / 2)
    matrix = torch.from_numpy(np.linalg.inv(affine) @ upright)
    volume = torch.from_numpy(array)[None, None]
    if not volume.is_floating_point():
        return torch_ext.resample(volume, matrix, SIZE, "label", order="ij")
    coefficients = torch_ext.spline_coefficients(volume, align_corners=True)
    return torch_ext.resample(coefficients, matrix, SIZE, "bspline", order="ij")


def dice(first: torch.Tensor, second: torch.Tensor) -> float:
    """The mean over the three labels that are not background."""
    masks = [(first == label, second == label) for label in (1, 2, 3)]
    return np.mean([2 * (a & b).sum().item() / (a.sum() + b.sum()).item() for a, b in masks])


def main(brief: bool, output: Path) -> None:
    arrays, affine = load_pair()
    fixed, fixed_labels, moving, moving_labels = (to_scanner_axes(each, affine) for each in arrays)
    size = fixed.shape[2:]

    field = torch_ext.nn.DeformationField(
        (5, 13, 11), steps=5, basis="bspline", padding_mode="border"
    )
    optimizer = torch.optim.Adam(field.parameters(), 0.01)
    for _ in trange(5 if brief else 150):
        roughness = sum(field.displacement.diff(dim=axis).square().mean() for axis in (2, 3, 4))
        optimizer.zero_grad()
        (F.mse_loss(field(moving), fixed) + 0.02 * roughness).backward()
        optimizer.step()

    with torch.no_grad():
        moved = field(moving)
        moved_labels = torch_ext.warp(moving_labels, field.flow(size), "label", "border")
        before, after = (dice(each, fixed_labels) for each in (moving_labels, moved_labels))
        print(f"Dice: {before:.3f} before, {after:.3f} after")
        print(f"Least Jacobian determinant: {field.jacobian_determinant(size).min():.2f}")
        print(f"Mean error after warping back: {F.l1_loss(field.inverse(moved), moving):.4f}")

    figure = Figure(figsize=(9, 7.4), layout="constrained")
    columns = {
        "fixed": (fixed, fixed_labels),
        f"moving, Dice {before:.2f}": (moving, moving_labels),
        f"registered, Dice {after:.2f}": (moved, moved_labels),
    }
    for (top, bottom), title in zip(figure.subplots(2, 3).T, columns, strict=True):
        top.set_title(title)
        for axes, volume, colours in zip(
            (top, bottom), columns[title], ("gray", None), strict=True
        ):
            axes.imshow(volume[0, 0, size[0] // 2].numpy(), cmap=colours, origin="lower")
            axes.set_axis_off()
    output.mkdir(parents=True, exist_ok=True)
    figure.savefig(output / "registration.png")

    sizes = ({2: "depth", 3: "height", 4: "width"},)
    path = output / "registration.onnx"
    print(onnx_export.export(field.eval(), (moving,), path, dynamic_shapes=sizes))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--brief", action="store_true", help="train for a few steps only")
    parser.add_argument("--output", type=Path, default=Path("output"))
    main(**vars(parser.parse_args()))
