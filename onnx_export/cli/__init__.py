"""The `gridwarp` command. Exit status: 0 passed, 1 found errors, 2 could not run.

Nothing slow is imported before `main` can answer a Ctrl-C.
"""

import atexit
import io
import os
import signal
import sys
from collections.abc import Sequence

from onnx_export.cli.signals import Terminated, holding_signals, unwinding_on_signals

_INTERRUPTED = 128 + signal.SIGINT


def main(argv: Sequence[str] | None = None) -> int:
    """Run the command, and return its exit status."""
    try:
        return _run(sys.argv[1:] if argv is None else argv)
    except KeyboardInterrupt:  # while the outcome is printed
        return _INTERRUPTED
    except BrokenPipeError:  # as in `gridwarp inspect model.onnx | head`
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 2
    except OSError as error:  # as when the disk is full
        from onnx_export.cli.outcomes import refused

        return refused(error).status
    finally:
        if argv is None:  # this runs first at exit, so that the other exit handlers finish quietly
            atexit.register(signal.signal, signal.SIGINT, signal.SIG_IGN)


def _run(argv: Sequence[str]) -> int:
    as_json = "--json" in argv
    if isinstance(sys.stdout, io.TextIOWrapper):
        # A model's names may not fit the terminal's encoding.
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        with unwinding_on_signals():
            with holding_signals():
                from onnx_export.cli import commands
            arguments = commands.parse(argv)
            as_json = arguments.json
            outcome = commands.run(arguments)
    except KeyboardInterrupt:
        return _stop("interrupted", _INTERRUPTED, as_json)
    except Terminated:
        _stop("terminated", 128 + signal.SIGTERM, as_json)
        signal.raise_signal(signal.SIGTERM)
        raise
    except BrokenPipeError:
        raise
    except Exception as error:  # a fault of ours
        _stop(f"{type(error).__name__}: {error}", 1, as_json)
        raise
    return outcome.show(as_json)


def _stop(message: str, status: int, as_json: bool) -> int:
    from onnx_export.cli.outcomes import stopped

    return stopped(message, status).show(as_json)
