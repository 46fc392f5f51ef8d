"""What torch's exporter writes for each sampler: a node that `expand_samplers` replaces later."""

from collections.abc import Callable, Container
from functools import cache
from typing import Any

import onnx
import onnxscript
import torch

from onnx_export.rewrite.samplers import DOMAIN, EXPORTED, VERSION
from torch_ext.call.spec import TORCH_MODES, TORCH_PADDINGS, Spec
from torch_ext.dispatch.declaration import COUNTS, SIZES
from torch_ext.dispatch.kernel import KERNELS, Kernel


def translation_table(decomposed: Container[Any]) -> dict[Any, Any]:
    """For torch's samplers, and for each of our kernels but those that are `decomposed` first."""
    aten = torch.ops.aten
    torchs = aten.grid_sampler, aten.grid_sampler_2d, aten.grid_sampler_3d
    ours = {each.op: _translation(each) for each in KERNELS if each.op not in decomposed}
    return ours | {each.default: _torch_pull for each in torchs}


def torch_spec(rank: int, mode: int, padding: int, align_corners: bool) -> Spec:
    """The Spec of a call to `torch.grid_sampler`."""
    paddings = (TORCH_PADDINGS[padding],) * rank
    aligned = bool(align_corners)
    return Spec(TORCH_MODES[mode], paddings, aligned, "normalized", "xy", 0.0, (0,) * rank, False)


def _torch_pull(image: Any, grid: Any, mode: int, padding: int, align_corners: bool) -> Any:
    spec = torch_spec(len(image.shape) - 2, mode, padding, align_corners)
    return _write("Pull", spec.encode(), image, grid)


def _translation(kernel: Kernel) -> Callable[..., Any]:
    def translate(*arguments: Any) -> Any:
        tensors, options = kernel.decoded(arguments)
        by_type, stock = dict(zip(kernel.options.values(), options, strict=True)), kernel.stock
        spec: Any = stock.spec(*options) if stock and stock.spec else by_type.get("str")
        if not stock or (any(spec.derivative) and not stock.derivatives):
            raise ValueError(
                "for a weighted sum, a deformable attention or a correlation, the gradient cannot "
                "be exported, only the result"
            )
        sizes = by_type.get(SIZES, ())
        sizes = sizes[2:] if stock.scatters else sizes  # an image's spatial lengths
        counts = {"counts": list(by_type[COUNTS])} if COUNTS in by_type else {}
        return _write(stock.op, spec.encode(), *tensors, *sizes, **counts)

    return translate


def _write(op: str, spec: str, *inputs: Any, **attributes: Any) -> Any:
    return _placeholder(op, len(inputs))(*inputs, spec=spec, **attributes)


@cache
def _placeholder(op: str, inputs: int) -> onnxscript.values.Op:
    """`op(*tensors, *scalar sizes)`, with the encoded Spec as an attribute."""
    schema, names = onnx.defs.OpSchema, EXPORTED[op].tensors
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
