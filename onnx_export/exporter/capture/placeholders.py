"""What torch's exporter writes for each sampler: a node that `expand_samplers` replaces later."""

from collections.abc import Sequence
from functools import cache
from typing import Any

import onnx
import onnxscript
import torch

from onnx_export.rewrite.samplers import DOMAIN, OPERANDS, VERSION
from torch_ext.call.spec import Spec, decode
from torch_ext.call.weighted import level_spec
from torch_ext.kernels.fallback.aten import ATEN_MODES, ATEN_PADDINGS

_GRADIENTS = ("dot", "spread", "weigh_backward", "attend_backward", "lookup_backward")


def translation_table() -> dict[Any, Any]:
    aten, ours = torch.ops.aten, torch.ops.gridwarp
    return {
        ours.pull.default: _pull,
        ours.push.default: _push,
        ours.weigh.default: _weigh,
        ours.attend.default: _attend,
        ours.lookup.default: _lookup,
        ours.prefilter.default: _prefilter,
        **{getattr(ours, name).default: _refuse_gradient for name in _GRADIENTS},
        aten.grid_sampler.default: _torch_pull,
        aten.grid_sampler_2d.default: _torch_pull,
        aten.grid_sampler_3d.default: _torch_pull,
    }


def torch_spec(rank: int, mode: int, padding: int, align_corners: bool) -> Spec:
    """The Spec of a call to `torch.grid_sampler`."""
    paddings = (ATEN_PADDINGS[padding],) * rank
    aligned = bool(align_corners)
    return Spec(ATEN_MODES[mode], paddings, aligned, "normalized", "xy", 0.0, (0,) * rank, False)


def _pull(image: Any, grid: Any, points: Sequence[Any], spec: str) -> Any:
    return _write("Pull", spec, image, grid, *points)


def _torch_pull(image: Any, grid: Any, mode: int, padding: int, align_corners: bool) -> Any:
    spec = torch_spec(len(image.shape) - 2, mode, padding, align_corners)
    return _write("Pull", spec.encode(), image, grid)


def _push(samples: Any, grid: Any, shape: Sequence[Any], spec: str) -> Any:
    return _write("Push", spec, samples, grid, *shape[2:])


def _weigh(image: Any, grid: Any, weights: Any, spec: str) -> Any:
    if any(decode(spec).derivative):
        _refuse_gradient()
    return _write("Weigh", spec, image, grid, weights)


def _attend(
    value: Any, locations: Any, weights: Any, sizes: Sequence[Any], points: Sequence[int]
) -> Any:
    spec = level_spec(len(sizes) // len(points), "normalized").encode()
    return _write("Attend", spec, value, locations, weights, *sizes, counts=list(points))


def _lookup(queries: Any, image: Any, centres: Any, radius: Sequence[int], spec: str) -> Any:
    return _write("Correlate", spec, queries, image, centres, counts=list(radius))


def _prefilter(image: Any, spec: str) -> Any:
    return _write("Prefilter", spec, image)


def _refuse_gradient(*_: Any) -> Any:
    raise ValueError(
        "for a weighted sum, a deformable attention or a correlation, the gradient cannot be "
        "exported, only the result"
    )


def _write(op: str, spec: str, *inputs: Any, **attributes: Any) -> Any:
    return _placeholder(op, len(inputs))(*inputs, spec=spec, **attributes)


@cache
def _placeholder(op: str, inputs: int) -> onnxscript.values.Op:
    """`op(*tensors, *scalar sizes)`, with the encoded Spec as an attribute."""
    schema, names = onnx.defs.OpSchema, OPERANDS[op].names
    types = [f"tensor({name.lower()})" for name in onnx.TensorProto.DataType.keys()][1:17]  # noqa: SIM118
    sizes = (f"size{index}" for index in range(inputs - len(names)))
    definition = schema(
        op,
        DOMAIN,
        VERSION,
        inputs=[
            *(schema.FormalParameter(name, name.upper()) for name in names),
            *(schema.FormalParameter(name, "tensor(int64)") for name in sizes),
        ],
        outputs=[schema.FormalParameter("result", names[0].upper())],
        type_constraints=[(name.upper(), types, "") for name in names],
        attributes=[
            schema.Attribute("spec", schema.AttrType.STRING),
            schema.Attribute("counts", schema.AttrType.INTS, required=False),
        ],
    )
    return onnxscript.values.Op(onnxscript.values.Opset(DOMAIN, VERSION), op, definition)
