import json
import pickle
import re
import subprocess
import sys
from pathlib import Path

import pytest

from onnx_export import CheckError, Finding, TensorInfo, check
from onnx_export.report.kinds import KINDS
from tests.support.faults import FAULTS, scan
from tests.support.onnx_models import RELU, STALE, kinds, model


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


def test_a_report_pickled_by_version_0_1_opens_in_a_fresh_process():
    load = "import pickle, sys; print(pickle.load(open(sys.argv[1], 'rb')).to_json())"
    command = [sys.executable, "-c", load, Path(__file__).with_name("report_v1.pickle")]
    printed = subprocess.check_output(command, cwd=Path(__file__).parents[3])
    assert json.loads(printed) == json.loads(Path(__file__).with_name("report_v1.json").read_text())


def test_a_caller_can_add_findings():
    report = check(model(RELU))
    report.raise_if_failed()
    failed = report.with_findings(Finding("error", "own-kind", "y", None, "it is too slow"))
    assert report.ok
    with pytest.raises(CheckError, match="it is too slow") as caught:
        failed.raise_if_failed()
    assert pickle.loads(pickle.dumps(caught.value)).report == failed


def test_every_kind_is_documented_with_its_severity():
    manual = (Path(__file__).parents[3] / "docs/reference/findings.md").read_text("utf-8")
    documented = re.findall(r"^\| `([a-z-]+)` \| (error|warning|note)\b", manual, re.M)
    assert sorted(documented) == sorted((kind, severity) for kind, (severity, _) in KINDS.items())
