"""The weighted family as ops, with derivative and vmap rules that are written in the family.

`T = Σ weights · sums · pull(image, grid)` is linear in each of the image, the sums and the weights.
Each op is T's derivative by one of those three, its *role*, and takes the other two and the grid.
So one rule serves all: the incoming gradient takes the op's own role.
"""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import torch
from torch import Tensor

from torch_ext.call.spec import Spec, decode
from torch_ext.dispatch import fused_plans
from torch_ext.dispatch.autograd import Gradient, KernelFunction, saved, total
from torch_ext.dispatch.batching import Folder
from torch_ext.dispatch.ops import register, unfused_to_differentiate
from torch_ext.dispatch.torch_private import (
    autograd_kernel,
    primals,
)

# Each op's tensors, in the order of its schema, by its own role.
OPERANDS = {
    "sums": ("image", "grid", "weights"),
    "weights": ("image", "sums", "grid"),
    "image": ("sums", "grid", "weights"),
}
BACKWARD_OPERANDS = ("image", "sums", "grid", "weights")
BACKWARD_RESULTS = ("image", "grid", "weights")

Roles = dict[str, Tensor]


def weigh(spec: Spec, image: Tensor, grid: Tensor, weights: Tensor) -> Tensor:
    """The sums `(N, C, Q)`, for a grid `(N, Q, K, D)` and weights `(N, Q, K)`."""
    return torch.ops.gridwarp.weigh.default(image, grid, weights, spec.encode())


def dot(spec: Spec, image: Tensor, sums: Tensor, grid: Tensor) -> Tensor:
    """Each sample's dot product with its query's sums: `(N, Q, K)`, in at least float32."""
    return torch.ops.gridwarp.dot.default(image, sums, grid, spec.encode())


def spread(spec: Spec, shape: Sequence[int], sums: Tensor, grid: Tensor, weights: Tensor) -> Tensor:
    """The adjoint of `weigh`: an image of `shape`."""
    return torch.ops.gridwarp.spread.default(sums, grid, weights, shape, spec.encode())


def gradients(spec: Spec, *tensors: Tensor) -> list[Tensor]:
    """T's derivatives by the `BACKWARD_RESULTS`, from the `BACKWARD_OPERANDS`."""
    roles = dict(zip(BACKWARD_OPERANDS, tensors, strict=True))
    return [_derivative(role, roles, spec) for role in BACKWARD_RESULTS]


def _derivative(role: str, roles: Roles, spec: Spec, shape: Sequence[int] | None = None) -> Tensor:
    if role == "grid":
        weights, components = roles["weights"], range(spec.rank)
        rates = [
            _derivative("weights", roles, spec.differentiated(spec.component(i)))
            for i in components
        ]
        return (torch.stack(rates, -1) * weights.unsqueeze(-1)).to(roles["grid"].dtype)
    operands = [roles[each] for each in OPERANDS[role]]
    if role == "image":
        return spread(spec, shape or roles["image"].shape, *operands)
    return (weigh if role == "sums" else dot)(spec.with_finite_fill(), *operands)


class _Rule(KernelFunction):
    role: str

    @classmethod
    def backward(cls, ctx: Any, grad: Gradient) -> tuple[Gradient, ...]:
        names, needs = OPERANDS[cls.role], ctx.needs_input_grad[1:4]
        found: dict[str, Tensor] = {}
        if grad is not None:
            roles = dict(zip(names, saved(ctx, grad), strict=True)) | {cls.role: grad}
            spec = ctx.spec.without_fill() if cls.role == "image" else ctx.spec
            wanted = [name for name, need in zip(names, needs, strict=True) if need]
            flags = [role in wanted for role in BACKWARD_RESULTS]
            if any(flags):
                operands = map(roles.get, BACKWARD_OPERANDS)
                results = torch.ops.gridwarp.weigh_backward.default(*operands, spec.encode(), flags)
                found = {
                    k: x for k, x in zip(BACKWARD_RESULTS, results, strict=True) if k in wanted
                }
            if "sums" in wanted:
                found["sums"] = _derivative("sums", roles, spec)
        return None, *map(found.get, names), *[None] * (len(ctx.needs_input_grad) - 4)

    @classmethod
    def jvp(cls, ctx: Any, _: None, *changes: Gradient) -> Gradient:
        names, terms = OPERANDS[cls.role], []
        again = partial(_derivative, cls.role, shape=ctx.shape)
        with primals(saved(ctx, *changes[:3])) as tensors:
            roles = dict(zip(names, tensors, strict=True))
            for name, change in zip(names, changes, strict=False):
                if change is None:
                    continue
                if name != "grid":
                    spec = ctx.spec.without_fill() if name == "image" else ctx.spec
                    terms.append(again(roles | {name: change.to(roles[name].dtype)}, spec))
                    continue
                # What made a coordinate NaN or infinite often did the same to its tangent.
                speeds = torch.where(roles["grid"].isfinite(), change, 0).unbind(-1)
                for component, speed in enumerate(speeds):
                    spec = ctx.spec.differentiated(ctx.spec.component(component))
                    if cls.role == "weights":
                        rates = again(roles, spec)
                        terms.append(rates * speed.to(rates.dtype))
                    else:
                        terms.append(again(roles | {"weights": roles["weights"] * speed}, spec))
            return total(terms)


