"""`gridwarp lower`."""

import argparse
from pathlib import Path

from onnx_export.cli.options import Subparsers, add_destination, add_target_options
from onnx_export.model.destination import Destination
from onnx_export.model.loading import open_model
from onnx_export.model.protos import model_nodes
from onnx_export.model.saving import save_model
from onnx_export.report.text import count, plain


def register(subparsers: Subparsers) -> None:
    """Add the subcommand."""
    summary = "rewrite a model's GridSample and AffineGrid nodes into what a runtime runs"
    parser = subparsers.add_parser("lower", help=summary, description=summary)
    parser.add_argument("model", help="an .onnx file")
    add_destination(parser, "MODEL.lowered.onnx")
    add_target_options(parser, "the model's own")
    parser.set_defaults(run=_run)


def _run(arguments: argparse.Namespace) -> int:
    # A bad file is refused before torch is imported.
    source = open_model(arguments.model)
    path = arguments.output or arguments.path or Path(arguments.model).with_suffix(".lowered.onnx")
    destination = Destination.for_copy(path, source)
    destination.check()
    from onnx_export.rewrite.lowering import lower

    lowered = lower(arguments.model, opset=arguments.opset, target=arguments.target)
    save_model(lowered, destination, external_data=bool(source.data_files))
    before, after = (
        sum(node.op_type == "GridSample" for node in model_nodes(model))
        for model in (source.proto, lowered)
    )
    nodes = count(after, "GridSample node")
    print(plain(f"wrote {path} for {arguments.target}, with {nodes} (it had {before})"))
    return 0
