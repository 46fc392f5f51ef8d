"""The sampler inside the rest of torch: compile, export, autocast, and tensors of other kinds."""

import io

import pytest
import torch
import torch.nn.functional as F
from torch._subclasses import FakeTensorMode

import torch_ext
from tests.support import needs
from tests.support.cases import FUNCTIONS, LAYOUTS, Case, with_gradients
from torch_ext.call.spec import Spec, decode


@pytest.fixture(autouse=True)
def fresh_compiler():
    torch.compiler.reset()


class EveryFunction(torch.nn.Module):
    def forward(self, image, flow, theta):
        size = image.shape[2:]
        grid = flow.permute(0, 2, 3, 1)
        image = torch_ext.warp(image, flow, torch_ext.GridSampleMode.BICUBIC, "constant", fill=0.5)
        image = torch_ext.affine_sample(image, theta, size, padding_mode=("circular", "border"))
        image = torch_ext.grid_sample(image, grid, "linear", ["reflection", "zeros"], order="ij")
        return torch_ext.splat(image, grid, (size[0] + 1, 2 * size[1]))


def inputs(batch, height, width, device):
    torch.manual_seed(0)
    shapes = (batch, 3, height, width), (batch, 2, height, width), (batch, 2, 3)
    return tuple(torch.randn(shape, device=device, requires_grad=True) for shape in shapes)


def trained(model, tensors):
    result = model(*tensors)
    return result, *torch.autograd.grad(result.square().sum(), tensors)


def test_one_compiled_graph_serves_every_size(device):
    compiled = torch.compile(EveryFunction(), fullgraph=True, dynamic=True)
    stance = "default"
    for shape in [(4, 5, 7), (2, 9, 6), (5, 8, 8)]:
        tensors = [tensor.double() for tensor in inputs(*shape, device)]
        with torch.compiler.set_stance(stance):
            ours = trained(compiled, tensors)
        torch.testing.assert_close(ours, trained(EveryFunction(), tensors))
        stance = "fail_on_recompile"


def test_a_compiled_function_follows_its_fill_and_keeps_nan_pixels_in(device):
    def sample(image, grid, fill):
        return torch_ext.grid_sample(image, grid, padding_mode="constant", fill=fill)

    compiled = torch.compile(sample, fullgraph=True, backend="aot_eager")
    image = torch.full((1, 1, 3, 3), torch.nan, device=device)
    for fill in (0.0, 1.5, 2.5, 3, 4):
        assert compiled(image, image.new_full((1, 1, 1, 2), -5), fill).item() == fill


def test_the_public_function_compiles(device):
    def sample(image, grid):
        options = {"padding_mode": "border", "align_corners": True}
        return torch_ext.GridSampleFunction.apply(image, grid, "bicubic", **options)

    def sample_and_tangent(image, grid):
        return sum(torch.func.jvp(lambda image: sample(image, grid), (image,), (image,)))

    dtypes = torch.float64, torch.float64
    case = Case("grid_sample", (5, 7), (2, 3, 2, 3), "bicubic", "border", True, dtypes=dtypes)
    compiled = torch.compile(sample, fullgraph=True, dynamic=True, backend="aot_eager")
    ours = with_gradients(compiled, *case.tensors(device), torch.ones_like)
    expected = with_gradients(case.expected, *case.tensors(), torch.ones_like)
    torch.testing.assert_close(ours, expected, check_device=False)
    doubled = torch.compile(sample_and_tangent, fullgraph=True, backend="aot_eager")
    torch.testing.assert_close(doubled(*case.tensors(device)), 2 * ours[0])


def test_a_transform_compiles(device):
    case = Case(dtypes=(torch.float64, torch.float64))
    gradient = torch.func.grad(lambda *tensors: case.ours(*tensors).sum(), (0, 1))
    ours = torch.compile(gradient, fullgraph=True, backend="aot_eager")(*case.tensors(device))
    expected = with_gradients(case.expected, *case.tensors(), torch.ones_like)[1:]
    torch.testing.assert_close(ours, expected, check_device=False)


