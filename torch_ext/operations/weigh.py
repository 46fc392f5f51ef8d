"""Weighted sums of samples, and the family of kernels that differentiates them.

`T = Σ weights · sums · pull(image, grid)` is linear in each of the image, the sums and the weights.
Each kernel is T's derivative by one of those three, its *role*, and takes the other two and the
grid. So one rule serves all: the incoming gradient takes the kernel's own role.

Kernels see the queries flattened to one axis Q, and every batch of 1 but the image's expanded.
"""

from collections.abc import Iterator, Sequence
from functools import partial
from typing import Any

import torch
from torch import Tensor

from torch_ext.call.arguments import check_floats, check_shape, shared_batch, show
from torch_ext.call.modes import MODES
from torch_ext.call.operands import check_operands
from torch_ext.call.shapes import dense, image_of
from torch_ext.call.spec import Operand, Spec, widened
from torch_ext.dispatch.declaration import Gradient, Stock
from torch_ext.dispatch.eager import Run
from torch_ext.dispatch.kernel import Kernel
from torch_ext.dispatch.operation import Bind
from torch_ext.kernels.backend import FusedKernels, Launcher
from torch_ext.kernels.reference.fused import Family
from torch_ext.operations.pull_push_slope import SAMPLING
from torch_ext.operations.shaping import batch_expander, by_channel
from torch_ext.stock import fused

GRADIENTS = ("image", "grid", "weights")  # the results of `weigh_backward`

Roles = dict[str, Tensor]


def prepare_weighted(
    bind: Bind, spec: Spec, image: Operand, grid: Operand, weights: Operand
) -> Run:
    """For `grid_sample`, whose other arguments have been checked."""
    check_floats(input=image, weights=weights)
    if MODES[spec.mode].votes:
        raise ValueError('labels cannot be weighted; use mode="nearest" or "bilinear"')
    check_shape("weights", weights, ("N", *grid.shape[1:-1]), f"for grid {show(grid.shape)}")
    shared_batch(input=image, grid=grid, weights=weights)
    expand = batch_expander(image, grid, weights)

    def with_one_fill(spec: Spec) -> Run:
        add_up = bind(weigh, spec)

        def run(image: Tensor, grid: Tensor, weights: Tensor) -> Tensor:
            queries = grid.shape[1:-2]
            _, grid, weights = expand(image, grid, weights)
            grid, weights = grid.unsqueeze(1).flatten(1, -3), weights.unsqueeze(1).flatten(1, -2)
            sums = add_up(image, grid, weights)
            return sums.reshape(*sums.shape[:2], *queries)

        return run

    return by_channel(spec, with_one_fill) if len(spec.fills) > 1 else with_one_fill(spec)


def _check(
    image: Operand, sums: Operand, grid: Operand, weights: Operand | None, spec: Spec
) -> None:
    check_floats(input=image, grid=grid, weights=weights)
    if spec.source not in ("normalized", "pixel") or spec.is_compound:
        raise ValueError(f"weights need a grid and one fill, got {spec.encode()!r}")
    check_shape("the sums", sums, ("N", "C", "Q"), "for the kernel")
    batch, _, queries = sums.shape
    check_shape("grid", grid, (batch, queries, "K", spec.rank), f"for sums {show(sums.shape)}")
    if weights:
        check_shape("weights", weights, grid.shape[:-1], f"for grid {show(grid.shape)}")
    check_operands(spec, image, sums._replace(shape=(*sums.shape, grid.shape[2])), grid, "input")


def _sums(image: Operand, grid: Operand, weights: Operand, spec: Spec) -> Operand:
    check_shape("weights", weights, ("N", "Q", "K"), "for the kernel")
    check_shape("the image", image, ("N", "C", *["length"] * spec.rank), "for the kernel")
    sums = image_of(spec, image, (weights.shape[0], image.shape[1], weights.shape[1]))
    _check(image, sums, grid, weights, spec)
    return sums


def _dots(image: Operand, sums: Operand, grid: Operand, spec: Spec) -> Operand:
    _check(image, sums, grid, None, spec)
    return dense(grid._replace(dtype=widened(sums.dtype)), grid.shape[:-1])


def _image(sums: Operand, grid: Operand, weights: Operand, shape: Any, spec: Spec) -> Operand:
    _check(sums._replace(shape=shape), sums, grid, weights, spec)
    return image_of(spec, sums, shape)


def _gradients(
    image: Operand, sums: Operand, grid: Operand, weights: Operand, spec: Spec, _: Any
) -> list[Operand]:
    _check(image, sums, grid, weights, spec)
    return [image_of(spec, image, image.shape), dense(grid), dense(weights)]


def _launch_weigh(backend: FusedKernels, operands: Any, spec: Spec) -> Launcher | None:
    return None if spec.vanishes else backend.plan_weigh(spec, *operands)


def _launch_backward(backend: FusedKernels, operands: Any, spec: Spec, *_: Any) -> Launcher | None:
    *inputs, of_image, of_grid, of_weights = operands
    if spec.vanishes:
        return None
    if not (of_grid and MODES[spec.mode].rounds):
        return backend.plan_weigh_backward(spec.with_finite_fill(), *operands)
    others: Any = (of_image or of_weights) and _launch_backward(
        backend, (*inputs, of_image, None, of_weights), spec
    )

    def flat(*tensors: Tensor) -> None:
        others(*tensors[:-2], None, tensors[-1])
        tensors[-2].zero_()

    return flat if others else None


