"""Random geometric augmentation, in one resampling."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import torch
from torch import Tensor

from torch_ext.call.arguments import check_tensors, same_shape, show
from torch_ext.call.conversions import as_fill
from torch_ext.call.options import check_count, check_options
from torch_ext.call.spec import widened
from torch_ext.functional import grid_sample, resample
from torch_ext.nn.checks import check_lengths
from torch_ext.nn.control_points import upsampled
from torch_ext.nn.layer import Fill, PaddingMode
from torch_ext.nn.random_geometry import Draw, Ranges, check_ranges, draw

PerAxis = float | Sequence[float]
Sampler = Callable[..., Tensor]  # of a tensor, `mode=` and `fill=`


class RandomWarp(torch.nn.Module):
    """Augments images: turns, zooms, shifts, flips and deforms them at random, with their labels.

    It takes `(N, C, *spatial)` or, in a `Dataset`, `(C, *spatial)`, and samples each tensor once
    for all of the draws together. An item that is not drawn, and every item in eval mode, is only
    cropped or padded about its centre, by whole pixels; with no `size` it is returned as it is. A
    drawn item turns about that crop's centre. Whatever is given per axis is in the order of the
    axes, `padding_mode` too.

    The layer has no state. It draws from torch's generator for the CPU, wherever the image is, so
    it repeats under a seed and a `DataLoader`'s workers draw apart.

    Args:
        size: the result's spatial lengths. By default they are the input's.
        rank: 2 or 3 spatial axes. By default it is the length of `size`, or else 2.
        rotate: a turn of up to so many degrees either way. In 3-D it is about each axis, with one
            limit for all or one per axis.
        scale: a zoom in the range `(least, most)`, the same on all axes. Above 1 it enlarges.
        shift: a move of up to so many of the input's pixels either way, or one limit per axis.
        flip: the spatial axes, counted from 0, that are each mirrored with probability one half.
        elastic: the standard deviation, in pixels, of a B-spline displacement's control points, or
            one per axis.
        control_size: the number of those points along each axis.
        spacing: the voxel's size along each axis, so that a turn is rigid in millimetres.
        p: the probability that an item is drawn.
        mode: how the image is sampled: "bilinear", "nearest", "bicubic", "label", or "bspline",
            which takes the image as `spline_coefficients`. Labels always take "label".
        padding_mode: what lies outside the image and the labels: "zeros", "border", "reflection",
            "circular" or "constant", or a tuple with one per axis.
        fill: the image's value outside under "constant": one number, or one per channel. The
            labels' fill is 0.

    Example:
        >>> import torch, torch_ext
        >>> augment = torch_ext.nn.RandomWarp((2, 2), rotate=15, scale=(0.8, 1.25), flip=[1])
        >>> image, labels = torch.arange(16.0).view(1, 4, 4), torch.randint(3, (1, 4, 4))
        >>> patch, patch_labels = augment(image, labels)
        >>> patch.shape, patch_labels.dtype
        (torch.Size([1, 2, 2]), torch.int64)
        >>> augment.eval()(image)  # the centre
        tensor([[[ 5.,  6.],
                 [ 9., 10.]]])
    """

    def __init__(
        self,
        size: Sequence[int] | None = None,
        *,
        rank: int | None = None,
        rotate: PerAxis = 0.0,
        scale: Sequence[float] = (1.0, 1.0),
        shift: PerAxis = 0.0,
        flip: Sequence[int] = (),
        elastic: PerAxis = 0.0,
        control_size: int | Sequence[int] = 7,
        spacing: Sequence[float] | None = None,
        p: float = 1.0,
        mode: str = "bilinear",
        padding_mode: PaddingMode = "zeros",
        fill: Fill = 0.0,
    ) -> None:
        super().__init__()
        self.size = None if size is None else check_lengths("size", size, rank)
        if rank is None:
            rank = len(self.size) if self.size else 2
        self.rank = check_count("rank, or the length of size,", rank, 2, 3)
        given: Any = rotate, scale, shift, flip, elastic, control_size, spacing, p
        self._ranges = check_ranges(self.rank, Ranges(*given))
        options = check_options(mode, padding_mode, True, "pixel", "ij", as_fill(fill))
        self.mode, self.padding_mode, self.fill = options.mode, options.padding_mode, options.fill
        if len(self.padding_mode) not in (1, self.rank):
            raise ValueError(f"padding_mode must be one name, or {self.rank}, got {padding_mode}")

    def forward(
        self,
        image: Tensor,
        labels: Tensor | None = None,
        *,
        generator: torch.Generator | None = None,
    ) -> Any:
        """Warps an image and, by the same draw, its labels.

        Args:
            image: `(N, C, *spatial)` or `(C, *spatial)`.
            labels: a map of the image's shape, with any C.
            generator: one to draw from, in place of torch's own for the CPU.

        Returns:
            The image, or `(image, labels)`.
        """
        self._check(image, labels, generator)
        batched = image.ndim == self.rank + 2
        tensors = [x if batched else x[None] for x in (image, labels) if x is not None]
        if self.training and len(tensors[0]):
            results = self._drawn(tensors, draw(self._ranges, len(tensors[0]), generator))
        else:
            results = self._cropped(tensors)
        results = [each if batched else each[0] for each in results]
        return results[0] if labels is None else tuple(results)

    def extra_repr(self) -> str:
        options = {"size": self.size, **self._ranges._asdict(), "mode": self.mode}
        options |= {"padding_mode": self.padding_mode, "fill": self.fill}
        return ", ".join(f"{name}={value!r}" for name, value in options.items())

    def _drawn(self, tensors: list[Tensor], drawn: Draw) -> list[Tensor]:
        chosen = drawn.chosen
        if not any(chosen):
            return self._cropped(tensors)
        sample = self._sampler(tensors[0], drawn)
        if all(chosen):
            return self._each(sample, tensors, self.mode, "label")
        warped = self._each(sample, [_items(x, chosen, True) for x in tensors], self.mode, "label")
        cropped = self._cropped([_items(x, chosen, False) for x in tensors])
        parts = [[iter(x.split(1)) for x in pair] for pair in zip(cropped, warped, strict=True)]
        return [_joined([next(pair[each]) for each in chosen]) for pair in parts]

    def _sampler(self, image: Tensor, drawn: Draw) -> Sampler:
        """For the items that are chosen."""
        size, like = self.size or image.shape[2:], (image.device, widened(image.dtype))
        linear = drawn.linear[drawn.chosen]
        # About the centre of the crop, so that a flip alone moves whole pixels.
        inner = (linear.new_tensor(size) - 1) / 2
        outer = inner + ((linear.new_tensor(image.shape[2:]) - linear.new_tensor(size)) / 2).floor()
        start = outer + drawn.shift[drawn.chosen] - linear @ inner
        if drawn.displacement is None:
            return self._under(torch.cat([linear, start[..., None]], 2).to(*like), size)

        # A B-spline reproduces a linear function, so the matrix goes into the control points.
        controls = drawn.displacement[drawn.chosen].flatten(2)
        steps = [
            torch.linspace(0, length - 1, count, dtype=linear.dtype, device="cpu")
            for length, count in zip(size, self._ranges.control_size, strict=True)
        ]
        controls = controls + linear @ torch.cartesian_prod(*steps).T + start[..., None]
        controls = controls.unflatten(2, self._ranges.control_size).to(*like)
        grid = upsampled(controls, size, "bspline").movedim(1, -1)
        options: Any = {"padding_mode": self.padding_mode, "coords": "pixel", "order": "ij"}
        return partial(grid_sample, grid=grid, align_corners=True, **options)

    def _cropped(self, tensors: list[Tensor]) -> list[Tensor]:
        if self.size is None:
            return tensors
        image = tensors[0]
        identity = torch.eye(self.rank, device=image.device, dtype=torch.float32)
        pairs = zip(image.shape[2:], self.size, strict=True)
        starts = torch.stack([(identity.new_full((1,), n - m) / 2).floor() for n, m in pairs])
        sample = self._under(torch.cat([identity, starts], 1), self.size)
        return self._each(sample, tensors, "nearest", "nearest")

    def _under(self, matrix: Tensor, size: Sequence[int]) -> Sampler:
        return partial(
            resample, matrix=matrix, size=size, padding_mode=self.padding_mode, order="ij"
        )

    def _each(self, sample: Sampler, tensors: list[Tensor], *modes: str) -> list[Tensor]:
        calls = zip(tensors, modes, (self.fill, 0), strict=False)
        # Autocast would widen a half, and the type would then depend on the draw.
        return [sample(x, mode=mode, fill=fill).to(x.dtype) for x, mode, fill in calls]

    def _check(self, image: Tensor, labels: Tensor | None, generator: Any) -> None:
        check_tensors(image=image)
        if image.ndim - self.rank not in (1, 2):
            raise ValueError(
                f"image must be (N, C, *spatial) or (C, *spatial) with rank={self.rank} spatial "
                f"axes, got {show(image.shape)}"
            )
        if not (generator is None or isinstance(generator, torch.Generator)):
            raise TypeError(f"generator must be a torch.Generator, got {type(generator).__name__}")
        if labels is None:
            return
        check_tensors(labels=labels)
        channel = image.ndim - self.rank - 1
        own, wanted = (x.shape[:channel] + x.shape[channel + 1 :] for x in (labels, image))
        if not same_shape(own, wanted) or labels.device != image.device:
            raise ValueError(
                f"labels must be {show((*wanted[:channel], 'C', *wanted[channel:]))} on "
                f"{image.device} like the image, got {show(labels.shape)} on {labels.device}"
            )


def _items(tensor: Tensor, chosen: Sequence[bool], wanted: bool) -> Tensor:
    """By `cat`, since torch cannot index wide unsigned types."""
    return _joined([x for x, each in zip(tensor.split(1), chosen, strict=True) if each == wanted])


def _joined(items: list[Tensor]) -> Tensor:
    with torch.autocast("cpu", enabled=False):  # under which `cat` refuses the other half type
        return torch.cat(items)
