"""The options that subcommands have in common."""

import argparse
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np

from onnx_export.checker.evidence.gathering import Settings
from onnx_export.checker.inputs.data_sets import data_set_folders
from onnx_export.report.gate import Gate
from onnx_export.report.kinds import KINDS
from onnx_export.report.tolerance import Tolerance

Subparsers: TypeAlias = "argparse._SubParsersAction[argparse.ArgumentParser]"


def add_run_options(parser: argparse.ArgumentParser) -> None:
    """Add the options that `settings_from` and `gate_from` read, and `--timeout`."""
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
        metavar="FILE.npz|FOLDER",
        help="real inputs, saved with numpy.savez under the inputs' names, or an ONNX "
        "test_data_set folder, whose outputs are compared too; may be repeated",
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
    parser.add_argument("--strict", action="store_true", help="fail on warnings too")
    parser.add_argument(
        "--ignore",
        action="extend",
        default=[],
        type=_kinds,
        metavar="KIND[,KIND...]",
        help="findings to leave out, such as restricted-size; may be repeated",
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


def settings_from(arguments: argparse.Namespace) -> Settings:
    """The settings that the options of `add_run_options` describe."""
    dims: dict[str, list[int]] = {}
    for name, sizes in arguments.dim:
        dims.setdefault(name, []).extend(sizes)
    return Settings(
        inputs=[_inputs(path) for path in arguments.inputs] or None,
        dims=dims,
        tolerance=Tolerance(arguments.rtol, arguments.atol),
        providers=arguments.provider,
        custom_ops=getattr(arguments, "custom_ops", None),
    )


def gate_from(arguments: argparse.Namespace) -> Gate:
    return Gate(arguments.strict, arguments.ignore)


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


def _inputs(path: str) -> dict[str, Any] | Path:
    return Path(path) if Path(path).is_dir() else read_arrays(path)


def input_files(arguments: argparse.Namespace) -> list[str]:
    """The files that `--inputs` and `--custom-ops` name, which no output may replace."""
    folders = [Path(path) for path in arguments.inputs if Path(path).is_dir()]
    data_sets = [folder for path in folders for folder in data_set_folders(path)]
    stored = [str(file) for folder in data_sets for file in folder.glob("*.pb")]
    return [*arguments.inputs, *stored, *getattr(arguments, "custom_ops", ())]


def _kinds(text: str) -> list[str]:
    for kind in (kind for kind in text.split(",") if kind not in KINDS):
        raise argparse.ArgumentTypeError(f"got {kind!r}, but the kinds are {', '.join(KINDS)}")
    return text.split(",")


def _dim(text: str) -> tuple[str, list[int]]:
    name, _, sizes = text.rpartition("=")
    if not name or not all(size.strip().isdecimal() for size in sizes.split(",")):
        raise argparse.ArgumentTypeError(
            f"expected a name and sizes, such as height=32,57, got {text!r}"
        )
    return name, [int(size) for size in sizes.split(",")]
