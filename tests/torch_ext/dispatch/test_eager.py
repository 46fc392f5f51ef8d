"""The quick way: each function takes it, and it gives what the ops give."""

import gc
import random
import weakref
from functools import partial

import pytest
import torch
import torch.nn.functional as F
from torch._dynamo import compiled_autograd

import torch_ext
from tests.support.plans import forget_plans, profile
from torch_ext.dispatch import eager, plans
from torch_ext.dispatch.operation import Operation


@pytest.fixture(autouse=True)
def fresh_plans():
    forget_plans()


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
    "resample": lambda n, c, h, w, p, q: (
        partial(torch_ext.resample, size=(p, q), supersample=2),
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
    "deformable_attention": attention,
    "correlate": lambda n, c, h, w, p, q: (
        partial(torch_ext.correlate, radius=1),
        [(n, c, p), (n, c, h, w), (n, p, 2)],
    ),
    "forward_warp": lambda n, c, h, w, p, q: (torch_ext.forward_warp, [(n, c, h, w), (n, 2, h, w)]),
    "spline_coefficients": lambda n, c, h, w, p, q: (torch_ext.spline_coefficients, [(n, c, h, w)]),
}


def drawn_call(name, seed):
    """Most calls are like each other. The rest have odd sizes or layouts, or do not fit."""
    lot, generator = random.Random(seed), torch.manual_seed(seed)
    sizes = [lot.randint(2, 4), 8, *(lot.randint(3, 7) for _ in range(4))]
    if lot.random() < 0.3:
        sizes[lot.randrange(6)] = lot.choice((0, 1, 1, 12, 20))
    function, shapes = FUNCTIONS[name](*sizes)
    if lot.random() < 0.3:
        which = lot.randrange(len(shapes))
        shapes[which] = list(shapes[which])
        shapes[which][lot.randrange(len(shapes[which]))] = lot.choice((1, 5))
    tensors = [torch.rand(shape, generator=generator) for shape in shapes]
    if lot.random() < 0.2:
        tensors[0] = tensors[0].movedim(1, -1).contiguous().movedim(-1, 1)
    return function, [each.requires_grad_() for each in tensors]


def sound_call(name):
    function, shapes = FUNCTIONS[name](2, 3, 4, 5, 6, 7)
    return function, [torch.rand(shape) for shape in shapes]


class Transparent(torch.utils._python_dispatch.TorchDispatchMode):
    """Sends every call through the ops."""

    def __torch_dispatch__(self, function, types, args=(), kwargs=None):
        return function(*args, **kwargs or {})


@pytest.mark.parametrize("name", FUNCTIONS)
def test_the_same_results_and_errors_as_through_the_ops(name):
    def outcome(seed):
        function, tensors = drawn_call(name, seed)
        try:
            result = function(*tensors)
        except ValueError as error:
            return str(error)
        results = result, *torch.autograd.grad(result, tensors, result.detach())
        return [(each.shape, each.stride(), each.tolist()) for each in results]

    for seed in range(30):
        with Transparent():
            expected = outcome(seed)
        assert [outcome(seed), outcome(seed)] == [expected] * 2, seed


@pytest.mark.parametrize("name", FUNCTIONS)
@pytest.mark.parametrize("autocast", [False, True])
def test_a_repeated_call_is_not_checked_or_planned_again(name, autocast, monkeypatch):
    function, (first, *others) = sound_call(name)
    tensors = first.bfloat16() if autocast else first, *others
    with torch.autocast("cpu", enabled=autocast):
        expected, lookups = function(*tensors), plans._cached.cache_info()
        monkeypatch.delattr(Operation, "prepared")
        assert torch.equal(function(*tensors), expected)
    assert plans._cached.cache_info() == lookups


def test_a_tensor_that_is_passed_twice_takes_the_shortcut_too(monkeypatch):
    flow = torch.rand(1, 2, 4, 5)
    expected = torch_ext.warp(flow, flow.clone())
    torch_ext.warp(flow, flow)
    with pytest.raises(TypeError, match="flow must"):
        torch_ext.warp(flow, flow.int())
    monkeypatch.delattr(Operation, "prepared")
    assert torch.equal(torch_ext.warp(flow, flow), expected)


