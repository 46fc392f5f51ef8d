"""`gridwarp repair`."""

import argparse
from dataclasses import replace
from pathlib import Path

from onnx_export.checker.checking import examine
from onnx_export.checker.repairing import repair_with
from onnx_export.cli.options import (
    Subparsers,
    add_custom_ops,
    add_run_options,
    gate_from,
    input_files,
    settings_from,
)
from onnx_export.cli.outcomes import Outcome, judged
from onnx_export.model.destination import Destination
from onnx_export.model.loading import open_model
from onnx_export.model.saving import save_model
from onnx_export.report.progress import progress, showing_progress
from onnx_export.report.text import count, plain, table
from onnx_export.report.value_info import to_json


def register(subparsers: Subparsers) -> None:
    """Add the subcommand."""
    summary = "correct a model's false annotations, and check the result"
    parser = subparsers.add_parser("repair", help=summary, description=summary)
    parser.add_argument("model", help="an .onnx file")
    parser.add_argument("-o", "--output", help="where to write (default: MODEL.repaired.onnx)")
    add_run_options(parser)
    add_custom_ops(parser)
    parser.add_argument(
        "--json", action="store_true", help="print the changes and the report as JSON"
    )
    parser.set_defaults(run=_run)


def _run(arguments: argparse.Namespace) -> Outcome:
    source = open_model(arguments.model)
    output = arguments.output or str(Path(arguments.model).with_suffix(".repaired.onnx"))
    destination = Destination.for_copy(output, source, input_files(arguments))
    destination.check()
    external_data = bool(source.data_files)
    del source  # its inline weights may be large
    with showing_progress():
        settings = settings_from(arguments)
        repaired, changes = repair_with(
            arguments.model, replace(settings, vary=True), arguments.timeout
        )
        progress(f"writing {output}")
        save_model(repaired, destination, external_data=external_data)
        del repaired
        report = examine(output, settings, arguments.timeout).report
    status, verdict, document = judged(report, gate_from(arguments))
    listed = {
        label: {"old": to_json(old), "new": to_json(new)} for label, (old, new) in changes.items()
    }
    rows = [(label, old, new or "-") for label, (old, new) in changes.items()]
    lines = [table(("value", "was", "now"), rows)] if rows else []
    lines += [plain(f"wrote {output} with {count(len(changes), 'correction')}"), "", verdict]
    return Outcome(status, "\n".join(lines), {**document, "output": output, "changes": listed})
