import json
import pickle
import re
from pathlib import Path

import numpy as np
import pytest

from onnx_export import CheckError, Finding, ModelError, TensorInfo, check, repair, value_infos
from tests.support.faults import FAULTS, scan
from tests.support.onnx_models import RELU, STALE, function, kinds, model


def test_a_finding_has_the_views_the_sizes_and_its_consequences():
    report = check(model(STALE.replace("a = ", "[first] a = ")), dims={"N": [6, 7]})
    (finding,) = report.findings
    assert (finding.value, finding.node) == ("a", "first")
    views = "declared float32[N, 4], inferred float32[N, 5], observed float32[6, 5] at N=6"
    assert views in finding.message
    assert [consequence.value for consequence in finding.consequences] == ["y"]
    assert report.values["a"].observed == TensorInfo("float32", (None, 5))


@pytest.mark.parametrize("second", ["float[N, 9] b", "int32[N, 5] b"])
def test_independent_faults_in_a_row_are_not_folded(second):
    text = f"""g (float[N, 5] x) => (float[N, 5] y) <float[N, 4] a, {second}> {{
        a = Relu(x)  b = Abs(a)  y = Neg(b) }}"""
    assert [finding.value for finding in check(model(text)).errors] == ["a", "b"]


def test_wrong_numbers_are_folded_under_the_stale_size_that_causes_them():
    fault = next(fault for fault in FAULTS if fault.name == "stale size folded into a result")
    (finding,) = check(fault.build()).findings
    assert [(c.kind, c.value) for c in finding.consequences] == [("optimization-mismatch", "y")]


def test_a_model_that_only_onnx_rejects_gets_a_warning():
    unsorted = model("g (float[2] x) => (float[2] y) { y = Neg(a)  a = Relu(x) }")
    assert kinds(check(unsorted), "warning") == ["nonstandard-model"]


def test_an_op_without_a_schema_in_a_subgraph_is_no_failure_of_inference():
    text = scan("float[5]").replace("Neg", "com.microsoft.Gelu")
    assert check(model(text)).findings == []


def test_a_failure_of_strict_inference_is_reported_at_its_node():
    # Inference takes the resized length for 6, where onnxruntime makes it 7.
    resized = model("""g (float[1, 1, 10] x, float[7] b) => (float[1, 1, ?] y)
        <float[3] s = {1, 1, 0.7}> { a = Resize(x, , s)  y = Add(a, b) }""")
    report = check(resized)
    every = [f for finding in report.findings for f in (finding, *finding.consequences)]
    assert ("warning", "inference-failed", "y") in [(f.severity, f.kind, f.value) for f in every]


def test_version_1_of_the_json_report_is_unchanged():
    stored = json.loads(Path(__file__).with_name("report_v1.json").read_text())
    assert json.loads(check(model(STALE), dims={"N": [2, 3]}).to_json()) == stored


def test_a_caller_can_add_findings():
    report = check(model(RELU))
    report.raise_if_failed()
    failed = report.with_findings(Finding("error", "own-kind", "y", None, "it is too slow"))
    assert report.ok
    with pytest.raises(CheckError, match="it is too slow") as caught:
        failed.raise_if_failed()
    assert pickle.loads(pickle.dumps(caught.value)).report == failed


def test_every_kind_is_documented():
    root = Path(__file__).parents[3]
    manual = (root / "docs/checking.md").read_text()
    source = "".join(file.read_text() for file in (root / "onnx_export").glob("[cm][ho]*/**/*.py"))
    used = set(re.findall(r'"([a-z]+(?:-[a-z]+)+|unobserved)"', source))
    assert used == set(re.findall(r"^\| `([a-z-]+)` \| (?:error|warning|note) ", manual, re.M))


def test_repair_keeps_what_was_true_and_what_is_dynamic():
    text = "g (float[N, W] x) => (float[4, W] y) <double[N, 6] a> { a = Relu(x)  y = Neg(a) }"
    infos = value_infos(repair(model(text), {"x": np.ones((4, 6), np.float32)}))
    assert infos["a"] == infos["y"] == TensorInfo("float32", ("N", "W"))


def test_repair_does_not_fix_a_size_that_only_happened_to_stay_the_same():
    text = """g (float[L] x) => (float[3] y) <int64[1] a = {0}, int64[1] b = {8}> {
        y = Slice(x, a, b) }"""
    assert check(repair(model(text)), dims={"L": [2, 50]}).findings == []


def test_repair_makes_a_function_true_of_all_its_calls():
    text = (
        "g (float[2] x, float[3] z) => (float[2] a, float[3] b) { a = local.F(x)  b = local.F(z) }"
    )
    text += function("F (p) => (q) <float[2] t> { t = Relu(p)  q = Neg(t) }")
    assert check(repair(model(text))).findings == []


def test_repair_leaves_a_sound_model_as_it_is():
    assert repair(model(RELU)) == model(RELU)


def test_repair_refuses_a_model_that_does_not_run():
    with pytest.raises(ModelError, match="Nope"):
        repair(model(RELU.replace("Relu", "local.Nope")))
