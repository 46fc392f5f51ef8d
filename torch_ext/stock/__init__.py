"""The sampler in stock operators, for graphs that cannot hold ours: ONNX and TorchScript.

This is the one definition of the exported forms. torch's exporters trace it on tensors, and
`onnx_export` runs it on stand-ins that write ONNX nodes, so it keeps to the few tensor methods
that those have and to `primitives`. It never branches on a size that is not fixed.
"""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar

import torch
from torch import Tensor

from torch_ext.call.spec import Spec
from torch_ext.call.weighted import Window
from torch_ext.stock import fused, sampling
from torch_ext.stock.form import ANY_OPSET, Capabilities
from torch_ext.stock.primitives import Size

_deferred = ContextVar("deferred", default=False)


@contextmanager
def deferred() -> Iterator[None]:
    """Leaves the kernel ops in the graph, for an exporter that knows its runtime."""
    token = _deferred.set(True)
    try:
        yield
    finally:
        _deferred.reset(token)


def pull(
    image: Tensor,
    grid: Tensor,
    points: Sequence[Size],
    spec: Spec,
    runtime: Capabilities = ANY_OPSET,
) -> Tensor:
    """Samples `(N, C, *points)` of the image's type."""
    if _deferred.get():
        return torch.ops.gridwarp.pull.default(image, grid, points, spec.encode())
    return sampling.pull(image, grid, points, spec, runtime)


def push(
    samples: Tensor,
    grid: Tensor,
    shape: Sequence[Size],
    spec: Spec,
    runtime: Capabilities = ANY_OPSET,
) -> Tensor:
    """An image of `shape` `(N, C, *spatial)` and of the samples' type."""
    if _deferred.get():
        return torch.ops.gridwarp.push.default(samples, grid, shape, spec.encode())
    return sampling.push(samples, grid, shape, spec, runtime)


def weigh(
    spec: Spec, image: Tensor, grid: Tensor, weights: Tensor, runtime: Capabilities = ANY_OPSET
) -> Tensor:
    if _deferred.get():
        return torch.ops.gridwarp.weigh.default(image, grid, weights, spec.encode())
    return fused.weigh(spec, image, grid, weights, runtime)


def attend(
    value: Tensor,
    locations: Tensor,
    weights: Tensor,
    sizes: Sequence[Size],
    points: Sequence[int],
    runtime: Capabilities = ANY_OPSET,
) -> Tensor:
    if _deferred.get():
        return torch.ops.gridwarp.attend.default(value, locations, weights, sizes, points)
    return fused.attend(value, locations, weights, sizes, points, runtime)


def lookup(
    queries: Tensor,
    image: Tensor,
    centres: Tensor,
    window: Window,
    runtime: Capabilities = ANY_OPSET,
) -> Tensor:
    if _deferred.get():
        spec = window.spec.encode()
        return torch.ops.gridwarp.lookup.default(queries, image, centres, window.radius, spec)
    return fused.lookup(queries, image, centres, window, runtime)


def prefilter(image: Tensor, spec: Spec, runtime: Capabilities = ANY_OPSET) -> Tensor:
    if _deferred.get():
        return torch.ops.gridwarp.prefilter.default(image, spec.encode())
    return fused.prefilter(image, spec, runtime)
