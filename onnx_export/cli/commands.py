"""Reads the command line, and runs the subcommand that it names."""

import argparse
from collections.abc import Sequence
from typing import NoReturn, cast

from onnx_export.cli import check, export, inspect, lower, repair
from onnx_export.cli.options import Subparsers
from onnx_export.cli.outcomes import REFUSALS, Outcome, refused, stopped
from onnx_export.report.text import plain

#: Each has `register(subparsers)`, whose parser's default `run(arguments)` returns an `Outcome`.
_COMMANDS = (export, lower, check, inspect, repair)


def parse(argv: Sequence[str]) -> argparse.Namespace:
    class Parser(argparse.ArgumentParser):
        def error(self, message: str) -> NoReturn:
            stopped(message).show("--json" in argv)
            super().error(message)

    parser = Parser(
        prog="gridwarp",
        description="Check, inspect, repair and export ONNX models.",
        epilog="Exit status: 0 passed, 1 found errors, 2 could not run.",
    )
    subparsers = parser.add_subparsers(title="commands", metavar="COMMAND", required=True)
    for command in _COMMANDS:
        command.register(cast(Subparsers, subparsers))
    # argparse alone misses a path that follows an option: `m.onnx --opset 16 out.onnx`.
    arguments, rest = parser.parse_known_args(argv)
    while rest and not rest[0].startswith("-"):
        if "models" in arguments:
            arguments.models.append(rest.pop(0))
        elif "path" in arguments and not (arguments.path or arguments.output):
            arguments.path = rest.pop(0)
        else:
            break
    if rest:
        parser.error(f"unrecognized arguments: {plain(' '.join(rest))}")
    return arguments


def run(arguments: argparse.Namespace) -> Outcome:
    try:
        outcome: Outcome = arguments.run(arguments)
    except BrokenPipeError:
        raise
    except REFUSALS as error:
        return refused(error)
    return outcome
