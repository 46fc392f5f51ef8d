"""torchvision's operators: the form that each takes in the file, and a check that they lack."""

from contextlib import AbstractContextManager, nullcontext
from functools import cache, partial
from typing import Any

import onnx
import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode

import torch_ext
from onnx_export.rewrite.targets import CPU, Target
from onnx_export.runtime.process import Refusal, WorkerProcess
from torch_ext.recipes.roi_align import check_indices

DEFORM_CONV_OPSET = 19

_OPS = torch.ops.torchvision
_TYPES = {torch.float32: "float", torch.float64: "double"}


def _is_loaded() -> bool:
    return hasattr(_OPS, "roi_align")


def decompositions(target: Target, opset: int | None) -> dict[Any, Any]:
    if not _is_loaded():
        return {}
    has_node = target.name == "onnxruntime" and (opset is None or opset >= DEFORM_CONV_OPSET)
    return {
        _OPS.deform_conv2d.default: partial(_deform_conv, has_node),
        _OPS.roi_align.default: _roi_align,
    }


def _deform_conv(
    has_node: bool,
    input: Tensor,
    weight: Tensor,
    offset: Tensor,
    mask: Tensor,
    bias: Tensor,
    *options: Any,
) -> Any:
    if has_node and input.dtype in _TYPES and _runs_deform_conv(_TYPES[input.dtype]):
        return NotImplemented
    stride, padding, dilation, has_mask = options[:2], options[2:4], options[4:6], options[-1]
    return torch_ext.deform_conv(
        input, offset, weight, bias, stride, padding, dilation, mask if has_mask else None
    )


@cache
def _runs_deform_conv(element: str) -> bool:
    """Older releases of onnxruntime have no kernel for it."""
    tensor = f"{element}[?, ?, ?, ?]"
    model = onnx.parser.parse_model(
        f'<ir_version: 9, opset_import: ["": {DEFORM_CONV_OPSET}]>'
        f"probe ({tensor} x, {tensor} w, {tensor} o) => ({tensor} y) {{ y = DeformConv(x, w, o) }}"
    )
    with WorkerProcess() as worker:
        try:
            worker.call("open", model.SerializeToString(), CPU, False, "", None)
        except Refusal:
            return False
    return True


def _roi_align(*arguments: Any) -> Any:
    """A negative ratio means what 0 does, yet the exporter warns that it is not supported."""
    *others, ratio, aligned = arguments
    return _OPS.roi_align.default(*others, 0, aligned) if ratio < 0 else NotImplemented


def checking_boxes() -> AbstractContextManager[Any]:
    """Raises for a box that names no image of the batch, where torchvision reads past its input.

    Validation makes such boxes when it crops the example's batch.
    """
    return _CheckingBoxes() if _is_loaded() else nullcontext()


class _CheckingBoxes(TorchFunctionMode):
    def __torch_function__(
        self, function: Any, types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        op = getattr(function, "overloadpacket", function)
        if op in (_OPS.roi_align, _OPS.roi_pool, _OPS.ps_roi_align, _OPS.ps_roi_pool):
            check_indices(args[1], len(args[0]))
        return function(*args, **(kwargs or {}))
