"""`export` and the state functions on one ordinary model, which is exported once."""

import copy
import re
from collections import OrderedDict
from types import SimpleNamespace

import numpy as np
import onnx
import onnxscript.optimizer
import pytest
import torch
from torch import nn
from torch.nn import functional

import onnx_export
import torch_ext.nn
from tests.support.runtimes import onnxruntime_runner, operators


class Aligner(nn.Module):
    def __init__(self):
        super().__init__()
        self.conv = nn.Conv2d(3, 2, 3, padding=1)
        self.tied = self.conv
        self.norm = nn.BatchNorm2d(2)
        self.dropout = nn.Dropout(0.5)
        self.warp = torch_ext.nn.Warp(padding_mode="border")
        features = nn.Sequential(nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.LayerNorm(3))
        self.stn = torch_ext.nn.SpatialTransformer(features, 3)
        self.field = torch_ext.nn.DeformationField((3, 3))
        self.features = torch_ext.nn.FeatureGrid(2, (4, 5))
        self.sample = torch_ext.nn.GridSample("bicubic", "circular")
        self.gain = nn.Parameter(torch.ones(1))  # an optimizer would drop the product
        self.spare = nn.Linear(2, 2)
        self.register_buffer("offset", torch.full((1,), 0.25), persistent=False)

    def forward(self, image, theta, *, scale=1.0):
        flow = self.dropout(self.norm(self.tied(image))) * scale
        moved = self.field(self.stn(self.warp(image, flow))) * self.gain + self.offset
        grid = functional.affine_grid(theta, image.shape, align_corners=False)
        own = functional.grid_sample(image, grid, "bicubic", "reflection", align_corners=False)
        return {"moved": moved, "more": (own, self.sample(image, grid), self.features(grid))}


def shaken(model, seed):
    torch.manual_seed(seed)
    model = copy.deepcopy(model)
    for name, tensor in model.state_dict().items():
        if tensor.is_floating_point() and not name.endswith("_extra_state"):
            tensor.add_(0.1 * torch.rand_like(tensor))
    return model


def assert_agrees(onnx_model, model):
    torch.manual_seed(5)
    image, theta = torch.randn(3, 3, 13, 6), torch.randn(3, 2, 3)
    with torch.no_grad():
        result = copy.deepcopy(model).double().eval()(image.double(), theta.double(), scale=2.0)
    outputs = onnxruntime_runner(onnx_model)({"picture": image.numpy(), "theta": theta.numpy()})
    for actual, expected in zip(outputs, [result["moved"], *result["more"]], strict=True):
        np.testing.assert_allclose(actual, expected, atol=1e-4)


@pytest.fixture(scope="module")
def exported(tmp_path_factory):
    torch.manual_seed(0)
    model = shaken(Aligner(), 0)
    model.stn.eval()
    path = tmp_path_factory.mktemp("export") / "aligner.onnx"
    before = copy.deepcopy(model.state_dict())
    with torch_ext.patch():
        report = onnx_export.export(
            torch.compile(model, backend="eager"),
            (torch.randn(1, 3, 8, 9), torch.randn(1, 2, 3)),
            path,
            kwargs={"scale": 2.0},
            dynamic_shapes={
                "image": {0: "batch", 2: torch.export.Dim("height", max=64), 3: "width"},
                "theta": {0: "batch"},
            },
            input_names=["picture"],
            output_names=["moved"],
            opset=16,
        )
    return SimpleNamespace(model=model, path=path, report=report, before=before)


def test_it_is_standard_onnx_that_agrees_at_another_size(exported):
    proto = onnx.load(exported.path)
    onnx.checker.check_model(proto, full_check=True)
    assert {each.domain: each.version for each in proto.opset_import} == {"": 16, "gridwarp": 1}
    assert operators(proto)["GridSample"] == 5  # each sampler but the circular one
    assert_agrees(exported.path, exported.model)


def test_it_is_validated_at_the_example_and_two_other_sizes(exported):
    first, *others = exported.report.runs
    assert exported.report.ok and first == {"batch": 1, "height": 8, "width": 9}
    different = {tuple(run.values()) for run in others if all(run[n] != first[n] for n in first)}
    assert len(different) >= 2
    assert {finding.kind for finding in exported.report.findings} == {"lowered"}


def test_every_value_is_declared_in_the_users_names(exported):
    graph = onnx.load(exported.path).graph
    infos = {each.name: each.type.tensor_type for each in (*graph.value_info, *graph.output)}
    for name in (name for node in graph.node for name in node.output if name):
        assert infos[name].elem_type and infos[name].HasField("shape"), name
    texts = {dim.dim_param for info in infos.values() for dim in info.shape.dim}
    assert {word for text in texts for word in re.findall(r"[a-zA-Z_]\w*", text)} == {
        "batch",
        "height",
        "width",
    }
    assert [each.name for each in graph.input] == ["picture", "theta"]
    assert [each.name for each in graph.output] == ["moved", "output_1", "output_2", "output_3"]
    assert exported.report.values["moved"].declared.shape == ("batch", 3, "height", "width")


def test_the_module_is_as_it_was(exported):
    model = exported.model
    assert model.training and model.norm.training and not model.stn.head.training
    torch.testing.assert_close(model.state_dict(), exported.before, rtol=0, atol=0)


