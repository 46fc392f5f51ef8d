"""The vmap rule: the mapped axis joins the batch axis, and the kernel runs once."""

from collections.abc import Sequence
from functools import reduce
from typing import Any

from torch import Tensor

from torch_ext.call.shapes import common_batch, known
from torch_ext.call.spec import Operand
from torch_ext.dispatch.declaration import Declaration


def run_folded(
    kernel: Declaration, info: Any, dims: Sequence[int | None], *arguments: Any
) -> tuple[Tensor, int]:
    """Folds a mapped axis of length B and a batch of N into one batch of B * N, and back."""
    tensors, options = kernel.decoded(arguments)
    stacks = [
        tensor.unsqueeze(0) if dim is None else tensor.movedim(dim, 0)
        for tensor, dim in zip(tensors, dims, strict=False)
    ]
    each_one = [Operand(x.shape[1:], x.stride()[1:], x.dtype, x.device) for x in stacks]
    own_batch = kernel.results(*each_one, *options).shape[0]
    mapped, batch = info.batch_size, reduce(common_batch, (each.shape[0] for each in each_one))

    def folded(name: str, argument: Any) -> Any:
        if name not in kernel.tensors:
            return (mapped * batch, *argument[1:]) if name == "shape" else argument
        if name in kernel.shared and known(argument.shape[0] * argument.shape[1] == 1):
            return argument[0]
        return argument.expand(mapped, batch, *argument.shape[2:]).flatten(0, 1)

    names, values = (*kernel.tensors, *kernel.options), (*stacks, *arguments[len(stacks) :])
    result = kernel.op(*map(folded, names, values)).unflatten(0, (mapped, batch))
    if known(own_batch != batch):
        result = result.sum(1, keepdim=True, dtype=result.dtype)
    return result, 0
