"""The weighted sum of a sample's taps, on which every kernel that reads an image is built."""

import triton.language as tl

from torch_ext.kernels.cuda.fills import Fill
from torch_ext.kernels.cuda.job import Job, Strides
from torch_ext.kernels.cuda.launch import device_function
from torch_ext.kernels.cuda.offsets import image_offsets, tile_channels
from torch_ext.kernels.cuda.taps import plane_taps, sum_type


@device_function
def gather_step(
    image: tl.tensor,
    strides: Strides,
    job: Job,
    step: tl.tensor,
    batch: tl.tensor,
    kept: tl.tensor,
    taps: tl.tuple,
    fill: Fill,
    table: tl.tensor,
) -> tl.tuple:
    """The samples of each tile of a step, with the fill, which a `table` holds per channel."""
    samples = ()
    for tile in tl.static_range(job.unroll):
        channel, exists = tile_channels(job, step, tile)
        outside = fill.outside if table is None else tl.load(table + channel, exists)
        lost = fill.lost if table is None else outside
        total = gather(image, strides, job, channel, batch, exists & kept, taps, outside)[0]
        samples += (total if lost is None else tl.where(kept, total, lost),)
    return samples


@device_function
def gather(
    image: tl.tensor,
    strides: Strides,
    job: Job,
    channel: tl.tensor,
    batch: tl.tensor,
    mask: tl.tensor,
    taps: tl.tuple,
    outside: tl.tensor,
    with_slopes: tl.constexpr = False,
) -> tl.tuple:
    """One tile's samples, and after them, if asked, their slopes along each axis."""
    start, offset = image_offsets(taps, strides, channel, batch)
    image += start
    if job.planes == 1:
        sums = sum_taps(image, offset, mask, taps, strides.axes, outside, with_slopes)
    else:
        sums = zeros(job, 1 + job.rank if with_slopes else 1, sum_type(image.dtype.element_ty))
        for plane in range(job.planes):
            some = plane_taps(taps, plane)
            parts = sum_taps(image, offset, mask, some, strides.axes, outside, with_slopes)
            added = ()
            for i in tl.static_range(len(sums)):
                added += (sums[i] + parts[i],)
            sums = added
    return sums


@device_function
def zeros(job: Job, count: tl.constexpr, dtype: tl.constexpr) -> tl.tuple:
    tiles = ()
    for _ in tl.static_range(count):
        tiles += (tl.full((job.tile_channels, job.tile_points), 0, dtype),)
    return tiles


@device_function
def sum_taps(
    image: tl.tensor,
    offset: tl.tensor,
    mask: tl.tensor,
    taps: tl.tuple,
    strides: tl.tuple,
    outside: tl.tensor,
    with_slopes: tl.constexpr,
    axis: tl.constexpr = 0,
) -> tl.tuple:
    """`gather` over `axis` and later axes, at the `offset` that the earlier ones have reached."""
    sums = ()
    for k in tl.static_range(len(taps[axis])):
        pixel, inside, weight, slope = taps[axis][k]
        here, inside = offset + pixel * strides[axis], mask & inside
        if axis + 1 < len(taps):
            inner = sum_taps(image, here, inside, taps, strides, outside, with_slopes, axis + 1)
        else:
            # Select, never multiply by a mask: a NaN pixel must not leak to samples outside.
            pixels = tl.load(image + here, inside, other=0).to(weight.dtype)
            inner = (pixels if outside is None else tl.where(inside, pixels, outside),)
        terms = ((inner[0], weight),)
        if with_slopes:
            terms += ((inner[0], slope),)
            for i in tl.static_range(1, len(inner)):
                terms += ((inner[i], weight),)
        added = ()
        for i in tl.static_range(len(terms)):
            value, factor = terms[i]
            added += (value * factor if k == 0 else tl.fma(value, factor, sums[i]),)
        sums = added
    return sums
