"""Derivatives of any order and mode, against finite differences and against each other."""

import enum
import math

import pytest
import torch
import torch.nn.functional as F
from torch.autograd import forward_ad, gradcheck, gradgradcheck
from torch.func import grad, hessian, jacfwd, jacrev, jvp, vmap
from torch.utils.checkpoint import checkpoint

import torch_ext
from tests.support import quick
from tests.support.cases import FUNCTIONS, Case, with_gradients
from tests.support.plans import profile


def small(function, rank, mode, padding, **options):
    options = {"batches": (2, 2), "dtypes": (torch.float64, torch.float64)} | options
    return Case(function, (2, 3, 4)[-rank:], (1, 2, 3)[-rank:], mode, padding, **options)


SMALL = [
    small("grid_sample", 2, "bilinear", "zeros"),
    small("grid_sample", 2, "bicubic", ("reflection", "constant"), batches=(1, 2), order="ij"),
    small("grid_sample", 3, "bilinear", "reflection", align_corners=True, batches=(2, 1)),
    small("grid_sample", 1, "bicubic", "circular", coords="pixel"),
    small("grid_sample", 2, "nearest", "border"),
    small("warp", 2, "bicubic", "border", batches=(2, 1)),
    small("warp", 3, "bilinear", "constant", order="ij", batches=(1, 1)),
    small("affine_sample", 2, "bicubic", "constant"),
    small("affine_sample", 3, "bilinear", "border", align_corners=True, batches=(2, 1)),
    small("splat", 2, "bicubic", "reflection", batches=(1, 2)),
    small("splat", 3, "bilinear", "circular", batches=(2, 1)),
]
CUBIC = [small(function, 2, "bicubic", "constant", channels=1) for function in FUNCTIONS]
CLOSE = {"rtol": 1e-10, "atol": 1e-10}


def leaves(case, device):
    return tuple(tensor.requires_grad_() for tensor in case.tensors(device))


@pytest.mark.parametrize("case", SMALL, ids=str)
def test_gradcheck(case, device):
    options = {"check_batched_grad": True, "nondet_tol": 1e-12}
    tensors = leaves(case, device)
    assert gradcheck(
        case.ours, tensors, check_forward_ad=True, check_batched_forward_grad=True, **options
    )
    assert gradgradcheck(case.ours, tensors, check_fwd_over_rev=True, fast_mode=True, **options)


@pytest.mark.parametrize("case", SMALL, ids=str)
@quick.in_the_interpreter_only_if(lambda case: case in [SMALL[i] for i in (3, 4, 5, 8, 9)])
def test_each_order_is_the_rate_of_the_one_before(case, backend):
    """Orders one to three along a random line, by central differences, on every backend."""
    tensors = case.tensors(backend)
    directions = Case(**vars(case) | {"seed": 1}).tensors(backend)

    def derivatives(offset):
        step = torch.tensor(offset, dtype=torch.float64, device=backend, requires_grad=True)
        moved = [tensor + step * way for tensor, way in zip(tensors, directions, strict=True)]
        values = [case.ours(*moved).sin().sum()]
        for _ in range(3):
            values += torch.autograd.grad(values[-1], step, create_graph=True)
        return torch.stack(values).detach()

    rates = (derivatives(1e-6) - derivatives(-1e-6)) / 2e-6
    torch.testing.assert_close(derivatives(0.0)[1:], rates[:-1], rtol=1e-5, atol=1e-6)


@pytest.mark.parametrize("case", CUBIC, ids=str)
def test_nested_transforms_agree_with_finite_differences(case, device):
    data, grid = case.tensors(device)

    def loss(shift):
        return case.ours(data * shift[0].exp(), grid + shift[1] + shift[2] * grid).sin().sum()

    origin = torch.zeros(3, dtype=torch.float64, device=device)
    steps = torch.eye(3).to(origin) * 1e-6

    def differences(function):
        return torch.stack([function(step) - function(-step) for step in steps]) / 2e-6

    second, third = differences(grad(loss)), differences(hessian(loss))
    for outer in (jacfwd, jacrev):
        for inner in (jacfwd, jacrev):
            torch.testing.assert_close(outer(inner(loss))(origin), second, rtol=1e-6, atol=1e-5)
        torch.testing.assert_close(outer(outer(outer(loss)))(origin), third, rtol=1e-6, atol=1e-4)


def test_the_hessian_of_a_product_of_coordinates(backend):
    image = torch.outer(torch.arange(4.0), torch.arange(5.0)).to(backend)[None, None]

    def x_times_y(point):
        return torch_ext.grid_sample(image, point.view(1, 1, 2), coords="pixel").sum()

    assert hessian(x_times_y)(image.new_tensor([1.25, 2.5])).tolist() == [[0, 1], [1, 0]]


@pytest.mark.parametrize("function", FUNCTIONS)
@pytest.mark.parametrize("batches", [(2, 2), (1, 2), (2, 1), (1, 1)])
@pytest.mark.parametrize("in_dims", [(0, 0), (2, None), (None, 1)])
def test_vmap_equals_a_loop(function, batches, in_dims, device):
    cases = [small(function, 2, "bilinear", "border", batches=batches, seed=s) for s in range(3)]
    columns = list(zip(*(case.tensors(device) for case in cases), strict=True))
    pairs = list(zip(columns, in_dims, strict=True))
    mapped = [column[0] if dim is None else torch.stack(column, dim) for column, dim in pairs]
    rows = [[column[0 if dim is None else row] for column, dim in pairs] for row in range(3)]

    def results(data, grid):
        result, backward = torch.func.vjp(cases[0].ours, data, grid)
        return result, *backward(torch.ones_like(result))

    looped = [with_gradients(cases[0].expected, a.cpu(), b.cpu(), torch.ones_like) for a, b in rows]
    expected = tuple(torch.stack(column) for column in zip(*looped, strict=True))
    torch.testing.assert_close(
        vmap(results, in_dims)(*mapped), expected, check_device=False, **CLOSE
    )


