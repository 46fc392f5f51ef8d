import numpy as np
import pytest
import torch

from onnx_export import check
from onnx_export.checker.judge.numerics import difference
from onnx_export.report.tolerance import Tolerance
from tests.support.faults import zip_map
from tests.support.onnx_models import RELU, kinds, model

TOP = """g (float[1, 5] s, float[5, 2] rows) => (float[1, 3, 2] y) <int64[1] k = {3}> {
    v, i = TopK(s, k)  y = Gather(rows, i) }"""
ROWS = np.arange(10, dtype=np.float32).reshape(5, 2)


def relu(x):
    return np.maximum(x, 0)


def test_the_reported_tolerance_is_the_smallest_that_passes():
    def off(x):
        return relu(x) + np.float32(0.0123)

    inputs = {"x": np.linspace(-1, 1, 6, dtype=np.float32).reshape(2, 3)}
    (finding,) = check(model(RELU), inputs, reference=off).errors
    atol = finding.details["passing_atol"]
    assert atol == pytest.approx(0.0123, rel=0.01)
    assert f"atol={atol:g} would pass" in finding.message
    assert check(model(RELU), inputs, reference=off, atol=atol).ok
    assert not check(model(RELU), inputs, reference=off, atol=0.98 * atol).ok


@pytest.mark.parametrize(
    ("actual", "expected", "agree"),
    [
        ([np.nan, np.inf], [np.nan, np.inf], True),
        ([np.nan], [1.0], False),
        ([1.0], [np.nan], False),
        ([1.0], [np.inf], False),
        ([-np.inf], [np.inf], False),
        (np.float32([1e6, 1e-2]), [1e6 + 1, 0.0], True),
        (np.float32([1, 1, -3e38]), [1, 2, -3e38], False),
        (np.float16([1.0]), [1.001], True),
        (np.float32([1.0]), [1.001], False),
        ([1.0], [1.00001], False),
        ([2**60], [2**60 + 1], False),
        ([True], [False], False),
        (["a"], ["b"], False),
        ([1.0], [[1.0]], False),
        ([], [], True),
    ],
)
def test_differences(actual, expected, agree):
    assert (difference(np.asarray(actual), np.asarray(expected), Tolerance()) is None) == agree


def test_a_nested_result_is_flattened_in_order():
    text = """g (float[N] x) => (float[N] a, seq(float[N]) s) {
        a = Neg(x)  s = SequenceConstruct(x, a) }"""
    assert check(model(text), reference=lambda x: {"z": -x, "skip": None, "a": [x, -x]}).ok
    (finding,) = check(model(text), reference=lambda x: (-x, [x, x])).errors
    assert finding.value == "s"
    (finding,) = check(model(text), reference=lambda x: -x).errors
    assert "returns 3 arrays, but the reference 1" in finding.message


def test_maps_are_compared_with_maps_or_a_matrix():
    zipped = model(zip_map("seq(map(int64, float))"))
    assert check(zipped, reference=lambda x: x).ok
    assert check(zipped, reference=lambda x: [{7: b, 3: a} for a, b in x]).ok
    assert not check(zipped, reference=lambda x: x[:, ::-1]).ok


def test_a_module_gets_tensors_in_eval_mode_and_is_left_as_it_was():
    module = torch.nn.Sequential(torch.nn.ReLU(inplace=True), torch.nn.Dropout()).train()
    module[0].eval()
    x = torch.linspace(-1, 1, 30, requires_grad=True).reshape(10, 3)
    assert check(model(RELU), {"x": x}, reference=module).ok
    assert [part.training for part in module.modules()] == [True, False, True]
    assert x.min() == -1


def test_a_reference_that_refuses_a_made_up_size_is_a_warning():
    def fussy(x):
        if len(x) == 1:
            raise RuntimeError("needs a batch")
        return relu(x)

    assert kinds(check(model(RELU), reference=fussy)) == ["reference-failed"]
    with pytest.raises(RuntimeError, match="needs a batch"):
        check(model(RELU), {"x": np.ones((1, 3), np.float32)}, reference=fussy)
    with pytest.raises(ZeroDivisionError):
        check(model(RELU), reference=lambda x: 1 / 0)


@pytest.mark.parametrize(
    ("scores", "rows", "kind"),
    [
        ([9, 5, 5.000001, 1, 0], [0, 1, 2], "near-tie"),
        ([9, 8, 5.000001, 5, 0], [0, 1, 3], "near-tie"),
        ([9, 5, 6, 1, 0], [0, 1, 2], "reference-mismatch"),
        ([9, 5, 5.000001, 1, 0], [0, 1, 4], "reference-mismatch"),
        ([9, 5, 5.000001, 1, 0], [4, 1, 2], "reference-mismatch"),
    ],
    ids=["swap", "at the cut", "no tie", "foreign row", "outside the tie"],
)
def test_only_swaps_within_a_tie_are_excused(scores, rows, kind):
    inputs = {"s": np.float32([scores]), "rows": ROWS}
    report = check(model(TOP), inputs, reference=lambda s, table: table[None, rows])
    assert kinds(report) == [kind]
    assert report.ok == (kind == "near-tie")


def test_a_tie_in_argmax():
    text = "g (float[2, 3] x) => (int64[2] y) { y = ArgMax<axis = 1, keepdims = 0>(x) }"
    inputs = {"x": np.float32([[1, 1.000001, 0], [0, 1, 2]])}
    assert kinds(check(model(text), inputs, reference=lambda x: np.array([0, 2]))) == ["near-tie"]
    assert not check(model(text), inputs, reference=lambda x: np.array([1, 1])).ok


def test_random_outputs_are_not_a_mismatch():
    report = check(model(RELU.replace("Relu", "RandomUniformLike")), reference=relu)
    assert kinds(report) == ["random-output"]
    assert report.ok


def test_the_reported_tolerance_covers_every_run_and_item():
    pair = model("g (float[N] x) => (seq(float[N]) y) { y = SequenceConstruct(x, x) }")
    inputs = [{"x": np.zeros(length, np.float32)} for length in (1, 4, 2)]
    report = check(pair, inputs, reference=lambda x: [x + len(x), x + 2 * len(x)], rtol=0)
    assert [finding.details["passing_atol"] for finding in report.findings] == [8]


def test_a_bfloat16_output_is_compared_beside_a_sequence():
    joined = model("""g (float[N] x) => (bfloat16[N] y) {
        s = SequenceConstruct(x)  a = ConcatFromSequence<axis = 0>(s)  y = Cast<to = 16>(a) }""")
    assert check(joined, reference=lambda x: x).findings == []
    assert kinds(check(joined, reference=lambda x: x + 1)) == ["reference-mismatch"]


def test_a_bfloat16_output_of_strings_is_observed_but_not_compared():
    parse = model(
        "g (string[N] x) => (bfloat16[N] y) { a = Cast<to = 1>(x)  y = Cast<to = 16>(a) }"
    )
    assert check(parse).findings == []
    report = check(parse, reference=lambda x: x.astype(float))
    assert report.ok
    assert kinds(report) == ["unobserved"]


def test_rounding_that_made_up_inputs_amplify_is_no_error():
    """The optimizer turns `1 / a * b` into `b / a`, and the sine blows up the last bit."""
    text = """g (float[99] a, float[99] b) => (float[99] y) <float one = {1}, float big = {1e7}> {
        r = Div(one, a)  q = Mul(r, b)  t = Tanh(q)  p = Mul(t, big)  y = Sin(p) }"""
    report = check(model(text))
    assert report.ok and kinds(report, "warning") == ["optimization-mismatch"]
