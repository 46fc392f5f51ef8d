import onnx
import pytest

from onnx_export import check, repair
from onnx_export.model.protos import all_graphs
from tests.support.faults import FAULTS

ANNOTATION_FAULTS = [f for f in FAULTS if f.kind.startswith(("wrong-", "size-", "false-"))]


def by_name(faults):
    return pytest.mark.parametrize("fault", faults, ids=lambda fault: fault.name)


@by_name(FAULTS)
def test_fault_is_the_one_finding_and_at_the_right_value(fault):
    report = check(fault.build(), reference=fault.reference)
    found = [f for f in report.findings if f.kind != "unobserved"]
    assert [(f.severity, f.kind, f.value) for f in found] == [
        (fault.severity, fault.kind, fault.value)
    ]
    assert found[0].fix
    assert report.ok == (fault.severity != "error")


@by_name(FAULTS)
def test_sound_twin_has_no_finding(fault):
    report = check(fault.build(sound=True), reference=fault.reference)
    assert report.ok
    assert report.findings == []


def without_annotations(model):
    for graph in all_graphs(model):
        for value in (*graph.input, *graph.output, *graph.value_info):
            value.ClearField("type")
    for function in model.functions:
        function.ClearField("value_info")
    return model


@by_name(ANNOTATION_FAULTS)
def test_repair_changes_only_annotations_and_the_result_passes(fault):
    faulty = fault.build()
    repaired = repair(faulty)
    assert faulty == fault.build()
    assert repaired.graph.input == faulty.graph.input
    onnx.checker.check_model(repaired, full_check=True)
    dynamic = [d.dim_param for x in faulty.graph.input for d in x.type.tensor_type.shape.dim]
    assert check(repaired, dims={name: [4, 9] for name in dynamic if name}).findings == []
    assert without_annotations(repaired) == without_annotations(faulty)
