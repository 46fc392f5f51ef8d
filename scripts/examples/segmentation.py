"""Train a small 3-D segmentation on one scan, which RandomWarp augments in a DataLoader's workers.

The brain MRI is shipped by NiBabel, and its labels are four bands of its smoothed intensity. The
network sees it with noise. It trains on one half of the head, and is scored on the other.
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
from torch.utils.data import DataLoader, Dataset
from tqdm import tqdm

import onnx_export
import torch_ext

CLASSES, PATCH, BATCH, NOISE = 4, (32, 48, 16), 4, 0.1


def load_scan() -> tuple[torch.Tensor, torch.Tensor, tuple[float, ...]]:
    """The volume and its labels as `(1, X, Y, Z)`, and the voxel's size in millimetres."""
    scan = nibabel.load(Path(nibabel.__file__).parent / "tests/data/example4d.nii.gz")
    volume = ndimage.gaussian_filter(scan.get_fdata()[24:104, ..., 0], 1.0).astype(np.float32)
    volume /= volume.max()
    labels = np.digitize(volume, threshold_multiotsu(volume, classes=CLASSES, nbins=64))
    return torch.tensor(volume[None]), torch.tensor(labels[None]), scan.header.get_zooms()[:3]


def noisy(volume: torch.Tensor) -> torch.Tensor:
    return volume + NOISE * torch.randn_like(volume)


class Patches(Dataset):
    def __init__(
        self, volume: torch.Tensor, labels: torch.Tensor, spacing: tuple[float, ...], count: int
    ) -> None:
        self.pair, self.count = (volume, labels), count
        self.warp = torch_ext.nn.RandomWarp(
            PATCH,
            rotate=20,
            scale=(0.8, 1.25),
            shift=(6, 20, 3),
            flip=[0],
            elastic=2,
            spacing=spacing,
        )

    def __len__(self) -> int:
        return self.count

    def __getitem__(self, index: int) -> tuple[torch.Tensor, torch.Tensor]:
        volume, labels = self.warp(*self.pair)
        return noisy(volume), labels[0]


def dice(first: torch.Tensor, second: torch.Tensor) -> float:
    """The mean over the labels that are not background."""
    masks = [(first == label, second == label) for label in range(1, CLASSES)]
    return np.mean([2 * (a & b).sum().item() / (a.sum() + b.sum()).item() for a, b in masks])


def draw(patches: Patches, path: Path) -> None:
    figure = Figure(figsize=(10, 2.8), layout="constrained")
    for index, column in enumerate(figure.subplots(2, 6).T):
        volume, labels = (each[..., PATCH[2] // 2].squeeze() for each in patches[index])
        column[0].imshow(volume, cmap="gray", vmin=0, vmax=1)
        column[1].imshow(labels, vmin=0, vmax=CLASSES - 1)
        for axes in column:
            axes.set_axis_off()
    figure.suptitle("Six draws from one scan, and the labels that followed")
    figure.savefig(path)


def main(brief: bool, output: Path) -> None:
    torch.manual_seed(0)
    volume, labels, spacing = load_scan()
    (seen, unseen), (seen_labels, unseen_labels) = volume.chunk(2, 1), labels.chunk(2, 1)
    patches = Patches(seen, seen_labels, spacing, BATCH * (3 if brief else 300))

    model = torch.nn.Sequential(
        torch.nn.Conv3d(1, 8, 3, padding=1),
        torch.nn.BatchNorm3d(8),
        torch.nn.ReLU(),
        torch.nn.Conv3d(8, CLASSES, 3, padding=1),
    )
    optimizer = torch.optim.Adam(model.parameters(), 0.01)
    for inputs, targets in tqdm(DataLoader(patches, BATCH, num_workers=2)):
        optimizer.zero_grad()
        F.cross_entropy(model(inputs), targets).backward()
        optimizer.step()

    example = noisy(unseen[None])
    with torch.no_grad():
        print(f"Dice on the other half: {dice(model.eval()(example).argmax(1), unseen_labels):.3f}")
    output.mkdir(parents=True, exist_ok=True)
    draw(patches, output / "segmentation.png")
    sizes = ({2: "x", 3: "y", 4: "z"},)
    print(onnx_export.export(model, (example,), output / "segmentation.onnx", dynamic_shapes=sizes))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--brief", action="store_true", help="train for a few steps only")
    parser.add_argument("--output", type=Path, default=Path("output"))
    main(**vars(parser.parse_args()))
