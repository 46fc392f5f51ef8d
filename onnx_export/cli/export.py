"""`gridwarp export`."""

import argparse
import contextlib
import os
import sys
from dataclasses import replace
from pathlib import Path

from onnx_export.cli.options import (
    Subparsers,
    add_destination,
    add_run_options,
    add_target_options,
    gate_from,
    input_files,
    settings_from,
)
from onnx_export.cli.outcomes import Outcome, judged
from onnx_export.cli.signals import holding_signals
from onnx_export.model.destination import Destination, same_file
from onnx_export.report.gate import gating
from onnx_export.report.progress import progress, showing_progress
from onnx_export.report.text import plain

_EXAMPLES = """examples:
  gridwarp export model.pt2 model.onnx
  gridwarp export nets:build model.onnx --checkpoint weights.pt \\
      --shape image=batch:1,3,height:96,width:128
"""


def register(subparsers: Subparsers) -> None:
    """Add the subcommand."""
    summary = "export a torch model to ONNX, and validate it against torch"
    parser = subparsers.add_parser(
        "export",
        help=summary,
        description=summary,
        epilog=_EXAMPLES,
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    parser.add_argument(
        "model",
        help="a .pt2 file from torch.export.save; or module:factory or file.py:factory, which "
        "returns a module, (module, args) or (module, args, dynamic_shapes)",
    )
    add_destination(parser, "named after the model")
    parser.add_argument("--checkpoint", help="a state_dict, from torch.save or in safetensors")
    parser.add_argument(
        "--shape",
        action="append",
        default=[],
        metavar="[NAME=]SIZE,...[@DTYPE]",
        help="one per argument, in order: a random example. A size such as height:96 is dynamic",
    )
    parser.add_argument("--output-names", type=lambda text: text.split(","), metavar="NAME,...")
    add_target_options(parser, "18, or more for a node that needs it or a native sampler")
    parser.add_argument(
        "--assume-finite", action="store_true", help="leave out the guard for NaN and infinity"
    )
    parser.add_argument("--no-validate", action="store_true", help="write without running it")
    parser.add_argument(
        "--keep-failed", metavar="PATH", help="write a model that fails validation here"
    )
    add_run_options(parser)
    parser.add_argument("--json", action="store_true", help="print the report as JSON")
    parser.set_defaults(run=_run)


def _run(arguments: argparse.Namespace) -> Outcome:
    name = arguments.model.rpartition(":")[2]
    path = arguments.output or arguments.path or Path(name).with_suffix(".onnx")
    named = tuple(filter(None, (arguments.model, arguments.checkpoint, *input_files(arguments))))
    Destination(path, named).check()
    failed = _for_a_failed_model(arguments.keep_failed, path, named)
    gate, kept = gate_from(arguments), None
    # What the user's code and torch print must not end up in the JSON.
    with showing_progress(), gating(gate), contextlib.redirect_stdout(sys.stderr):
        settings = settings_from(arguments)
        if arguments.timeout is not None:
            os.environ["GRIDWARP_TIMEOUT"] = str(arguments.timeout)
        progress("loading the model")
        with holding_signals():
            from onnx_export.cli.recipes import files_read, load_recipe
            from onnx_export.exporter.exporting import export
            from onnx_export.exporter.failures import ExportError
            from onnx_export.model.saving import save_model

        with files_read() as read:
            recipe = load_recipe(arguments.model, arguments.checkpoint, arguments.shape)
        if failed is not None:
            failed = replace(failed, inputs=(*failed.inputs, *read))
            failed.check()
        try:
            report = export(
                recipe.model,
                recipe.args,
                Destination(path, (*named, *read)),
                dynamic_shapes=recipe.dynamic_shapes,
                input_names=recipe.input_names,
                output_names=arguments.output_names,
                opset=arguments.opset,
                target=arguments.target,
                assume_finite=arguments.assume_finite,
                validate=not arguments.no_validate,
                inputs=settings.inputs,
                dims=settings.dims,
                rtol=arguments.rtol,
                atol=arguments.atol,
                providers=settings.providers,
            )
            status = 0
        except ExportError as error:
            status, report = 1, error.report
            if failed is not None and error.model is not None:
                progress("saving the failed model")
                save_model(error.model, failed)
                kept = os.fspath(failed)
        except TypeError as error:
            raise ValueError(str(error)) from None
    outcome = f"{path} was not written" if status else f"wrote {path}"
    _, verdict, document = judged(report, gate)
    if status and failed is not None:
        outcome += f"; the failed model is in {kept}" if kept else "; there is no model to keep"
        document |= {"kept": kept}
    document |= {"status": status} if gate.strict else {}
    return Outcome(status, f"{verdict}\n{plain(outcome)}", document)


def _for_a_failed_model(
    path: str | None, output: str | Path, inputs: tuple[str, ...]
) -> Destination | None:
    if path is None:
        return None
    if os.path.realpath(path) == os.path.realpath(output) or same_file(path, output):
        raise ValueError(
            f"--keep-failed must name another file than the output, got {plain(path)} for both"
        )
    destination = Destination(path, inputs)
    destination.check()
    return destination
