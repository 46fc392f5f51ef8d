"""Seeded problems for the weighted family: a kernel's name, its options, and its inputs."""

import math
import random

import torch

from tests.support.cases import FLOATS
from tests.support.drawn import PADDINGS, WORK, draw_grid, draw_layout, draw_problem, draw_sizes
from torch_ext.call.modes import MODES
from torch_ext.call.spec import Spec
from torch_ext.call.weighted import Level, Window, level_spec
from torch_ext.operations.attend import attend, attend_backward
from torch_ext.operations.correlate import lookup, lookup_backward
from torch_ext.operations.weigh import weigh, weigh_backward

CHANNELS = (1, 2, 3, 7, 8, 16, 19, 32, 35, 88, 128)
TYPES = (*FLOATS, torch.float32, torch.float32)


def draw_weights(lot, shape, dtype):
    return draw_layout(lot, (torch.randn(shape) * (torch.rand(shape) > 0.1)).to(dtype))


def draw_weigh(seed):
    modes = ("nearest", "linear", "linear", "cubic", "bspline")
    lot, spec, image, samples, grid = draw_problem(seed, modes, ("normalized", "pixel"))
    if math.isnan(spec.fill) and lot.random() < 0.5:
        spec = spec._replace(fill=-math.inf)
    grid = grid.flatten(1, -2)[:, : lot.choice((30, None, None))]
    most = 100 // len(MODES[spec.mode].taps) ** spec.rank + 1  # the reference loops over each tap
    points = min(lot.choice((1, 3, 4, most)), most, grid.shape[1])
    grid = grid[:, : grid.shape[1] // points * points].unflatten(1, (-1, points))
    grid = grid.expand(len(samples), -1, -1, -1)
    return lot, "weigh", spec, (image, grid, draw_weights(lot, grid.shape[:-1], lot.choice(TYPES)))


def draw_attend(seed):
    lot = random.Random(seed)
    torch.manual_seed(seed)
    rank, channels = lot.randint(1, 3), lot.choice(CHANNELS)
    batch, heads, pixels = lot.choice((1, 1, 2)), lot.choice((1, 2, 3)), lot.choice((20, 300, 3000))
    points = [lot.choice((1, 4, 11)), *lot.choices((0, 1, 4), k=lot.randint(0, 3))]
    levels = tuple(Level(draw_sizes(lot, rank, pixels), n) for n in lot.sample(points, len(points)))
    queries = min(WORK // (batch * heads * channels * sum(points) * 2**rank) + 1, 700)
    value = torch.randn(batch, sum(math.prod(each.sizes) for each in levels), heads, channels)
    grid = draw_grid(lot, level_spec(rank), batch, (8,) * rank, (queries, heads, sum(points)))
    tensors = [draw_layout(lot, each.to(lot.choice(TYPES))) for each in (value, grid / 8)]
    return lot, "attend", levels, (*tensors, draw_weights(lot, grid.shape[:-1], lot.choice(TYPES)))


def draw_correlate(seed):
    lot = random.Random(seed)
    torch.manual_seed(seed)
    rank, channels, batch = lot.randint(1, 3), lot.choice(CHANNELS), lot.choice((1, 1, 2, 3))
    padding, order = tuple(lot.choices(PADDINGS, k=rank)), lot.choice(("xy", "ij"))
    spec = Spec("linear", padding, True, "pixel", order, 0.0, (0,) * rank, lot.random() < 0.5)
    window = Window(tuple(lot.choices((0, 1, 1, 2, 4)[: (5, 5, 3)[rank - 1]], k=rank)), spec)
    count = min(4 * WORK // (batch * channels * math.prod(window.shape) * 2**rank) + 1, 2500)
    sizes, dtype = draw_sizes(lot, rank, count * lot.choice((0.05, 1, 100))), lot.choice(TYPES)
    queries, image = (torch.randn(batch, channels, *shape).to(dtype) for shape in ((count,), sizes))
    # Odd sixteenths, so that adding an offset rounds nothing, and no centre is on a kink.
    centres = (draw_grid(lot, spec, batch, sizes, (count,)).clamp(-500, 500) * 8).floor() / 8
    wild = draw_grid(lot, spec, batch, sizes, (count,))
    centres = torch.where(wild.abs() < 2**30, centres + 1 / 16, wild).to(lot.choice(FLOATS[2:]))
    return lot, "correlate", window, [draw_layout(lot, each) for each in (queries, image, centres)]


DRAWS = {"weigh": draw_weigh, "attend": draw_attend, "correlate": draw_correlate}


def result_of(kernel, options, inputs):
    run = {"weigh": weigh, "attend": attend, "correlate": lookup}[kernel]
    return run(*inputs, *_as_arguments(kernel, options))


def gradients_of(kernel, options, inputs, grad, wanted):
    run = {"weigh": weigh_backward, "attend": attend_backward, "correlate": lookup_backward}[kernel]
    tensors = [*inputs, grad] if kernel != "weigh" else [inputs[0], grad, *inputs[1:]]
    return run(*tensors, *_as_arguments(kernel, options), tuple(wanted))


def _as_arguments(kernel, options):
    if kernel == "attend":
        sizes, points = zip(*options, strict=True)
        return sum(sizes, ()), points
    return options if kernel == "correlate" else (options,)
