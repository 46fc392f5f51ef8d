"""Every layer is captured whole, and the capture holds at sizes other than the example's."""

import onnxruntime
import pytest
import torch
from torch.export import Dim
from torch.testing import assert_close

import onnx_export
from tests.support import needs, quick
from tests.torch_ext.nn.models import KINDS, OTHER_SIZES, SIZES, Everything, build, inputs, perturb

each_rank = pytest.mark.parametrize("rank", [2, 3])
each_kind = pytest.mark.parametrize("kind", KINDS)


class FieldMethods(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.field = perturb(build("DeformationField", 2))

    def forward(self, image):
        return self.field.inverse(image) * self.field.jacobian_determinant(image.shape[2:])


def dynamic_shapes(kind, rank):
    image = dict.fromkeys([0, *range(2, rank + 2)], Dim.DYNAMIC)
    grid = dict.fromkeys(range(rank + 1), Dim.DYNAMIC)
    shapes = {"GridSample": (image, grid), "Warp": (image, image), "FeatureGrid": (grid,)}
    return shapes.get(kind, (image,))


def output_and_gradients(layer, arguments):
    arguments = [each.requires_grad_() for each in arguments]
    output = layer(*arguments)
    return output, torch.autograd.grad(output.square().sum(), [*arguments, *layer.parameters()])


def assert_compiles_once(layer, kind, rank):
    torch.compiler.reset()
    compiled = torch.compile(layer, backend="aot_eager", fullgraph=True, dynamic=True)
    # Sizes that happen to be equal in the first call would be taken to be always equal.
    for size, batch, stance in [((13, 11, 9), 7, "default"), ((8, 10, 12), 5, "fail_on_recompile")]:
        with torch.compiler.set_stance(stance):
            result = output_and_gradients(compiled, inputs(kind, size[:rank], batch))
        assert_close(result, output_and_gradients(layer, inputs(kind, size[:rank], batch)))


def assert_exports(layer, kind, rank, path):
    example, shapes = inputs(kind, SIZES[rank]), dynamic_shapes(kind, rank)
    report = onnx_export.export(layer.eval(), example, path, dynamic_shapes=shapes)
    assert report.ok
    session = onnxruntime.InferenceSession(path, providers=["CPUExecutionProvider"])
    arguments = inputs(kind, OTHER_SIZES[rank], batch=1)
    feeds = {i.name: each.numpy() for i, each in zip(session.get_inputs(), arguments, strict=True)}
    (output,) = session.run(None, feeds)
    assert_close(torch.from_numpy(output), layer(*arguments), atol=1e-4, rtol=0)


@each_rank
@each_kind
@quick.only_if(lambda kind, rank: rank == 2 + KINDS.index(kind) % 2)
def test_a_layer_compiles_for_all_sizes(kind, rank):
    assert_compiles_once(perturb(build(kind, rank)), kind, rank)


@each_rank
@each_kind
@quick.only_if(lambda kind, rank: rank == 3 - KINDS.index(kind) % 2)
def test_a_layer_exports_for_all_sizes(kind, rank, tmp_path):
    assert_exports(perturb(build(kind, rank)), kind, rank, tmp_path / "layer.onnx")


def test_the_inverse_and_the_jacobian_compile_and_export(tmp_path):
    assert_compiles_once(FieldMethods(), "DeformationField", 2)
    assert_exports(FieldMethods(), "DeformationField", 2, tmp_path / "methods.onnx")


@each_kind
@needs.torchscript
@pytest.mark.filterwarnings("error::torch.jit.TracerWarning")
def test_a_traced_layer_runs_at_another_size(kind):
    layer, other = perturb(build(kind, 2)), inputs(kind, OTHER_SIZES[2], batch=2)
    traced = torch.jit.trace(layer, inputs(kind, SIZES[2]))
    assert_close(traced(*other), layer(*other))


@pytest.mark.slow
def test_inductor_trains_a_model_of_all_layers():
    model, arguments = perturb(Everything()), inputs("GridSample", SIZES[2])
    result = output_and_gradients(torch.compile(model, fullgraph=True), arguments)
    assert_close(result, output_and_gradients(model, arguments), atol=1e-3, rtol=1e-4)
