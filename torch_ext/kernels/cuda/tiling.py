"""The rule that shares the work among threads. It sees shapes and strides, and times nothing."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import torch

from torch_ext.call.modes import MODES
from torch_ext.call.sources import SOURCES
from torch_ext.call.spec import Operand, Spec, coordinate_dtype
from torch_ext.kernels.cuda.launch import THREADS, VECTOR_BYTES, has_vector_atomics

MANY_CHANNELS = 8  # from here, a pixel's float32 channels fill a 32-byte sector of memory
GATHER_WORDS = 32  # the registers that a thread spends on pixels in flight
SCATTER_WORDS = 24
MAX_UNROLL = 4
REPACK_MIN_SAMPLES = 2**18  # below this, one more launch costs more than it saves
SHORT_AXIS = 8
PAIRING_MIN_PROGRAMS = 2048  # half as many still fill a large card


class Tile(NamedTuple):
    """The channels and points that a program's threads cover with one instruction."""

    channels: int  # 1 where neighbouring threads take neighbouring points
    points: int
    vector: int  # the adjacent channels that one thread moves at once
    unroll: int  # how many tiles of channels are loaded before any is stored
    rows: int = 1  # the points, one below another, whose atomics a thread merges

    def layout(self, image: Operand) -> Operand:
        """The layout that the kernel needs `image` in: itself, or that of a repacked copy."""
        return _channels_last(image) if self.channels > 1 else image


def choose_tile(
    spec: Spec, image: Operand, grid: Operand, samples: Operand, *, atomics: torch.dtype | None
) -> Tile:
    """The tile for a kernel that indexes `image`, and scatters in the type `atomics` if at all."""
    channels, votes = image.shape[1], MODES[spec.mode].votes
    lanes, vector = 1, 1
    if channels >= MANY_CHANNELS and (image.strides[1] == 1 or _repack_pays(spec, image, samples)):
        vector = 1 if votes else _vector(image, atomics)
        lanes = int(min(1 << (channels // vector - 1).bit_length(), 8 if vector > 1 else 16))

    # Memory is slow to answer, so a thread asks for all that its registers can hold: from several
    # channels if they divide evenly, or else from two points.
    real = coordinate_dtype(spec, image.dtype, grid.dtype, image.shape[2:])
    words = tap_count(spec) * vector * (2 if torch.float64 in (real, image.dtype) else 1)
    rows = 1
    if atomics is not None and real == torch.float32 and 2 * words <= GATHER_WORDS:
        rows = 2 if _pairing_pays(spec, samples, THREADS // lanes) else 1
    room = min(MAX_UNROLL, (GATHER_WORDS if atomics is None else SCATTER_WORDS) // (words * rows))
    room = 1 if votes else room  # a vote keeps all its taps, and compares them in pairs
    tiles = -(-channels // (lanes * vector))
    unroll = max(n for n in range(1, max(room, 1) + 1) if tiles % n == 0) if vector == 1 else 1
    points = THREADS // lanes * (2 if unroll == 1 and room > 2 and atomics is None else 1)
    return Tile(lanes * vector, points, vector, unroll, rows)


def _pairing_pays(spec: Spec, samples: Operand, tile_points: int) -> bool:
    """In a smooth warp, a point's lower taps are mostly the upper taps of the point below it."""
    batch, _, *points = samples.shape
    if len(MODES[spec.mode].taps) != 2 or spec.rank == 1 or not _is_picture(points, spec.rank):
        return False
    return batch * math.prod(points) >= PAIRING_MIN_PROGRAMS * tile_points


def _channels_last(operand: Operand) -> Operand:
    """`operand` if its channels are adjacent, or else a dense one of its shape where they are."""
    if operand.strides[1] == 1:
        return operand
    _, channels, *sizes = operand.shape
    steps = [channels * math.prod(sizes[axis:]) for axis in range(len(sizes) + 1)]
    return operand._replace(strides=(steps[0], 1, *steps[1:]))


def holds_vectors(operand: Operand, vector: int) -> bool:
    """Whether each pixel's channels split into vectors at multiples of `vector` elements."""
    shape, strides = operand.shape, operand.strides
    steps = [strides[axis] for axis, size in enumerate(shape) if axis != 1 and size > 1]
    return strides[1] == 1 and all(each % vector == 0 for each in (shape[1], *steps))


def _vector(image: Operand, atomics: torch.dtype | None) -> int:
    if atomics is None:
        vector = VECTOR_BYTES // max(image.dtype.itemsize, 2)
    elif atomics == torch.float32 and has_vector_atomics(image.device):
        vector = VECTOR_BYTES // atomics.itemsize
    else:  # adjacent threads must add to adjacent channels, or each would touch its own sector
        vector = 1
    return vector if holds_vectors(_channels_last(image), vector) else 1


def _repack_pays(spec: Spec, image: Operand, samples: Operand) -> bool:
    """Whether to copy to channels-last, so that a scattered point's channels share sectors."""
    if not SOURCES[spec.source].any_points or math.prod(samples.shape) < REPACK_MIN_SAMPLES:
        return False
    points_per_pixel = math.prod(samples.shape) / math.prod(image.shape)
    if _is_picture(samples.shape[2:], spec.rank):
        return points_per_pixel >= 8
    # The copy moves a quarter of a sector per element. In place, a row of two taps moves a sector.
    return points_per_pixel * tap_count(spec) >= 0.5


def _is_picture(points: Sequence[int], rank: int) -> bool:
    """Whether the points have the shape of an image, whose neighbours tend to stay neighbours."""
    return len(points) == rank and all(each >= SHORT_AXIS for each in points[-2:])


def tap_count(spec: Spec) -> int:
    return len(MODES[spec.mode].taps) ** spec.rank
