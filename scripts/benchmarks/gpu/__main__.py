"""The command line of `scripts/gpu`."""

from __future__ import annotations

import argparse
import importlib.util
import signal
import sys
import time
from pathlib import Path

PARTS = """\
parts, in order:
  tests    a sample of the tests that runs every kernel
  rows     the nine workloads against ATen and cuDNN, forward and with the backward
  patch    the same as calls of F.grid_sample under patch()
  models   attention and correlation against plain torch
  nan      what torch returns for NaN, infinite and huge coordinates, beside patch()
  drawn    the nine workloads at odd sizes

The exit status is 1 if a step failed or ran out of time, and 2 without a GPU. A missed speed
target, or a difference from torch at odd coordinates, is only reported."""


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        prog="scripts/gpu",
        description="Test and time the CUDA kernels in under 8 minutes, and install nothing.",
        epilog=PARTS,
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    option = parser.add_argument
    option("--output", type=Path, default=Path("output/gpu.txt"), help="default: %(default)s")
    option("--seconds", type=float, default=450, help="for the whole run (default: %(default)s)")
    option(
        "--only",
        nargs="+",
        default=["*"],
        metavar="STEP",
        help="parts, or patterns for their steps: tests 'rows/feat*'",
    )
    option("--rehearse", action="store_true", help="on the emulator, at small sizes, with no GPU")
    return parser.parse_args()


if __name__ == "__main__":
    start, arguments = time.monotonic(), parse_arguments()
    if importlib.util.find_spec("torch") is None:
        print(f"scripts/gpu: needs torch and a GPU; {sys.executable} has no torch", file=sys.stderr)
        sys.exit(2)

    from scripts.benchmarks.gpu.run import run

    signal.signal(signal.SIGTERM, signal.default_int_handler)  # so that the children are stopped
    sys.exit(run(arguments, start))
