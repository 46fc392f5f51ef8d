"""The ops that compiled and exported programs record for sampling and for `splat`.

They take the user's options, and decompose into the kernel family or, for ONNX, into stock ops.
That choice is made here and not in the public functions because a program that was captured
earlier has already passed through those. Saved programs hold these schemas: never change them.
"""

import sys
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from torch_ext.call.arguments import check_sample, check_splat
from torch_ext.call.options import Options
from torch_ext.call.shapes import MAX_POINT_AXES, known
from torch_ext.call.sources import SOURCES
from torch_ext.call.spec import Operand, Spec
from torch_ext.call.weighted import check_weights
from torch_ext.dispatch import autograd, weighted_ops
from torch_ext.dispatch.ops import library
from torch_ext.dispatch.torch_private import is_tracing, tracer_paused

HALVES = (torch.float16, torch.bfloat16)
KERNELS: dict[str, Any] = {}  # each op's function, by their common name


def sample(
    input: Tensor,
    grid: Tensor,
    size: Sequence[int],
    mode: str,
    padding_mode: Sequence[str],
    align_corners: bool,
    source: str,
    order: str,
    fill: float,
    contiguous: bool,
) -> Tensor:
    """`contiguous` marks a call from `patch()`, which is like torch's in more than its layout."""
    options = Options(mode, tuple(padding_mode), align_corners, source, order, fill)
    return _sample(input, grid, None, size, options, like_torch=contiguous)


def sample_with(
    input: Tensor,
    grid: Tensor,
    weights: Tensor | None,
    size: Sequence[int],
    mode: str,
    padding_mode: Sequence[str],
    align_corners: bool,
    source: str,
    order: str,
    fill: Sequence[float],
    supersample: Sequence[int],
) -> Tensor:
    """`sample` with the options that its schema cannot hold."""
    fields = (
        mode,
        tuple(padding_mode),
        align_corners,
        source,
        order,
        tuple(fill),
        tuple(supersample),
    )
    return _sample(input, grid, weights, size, Options(*fields), like_torch=False)


def _sample(
    input: Tensor,
    grid: Tensor,
    weights: Tensor | None,
    size: Sequence[int],
    options: Options,
    like_torch: bool,
) -> Tensor:
    autograd.check_memory(input=input, grid=grid, weights=weights)
    input, grid = autocast(input, grid, like_torch)
    with tracer_paused():
        spec, _ = check_sample(*_operands(input, grid, size), options, like_torch)
        if weights is not None:
            check_weights(Operand.of(input), Operand.of(grid), Operand.of(weights))
    if SOURCES[spec.source].components_first:
        grid = grid.permute(0, *range(2, grid.dim()), 1)
    points = grid.shape[1:-1] if SOURCES[spec.source].per_point else size

    def sample(spec: Spec, image: Tensor) -> Tensor:
        return (
            _pull(spec, image, grid, points)
            if weights is None
            else _weigh(spec, image, grid, weights)
        )

    if len(spec.fills) > 1 and (weights is not None or not spec.has_finite_fill):
        return autograd.by_channel(spec, input, sample)
    return sample(spec, input)


def _pull(spec: Spec, image: Tensor, grid: Tensor, points: Sequence[int]) -> Tensor:
    if len(points) <= MAX_POINT_AXES:
        return family(autograd).pull(image, grid, points, spec)
    grid = grid.flatten(1, -2)
    samples = family(autograd).pull(image, grid, grid.shape[1:-1], spec)
    return samples.reshape(*samples.shape[:2], *points)


def _weigh(spec: Spec, image: Tensor, grid: Tensor, weights: Tensor) -> Tensor:
    queries = grid.shape[1:-2]
    _, grid, weights = with_batch(image, grid, weights)
    grid, weights = grid.unsqueeze(1).flatten(1, -3), weights.unsqueeze(1).flatten(1, -2)
    sums = family(weighted_ops).weigh(spec, image, grid, weights)
    return sums.reshape(*sums.shape[:2], *queries)


