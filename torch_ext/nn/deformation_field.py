"""A learnable smooth deformation, for image registration."""

from __future__ import annotations

from collections.abc import Sequence

import torch

from torch_ext.call.options import check_count
from torch_ext.call.spec import widened
from torch_ext.flow import integrate, jacobian_determinant
from torch_ext.functional import warp
from torch_ext.nn.checks import check_image, check_lengths
from torch_ext.nn.control_points import upsampled
from torch_ext.nn.layer import Device, Fill, PaddingMode, SamplingLayer
from torch_ext.nn.saved_options import BASES, MAX_STEPS


class DeformationField(SamplingLayer):
    """One learnable deformation for all images of a batch, as in pairwise registration.

    It warps `(N, C, *spatial)`, of any size, and starts as the identity. The field is interpolated
    between control points, the outermost of which lie on the outermost pixel centres. To apply a
    flow that a network predicts, use `Warp` and `torch_ext.flow`.

    Args:
        control_size: the number of control points along each of the D = 1, 2 or 3 spatial axes.
        steps: with 0 the field is the displacement itself. With 1 to 15 it is a stationary
            velocity, integrated at the image's resolution by that many squarings. Each costs one
            warp of the flow, and 7 is usual. The warp then has an inverse, but a velocity that
            changes by many pixels from one pixel to the next can still fold.
        basis: "linear", or "bspline" for a free-form deformation with two continuous derivatives.
            Its control points are the coefficients of a cubic B-spline, extended linearly past the
            ends.
        mode: how the input, not the field, is sampled: "bilinear", "nearest", "bicubic", "bspline"
            or "label".
        padding_mode: what lies outside the input: "zeros", "border", "reflection", "circular" or
            "constant". A tuple gives one per component.
        order: "xy" if the field's first component is along the last axis; "ij" if it is along the
            first spatial axis, as in MONAI.
        fill: the value outside under "constant", and what a NaN coordinate gives: one number, or
            one per channel.
        device, dtype: those of `displacement`.

    Attributes:
        displacement: the parameter, `(1, D, *control_size)`. From an axis's first pixel centre to
            its last is 2, so one field serves every resolution. A learning rate of
            `2 * pixels / width` moves a control point by about that many pixels in a step of Adam.

    Example:
        >>> import torch, torch_ext
        >>> field = torch_ext.nn.DeformationField((2,), steps=7)
        >>> _ = torch.nn.init.constant_(field.displacement, 0.5)  # a quarter of the width
        >>> row = torch.tensor([[[10.0, 20.0, 30.0, 40.0, 50.0]]])
        >>> field(row).detach()
        tensor([[[20., 30., 40., 50.,  0.]]])
        >>> field.inverse(row).detach()
        tensor([[[ 0., 10., 20., 30., 40.]]])
    """

    basis = "linear"  # for layers that were pickled before they had one

    def __init__(
        self,
        control_size: Sequence[int],
        *,
        steps: int = 0,
        basis: str = "linear",
        mode: str = "bilinear",
        padding_mode: PaddingMode = "zeros",
        order: str = "xy",
        fill: Fill = 0.0,
        device: Device = None,
        dtype: torch.dtype | None = None,
    ) -> None:
        self.control_size = check_lengths("control_size", control_size)
        self.steps = check_count("steps", steps, least=0, most=MAX_STEPS)
        if basis not in BASES:
            raise ValueError(f"basis must be one of {', '.join(map(repr, BASES))}, got {basis!r}")
        self.basis = basis
        self.rank = len(self.control_size)
        super().__init__(
            rank=self.rank, mode=mode, padding_mode=padding_mode, order=order, fill=fill
        )
        self.displacement = torch.nn.Parameter(
            torch.empty(1, self.rank, *self.control_size, device=device, dtype=dtype)
        )
        self.reset_parameters()

    def reset_parameters(self) -> None:
        """Return to the identity."""
        torch.nn.init.zeros_(self.displacement)

    def forward(self, input: torch.Tensor) -> torch.Tensor:
        """Warp `(N, C, *spatial)`, giving the same shape."""
        check_image(input, self.rank)
        return warp(input, self.flow(input.shape[2:]), **self._options())

    def inverse(self, input: torch.Tensor) -> torch.Tensor:
        """Warp `input` `(N, C, *spatial)` back, giving the same shape. It needs `steps` above 0.

        It integrates the negated velocity, so it is exact up to interpolation error where paths
        stay inside the image.
        """
        check_image(input, self.rank)
        return warp(input, self.flow(input.shape[2:], inverse=True), **self._options())

    def flow(self, size: Sequence[int], *, inverse: bool = False) -> torch.Tensor:
        """The deformation as a dense flow for `torch_ext.warp`: `out[p] = input[p + flow[p]]`.

        Args:
            size: the image's spatial size.
            inverse: whether to give the inverse deformation, which needs `steps` above 0.

        Returns:
            `(1, D, *size)` in pixels, in this layer's `order` and in at least float32.
        """
        size = check_lengths("size", size, self.rank)
        if inverse and not self.steps:
            raise ValueError(
                "a DeformationField with steps=0 may fold, so it has no inverse; "
                "build it with steps=7 for one that does"
            )
        field = self.displacement.to(widened(self.displacement.dtype))
        spans = [field[:, each] * (size[axis] - 1) for each, axis in enumerate(self._axes())]
        field = torch.stack(spans, 1) * (-0.5 if inverse else 0.5)
        return integrate(upsampled(field, size, self.basis), self.steps, order=self.order)

    def jacobian_determinant(self, size: Sequence[int]) -> torch.Tensor:
        """The local change of volume in an image of spatial `size`, as a tensor of that shape.

        It is 1 where volume is kept, and 0 or less where the deformation folds.
        """
        return jacobian_determinant(self.flow(size), order=self.order)[0]

    def extra_repr(self) -> str:
        basis = "" if self.basis == "linear" else f"basis={self.basis!r}, "
        return (
            f"control_size={self.control_size}, steps={self.steps}, {basis}{super().extra_repr()}"
        )

    def _axes(self) -> list[int]:
        """The spatial axis of each component."""
        axes = list(range(self.rank))
        return axes[::-1] if self.order == "xy" else axes

    def _saved_options(self) -> dict[str, object]:
        return {**super()._saved_options(), "steps": self.steps, "basis": self.basis}