def test_initializers_are_the_state_dicts_own(exported):
    unused = ("_extra_state", "num_batches_tracked", "spare.weight", "spare.bias")
    used = OrderedDict((k, x) for k, x in exported.before.items() if not k.endswith(unused))
    state = onnx_export.read_state(exported.path)
    assert isinstance(state, OrderedDict) and list(state) == list(used)
    torch.testing.assert_close(state, used, rtol=0, atol=0)
    names = {each.name for each in onnx.load(exported.path).graph.initializer}
    assert names == set(used) - {"tied.weight", "tied.bias"}


def test_new_weights_go_in_without_exporting_again(exported):
    retrained = shaken(exported.model, 1)
    original = onnx.load(exported.path)
    assert_agrees(onnx_export.write_state(original, retrained.state_dict()), retrained)
    assert original == onnx.load(exported.path)

    lowered = onnx_export.lower(original, target="portable", opset=18)
    wide = {name: x.double() for name, x in retrained.state_dict().items() if "tied" not in name}
    assert_agrees(onnx_export.write_state(lowered, wide), retrained)


@pytest.mark.parametrize(
    ("change", "words"),
    [
        ({"norm.bias": None}, "missing: 'norm.bias'"),
        ({"head.weight": torch.ones(2)}, "extra: 'head.weight'"),
        ({"gain": torch.ones(2)}, r"'gain' has shape \(2,\), but the model has \(1,\)"),
        ({"gain": torch.ones(1, dtype=torch.int64)}, "'gain' is torch.int64"),
        ({"gain": 1.0}, "'gain' must be a dense tensor"),
        ({"tied.bias": torch.zeros(2)}, "'conv.bias', 'tied.bias' differ"),
    ],
)
def test_a_state_that_does_not_fit_is_named(exported, change, words):
    state = {name: x for name, x in {**exported.before, **change}.items() if x is not None}
    with pytest.raises(ValueError, match=words):
        onnx_export.write_state(exported.path, state)


def test_a_model_that_may_be_folded_is_refused(exported):
    unmarked = onnx.load(exported.path)
    del unmarked.metadata_props[:]
    optimized = onnxscript.optimizer.optimize(onnx.load(exported.path))
    assert optimized.metadata_props and "BatchNormalization" not in operators(optimized)
    for model in (unmarked, optimized):
        with pytest.raises(ValueError, match=r"not written by onnx_export.export"):
            onnx_export.write_state(model, exported.before)
    assert torch.equal(onnx_export.read_state(unmarked)["gain"], exported.before["gain"])


@pytest.mark.parametrize(
    ("change", "error", "words"),
    [
        ({"model": len}, TypeError, "model must be a torch.nn.Module"),
        ({"args": 3}, TypeError, "args must be a tuple"),
        ({"args": ()}, TypeError, "do not fit forward"),
        ({"path": "no/such/folder.onnx"}, FileNotFoundError, "folder that exists"),
        ({"opset": 15}, ValueError, "opset must be an integer from 16"),
        ({"opset": 99}, ValueError, "opset must be an integer from 16"),
        ({"target": "onnx"}, ValueError, "target must be one of"),
        ({"rtol": -1}, ValueError, "rtol must be"),
        ({"input_names": "x"}, TypeError, "input_names must be a list"),
        ({"input_names": ["x"], "output_names": ["x"]}, ValueError, "must all differ"),
        ({"dynamic_shapes": {"x": {0: "n"}}}, ValueError, r"the inputs are \['input'\]"),
        ({"dynamic_shapes": ({5: "n"},)}, ValueError, r"axis 5, but the tensor has shape \(2,\)"),
        ({"dynamic_shapes": ({0: "n"}, None)}, ValueError, "2 entries for 1 inputs"),
        ({"args": torch.ones(2, 3), "dynamic_shapes": (["n", "n"],)}, ValueError, "two sizes 'n'"),
        ({"dynamic_shapes": ({0: 1.5},)}, TypeError, "must be a name"),
        ({"dynamic_shapes": ([torch.export.Dim("n", min=4)],)}, ValueError, "the example's 2"),
    ],
)
def test_bad_arguments_are_refused_before_any_work(tmp_path, change, error, words):
    arguments = {"model": nn.Identity(), "args": (torch.ones(2),), "path": tmp_path / "m.onnx"}
    with pytest.raises(error, match=words):
        onnx_export.export(**arguments | change)
    assert not list(tmp_path.iterdir())


@pytest.mark.slow
def test_weights_past_2_gb_go_to_external_data(tmp_path):
    model = torch_ext.nn.FeatureGrid(16, (330, 330, 330), mode="nearest")
    points = torch.rand(5, 3)
    report = onnx_export.export(model, (points,), tmp_path / "big.onnx")
    assert report.ok and {each.name for each in tmp_path.iterdir()} == {"big.onnx", "big.onnx.data"}
    (actual,) = onnxruntime_runner(tmp_path / "big.onnx")({"points": points.numpy()})
    np.testing.assert_array_equal(actual, model(points).detach())
    assert torch.equal(onnx_export.read_state(tmp_path / "big.onnx")["weight"], model.weight)