def with_batch(*tensors: Tensor) -> list[Tensor]:
    """The tensors, with each batch of 1 expanded to the others'."""
    with tracer_paused():
        single = [known(each.shape[0] == 1) for each in tensors]
    if all(single):
        return list(tensors)
    batch = tensors[single.index(False)].shape[0]
    return [_expanded(x, batch) if one else x for x, one in zip(tensors, single, strict=True)]


def _expanded(tensor: Tensor, batch: int) -> Tensor:
    if tensor.dtype == torch.bfloat16 and wants_stock_ops():  # onnxruntime cannot expand that type
        return _expanded(tensor.float(), batch).to(tensor.dtype)
    return tensor.expand(batch, *tensor.shape[1:])


def splat(
    values: Tensor,
    grid: Tensor,
    size: Sequence[int],
    mode: str,
    padding_mode: Sequence[str],
    align_corners: bool,
    source: str,
    order: str,
) -> Tensor:
    autograd.check_memory(values=values, grid=grid)
    values, _ = autocast(values, grid, like_torch=False)
    options = Options(mode, tuple(padding_mode), align_corners, source, order, 0)
    with tracer_paused():
        spec, shared_values = check_splat(*_operands(values, grid, size), options)
    if values.dim() - 2 > MAX_POINT_AXES:
        values, grid = values.flatten(2), grid.flatten(1, -2)
    dtype = values.dtype
    if shared_values:
        if dtype in HALVES:  # their gradient is summed over the batch
            values = values.float()
        values = values.expand(grid.shape[0], *values.shape[1:])
    image = family(autograd).push(values, grid, (*values.shape[:2], *size), spec)
    return image if image.dtype == dtype else image.to(dtype)


def autocast(data: Tensor, grid: Tensor, like_torch: bool) -> tuple[Tensor, Tensor]:
    """`data` in the type that torch's sampler returns: float32 on the CPU, else the wider one.

    Kernels read a grid of any type, but a checkpoint expects the one that torch would save.
    """
    return _autocast(data, grid), _autocast(grid, data) if like_torch else grid


def _autocast(data: Tensor, other: Tensor) -> Tensor:
    device = data.device.type
    if data.dtype not in HALVES or device == "meta":
        return data
    if torch.is_autocast_enabled(device) and (device == "cpu" or other.dtype == torch.float32):
        autograd.check_memory(tensor=data)
        return data.float()
    return data


def wants_stock_ops() -> bool:
    """Whether the result goes into an ONNX or TorchScript graph, which cannot hold our ops."""
    return is_tracing() or ("torch.onnx" in sys.modules and torch.onnx.is_in_onnx_export())


def family(ops: Any) -> Any:
    """The module `ops`, or the one that has its functions in stock operators."""
    if wants_stock_ops():
        from torch_ext import stock

        return stock
    return ops


def _operands(
    data: Tensor, grid: Tensor, size: Sequence[Any]
) -> tuple[Operand, Operand, list[int]]:
    lengths = [int(length) if isinstance(length, Tensor) else length for length in size]
    return Operand.of(data), Operand.of(grid), lengths


def register(schema: str, kernel: Any) -> None:
    KERNELS[kernel.__name__] = kernel
    name = library.define(schema, tags=(torch.Tag.pt2_compliant_tag,))
    for key in ("CompositeImplicitAutograd", "FuncTorchBatchedDecomposition"):
        library.impl(name, kernel, key)


register(
    "sample(Tensor input, Tensor grid, SymInt[] size, str mode, str[] padding_mode, "
    "bool align_corners, str source, str order, Scalar fill, bool contiguous) -> Tensor",
    sample,
)
register(
    "sample_with(Tensor input, Tensor grid, Tensor? weights, SymInt[] size, str mode, "
    "str[] padding_mode, bool align_corners, str source, str order, Scalar[] fill, "
    "int[] supersample) -> Tensor",
    sample_with,
)
register(
    "splat(Tensor values, Tensor grid, SymInt[] size, str mode, str[] padding_mode, "
    "bool align_corners, str source, str order) -> Tensor",
    splat,
)
