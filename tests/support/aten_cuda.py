"""What ATen's CUDA sampler gives at one point, worked out from `GridSampler.cuh` and `.cu`.

It is in scalars, so that NaN, infinities and overflow go the way that they do there.
"""

import itertools
import math

import numpy as np
import torch

OUTSIDE = -100.0
A = -0.75


def at_point(image, point, upstream, mode, padding, align_corners):
    """The sample `(C,)` of an image `(C, *sizes)`, and the gradients for the image and point."""
    options = mode, padding, align_corners
    axes = list(zip(point.flip(0).numpy(), image.shape[1:], strict=True))
    image, upstream = image.double(), upstream.double()
    sample, pushed, slopes = torch.zeros_like(upstream), torch.zeros_like(image), [0.0] * len(axes)
    for backward in (False, True):
        with np.errstate(all="ignore"):
            along = [_taps(*axis, *options, backward) for axis in axes]
        for taps in itertools.product(*along):
            places, weights, rates = zip(*taps, strict=True)
            inside = all(0 <= at < size for at, size in zip(places, image.shape[1:], strict=True))
            if not inside and mode != "bicubic":  # which multiplies a 0 by the weight
                continue
            pixel = image[(..., *places)] if inside else torch.zeros_like(upstream)
            if not backward:
                sample += pixel * math.prod(weights)
                continue
            if inside:
                pushed[(..., *places)] += upstream * math.prod(weights)
            for axis, rate in enumerate(rates):
                others = math.prod(weights[:axis] + weights[axis + 1 :])
                slopes[axis] += (pixel @ upstream).item() * rate * others
    return sample, pushed, torch.tensor(slopes[::-1], dtype=torch.float64)


def _taps(coordinate, size, mode, padding, align_corners, backward):
    """Each is a pixel, its weight, and that weight's derivative by the coordinate."""
    real = type(coordinate)
    shifted = coordinate + real(1)
    if align_corners:
        x, gain = float(shifted / real(2) * real(size - 1)), (size - 1) / 2
    else:
        x, gain = float((shifted * real(size) - real(1)) / real(2)), size / 2
    if mode == "bicubic":
        cell = float(np.floor(x))
        places = (_fold(cell + k, size, padding, align_corners, False)[0] for k in (-1, 0, 1, 2))
        cubics = (_cubic(x - cell - k) for k in (-1, 0, 1, 2))
        return [(int(at), w, rate * gain) for at, (w, rate) in zip(places, cubics, strict=True)]
    x, direction = _fold(x, size, padding, align_corners, backward)
    if mode == "nearest":
        return [(round(x), 1.0, 0.0)]
    cell, gain = math.floor(x), gain * direction
    return [(cell, cell + 1 - x, -gain), (cell + 1, x - cell, gain)]


def _fold(x, size, padding, align_corners, backward):
    """The padded coordinate, and its derivative."""
    direction = 1
    if padding == "reflection":
        low, span = (0, size - 1) if align_corners else (-0.5, size)
        if span == 0:
            x = 0.0
        else:
            flips, extra = np.divmod(abs(x - low), span)
            direction = (-1 if x < low else 1) * (-1 if flips % 2 else 1)
            x = float(low + (span - extra if flips % 2 else extra))
    if padding != "zeros":
        if not backward:
            x = float(np.fmin(size - 1, np.fmax(x, 0)))  # CUDA's max and min drop a NaN
        elif x <= 0 or x >= size - 1:
            x, direction = min(max(x, 0), size - 1), 0
    return x if abs(x) < 2**31 else OUTSIDE, direction


def _cubic(offset):
    """Keys' kernel, and its derivative."""
    t, sign = abs(offset), math.copysign(1, offset)
    if t <= 1:
        return ((A + 2) * t - (A + 3)) * t * t + 1, sign * (3 * (A + 2) * t - 2 * (A + 3)) * t
    return A * (((t - 5) * t + 8) * t - 4), sign * A * ((3 * t - 10) * t + 8)
