"""What a kernel is asked to compute: the options of a call, and the layout of its tensors."""

from __future__ import annotations

import math
from collections.abc import Sequence
from enum import Enum
from functools import lru_cache
from typing import Any, Literal, NamedTuple

import torch

from torch_ext.call.modes import MODES

Padding = Literal["constant", "border", "reflection", "circular"]
Order = Literal["xy", "ij"]

FLOAT32_EXACT_PIXELS = 2**24
ALMOST_ZERO = 2.0**-100  # in place of a scale of 0, which would turn an infinity into NaN


class GridSampleMode(str, Enum):
    """How pixels are interpolated, in any rank. Plain strings work wherever a member does."""

    BILINEAR = "bilinear"
    NEAREST = "nearest"
    BICUBIC = "bicubic"

    def __str__(self) -> str:
        return self.value


class Spec(NamedTuple):
    """The checked options of one kernel. Tuples hold one entry per spatial axis of the image."""

    mode: str  # a key of `MODES`
    padding: tuple[Padding, ...]  # "zeros" is "constant" with a fill of 0
    align_corners: bool
    source: str  # a key of `SOURCES`
    order: Order
    fill: float  # an int for integer images, whose range a float does not hold
    derivative: tuple[int, ...]  # how often the weights are differentiated by the grid
    channels_last: bool  # the layout of the samples and images that kernels return

    @property
    def rank(self) -> int:
        return len(self.padding)

    @property
    def vanishes(self) -> bool:
        """Whether the weights have been differentiated to zero."""
        return max(self.derivative) > MODES[self.mode].degree

    @property
    def has_torchs_options(self) -> bool:
        """Whether torch's sampler, and so ONNX's, has this mode and these paddings."""
        padding, *others = set(self.padding)
        known = not others and padding != "circular" and (padding != "constant" or self.fill == 0)
        return known and self.mode in ("linear", "nearest", "cubic")

    def pixels_per_unit(self, size: int, axis: int) -> float:
        """How far a pixel coordinate moves when the grid's component grows by 1."""
        if self.source != "normalized":
            return 1.0
        span = extent(size, self.align_corners)
        return ALMOST_ZERO if span == 0 and self.padding[axis] == "border" else span / 2

    def component(self, axis: int) -> int:
        """The grid component that indexes `axis`. The map is its own inverse."""
        return self.rank - 1 - axis if self.order == "xy" else axis

    def differentiated(self, axis: int) -> Spec:
        """The same kernel with its weights differentiated once more along `axis`."""
        orders = tuple(order + (each == axis) for each, order in enumerate(self.derivative))
        return self.with_finite_fill()._replace(derivative=orders)

    def with_finite_fill(self) -> Spec:
        """Derivatives see a NaN or infinite fill as 0, so masking those samples masks them."""
        return self if math.isfinite(self.fill) else self.without_fill()

    def without_fill(self) -> Spec:
        """The part of the kernel that is linear in the image."""
        return self._replace(fill=0.0) if self.fill else self

    def encode(self) -> str:
        """The form in which an op takes a Spec. Saved programs hold it, so it never changes."""
        return (
            f"mode={self.mode} padding={','.join(self.padding)} "
            f"align_corners={int(self.align_corners)} source={self.source} order={self.order} "
            f"fill={self.fill} derivative={','.join(map(str, self.derivative))} "
            f"channels_last={int(self.channels_last)}"
        )


@lru_cache(maxsize=1024)
def decode(text: str) -> Spec:
    """The inverse of `Spec.encode`."""
    fields: dict[str, Any] = dict(field.split("=") for field in text.split())
    fill = fields["fill"]
    return Spec(**fields)._replace(
        padding=tuple(fields["padding"].split(",")),
        align_corners=fields["align_corners"] == "1",
        fill=int(fill) if fill.lstrip("-").isdigit() else float(fill),
        derivative=tuple(map(int, fields["derivative"].split(","))),
        channels_last=fields["channels_last"] == "1",
    )


class Operand(NamedTuple):
    """All that a plan may know of a tensor. Strides count elements."""

    shape: tuple[int, ...]
    strides: tuple[int, ...]
    dtype: torch.dtype
    device: torch.device

    @staticmethod
    def of(tensor: torch.Tensor) -> Operand:
        return Operand(*describe(tensor))


def describe(tensor: torch.Tensor) -> Any:
    """The fields of an `Operand` as a plain tuple, which is the quickest key for a cache."""
    return tensor.shape, tensor.stride(), tensor.dtype, tensor.device


def extent(size: Any, align_corners: bool) -> Any:
    """The length in pixels that normalized -1..1 spans, and that reflection mirrors."""
    return size - 1 if align_corners else size


def widened(dtype: torch.dtype) -> torch.dtype:
    """The type in which floats of `dtype` are computed and added: at least float32."""
    return torch.promote_types(dtype, torch.float32)


def coordinate_dtype(
    spec: Spec, image: torch.dtype, grid: torch.dtype, sizes: Sequence[int]
) -> torch.dtype:
    """The precision in which pixel coordinates are computed, for an image of spatial `sizes`.

    Nearest ignores the image's type, so that a label map and its image pick the same pixels.
    """
    wide_image = image == torch.float64 and not MODES[spec.mode].rounds
    long_axis = any(isinstance(size, int) and size > FLOAT32_EXACT_PIXELS for size in sizes)
    return torch.float64 if grid == torch.float64 or wide_image or long_axis else torch.float32
