"""`patch()` and the deformable attention of `transformers`, whose own functions are the oracle."""

import importlib
import inspect
import math
import pickle
import subprocess
import sys
from types import ModuleType

import pytest
import torch
import transformers
from torch.utils.checkpoint import checkpoint

import torch_ext

SIZES = [(5, 7), (2, 3)]


def file_of(model):
    return importlib.import_module(f"transformers.models.{model}.modeling_{model}")


def by_class(value, locations, weights):
    layer = file_of("deformable_detr").MultiScaleDeformableAttention()
    return layer(value, torch.tensor(SIZES), SIZES, None, locations, weights, 64)


def by_function(value, locations, weights):
    function = file_of("mask2former").multi_scale_deformable_attention
    return function(value, SIZES, locations, attention_weights=weights)


def by_version_2(value, locations, weights, method="default"):
    function = file_of("d_fine").multi_scale_deformable_attention_v2
    return function(value, SIZES, locations.flatten(3, 4), weights.flatten(3, 4), [2, 4], method)


each_form = pytest.mark.parametrize("form", [by_class, by_function, by_version_2])


def tensors(dtype=torch.float64):
    torch.manual_seed(0)
    shapes = (2, 41, 2, 8), (2, 9, 2, 2, 3, 2), (2, 9, 2, 2, 3)
    return [(torch.rand(shape) * 1.4 - 0.2).to(dtype).requires_grad_() for shape in shapes]


def trained(form, operands):
    result = form(*operands)
    return result, *torch.autograd.grad(result.square().sum(), operands)


def fused_calls(function):
    with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CPU]) as profile:
        function()
    return sum(event.name == "gridwarp::deformable_attention" for event in profile.events())


@each_form
def test_each_form_is_routed_and_restored(form):
    expected = trained(form, tensors())
    with torch_ext.patch():
        torch.testing.assert_close(trained(form, tensors()), expected)
        assert fused_calls(lambda: form(*tensors())) == 1
    assert fused_calls(lambda: form(*tensors())) == 0


def test_a_model_that_was_built_before_the_patch_trains_alike():
    """D-FINE keeps the function in an attribute."""
    config = transformers.DFineConfig(
        d_model=16, decoder_attention_heads=2, num_feature_levels=2, decoder_n_points=[2, 3]
    )
    layer = file_of("d_fine").DFineMultiscaleDeformableAttention(config).double()
    torch.manual_seed(0)
    queries, memory, boxes = (
        torch.rand(shape).double() for shape in ((2, 9, 16), (2, 41, 16), (2, 9, 1, 4))
    )

    def step():
        options = {"spatial_shapes": torch.tensor(SIZES), "spatial_shapes_list": SIZES}
        result = layer(queries, reference_points=boxes, encoder_hidden_states=memory, **options)[0]
        return result, torch.autograd.grad(result.square().sum(), list(layer.parameters()))

    expected, signature = step(), inspect.signature(layer.ms_deformable_attn_core)
    with torch_ext.patch():
        torch.testing.assert_close(step(), expected)
        assert fused_calls(step) == 1
        assert (
            inspect.signature(layer.ms_deformable_attn_core).parameters.keys()
            == signature.parameters.keys()
        )
        assert b"torch_ext" not in pickle.dumps(layer)


def test_a_model_that_is_imported_under_the_patch():
    program = """
import sys, torch, torch_ext
with torch_ext.patch():
    assert "transformers" not in sys.modules
    from transformers.models.oneformer.modeling_oneformer import multi_scale_deformable_attention
    value, locations = torch.rand(1, 6, 1, 2, requires_grad=True), torch.rand(1, 3, 1, 1, 2, 2)
    call = lambda: multi_scale_deformable_attention(value, [(2, 3)], locations, locations[..., 0])
    ours = call()
assert "Attend" in ours.grad_fn.next_functions[0][0].name(), ours.grad_fn.next_functions
torch.testing.assert_close(ours, call())
assert call().grad_fn.name() != ours.grad_fn.name()
"""
    subprocess.run([sys.executable, "-c", program], check=True)


