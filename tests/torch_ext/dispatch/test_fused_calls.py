"""The weighted family, `resample` and the prefilter inside the rest of torch."""

import io

import pytest
import torch
from torch.autograd import gradcheck, gradgradcheck
from torch.autograd.graph import saved_tensors_hooks

import torch_ext
from tests.support import needs
from tests.support.plans import forget_plans
from torch_ext import correlate, deformable_attention, grid_sample, resample, spline_coefficients
from torch_ext.dispatch import plans

pytestmark = pytest.mark.filterwarnings("ignore::DeprecationWarning", "ignore::FutureWarning")


def in_boxes(numbers, image):
    index, starts = numbers.split([1, 2], 1)
    return torch.cat([index * image.shape[0], starts, starts + 2 * starts.flip(1)], 1)


# Each call, and its tensors' shapes for a batch n and an image of h by w.
CALLS = {
    "weights": (
        lambda image, grid, w: grid_sample(image, grid, "bicubic", "constant", fill=0.5, weights=w),
        lambda n, h, w: [(n, 2, h, w), (n, w, 3, 2), (n, w, 3)],
    ),
    "shared weights": (
        lambda image, grid, w: grid_sample(
            image, grid, padding_mode="constant", fill=[1, 2], weights=w
        ),
        lambda n, h, w: [(1, 2, h, w), (n, 3, 2), (1, 3)],
    ),
    "attention": (
        lambda image, *rest: deformable_attention(
            torch.cat([image.flatten(1, 2), image[:, 0]], 1),
            [image.shape[1:3], (1, image.shape[2])],
            *rest,
        ),
        lambda n, h, w: [(n, h, w, 2, 3), (n, w, 2, 2, 3, 2), (n, w, 2, 2, 3)],
    ),
    "correlation": (
        lambda queries, image, at: correlate(queries, image, at * 4, (1, 2), ("zeros", "border")),
        lambda n, h, w: [(n, 3, 2, w), (n, 3, h, w), (n, 2, w, 2)],
    ),
    "shared attention": (
        lambda image, *rest: deformable_attention(image.flatten(1, 2), [image.shape[1:3]], *rest),
        lambda n, h, w: [(1, h, w, 2, 3), (n, w, 2, 1, 3, 2), (1, w, 2, 1, 3)],
    ),
    "shared correlation": (
        lambda image, queries, at: correlate(queries, image, at * 4, (1, 0)),
        lambda n, h, w: [(1, 3, h, w), (n, 3, w), (n, w, 2)],
    ),
    "homography": (
        lambda image, x: resample(image, x / 9 + torch.eye(3).to(x), image.shape[2:], "bspline"),
        lambda n, h, w: [(n, 2, h, w), (n, 3, 3)],
    ),
    "supersampled": (
        lambda image, x: resample(
            image, x, (2, 3), "cubic", "constant", fill=(1, 2), supersample=(2, 3)
        ),
        lambda n, h, w: [(n, 2, h, w), (n, 2, 3)],
    ),
    "coefficients": (
        lambda image: spline_coefficients(image, ("reflection", "constant"), True, fill=2),
        lambda n, h, w: [(n, 2, h, w)],
    ),
    "nodata": (
        lambda image, flow: torch_ext.warp(image.where(image > 0.2, -1.0), flow, nodata=-1),
        lambda n, h, w: [(n, 3, h, w), (n, 2, h, w)],
    ),
    "cost volume": (
        lambda queries, image: correlate(queries, image, None, (2, 1)),
        lambda n, h, w: [(n, 2, h, w), (n, 2, h, w)],
    ),
    "deform_conv": (
        lambda image, offset, weight, bias, mask: torch_ext.deform_conv(
            image, offset, weight, bias, 1, (0, 2), (1, 2), mask
        ),
        lambda n, h, w: [(n, 2, h, w), (n, 12, h, w), (2, 1, 1, 3), (2,), (n, 6, h, w)],
    ),
    "roi_align": (
        lambda image, x: torch_ext.roi_align(image, in_boxes(x, image), (2, 3), 1.5, 2, True),
        lambda n, h, w: [(n, 2, h, w), (h + w, 3)],
    ),
    "forward_warp": (
        lambda image, flow, w: torch_ext.forward_warp(image, flow - 0.5, w, normalize=True),
        lambda n, h, w: [(n, 2, h, w), (n, 2, h, w), (n, 1, h, w)],
    ),
    "flows": (
        lambda v: torch_ext.flow.jacobian_determinant(torch_ext.flow.integrate(v, 2)),
        lambda n, h, w: [(n, 2, h, w)],
    ),
}
each_call = pytest.mark.parametrize("name", CALLS)


