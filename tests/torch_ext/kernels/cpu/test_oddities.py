"""On every way to run, the C++ kernels report the numbers that `patch()` must leave to torch."""

import itertools
import math
import random

import pytest
import torch

from tests.support import quick
from tests.support.cases import laid_out
from tests.support.native import ISAS, fresh_plans
from torch_ext.call.spec import Operand, Spec
from torch_ext.kernels import cpu
from torch_ext.kernels.backend import ODD_COORDINATE, ODD_GRADIENT


def launch(plan, spec, *tensors):
    return plan(spec, *map(Operand.of, tensors))(*tensors)


@pytest.mark.parametrize("seed", range(120))
@quick.only_if(lambda seed: seed % 2)
def test_one_odd_number_is_reported_and_nothing_else(seed):
    lot = random.Random(seed)
    torch.manual_seed(seed)
    rank, mode = lot.choice((2, 2, 3)), lot.choice(("nearest", "linear", "linear", "cubic"))
    padding = (lot.choice(("constant", "constant", "border", "reflection")),) * rank
    spec = Spec(mode, padding, lot.random() < 0.5, "normalized", "xy", 0.0, (0,) * rank, False)
    dtype = lot.choice((torch.float32, torch.float32, torch.float64, torch.bfloat16))
    layout = lot.choice(("contiguous", "channels_last"))
    batch, channels = lot.choice((1, 3)), lot.choice((1, 3, 9, 35))
    sizes = lot.choice(((3, 4, 5), (2, 70, 90), (2, 170, 190)))[-rank:]
    points = lot.choice(((1, 1, 3), (1, 9, 9), (1, 61, 83)))[-rank:]
    image, samples = (
        laid_out(torch.randn(batch, channels, *each, dtype=dtype), layout)
        for each in (sizes, points)
    )
    grid = 2.6 * torch.rand(batch, *points, rank, dtype=dtype) - 1.3
    point = lot.choice(((-1,) * (rank + 1), tuple(map(lot.randrange, grid.shape[:-1]))))

    def reports(grid, samples):
        pushed, slopes = torch.empty_like(image), torch.empty_like(grid)
        met = [
            launch(cpu.plan_pull, spec, image, grid, torch.empty_like(samples)),
            launch(cpu.plan_push, spec, samples, grid, pushed),
        ]
        if mode != "nearest":
            met.append(launch(cpu.plan_slope, spec, image, samples, grid, slopes, pushed))
        return met

    odd, spoiled = grid.clone(), samples.clone()
    odd[(*point, lot.randrange(rank))] = lot.choice((math.nan, math.inf, -math.inf, 3e38))
    grid[point] = 9
    spoiled[(point[0], lot.randrange(channels), *point[1:])] = lot.choice((math.nan, math.inf))
    for isa, gathers in itertools.product(ISAS, (False, True)):
        with fresh_plans(isa, gathers):
            assert not any(reports(grid, samples))
            assert all(each & ODD_COORDINATE for each in reports(odd, samples))
            if mode != "nearest" and padding[0] == "constant":
                assert reports(grid, spoiled) == [0, 0, ODD_GRADIENT]