def test_float16_holds_a_tangent_whose_rate_it_does_not(device):
    stripes = (torch.arange(2048, device=device) % 2 * 200).half().view(1, 1, -1)
    grid = torch.tensor([[[0.5 / 1024 + 2**-12]]], device=device)  # at pixel 1024.25
    step = torch.full_like(grid, 2**-10)  # one pixel
    _, sampled = jvp(lambda grid: torch_ext.grid_sample(stripes, grid), (grid,), (step,))
    assert (sampled.dtype, sampled.item()) == (torch.float16, 200)

    faint = stripes.new_full((1, 1, 1), 2**-16)
    _, splatted = jvp(lambda grid: torch_ext.splat(faint, grid, (2048,)), (grid,), (step,))
    assert splatted[0, 0, 1024:1026].tolist() == [-(2**-16), 2**-16]


def test_a_tangent_takes_the_type_of_its_result(device):
    image, grid = Case().tensors(device)
    with forward_ad.dual_level():
        result = torch_ext.grid_sample(forward_ad.make_dual(image, image.double()), grid)
        torch.testing.assert_close(*forward_ad.unpack_dual(result))


def test_options_from_a_string_enum_reach_a_differentiable_backward(device):
    Option = enum.Enum("Option", {"ORDER": "xy", "COORDS": "normalized"}, type=str)
    case = Case(sizes=(3, 11), dtypes=(torch.float64, torch.float64))  # in no plan's cache
    tensors = leaves(case, device)
    result = torch_ext.grid_sample(*tensors, order=Option.ORDER, coords=Option.COORDS)
    ours = torch.autograd.grad(result.sum(), tensors, create_graph=True)
    expected = with_gradients(case.expected, *case.tensors(), torch.ones_like)[1:]
    torch.testing.assert_close(ours, expected, check_device=False, **CLOSE)


def test_a_lost_sample_has_no_tangent(device):
    image = torch.rand(1, 1, 3, 3, device=device)
    grid = image.new_tensor([[[math.nan, 0], [0, math.inf]]])
    _, tangent = jvp(lambda grid: torch_ext.grid_sample(image, grid), (grid,), (grid,))
    assert tangent.tolist() == [[[0, 0]]]


def test_labels_have_no_tangent(device):
    labels = torch.arange(4, device=device).view(1, 1, 4)
    with forward_ad.dual_level():
        grid = forward_ad.make_dual(*torch.ones(2, 1, 1, 1, device=device) * 0.7)
        primal, tangent = forward_ad.unpack_dual(torch_ext.grid_sample(labels, grid, "nearest"))
    assert (primal.item(), tangent) == (3, None)


@pytest.mark.parametrize("function", FUNCTIONS)
@pytest.mark.parametrize("use_reentrant", [False, True])
def test_activation_checkpointing(function, use_reentrant, device):
    case = small(function, 2, "bilinear", "zeros")
    tensors = leaves(case, device)
    checkpoint(case.ours, *tensors, use_reentrant=use_reentrant).sum().backward()
    _, *expected = with_gradients(case.expected, *case.tensors(), torch.ones_like)
    torch.testing.assert_close([tensor.grad.cpu() for tensor in tensors], expected, **CLOSE)


def test_the_public_function_is_what_records_a_call(device):
    image, grid = leaves(SMALL[0], device)
    options = ("bicubic", "border", True)
    sample = lambda *tensors: torch_ext.GridSampleFunction.apply(*tensors, *options)  # noqa: E731
    assert issubclass(torch_ext.GridSampleFunction, torch.autograd.Function)
    torch.testing.assert_close(sample(image, grid), F.grid_sample(image, grid, *options), **CLOSE)
    assert gradcheck(sample, (image, grid), check_forward_ad=True, nondet_tol=1e-12)
    for result in (torch_ext.grid_sample(image, grid), torch_ext.warp(image, image)):
        assert result.grad_fn.name() == "GridSampleFunctionBackward"


def test_a_result_may_be_changed_in_place_but_a_saved_input_may_not(device):
    image, grid = (tensor.clone() for tensor in leaves(SMALL[0], device))
    result = torch_ext.grid_sample(image, grid).mul_(2)
    result.sum().backward(retain_graph=True)
    image.add_(1)
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        result.sum().backward()


def test_no_image_gradient_is_made_that_nobody_asked_for():
    case, kernels = Case(sizes=(530, 510), dtypes=(torch.float64, torch.float64)), []
    leaf, grid = (each.requires_grad_() for each in case.tensors())
    image = leaf * 2
    for wanted in ((grid,), (grid, image), (grid, leaf)):
        results = case.ours(image, grid), case.expected(image, grid)
        with profile() as names:
            gradients = [torch.autograd.grad(x.sum(), wanted, None, True) for x in results]
        torch.testing.assert_close(*gradients)
        kernels += names
    assert kernels == ["slope", "push_and_slope", "push_and_slope"]
