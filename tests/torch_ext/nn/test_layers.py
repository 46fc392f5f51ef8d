"""What every layer promises, and that the thin ones sample as torch does."""

import pytest
import torch
import torch.nn.functional as F
from torch.testing import assert_close

from tests.torch_ext.nn.models import KINDS, SIZES, Pooled, build, inputs, perturb
from torch_ext import GridSampleMode, nn

each_rank = pytest.mark.parametrize("rank", [2, 3])
each_kind = pytest.mark.parametrize("kind", KINDS)


@each_rank
@pytest.mark.parametrize(
    "options", [("bilinear", "zeros", False), ("nearest", "reflection", True)], ids=str
)
def test_grid_sample_agrees_with_torch(rank, options):
    image, grid = inputs("GridSample", SIZES[rank], dtype=torch.float64)
    assert_close(nn.GridSample(*options)(image, grid), F.grid_sample(image, grid, *options))


def test_grid_sample_passes_on_its_keyword_options():
    layer = nn.GridSample(padding_mode="constant", coords="pixel", order="ij", fill=100)
    image = torch.arange(6.0).reshape(1, 1, 2, 3)
    assert layer(image, torch.tensor([[[1.0, 2.0], [5.0, 0.0]]])).tolist() == [[[5.0, 100.0]]]


@each_rank
@pytest.mark.parametrize(("order", "axis"), [("xy", -1), ("ij", 2)])
def test_warp_shifts_by_whole_pixels(rank, order, axis):
    image, flow = inputs("Warp", SIZES[rank])
    flow.zero_()[:, 0] = 2
    assert_close(nn.Warp(padding_mode="circular", order=order)(image, flow), image.roll(-2, axis))


def test_repr_tells_the_options():
    assert repr(nn.Warp(GridSampleMode.NEAREST, ["border", "circular"])) == (
        "Warp(mode='nearest', padding_mode=('border', 'circular'), order='xy', fill=0.0)"
    )
    assert "align_corners=True" in repr(nn.GridSample(align_corners=True))
    assert "channels=3, size=(4, 5), mode=" in repr(build("FeatureGrid", 2))
    assert "control_size=(3, 4), steps=2, mode=" in repr(build("DeformationField", 2))
    assert "rank=3, size=None, mode=" in repr(build("SpatialTransformer", 3))


@each_kind
def test_device_and_dtype_reach_the_parameters_and_the_output(kind):
    layer = build(kind, 2, device="meta", dtype=torch.float64)
    assert all(each.is_meta and each.dtype == torch.float64 for each in layer.parameters())
    arguments = inputs(kind, SIZES[2], dtype=torch.float64)
    output = layer(*(each.to("meta") for each in arguments))
    assert output.dtype == torch.float64
    assert output.shape == build(kind, 2, dtype=torch.float64)(*arguments).shape


@each_kind
@pytest.mark.parametrize("every_module", [False, True])
def test_reset_parameters_initializes_an_empty_layer(kind, every_module):
    with torch.device("meta"):
        layer = build(kind, 2)
    layer.to_empty(device="cpu")
    for parameter in layer.parameters():
        parameter.data.fill_(torch.nan)
    for module in layer.modules() if every_module else [layer]:
        if hasattr(module, "reset_parameters"):
            module.reset_parameters()
    arguments = inputs(kind, SIZES[2])
    assert layer(*arguments).isfinite().all()
    if kind in ("SpatialTransformer", "DeformationField"):
        assert_close(layer(*arguments), arguments[0])


@each_rank
@each_kind
def test_gradients_reach_the_inputs_and_every_parameter(kind, rank):
    layer = perturb(build(kind, rank, dtype=torch.float64))
    parameters = dict(layer.named_parameters())
    arguments = inputs(kind, SIZES[rank], batch=1, dtype=torch.float64)

    def call(*leaves):
        state = dict(zip(parameters, leaves, strict=False))
        return torch.func.functional_call(layer, state, leaves[len(parameters) :])

    leaves = [each.detach().requires_grad_() for each in (*parameters.values(), *arguments)]
    assert torch.autograd.gradcheck(call, leaves, eps=1e-8, fast_mode=True)


@each_kind
@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
def test_a_half_precision_layer_runs_in_half_precision(kind, dtype):
    layer = perturb(build(kind, 2)).to(dtype)
    arguments = inputs(kind, SIZES[2], dtype=dtype)
    output = layer(*arguments)
    assert output.dtype == dtype
    expected = layer.double()(*(each.double() for each in arguments))
    assert (output - expected).norm() < 8 * torch.finfo(dtype).eps * expected.norm()


@each_kind
def test_an_empty_batch_gives_an_empty_result(kind):
    layer = build(kind, 2)
    shape = layer(*inputs(kind, SIZES[2])).shape
    assert layer(*inputs(kind, SIZES[2], batch=0)).shape == (0, *shape[1:])


@pytest.mark.parametrize(
    ("make", "error", "message"),
    [
        (lambda: nn.GridSample("quadratic"), ValueError, "mode.*'bicubic'.*'quadratic'"),
        (lambda: nn.Warp(fill=1), ValueError, "constant"),
        (lambda: nn.FeatureGrid(0, (4, 4)), ValueError, "channels.*at least 1, got 0"),
        (lambda: nn.FeatureGrid(2.0, (4, 4)), TypeError, "channels must be an int"),
        (lambda: nn.FeatureGrid(2, 4), TypeError, "size must be a sequence"),
        (lambda: nn.FeatureGrid(2, (4, 0)), ValueError, r"size.*\(4, 0\)"),
        (lambda: nn.FeatureGrid(2, (4,) * 4), ValueError, "size must hold 1 to 3"),
        (lambda: build("FeatureGrid", 3, padding_mode=("border",) * 2), ValueError, "3-D"),
        (lambda: build("FeatureGrid", 3)(torch.ones(6, 2)), ValueError, r"\(\.\.\., 3\).*\(6, 2\)"),
        (lambda: build("FeatureGrid", 2)([0.0, 0.0]), TypeError, "points must be a torch.Tensor"),
        (lambda: nn.DeformationField(8), TypeError, "control_size must be a sequence"),
        (lambda: nn.DeformationField((4, 4), steps=-1), ValueError, "steps.*0 to 15, got -1"),
        (lambda: build("DeformationField", 3)(torch.ones(1, 1, 4, 4)), ValueError, "3 spatial"),
        (lambda: build("DeformationField", 2).flow((1, 2, 4, 4)), ValueError, "without N and C"),
        (lambda: nn.SpatialTransformer(torch.mean, 4), TypeError, "localization.*nn.Module"),
        (lambda: nn.SpatialTransformer(Pooled(), 4, 4), ValueError, "rank.*1 to 3, got 4"),
        (lambda: nn.SpatialTransformer(Pooled(), 4, 3, (8, 8)), ValueError, "size must hold 3"),
        (
            lambda: nn.SpatialTransformer(Pooled(), 5)(torch.ones(3, 2, 4, 4)),
            ValueError,
            r"localization must return.*\(3, 5\), got \(3, 4\)",
        ),
    ],
)
def test_bad_arguments_are_named(make, error, message):
    with pytest.raises(error, match=message):
        make()
