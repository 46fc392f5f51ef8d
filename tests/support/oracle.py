"""Expected values, from torch's own sampler and never from ours.

Sampling is separable, so torch can also answer the calls that it refuses: sampling an identity
matrix along one axis gives that axis's weights, and the axes' weights multiply.
"""

import torch
import torch.nn.functional as F

TORCH_PADDINGS = ("zeros", "border", "reflection")


def to_pixels(grid, sizes, align_corners):
    """Normalized components in xy order to pixels."""
    lengths = grid.new_tensor(sizes[::-1])
    return (grid + 1) * (lengths - int(align_corners)) / 2 - (0 if align_corners else 0.5)


def flow_to_pixels(flow, order):
    axes = [torch.arange(length, dtype=flow.dtype) for length in flow.shape[2:]]
    identity = torch.stack(torch.meshgrid(*axes, indexing="ij"), -1)
    return flow.movedim(1, -1) + (identity.flip(-1) if order == "xy" else identity)


def affine_grid(theta, size, align_corners):
    if len(size) > 1:
        return F.affine_grid(theta, (len(theta), 1, *size), align_corners)
    zero = torch.zeros_like(theta[..., :1])
    row = torch.cat([theta[..., :1], zero, theta[..., 1:]], -1)
    return F.affine_grid(row.expand(-1, 2, 3), (len(theta), 1, 2, *size), align_corners)[
        :, 0, :, :1
    ]


def grid_sample(image, grid, mode, padding_mode, align_corners, coords, order, fill):
    rank = image.dim() - 2
    batch = len(grid) if len(image) == 1 else len(image)
    image, grid = image.expand(batch, *image.shape[1:]), grid.expand(batch, *grid.shape[1:])
    paddings = (padding_mode,) * rank if isinstance(padding_mode, str) else padding_mode
    if order == "ij":
        grid, paddings = grid.flip(-1), paddings[::-1]
    points, grid = grid.shape[1:-1], grid.flatten(1, -2)

    torch_has_it = rank == 2 or (rank == 3 and mode != "bicubic")
    if torch_has_it and coords == "normalized" and padding_mode in TORCH_PADDINGS:
        grid = grid.unflatten(1, (*[1] * (rank - 1), -1))
        samples = F.grid_sample(image, grid, mode, padding_mode, align_corners)
        return samples.reshape(*image.shape[:2], *points)

    if coords == "normalized":
        grid = to_pixels(grid, image.shape[2:], align_corners)
    samples = (image - fill).unsqueeze(2)  # (N, C, P, *spatial), losing its last axis each turn
    for x, padding in zip(grid.unbind(-1), paddings, strict=True):
        weights = _weights(x, samples.shape[-1], mode, padding, align_corners)
        spread = (batch, 1, weights.shape[1], *[1] * (samples.dim() - 4), weights.shape[2])
        samples = (samples * weights.view(spread)).sum(-1)
    return (samples + fill).unflatten(2, points)


def _weights(x, length, mode, padding, align_corners):
    """(N, P, length): each pixel's weight for the pixel coordinates x (N, P)."""
    pixels = torch.eye(length, dtype=x.dtype)
    if padding == "circular":
        pixels, x = pixels.repeat(1, 6), x.remainder(2 * length) + 2 * length
    align_corners = align_corners and padding == "reflection"
    width = pixels.shape[1]
    x = 2 * x / max(width - 1, 1) - 1 if align_corners else (2 * x + 1) / width - 1
    grid = torch.stack([x, torch.zeros_like(x)], -1)[:, None]
    image = pixels[None, :, None].expand(len(x), -1, -1, -1)
    padding = padding if padding in TORCH_PADDINGS else "zeros"
    return F.grid_sample(image, grid, mode, padding, align_corners)[:, :, 0].transpose(1, 2)
