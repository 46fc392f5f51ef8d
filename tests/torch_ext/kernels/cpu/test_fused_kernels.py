"""The C++ kernels of the weighted family against the reference, on every instruction set.

scripts/sanitize runs this file too.
"""

import math
import random

import pytest
import torch
import torch.nn.functional as F

from tests.support import plain, quick
from tests.support.cases import FLOATS
from tests.support.drawn import PADDINGS, assert_agrees, draw_layout, stretched
from tests.support.drawn_fused import DRAWS, gradients_of, result_of
from tests.support.native import ISAS, fresh_plans
from torch_ext import correlate, grid_sample, use_backend
from torch_ext.call.spec import Operand, Spec
from torch_ext.call.weighted import Level, Window
from torch_ext.kernels import cpu


def check(lot, kernel, options, inputs, wanted=None):
    torch.set_num_threads(1)
    with use_backend("reference"):
        result = result_of(kernel, options, inputs)
    grad = draw_layout(lot, torch.randn(result.shape).to(result.dtype))
    wanted = wanted or lot.choice(((True,) * 3, [lot.random() < 0.5 for _ in range(3)]))

    def gradients():
        found = gradients_of(kernel, options, inputs, grad, wanted)
        return [each for each in found if each is not None]

    def results(threads):
        torch.set_num_threads(threads)
        return [result_of(kernel, options, inputs), *gradients()]

    with use_backend("reference"):
        expected = [result, *gradients()]
    for isa in ISAS:
        print("on", isa)
        with fresh_plans(isa), use_backend("cpu"):
            threads = lot.choice((2, 3, 7))
            shared, alone = results(threads), results(1)
            same = list(alone)
            if kernel == "correlate" and wanted[0]:  # which queries share loads orders their sums
                same[1] = results(threads)[1]
        torch.testing.assert_close(shared, same, rtol=0, atol=0, equal_nan=True)
        for mine, exact in zip(shared + alone, 2 * expected, strict=True):
            assert_agrees(mine, exact, inputs)


@pytest.mark.parametrize("seed", range(40))
@pytest.mark.parametrize("kernel", DRAWS)
def test_a_drawn_problem(kernel, seed):
    check(*DRAWS[kernel](seed))


@pytest.mark.slow
@pytest.mark.parametrize("first", range(40, 640, 100))
@pytest.mark.parametrize("kernel", DRAWS)
def test_many_more_drawn_problems(kernel, first):
    for seed in range(first, first + 100):
        print("seed", seed)
        check(*DRAWS[kernel](seed))


@pytest.mark.parametrize("seed", range(6))
@pytest.mark.parametrize("kernel", DRAWS)
@quick.only_if(lambda kernel, seed: seed % 2 == 0)
def test_offsets_past_two_to_the_31(kernel, seed):
    lot, _, options, inputs = DRAWS[kernel](seed)
    check(lot, kernel, options, [stretched(each) for each in inputs])


@pytest.mark.parametrize("padding", PADDINGS)
def test_centres_of_every_magnitude_and_the_widest_window_give_pixels_or_zeros(padding):
    xs = 1.37 * 2 ** torch.arange(0, 1023, 3, dtype=torch.float64)
    centres = torch.cartesian_prod(torch.cat([xs, -xs]), xs.new_tensor([0.5, 1e18]))[None]
    for count, radius in ((centres.shape[1], 1), (3, (32767, 0))):
        ones = torch.ones(1, 8, count), torch.ones(1, 8, 3, 5)
        with use_backend("cpu"):
            dots = correlate(
                *ones, centres[:, :count], radius, padding.replace("constant", "zeros")
            )
        least = 0 if padding == "constant" else 8
        assert [each.item() for each in dots.aminmax()] == pytest.approx([least, 8])


@pytest.mark.parametrize("queries", [1, 70])
def test_a_sum_of_many_points(queries):
    torch.manual_seed(0)
    shapes = (1, 5, 6, 7), (1, queries, 700, 2), (1, queries, 700)
    image, grid, weights = tensors = [torch.randn(x).double().requires_grad_() for x in shapes]
    expected = (F.grid_sample(image, grid, align_corners=False) * weights[:, None]).sum(-1)
    with use_backend("cpu"):
        sums = grid_sample(image, grid, align_corners=False, weights=weights)
        torch.testing.assert_close(
            *((x, *torch.autograd.grad(x.square().sum(), tensors)) for x in (sums, expected))
        )


@pytest.mark.parametrize("seed", range(12))
@quick.only_if(lambda seed: seed < 10)
def test_a_cost_volume_and_centres_that_are_almost_one(seed):
    lot, rank = random.Random(seed), 1 + seed % 3
    sizes = [*(lot.randint(1, 6) for _ in range(rank - 1)), lot.randint(12, 70)]
    radius = (*(lot.randint(0, 2) for _ in range(rank - 1)), lot.choice([0, 1, 4, 5, 12]))
    torch.manual_seed(seed)
    queries, image = torch.randn(2, 2, lot.randint(1, 20), *sizes).to(lot.choice(FLOATS))
    own = torch.stack(torch.meshgrid(*map(torch.arange, sizes), indexing="ij"), -1)
    centres = own.view(1, -1, rank).repeat(2, 1, 1).float()
    centres[-1, -1, lot.randrange(rank)] -= 0.5 * (seed % 4 == 3)
    inputs = draw_layout(lot, queries.flatten(2)), draw_layout(lot, image), centres
    spec = Spec("linear", ("constant",) * rank, True, "pixel", "ij", 0.0, (0,) * rank, False)
    check(lot, "correlate", Window(radius, spec), inputs, wanted=(True, True, False))