def test_an_eager_call_is_differentiated_inside_a_compiled_step(device):
    case = Case()
    image, grid = (tensor.requires_grad_() for tensor in case.tensors(device))
    torch.compile(lambda result: result.sum().backward(), backend="aot_eager")(
        case.ours(image, grid)
    )
    expected = with_gradients(case.expected, *case.tensors(), torch.ones_like)[1:]
    torch.testing.assert_close((image.grad, grid.grad), expected, check_device=False)


@pytest.mark.parametrize("strict", [False, True])
def test_an_exported_program_saves_and_runs_at_other_sizes(strict, device):
    batch, height, width = (torch.export.Dim(name, min=2) for name in ("batch", "height", "width"))
    plane = {0: batch, 2: height, 3: width}
    program = torch.export.export(
        *(EveryFunction(), inputs(4, 5, 7, device)),
        dynamic_shapes=(plane, plane, {0: batch}),
        strict=strict,
    )
    tensors = inputs(2, 9, 6, device)
    for stage in (program, program.run_decompositions()):
        file = io.BytesIO()
        torch.export.save(stage, file)
        loaded = torch.export.load(file).module()
        torch.testing.assert_close(loaded(*tensors), EveryFunction()(*tensors))


def test_the_number_of_points_may_depend_on_data(device):
    class Inside(torch.nn.Module):
        def forward(self, image, points):
            return torch_ext.grid_sample(image, points[points[:, 0] > 0][None])

    image, points = torch.rand(1, 2, 3, 4, device=device), torch.randn(9, 2, device=device)
    program = torch.export.export(Inside(), (image, points)).run_decompositions()
    torch.testing.assert_close(program.module()(image, -points), Inside()(image, -points))


def test_a_decomposed_program_refuses_what_the_kernels_cannot_read(device):
    image, grid = Case().tensors(device)
    program = torch.export.export(
        torch_ext.nn.GridSample(), (image, grid), dynamic_shapes=({2: torch.export.Dim("h")}, None)
    )
    sample = program.run_decompositions().module()
    with pytest.raises(TypeError, match="grid must be float16"):
        sample(image, grid.int())
    with pytest.raises(TypeError, match="cannot interpolate"):
        sample(image.int(), grid)
    with pytest.raises(ValueError, match="no empty spatial axis"):
        sample(image[:, :, :0], grid)


def test_the_text_of_a_spec_is_stable():
    text = (
        "mode=cubic padding=constant,circular align_corners=1 source=flow order=ij "
        "fill=-2.5 derivative=0,1 channels_last=0"
    )
    spec = Spec("cubic", ("constant", "circular"), True, "flow", "ij", -2.5, (0, 1), False)
    assert (spec.encode(), decode(text)) == (text, spec)
    assert decode(text.replace("-2.5", str(2**63 - 1))).fill == 2**63 - 1


@pytest.mark.parametrize("layout", LAYOUTS[:2])
@pytest.mark.parametrize("op", ["pull", "push", "slope", "push_and_slope", "sample", "splat"])
def test_opcheck(op, layout, device):
    shared = {"layouts": (layout, layout), "dtypes": (torch.float64, torch.float64)}
    image, grid = (tensor.requires_grad_() for tensor in Case(**shared).tensors(device))
    samples = Case("splat", **shared).tensors(device)[0].requires_grad_()
    fields = ("cubic", ("constant", "border"), False, "normalized", "xy", 0.0, (0, 0))
    spec = Spec(*fields, layout == "channels_last").encode()
    options = ("bicubic", ["constant"], False, "normalized", "xy")
    arguments = {
        "pull": (image, grid, (4, 6), spec),
        "push": (samples, grid, tuple(image.shape), spec),
        "sample": (image, grid, (), *options, 1.5, False),
        "splat": (samples, grid, (5, 7), *options),
    }.get(op, (image, samples, grid, spec))
    verdicts = torch.library.opcheck(getattr(torch.ops.gridwarp, op).default, arguments)
    assert set(verdicts.values()) == {"SUCCESS"}


