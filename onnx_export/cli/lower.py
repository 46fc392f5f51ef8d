"""`gridwarp lower`."""

import argparse
from pathlib import Path

from onnx_export.cli.options import Subparsers, add_destination, add_target_options
from onnx_export.cli.outcomes import Outcome
from onnx_export.cli.signals import holding_signals
from onnx_export.model.destination import Destination
from onnx_export.model.loading import open_model
from onnx_export.model.protos import model_nodes
from onnx_export.model.samplers import foreign_samplers
from onnx_export.model.saving import save_model
from onnx_export.report.findings import JSON_VERSION
from onnx_export.report.text import count, plain


def register(subparsers: Subparsers) -> None:
    """Add the subcommand."""
    summary = "rewrite a model's GridSample and AffineGrid nodes into what a runtime runs"
    parser = subparsers.add_parser("lower", help=summary, description=summary)
    parser.add_argument("model", help="an .onnx file")
    add_destination(parser, "MODEL.lowered.onnx")
    add_target_options(parser, "the model's own")
    parser.add_argument("--json", action="store_true", help="print the result as JSON")
    parser.set_defaults(run=_run)


def _run(arguments: argparse.Namespace) -> Outcome:
    # A bad file is refused before torch is imported.
    source = open_model(arguments.model)
    path = arguments.output or arguments.path or Path(arguments.model).with_suffix(".lowered.onnx")
    destination = Destination.for_copy(path, source)
    destination.check()
    with holding_signals():
        from onnx_export.rewrite.lowering import lower

    lowered = lower(arguments.model, opset=arguments.opset, target=arguments.target)
    save_model(lowered, destination, external_data=bool(source.data_files))
    before, after = (
        sum(node.op_type == "GridSample" for node in model_nodes(model))
        for model in (source.proto, lowered)
    )
    nodes = count(after, "GridSample node")
    lines = [f"wrote {path} for {arguments.target}, with {nodes} (it had {before})"]
    left = foreign_samplers(lowered)
    lines += [
        f"left {count(number, f'{op} node')} unchanged: only ONNX's own samplers are lowered"
        for op, number in left.items()
    ]
    document = {
        "version": JSON_VERSION,
        "ok": True,
        "output": str(path),
        "grid_samples": {"before": before, "after": after},
        "left": left,
    }
    return Outcome(0, "\n".join(map(plain, lines)), document)
