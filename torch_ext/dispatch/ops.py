"""Registers the kernel family with torch.library: its real, fake, autograd and vmap kernels."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

from torch_ext.call.operands import check_operands, pull_result, push_result
from torch_ext.call.shapes import grid_grad_of
from torch_ext.call.spec import Operand, decode
from torch_ext.dispatch import autograd, batching, plans
from torch_ext.dispatch.choice import forced
from torch_ext.dispatch.torch_private import autograd_kernel, below_autograd, is_differentiating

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


def _unfuse_to_differentiate(op: Any) -> Callable[..., Any]:
    def kernel(keys: Any, image: Tensor, samples: Tensor, grid: Tensor, spec: str) -> Any:
        if not is_differentiating():
            return below_autograd(op, keys, image, samples, grid, spec)
        pushed = autograd.push(samples, grid, image.shape, decode(spec))
        return pushed, autograd.slope(image, samples, grid, decode(spec))

    return kernel


def _register(schema: str, real: Any, fake: Any, vmap: Any, function: Any) -> None:
    name = library.define(schema, tags=(torch.Tag.pt2_compliant_tag,))
    op = getattr(torch.ops.gridwarp, name).default
    library.impl(name, real, "CompositeExplicitAutograd")
    torch.library.register_fake(op, fake, lib=library)
    torch.library.register_vmap(op, vmap, lib=library)
    differentiate = autograd_kernel(op, function) if function else _unfuse_to_differentiate(op)
    library.impl(name, differentiate, "Autograd", with_keyset=True)


_register(
    "pull(Tensor image, Tensor grid, SymInt[] points, str spec) -> Tensor",
    *(_pull, _fake_pull, batching.vmap_pull, autograd.Pull),
)
_register(
    "push(Tensor samples, Tensor grid, SymInt[] shape, str spec) -> Tensor",
    *(_push, _fake_push, batching.vmap_push, autograd.Push),
)
_register(
    "slope(Tensor image, Tensor samples, Tensor grid, str spec) -> Tensor",
    *(_slope, _fake_slope, batching.vmap_slope, autograd.Slope),
)
_register(
    "push_and_slope(Tensor image, Tensor samples, Tensor grid, str spec) -> (Tensor, Tensor)",
    *(_push_and_slope, _fake_push_and_slope, batching.vmap_push_and_slope, None),
)
