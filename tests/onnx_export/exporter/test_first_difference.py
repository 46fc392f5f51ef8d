"""A mismatch names the first value that goes wrong, and the user's line that makes it."""

import itertools
import json

import onnx
import pytest
import torch
import torchvision
from onnxscript import opset18 as op
from torch import nn
from torch.nn import functional

import onnx_export
import torch_ext
from onnx_export.checker.evidence import batches
from onnx_export.exporter.parity import diagnosis
from scripts.benchmarks.export.networks import Interpolator
from tests.support.exports import Calling, export, failure, refusal

aten = torch.ops.aten
SOUND = {
    aten.relu.default: op.Relu,
    aten.tanh.default: op.Tanh,
    aten.sigmoid.default: op.Sigmoid,
    aten.leaky_relu.default: lambda x, slope: op.LeakyRelu(x, alpha=slope),
    aten.sub.Tensor: lambda x, y: op.Sub(x, op.CastLike(y, x)),
}


def planted(operator, call, factor):
    """A translation whose result at that call, counted from 0, is `factor` times the right one."""
    calls = itertools.count()

    def translate(*args):
        result = SOUND[operator](*args)
        return op.Mul(result, factor) if next(calls) == call else result

    return {operator: translate}


@pytest.fixture(autouse=True)
def seed():
    torch.manual_seed(0)


def squash(flow):
    return torch.tanh(flow)  # in a helper


class Block(nn.Module):
    def __init__(self):
        super().__init__()
        self.predict, self.activation = nn.Conv2d(3, 2, 3, padding=1), nn.Tanh()

    def forward(self, image):
        flow = self.activation(self.predict(image))  # in a layer
        return torch_ext.warp(image, 3 * squash(flow), "nearest", "circular")


class Network(nn.Module):
    def __init__(self):
        super().__init__()
        self.block = Block()

    def forward(self, image):
        image = image.tanh()  # at the start
        first, second = self.block(image).chunk(2, 1)
        best = (first.sum(1) + second.sum(1)).flatten(1).topk(4).values
        return best.tanh(), image  # at the end


@pytest.mark.parametrize(
    "call, comment", list(enumerate(["at the start", "in a layer", "in a helper", "at the end"]))
)
def test_a_planted_fault_is_blamed_on_its_line(tmp_path, monkeypatch, call, comment):
    monkeypatch.setattr(batches, "MOST_ELEMENTS", 2000 if call % 2 else 2**26)
    translations = planted(aten.tanh.default, call, 0.5)
    raised = failure(Network(), (torch.randn(1, 3, 12, 14),), tmp_path, translations=translations)
    error, *others = raised.report.errors
    details = error.details
    assert (error.kind, error.value) == ("reference-mismatch", "output_0")
    assert details["line"].startswith(__file__) and details["line"].endswith(f"# {comment})")
    assert details["jump"] and details["operator"] == "torch.ops.aten.tanh.default"
    assert details["error_before"] < 1e-6 and details["error_after"] == pytest.approx(0.5)
    assert details["first"] in {name for node in raised.model.graph.node for name in node.output}
    assert details["line"] in error.message and repr(details["first"]) in error.message
    assert "atol" not in error.message + error.fix
    assert ("'block.activation'" in error.message) == (comment == "in a layer")
    assert [each.details["first"] for each in others] == ["output_1"] * (call == 0)
    assert __file__.encode() not in raised.model.SerializeToString()
    json.loads(raised.report.to_json(), parse_constant=pytest.fail)


def test_the_sound_twin_passes_and_nothing_more_is_run(tmp_path, monkeypatch):
    monkeypatch.setattr(diagnosis, "sessions_of", pytest.fail)
    translations, path = planted(aten.tanh.default, 1, 1.0), tmp_path / "m.onnx"
    assert export(Network(), (torch.randn(1, 3, 12, 14),), path, translations=translations).ok
    assert __file__.encode() not in path.read_bytes()


def test_torchs_own_mistranslation_is_found_and_not_taken_for_a_frozen_size(tmp_path):
    def pooling(x):
        x = x.sin() if x.shape[2] < 100 else x.sin() * 1
        x = functional.avg_pool2d(x, 2, divisor_override=3)
        return x.cos().sum(1)

    (error,) = refusal(pooling, (torch.randn(1, 2, 8, 8),), tmp_path, ({2: "height"},))
    assert error.kind == "reference-mismatch" and "divisor_override=3" in error.details["line"]
    assert error.details["error_after"] == pytest.approx(0.25)  # a quarter in place of a third


def test_a_fault_at_other_sizes_only(tmp_path):
    def translate(x):  # right for 6 columns
        return op.Mul(op.Relu(x), op.Div(op.CastLike(op.Shape(x, start=-1), x), 6.0))

    def model(x):
        y = x.exp().relu()
        return y.log1p()

    options = {"translations": {aten.relu.default: translate}}
    (error,) = refusal(model, (torch.randn(2, 6),), tmp_path, ({1: "width"},), **options)
    assert error.details["sizes"] != {"width": 6} and "x.exp().relu()" in error.details["line"]


def test_a_dropped_operator_a_nan_and_a_wrong_index_are_jumps(tmp_path):
    def model(x):
        magnitude = x.sin().abs()
        root = x.cos().relu()
        index = x.tan().argmax(1)
        return magnitude + 1, root + 1, index + 1

    translations = {
        aten.abs.default: op.Identity,
        aten.relu.default: op.Sqrt,
        aten.argmax.default: lambda x, dim: op.ArgMin(x, axis=dim, keepdims=0),
    }
    errors = refusal(model, (3 * torch.randn(4, 9),), tmp_path, translations=translations)
    assert [each.details["operator"].split(".")[3] for each in errors] == ["abs", "relu", "argmax"]


