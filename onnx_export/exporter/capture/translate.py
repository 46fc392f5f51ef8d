"""From a torch module or program to an ONNX graph in which each sampler is still one placeholder.

`expand_samplers` replaces the placeholders later, because the opset depends on all of them.
"""

from collections.abc import Mapping, Sequence
from typing import Any

import torch

from onnx_export.exporter.capture import gradients, matrices, operators
from onnx_export.exporter.capture.patches import (
    Translation,
    converting_only_upwards,
    decomposing,
    keeping_users_frames,
    promoting_without_gradients,
    replacing_affine_grid,
    without_graph_dumps,
)
from onnx_export.exporter.capture.placeholders import translation_table
from onnx_export.exporter.capture.shapes import quick_shapes
from onnx_export.rewrite.passes.set_opset import ONNXSCRIPT_OPSETS
from onnx_export.rewrite.quiet import quiet
from onnx_export.rewrite.targets import Target
from torch_ext.dispatch.operation import keeping_kernels
from torch_ext.patching.transformers import routed_for_export
from torch_ext.stock.sources.theta import affine_grid

TORCH_OPSET = 18  # the oldest that torch translates to


def translate(
    model: torch.nn.Module | torch.export.ExportedProgram,
    args: tuple[Any, ...],
    kwargs: dict[str, Any],
    dynamic_shapes: Any,
    target: Target,
    opset: int | None,
    translations: Mapping[Any, Translation],
) -> torch.onnx.ONNXProgram:
    """torch's export, with nothing folded or renamed, in the nearest opset that torch writes."""
    ours = gradients.decompositions() | operators.decompositions(target, opset)
    with (
        keeping_kernels(),
        routed_for_export(),
        replacing_affine_grid(_affine_grid),  # torch's own fixes its sizes as it is captured
        decomposing({op: form for op, form in ours.items() if op not in translations}),
        promoting_without_gradients(),
        quick_shapes(),
        keeping_users_frames(),
        converting_only_upwards(),
        quiet(),
        without_graph_dumps(),
    ):
        program = torch.onnx.export(
            model,
            (*args, {}) if not kwargs else args,  # a last dict would be taken for kwargs
            kwargs=kwargs,
            dynamic_shapes=dynamic_shapes,
            opset_version=min(max(opset or TORCH_OPSET, TORCH_OPSET), ONNXSCRIPT_OPSETS[-1]),
            custom_translation_table={
                **translation_table(ours),
                **matrices.refusals(),
                **translations,
            },
            dynamo=True,
            optimize=False,
            verbose=False,
        )
    assert program is not None
    return program


def _affine_grid(theta: torch.Tensor, size: Sequence[int], align_corners: bool) -> torch.Tensor:
    return affine_grid(theta, size[2:], align_corners)
