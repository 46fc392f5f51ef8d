"""The `gridwarp` command. Exit status: 0 passed, 1 found errors, 2 could not run."""

import argparse
import io
import os
import sys
from collections.abc import Sequence

from onnx_export.cli import check, export, inspect, lower, repair
from onnx_export.report.text import plain

#: Each has `register(subparsers)`, whose parser's default `run(arguments)` returns the status.
_COMMANDS = (export, lower, check, inspect, repair)


def main(argv: Sequence[str] | None = None) -> int:
    """Run the command, and return its exit status."""
    parser = argparse.ArgumentParser(
        prog="gridwarp",
        description="Check, inspect, repair and export ONNX models.",
        epilog="Exit status: 0 passed, 1 found errors, 2 could not run.",
    )
    subparsers = parser.add_subparsers(title="commands", metavar="COMMAND", required=True)
    for command in _COMMANDS:
        command.register(subparsers)
    arguments = parser.parse_args(argv)
    if isinstance(sys.stdout, io.TextIOWrapper):
        # A model's names may not fit the terminal's encoding.
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        status: int = arguments.run(arguments)
        sys.stdout.flush()
    except BrokenPipeError:  # as in `gridwarp inspect model.onnx | head`
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 2
    except (OSError, ValueError, MemoryError) as error:
        print(f"gridwarp: {plain(_describe(error))}", file=sys.stderr)
        return 2
    except KeyboardInterrupt:
        return 130
    return status


def _describe(error: Exception) -> str:
    if isinstance(error, OSError) and error.filename is not None:
        return f"{error.filename}: {error.strerror}"
    return str(error) or type(error).__name__