HALF_PAIRS = [(torch.bfloat16, torch.bfloat16), (torch.bfloat16, torch.float32)]
AUTOCAST_PAIRS = [*HALF_PAIRS, (torch.float32, torch.bfloat16), (torch.float64, torch.float64)]


@pytest.mark.parametrize("dtypes", AUTOCAST_PAIRS)
@pytest.mark.parametrize("function", FUNCTIONS)
def test_autocast_gives_torchs_type(function, dtypes, device):
    case = Case(function, dtypes=dtypes)
    with torch.autocast(device.type, torch.bfloat16):
        dtype = F.grid_sample(*Case(dtypes=dtypes).tensors(device), align_corners=False).dtype
        ours = with_gradients(case.ours, *case.tensors(device), torch.ones_like)
    expected = case.expected(*(tensor.double() for tensor in case.tensors()))
    torch.testing.assert_close(ours[0].cpu(), expected.to(dtype))
    assert (ours[1].dtype, ours[2].dtype) == dtypes


@pytest.mark.parametrize("dtypes", AUTOCAST_PAIRS)
def test_autocast_gives_torchs_type_on_a_fake_gpu(dtypes, request):
    request.addfinalizer(lambda: torch.set_autocast_enabled("cuda", False))
    request.addfinalizer(lambda: torch.set_autocast_dtype("cuda", torch.float16))
    torch.set_autocast_enabled("cuda", True)
    torch.set_autocast_dtype("cuda", torch.bfloat16)
    with FakeTensorMode():
        image, grid = (torch.empty(1, 2, 2, 2, dtype=dtype, device="cuda") for dtype in dtypes)
        expected = F.grid_sample(image, grid, align_corners=False)
        assert torch_ext.grid_sample(image, grid).dtype == expected.dtype


@pytest.mark.parametrize("function", FUNCTIONS)
def test_inference_mode(function, device):
    case = Case(function)
    with torch.inference_mode():
        result = case.ours(*case.tensors(device))
    assert result.is_inference()
    torch.testing.assert_close(result.cpu(), case.expected(*case.tensors()))


@pytest.mark.parametrize("function", FUNCTIONS)
def test_meta_tensors(function):
    case = Case(function, batches=(1, 3))
    ours = with_gradients(case.ours, *case.tensors("meta"), torch.ones_like)
    expected = with_gradients(case.expected, *case.tensors(), torch.ones_like)
    assert [(each.shape, each.is_meta) for each in ours] == [
        (each.shape, True) for each in expected
    ]


def test_a_lazily_negated_view_is_read_by_its_values(device):
    image, grid = Case().tensors(device)
    negated = torch.complex(image, image).conj().imag
    expected = F.grid_sample(-image, grid, align_corners=False)
    torch.testing.assert_close(torch_ext.grid_sample(negated, grid), expected)


def test_a_subclass_comes_back_as_itself(device):
    class Tagged(torch.Tensor):
        pass

    image, grid = Case().tensors(device)
    result = torch_ext.grid_sample(image.as_subclass(Tagged), grid)
    assert type(result) is Tagged
    torch.testing.assert_close(result, F.grid_sample(image, grid, align_corners=False))


def test_fx_traces_a_call():
    traced = torch.fx.symbolic_trace(lambda image, grid: torch_ext.grid_sample(image, grid))
    torch.testing.assert_close(traced(*Case().tensors()), Case().expected(*Case().tensors()))


@pytest.mark.filterwarnings("ignore::DeprecationWarning", "ignore::FutureWarning")
@needs.torchscript
def test_a_torchscript_trace_runs_at_other_sizes():
    with torch.no_grad():
        traced = torch.jit.trace(EveryFunction(), inputs(4, 5, 7, "cpu"))
        tensors = inputs(2, 9, 6, "cpu")
        torch.testing.assert_close(
            traced(*tensors), EveryFunction()(*tensors), atol=1e-4, rtol=1e-4
        )
