"""The `gridwarp` command. Exit status: 0 passed, 1 found errors, 2 could not run."""

import argparse
import io
import os
import signal
import sys
import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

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
    arguments = _parse(parser, argv)
    if isinstance(sys.stdout, io.TextIOWrapper):
        # A model's names may not fit the terminal's encoding.
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        with _unwinding_on_sigterm():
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


def _parse(parser: argparse.ArgumentParser, argv: Sequence[str] | None) -> argparse.Namespace:
    """argparse alone misses a path that follows an option: `m.onnx --opset 16 out.onnx`."""
    arguments, rest = parser.parse_known_args(argv)
    lacks_path = "path" in arguments and not (arguments.path or arguments.output)
    if rest and lacks_path and not rest[0].startswith("-"):
        arguments.path = rest.pop(0)
    if rest:
        parser.error(f"unrecognized arguments: {plain(' '.join(rest))}")
    return arguments


class _Terminated(BaseException):
    pass


@contextmanager
def _unwinding_on_sigterm() -> Iterator[None]:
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
        signal.raise_signal(signal.SIGTERM)
        raise
    finally:
        signal.signal(signal.SIGTERM, signal.SIG_DFL)


def _describe(error: Exception) -> str:
    if isinstance(error, OSError) and error.filename is not None:
        return f"{error.filename}: {error.strerror}"
    return str(error) or type(error).__name__