def test_a_fault_that_nothing_reads_is_passed_over(tmp_path):
    def model(x):
        masked = x.tanh() * 0 + x
        return masked.sigmoid() + 1

    translations = planted(aten.tanh.default, 0, 2.0) | planted(aten.sigmoid.default, 0, 1.01)
    (error,) = refusal(model, (torch.randn(50),), tmp_path, translations=translations)
    assert "masked.sigmoid()" in error.details["line"]


@torch.library.custom_op("gridwarp_tests::normalize", mutates_args=())
def normalize(x: torch.Tensor) -> torch.Tensor:
    return x / 2


normalize.register_fake(torch.empty_like)


def test_neither_a_mask_nor_a_name_hides_a_fault(tmp_path):
    def model(x):
        return torch.add(torch.full((8, 8), -1e9).triu(1), x, alpha=0.125).softmax(-1), normalize(x)

    translations = {
        aten.add.Tensor: lambda x, y, alpha: op.Add(x, y),
        torch.ops.gridwarp_tests.normalize.default: op.Neg,
    }
    errors = refusal(model, (torch.randn(8, 8),), tmp_path, translations=translations)
    assert [(x.details["jump"], x.details["first"]) for x in errors] == [
        (True, "add"),
        (True, "output_1"),
    ]


def test_a_fused_layer_that_rounds_unlike_its_parts_is_rounding(tmp_path):
    model = nn.Sequential(nn.TransformerEncoderLayer(8, 2, 16, batch_first=True), Calling(chaotic))
    errors = refusal(model, (torch.randn(4, 50, 8),), tmp_path)
    (error,) = (each for each in errors if each.kind == "reference-mismatch")
    assert error.details["jump"] is False and "would pass" in error.message


def chaotic(x):
    for _ in range(8):
        x = (9 * x.tanh()).sin()
    return x


def test_rounding_that_grows_is_told_from_a_small_jump_that_grows(tmp_path):
    args = (torch.randn(2000),)
    (error,) = refusal(chaotic, args, tmp_path)
    assert error.details["jump"] is False and "(9 * x.tanh()).sin()" in error.details["line"]
    assert error.details["error_before"] < error.details["error_after"] < 1e-3
    assert "would pass" in error.message and "raise atol" in error.fix

    translations = planted(aten.tanh.default, 0, 1 + 3e-5)
    (error,) = refusal(chaotic, args, tmp_path, translations=translations)
    assert error.details["jump"] and error.details["operator"].endswith("tanh.default")
    assert "atol" not in error.message + error.fix


def test_a_difference_from_before_the_translation_blames_no_operator(tmp_path):
    def knowing(x):
        return x.sin() + torch.onnx.is_in_onnx_export()

    (error,) = refusal(knowing, (torch.randn(5),), tmp_path)
    assert "already differs" in error.message and "first" not in error.details
    assert "atol" not in error.message + error.fix


def test_a_program_has_its_lines_too(tmp_path):
    args, translations = (torch.randn(1, 3, 6, 7),), planted(aten.tanh.default, 1, 0.5)
    program = torch.export.export(Network().eval(), args)
    with pytest.raises(onnx_export.ExportError, match="# in a layer") as raised:
        onnx_export.export(program, None, tmp_path / "m.onnx", translations=translations)
    onnx.checker.check_model(raised.value.model)


def resnet():
    return torchvision.models.resnet18(num_classes=5), (torch.randn(2, 3, 64, 64),)


def rife():
    model = Interpolator()
    for weight in (x for x in model.parameters() if x.dim() == 4):
        nn.init.kaiming_uniform_(weight, 0.6)  # by default, the signal fades within a block
    return model, tuple(torch.rand(2, 1, 3, 32, 48))


def raft():
    class Raft(nn.Module):
        def __init__(self):
            super().__init__()
            self.raft = torchvision.models.optical_flow.raft_small()

        def forward(self, first, second):
            return self.raft(first, second, num_flow_updates=2)[-1]

    return Raft(), tuple(torch.rand(2, 1, 3, 128, 128))


@pytest.mark.slow
@pytest.mark.parametrize(
    "build, operator, call, code",
    [
        (resnet, aten.relu.default, 0, "x = self.relu(x)"),
        (resnet, aten.relu.default, 7, "out = self.relu(out)"),
        (resnet, aten.relu.default, 16, "out = self.relu(out)"),
        (rife, aten.leaky_relu.default, 0, "block(seen)"),
        (rife, aten.sub.Tensor, 4, "torch.stack([x - 1, y - 1], -1)"),
        (rife, aten.sigmoid.default, 0, "torch.lerp(*warped"),
        (raft, aten.relu.default, 0, "x = self.convnormrelu(x)"),
        (raft, aten.tanh.default, 0, "hidden_state = torch.tanh(hidden_state)"),
        (raft, aten.sigmoid.default, 3, "r = torch.sigmoid(self.convr(hx))"),
    ],
)
def test_faults_in_real_networks(tmp_path, build, operator, call, code):
    model, args = build()
    (error,) = refusal(model, args, tmp_path, translations=planted(operator, call, 0.5))
    assert code in error.details["line"] and error.details["error_after"] == pytest.approx(0.5)
    assert export(model, args, tmp_path / "m.onnx", translations=planted(operator, call, 1.0)).ok
