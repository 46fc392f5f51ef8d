"""Deformable attention, the correlation lookup and the B-spline's prefilter, as ops.

The first two run one fused kernel forward and one backward. For any other derivative, and under
vmap, they are written out in the weighted family.
"""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import torch
from torch import Tensor

from torch_ext.call.spec import Spec, decode
from torch_ext.call.weighted import Window, levels_of
from torch_ext.dispatch import weighted_ops
from torch_ext.dispatch.autograd import Gradient, KernelFunction, saved
from torch_ext.dispatch.batching import Folder
from torch_ext.dispatch.fused_plans import padded
from torch_ext.dispatch.ops import unfused_to_differentiate
from torch_ext.dispatch.torch_private import (
    autograd_kernel,
    in_forward_mode,
    primals,
    transforms_active,
)
from torch_ext.dispatch.weighted_ops import register_fused
from torch_ext.kernels.reference import fused

_FAMILY = fused.Family(weighted_ops.weigh, weighted_ops.dot, weighted_ops.gradients)


def attend(
    value: Tensor, locations: Tensor, weights: Tensor, sizes: Sequence[int], points: Sequence[int]
) -> Tensor:
    """`(N, Q, heads, C)`, for locations `(N, Q, heads, K, D)` and all levels' lengths."""
    return torch.ops.gridwarp.attend.default(value, locations, weights, sizes, points)


def lookup(queries: Tensor, image: Tensor, centres: Tensor, window: Window) -> Tensor:
    """`(N, K, Q)`, for queries `(N, C, Q)` and a window of K offsets."""
    radius, spec = window.radius, window.spec.encode()
    return torch.ops.gridwarp.lookup.default(queries, image, centres, radius, spec)


def prefilter(image: Tensor, spec: Spec) -> Tensor:
    return torch.ops.gridwarp.prefilter.default(image, spec.encode())


def _only(wanted: Sequence[bool], results: Sequence[Tensor]) -> list[Gradient]:
    return [each if want else None for each, want in zip(results, wanted, strict=True)]


def _register_pair(
    name: str, kernel: str, tensors: str, rest: str, parse: Callable[..., Any]
) -> None:
    """The op `name` and its backward. Both take three `tensors`, and two more for `parse`."""

    def forward(run: Any, *arguments: Any) -> Tensor:
        return run(kernel, parse(*arguments[3:]), arguments[:3])[0]

    def backward(run: Any, *arguments: Any) -> tuple[Tensor, ...]:
        results = run(f"{kernel}_backward", parse(*arguments[4:6]), arguments[:4], arguments[6])
        return padded(results, arguments[0])

    def unfused_forward(*arguments: Any) -> Tensor:
        return getattr(fused, kernel)(_FAMILY, parse(*arguments[3:]), *arguments[:3])[0]

    def unfused_backward(*arguments: Any) -> tuple[Tensor, ...]:
        options = parse(*arguments[4:6])
        results = getattr(fused, f"{kernel}_backward")(_FAMILY, options, *arguments[:4])
        return padded(_only(arguments[6], results), arguments[0])

    def gradients(ctx: Any, grad: Gradient) -> tuple[Gradient, ...]:
        if grad is None:
            return (None,) * 6
        op, wanted = getattr(torch.ops.gridwarp, f"{name}_backward"), ctx.needs_input_grad[1:4]
        results = op.default(*saved(ctx, grad), grad, *ctx.options, wanted)
        return None, *_only(wanted, results), None, None

    rule = type(name.title(), (KernelFunction,), {"backward": staticmethod(gradients)})

    def autograd(op: Any) -> Callable[..., Tensor]:
        reverse_only = autograd_kernel(op, rule)

        def choose(keys: Any, *arguments: Any) -> Tensor:
            if in_forward_mode() or transforms_active():
                return unfused_forward(*arguments)
            return reverse_only(keys, *arguments)

        return choose

    register_fused(
        f"{name}({tensors}, {rest}) -> Tensor", forward, autograd, unfused=unfused_forward
    )
    register_fused(
        f"{name}_backward({tensors}, Tensor grad, {rest}, bool[3] wanted) "
        "-> (Tensor, Tensor, Tensor)",
        backward,
        partial(unfused_to_differentiate, unfused_backward),
        unfused=unfused_backward,
    )


class Prefilter(KernelFunction):
    @staticmethod
    def backward(ctx: Any, grad: Gradient) -> tuple[Gradient, ...]:
        if grad is None:
            return (None,) * 3
        # The filter is its own adjoint, once a pixel on a mirror counts as half of one.
        shares = grad.new_ones(())
        for axis, padding in enumerate(ctx.spec.padding):
            if padding == "reflection" and ctx.spec.align_corners:
                index = torch.arange(grad.shape[2 + axis], device=grad.device)
                share = 1 - 0.5 * ((index == 0) | (index == index[-1]))
                shares = shares * share.view(-1, *[1] * (ctx.spec.rank - 1 - axis))
        return None, prefilter(grad / shares, ctx.spec) * shares, None

    @staticmethod
    def jvp(ctx: Any, _: None, change: Tensor, __: None) -> Tensor:
        with primals(()):
            return prefilter(change, ctx.spec)


def _vmap_prefilter(info: Any, dims: Any, image: Tensor, spec: str) -> tuple[Tensor, int]:
    folder = Folder(info, dims, image)
    return folder.unfold(prefilter(folder.fold(0), decode(spec)), folder.batch)


_register_pair(
    name="attend",
    kernel="attend",
    tensors="Tensor value, Tensor locations, Tensor weights",
    rest="SymInt[] sizes, int[] points",
    parse=levels_of,
)
_register_pair(
    name="lookup",
    kernel="correlate",
    tensors="Tensor queries, Tensor image, Tensor centres",
    rest="int[] radius, str spec",
    parse=lambda radius, spec: Window(decode(spec), tuple(radius)),
)
register_fused(
    "prefilter(Tensor image, str spec) -> Tensor",
    lambda run, image, spec: run("prefilter", decode(spec), (image,))[0],
    partial(autograd_kernel, function=Prefilter),
    vmap=_vmap_prefilter,
)
