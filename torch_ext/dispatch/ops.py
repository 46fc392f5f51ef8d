"""Registers the kernel family with torch.library: its real, fake, autograd and vmap kernels."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import torch
from torch import Tensor

from torch_ext.call.operands import check_operands, pull_result, push_result
from torch_ext.call.shapes import grid_grad_of
from torch_ext.call.spec import Operand, decode
from torch_ext.dispatch import autograd, batching, plans
from torch_ext.dispatch.choice import forced
from torch_ext.dispatch.torch_private import (
    autograd_kernel,
    below_autograd,
    in_forward_mode,
    is_differentiating,
    transforms_active,
)

library = torch.library.Library("gridwarp", "FRAGMENT")


def _pull(image: Tensor, grid: Tensor, points: Sequence[int], spec: str) -> Tensor:
    return plans.pull(image, grid, points, decode(spec), forced.get())


def _push(samples: Tensor, grid: Tensor, shape: Sequence[int], spec: str) -> Tensor:
    return plans.push(samples, grid, shape, decode(spec), forced.get())


def _slope(image: Tensor, samples: Tensor, grid: Tensor, spec: str) -> Tensor:
    return plans.slope(image, samples, grid, decode(spec), forced.get(), with_push=False)[1]


def _push_and_slope(image: Tensor, samples: Tensor, grid: Tensor, spec: str) -> Any:
    return plans.slope(image, samples, grid, decode(spec), forced.get(), with_push=True)


def _fake_pull(image: Tensor, grid: Tensor, points: Sequence[int], spec: str) -> Tensor:
    return _empty(image, pull_result(decode(spec), Operand.of(image), Operand.of(grid), points))


def _fake_push(samples: Tensor, grid: Tensor, shape: Sequence[int], spec: str) -> Tensor:
    return _empty(samples, push_result(decode(spec), Operand.of(samples), Operand.of(grid), shape))


def _fake_slope(image: Tensor, samples: Tensor, grid: Tensor, spec: str) -> Tensor:
    check_operands(decode(spec), Operand.of(image), Operand.of(samples), Operand.of(grid), "input")
    return _empty(grid, grid_grad_of(decode(spec), Operand.of(grid)))


def _fake_push_and_slope(image: Tensor, samples: Tensor, grid: Tensor, spec: str) -> Any:
    return _fake_push(samples, grid, image.shape, spec), _fake_slope(image, samples, grid, spec)


def _empty(like: Tensor, result: Operand) -> Tensor:
    return like.new_empty_strided(result.shape, result.strides)


def _differentiate_pull(op: Any) -> Callable[..., Tensor]:
    whole = autograd_kernel(op, autograd.Pull)

    def kernel(keys: Any, image: Tensor, grid: Tensor, points: Sequence[int], spec: str) -> Tensor:
        if decode(spec).is_compound and image.is_floating_point():
            transformed = in_forward_mode() or transforms_active()
            if transformed or (
                torch.is_grad_enabled() and (image.requires_grad or grid.requires_grad)
            ):
                return autograd.pull_in_parts(image, grid, points, decode(spec))
        return whole(keys, image, grid, points, spec)

    return kernel


def _push_then_slope(image: Tensor, samples: Tensor, grid: Tensor, spec: str) -> Any:
    pushed = autograd.push(samples, grid, image.shape, decode(spec))
    return pushed, autograd.slope(image, samples, grid, decode(spec))


def unfused_to_differentiate(unfused: Callable[..., Any], op: Any) -> Callable[..., Any]:
    """The Autograd kernel of a fused backward pass."""

    def kernel(keys: Any, *arguments: Any) -> Any:
        return unfused(*arguments) if is_differentiating() else below_autograd(op, keys, *arguments)

    return kernel


def register(
    schema: str,
    real: Callable[..., Any],
    fake: Callable[..., Any],
    differentiate: Callable[[Any], Callable[..., Any]],
    vmap: Callable[..., Any] | None = None,
    unfused: Callable[..., Any] | None = None,
) -> None:
    """`differentiate(op)` makes the Autograd kernel. With no `vmap` rule, `unfused` is mapped."""
    name = library.define(schema, tags=(torch.Tag.pt2_compliant_tag,))
    op = getattr(torch.ops.gridwarp, name).default
    library.impl(name, real, "CompositeExplicitAutograd")
    library.impl(name, differentiate(op), "Autograd", with_keyset=True)
    torch.library.register_fake(op, fake, lib=library)
    if vmap:
        torch.library.register_vmap(op, vmap, lib=library)
    else:
        library.impl(name, unfused, "FuncTorchBatchedDecomposition")


register(
    "pull(Tensor image, Tensor grid, SymInt[] points, str spec) -> Tensor",
    _pull,
    _fake_pull,
    _differentiate_pull,
    batching.vmap_pull,
)
register(
    "push(Tensor samples, Tensor grid, SymInt[] shape, str spec) -> Tensor",
    _push,
    _fake_push,
    partial(autograd_kernel, function=autograd.Push),
    batching.vmap_push,
)
register(
    "slope(Tensor image, Tensor samples, Tensor grid, str spec) -> Tensor",
    _slope,
    _fake_slope,
    partial(autograd_kernel, function=autograd.Slope),
    batching.vmap_slope,
)
register(
    "push_and_slope(Tensor image, Tensor samples, Tensor grid, str spec) -> (Tensor, Tensor)",
    _push_and_slope,
    _fake_push_and_slope,
    partial(unfused_to_differentiate, _push_then_slope),
    batching.vmap_push_and_slope,
)
