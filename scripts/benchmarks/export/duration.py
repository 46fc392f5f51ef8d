"""Times whole exports of a RIFE-like network, with fixed sizes and with dynamic ones.

Usage: python -m scripts.benchmarks.export.duration [ROUNDS]
"""

import statistics
import sys
import tempfile
import time
from pathlib import Path

import torch
from torch.export import Dim

import onnx_export
from scripts.benchmarks.export.networks import Interpolator

AXES = {
    "fixed": None,
    "32 * Dim": {2: 32 * Dim("h"), 3: 32 * Dim("w")},
    "free": {2: "height", 3: "width"},
}


def seconds(axes: dict | None, path: Path) -> float:
    torch.manual_seed(0)
    model, frames = Interpolator(), tuple(torch.rand(2, 1, 3, 128, 192))
    start = time.perf_counter()
    onnx_export.export(model, frames, path, dynamic_shapes=axes and (axes, axes))
    return time.perf_counter() - start


def main() -> None:
    torch.set_num_threads(1)
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder) / "model.onnx"
        onnx_export.export(torch.nn.ReLU(), torch.ones(1), path)  # the imports
        rounds = [
            {name: seconds(axes, path) for name, axes in AXES.items()}
            for _ in range(int(sys.argv[1]) if sys.argv[1:] else 3)
        ]
    for name in AXES:
        median = statistics.median(each[name] for each in rounds)
        ratio = statistics.median(each[name] / each["fixed"] for each in rounds)
        print(f"{name:10} {median:5.1f} s  {ratio:.2f} times the fixed")


if __name__ == "__main__":
    main()
