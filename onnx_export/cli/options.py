"""What the subcommands have in common: options, progress and the exit status."""

import argparse
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, TypeAlias

import numpy as np
from tqdm import tqdm

from onnx_export.checker.evidence.gathering import Settings
from onnx_export.report.findings import Report
from onnx_export.report.text import plain
from onnx_export.report.tolerance import Tolerance

Subparsers: TypeAlias = "argparse._SubParsersAction[argparse.ArgumentParser]"

_QUIET_SECONDS = 2.0


def add_run_options(parser: argparse.ArgumentParser) -> None:
    """Add the options that `settings_from` reads, and `--timeout`."""
    parser.add_argument(
        "--dim",
        action="append",
        default=[],
        type=_dim,
        metavar="NAME=SIZE[,SIZE...]",
        help="sizes to run a dynamic axis at, such as height=32,57; may be repeated",
    )
    parser.add_argument(
        "--inputs",
        action="append",
        default=[],
        metavar="FILE.npz",
        help="real inputs, saved with numpy.savez under the inputs' names; may be repeated",
    )
    parser.add_argument(
        "--provider",
        action="append",
        metavar="NAME",
        help="an execution provider (default: CPUExecutionProvider); may be repeated",
    )
    parser.add_argument(
        "--rtol", type=float, help="relative tolerance for outputs (default: by type)"
    )
    parser.add_argument(
        "--atol", type=float, help="absolute tolerance for outputs (default: by type)"
    )
    parser.add_argument(
        "--timeout",
        type=float,
        metavar="SECONDS",
        help="when a load or a run counts as a hang (default: GRIDWARP_TIMEOUT, or 60)",
    )


def add_custom_ops(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--custom-ops",
        action="append",
        default=[],
        metavar="LIBRARY",
        help="a shared library of custom ops for onnxruntime to load; may be repeated",
    )


def add_destination(parser: argparse.ArgumentParser, default: str) -> None:
    destination = parser.add_mutually_exclusive_group()
    destination.add_argument("path", nargs="?", help=f"where to write (default: {default})")
    destination.add_argument("-o", "--output", help="the same as path")


def add_target_options(parser: argparse.ArgumentParser, default_opset: str) -> None:
    parser.add_argument(
        "--target",
        default="onnxruntime",
        help="onnxruntime (the default), openvino, tensorrt, or portable for no GridSample at all",
    )
    parser.add_argument("--opset", type=int, help=f"16 or more (default: {default_opset})")


def settings_from(arguments: argparse.Namespace, progress: Callable[[str], None]) -> Settings:
    """The settings that the options of `add_run_options` describe."""
    dims: dict[str, list[int]] = {}
    for name, sizes in arguments.dim:
        dims.setdefault(name, []).extend(sizes)
    return Settings(
        inputs=[read_arrays(path) for path in arguments.inputs] or None,
        dims=dims,
        tolerance=Tolerance(arguments.rtol, arguments.atol),
        providers=arguments.provider,
        progress=progress,
        custom_ops=getattr(arguments, "custom_ops", None),
    )


def read_arrays(path: str) -> dict[str, Any]:
    """The arrays of an .npz file, by name. Pickled objects are refused."""
    with open(path, "rb") as file:
        try:
            with np.lib.npyio.NpzFile(file, allow_pickle=False) as archive:
                return dict(archive)
        except Exception as error:  # zipfile, each decompressor and numpy have their own errors
            raise ValueError(
                f"{path} is not an .npz file of plain arrays, as numpy.savez writes: {error}"
            ) from None


def exit_status(report: Report) -> int:
    """0 if the model passed, 1 if it has errors, 2 if it could not be run."""
    return 0 if report.ok else 1 if report.errors else 2


@contextmanager
def progress_line() -> Iterator[Callable[[str], None]]:
    """A function that names the current activity. A terminal shows it during long work."""
    finished = threading.Event()
    with tqdm(
        bar_format="{elapsed} {desc}", leave=False, disable=None, delay=_QUIET_SECONDS
    ) as line:

        def keep_time() -> None:
            while not finished.wait(0.25):
                line.update()

        clock = threading.Thread(target=keep_time, daemon=True)
        clock.start()
        try:
            yield lambda activity: line.set_description_str(plain(activity), refresh=False)
        finally:
            finished.set()
            clock.join()


def _dim(text: str) -> tuple[str, list[int]]:
    name, _, sizes = text.rpartition("=")
    if not name or not all(size.strip().isdecimal() for size in sizes.split(",")):
        raise argparse.ArgumentTypeError(
            f"expected a name and sizes, such as height=32,57, got {text!r}"
        )
    return name, [int(size) for size in sizes.split(",")]
