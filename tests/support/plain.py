"""The weighted calls and the recipes as models write them, in plain torch."""

import itertools
import math

import torch

from tests.support import oracle


def attention(value, sizes, locations, weights, points=None):
    if points is None:
        points = [locations.shape[4]] * len(sizes)
        locations, weights = locations.flatten(3, 4), weights.flatten(3, 4)
    batch = max(len(each) for each in (value, locations, weights))
    value, locations, weights = (x.expand(batch, *x.shape[1:]) for x in (value, locations, weights))
    images = value.split([math.prod(size) for size in sizes], 1)
    grids = (2 * locations - 1).transpose(1, 2).flatten(0, 1).split(list(points), 2)
    samples = [
        oracle.grid_sample(
            image.permute(0, 2, 3, 1).flatten(0, 1).unflatten(2, size),
            *(grid, "bilinear", "zeros", False, "normalized", "xy", 0.0),
        )
        for image, grid, size in zip(images, grids, sizes, strict=True)
        if grid.numel()
    ]
    sums = (torch.cat(samples, -1) * weights.transpose(1, 2).flatten(0, 1)[:, None]).sum(-1)
    return sums.unflatten(0, (batch, -1)).permute(0, 3, 1, 2).flatten(2)


def lookup(queries, image, centres, radius, padding_mode="zeros", order="xy"):
    """Samples the volume of all pairs."""
    rank, points = image.dim() - 2, queries.shape[2:]
    radii = [radius] * rank if isinstance(radius, int) else radius[:: -1 if order == "xy" else 1]
    volume = queries.flatten(2).mT @ image.flatten(2)
    batch = max(len(volume), len(centres))
    volume = volume.expand(batch, -1, -1).reshape(-1, 1, *image.shape[2:])
    offsets = torch.stack(
        torch.meshgrid(*(torch.arange(-r, r + 1) for r in radii), indexing="ij"), -1
    )
    grid = centres.expand(batch, *centres.shape[1:]).reshape(-1, *[1] * rank, rank)
    grid = grid + (offsets.flip(-1) if order == "xy" else offsets)
    dots = oracle.grid_sample(volume, grid, "bilinear", padding_mode, True, "pixel", order, 0.0)
    return dots.reshape(batch, math.prod(points), -1).mT.reshape(
        batch, *offsets.shape[:-1], *points
    )


def linear(image, places):
    """Samples `(C, *spatial)` at a tensor of pixel coordinates per axis, with zeros outside."""
    total = 0
    for corner in itertools.product((0, 1), repeat=len(places)):
        share, index = 1, []
        for x, side, size in zip(places, corner, image.shape[1:], strict=True):
            low = x.detach().floor()
            inside = (low + side >= 0) & (low + side < size)
            share = share * (x - low if side else 1 - (x - low)) * inside
            index.append((low + side).long().clamp(0, size - 1))
        total = total + image[(slice(None), *index)] * share
    return total


def deform_conv(input, offset, weight, bias, stride, padding, dilation, mask):
    """Tap by tap, in any rank. The steps have an entry per axis."""
    kernel, out = weight.shape[2:], offset.shape[2:]
    taps = list(itertools.product(*map(range, kernel)))
    offset = offset.unflatten(1, (-1, len(taps), len(kernel)))
    groups = offset.shape[1]
    mask = torch.ones_like(offset[:, :, :, 0]) if mask is None else mask.unflatten(1, (groups, -1))
    own = torch.meshgrid(*map(torch.arange, out), indexing="ij")

    def moved(entry, k):
        axes = zip(own, taps[k], stride, padding, dilation, strict=True)
        places = torch.stack([x * step - pad + tap * gap for x, tap, step, pad, gap in axes])
        parts = zip(input[entry].chunk(groups), offset[entry, :, k], mask[entry, :, k], strict=True)
        return torch.cat([linear(image, places + move) * scale for image, move, scale in parts])

    columns = [torch.stack([moved(n, k) for k in range(len(taps))], 1) for n in range(len(input))]
    columns, weight = torch.stack(columns).flatten(3).flatten(1, 2), weight.flatten(1)[..., None]
    result = torch.conv1d(columns, weight, bias, groups=columns.shape[1] // weight.shape[1])
    return result.unflatten(2, out)


def roi_align(input, boxes, bins, scale, ratio, aligned):
    """Box by box, in any rank."""
    results = []
    for index, corners in zip(boxes[:, 0], boxes[:, 1:] * scale - aligned / 2, strict=True):
        lines, inside, split = [], 1, []
        for first, last, count in zip(*corners.view(2, -1).flip(1), bins, strict=True):
            length = last - first if aligned else (last - first).clamp(min=1)
            samples = ratio if ratio > 0 else math.ceil(length.item() / count)
            steps = (torch.arange(count * samples).to(input) + 0.5) / (count * samples)
            lines.append(first + length * steps)
            split += count, samples
        places = list(torch.meshgrid(*lines, indexing="ij"))
        for axis, size in enumerate(input.shape[2:]):
            inside = inside * ((places[axis] >= -1) & (places[axis] <= size))
            places[axis] = places[axis].clamp(0, size - 1)
        values = (linear(input[int(index)], places) * inside).view(-1, *split)
        results.append(values.mean(tuple(range(2, values.dim(), 2))))
    return torch.stack(results)


def forward_warp(input, flow, weights, normalize, order):
    """The gradient of a backward warp by its image is the forward warp."""
    weights = torch.ones_like(input[:, :1]) if weights is None else weights
    batch = max(map(len, (input, flow, weights)))
    values = torch.cat([x.expand(batch, *x.shape[1:]) for x in (input * weights, weights)], 1)
    own = torch.stack(torch.meshgrid(*map(torch.arange, input.shape[2:]), indexing="ij"))
    places = (own + (flow.flip(1) if order == "xy" else flow)).expand(batch, *flow.shape[1:])
    image = torch.zeros_like(values, requires_grad=True)
    pulled = torch.stack(list(map(linear, image, places)))
    (sums,) = torch.autograd.grad(pulled, image, values, create_graph=True)
    return sums[:, :-1] / (sums[:, -1:] + 1e-7) if normalize else sums[:, :-1]


def cost_volume(queries, image, radii):
    """Shifted products. `radii` are in the order of the axes."""
    padded = torch.nn.functional.pad(image, [r for r in reversed(radii) for _ in range(2)])
    spans = [2 * r + 1 for r in radii]
    products = [
        (queries * padded[(..., *map(lambda i, n: slice(i, i + n), at, image.shape[2:]))]).sum(1)
        for at in itertools.product(*map(range, spans))
    ]
    return torch.stack(products, 1).unflatten(1, spans)