def tensors(name, device="cpu", sizes=(2, 3, 4)):
    torch.manual_seed(0)
    shapes = CALLS[name][1](*sizes)
    return tuple(torch.rand(shape).double().to(device).requires_grad_() for shape in shapes)


def trained(function, operands):
    result = function(*operands)
    return result, *torch.autograd.grad(result.square().sum(), operands)


class Module(torch.nn.Module):
    def __init__(self, name):
        super().__init__()
        self.call = CALLS[name][0]

    def forward(self, *operands):
        return self.call(*operands)


class Holder(torch.nn.Module):
    def __init__(self, layer):
        super().__init__()
        self.layer = layer

    def forward(self, image, flow):
        return self.layer(image, flow)


@each_call
def test_two_orders_of_derivative_in_both_modes(name, device):
    options = {"fast_mode": True, "check_batched_grad": False, "nondet_tol": 1e-12}
    assert gradcheck(CALLS[name][0], tensors(name, device), check_forward_ad=True, **options)
    assert gradgradcheck(CALLS[name][0], tensors(name, device), check_fwd_over_rev=True, **options)


@each_call
def test_torch_func_agrees_with_autograd(name, device):
    call, operands = CALLS[name][0], tensors(name, device, (1, 2, 2))
    positions = tuple(range(len(operands)))

    def loss(*operands):
        return call(*operands).square().sum()

    looped, batched = (
        torch.autograd.functional.jacobian(call, operands, vectorize=each) for each in (False, True)
    )
    torch.testing.assert_close(batched, looped)
    expected = torch.autograd.functional.hessian(loss, operands)
    torch.testing.assert_close(torch.func.hessian(loss, positions)(*operands), expected)
    twice = torch.func.jacrev(torch.func.grad(loss, positions), positions)
    torch.testing.assert_close(twice(*operands), expected)


@each_call
def test_vmap_over_each_operand(name, device):
    call, operands = CALLS[name][0], tensors(name, device)
    for position, operand in enumerate(operands):

        def of_one(x, position=position):
            return call(*operands[:position], x, *operands[position + 1 :])

        mapped = torch.stack([operand, operand / 2, operand.sqrt()], -1)
        expected = torch.stack([of_one(each) for each in mapped.unbind(-1)])
        torch.testing.assert_close(torch.vmap(of_one, -1)(mapped), expected)


@each_call
def test_one_compiled_graph_serves_every_size(name, device):
    torch.compiler.reset()
    compiled = torch.compile(Module(name), fullgraph=True, dynamic=True, backend="aot_eager")
    for stance, sizes in (("default", (4, 5, 7)), ("fail_on_recompile", (5, 9, 6))):
        with torch.compiler.set_stance(stance):
            ours = trained(compiled, tensors(name, device, sizes))
        torch.testing.assert_close(ours, trained(Module(name), tensors(name, device, sizes)))


@each_call
def test_a_saved_program_runs(name):
    program = torch.export.export(Module(name), tensors(name))
    for stage in (program, program.run_decompositions()):
        torch.export.save(stage, file := io.BytesIO())
        ours = trained(torch.export.load(file).module(), tensors(name))
        torch.testing.assert_close(ours, trained(Module(name), tensors(name)))


@needs.torchscript
@each_call
def test_the_stock_form_runs_at_other_sizes(name):
    with torch.no_grad():
        traced = torch.jit.trace(Module(name), tensors(name, sizes=(4, 5, 7)))
        operands = tensors(name, sizes=(2, 9, 6))
        torch.testing.assert_close(traced(*operands), Module(name)(*operands))


@needs.torchscript
def test_scripting_is_refused_and_a_traced_part_may_be_scripted():
    layer, operands = torch_ext.nn.Warp(), (torch.rand(1, 2, 4, 5), torch.rand(1, 2, 4, 5))
    with pytest.raises((RuntimeError, ValueError, torch.jit.frontend.FrontendError)):
        torch.jit.script(Holder(layer))
    scripted = torch.jit.script(Holder(torch.jit.trace(layer, operands)))
    torch.testing.assert_close(scripted(*operands), layer(*operands))


