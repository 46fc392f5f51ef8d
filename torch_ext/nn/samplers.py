"""`grid_sample` and `warp` as layers."""

from __future__ import annotations

import torch

from torch_ext.functional import grid_sample, warp
from torch_ext.nn.layer import Device, Fill, PaddingMode, SamplingLayer


class GridSample(SamplingLayer):
    """`torch_ext.grid_sample` with its options held in a layer.

    Maps `input` `(N, C, *spatial)` and `grid` `(N, *points, D)` to `(N, C, *points)`.
    It has no parameters; `device` and `dtype` are accepted so that it is built like any layer.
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
    """`torch_ext.warp` with its options held in a layer.

    Maps `input` `(N, C, *spatial)` and `flow` `(N, D, *spatial)`, in pixels, to `(N, C, *spatial)`.
    It has no parameters; `device` and `dtype` are accepted so that it is built like any layer.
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