class Weigh(_Rule):
    role = "sums"


class Dot(_Rule):
    role = "weights"


class Spread(_Rule):
    role = "image"


def _weigh(run: Any, image: Tensor, grid: Tensor, weights: Tensor, spec: str) -> Tensor:
    return run("weigh", decode(spec), (image, grid, weights))[0]


def _dot(run: Any, image: Tensor, sums: Tensor, grid: Tensor, spec: str) -> Tensor:
    return run("weigh_backward", decode(spec), (image, sums, grid, None), (False, False, True))[2]


def _spread(run: Any, sums: Tensor, grid: Tensor, weights: Tensor, shape: Any, spec: str) -> Tensor:
    inputs = None, sums, grid, weights
    return run("weigh_backward", decode(spec), inputs, (True, False, False), tuple(shape))[0]


def _weigh_backward(run: Any, *arguments: Any) -> tuple[Tensor, ...]:
    *inputs, spec, wanted = arguments
    return fused_plans.padded(run("weigh_backward", decode(spec), inputs, wanted), inputs[0])


def _unfused(*arguments: Any) -> tuple[Tensor, ...]:
    *inputs, spec, wanted = arguments
    roles = dict(zip(BACKWARD_OPERANDS, inputs, strict=True))
    results = [
        _derivative(role, roles, decode(spec)).to(roles[role].dtype) if want else None
        for role, want in zip(BACKWARD_RESULTS, wanted, strict=True)
    ]
    return fused_plans.padded(results, inputs[0])


def _vmap(role: str, info: Any, dims: Any, *arguments: Any) -> tuple[Tensor, int]:
    folder = Folder(info, dims, *arguments[:3])
    tensors = [folder.fold(i, may_share=name == "image") for i, name in enumerate(OPERANDS[role])]
    spec = decode(arguments[-1])
    if role != "image":
        return folder.unfold((weigh if role == "sums" else dot)(spec, *tensors), folder.batch)
    batch, *rest = arguments[3]
    return folder.unfold(spread(spec, (tensors[0].shape[0], *rest), *tensors), batch)


def register_fused(
    schema: str,
    kernel: Callable[..., Any],
    autograd: Callable[[Any], Callable[..., Any]],
    vmap: Callable[..., Any] | None = None,
    unfused: Callable[..., Any] | None = None,
) -> None:
    """`kernel(run, *arguments)` serves real and fake tensors. The rest is as for `register`."""
    real, fake = (partial(kernel, run) for run in (fused_plans.run, fused_plans.fake))
    register(schema, real, fake, autograd, vmap, unfused)


for _schema, _kernel, _rule in (
    ("weigh(Tensor image, Tensor grid, Tensor weights, str spec)", _weigh, Weigh),
    ("dot(Tensor image, Tensor sums, Tensor grid, str spec)", _dot, Dot),
    ("spread(Tensor sums, Tensor grid, Tensor weights, SymInt[] shape, str spec)", _spread, Spread),
):
    register_fused(
        f"{_schema} -> Tensor",
        _kernel,
        partial(autograd_kernel, function=_rule),
        vmap=partial(_vmap, _rule.role),
    )
register_fused(
    "weigh_backward(Tensor image, Tensor sums, Tensor grid, Tensor weights, str spec, "
    "bool[3] wanted) -> (Tensor, Tensor, Tensor)",
    _weigh_backward,
    partial(unfused_to_differentiate, _unfused),
    unfused=_unfused,
)
