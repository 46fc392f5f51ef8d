"""Rewrites the GridSample and AffineGrid nodes of any model into what the target runs.

Only ranks and types are taken from the model's annotations: a size in them may be stale.
"""

from typing import Any

import onnx_ir as ir

from onnx_export.rewrite.dtypes import to_torch_dtype
from onnx_export.rewrite.emitter import Emitter
from onnx_export.rewrite.symbol import ONNX_PADDINGS, RENAMED_MODES_OPSET, onnx_mode
from onnx_export.rewrite.targets import Target
from torch_ext.call.spec import Spec
from torch_ext.stock.form import choose_form
from torch_ext.stock.sampling import pull
from torch_ext.stock.sources.theta import affine_grid

AFFINE_GRID_OPSET = 20
MOST_TAPS = 4**4  # the graph grows with them

_MODES = {
    "bilinear": "linear",
    "bicubic": "cubic",
    **{m: m for m in ("nearest", "linear", "cubic")},
}
_PADDINGS = {name: padding for padding, name in ONNX_PADDINGS.items()}
_TAPS = {"nearest": 1, "linear": 2, "cubic": 4}
_UNKNOWN = ir.SymbolicDim(None)


def is_sampling(node: ir.Node) -> bool:
    return (node.domain, node.op_type) in (
        ("", "GridSample"),
        ("com.microsoft", "GridSample"),
        ("", "AffineGrid"),
    )


def lower_nodes(model: ir.Model, target: Target, opset: int) -> None:
    """Writes nodes for `opset`. Those that the target runs as they are stay untouched."""
    for node in filter(is_sampling, list(ir.traversal.RecursiveGraphIterator(model.graph))):
        if len(node.inputs) != 2 or not all(node.inputs) or len(node.outputs) != 1:
            raise _refusal(node, "it must have two inputs and one output")
        if node.op_type == "GridSample":
            _lower_grid_sample(node, target, opset)
        elif not (target.has_affine_grid and opset >= AFFINE_GRID_OPSET):
            _lower_affine_grid(node, opset)


def _lower_grid_sample(node: ir.Node, target: Target, opset: int) -> None:
    image, grid = _typed_inputs(node)
    ranks = [
        len(value.shape) - 2 for value in (image, grid, *node.outputs) if value.shape is not None
    ]
    if not ranks and (node.domain or (node.version or opset) < RENAMED_MODES_OPSET):
        ranks = [2]
    if not ranks or ranks[0] < 1:
        raise _refusal(node, "its input must be declared as (N, C, *spatial), with a known rank")
    rank = ranks[0]
    mode = _option(node, "mode", _MODES, "linear")
    if _TAPS[mode] ** rank > MOST_TAPS or rank > 8:
        raise _refusal(node, f"{rank} spatial axes are past the limit of 8, or of {MOST_TAPS} taps")
    padding = _option(node, "padding_mode", _PADDINGS, "zeros")
    aligned = bool(node.attributes.get_int("align_corners", 0))
    spec = Spec(mode, (padding,) * rank, aligned, "normalized", "xy", 0.0, (0,) * rank, False)

    types = [to_torch_dtype(value.dtype) for value in (image, grid)]  # type: ignore[arg-type]
    capabilities = target.capabilities(opset, like_torch=False)
    form = choose_form(spec, types[0], types[1], (), capabilities)
    if form.native and set(types) == {form.values}:
        node.domain = ""
        if "mode" in node.attributes:
            node.attributes.add(ir.AttrString("mode", onnx_mode(mode, opset)))
        return
    emitter = Emitter(node, opset)
    pixels: Any = emitter.input(image, [_UNKNOWN] * (rank + 2))
    points: Any = emitter.input(grid, [pixels.shape[0], *[_UNKNOWN] * rank, rank])
    capabilities = capabilities._replace(guard=not form.native)
    emitter.finish(pull(pixels, points, (), spec, capabilities))


def _lower_affine_grid(node: ir.Node, opset: int) -> None:
    theta, size = _typed_inputs(node)
    rows = theta.shape[1] if theta.shape is not None and len(theta.shape) == 3 else None
    count = size.shape[0] if size.shape is not None and len(size.shape) == 1 else None
    rank = count - 2 if isinstance(count, int) else rows
    if not isinstance(rank, int) or rank not in (2, 3):
        raise _refusal(node, "theta must be declared as (N, 2, 3) or (N, 3, 4)")
    emitter = Emitter(node, opset)
    sizes = emitter.input(size, [rank + 2])
    points = [sizes.narrow(0, 2 + axis, 1) for axis in range(rank)]
    matrix: Any = emitter.input(theta, [_UNKNOWN, rank, rank + 1])
    emitter.finish(affine_grid(matrix, points, bool(node.attributes.get_int("align_corners", 0))))


def _typed_inputs(node: ir.Node) -> list[ir.Value]:
    values = [value for value in node.inputs if value is not None]
    for value in values:
        dtype = value.dtype if isinstance(value.type, ir.TensorType) else None
        if dtype is None or not (
            dtype.is_floating_point() or dtype.is_integer() or dtype == ir.DataType.BOOL
        ):
            name = "unknown" if dtype is None else dtype.name.lower()
            raise _refusal(node, f"{value.name!r} must be declared as real numbers, but is {name}")
    return values


def _option(node: ir.Node, name: str, choices: dict[str, Any], default: str) -> Any:
    given = node.attributes[name].value if name in node.attributes else default
    if not isinstance(given, str) or given not in choices:
        raise _refusal(node, f"{name} must be one of {', '.join(choices)}, got {given!r}")
    return choices[given]


def _refusal(node: ir.Node, reason: str) -> ValueError:
    name = node.outputs[0].name if node.outputs else node.name
    return ValueError(f"cannot lower {node.op_type} at {name!r}: {reason}")
