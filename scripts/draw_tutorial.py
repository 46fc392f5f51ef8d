"""Draws the tutorial's pictures by running its code, and the README's by training the demo's model.

Run it as `python -m scripts.draw_tutorial`.
"""

import os
import re
import tempfile
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import torch
import torch.nn.functional as F
from matplotlib.figure import Figure
from PIL import Image
from skimage.data import stereo_motorcycle

from scripts.examples.alignment.images import to_working_size
from scripts.examples.alignment.network import Aligner, train

DOCS = Path(__file__).resolve().parent.parent / "docs"
BEFORE, AFTER = "before: left in green, right in magenta", "after: grey where they agree"
DEMO_STEPS = 80


def run_tutorial() -> SimpleNamespace:
    """Its variables at the end."""
    page = (DOCS / "tutorial.md").read_text("utf-8")
    exec("\n".join(re.findall(r"^```python\n(.*?)^```", page, re.M | re.S)), names := {})
    return SimpleNamespace(**names)


def pixels(image) -> np.ndarray:
    return np.asarray(image)[0].transpose(1, 2, 0).clip(0, 1)


def overlay(green, magenta) -> np.ndarray:
    return np.stack([pixels(each).mean(-1) for each in (magenta, green, magenta)], -1)


def length(flow: torch.Tensor) -> np.ndarray:
    return flow.norm(dim=0).numpy()


def save(figure: Figure, name: str) -> None:
    path = DOCS / "images" / f"{name}.jpg"
    figure.savefig(path, dpi=100, bbox_inches="tight", pil_kwargs={"quality": 85, "subsampling": 0})


def draw_row(name: str, panels: dict[str, np.ndarray]) -> None:
    """A panel without colours gets a colour bar."""
    figure = Figure(figsize=(10, 7 / len(panels) + 0.4), layout="constrained")
    for axes, (title, image) in zip(figure.subplots(1, len(panels)), panels.items(), strict=True):
        shown = axes.imshow(image, cmap="magma")
        if image.ndim == 2:
            figure.colorbar(shown, cax=axes.inset_axes((1.02, 0, 0.03, 1)))
        axes.set_title(title, fontsize=11)
        axes.set_axis_off()
    save(figure, name)


def draw_check(page: SimpleNamespace) -> None:
    declared = page.stale.graph.output[0].type.tensor_type.shape.dim[3].dim_value
    runs = page.report.runs
    figure = Figure(figsize=(10, 2), layout="constrained")
    for axes, run in zip(figure.subplots(1, len(runs)), runs, strict=True):
        size = run["height"], run["width"]
        axes.imshow(pixels(page.model(F.interpolate(page.right, size, mode="bilinear"))))
        axes.plot([0, declared, declared, 0, 0], [0, 0, size[0], size[0], 0], "c", linewidth=3)
        axes.set_title(
            f"declared {declared} (the frame), observed {size[1]}", fontsize=11, loc="left"
        )
        axes.set(xlim=(-2, max(each["width"] for each in runs)), ylim=(size[0] + 2, -2))
        axes.set_axis_off()
    save(figure, "tutorial-check")


@torch.no_grad()
def draw_tutorial(page: SimpleNamespace) -> None:
    before = overlay(page.left, page.right)
    rows = {
        "sample": {name: pixels(getattr(page, name)) for name in ("left", "turned", "wrapped")},
        "warp": {
            "left in green, right in magenta": before,
            "length of the flow, pixels": length(page.flow[0]),
            "warped": pixels(page.warped),
        },
        "train": {
            BEFORE: before,
            "length of the learned flow, pixels": length(page.model.flow(before.shape[:2])[0]),
            AFTER: overlay(page.left, page.model(page.right)),
        },
        "export": {
            "before, at 741×500": overlay(page.large_left, page.large_right),
            "after, in onnxruntime": overlay(page.large_left, page.aligned),
        },
        "library": {
            "with the library": pixels(page.fast),
            "difference, in 8-bit grey levels": 255 * abs(page.fast - page.aligned)[0].max(0),
        },
    }
    for step, panels in rows.items():
        draw_row(f"tutorial-{step}", panels)
    draw_check(page)


def draw_demo() -> None:
    pair = to_working_size(*map(Image.fromarray, stereo_motorcycle()[:2]))
    fixed, moving = map(torch.from_numpy, pair)
    torch.manual_seed(0)
    model = Aligner(tuple(fixed.shape[2:]))
    train(model, moving, fixed, DEMO_STEPS)
    with torch.no_grad():
        panels = {
            "two photographs, in green and magenta": overlay(fixed, moving),
            "length of the learned flow, pixels": length(model.eval().motion(moving)),
            "aligned: grey where they agree": overlay(fixed, model(moving)),
        }
    draw_row("demo", panels)


def main() -> None:
    with tempfile.TemporaryDirectory() as folder:
        os.chdir(folder)  # the tutorial writes a model
        page = run_tutorial()
        os.chdir(DOCS)
    draw_tutorial(page)
    draw_demo()


if __name__ == "__main__":
    main()
