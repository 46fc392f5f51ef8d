"""A dense grid of learnable features, for neural fields."""

from __future__ import annotations

from collections.abc import Sequence

import torch

from torch_ext.call.arguments import check_tensors
from torch_ext.call.options import as_tuple, check_count
from torch_ext.call.shapes import known
from torch_ext.functional import grid_sample
from torch_ext.nn.checks import check_lengths
from torch_ext.nn.layer import Device, Fill, PaddingMode, SamplingLayer

INITIAL_STD = 0.01  # not 0, where the norm in an eikonal loss has no gradient


class FeatureGrid(SamplingLayer):
    """A dense grid of learnable features for a neural field.

    It maps points `(..., D)` to features `(..., channels)`. All points share the one grid, and any
    leading axes are a batch. The result can be differentiated by the points any number of times, as
    an eikonal loss needs.

    Args:
        channels: the number of features in a cell.
        size: the number of cells along each of the D = 1, 2 or 3 axes.
        mode: "bilinear", "nearest", "bicubic" or "bspline".
        padding_mode: what lies outside: "zeros", "border", "reflection", "circular" or "constant".
            A tuple gives one per component of the coordinates. Under the default "zeros", features
            fade in the outer half cell; "border" or `align_corners=True` avoids that.
        align_corners: whether -1 and 1 are the centres of the outer cells, not their outer edges.
            None means False.
        coords: "normalized" for points from -1 to 1, or "pixel", in which integers are cell
            centres.
        order: "xy" if a point's first component is along the last axis of `size`, "ij" if along the
            first.
        fill: the value outside under "constant", and what a NaN coordinate gives: one number, or
            one per channel.
        device, dtype: those of `weight`.

    Attributes:
        weight: the parameter, `(*size, channels)`, so that a cell's features are adjacent in
            memory. It starts normal, with a standard deviation of 0.01.

    Example:
        >>> import torch, torch_ext
        >>> grid = torch_ext.nn.FeatureGrid(4, (8, 8, 8), align_corners=True)
        >>> grid(torch.rand(100, 3) * 2 - 1).shape
        torch.Size([100, 4])
        >>> torch.equal(grid(torch.tensor([1.0, -1.0, -1.0])), grid.weight[0, 0, 7])
        True
    """

    def __init__(
        self,
        channels: int,
        size: Sequence[int],
        *,
        mode: str = "bilinear",
        padding_mode: PaddingMode = "zeros",
        align_corners: bool | None = None,
        coords: str = "normalized",
        order: str = "xy",
        fill: Fill = 0.0,
        device: Device = None,
        dtype: torch.dtype | None = None,
    ) -> None:
        self.channels = check_count("channels", channels)
        self.size = check_lengths("size", size)
        super().__init__(
            rank=len(self.size),
            mode=mode,
            padding_mode=padding_mode,
            align_corners=align_corners,
            coords=coords,
            order=order,
            fill=fill,
        )
        if self.mode == "label":
            raise ValueError('mode="label" gives the features no gradient; use "nearest"')
        if len(as_tuple(self.fill)) not in (1, self.channels):
            raise ValueError(
                f"fill must be one number, or one for each of the {channels} channels, got {fill}"
            )
        self.weight = torch.nn.Parameter(
            torch.empty(*self.size, self.channels, device=device, dtype=dtype)
        )
        self.reset_parameters()

    def reset_parameters(self) -> None:
        """Draw `weight` from a normal distribution with a standard deviation of 0.01."""
        torch.nn.init.normal_(self.weight, std=INITIAL_STD)

    def forward(self, points: torch.Tensor) -> torch.Tensor:
        """The features `(..., channels)` at `points` `(..., D)`."""
        check_tensors(points=points)
        rank = len(self.size)
        if points.ndim == 0 or known(points.shape[-1] != rank):
            raise ValueError(
                f"points must be (..., {rank}) for a grid of size {self.size}, "
                f"got {tuple(points.shape)}"
            )
        # Not movedim(-1, ...), which the TorchScript ONNX exporter translates wrongly.
        image = self.weight.permute(rank, *range(rank)).unsqueeze(0)
        samples = grid_sample(image, points.reshape(1, -1, rank), **self._options())
        return samples.transpose(1, 2).reshape(*points.shape[:-1], self.channels)

    def extra_repr(self) -> str:
        return f"channels={self.channels}, size={self.size}, {super().extra_repr()}"
