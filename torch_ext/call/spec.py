"""What a kernel is asked to compute: the options of a call, and the layout of its tensors."""

from __future__ import annotations

import math
import operator
from collections.abc import Sequence
from enum import Enum
from functools import lru_cache
from typing import Any, Literal, NamedTuple, get_args

import torch

from torch_ext.call.modes import MODES
from torch_ext.call.sources import SOURCES

Padding = Literal["constant", "border", "reflection", "circular"]
Order = Literal["xy", "ij"]

# What torch's sampler has, in the order of its numbers for them.
TORCH_MODES = ("linear", "nearest", "cubic")
TORCH_PADDINGS: tuple[Padding, ...] = ("constant", "border", "reflection")

HALVES = (torch.float16, torch.bfloat16)
MAX_RANK = 3
MAX_SUPERSAMPLES = 2**14  # per output pixel
FLOAT32_EXACT_PIXELS = 2**24
ALMOST_ZERO = 2.0**-100  # in place of a scale of 0, which would turn an infinity into NaN
_SWITCHES = ("align_corners", "channels_last", "like_torch")


class GridSampleMode(str, Enum):
    """The values of `mode`: how pixels are interpolated. Plain strings work wherever a member does.

    Each works in 1-D, 2-D and 3-D.

    - `BILINEAR` blends the two nearest pixels along each axis.
    - `NEAREST` copies the nearest pixel.
    - `BICUBIC` is torch's cubic convolution, over four pixels along each axis.
    - `BSPLINE` is the cubic B-spline, whose input comes from `spline_coefficients`.
    - `LABEL` picks the label with the largest sum of linear weights, for label maps.

    Example:
        >>> import torch, torch_ext
        >>> labels, flow = torch.tensor([[[3, 3, 7]]]), torch.full((1, 1, 3), 0.75)
        >>> torch_ext.warp(labels, flow, torch_ext.GridSampleMode.LABEL, "border")
        tensor([[[3, 7, 7]]])
    """

    BILINEAR = "bilinear"
    NEAREST = "nearest"
    BICUBIC = "bicubic"
    BSPLINE = "bspline"
    LABEL = "label"

    def __str__(self) -> str:
        return self.value


class Spec(NamedTuple):
    """The checked options of one kernel. Tuples hold one entry per spatial axis of the image."""

    mode: str  # a key of `MODES`
    padding: tuple[Padding, ...]  # "zeros" is "constant" with a fill of 0
    align_corners: bool
    source: str  # a key of `SOURCES`
    order: Order
    fill: Any  # a float, or an int for integer images; or a tuple with one per channel
    derivative: tuple[int, ...]  # how often the weights are differentiated by the grid
    channels_last: bool  # the layout of the samples and images that kernels return
    like_torch: bool = False  # for `patch()`: a NaN coordinate gives what it gives in torch
    supersample: tuple[int, ...] = ()  # for a matrix: the samples per output along each axis

    @property
    def rank(self) -> int:
        return len(self.padding)

    @property
    def fills(self) -> tuple[Any, ...]:
        """One fill for all channels, or one for each."""
        return self.fill if isinstance(self.fill, tuple) else (self.fill,)

    @property
    def has_finite_fill(self) -> bool:
        return all(map(math.isfinite, self.fills))

    @property
    def samples_per_axis(self) -> tuple[int, ...]:
        return self.supersample or (1,) * self.rank

    @property
    def is_compound(self) -> bool:
        """Whether only pull has a kernel for this. Its derivatives come from simpler calls."""
        return bool(self.supersample) or isinstance(self.fill, tuple)

    @property
    def vanishes(self) -> bool:
        """Whether the weights have been differentiated to zero."""
        return max(self.derivative) > MODES[self.mode].degree

    @property
    def has_torchs_options(self) -> bool:
        """Whether torch's sampler, and so ONNX's, has this mode and these paddings."""
        padding, *others = set(self.padding)
        known = (
            not others and padding in TORCH_PADDINGS and (padding != "constant" or not self.fill)
        )
        return known and len(self.fills) == 1 and self.mode in TORCH_MODES

    def pixels_per_unit(self, size: int, axis: int) -> float:
        """How far a pixel coordinate moves when the grid's component grows by 1."""
        if self.source != "normalized":
            return 1.0
        span = extent(size, self.align_corners)
        return ALMOST_ZERO if span == 0 and self.padding[axis] == "border" else span / 2

    def fine_points(self, points: Sequence[Any]) -> Sequence[Any]:
        """The lengths of the lattice that holds every supersample of these points."""
        return tuple(n * k for n, k in zip(points, self.supersample, strict=False)) or points

    def split_points(self, points: Sequence[Any]) -> list[Any]:
        """That lattice's shape with each axis split in two: the points, and the samples of one."""
        return [length for pair in zip(points, self.supersample, strict=True) for length in pair]

    def component(self, axis: int) -> int:
        """The grid component that indexes `axis`. The map is its own inverse."""
        return self.rank - 1 - axis if self.order == "xy" else axis

    def differentiated(self, axis: int) -> Spec:
        """The same kernel with its weights differentiated once more along `axis`."""
        orders = tuple(order + (each == axis) for each, order in enumerate(self.derivative))
        return self.with_finite_fill()._replace(derivative=orders)

    def with_finite_fill(self) -> Spec:
        """Derivatives see a NaN or infinite fill as 0, so masking those samples masks them."""
        if isinstance(self.fill, tuple):
            return self._replace(fill=tuple(x if math.isfinite(x) else 0.0 for x in self.fill))
        return self if math.isfinite(self.fill) else self.without_fill()

    def without_fill(self) -> Spec:
        """The part of the kernel that is linear in the image."""
        return self._replace(fill=0.0) if self.fill else self

    def encode(self) -> str:
        """The form in which an op takes a Spec. Saved programs hold it, so it only grows."""
        text = (
            f"mode={self.mode} padding={_joined(self.padding)} "
            f"align_corners={int(self.align_corners)} source={self.source} order={self.order} "
            f"fill={_joined(self.fills)} derivative={_joined(self.derivative)} "
            f"channels_last={int(self.channels_last)}"
        )
        text += " like_torch=1" if self.like_torch else ""
        return f"{text} supersample={_joined(self.supersample)}" if self.supersample else text


