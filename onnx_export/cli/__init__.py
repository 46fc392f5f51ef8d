"""The `gridwarp` command. Exit status: 0 passed, 1 found errors, 2 could not run."""

import argparse
import io
import os
import signal
import sys
import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import NoReturn, cast

from onnx_export.cli import check, export, inspect, lower, repair
from onnx_export.cli.options import Subparsers
from onnx_export.cli.outcomes import REFUSALS, Outcome, refused, stopped
from onnx_export.report.text import plain

#: Each has `register(subparsers)`, whose parser's default `run(arguments)` returns an `Outcome`.
_COMMANDS = (export, lower, check, inspect, repair)
_INTERRUPTED = 128 + signal.SIGINT


def main(argv: Sequence[str] | None = None) -> int:
    """Run the command, and return its exit status."""
    arguments = _parse(sys.argv[1:] if argv is None else argv)
    if isinstance(sys.stdout, io.TextIOWrapper):
        # A model's names may not fit the terminal's encoding.
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        status = _outcome(arguments).show(arguments.json)
        sys.stdout.flush()
    except BrokenPipeError:  # as in `gridwarp inspect model.onnx | head`
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 2
    except OSError as error:  # as when the disk is full
        return refused(error).status
    return status


def _outcome(arguments: argparse.Namespace) -> Outcome:
    try:
        with _unwinding_on_sigterm(arguments.json):
            outcome: Outcome = arguments.run(arguments)
            return outcome
    except BrokenPipeError:
        raise
    except REFUSALS as error:
        return refused(error)
    except KeyboardInterrupt:
        return stopped("interrupted", _INTERRUPTED)
    except Exception as error:
        stopped(f"{type(error).__name__}: {error}", status=1).show(arguments.json)
        raise


def _parse(argv: Sequence[str]) -> argparse.Namespace:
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


class _Terminated(BaseException):
    pass


@contextmanager
def _unwinding_on_sigterm(as_json: bool) -> Iterator[None]:
    """Lets the block remove a half-written output before SIGTERM ends the process."""

    def unwind(*_: object) -> None:
        raise _Terminated

    in_main_thread = threading.current_thread() is threading.main_thread()
    if not in_main_thread or signal.getsignal(signal.SIGTERM) != signal.SIG_DFL:
        yield
        return
    signal.signal(signal.SIGTERM, unwind)
    try:
        yield
    except _Terminated:
        signal.signal(signal.SIGTERM, signal.SIG_DFL)
        stopped("terminated", 128 + signal.SIGTERM).show(as_json)
        sys.stdout.flush()
        signal.raise_signal(signal.SIGTERM)
        raise
    finally:
        signal.signal(signal.SIGTERM, signal.SIG_DFL)
