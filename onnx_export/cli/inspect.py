"""`gridwarp inspect`."""

import argparse
from collections import Counter

from onnx_export.checker.evidence.inference import ShapeInferenceOptions, infer_declared
from onnx_export.checker.inputs.signature import Signature
from onnx_export.cli.options import Subparsers
from onnx_export.cli.outcomes import Outcome, for_each_model
from onnx_export.model.rebuild import build_program
from onnx_export.model.staging import stage
from onnx_export.report.findings import JSON_VERSION, ValueViews
from onnx_export.report.text import count, plain, table
from onnx_export.runtime.process import WorkerProcess

_MOST_ROWS = 16  # with the summary, a screen of 24 lines
_MOST_ITEMS = 24
_ENDS = ("input", "output")


def register(subparsers: Subparsers) -> None:
    """Add the subcommand."""
    summary = "list a model's ops, dynamic sizes and values, without running it"
    parser = subparsers.add_parser("inspect", help=summary, description=summary)
    parser.add_argument("models", nargs="+", metavar="model", help="an .onnx file")
    parser.add_argument("--all", action="store_true", help="list every value, however many")
    parser.add_argument("--json", action="store_true", help="print the list as JSON")
    parser.set_defaults(run=_run)


def _run(arguments: argparse.Namespace) -> Outcome:
    return for_each_model(arguments, lambda model: _inspect(model, everything=arguments.all))


def _inspect(model: str, *, everything: bool) -> Outcome:
    with WorkerProcess() as worker:
        source = stage(model, worker.scratch)
        program = build_program(source.proto)
        inferred = infer_declared(
            worker, program, ShapeInferenceOptions(enable_data_propagation=True)
        )
    opsets = {opset.domain or "ai.onnx": opset.version for opset in program.model.opset_import}
    ops = dict(Counter(step.proto.op_type for step in program.steps.values()).most_common())
    dynamic = list(Signature(program).free)
    values = program.table(inferred, observed={})
    document = {
        "version": JSON_VERSION,
        "ir_version": source.proto.ir_version,
        "opsets": opsets,
        "ops": ops,
        "dynamic_sizes": dynamic,
        "values": {label: views.to_dict() for label, views in values.items()},
    }
    versions = ", ".join(f"{domain} {version}" for domain, version in opsets.items())
    tallies = [f"{op} {number}" for op, number in ops.items()]
    summary = [
        f"IR version {source.proto.ir_version}; opsets: {versions}",
        f"ops: {_listed(tallies, everything)}",
        f"dynamic sizes: {_listed(dynamic, everything)}",
    ]
    return Outcome(0, "\n".join([*map(plain, summary), "", _table(values, everything)]), document)


def _listed(items: list[str], everything: bool) -> str:
    shown = items if everything else items[:_MOST_ITEMS]
    rest = f" and {len(items) - len(shown)} more" if len(shown) < len(items) else ""
    return (", ".join(shown) or "none") + rest


def _table(values: dict[str, ValueViews], everything: bool) -> str:
    """Of a model that is not small, only the first inputs and outputs."""
    shown = list(values)
    if not everything and len(values) > _MOST_ROWS:
        inputs, outputs = ([x for x in values if values[x].role == role] for role in _ENDS)
        inputs = inputs[: max(_MOST_ROWS // 2, _MOST_ROWS - len(outputs))]
        shown = [*inputs, *outputs][:_MOST_ROWS]
    rows = [
        (label, v.role, v.declared or "-", v.inferred or "-", v.node or "-")
        for label, v in zip(shown, map(values.__getitem__, shown), strict=True)
    ]
    text = table(("value", "role", "declared", "inferred", "node"), rows)
    left_out = len(values) - len(shown)
    return (
        f"{text}\n... and {count(left_out, 'more value')}; --all lists them" if left_out else text
    )
