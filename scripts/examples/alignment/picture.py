"""The before-and-after picture."""

from __future__ import annotations

from pathlib import Path

import numpy as np
from matplotlib.figure import Figure


def draw(
    path: Path, fixed: np.ndarray, moving: np.ndarray, aligned: np.ndarray, flow: np.ndarray
) -> None:
    """The images are `(3, H, W)` in 0..1, and the flow is `(2, H, W)`."""
    panels = {
        "fixed": fixed,
        "moving": moving,
        "before: fixed in green, moving in magenta": _overlay(fixed, moving),
        "length of the learned flow, pixels": None,
        "moving, aligned": aligned,
        "after: grey where they agree": _overlay(fixed, aligned),
    }
    aspect = np.clip(fixed.shape[1] / fixed.shape[2], 0.3, 1.5)
    figure = Figure(figsize=(14, 9.3 * aspect + 0.6), layout="constrained")
    for axes, (title, image) in zip(figure.subplots(2, 3).flat, panels.items(), strict=True):
        if image is None:
            shown = axes.imshow(np.hypot(*flow), cmap="magma")
            figure.colorbar(shown, cax=axes.inset_axes((-0.04, 0, 0.025, 1)), location="left")
        else:
            axes.imshow(image.transpose(1, 2, 0).clip(0, 1))
        axes.set_title(title)
        axes.set_axis_off()
    figure.savefig(path, dpi=100)


def _overlay(green: np.ndarray, magenta: np.ndarray) -> np.ndarray:
    return np.stack([magenta.mean(0), green.mean(0), magenta.mean(0)])
