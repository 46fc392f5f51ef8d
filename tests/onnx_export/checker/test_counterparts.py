"""Between two files, a mismatch names the first value that differs and those that lose the most."""

import numpy as np
import onnx
import onnx.parser
import pytest
from onnx.numpy_helper import from_array
from onnxruntime import quantization
from onnxruntime.transformers.onnx_model import OnnxModel

import onnx_export
from onnx_export.checker.evidence import batches


def parsed(body, inputs="float[n, 16] x", opset=18):
    header = f'<ir_version: 9, opset_import: ["": {opset}]>'
    return onnx.parser.parse_model(f"{header} net ({inputs}) => (float[n, 16] y) {{ {body} }}")


def chain(ops, names="abcy"):
    steps = zip(ops, ["x", *names], names, strict=False)
    return parsed(" ".join(f"{result} = {op}({source})" for op, source, result in steps))


@pytest.mark.parametrize("place", range(4))
def test_the_changed_node_is_named(place, monkeypatch):
    monkeypatch.setattr(batches, "MOST_ELEMENTS", 1 if place % 2 else 2**26)
    ops = ["Tanh", "Sin", "Exp", "Atan"]
    changed = [*ops[:place], "Erf", *ops[place + 1 :]]
    (error,) = onnx_export.check(chain(changed), reference=chain(ops)).errors
    assert (error.value, error.details["first"]) == ("y", "abcy"[place])
    assert error.details["jump"] and error.details["operator"] == "Erf"
    assert error.details["error_before"] == 0 and "atol" not in error.message + error.fix


def test_without_common_names_nothing_is_blamed():
    reference = chain(["Tanh", "Sin", "Exp", "Atan"], "pqry")
    (error,) = onnx_export.check(chain(["Erf", "Sin", "Exp", "Atan"]), reference=reference).errors
    assert "first" not in error.details and "no value before it is in both" in error.message


def test_a_sequence_on_the_way_hides_nothing():
    tail = "s = SequenceConstruct(a) b = ConcatFromSequence<axis = 0>(s) y = Sin(b)"
    model, reference = (parsed(f"a = {op}(x) {tail}") for op in ("Tanh", "Sigmoid"))
    (error,) = onnx_export.check(model, reference=reference).errors
    assert (error.details["first"], error.details["jump"]) == ("a", True)


def test_rounding_that_one_step_amplifies_is_no_jump():
    tail = "k = Constant<value_float = 1e6>() b = Mul(a, k) y = Sin(b)"
    rounded = "t = Constant<value_float = 0.77>() u = Div(x, t) v = Mul(u, t) a = Tanh(v)"
    model, reference = parsed(f"{rounded} {tail}"), parsed(f"a = Tanh(x) {tail}")
    (error,) = onnx_export.check(model, reference=reference).errors
    assert (error.details["first"], error.details["jump"]) == ("y", False)
    assert "would pass" in error.message


def layers(path, outlier, weight=0):
    """Four layers. One column of the third is `outlier` times as large, and the last weighs it."""
    names = ["x", "first", "second", "third", "y"]
    nodes = [f"{names[i + 1]} = MatMul({names[i]}, w{i})" for i in range(4)]
    model, random = parsed(" ".join(nodes)), np.random.default_rng(0)
    weights = [np.linalg.qr(random.normal(size=(16, 16)))[0].astype("float32") for _ in range(4)]
    weights[2][:, 0] *= outlier
    weights[3][0] = weight
    model.graph.initializer.extend(from_array(x, f"w{i}") for i, x in enumerate(weights))
    for node in model.graph.node:
        node.name = f"make_{node.output[0]}"
    onnx.save(model, path)
    return path


FEED = {"x": np.random.default_rng(1).normal(size=(64, 16)).astype("float32")}


class Calibration(quantization.CalibrationDataReader):
    def __init__(self):
        self.feeds = iter([FEED])

    def get_next(self):
        return next(self.feeds, None)


def quantize(original, path, form, kept=()):
    # On x86 without VNNI, onnxruntime's sums of uint8 times int8 saturate.
    types = dict.fromkeys(["activation_type", "weight_type"], quantization.QuantType.QUInt8)
    quantization.quantize_static(
        original, path, Calibration(), form, nodes_to_exclude=list(kept), **types
    )


@pytest.mark.parametrize("form", list(quantization.QuantFormat))
def test_keeping_what_loses_the_most_in_float32_mends_a_quantized_model(tmp_path, form):
    original, path = layers(tmp_path / "float.onnx", 100), tmp_path / "int8.onnx"

    def errors(kept):
        quantize(original, path, form, kept)
        return onnx_export.check(path, FEED, reference=original, atol=0.2).errors

    (error,) = errors([])
    losses = error.details["losses"]
    assert {each["value"] for each in losses[:2]} == {"third", "y"}
    assert "lose the most" in error.message and "float32" in error.fix
    assert not errors([node for each in losses[:2] for node in each["nodes"]])


@pytest.mark.parametrize("form", list(quantization.QuantFormat))
def test_a_relu_that_the_quantizer_dropped_is_no_jump(tmp_path, form):
    model = parsed("a = MatMul(x, w) b = Relu(a) y = MatMul(b, w)")
    model.graph.initializer.append(from_array(FEED["x"][:16], "w"))
    onnx.save(model, original := tmp_path / "float.onnx")
    quantize(original, path := tmp_path / "int8.onnx", form)
    (error,) = onnx_export.check(path, FEED, reference=original).errors
    losses = {each["value"]: each for each in error.details["losses"]}
    assert not error.details["jump"] and losses["b"]["nodes"] == ["MatMul#0", "Relu#1"]
    assert "first" not in onnx_export.check(original, FEED, reference=path).errors[0].details


def test_a_weight_that_float16_cannot_hold_gives_the_first_value_and_the_greatest_loss(tmp_path):
    original = layers(tmp_path / "float.onnx", 1e6, weight=1e-4)
    half = OnnxModel(onnx.load(original))
    half.convert_float_to_float16(use_symbolic_shape_infer=False)
    (error,) = onnx_export.check(half.model, FEED, reference=original).errors
    assert error.details["first"] == error.details["losses"][0]["value"] == "third"


def test_a_grid_of_another_type_than_its_image_is_the_cause_of_a_refusal():
    model = onnx.parser.parse_model("""<ir_version: 9, opset_import: ["": 20]>
        sample (float[1, 1, 4, 4] x, double[1, 2, 2, 2] grid) => (float[1, 1, 2, 2] y) {
            y = GridSample(x, grid)
        }""")
    (error,) = onnx_export.check(model).errors
    assert "float32 and its grid float64" in error.message
    assert "lower" in error.fix and "library" in error.fix
    assert onnx_export.check(onnx_export.lower(model)).ok
    assert onnx_export.check(model, custom_ops=[onnx_export.get_library_path()]).ok
