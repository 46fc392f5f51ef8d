"""The autograd Function that records any kernel, and applies the rules that it declares."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor
from torch.compiler import is_dynamo_compiling

from torch_ext.call.operands import check_storage, check_unchanged, footprints
from torch_ext.call.spec import Operand
from torch_ext.dispatch.choice import forced
from torch_ext.dispatch.declaration import Gradient
from torch_ext.dispatch.plans import Plan
from torch_ext.dispatch.torch_private import (
    SingleLevelFunction,
    has_memory,
    is_plain,
    is_tracing,
    is_wanted,
    primals,
)

WORTH_ASKING = 2**20  # elements; the engine may answer with an exception, which takes 100 µs


class KernelFunction(SingleLevelFunction):
    """Its arguments are a `Plan` and the kernel's tensors."""

    @staticmethod
    def forward(ctx: Any, plan: Plan, *tensors: Tensor) -> Tensor:
        ctx.plan = plan
        ctx.set_materialize_grads(False)
        if not plan.kernel.is_linear:
            # In torch's order: a checkpoint may run one sampler and recompute with the other.
            ctx.save_for_backward(*tensors[::-1])
        return plan.run(*tensors)

    @staticmethod
    def backward(ctx: Any, grad: Gradient) -> tuple[Gradient, ...]:
        kernel, operands, options, backend, _ = ctx.plan
        if grad is None:
            return (None,) * (1 + len(operands))
        tensors: Any = (None,) if kernel.is_linear else _saved(ctx)
        wanted = ctx.needs_input_grad[1:]
        if is_dynamo_compiling():
            return None, *kernel.backward(grad, wanted, *tensors, *options)
        place = kernel.tensors.index(kernel.data)
        if wanted[place] and sum(wanted) > 1 and _is_large(tensors[place], grad):
            wanted = (*wanted[:place], is_wanted(ctx, place), *wanted[place + 1 :])
        token = forced.set(backend)  # on CUDA, this is a thread of torch's
        try:
            return None, *kernel.backward(grad, wanted, *tensors, *options)
        finally:
            forced.reset(token)


class OpFunction(KernelFunction):
    """The same inside the kernel's op, where forward mode also passes."""

    @staticmethod
    def forward(ctx: Any, plan: Plan, *tensors: Tensor) -> Tensor:
        ctx.save_for_forward(*tensors[::-1])
        result = KernelFunction.forward(ctx, plan, *tensors)
        if not result.is_floating_point():
            ctx.mark_non_differentiable(result)
        return result

    @staticmethod
    def jvp(ctx: Any, _: None, *changes: Gradient) -> Gradient:
        kernel, _, options, *_ = ctx.plan
        saved = _saved(ctx)
        check_memory(kernel.tensors, saved)
        check_memory([f"the tangent of {name}" for name in kernel.tensors], changes)
        with primals(saved) as tensors:
            return total(list(kernel.tangent(changes, *tensors, *options)))


def _saved(ctx: Any) -> Sequence[Tensor]:
    tensors, plan = ctx.saved_tensors[::-1], ctx.plan
    for name, tensor, operand in zip(plan.kernel.tensors, tensors, plan.operands, strict=True):
        check_unchanged(name, tensor, operand)
    return tensors


def _is_large(data: Tensor, grad: Tensor) -> bool:
    # Pushing a sample costs about as much as zeroing eight pixels.
    size = data.numel() + 8 * grad.numel()
    return isinstance(size, int) and size > WORTH_ASKING and is_plain(grad)


def check_memory(names: Sequence[str], tensors: Sequence[Any]) -> None:
    """For tensors that torch's own operators will read before a kernel checks them."""
    if not (is_dynamo_compiling() or is_tracing()):
        operands = [Operand.of(x) if has_memory(x) else None for x in tensors]
        check_storage(tensors, footprints(names, operands))


def total(terms: Sequence[Tensor]) -> Any:
    return sum(terms[1:], terms[0]) if terms else None


def needs_gradient(tensors: Sequence[Tensor]) -> bool:
    records = torch.is_grad_enabled() and not torch.is_inference_mode_enabled()
    return records and any(each.requires_grad for each in tensors)
