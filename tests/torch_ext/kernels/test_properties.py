"""Seeded random calls: shapes, strides, types, options and hostile coordinates."""

import math

import pytest
import torch
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from tests.support.cases import (
    FLOATS,
    FUNCTIONS,
    LAYOUTS,
    MODES,
    PADDINGS,
    Case,
    check,
    with_gradients,
)

pytestmark = pytest.mark.filterwarnings("ignore:.*affine_grid behavior has changed")

HOSTILE = [math.nan, math.inf, -math.inf, 1e30, -1e30, 3e38, -3e38, 2.0**31, -(2.0**31), 2.0**63]


@st.composite
def cases(draw, functions=FUNCTIONS):
    def pick(options):
        return draw(st.sampled_from(options))

    def lengths(count):
        longest = (40, 12, 5, 3)[count - 1]
        return tuple(draw(st.integers(1, longest)) for _ in range(count))

    function, rank = pick(functions), pick((2, 3, 1))
    return Case(
        function,
        sizes=lengths(rank),
        points=lengths(rank if function == "affine_sample" else pick((2, 1, 3, 4))),
        mode=pick(MODES),
        padding_mode=tuple(pick(PADDINGS) for _ in range(rank)),
        align_corners=pick((False, True)),
        coords=pick(("normalized", "pixel")),
        order=pick(("xy", "ij")),
        channels=pick((1, 2, 3, 4, 7, 8, 16, 17, 33)),
        batches=pick(((1, 1), (2, 2), (1, 3), (3, 1))),
        dtypes=(pick(FLOATS[::-1]), pick(FLOATS[::-1])),
        layouts=(pick(LAYOUTS), pick(LAYOUTS)),
        seed=draw(st.integers(0, 2**16)),
    )


def run_property(request, strategies, test):
    # Each Triton example costs a compilation, or a second in the interpreter.
    counts = {"reference": 30, "torch": 30, "cpu": 150, "cuda": 4}
    examples = counts[request.node.callspec.params["backend"]]
    examples *= 2 if request.config.getoption("--slow") else 1
    seeded = settings(
        max_examples=examples,
        derandomize=True,
        database=None,
        deadline=None,
        suppress_health_check=[HealthCheck.too_slow],
    )
    seeded(given(*strategies)(test))()


def test_any_call_agrees_with_torch(backend, request):
    run_property(request, [cases()], lambda case: check(case, backend))


def test_hostile_coordinates_harm_no_other_sample(backend, request):
    def test(case, hostile):
        case = Case(**vars(case) | {"batches": (2, 2)})
        image, grid = case.tensors(backend)
        clean = with_gradients(case.ours, image, grid, torch.ones_like)
        points = grid.movedim(1, -1) if case.function == "warp" else grid
        for position, value in enumerate(hostile):
            index = torch.unravel_index(
                torch.tensor(position * 7 % points[0].numel()), points[0].shape
            )
            points[0][index] = torch.tensor(value).to(grid.dtype)

        ours = with_gradients(case.ours, image, grid, torch.ones_like)
        assert all(each.isfinite().all() for each in ours)
        torch.testing.assert_close([each[1] for each in ours], [each[1] for each in clean])

    hostile = st.lists(st.sampled_from(HOSTILE), min_size=1, max_size=12)
    run_property(request, [cases(), hostile], test)
