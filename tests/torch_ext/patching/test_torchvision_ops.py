"""`patch()` and torchvision's two operators, which are their own oracle."""

import inspect
import math
import pickle
import subprocess
import sys
from types import ModuleType

import pytest
import torch
import torchvision
from torch.utils.checkpoint import checkpoint
from torchvision.ops import deform_conv2d, roi_align

import torch_ext
from tests.support import needs
from torch_ext.patching.routing import proved

pytestmark = pytest.mark.filterwarnings("ignore::DeprecationWarning", "ignore::FutureWarning")

BOXES = torch.tensor([[1, 0.3, 1.2, 5.1, 4.4], [0, -3, 2, 9, 3], [1, 0, 0, 4, 4]])
FORMS = {
    "plain": (
        lambda x, offset, weight: deform_conv2d(x, offset, weight),
        [(2, 18, 3, 4), (3, 4, 3, 3)],
    ),
    "masked": (
        lambda x, *rest: deform_conv2d(x, *rest[:3], (1, 2), 1, 2, rest[3]),
        [(2, 24, 5, 2), (6, 2, 2, 3), (6,), (2, 12, 5, 2)],
    ),
    "adaptive": (lambda x: roi_align(x, BOXES.to(x), (2, 3), aligned=True), []),
    "listed": (lambda x: roi_align(x, list(BOXES[:, 1:].to(x).chunk(2)), 2, 0.5, 2), []),
}
each_form = pytest.mark.parametrize("name", FORMS)


def tensors(name, dtype=torch.float64):
    torch.manual_seed(0)
    first, *others = (torch.randn(shape).to(dtype) for shape in [(2, 4, 5, 6), *FORMS[name][1]])
    return [x.requires_grad_() for x in (first.to(memory_format=torch.channels_last), *others)]


def trained(form, operands, spoiled=False):
    result = form(*operands)
    grad = result.detach().cos()
    grad.view(-1)[0] *= math.nan if spoiled else 1
    return result, *torch.autograd.grad(result, operands, grad)


def their_kernels(function):
    function()
    with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CPU]) as profile:
        function()
    return {event.name for event in profile.events() if event.name.startswith("torchvision::")}


def assert_same(ours, theirs):
    torch.testing.assert_close(ours, theirs, equal_nan=True, check_stride=True)


@each_form
@pytest.mark.parametrize("compiled", [False, True])
def test_each_form_is_routed_and_restored(name, compiled):
    form = FORMS[name][0]
    expected = trained(form, tensors(name))
    torch.compiler.reset()
    if compiled:
        form = torch.compile(form, fullgraph=True, dynamic=True, backend="aot_eager")
    with torch_ext.patch():
        assert_same(trained(form, tensors(name)), expected)
        assert not their_kernels(lambda: trained(form, tensors(name)))
    assert len(their_kernels(lambda: trained(form, tensors(name)))) == 2


def test_a_new_layer_with_offsets_of_zero_trains_alike():
    torch.manual_seed(0)
    layer = torchvision.ops.DeformConv2d(4, 6, 3, padding=1).double()
    image, offset = torch.randn(2, 4, 5, 6).double(), torch.zeros(2, 18, 5, 6).double()
    operands = image.requires_grad_(), offset.requires_grad_(), *layer.parameters()
    expected = trained(lambda *x: layer(*x[:2]).relu_(), operands)
    with torch_ext.patch():
        assert_same(trained(lambda *x: layer(*x[:2]).relu_(), operands), expected)
        assert b"torch_ext" not in pickle.dumps(layer)


def test_the_heads_of_a_mask_rcnn_train_alike():
    detection = torchvision.models.detection
    torch.manual_seed(0)
    backbone = torch.nn.Conv2d(3, 4, 4, 4)
    backbone.out_channels = 4
    model = detection.MaskRCNN(
        backbone,
        2,
        min_size=48,
        max_size=48,
        rpn_anchor_generator=detection.rpn.AnchorGenerator(((16,),), ((1.0,),)),
        box_batch_size_per_image=4,
    ).double()
    images, box = list(torch.rand(2, 3, 48, 48).double()), torch.tensor([[5.0, 9, 30, 41]]).double()
    target = {"boxes": box, "labels": torch.tensor([1]), "masks": (images[0][:1] > 0.5).byte()}

    def step():
        torch.manual_seed(1)
        losses = model(images, [target, target])
        return losses, torch.autograd.grad(sum(losses.values()), backbone.weight)

    expected = step()
    with torch_ext.patch():
        torch.testing.assert_close(step(), expected)
        assert their_kernels(step) == {"torchvision::nms"}


def test_torchvision_imported_under_the_patch():
    program = """
import sys, torch, torch_ext
with torch_ext.patch():
    assert "torchvision" not in sys.modules
    from torchvision.ops import DeformConv2d, RoIAlign
    x = torch.rand(1, 2, 3, 3, requires_grad=True)
    with torch.profiler.profile() as profile:
        RoIAlign(2, 1.0, 2)(DeformConv2d(2, 2, 1)(x, x), [torch.ones(1, 4)])
names = {event.name for event in profile.events()}
assert {"gridwarp_patch::deform_conv", "gridwarp_patch::roi_align"} <= names, names
"""
    subprocess.run([sys.executable, "-c", program], check=True)


@pytest.mark.parametrize(
    ("function", "old", "new"),
    [
        (roi_align, "sampling_ratio, aligned\n", "sampling_ratio, True\n"),
        (deform_conv2d, "use_mask = mask is not None", "use_mask = False"),
        (deform_conv2d, "mask: Optional[Tensor] = None,", "mask=None, scale=1,"),
    ],
)
def test_a_version_that_fails_the_proof_is_left_alone(function, old, new, monkeypatch):
    source, module = inspect.getsource(function), ModuleType(function.__module__)
    assert old in source
    vars(module).update(function.__globals__)
    exec(source.replace(old, new).replace("@torch.fx.wrap", ""), vars(module))
    monkeypatch.setitem(sys.modules, module.__name__, module)
    code = (changed := getattr(module, function.__name__)).__code__
    with torch_ext.patch():
        assert changed.__code__ is code


