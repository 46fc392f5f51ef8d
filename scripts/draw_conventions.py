"""Draws docs/images/conventions.png. The lower rows are computed by the sampler itself."""

from pathlib import Path

import matplotlib.pyplot as plt
import torch
from matplotlib.axes import Axes
from skimage import data

import torch_ext

WIDTH = 4
RULERS = {
    'coords="pixel"': {x: f"{x}" for x in range(WIDTH)},
    "align_corners=False": {-0.5: "−1", 1.5: "0", 3.5: "1"},  # noqa: RUF001
    "align_corners=True": {0: "−1", 1.5: "0", 3: "1"},  # noqa: RUF001
}
PADDINGS = ["zeros", "constant", "border", "reflection", "circular", ("circular", "border")]


def draw_ruler(axes: Axes, title: str, marks: dict[float, str]) -> None:
    axes.imshow([range(WIDTH)], cmap="Blues", vmin=-1, vmax=6, aspect=0.6)
    axes.plot(range(WIDTH), [0] * WIDTH, "k.")
    axes.set(title=title, yticks=[], xticks=list(marks), xticklabels=list(marks.values()))
    axes.tick_params(length=8, width=2, color="crimson")


def draw_padding(axes: Axes, image: torch.Tensor, padding: str | tuple[str, ...]) -> None:
    zoom_out = torch.eye(2, 3)[None] * 2.4
    fill = 0.6 if padding == "constant" else 0
    seen = torch_ext.affine_sample(image, zoom_out, (200, 200), padding_mode=padding, fill=fill)
    axes.imshow(seen[0].permute(1, 2, 0).clamp(0, 1), extent=(-2.4, 2.4, 2.4, -2.4))
    axes.plot([-1, 1, 1, -1, -1], [-1, -1, 1, 1, -1], "w", linewidth=1)
    axes.set(title=f"{padding!r}" + (f", fill={fill}" if fill else ""), xticks=[], yticks=[])


def main() -> None:
    plt.rcParams.update({"axes.titlesize": 9, "font.size": 9})
    figure = plt.figure(figsize=(10, 3.3), layout="constrained")
    top, bottom = figure.subfigures(2, height_ratios=(2, 3))
    for axes, ruler in zip(top.subplots(1, len(RULERS)), RULERS.items(), strict=True):
        draw_ruler(axes, *ruler)
    photograph = torch.from_numpy(data.astronaut()).permute(2, 0, 1)[None] / 255
    image = torch.nn.functional.avg_pool2d(photograph, 6)
    for axes, padding in zip(bottom.subplots(1, len(PADDINGS)), PADDINGS, strict=True):
        draw_padding(axes, image, padding)
    figure.savefig(Path(__file__).parent.parent / "docs/images/conventions.png", dpi=90)


if __name__ == "__main__":
    main()
