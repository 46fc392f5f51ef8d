"""Times the exported forms of one sampler in onnxruntime, beside torch's own export.

python -m scripts.benchmarks.export.speed [--row frame] [--align-corners] [--threads 1]
"""

import argparse
import statistics
import tempfile
import warnings
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch

import onnx_export
import torch_ext.nn
from onnx_export.report.text import table
from scripts.benchmarks.sampler import timing, workloads
from tests.support.runtimes import onnxruntime_runner, operators

FORMS = {
    "native, assume_finite": {"assume_finite": True},
    "native": {},
    "lowered": {"target": "portable"},
}


class Stock(torch.nn.Module):
    def __init__(self, padding: str, align_corners: bool) -> None:
        super().__init__()
        self.options: dict[str, Any] = {"padding_mode": padding, "align_corners": align_corners}

    def forward(self, input: torch.Tensor, grid: torch.Tensor) -> torch.Tensor:
        return torch.nn.functional.grid_sample(input, grid, **self.options)


def measure(padding: str, folder: Path, arguments: argparse.Namespace) -> list[tuple[str, ...]]:
    args = workloads.make_tensors(workloads.rows("cpu")[arguments.row], "cpu")
    spatial = range(args[0].dim() - 2)
    axes = ({2 + i: f"size{i}" for i in spatial}, {1 + i: f"points{i}" for i in spatial})
    stock = Stock(padding, arguments.align_corners).eval()
    paths = {name: folder / f"{index}.onnx" for index, name in enumerate(("stock", *FORMS))}
    torch.onnx.export(stock, args, paths["stock"], dynamic_shapes=axes, verbose=False)
    layer = torch_ext.nn.GridSample(**stock.options)
    for name, options in FORMS.items():
        onnx_export.export(layer, args, paths[name], dynamic_shapes=axes, validate=False, **options)

    feed = {"input": args[0].numpy(), "grid": args[1].numpy()}
    calls = {
        name: partial(onnxruntime_runner(path, arguments.threads), feed)
        for name, path in paths.items()
    }
    for call in calls.values():
        np.testing.assert_allclose(call()[0], stock(*args), atol=1e-3)
    times = timing.interleave(calls, "cpu", arguments.seconds)
    rows = []
    for name, path in paths.items():
        ratio = "{median:.2f} ({low:.2f} to {high:.2f})".format(
            **timing.ratio(times[name], times["stock"])
        )
        milliseconds = f"{1e3 * statistics.median(times[name]):.1f}"
        rows.append((padding, name, str(operators(path).total()), milliseconds, ratio))
    return rows


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--row", default="frame", choices=workloads.rows("cpu"))
    parser.add_argument("--padding", nargs="+", default=["zeros", "border", "reflection"])
    parser.add_argument("--align-corners", action="store_true")
    parser.add_argument("--threads", type=int, default=1)
    parser.add_argument("--seconds", type=float, default=3)
    arguments = parser.parse_args()
    warnings.simplefilter("ignore")
    with tempfile.TemporaryDirectory() as folder:
        rows = [row for each in arguments.padding for row in measure(each, Path(folder), arguments)]
    print(table(("padding", "form", "nodes", "ms", "time / stock (quartiles)"), rows))


if __name__ == "__main__":
    main()
