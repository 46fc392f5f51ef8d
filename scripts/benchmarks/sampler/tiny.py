"""Times a tiny call of each function, which is nearly all Python, beside torch's sampler.

python -m scripts.benchmarks.sampler.tiny
"""

import argparse
import statistics
from collections.abc import Callable
from functools import partial

import torch
import torch.nn.functional as F

import torch_ext
from scripts.benchmarks.sampler.timing import Call, interleave, ratio

Function = Callable[..., torch.Tensor]
Shapes = list[tuple[int, ...]]

SIZE = (4, 4)
IMAGE, GRID, MATRIX = (1, 1, *SIZE), (1, *SIZE, 2), (1, 2, 3)
CALLS: dict[str, tuple[Function, Shapes]] = {
    "grid_sample": (torch_ext.grid_sample, [IMAGE, GRID]),
    "warp": (torch_ext.warp, [IMAGE, (1, 2, *SIZE)]),
    "affine_sample": (partial(torch_ext.affine_sample, size=SIZE), [IMAGE, MATRIX]),
    "resample": (partial(torch_ext.resample, size=SIZE), [IMAGE, MATRIX]),
    "splat": (partial(torch_ext.splat, size=SIZE), [IMAGE, GRID]),
    "spline_coefficients": (torch_ext.spline_coefficients, [IMAGE]),
    "weights=": (
        lambda image, grid, weights: torch_ext.grid_sample(image, grid, weights=weights),
        [IMAGE, GRID, GRID[:-1]],
    ),
    "deformable_attention": (
        lambda value, *rest: torch_ext.deformable_attention(value, [SIZE, (2, 2)], *rest),
        [(1, 20, 2, 8), (1, 4, 2, 2, 2, 2), (1, 4, 2, 2, 2)],
    ),
    "correlate": (partial(torch_ext.correlate, radius=1), [IMAGE, IMAGE, GRID]),
}
TORCH = partial(F.grid_sample, align_corners=False), [IMAGE, GRID]


def _call(function: Function, shapes: Shapes, backward: bool) -> Call:
    tensors = [torch.rand(shape, requires_grad=backward) for shape in shapes]
    if not backward:
        return partial(function, *tensors)
    grad = torch.ones_like(function(*tensors))
    return lambda: torch.autograd.grad(function(*tensors), tensors, grad)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seconds", type=float, default=0.5, help="for each figure")
    seconds = parser.parse_args().seconds
    torch.set_num_threads(1)
    print("| call | forward, µs | over torch's | with the backward, µs | over torch's |")
    for name, ours in CALLS.items():
        figures = []
        for backward in (False, True):
            calls = {"ours": _call(*ours, backward), "torch": _call(*TORCH, backward)}
            times = interleave(calls, "cpu", seconds)
            figures += statistics.median(times["ours"]) * 1e6, ratio(*times.values())["median"]
        print(f"| {name} |", " | ".join(f"{x:.1f}" for x in figures), "|", flush=True)


if __name__ == "__main__":
    main()
