"""Counts what the CUDA kernels ask of memory on each benchmark row, in the PTX emulator.

python -m scripts.benchmarks.sampler.traffic --capability 90
"""

import argparse
import math
from dataclasses import replace
from typing import Any
from unittest import mock

import torch

from scripts.benchmarks.sampler.workloads import Workload, make_tensors, rows
from tests.support.ptx import card
from tests.support.ptx.variants import operands_of
from torch_ext.call.shapes import grid_grad_of, image_of, samples_of
from torch_ext.call.spec import Spec
from torch_ext.kernels.cuda import planner
from torch_ext.kernels.cuda.families import PULL, SLOPE

POINTS = 4096  # about so many are emulated
COLUMNS = {
    "forward": ("instructions", "load sectors", "store sectors"),
    "backward": ("instructions", "load sectors", "store sectors", "atomics", "atomic sectors"),
}


def fewer_points(row: Workload) -> Workload:
    """The row with a smaller batch, or with a shorter list of points."""
    count = math.prod(row.output_shape[2:])
    points = (*row.points[:-1], POINTS) if row.points and count > POINTS else row.points
    return replace(row, shape=(max(POINTS // count, 1), *row.shape[1:]), points=points)


def per_point(row: Workload) -> dict[str, dict[str, float]]:
    """The counts, with the work shared out as it is at the row's full size."""
    small = fewer_points(row)
    if row.pattern == "smooth":  # a strip of the full grid, away from its edges
        grid = make_tensors(replace(small, shape=(1, 1, *row.size)), "cpu")[1]
        lines = grid.flatten(1, -3)
        start, length = (
            lines.shape[1] // 2 + row.size[-2] // 4,
            4 * -(-POINTS // (4 * row.size[-1])),
        )
        grid = lines[:, start : start + length].contiguous()
    else:
        grid = make_tensors(small, "cpu")[1]
    full_grid = torch.empty(row.shape[0], *row.output_shape[2:], row.rank, device="meta")
    points = grid[..., 0].numel()
    busy = math.ceil(planner.BUSY_PROGRAMS * points / full_grid[..., 0].numel())

    counts = {}
    for name, family in (("forward", PULL), ("backward", SLOPE)):
        spec, tensors = _call(row, name, full_grid)
        large: Any = family.plan(spec, operands_of(tensors), False)[1]
        spec, tensors = _call(small, name, grid)
        same_tile = mock.Mock(return_value=large.tile)
        with mock.patch.multiple(planner, choose_tile=same_tile, BUSY_PROGRAMS=busy):
            launch, _ = family.plan(spec, operands_of(tensors), False)
        card.records.clear()
        launch(*tensors)
        # A copy's share goes by the pixels per point at the row's full size.
        copied = small.shape[0] / row.shape[0] * full_grid[..., 0].numel()
        counts[name] = {
            key: sum(
                each.counts[key] / (copied if each.launch.name == "_copy" else points)
                for each in card.records
            )
            for key in COLUMNS[name]
        }
    return counts


def _call(row: Workload, name: str, grid: torch.Tensor) -> tuple[Spec, list[torch.Tensor]]:
    def zeros(operand: Any) -> torch.Tensor:
        return grid.new_empty_strided(operand.shape, operand.strides).zero_()

    paddings: Any = ("constant",) * row.rank
    spec = Spec("linear", paddings, True, "normalized", "xy", 0, (0,) * row.rank, row.channels_last)
    (coordinates,) = operands_of([grid])
    pixels = image_of(spec, coordinates, row.shape)
    image, samples = zeros(pixels), zeros(samples_of(spec, pixels, coordinates, grid.shape[1:-1]))
    if name == "forward":
        return spec, [image, grid, samples]
    return spec, [image, samples, grid, zeros(grid_grad_of(spec, coordinates)), zeros(pixels)]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--capability", type=int, default=90, help="80 for sm_80, and so on")
    card.install(parser.parse_args().capability)
    columns = [(name, key) for name, keys in COLUMNS.items() for key in keys]
    print("| row |", " | ".join(map(" ".join, columns)), "|")
    for row in rows("cuda").values():
        counts = per_point(row)
        cells = (f"{counts[name][key]:.3g}" for name, key in columns)
        print(f"| {row.name} |", " | ".join(cells), "|", flush=True)


if __name__ == "__main__":
    main()