def _launch_dot(backend: FusedKernels, operands: Any, spec: Spec) -> Launcher | None:
    def among_all(image: Any, sums: Any, grid: Any, dots: Any) -> tuple[Any, ...]:
        return image, sums, grid, None, None, None, dots

    launch = _launch_backward(backend, among_all(*operands), spec)
    return launch and (lambda *tensors: launch(*among_all(*tensors)))


def _launch_spread(backend: FusedKernels, operands: Any, _: Any, spec: Spec) -> Launcher | None:
    launch = _launch_backward(backend, (None, *operands, None, None), spec)
    return launch and (lambda *tensors: launch(None, *tensors, None, None))


def _derivative(role: str, roles: Roles, spec: Spec, shape: Any = None) -> Tensor:
    """`shape` is the image's, if that is not among the `roles`."""
    if role == "grid":
        weights, components = roles["weights"], range(spec.rank)
        rates = [
            _derivative("weights", roles, spec.differentiated(spec.component(i)))
            for i in components
        ]
        return (torch.stack(rates, -1) * weights.unsqueeze(-1)).to(roles["grid"].dtype)
    kernel = _BY_ROLE[role]
    tensors = [roles[each] for each in kernel.tensors]
    if role == "image":
        return kernel(*tensors, shape or roles["image"].shape, spec)
    return kernel(*tensors, spec.with_finite_fill())


def _backward(role: str, grad: Tensor, wanted: Sequence[bool], *arguments: Any) -> list[Gradient]:
    names = _BY_ROLE[role].tensors
    roles = dict(zip(names, arguments, strict=False)) | {role: grad}
    spec = arguments[-1].without_fill() if role == "image" else arguments[-1]
    wants = dict(zip(names, wanted, strict=True))
    found = {"sums": _derivative("sums", roles, spec)} if wants.get("sums") else {}
    if any(flags := tuple(wants.get(each, False) for each in GRADIENTS)):
        results = weigh_backward(*map(roles.get, weigh_backward.tensors), spec, flags)
        found |= zip(GRADIENTS, results, strict=True)
    return list(map(found.get, names))


def _tangent(role: str, changes: Sequence[Gradient], *arguments: Any) -> Iterator[Tensor]:
    names, (*shape, spec) = _BY_ROLE[role].tensors, arguments[3:]
    roles = dict(zip(names, arguments, strict=False))
    for name, change in zip(names, changes, strict=True):
        if change is None:
            continue
        if name != "grid":
            linear = spec.without_fill() if name == "image" else spec
            yield _derivative(role, roles | {name: change.to(roles[name].dtype)}, linear, *shape)
            continue
        # What made a coordinate NaN or infinite often did the same to its tangent.
        speeds = torch.where(roles["grid"].isfinite(), change, 0).unbind(-1)
        for component, speed in enumerate(speeds):
            along = spec.differentiated(spec.component(component))
            if role == "weights":
                rates = _derivative(role, roles, along)
                yield rates * speed.to(rates.dtype)
            else:
                moving = roles | {"weights": roles["weights"] * speed}
                yield _derivative(role, moving, along, *shape)


def _one_by_one(*arguments: Any) -> list[Gradient]:
    *tensors, spec, wanted = arguments
    roles = dict(zip(weigh_backward.tensors, tensors, strict=True))
    return [
        _derivative(role, roles, spec).to(roles[role].dtype) if want else None
        for role, want in zip(GRADIENTS, wanted, strict=True)
    ]


def _rules(role: str) -> dict[str, Any]:
    return {
        "backward": partial(_backward, role),
        "tangent": partial(_tangent, role),
        "shared": ("image",),
    }


# The sums `(N, C, Q)`, for a grid `(N, Q, K, D)` and weights `(N, Q, K)`.
weigh = Kernel(
    "weigh(Tensor image, Tensor grid, Tensor weights, str spec) -> Tensor",
    results=_sums,
    launcher=_launch_weigh,
    data="image",
    stock=Stock(fused.weigh, "Weigh", (*SAMPLING, "fill"), "grid"),
    **_rules("sums"),
)
# Each sample's dot product with its query's sums: `(N, Q, K)`, in at least float32.
dot = Kernel(
    "dot(Tensor image, Tensor sums, Tensor grid, str spec) -> Tensor",
    results=_dots,
    launcher=_launch_dot,
    data="image",
    **_rules("weights"),
)
# The adjoint of `weigh`.
spread = Kernel(
    "spread(Tensor sums, Tensor grid, Tensor weights, SymInt[] shape, str spec) -> Tensor",
    results=_image,
    launcher=_launch_spread,
    data="sums",
    **_rules("image"),
)
weigh_backward = Kernel(
    "weigh_backward(Tensor image, Tensor sums, Tensor grid, Tensor weights, str spec, "
    "bool[3] wanted) -> (Tensor, Tensor, Tensor)",
    results=_gradients,
    launcher=_launch_backward,
    data="image",
    unfused=_one_by_one,
)
_BY_ROLE = {"sums": weigh, "weights": dot, "image": spread}


def _all_gradients(spec: Spec, *tensors: Tensor) -> list[Tensor]:
    roles = dict(zip(weigh_backward.tensors, tensors, strict=True))
    return [_derivative(role, roles, spec) for role in GRADIENTS]


# In these, `reference/fused.py` writes out a fused kernel with derivatives of any order.
FAMILY = Family(
    lambda spec, *tensors: weigh(*tensors, spec),
    lambda spec, *tensors: dot(*tensors, spec),
    _all_gradients,
)
