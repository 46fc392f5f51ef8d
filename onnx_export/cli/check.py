"""`gridwarp check`."""

import argparse

from onnx_export.checker.checking import examine
from onnx_export.cli.options import (
    Subparsers,
    add_custom_ops,
    add_run_options,
    exit_status,
    progress_line,
    settings_from,
)


def register(subparsers: Subparsers) -> None:
    """Add the subcommand."""
    summary = "run a model in onnxruntime and test every type and shape that it declares"
    parser = subparsers.add_parser("check", help=summary, description=summary)
    parser.add_argument("model", help="an .onnx file")
    add_run_options(parser)
    add_custom_ops(parser)
    parser.add_argument(
        "--all", action="store_true", help="list every value, not only inputs, outputs and faults"
    )
    parser.add_argument("--json", action="store_true", help="print the report as JSON")
    parser.set_defaults(run=_run)


def _run(arguments: argparse.Namespace) -> int:
    with progress_line() as progress:
        settings = settings_from(arguments, progress)
        report = examine(arguments.model, settings, arguments.timeout).report
    print(report.to_json() if arguments.json else report.format(all_values=arguments.all))
    return exit_status(report)
