"""Pull as the runtime's own sampler, with the least around it."""

from collections.abc import Sequence
from functools import reduce
from operator import or_

from torch import Tensor

from torch_ext.call.spec import Spec, extent
from torch_ext.kernels.fallback.aten import FAR, REFLECTION_PERIOD
from torch_ext.stock.form import Capabilities
from torch_ext.stock.primitives import (
    Size,
    as_number,
    at_least_one,
    common_batch,
    grid_sample,
    nearest_pixel,
    product,
    stack_last,
    where,
    with_batch,
    wrap,
)
from torch_ext.stock.sources import pixel_coordinates


def pull(
    image: Tensor, grid: Tensor, points: Sequence[Size], spec: Spec, runtime: Capabilities
) -> Tensor:
    sizes, batch = image.shape[2:], common_batch(image.shape[0], grid.shape[0])
    if spec.source != "normalized":
        coordinates = pixel_coordinates(grid, sizes, points, spec)
        # For pixels it only places the mirrors, and onnxruntime is faster without it.
        spec = spec._replace(align_corners=spec.align_corners and "reflection" in spec.padding)
        components = [_normalize(x, size, spec) for x, size in zip(coordinates, sizes, strict=True)]
        grid = stack_last(*reversed(components))
    elif spec.order == "ij":
        grid = stack_last(*reversed(grid.unbind(-1)))
    if len(points) != spec.rank:
        grid = grid.reshape(grid.shape[0], *[1] * (spec.rank - 1), product(points), spec.rank)

    grid, lost = _guard(grid, sizes, spec) if runtime.guard else (grid, None)
    samples = grid_sample(with_batch(image, batch), with_batch(grid, batch), spec)
    if lost is not None:
        samples = where(lost.unsqueeze(1), spec.fill, samples)
    if len(points) != spec.rank:
        samples = samples.reshape(batch, image.shape[1], *points)
    return samples


def _normalize(x: Tensor, size: Size, spec: Spec) -> Tensor:
    if spec.mode == "nearest":
        x = nearest_pixel(x, spec)  # a tie would not survive the way there and back
    length = as_number(size, x)
    return (x - (length - 1) / 2) / (at_least_one(extent(length, spec.align_corners)) / 2)


def _guard(grid: Tensor, sizes: Sequence[Size], spec: Spec) -> tuple[Tensor, Tensor | None]:
    """A grid of ordinary coordinates, and the samples that must then become the fill."""
    padding = spec.padding[0]
    if padding == "reflection":
        grid = wrap(grid, REFLECTION_PERIOD)
    # With align_corners, an axis of length 1 has no outside: only infinity misses its pixel.
    has_outside = not spec.align_corners or all(isinstance(n, int) and n > 1 for n in sizes)
    bad = (grid * 0 if padding == "constant" and not has_outside else grid).isnan()
    grid = where(bad, FAR, grid).clamp(-FAR, FAR)
    if padding == "constant" and has_outside:
        return grid, None
    return grid, reduce(or_, bad.unbind(-1))
