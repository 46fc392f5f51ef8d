"""What several operations do to their tensors on the way to a kernel, and back."""

from collections.abc import Callable, Sequence

import torch
from torch import Tensor

from torch_ext.call.shapes import known
from torch_ext.call.spec import Operand, Spec
from torch_ext.dispatch.eager import Run
from torch_ext.dispatch.operation import wants_stock_ops


def by_channel(spec: Spec, prepare: Callable[[Spec], Run]) -> Run:
    """A call with a fill per channel, as one call per channel. The image is its first tensor."""
    runs = [prepare(spec._replace(fill=each)) for each in spec.fills]

    def each_channel(image: Tensor, *others: Tensor) -> Tensor:
        parts = [run(part, *others) for run, part in zip(runs, image.split(1, 1), strict=True)]
        return in_layout(torch.cat(parts, 1), spec)

    return each_channel


def in_layout(samples: Tensor, spec: Spec) -> Tensor:
    return channels_last(samples) if spec.channels_last else samples.contiguous()


def channels_last(tensor: Tensor) -> Tensor:
    return tensor.movedim(1, -1).contiguous().movedim(-1, 1)


def batch_expander(*operands: Operand) -> Callable[..., Sequence[Tensor]]:
    """The function that takes such tensors, and expands each batch of 1 to the others'."""
    single = [known(each.shape[0] == 1) for each in operands]
    if all(single) or not any(single):
        return lambda *tensors: tensors

    def expand(*tensors: Tensor) -> list[Tensor]:
        batch = tensors[single.index(False)].shape[0]
        return [_expanded(x, batch) if one else x for x, one in zip(tensors, single, strict=True)]

    return expand


def is_shared(image: Operand, *others: Operand) -> bool:
    """Whether one image serves the others' longer batch."""
    return known(image.shape[0] == 1) and not all(known(each.shape[0] == 1) for each in others)


def _expanded(tensor: Tensor, batch: int) -> Tensor:
    if tensor.dtype == torch.bfloat16 and wants_stock_ops():  # onnxruntime cannot expand that type
        return _expanded(tensor.float(), batch).to(tensor.dtype)
    return tensor.expand(batch, *tensor.shape[1:])
