"""Comparing with what is known to be right: another model, or a data set's outputs."""

import numpy as np
import onnx
import pytest
from onnx import numpy_helper

from onnx_export import ModelError, check
from tests.support.onnx_models import RELU, kinds, model, write_data_set

PAIR = """g (float[N] a, float[N] b) => (float[N] sum, float[N] gap) {
    sum = Add(a, b)  gap = Sub(a, b) }"""
RENAMED = """g (float[M] p, float[M] q) => (float[M] r, float[M] s) {
    r = Add(p, q)  s = Sub(p, q) }"""
REORDERED = """g (float[N] b, float[N] a) => (float[N] gap, float[N] sum, float[N] more) {
    sum = Add(a, b)  gap = Sub(a, b)  more = Neg(a) }"""
X = np.float32([[-1, 2, 3]])


def test_another_model_as_a_path_or_a_proto(tmp_path):
    onnx.save(model(RELU), tmp_path / "right.onnx")
    assert check(model(RELU), reference=tmp_path / "right.onnx").findings == []
    (error,) = check(model(RELU.replace("Relu", "Abs")), reference=model(RELU)).findings
    assert (error.kind, error.value) == ("reference-mismatch", "y")


@pytest.mark.parametrize(
    ("text", "same"),
    [
        (REORDERED, True),
        (RENAMED, True),
        (RENAMED.replace("Sub(p, q)", "Sub(q, p)"), False),
        (PAIR.replace("float", "float16"), True),
        (PAIR.replace("[N]", "[5]"), True),
    ],
    ids=["by name", "by place", "swapped", "float16", "fixed size"],
)
def test_the_two_models_are_paired(text, same):
    report = check(model(PAIR), reference=model(text))
    assert report.ok == same and not kinds(report, "warning")


def test_a_reference_that_is_of_no_use_is_a_bad_argument(tmp_path):
    with pytest.raises(ValueError, match="inputs are 'x', but the model's are 'a', 'b'"):
        check(model(PAIR), reference=model(RELU))
    with pytest.raises(ModelError, match=r"the reference model fails.*Swish"):
        check(model(RELU), reference=model(RELU.replace("Relu", "local.Swish")))
    with pytest.raises(FileNotFoundError):
        check(model(RELU), reference=tmp_path / "absent.onnx")


def test_a_data_sets_outputs_are_expected(tmp_path):
    write_data_set(tmp_path / "test_data_set_0", [X], [np.float32([[0, 2, 3]])])
    write_data_set(tmp_path / "test_data_set_1", [X.repeat(2, 0)], [X.repeat(2, 0)])
    assert check(model(RELU), tmp_path / "test_data_set_0").ok
    report = check(model(RELU), tmp_path)
    (error,) = report.errors
    assert report.runs == [{"N": 1}, {"N": 2}]
    assert (error.kind, error.details["data_set"]) == ("reference-mismatch", "test_data_set_1")


def test_files_go_by_their_names_or_else_by_their_numbers(tmp_path):
    names = [f"x{i}" for i in range(12)]
    inputs = ", ".join(f"float[1] {name}" for name in names)
    joined = model(f"g ({inputs}) => (float[12] y) {{ y = Concat<axis = 0>({', '.join(names)}) }}")
    numbers = np.arange(12, dtype=np.float32)
    write_data_set(tmp_path / "numbered", numbers[:, None], [numbers])
    named = [numpy_helper.from_array(np.float32([x]), name) for name, x in (("b", 1), ("a", 5))]
    write_data_set(tmp_path / "named", named, [numpy_helper.from_array(np.float32([4]), "gap")])
    assert check(joined, tmp_path / "numbered").ok
    assert check(model(PAIR), tmp_path / "named").ok


def test_a_data_set_with_sequences(tmp_path):
    text = "g (seq(float[1, 3]) s) => (seq(float[1, 3]) y) { y = Identity(s) }"
    write_data_set(tmp_path / "right", *[[numpy_helper.from_list([X, -X], "s")]] * 2)
    write_data_set(tmp_path / "wrong", *([numpy_helper.from_list([X, y])] for y in (X, -X)))
    assert check(model(text), tmp_path / "right").ok
    assert kinds(check(model(text), tmp_path / "wrong")) == ["reference-mismatch"]


def test_a_data_set_that_does_not_fit_is_a_bad_argument(tmp_path):
    with pytest.raises(ValueError, match=r"neither input_0\.pb"):
        check(model(RELU), tmp_path)
    write_data_set(tmp_path, [X], [X, X])
    with pytest.raises(ValueError, match=r"output_1\.pb is one output too many"):
        check(model(RELU), tmp_path)
    (tmp_path / "input_0.pb").write_text("text")
    with pytest.raises(ValueError, match=r"input_0\.pb is not an ONNX input"):
        check(model(RELU), tmp_path)


def test_an_output_of_nothing_but_nan_is_a_warning_even_if_the_reference_agrees():
    text = "g (float[N, 3] x) => (float[N, 3] y) { z = Sub(x, x)  y = Div(z, z) }"
    report = check(model(text), reference=model(text))
    assert [(f.severity, f.kind, f.value) for f in report.findings] == [
        ("warning", "nan-output", "y")
    ]
    assert kinds(check(model(RELU.replace("Relu", "Sqrt")), {"x": X}), "warning") == []


@pytest.mark.parametrize(("error", "passes"), [(0, True), (0.01, False)])
def test_rounding_a_wide_grid_is_allowed_for(error, passes):
    text = """g (float[1, 1, 1, 7680] x, float[1, 1, 500, 2] at) => (float[1, 1, 1, 500] y) {
        y = GridSample<align_corners = 1, padding_mode = "border">(x, at) }"""

    def exact(x, at):
        pixels = (at[:, None, ..., 0].astype(float) + 1) / 2 * 7679 + error
        return np.interp(pixels, np.arange(7680), x.ravel())

    assert check(model(text), reference=exact).ok == passes