@pytest.mark.parametrize("width", [8, 16])
def test_in_a_cost_volume_an_infinity_reaches_only_its_own_products(width):
    image = torch.ones(1, 1, 6, width)
    image[0, 0, 3, 3] = math.inf
    with use_backend("cpu"):
        costs = correlate(torch.ones_like(image), image, None, 1)
    torch.testing.assert_close(costs, plain.cost_volume(torch.ones_like(image), image, (1, 1)))


def test_a_nan_reaches_only_the_windows_that_hold_it():
    """Neighbouring queries share a box that is larger than the window of each."""
    torch.manual_seed(0)
    queries, image = torch.randn(1, 16, 200), torch.randn(1, 16, 12, 12)
    queries[0, 3, 7] = image[0, 5, 6, 6] = math.nan
    centres = torch.randint(2, 9, (1, 200, 2)) + 0.25
    spec = Spec("linear", ("constant",) * 2, True, "pixel", "xy", 0.0, (0, 0), False)
    check(random.Random(0), "correlate", Window((2, 2), spec), (queries, image, centres))


LINE = Spec("linear", ("constant",), True, "pixel", "xy", 0.0, (0,), False)
LEVELS, WINDOW = [Level((5,), 3)], Window((1,), LINE)
SHAPES = {
    "weigh": [(2, 4, 5), (2, 6, 3, 1), (2, 6, 3), (2, 4, 6)],
    "attend": [(2, 5, 7, 4), (2, 6, 7, 3, 1), (2, 6, 7, 3), (2, 6, 7, 4)],
    "correlate": [(2, 4, 6), (2, 4, 5), (2, 6, 1), (2, 3, 6)],
}
OPTIONS = {"weigh": LINE, "attend": LEVELS, "correlate": WINDOW}


def operands_of(kernel):
    forward = [Operand.of(torch.empty(shape)) for shape in SHAPES[kernel]]
    order = (0, 3, 1, 2) if kernel == "weigh" else range(4)
    return forward, [*(forward[i] for i in order), *forward[:3]]


@pytest.mark.parametrize("kernel", SHAPES)
def test_the_core_refuses_each_wrong_operand_by_itself(kernel):
    for name, operands in zip((kernel, f"{kernel}_backward"), operands_of(kernel), strict=True):
        plan = getattr(cpu, f"plan_{name}")
        with pytest.raises(ValueError, match="has no memory"):
            plan(OPTIONS[kernel], *operands)(*[None] * len(operands))
        for i, operand in enumerate(operands):
            shape = operand.shape
            faults = [operand._replace(dtype=torch.int32), Operand.of(torch.empty(*shape, 1))]
            for axis, length in enumerate(shape):
                if length != 5 or name not in ("weigh", "correlate"):  # their images have any size
                    faults.append(Operand.of(torch.empty(*shape[:axis], 9, *shape[axis + 1 :])))
            if i >= len(operands) // 2 + 1:
                faults.append(operand._replace(strides=(0,) * len(shape)))
            for fault in faults:
                with pytest.raises(ValueError, match="must"):
                    plan(OPTIONS[kernel], *operands[:i], fault, *operands[i + 1 :])


@pytest.mark.parametrize(
    ("kernel", "options", "message"),
    [
        ("weigh", LINE._replace(source="flow"), "source must be normalized or pixel"),
        ("weigh", LINE._replace(mode="label"), "must hold integers"),
        ("weigh", LINE._replace(fill=(1.0, 2.0, 3.0, 4.0)), "one fill"),
        ("weigh", LINE._replace(derivative=(-1,)), "derivative must be 0 or more"),
        ("attend", [], "at least one level"),
        ("attend", [Level((), 3)], "1 to 3 spatial axes"),
        ("attend", [Level((5,), 3), Level((), 0)], "same number of sizes"),
        ("attend", [Level((6,), 3), Level((-1,), 0)], "each at least 1"),
        ("attend", [Level((4,), 4), Level((1,), -1)], "at least 0 points"),
        ("attend", [Level((2**62,), 3)] * 4, r"at most 2\^52"),
        ("attend", [Level((4,), 3)], "value must have a length of 4 on axis 1"),
        ("correlate", Window((-2,), LINE), "at least 0"),
        ("correlate", Window((2**62,), LINE), "at most 65536"),
        ("correlate", Window((1, 0), LINE), "an entry per padding"),
        ("correlate", Window((1,), LINE._replace(mode="cubic")), "must be linear"),
    ],
)
def test_the_core_refuses_wrong_options(kernel, options, message):
    with pytest.raises(ValueError, match=message):
        getattr(cpu, f"plan_{kernel}")(options, *operands_of(kernel)[0])
