"""Classify rotated, scaled and shifted digits, with and without a SpatialTransformer.

The digits are the UCI handwritten digits of E. Alpaydin and C. Kaynak, shipped by scikit-learn.
"""

import argparse
from pathlib import Path

import torch
import torch.nn.functional as F
from matplotlib.figure import Figure
from sklearn.datasets import load_digits
from torch import nn
from tqdm import trange

import onnx_export
import torch_ext

SIZE = (28, 28)
TRAINING_DIGITS = 1300  # the other 497 are the test set


def distort(digits: torch.Tensor) -> torch.Tensor:
    """Each 8×8 digit, turned by up to 45° and dropped somewhere on a larger canvas."""
    angle, zoom, x, y = torch.rand(4, len(digits)) * 2 - 1
    cos, sin = (turn(angle * torch.pi / 4) * (2 + 0.4 * zoom) for turn in (torch.cos, torch.sin))
    theta = torch.stack([cos, -sin, 0.8 * x, sin, cos, 0.8 * y], 1).view(-1, 2, 3)
    return torch_ext.affine_sample(digits, theta, SIZE)


def convnet(outputs: int) -> nn.Module:
    return nn.Sequential(
        *(nn.Conv2d(1, 8, 5, stride=2, padding=2), nn.ReLU()),
        *(nn.Conv2d(8, 16, 5, stride=2, padding=2), nn.ReLU()),
        *(nn.Flatten(), nn.Linear(16 * 7 * 7, 32), nn.ReLU(), nn.Linear(32, outputs)),
    )


def train(model: nn.Module, digits: torch.Tensor, labels: torch.Tensor, steps: int) -> None:
    optimizer = torch.optim.Adam(model.parameters())
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimizer, 4e-3, total_steps=steps)
    for _ in trange(steps):
        batch = torch.randint(len(digits), (64,))
        optimizer.zero_grad()
        F.cross_entropy(model(distort(digits[batch])), labels[batch]).backward()
        nn.utils.clip_grad_norm_(model.parameters(), 1.0)
        optimizer.step()
        schedule.step()


def main(brief: bool, output: Path) -> None:
    data = load_digits()
    digits, labels = torch.tensor(data.images).float()[:, None] / 16, torch.tensor(data.target)
    torch.manual_seed(0)
    test, answers = distort(digits[TRAINING_DIGITS:].repeat(5, 1, 1, 1)), labels[TRAINING_DIGITS:]

    transformer = torch_ext.nn.SpatialTransformer(nn.Sequential(convnet(16), nn.Tanh()), 16)
    for name, front in {"without": nn.Identity(), "with": transformer}.items():
        torch.manual_seed(1)  # the same classifier and the same batches for both
        model = nn.Sequential(front, convnet(10))
        train(model, digits[:TRAINING_DIGITS], labels[:TRAINING_DIGITS], 20 if brief else 1500)
        accuracy = (model(test).argmax(1) == answers.repeat(5)).float().mean()
        print(f"Test accuracy {name} the transformer: {accuracy:.1%}")

    figure = Figure(figsize=(12, 2.6), layout="constrained")
    figure.suptitle("Test digits (top), and what the transformer hands to the classifier")
    shown = torch.cat([test[:12], transformer(test[:12]).detach()])
    for axes, image in zip(figure.subplots(2, 12).flat, shown, strict=True):
        axes.imshow(image[0].numpy(), cmap="gray")
        axes.set_axis_off()
    output.mkdir(parents=True, exist_ok=True)
    figure.savefig(output / "spatial_transformer.png")

    path = output / "spatial_transformer.onnx"
    print(onnx_export.export(model.eval(), (test[:4],), path, dynamic_shapes=({0: "batch"},)))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--brief", action="store_true", help="train for a few steps only")
    parser.add_argument("--output", type=Path, default=Path("output"))
    main(**vars(parser.parse_args()))
