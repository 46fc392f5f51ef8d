"""A plan from a template is the plan that the checks and the backend would have made."""

import gc
import math
import random
from dataclasses import make_dataclass
from functools import partial

import pytest
import torch
import torch.nn.functional as F

import torch_ext
from tests.support.plans import forget_plans
from torch_ext.call.recording import replayed
from torch_ext.dispatch import eager, plans, templates

CALLS = 40


@pytest.fixture(autouse=True)
def fresh_plans():
    forget_plans()
    yield
    torch.use_deterministic_algorithms(False)
    forget_plans()


def counted(plan):
    """A templated function of two lengths, and the list of the times that `plan` itself ran."""
    runs = []
    make = templates.templated(lambda _, lengths: runs.append(1) or plan(*lengths))
    return lambda *lengths: make((), lengths), runs


@pytest.mark.parametrize(
    "plan",
    [
        lambda a, b: (a + b, 3 - a, a * b * 1, 0 + a // 1, a / 2, -a % 5, 1 << b, a.bit_length()),
        lambda a, b: [max(a, b), replayed(min, (a, b)), a * (b > 4), 7 in (a, b)],
        lambda a, b: {"fixed": "abcd"[a % 4], "repeated": [b] * (a % 2), "root": math.sqrt(b % 2)},
        lambda a, b: (isinstance(a, int), isinstance(a / b, int), a == "N", a if b - 3 else None),
    ],
)
def test_a_template_computes_what_its_plan_does(plan):
    make, runs = counted(plan)
    for a in range(1, 13):
        for b in range(1, 13):
            assert make(a, b) == plan(a, b)
    assert len(runs) < 24


def test_closures_and_partials_get_their_own_sizes():
    def plan(a, b):
        scaled = partial(round, a / b, ndigits=b)
        return lambda more=b, *, less=a: (scaled(), a + more, less), lambda own=a: own

    make, runs = counted(plan)
    made = [make(a, 3) for a in range(1, 6)]
    for a, (closure, function) in enumerate(made, 1):
        assert (closure(), function()) == ((round(a / 3, 3), a + 3, a), a)
    assert len(runs) == 3  # for two shapes, and for the template


def test_a_frozen_object_gets_its_own_sizes():
    frozen = make_dataclass("Frozen", ["area"], frozen=True)
    frozen.__module__ = templates.__name__
    make, runs = counted(lambda a, b: frozen(a * b))
    assert [make(a, 2).area for a in range(2, 6)] == [4, 6, 8, 10]
    assert len(runs) == 3


def test_a_size_that_a_template_cannot_reach_is_never_used():
    make, _ = counted(lambda a, b: slice(a, b))
    assert [list(range(9))[make(a, 4)] for a in (1, 2)] == [[1, 2, 3], [2, 3]]
    with pytest.raises(RuntimeError, match="kept a size"):
        list(range(9))[make(3, 4)]


@pytest.mark.parametrize(
    "plan",
    [
        lambda a, b: {a, a**b},
        lambda a, b: a.bit_count(),
        lambda a, b: sum([a] * 2000),  # too deep to write, like attention with hundreds of levels
    ],
)
def test_a_plan_that_cannot_be_recorded_runs_each_time(plan):
    make, _ = counted(plan)
    assert [make(a, 2) for a in (2, 3, 4)] == [plan(a, 2) for a in (2, 3, 4)]


def test_a_kind_keeps_few_templates():
    make, runs = counted(lambda a, b: range(a))
    assert [len(make(a, 0)) for a in range(100)] == list(range(100))
    assert len(runs) == 100 + templates.TEMPLATES_PER_KIND


def patched(*tensors):
    with torch_ext.patch():
        return F.grid_sample(*tensors, align_corners=False)


def attention(n, c, h, w, p, q):
    sizes = [(h, w), (w, 2)]
    return (
        lambda value, *rest: torch_ext.deformable_attention(value, sizes, *rest),
        [(n, h * w + 2 * w, 2, c), (n, p, 2, 2, 3, 2), (n, p, 2, 2, 3)],
    )


# From a batch, channels, two lengths and two counts of points to a function and its shapes.
FUNCTIONS = {
    "grid_sample": lambda n, c, h, w, p, q: (torch_ext.grid_sample, [(n, c, h, w), (n, p, q, 2)]),
    "patch": lambda n, c, h, w, p, q: (patched, [(n, c, h, w), (n, p, q, 2)]),
    "warp": lambda n, c, h, w, p, q: (
        partial(torch_ext.warp, padding_mode="reflection"),
        [(n, c, h, w), (n, 2, h, w)],
    ),
    "affine_sample": lambda n, c, h, w, p, q: (
        partial(torch_ext.affine_sample, size=(p, q)),
        [(n, c, h, w), (n, 2, 3)],
    ),
    "splat": lambda n, c, h, w, p, q: (
        partial(torch_ext.splat, size=(h, w)),
        [(n, c, p), (n, p, 2)],
    ),
    "weights": lambda n, c, h, w, p, q: (
        lambda image, grid, weights: torch_ext.grid_sample(image, grid, weights=weights),
        [(n, c, h, w), (n, p, q, 2), (n, p, q)],
    ),
    "attention": attention,
    "correlate": lambda n, c, h, w, p, q: (
        partial(torch_ext.correlate, radius=1),
        [(n, c, p), (n, c, h, w), (n, p, 2)],
    ),
    "spline": lambda n, c, h, w, p, q: (torch_ext.spline_coefficients, [(n, c, h, w)]),
}


def drawn_call(name, seed, scale):
    """Most calls are like each other. The rest have odd sizes or layouts, or do not fit."""
    lot, generator = random.Random(seed), torch.manual_seed(seed)
    sizes = [lot.randint(2, 4), 8, *(lot.randint(3, 7) * scale for _ in range(4))]
    if lot.random() < 0.3:
        sizes[lot.randrange(6)] = lot.choice((0, 1, 1, 12, 20 * scale))
    function, shapes = FUNCTIONS[name](*sizes)
    if lot.random() < 0.3:
        which = lot.randrange(len(shapes))
        shapes[which] = list(shapes[which])
        shapes[which][lot.randrange(len(shapes[which]))] = lot.choice((1, 5))
    tensors = [torch.rand(shape, generator=generator) for shape in shapes]
    if lot.random() < 0.2:
        tensors[0] = tensors[0].movedim(1, -1).contiguous().movedim(-1, 1)
    return function, [each.requires_grad_() for each in tensors]


def outcomes(call, monkeypatch):
    """What each seed gives with templates, and without. At least a quarter must have used one."""
    write, hits = templates._write, set()

    def noting(*arguments):
        template = write(*arguments)
        return lambda *sizes: (made := template(*sizes)) and (hits.add(seed) or made)

    monkeypatch.setattr(templates, "_write", noting)
    both = [], []
    for results in both:
        for seed in range(CALLS):
            try:
                results.append(call(seed))
            except ValueError as error:
                results.append(str(error))
        forget_plans()
        monkeypatch.setattr(templates, "TEMPLATES_PER_KIND", -1)
    assert len(hits) > CALLS / 4
    return both


@pytest.mark.parametrize("name", FUNCTIONS)
def test_the_same_results_and_errors(name, monkeypatch):
    def call(seed):
        function, tensors = drawn_call(name, seed, scale=1)
        result = function(*tensors)
        results = result, *torch.autograd.grad(result, tensors, result.detach())
        return [(each.shape, each.stride(), each.tolist()) for each in results]

    with_templates, without = outcomes(call, monkeypatch)
    assert with_templates == without


@pytest.mark.skipif(torch.cuda.is_available(), reason="only the interpreter takes CPU tensors")
@pytest.mark.parametrize("name", [name for name in FUNCTIONS if name != "patch"])
def test_the_same_triton_launches(name, monkeypatch):
    """No kernel runs. The limits are such that some calls repack, and some take 64-bit offsets."""
    launch, launches = pytest.importorskip("torch_ext.kernels.cuda.launch"), []

    def note(kernel, tensors):
        layouts = [x is not None and (x.shape, x.stride(), x.dtype) for x in tensors]
        launches.append((kernel.binary.kind, kernel.programs, kernel._values, layouts))

    def call(seed):
        launches.clear()
        torch.use_deterministic_algorithms(seed % 4 == 0)
        function, tensors = drawn_call(name, seed, scale=4)
        with torch_ext.use_backend("cuda"):
            result = function(*tensors)
            torch.autograd.grad(result, tensors, result.detach())
        return list(launches)

    monkeypatch.setattr(launch.Kernel, "_interpret", note)
    monkeypatch.setattr("torch_ext.kernels.cuda.tiling.REPACK_MIN_SAMPLES", 2**13)
    monkeypatch.setattr("torch_ext.kernels.cuda.planner.NARROW_LIMIT", 2**15)
    with_templates, without = outcomes(call, monkeypatch)
    assert with_templates == without


def test_endless_new_shapes_take_bounded_memory(monkeypatch):
    monkeypatch.setattr(plans, "CACHED_PLANS", 20)
    pixels, grid = torch.ones(1, 1, 900), torch.zeros(1, 3, 1)

    def objects_after(lengths):
        for length in lengths:
            torch_ext.grid_sample(pixels[..., :length], grid)
        gc.collect(1)
        return len(gc.get_objects())

    before = objects_after(range(2, 100))
    assert objects_after(range(100, 900)) < before + 100
    assert len(eager._shortcuts) == 20
