"""`gridwarp check`."""

import argparse
from dataclasses import replace

from onnx_export.checker.checking import examine
from onnx_export.cli.options import (
    Subparsers,
    add_custom_ops,
    add_run_options,
    gate_from,
    settings_from,
)
from onnx_export.cli.outcomes import Outcome, for_each_model, judged
from onnx_export.report.progress import showing_progress


def register(subparsers: Subparsers) -> None:
    """Add the subcommand."""
    summary = "run models in onnxruntime and test every type and shape that they declare"
    parser = subparsers.add_parser("check", help=summary, description=summary)
    parser.add_argument("models", nargs="+", metavar="model", help="an .onnx file")
    parser.add_argument(
        "--reference", metavar="OTHER.onnx", help="a model that gives the right outputs"
    )
    add_run_options(parser)
    add_custom_ops(parser)
    parser.add_argument(
        "--all", action="store_true", help="list every value, not only inputs, outputs and faults"
    )
    parser.add_argument("--json", action="store_true", help="print the report as JSON")
    parser.set_defaults(run=_run)


def _run(arguments: argparse.Namespace) -> Outcome:
    settings = replace(settings_from(arguments), reference=arguments.reference)

    def check(model: str) -> Outcome:
        with showing_progress():
            report = examine(model, settings, arguments.timeout).report
        return judged(report, gate_from(arguments), all_values=arguments.all)

    return for_each_model(arguments, check)