def pixel_spec(mode: str, rank: int) -> Spec:
    """For coordinates in pixels and in the order of the axes, with zeros outside."""
    paddings: Any = ("constant",) * rank
    return Spec(mode, paddings, False, "pixel", "ij", 0.0, (0,) * rank, channels_last=False)


def _joined(values: Sequence[Any]) -> str:
    return ",".join(map(str, values))


@lru_cache(maxsize=1024)
def decode(text: str) -> Spec:
    """The inverse of `Spec.encode`."""
    try:
        fields: dict[str, Any] = dict(field.split("=") for field in text.split())
        fields |= {name: {"0": False, "1": True}[fields.get(name, "0")] for name in _SWITCHES}
        fills = [
            int(each) if each.lstrip("-").isdigit() else canonical(float(each))
            for each in fields["fill"].split(",")
        ]
        if "supersample" in fields:
            fields["supersample"] = tuple(map(int, fields["supersample"].split(",")))
        spec = Spec(**fields)._replace(
            padding=tuple(fields["padding"].split(",")),
            fill=tuple(fills) if len(fills) > 1 else fills[0],
            derivative=tuple(map(int, fields["derivative"].split(","))),
        )
    except (KeyError, TypeError, ValueError):
        spec = None
    if spec is None or not _is_valid(spec):
        raise ValueError(
            f"spec must be the text that gridwarp wrote for a kernel, got {text!r}. "
            "If a later gridwarp saved this program, upgrade."
        )
    return spec


def _is_valid(spec: Spec) -> bool:
    return (
        spec.mode in MODES
        and spec.source in SOURCES
        and spec.order in get_args(Order)
        and set(spec.padding) <= set(get_args(Padding))
        and spec.rank == len(spec.derivative) <= MAX_RANK
        and min(spec.derivative) >= 0
        and all(isinstance(fill, float) or -(2**63) <= fill < 2**64 for fill in spec.fills)
        and (not spec.supersample or SOURCES[spec.source].name == "matrix")
        and len(spec.samples_per_axis) == spec.rank
        and min(spec.samples_per_axis) >= 1
        and math.prod(spec.supersample) <= MAX_SUPERSAMPLES
    )


def canonical(fill: float) -> float:
    """One zero and one NaN: as keys of a cache, the two zeros are equal, and no two NaNs are."""
    return math.nan if math.isnan(fill) else fill + 0.0


class Operand(NamedTuple):
    """All that a plan may know of a tensor. Strides count elements."""

    shape: tuple[int, ...]
    strides: tuple[int, ...]
    dtype: torch.dtype
    device: torch.device

    @staticmethod
    def of(tensor: torch.Tensor) -> Operand:
        return Operand(*describe(tensor))

    @property
    def span(self) -> int:
        """How many elements lie from the first to the last, both included."""
        if 0 in self.shape:
            return 0
        return 1 + sum(map(operator.mul, self.shape, self.strides)) - sum(self.strides)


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

    Nearest and labels ignore the image's type, so that a map picks the same pixels in any type.
    """
    mode = MODES[spec.mode]
    wide_image = image == torch.float64 and not (mode.rounds or mode.votes)
    long_axis = any(isinstance(size, int) and size > FLOAT32_EXACT_PIXELS for size in sizes)
    return torch.float64 if grid == torch.float64 or wide_image or long_axis else torch.float32