@pytest.mark.parametrize("name", FUNCTIONS)
@pytest.mark.parametrize("differentiable", [False, True])
def test_a_profile_shows_each_call(name, differentiable):
    function, tensors = sound_call(name)
    with profile() as names:
        for _ in range(2):
            function(*(each.requires_grad_(differentiable) for each in tensors))
    shown = "grid_sample" if name in ("patch", "weights") else name
    kernels = ["pull"] * (name == "resample" and differentiable)  # its parts
    assert names == [shown, *kernels] * 2


@pytest.mark.parametrize("name", FUNCTIONS)
def test_a_shortcut_keeps_no_tensor(name):
    function, tensors = sound_call(name)
    function(*(each.requires_grad_() for each in tensors)).sum().backward()
    references = list(map(weakref.ref, tensors))
    del tensors
    assert [each() for each in references] == [None] * len(references)


@pytest.mark.parametrize("name", FUNCTIONS)
def test_a_shortcut_refuses_freed_storage(name):
    for position in range(len(sound_call(name)[1])):
        function, tensors = sound_call(name)
        tensors = [each.mT.contiguous().mT for each in tensors]  # flattening these would copy
        function(*tensors)
        tensors[position].untyped_storage().resize_(0)
        with pytest.raises(RuntimeError, match="its storage holds 0"):
            function(*tensors)


@pytest.mark.parametrize("name", FUNCTIONS)
def test_no_gradient_gives_no_gradient(name):
    class Drop(torch.autograd.Function):
        forward = staticmethod(lambda ctx, result: result.clone())
        backward = staticmethod(lambda ctx, grad: None)

    function, tensors = sound_call(name)
    Drop.apply(function(*(each.requires_grad_() for each in tensors))).sum().backward()
    assert [each.grad for each in tensors] == [None] * len(tensors)


@pytest.mark.parametrize("name", FUNCTIONS)
def test_nothing_is_recorded_in_inference_mode(name):
    function, tensors = sound_call(name)
    tensors = [each.requires_grad_() for each in tensors]
    with torch.inference_mode(), torch.enable_grad():
        assert function(*tensors).grad_fn is None


@pytest.mark.parametrize("name", ["splat", "weights", "correlate", "spline_coefficients"])
def test_the_backward_of_an_eager_call_compiles(name):
    function, tensors = sound_call(name)
    tensors = [each.requires_grad_() for each in tensors]
    expected, loss = (
        torch.autograd.grad(function(*tensors).sum(), tensors),
        function(*tensors).sum(),
    )
    with compiled_autograd._enable(torch.compile(backend="eager", fullgraph=True)):
        loss.backward()
    torch.testing.assert_close([each.grad for each in tensors], list(expected))


def test_the_prefilter_saves_nothing():
    leaf = torch.rand(1, 2, 9, requires_grad=True)
    (expected,) = torch.autograd.grad(torch_ext.spline_coefficients(leaf).sum(), leaf)
    coefficients = torch_ext.spline_coefficients(image := leaf.clone())
    image.detach().add_(1)
    for _ in range(2):
        (found,) = torch.autograd.grad(coefficients, image, torch.ones_like(leaf))
        assert torch.equal(found, expected)


def test_a_profile_names_a_call_that_takes_the_op():
    function, tensors = sound_call("warp")
    with profile() as names, torch.device("cpu"):
        function(*tensors)
    assert names[:2] == ["warp", "sample"]


def test_an_option_that_only_equals_a_sound_one_is_refused_after_it():
    _, tensors = sound_call("correlate")
    torch_ext.correlate(*tensors, 1)
    for radius in (1.0, True):
        with pytest.raises(TypeError, match="radius must be an int"):
            torch_ext.correlate(*tensors, radius)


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
