"""Operations on flows `(N, D, *spatial)`: displacements in pixels, as `warp` takes them."""

import torch
from torch import Tensor

from torch_ext.call.arguments import FLOATS, check_tensors, same_shape, show, unbatched_hint
from torch_ext.call.options import check_count, check_order
from torch_ext.call.spec import MAX_RANK, widened
from torch_ext.dispatch.operation import is_autocast
from torch_ext.dispatch.torch_private import shape_to_check
from torch_ext.functional import warp

__all__ = ["compose", "integrate", "jacobian_determinant"]

MAX_STEPS = 64


def compose(first: Tensor, second: Tensor, *, order: str = "xy") -> Tensor:
    """Joins two flows into one, which warps by `first` and then by `second`.

    The result is `second + warp(first, second)`, with `first` extended by its border.

    Args:
        first: `(N, D, *spatial)` in pixels, for D = 1, 2 or 3.
        second: a flow of the same size. Either N may be 1.
        order: "xy" if the flow's first channel moves along the last axis; "ij" if it moves along
            the first spatial axis, as in MONAI.

    Returns:
        A flow `(N, D, *spatial)`.

    Example:
        >>> import torch, torch_ext
        >>> first, second = torch.tensor([[[0.0, 1.0, 2.0]]]), torch.ones(1, 1, 3)
        >>> torch_ext.flow.compose(first, second)
        tensor([[[2., 3., 3.]]])
    """
    _check_flows(first=first, second=second)
    if not same_shape(shape_to_check(first)[1:], shape_to_check(second)[1:]):
        raise ValueError(
            f"first and second must have one size, got {show(first.shape)} and {show(second.shape)}"
        )
    return second + warp(first, second, "bilinear", "border", order=order)


def integrate(velocity: Tensor, steps: int = 7, *, order: str = "xy") -> Tensor:
    """Turns a stationary velocity field into an invertible flow, by scaling and squaring.

    The flow follows the velocity for one unit of time. The negated velocity gives its inverse.

    Args:
        velocity: `(N, D, *spatial)` in pixels, for D = 1, 2 or 3.
        steps: the number of squarings, from 0 to 64. Each costs one `compose`.
        order: "xy" if the flow's first channel moves along the last axis; "ij" if it moves along
            the first spatial axis, as in MONAI.

    Returns:
        A flow `(N, D, *spatial)`, for `warp`.

    Example:
        >>> import torch, torch_ext
        >>> velocity = torch.tensor([[[1.0, 0.0, -1.0]]])  # towards the middle, ever more slowly
        >>> torch_ext.flow.integrate(velocity).round(decimals=2)  # 1 - 1 / e
        tensor([[[ 0.6300,  0.0000, -0.6300]]])
    """
    _check_flows(velocity=velocity)
    check_order(order)
    flow = velocity.to(widened(velocity.dtype)) * 0.5 ** check_count("steps", steps, 0, MAX_STEPS)
    for _ in range(steps):
        flow = compose(flow, flow, order=order)
    return flow.to(_result_type(velocity))


def jacobian_determinant(flow: Tensor, *, order: str = "xy") -> Tensor:
    """Measures how a flow changes volume at each pixel: 1 keeps it, and 0 or less is a fold.

    It is the determinant of the Jacobian of `p + flow[p]`. The derivatives are central differences,
    one-sided at the ends.

    Args:
        flow: `(N, D, *spatial)` in pixels, for D = 1, 2 or 3.
        order: "xy" if the flow's first channel moves along the last axis; "ij" if it moves along
            the first spatial axis, as in MONAI.

    Returns:
        `(N, *spatial)`.

    Example:
        >>> import torch, torch_ext
        >>> flow = torch.zeros(1, 2, 2, 3)
        >>> flow[:, 0] = torch.tensor([0.0, 1.0, 2.0])  # takes x to 2 * x
        >>> torch_ext.flow.jacobian_determinant(flow)
        tensor([[[2., 2., 2.],
                 [2., 2., 2.]]])
    """
    _check_flows(flow=flow)
    wide, components = flow.to(widened(flow.dtype)), range(flow.dim() - 2)
    dims = [2 + axis for axis in components]
    slopes = [
        _difference(wide, dim) for dim in (dims[::-1] if check_order(order) == "xy" else dims)
    ]
    rows = [[slopes[j][:, i] + float(i == j) for j in components] for i in components]
    return _determinant(rows).to(_result_type(flow))


def _check_flows(**flows: Tensor) -> None:
    check_tensors(**flows)
    for name, flow in flows.items():
        rank = flow.dim() - 2
        if not 1 <= rank <= MAX_RANK or shape_to_check(flow)[1] != rank:
            raise ValueError(
                f"{name} must be (N, D, *spatial) with D = 1 to 3 spatial axes, got "
                f"{show(flow.shape)}{unbatched_hint(name, flow.shape[:1] == (rank + 1,))}"
            )
        if flow.dtype not in FLOATS:
            raise TypeError(f"{name} must be a float, got {flow.dtype}; use {name}.float()")


def _result_type(flow: Tensor) -> torch.dtype:
    """As `warp` and `compose` have it."""
    return torch.float32 if is_autocast(flow, flow) else flow.dtype


def _difference(tensor: Tensor, dim: int) -> Tensor:
    """`torch.gradient`, for any length and without fixing the length in an exported graph."""
    index = torch.arange(tensor.shape[dim], device=tensor.device)
    ahead, behind = torch.minimum(index + 1, index[-1:]), (index - 1).clamp(min=0)
    rise = tensor.index_select(dim, ahead) - tensor.index_select(dim, behind)
    run = (ahead - behind).clamp(min=1)
    return rise / run.reshape(-1, *[1] * (tensor.ndim - 1 - dim))


def _determinant(rows: list[list[Tensor]]) -> Tensor:
    """By cofactors, elementwise: `linalg.det` would factorize a tiny matrix per pixel."""
    if len(rows) == 1:
        return rows[0][0]
    terms = [
        (-1) ** column
        * entry
        * _determinant([row[:column] + row[column + 1 :] for row in rows[1:]])
        for column, entry in enumerate(rows[0])
    ]
    return sum(terms[1:], terms[0])
