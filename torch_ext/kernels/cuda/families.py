"""The backend's plan functions, one row each, with the small problem that proves their kernels."""

import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from torch_ext.call.sources import SOURCES
from torch_ext.call.spec import Spec
from torch_ext.call.weighted import Level, Window
from torch_ext.kernels.backend import Launcher
from torch_ext.kernels.cuda import attend, correlate, prefilter, pull, push, slope, weigh
from torch_ext.kernels.cuda.planner import Plan, Planner

BATCH = 3
SIZES = (5, 6, 7)
# Of the point axes: enough for several programs, the last one partial. Their ratios are powers of
# two, or theta's coordinates would not be exact.
EXTENTS = {1: (101,), 2: (7, 14), 3: (3, 6, 6)}
SUPERSAMPLES = (2, 4, 1)
RADII = (1, 2, 0)
QUERIES, TERMS, HEADS = 23, 3, 2
CHANNEL_STEPS = 3
CHANNEL_AXES = {"image": 1, "samples": 1, "value": 3, "attended": 3}  # by role

Shapes = dict[str, tuple[int, ...]]


class Family(NamedTuple):
    """A plan function, and the role of each operand. `problem` gives a small shape for each."""

    name: str
    plan: Callable[..., tuple[Launcher, Plan]]
    problem: Callable[[Any], tuple[Any, Shapes]]
    inputs: tuple[str, ...]
    results: tuple[str, ...]
    takes: Callable[[Any], bool] = lambda options: True  # or else the reference does

    def scatters(self, operands: Sequence[Any]) -> bool:
        results = zip(operands[len(self.inputs) :], self.results, strict=True)
        return any(each and role in ("image", "value") for each, role in results)


def _channels(planner: Planner) -> int:
    """Few, but with the same last tile."""
    channels, step = planner.samples.shape[1], planner.tile.channels * planner.tile.unroll
    return channels - max(math.ceil(channels / step) - CHANNEL_STEPS, 0) * step


def _tamed(spec: Spec, channels: int) -> Spec:
    """With fills that do not drown the pixels, and supersamples at exact places."""
    if isinstance(spec.fill, tuple):
        spec = spec._replace(fill=tuple(int(channel % 3 == 1) for channel in range(channels)))
    elif spec.fill and spec.has_finite_fill:
        spec = spec._replace(fill=1)
    return spec._replace(supersample=SUPERSAMPLES[: len(spec.supersample)])


def _sampling(planner: Planner) -> tuple[Spec, Shapes]:
    spec, source, channels = planner.spec, SOURCES[planner.spec.source], _channels(planner)
    few = tuple(each + spec.align_corners for each in EXTENTS[len(planner.samples.shape) - 2])
    return _tamed(spec, channels), {
        "image": (BATCH, channels, *(SIZES[: spec.rank] if source.any_points else few)),
        "samples": (BATCH, channels, *few),
        "grid": (BATCH, *source.shape(spec.rank, few)),
    }


def _weighing(planner: Planner) -> tuple[Spec, Shapes]:
    spec, channels, queries = planner.spec, _channels(planner), EXTENTS[1][0]
    return _tamed(spec, channels), {
        "image": (BATCH, channels, *SIZES[: spec.rank]),
        "samples": (BATCH, channels, queries),
        "grid": (BATCH, queries, TERMS, spec.rank),
        "weights": (BATCH, queries, TERMS),
    }


def _attention(planner: Planner) -> tuple[tuple[Level, ...], Shapes]:
    rank, channels = planner.spec.rank, _channels(planner)
    levels = tuple(
        Level(tuple(size - i % 4 for size in SIZES[:rank]), 2 - i % 2)
        for i in range(sum(level.points > 0 for level in planner.options))
    )
    terms = (BATCH, QUERIES, HEADS, sum(level.points for level in levels))
    return levels, {
        "value": (BATCH, sum(math.prod(level.sizes) for level in levels), HEADS, channels),
        "attended": (BATCH, QUERIES, HEADS, channels),
        "locations": (*terms, rank),
        "weights": terms,
    }


def _correlation(planner: Planner) -> tuple[Window, Shapes]:
    rank, channels = planner.spec.rank, _channels(planner)
    window = planner.options._replace(radius=RADII[:rank])
    return window, {
        "image": (BATCH, channels, *SIZES[:rank]),
        "samples": (BATCH, channels, QUERIES),
        "centres": (BATCH, QUERIES, rank),
        "dots": (BATCH, math.prod(window.shape), QUERIES),
    }


def _prefiltering(plan: Plan) -> tuple[Spec, Shapes]:
    """One kernel serves all paddings, so it is proved on those that need the most of it."""
    spec = plan.options
    shape = (BATCH, 2, *(43, 6, 3)[: spec.rank])
    paddings = ("constant", "reflection", "circular")[: spec.rank]
    return spec._replace(padding=paddings), {"image": shape, "samples": shape}


def _few_levels(levels: Sequence[Level]) -> bool:
    return len(levels) <= attend.MAX_LEVELS


_WEIGHED = ("image", "grid", "weights")
_ATTENDED = ("value", "locations", "weights")
_CORRELATED = ("samples", "image", "centres")

PULL = Family("plan_pull", pull.plan, _sampling, ("image", "grid"), ("samples",))
PUSH = Family("plan_push", push.plan, _sampling, ("samples", "grid"), ("image",))
SLOPE = Family("plan_slope", slope.plan, _sampling, ("image", "samples", "grid"), ("grid", "image"))
WEIGH = Family("plan_weigh", weigh.plan, _weighing, _WEIGHED, ("samples",))
WEIGH_BACKWARD = Family(
    "plan_weigh_backward",
    weigh.plan_backward,
    _weighing,
    ("image", "samples", "grid", "weights"),
    _WEIGHED,
)
ATTEND = Family("plan_attend", attend.plan, _attention, _ATTENDED, ("attended",), _few_levels)
ATTEND_BACKWARD = Family(
    "plan_attend_backward",
    attend.plan_backward,
    _attention,
    (*_ATTENDED, "attended"),
    _ATTENDED,
    _few_levels,
)
CORRELATE = Family("plan_correlate", correlate.plan, _correlation, _CORRELATED, ("dots",))
CORRELATE_BACKWARD = Family(
    "plan_correlate_backward",
    correlate.plan_backward,
    _correlation,
    (*_CORRELATED, "dots"),
    _CORRELATED,
)
PREFILTER = Family("plan_prefilter", prefilter.plan, _prefiltering, ("image",), ("samples",))
