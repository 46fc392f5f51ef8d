"""The benchmark's command line."""

from __future__ import annotations

import argparse
import os
import sys
from pathlib import Path

SUITES = {
    "rows": "the nine workloads of the headline figure",
    "options": "other modes, paddings and dtypes",
    "fused": "warp and affine_sample against building a grid for torch, with peak memory",
    "neighbours": "patch(), nearest, bytes, halves, odd channels and fills, against their like",
    "threads": "what a second thread gains, beside what it gains for a copy",
    "overhead": "a 1x1x4x4 call, and a batch of digits",
    "scaling": "our time for ten times the points",
    "memory": "peak and scratch memory on the nine rows",
    "sweep": "1 to 512 channels, odd sizes, sparse to dense points, both layouts",
    "patched": "400 drawn calls of every mode, padding, type, layout and size, under patch()",
    "deterministic": "our backward under torch.use_deterministic_algorithms, against without",
    "training": "MONAI, kornia, Deformable DETR and BasicVSR++ steps, with and without patch()",
    "attention": "deformable attention, against its form in plain torch, with peak memory",
    "correlation": "RAFT's 12 lookups, against the volume of all pairs, with peak memory",
    "recipes": "torchvision's two layers under patch(), forward warping and a cost volume",
    "augmentation": "RandomWarp on a scan with labels, against MONAI",
    "transforms": "torchvision's random transforms on photographs, with and without patch()",
    "ndimage": "torch_ext.ndimage on volumes, against SciPy",
    "resample": "photographs and scans, against OpenCV, kornia, SciPy and torch-interpol",
    "onnxruntime": "exported samplers and whole models, with and without the operator library",
    "jobs": "MONAI's Spacing under patch(), an eikonal step, and a shape never seen before",
    "all": "every one of them",
}


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        prog="scripts/bench",
        description="Check gridwarp's results against torch's, then time it beside its peers.",
        epilog="suites:\n" + "\n".join(f"  {name:15}{text}" for name, text in SUITES.items()),
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    option = parser.add_argument
    option("--device", choices=["cpu", "cuda"], default="cpu")
    option("--suite", nargs="+", choices=SUITES, default=["rows"], metavar="SUITE", help="below")
    option("--rows", nargs="+", default=["*"], metavar="NAME", help="names, or patterns: 'feat*'")
    option("--list", action="store_true", help="print the chosen rows' names and stop")
    option(
        "--passes",
        nargs="+",
        choices=["forward", "tracked", "backward", "both"],
        help="tracked: the forward with autograd recording; both: forward plus backward",
    )
    option(
        "--peers",
        nargs="+",
        choices=["torch", "aten", "compile", "cv2"],
        help="default: torch and cv2; on a GPU torch (often cuDNN) and aten",
    )
    option("--threads", nargs="+", type=int, metavar="N", help="0 is all (default: 1 and all)")
    option("--isa", choices=["avx2", "avx512"], help="hold gridwarp and torch to these vectors")
    option("--seconds", type=float, help="time per measurement; there are always 5 rounds or more")
    option("--draws", type=int, default=3, help="sizes per row of rows and fused; 0 is nominal")
    option("--seed", type=int, default=0, help="of the first draw")
    option("--memory", action="store_true", help="measure peak memory too")
    option("--output", type=Path, default=Path("output"), help="the folder for data and chart")
    return parser.parse_args()


if __name__ == "__main__":
    arguments = parse_arguments()
    if arguments.isa:  # both libraries read these as they load
        os.environ["GRIDWARP_ISA"] = os.environ["ATEN_CPU_CAPABILITY"] = arguments.isa

    from scripts.benchmarks.sampler.run import run

    sys.exit(run(arguments))
