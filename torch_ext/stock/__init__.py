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
from torch_ext.stock import lowered, native
from torch_ext.stock.form import ANY_OPSET, Capabilities, choose_form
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
    form = choose_form(spec, image.dtype, grid.dtype, image.shape[2:], runtime)
    sample = native.pull if form.native else lowered.pull
    samples = sample(image.to(form.values), grid.to(form.coordinates), points, spec, runtime)
    return samples.to(image.dtype)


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
    form = choose_form(spec, samples.dtype, grid.dtype, shape[2:], runtime)
    image = lowered.push(samples.to(form.values), grid.to(form.coordinates), shape, spec, runtime)
    return image.to(samples.dtype)