@each_form
@pytest.mark.parametrize("odd", [math.nan, math.inf])
def test_nan_spreads_as_in_torchvision(name, odd):
    form = FORMS[name][0]
    for place in range(len(tensors(name))):
        operands = tensors(name)
        operands[place].data[(0,) * operands[place].dim()] = odd
        expected = trained(form, operands)
        with torch_ext.patch():
            assert_same(trained(form, operands), expected)
    expected = trained(form, tensors(name), spoiled=True)
    with torch_ext.patch():
        assert_same(trained(form, tensors(name), spoiled=True), expected)


@each_form
@pytest.mark.parametrize("patched_first", [False, True])
def test_a_checkpoint_spans_the_patchs_edge(name, patched_first):
    operands = tensors(name)
    expected = torch.autograd.grad(FORMS[name][0](*operands).square().sum(), operands)
    handle = torch_ext.patch() if patched_first else None
    loss = checkpoint(FORMS[name][0], *operands, use_reentrant=False).square().sum()
    with handle.remove() or torch.enable_grad() if handle else torch_ext.patch():
        torch.testing.assert_close(torch.autograd.grad(loss, operands), expected)


@each_form
def test_autocast_and_halves_stay_as_they_are(name):
    form = FORMS[name][0]
    halves = form(*tensors(name, torch.float16))
    dtype = torch.float32 if FORMS[name][1] else torch.bfloat16  # deform_conv2d refuses the latter
    mixed = torch.autocast("cpu")(form)
    expected = trained(mixed, tensors(name, dtype))
    with torch_ext.patch():
        assert_same(trained(mixed, tensors(name, dtype)), expected)
        assert not their_kernels(lambda: mixed(*tensors(name, dtype)))
        assert torch.equal(form(*tensors(name, torch.float16)), halves)


def test_boxes_get_no_gradient_and_the_input_may_change_before_the_backward():
    (leaf,), boxes = tensors("adaptive"), BOXES.double().requires_grad_()
    (expected,) = torch.autograd.grad(roi_align(leaf, boxes, 2).relu_().sum(), leaf)
    with torch_ext.patch():
        result = roi_align(features := leaf + 0, boxes, 2).relu_()
    features.zero_()
    result.sum().backward()
    assert boxes.grad is None
    torch.testing.assert_close(leaf.grad, expected)


@each_form
def test_the_result_is_no_view(name):
    with torch_ext.patch():
        assert not FORMS[name][0](*tensors(name)).detach_().requires_grad
        assert not roi_align(X, BOXES[:1], 2)._is_view()


def test_a_proof_that_could_not_run_is_tried_again():
    stand_in, outcomes = (lambda: 1), iter([lambda: 1 / 0, lambda: True])
    choose = proved(stand_in, lambda *_: next(outcomes)())
    assert [choose(stand_in) for _ in range(3)] == [None, stand_in, stand_in]


X, OFFSET, WEIGHT = (each.detach() for each in tensors("plain", torch.float32))


@pytest.mark.parametrize(
    "call",
    [
        lambda: deform_conv2d(X, OFFSET[:, :17], WEIGHT),
        lambda: deform_conv2d(X, OFFSET[:1], WEIGHT),
        lambda: deform_conv2d(X, OFFSET.double(), WEIGHT),
        lambda: deform_conv2d(X, OFFSET, WEIGHT, stride=(1,)),
        lambda: deform_conv2d(X, None, WEIGHT),
        lambda: deform_conv2d(X[:, :, 0], OFFSET[:, :3, 0], WEIGHT[:, :, 0]),
        lambda: deform_conv2d(X.bfloat16(), OFFSET.bfloat16(), WEIGHT.bfloat16()),
        lambda: torch.autocast("cpu")(deform_conv2d)(X.bfloat16(), OFFSET, WEIGHT),
        lambda: roi_align(X, BOXES.double(), 2),
        lambda: roi_align(X, BOXES[:, 1:], 2),
        lambda: roi_align(X, [], 2),
        lambda: roi_align(X, BOXES, [2]),
        lambda: roi_align(X, BOXES, torch.tensor(2)),
        lambda: roi_align(X, BOXES.numpy(), 2),
        lambda: roi_align(X, BOXES[:, [0, 3, 2, 1, 4]], 2, aligned=True),
    ],
)
def test_errors_are_torchvisions(call):
    with pytest.raises(Exception) as expected:
        call()
    with torch_ext.patch(), pytest.raises(expected.type) as found:
        call()
    assert str(found.value) == str(expected.value)


def test_an_index_that_torchvision_would_read_out_of_bounds_is_refused():
    with torch_ext.patch(), pytest.raises(ValueError, match="batch of 2, from 0, got 3"):
        roi_align(X, BOXES + 2, 2)


@needs.torchscript
def test_scripts_traces_and_exports_keep_torchvisions_operator():
    layer, call = torchvision.ops.RoIAlign((2, 2), 1.0, 2), (X, BOXES)
    with torch_ext.patch():
        programs = (
            torch.jit.script(layer).inlined_graph,
            torch.jit.trace(layer, call).graph,
            torch.export.export(layer, call).graph,
            torch.jit.script(torchvision.ops.DeformConv2d(2, 2, 1)).inlined_graph,
        )
    assert all("torchvision" in str(x) and "gridwarp_patch" not in str(x) for x in programs)