def test_a_version_or_option_that_we_do_not_know_is_left_alone(monkeypatch):
    known = file_of("mask2former").multi_scale_deformable_attention
    changed = inspect.getsource(known).replace("align_corners=False", "align_corners=True")
    longer = inspect.getsource(known).replace(
        "attention_weights: Tensor,", "attention_weights, scale=1,"
    )
    for source in (changed, longer):
        assert source != inspect.getsource(known)
        module = ModuleType("transformers.models.later.modeling_later")
        vars(module).update(torch=torch, nn=torch.nn, Tensor=torch.Tensor)
        exec(source, vars(module))
        monkeypatch.setitem(sys.modules, module.__name__, module)
        code = module.multi_scale_deformable_attention.__code__
        with torch_ext.patch():
            assert module.multi_scale_deformable_attention.__code__ is code
    expected = by_version_2(*tensors(), "discrete")
    with torch_ext.patch():
        assert torch.equal(by_version_2(*tensors(), "discrete"), expected)


@pytest.mark.parametrize("compiled", [False, True])
def test_a_nan_location_shows(compiled):
    function = file_of("mask2former").multi_scale_deformable_attention

    def form(value, *rest):
        return function(value, SIZES, *rest)

    value, locations, weights = tensors()
    locations.data[1, 4, 0, 1, 2, 0] = math.nan
    expected = form(value, locations, weights)
    torch.compiler.reset()
    form = torch.compile(form, fullgraph=True, backend="eager") if compiled else form
    with torch_ext.patch():
        torch.testing.assert_close(form(value, locations, weights), expected, equal_nan=True)
        assert fused_calls(lambda: form(*tensors())) == 1
    assert expected.isnan().any()
    form(*tensors())
    assert fused_calls(lambda: form(*tensors())) == 0


@each_form
@pytest.mark.parametrize("compiled", [False, True])
def test_a_location_that_overflows_shows(form, compiled):
    value, locations, weights = tensors(torch.float32)
    # In pixels, 1e38 overflows on the level that is 7 wide, and not on the one that is 3 wide.
    for query, (level, x) in enumerate([(0, 3e38), (1, -2e38), (0, 1e30), (0, 1e38), (1, 1e38)]):
        locations.data[0, query, 0, level, 0, 0] = x
    expected = form(value, locations, weights)
    assert expected[0, :5, 0].isnan().tolist() == [True, True, False, True, False]
    torch.compiler.reset()
    form = torch.compile(form, backend="eager") if compiled else form
    with torch_ext.patch():
        torch.testing.assert_close(form(value, locations, weights), expected, equal_nan=True)


def test_locations_that_were_changed_before_the_backward_are_refused():
    value, locations, weights = tensors()
    with torch_ext.patch():
        result = by_class(value, moved := locations + 0, weights)
    moved += 1
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        result.sum().backward()


def test_a_checkpoint_spans_the_patchs_edge():
    operands = tensors()
    expected = trained(by_class, operands)[1:]
    with torch_ext.patch():
        loss = checkpoint(by_class, *operands, use_reentrant=False).square().sum()
    torch.testing.assert_close(torch.autograd.grad(loss, operands), expected)


def test_autocast_and_errors_stay_as_they_are():
    value, locations, weights = tensors(torch.bfloat16)
    with torch.autocast("cpu"):
        expected = by_class(value, locations.float(), weights)
        with torch_ext.patch():
            torch.testing.assert_close(by_class(value, locations.float(), weights), expected)
    with torch_ext.patch(), pytest.raises(RuntimeError, match="split"):
        by_class(value[:, 1:], locations, weights)


def test_the_layers_of_two_files_compile_one_after_the_other():
    value, locations, weights = tensors()
    expected, files = by_class(*tensors()), [file_of("rt_detr"), file_of("deformable_detr")]
    with torch_ext.patch():
        for file in files:
            layer = torch.compile(file.MultiScaleDeformableAttention(), backend="eager")
            torch.testing.assert_close(
                layer(value, None, SIZES, None, locations, weights, 1), expected
            )
