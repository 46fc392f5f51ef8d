"""`grid_sample` and `warp` as layers."""

from __future__ import annotations

import torch

from torch_ext.functional import grid_sample, warp
from torch_ext.nn.layer import Device, Fill, PaddingMode, SamplingLayer


class GridSample(SamplingLayer):
    """Samples an image at the coordinates in a grid. It is `torch_ext.grid_sample` as a layer.

    It maps `input` `(N, C, *spatial)` and `grid` `(N, *points, D)` to `(N, C, *points)`.

    Args:
        mode: "bilinear", "nearest", "bicubic", "bspline" (which reads `spline_coefficients`) or
            "label" (for label maps). Each works in 1-D, 2-D and 3-D.
        padding_mode: what lies outside: "zeros", "border", "reflection", "circular" or "constant".
            A tuple gives one per component of the coordinates.
        align_corners: whether -1 and 1 are the centres of the outer pixels, not their outer edges.
            Reflection mirrors about the same places. None means False.
        coords: "normalized" for -1 to 1, or "pixel", in which integers are pixel centres.
        order: "xy" if a coordinate's first component is along the last axis, as in torch; "ij" if
            it is along the first spatial axis.
        fill: the value outside under "constant", and what a NaN coordinate gives: one number, or
            one per channel.
        device, dtype: unused, since the layer has no parameters. They are accepted so that it is
            built like any other layer.

    Example:
        >>> import torch, torch_ext
        >>> sample = torch_ext.nn.GridSample(padding_mode="border", coords="pixel")
        >>> sample(torch.tensor([[[10.0, 20.0]]]), torch.tensor([[[0.5], [9.0]]]))
        tensor([[[15., 20.]]])
    """

    def __init__(
        self,
        mode: str = "bilinear",
        padding_mode: PaddingMode = "zeros",
        align_corners: bool | None = None,
        *,
        coords: str = "normalized",
        order: str = "xy",
        fill: Fill = 0.0,
        device: Device = None,
        dtype: torch.dtype | None = None,
    ) -> None:
        super().__init__(
            mode=mode,
            padding_mode=padding_mode,
            align_corners=align_corners,
            coords=coords,
            order=order,
            fill=fill,
        )

    def forward(self, input: torch.Tensor, grid: torch.Tensor) -> torch.Tensor:
        """Sample `input` `(N, C, *spatial)` at `grid` `(N, *points, D)`: `(N, C, *points)`."""
        return grid_sample(input, grid, **self._options())


class Warp(SamplingLayer):
    """Warps an image by an optical flow. It is `torch_ext.warp` as a layer.

    It maps `input` `(N, C, *spatial)` and `flow` `(N, D, *spatial)`, in pixels, to
    `(N, C, *spatial)`: `out[p] = input[p + flow[p]]`.

    Args:
        mode: "bilinear", "nearest", "bicubic", "bspline" (which reads `spline_coefficients`) or
            "label" (for label maps). Each works in 1-D, 2-D and 3-D.
        padding_mode: what lies outside: "zeros", "border", "reflection", "circular" or "constant".
            A tuple gives one per component of the coordinates. Reflection mirrors about the outer
            pixels' centres.
        order: "xy" if the flow's first channel moves along the last axis; "ij" if it moves along
            the first spatial axis, as in MONAI.
        fill: the value outside under "constant", and what a NaN coordinate gives: one number, or
            one per channel.
        device, dtype: unused, since the layer has no parameters. They are accepted so that it is
            built like any other layer.

    Example:
        >>> import torch, torch_ext
        >>> warp = torch_ext.nn.Warp(padding_mode="circular")
        >>> warp(torch.tensor([[[10.0, 20.0, 30.0]]]), torch.ones(1, 1, 3))
        tensor([[[20., 30., 10.]]])
    """

    def __init__(
        self,
        mode: str = "bilinear",
        padding_mode: PaddingMode = "zeros",
        *,
        order: str = "xy",
        fill: Fill = 0.0,
        device: Device = None,
        dtype: torch.dtype | None = None,
    ) -> None:
        super().__init__(mode=mode, padding_mode=padding_mode, order=order, fill=fill)

    def forward(self, input: torch.Tensor, flow: torch.Tensor) -> torch.Tensor:
        """`input[p + flow[p]]` for `input` `(N, C, *spatial)` and `flow` `(N, D, *spatial)`."""
        return warp(input, flow, **self._options())
