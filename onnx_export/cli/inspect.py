"""`gridwarp inspect`."""

import argparse
import json
from collections import Counter

from onnx_export.checker.evidence.inference import ShapeInferenceOptions, infer_declared
from onnx_export.checker.inputs.signature import Signature
from onnx_export.cli.options import Subparsers
from onnx_export.model.rebuild import build_program
from onnx_export.model.staging import stage
from onnx_export.report.findings import JSON_VERSION
from onnx_export.report.text import plain, table
from onnx_export.runtime.process import WorkerProcess


def register(subparsers: Subparsers) -> None:
    """Add the subcommand."""
    summary = "list a model's ops, dynamic sizes and values, without running it"
    parser = subparsers.add_parser("inspect", help=summary, description=summary)
    parser.add_argument("model", help="an .onnx file")
    parser.add_argument("--json", action="store_true", help="print the list as JSON")
    parser.set_defaults(run=_run)


def _run(arguments: argparse.Namespace) -> int:
    with WorkerProcess() as worker:
        source = stage(arguments.model, worker.scratch)
        program = build_program(source.proto)
        inferred = infer_declared(
            worker, program, ShapeInferenceOptions(enable_data_propagation=True)
        )
    opsets = {opset.domain or "ai.onnx": opset.version for opset in program.model.opset_import}
    ops = dict(Counter(step.proto.op_type for step in program.steps.values()).most_common())
    dynamic = list(Signature(program).free)
    values = program.table(inferred, observed={})
    if arguments.json:
        document = {
            "version": JSON_VERSION,
            "ir_version": source.proto.ir_version,
            "opsets": opsets,
            "ops": ops,
            "dynamic_sizes": dynamic,
            "values": {label: views.to_dict() for label, views in values.items()},
        }
        print(json.dumps(document, indent=2))
        return 0
    rows = [
        (label, v.role, v.declared or "-", v.inferred or "-", v.node or "-")
        for label, v in values.items()
    ]
    print(table(("value", "role", "declared", "inferred", "node"), rows), end="\n\n")
    versions = ", ".join(f"{domain} {version}" for domain, version in opsets.items())
    print(plain(f"IR version {source.proto.ir_version}; opsets: {versions}"))
    print(plain("ops: " + (", ".join(f"{op} {number}" for op, number in ops.items()) or "none")))
    print(plain("dynamic sizes: " + (", ".join(dynamic) or "none")))
    return 0
