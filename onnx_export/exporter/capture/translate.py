"""From a torch module or program to an ONNX graph in which each sampler is still one placeholder.

`expand_samplers` replaces the placeholders later, because the opset depends on all of them.
"""

from collections.abc import Sequence
from typing import Any

import onnx
import onnxscript
import torch

from onnx_export.exporter.capture.patches import replacing_affine_grid
from onnx_export.rewrite.passes.set_opset import ONNXSCRIPT_OPSETS
from onnx_export.rewrite.quiet import quiet
from onnx_export.rewrite.samplers import DOMAIN
from torch_ext import stock
from torch_ext.call.spec import Spec
from torch_ext.kernels.fallback.aten import ATEN_MODES, ATEN_PADDINGS
from torch_ext.stock.sources.theta import affine_grid

TORCH_OPSET = 18  # the oldest that torch translates to


def translate(
    model: torch.nn.Module | torch.export.ExportedProgram,
    args: tuple[Any, ...],
    kwargs: dict[str, Any],
    dynamic_shapes: Any,
    opset: int | None,
) -> torch.onnx.ONNXProgram:
    """torch's export, with nothing folded or renamed, in the nearest opset that torch writes."""
    aten, ours = torch.ops.aten, torch.ops.gridwarp
    table: dict[Any, Any] = {
        ours.pull.default: _pull,
        ours.push.default: _push,
        aten.grid_sampler.default: _torch_pull,
        aten.grid_sampler_2d.default: _torch_pull,
        aten.grid_sampler_3d.default: _torch_pull,
    }
    # torch's own affine grid fixes its sizes as soon as it is captured.
    with stock.deferred(), replacing_affine_grid(_affine_grid), quiet():
        program = torch.onnx.export(
            model,
            (*args, {}) if not kwargs else args,  # a last dict would be taken for kwargs
            kwargs=kwargs,
            dynamic_shapes=dynamic_shapes,
            opset_version=min(max(opset or TORCH_OPSET, TORCH_OPSET), ONNXSCRIPT_OPSETS[-1]),
            custom_translation_table=table,
            dynamo=True,
            optimize=False,
            verbose=False,
        )
    assert program is not None
    return program


def _placeholder(name: str) -> onnxscript.values.Op:
    """`name(data, grid, *spatial sizes of the result)`, with the encoded Spec as an attribute."""
    schema = onnx.defs.OpSchema
    optional = schema.FormalParameterOption.Optional
    tensors = [f"tensor({name.lower()})" for name in onnx.TensorProto.DataType.keys()]  # noqa: SIM118
    definition = schema(
        name,
        DOMAIN,
        1,
        inputs=[
            schema.FormalParameter("data", "T"),
            schema.FormalParameter("grid", "G"),
            *(
                schema.FormalParameter(f"size{axis}", "tensor(int64)", param_option=optional)
                for axis in range(3)
            ),
        ],
        outputs=[schema.FormalParameter("result", "T")],
        type_constraints=[(letter, tensors[1:17], "") for letter in "TG"],
        attributes=[schema.Attribute("spec", schema.AttrType.STRING)],
    )
    return onnxscript.values.Op(onnxscript.values.Opset(DOMAIN, 1), name, definition)


_PULL, _PUSH = _placeholder("Pull"), _placeholder("Push")


def _pull(image: Any, grid: Any, points: Sequence[Any], spec: str) -> Any:
    return _PULL(image, grid, *points, spec=spec)


def _push(samples: Any, grid: Any, shape: Sequence[Any], spec: str) -> Any:
    return _PUSH(samples, grid, *shape[2:], spec=spec)


def _refuse_gradient(*_: Any) -> Any:
    raise ValueError("a sampler's gradient for its grid cannot be exported, only its result")


def _torch_pull(image: Any, grid: Any, mode: int, padding: int, align_corners: bool) -> Any:
    spec = torch_spec(len(image.shape) - 2, mode, padding, align_corners)
    return _PULL(image, grid, spec=spec.encode())


def torch_spec(rank: int, mode: int, padding: int, align_corners: bool) -> Spec:
    """The Spec of a call to `torch.grid_sampler`."""
    paddings = (ATEN_PADDINGS[padding],) * rank
    aligned = bool(align_corners)
    return Spec(ATEN_MODES[mode], paddings, aligned, "normalized", "xy", 0.0, (0,) * rank, False)


def _affine_grid(theta: torch.Tensor, size: Sequence[int], align_corners: bool) -> torch.Tensor:
    return affine_grid(theta, size[2:], align_corners)