@each_call
def test_meta_tensors(name):
    ours, real = (trained(Module(name), tensors(name, device)) for device in ("meta", "cpu"))
    assert [each.shape for each in ours] == [each.shape for each in real]


def test_an_adaptive_roi_align_has_two_orders_of_derivative_in_both_modes(device):
    def call(image, numbers):
        return torch_ext.roi_align(image, in_boxes(numbers, image), (1, 2), 1.5)

    operands = tensors("roi_align", device)
    options = {"fast_mode": True, "nondet_tol": 1e-12}
    assert gradcheck(call, operands, check_forward_ad=True, **options)
    assert gradgradcheck(call, operands, check_fwd_over_rev=True, **options)
    assert gradgradcheck(lambda image: call(image, operands[1].detach()), operands[:1], **options)
    expected = torch.autograd.functional.jacobian(call, operands)
    torch.testing.assert_close(torch.func.jacrev(call, (0, 1))(*operands), expected)


@pytest.mark.parametrize("name", ["weights", "attention", "correlation", "homography"])
def test_the_backward_keeps_no_more_than_the_inputs(name, device):
    kept, operands = [], tensors(name, device, (2, 9, 11))
    with saved_tensors_hooks(lambda tensor: kept.append(tensor.numel()), lambda _: None):
        CALLS[name][0](*operands)
    assert 0 < sum(kept) <= 1.1 * sum(each.numel() for each in operands)


@pytest.mark.parametrize("name", ["shared weights", "shared attention", "shared correlation"])
def test_a_shared_image_has_one_gradient(name, device, monkeypatch):
    allocator, sizes = plans.allocator, []
    monkeypatch.setattr(plans, "allocator", lambda x: sizes.append(x.span) or allocator(x))
    forget_plans()
    operands = tensors(name, device, (16, 500, 3))
    trained(CALLS[name][0], operands)
    assert max(sizes) <= operands[0].numel()


@pytest.mark.parametrize("name", [x for x in CALLS if x not in ("nodata", "flows")])
def test_freed_storage_is_refused(name, backend):
    operands = tensors(name, backend)
    if name == "shared attention":
        operands = (operands[0].flatten(1, 2).clone(), *operands[1:])
    if name == "attention":
        operands = (
            operands[0].flatten(1, 2).clone(),
            *(each[:, :, :, :1].clone() for each in operands[1:]),
        )
    call = (
        CALLS[name][0]
        if "attention" not in name
        else lambda v, *rest: deformable_attention(v, [(3, 4)], *rest)
    )
    first = operands[0]
    result = call(*operands)
    first.untyped_storage().resize_(8)
    with pytest.raises(RuntimeError, match="its storage holds"):
        call(*operands)
    if name not in ("coefficients", "roi_align", "forward_warp"):
        with pytest.raises(RuntimeError, match="its storage holds"):
            result.sum().backward()


def test_sizes_in_a_tensor_compile(device):
    value, locations = (
        torch.rand(1, 14, 2, 3, device=device),
        torch.rand(1, 5, 2, 3, 2, device=device),
    )

    def attend(sizes):
        return deformable_attention(value, sizes, locations, locations[..., 0], points=[2, 1])

    compiled = torch.compile(attend, fullgraph=True, backend="aot_eager")
    for sizes in ([(3, 4), (1, 2)], [(5, 2), (2, 2)]):
        torch.testing.assert_close(compiled(torch.tensor(sizes)), attend(sizes))


def test_autocast_gives_torchs_type():
    value, locations = torch.rand(1, 6, 1, 2).bfloat16(), torch.rand(1, 5, 1, 1, 3, 2)
    with torch.autocast("cpu"):
        attended = deformable_attention(value, [(2, 3)], locations, locations[..., 0].bfloat16())
        dots = correlate(value.float(), value, locations[0, :1, 0, :, :2], 1)
        field = torch.rand(1, 2, 3, 4).bfloat16()
        others = spline_coefficients, torch_ext.flow.integrate, torch_ext.flow.jacobian_determinant
        results = attended, dots, *(each(field) for each in others)
    assert {each.dtype for each in results} == {torch.float32}
    assert {each(field).dtype for each in others} == {torch.bfloat16}
