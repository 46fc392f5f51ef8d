"""Tabulate the planted faults: which tool catches each, and whether it blames the sound twin.

python -m scripts.benchmarks.checker.fault_table
"""

import sys
from collections.abc import Callable
from functools import partial

import numpy as np
import onnx
import onnxruntime
from onnx.reference import ReferenceEvaluator

from onnx_export import check
from onnx_export.checker.inputs.feeds import FeedMaker
from onnx_export.checker.inputs.signature import Feed, Signature
from onnx_export.checker.inputs.sizes import revealing_sizes
from onnx_export.model.rebuild import build_program
from onnx_export.report.text import table
from tests.support.faults import FAULTS, Fault


def _feeds(model: onnx.ModelProto) -> list[Feed]:
    """The checker's first three inputs, so that the peers get the same chance."""
    program = build_program(model)
    signature = Signature(program)
    maker = FeedMaker(program, signature, {}, {})
    choices = revealing_sizes(signature, small=False)
    return [maker.make(sizes, seed=seed) for seed, sizes in enumerate(choices)]


def _onnx_checker(model: onnx.ModelProto) -> None:
    onnx.checker.check_model(model, full_check=True)


def _onnxruntime(model: onnx.ModelProto) -> None:
    session = onnxruntime.InferenceSession(model.SerializeToString(), enable_fallback=False)
    for feed in _feeds(model):
        session.run(None, feed)


def _reference_evaluator(model: onnx.ModelProto) -> None:
    evaluator = ReferenceEvaluator(model, check_shape_annotations=True)
    for feed in _feeds(model):
        evaluator.run(None, feed)


PEERS = {
    "onnx.checker": _onnx_checker,
    "onnxruntime": _onnxruntime,
    "ReferenceEvaluator": _reference_evaluator,
}


def _raises(action: Callable[[], None]) -> bool:
    try:
        action()
    except Exception:
        return True
    return False


def _outcome(objects_to_fault: bool, objects_to_twin: bool) -> str:
    return "blames twin" if objects_to_twin else "caught" if objects_to_fault else "missed"


def _outcomes(fault: Fault) -> list[str]:
    faulty, twin = fault.build(), fault.build(sound=True)
    found, twin_found = (check(m, reference=fault.reference).findings for m in (faulty, twin))
    right = bool(found) and (found[0].kind, found[0].value) == (fault.kind, fault.value)
    peers = [
        _outcome(_raises(partial(peer, faulty)), _raises(partial(peer, twin)))
        for peer in PEERS.values()
    ]
    return [_outcome(right, bool(twin_found)), *peers]


def main() -> int:
    onnxruntime.set_default_logger_severity(4)
    np.seterr(all="ignore")
    outcomes = [_outcomes(fault) for fault in FAULTS]
    rows = [[fault.name, fault.kind, *row] for fault, row in zip(FAULTS, outcomes, strict=True)]
    columns = list(zip(*outcomes, strict=True))
    for word in ("caught", "blames twin"):
        rows.append([f"{word}, of {len(FAULTS)}", "", *(str(c.count(word)) for c in columns)])
    print(table(("fault", "kind", "gridwarp", *PEERS), rows))
    return int(set(columns[0]) != {"caught"})


if __name__ == "__main__":
    sys.exit(main())
