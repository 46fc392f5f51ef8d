"""Exports real architectures with random weights, and holds each verdict against a separate run.

An export must either pass and agree with torch on inputs that validation did not see, or fail
with a finding that names the line at fault. Needs the `peers` extra.

Usage: python -m scripts.benchmarks.export.architectures [--fixed] [NAME...]
"""

import argparse
import sys
import tempfile
import time
import warnings
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch
from torch.utils._pytree import tree_leaves, tree_map

import onnx_export
from scripts.benchmarks.export.models import ARCHITECTURES, REFUSED, Architecture
from tests.support.runtimes import onnxruntime_runner, operators

UNSEEN = {"batch": 5, "height": 192, "width": 160}
LARGEST_ERROR = 1e-3


class Outcome(NamedTuple):
    causes: list[onnx_export.Finding]  # the errors of every attempt that failed
    dynamic: list[str]  # in the last attempt
    error: float | None = None  # None if no file was written
    samplers: int = 0

    @property
    def is_sound(self) -> bool:
        return self.error is not None and self.error < LARGEST_ERROR

    def is_refused_for(self, code: str) -> bool:
        lines = [each.details.get("line") or "" for each in self.causes]
        return self.error is None and any(code in line for line in lines)


def attempt(name: str, path: Path, dynamic: Sequence[str] = tuple(UNSEEN)) -> Outcome:
    """Axes that the export calls frozen are left out, attempt by attempt, until it passes."""
    causes: list[onnx_export.Finding] = []
    while True:
        torch.manual_seed(0)
        architecture = ARCHITECTURES[name]()  # anew, since a run may leave a cached grid in it
        args = architecture.make_args(*architecture.example)
        print(f"\n== {name}, dynamic in {', '.join(dynamic) or 'nothing'}", flush=True)
        shapes = tree_map(
            lambda axes: {axis: size for axis, size in axes.items() if size in dynamic},  # noqa: B023
            architecture.dynamic_shapes,
            is_leaf=lambda x: isinstance(x, dict),
        )
        try:
            report = onnx_export.export(architecture.model, args, path, dynamic_shapes=shapes)
            break
        except onnx_export.ExportError as error:
            print(*error.report.errors, sep="\n")
            causes += error.report.errors
            named = [each.details for each in causes if each.details.get("line")]
            frozen = {size for cause in named for size in cause.get("frozen", ())}
            if frozen.isdisjoint(dynamic):
                return Outcome(causes, list(dynamic))
            dynamic = [size for size in dynamic if size not in frozen]
    print(*report.findings, f"passed at {report.runs}", sep="\n")
    names = [views.name for views in report.values.values() if views.role == "input"]
    worst = _error_on_new_inputs(architecture, path, names, dynamic)
    return Outcome(causes, list(dynamic), worst, operators(path)["GridSample"])


def _error_on_new_inputs(
    architecture: Architecture, path: Path, names: list[str], dynamic: Sequence[str]
) -> float:
    """Absolute, or relative where a value is larger than 1. Equal infinities agree."""
    sizes = zip(UNSEEN, architecture.example, strict=True)
    args = architecture.make_args(*(UNSEEN[name] if name in dynamic else n for name, n in sizes))
    feed = {name: x.numpy() for name, x in zip(names, tree_leaves(args), strict=True)}
    with torch.no_grad():
        expected = [x.numpy() for x in tree_leaves(architecture.model.eval()(*args))]
    with np.errstate(invalid="ignore"):
        errors = [
            np.where(a == b, 0, np.abs(a - b) / np.maximum(np.abs(b), 1)).max()
            for a, b in zip(onnxruntime_runner(path)(feed), expected, strict=True)
        ]
    return float(np.max(errors))


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--fixed", action="store_true", help="make no size dynamic")
    parser.add_argument("names", nargs="*", metavar="NAME", help=", ".join(ARCHITECTURES))
    options = parser.parse_args()
    warnings.simplefilter("ignore")
    failed = []
    with tempfile.TemporaryDirectory() as folder:
        for name in options.names or ARCHITECTURES:
            start = time.perf_counter()
            outcome = attempt(name, Path(folder) / "m.onnx", [] if options.fixed else list(UNSEEN))
            verdict = "no file" if outcome.error is None else f"error {outcome.error:.0e}"
            print(
                f"-> {name}: {verdict}, dynamic in {', '.join(outcome.dynamic) or 'nothing'}, "
                f"{outcome.samplers} GridSample, {time.perf_counter() - start:.0f} s"
            )
            if not (outcome.is_refused_for(REFUSED[name]) if name in REFUSED else outcome.is_sound):
                failed.append(name)
    print(f"\nwithout a sound export or a named cause: {', '.join(failed) or 'none'}")
    return int(bool(failed))


if __name__ == "__main__":
    sys.exit(main())
