"""An affine spatial transformer around the user's localization network."""

from __future__ import annotations

from collections.abc import Sequence

import torch

from torch_ext.call.options import check_count
from torch_ext.call.shapes import known
from torch_ext.call.spec import MAX_RANK
from torch_ext.functional import affine_sample
from torch_ext.nn.checks import check_image, check_lengths
from torch_ext.nn.layer import Device, Fill, PaddingMode, SamplingLayer


class AffineHead(torch.nn.Linear):
    """A linear map from `(N, features)` to theta's entries, `(N, D * (D + 1))`.

    It resets itself to the identity transform, so that resetting every module of a model, in any
    order, leaves it there.
    """

    def __init__(self, features: int, rank: int, device: Device, dtype: torch.dtype | None) -> None:
        self.rank = rank
        super().__init__(features, rank * (rank + 1), device=device, dtype=dtype)

    def reset_parameters(self) -> None:
        torch.nn.init.zeros_(self.weight)
        identity = torch.eye(self.rank, self.rank + 1, device=self.bias.device).flatten()
        if hasattr(self.bias, "device_mesh"):  # sharded, as by FSDP2
            from torch.distributed.tensor import distribute_tensor

            placements = self.bias.placements  # type: ignore[attr-defined]
            identity = distribute_tensor(identity, self.bias.device_mesh, placements)
        with torch.no_grad():
            self.bias.copy_(identity)

    def forward(self, input: torch.Tensor) -> torch.Tensor:
        # Not a matmul, which autocast would round to 8 bits: a whole pixel of a 512-pixel image.
        return (input.unsqueeze(-2) * self.weight).sum(-1) + self.bias


class SpatialTransformer(SamplingLayer):
    """Resamples each image under an affine map that is predicted from the image itself.

    Your `localization` network turns the input into features, and the layer's linear `head` turns
    those into a theta for `affine_sample`. The layer maps `(N, C, *spatial)` to `(N, C, *size)`,
    and starts as the identity. Under autocast, theta keeps the head's precision.

    `reset_parameters()` resets the localization network too. `head.reset_parameters()` only returns
    to the identity: call it after an initializer that rewrites every `nn.Linear`.

    Args:
        localization: a module from the input to `(N, features)`.
        features: the width of its output.
        rank: the number of spatial axes, D: 1, 2 or 3.
        size: the output's spatial size, by default the input's. A checkpoint does not record it, so
            it may change between training and use.
        mode: "bilinear", "nearest", "bicubic", "bspline" (which reads `spline_coefficients`) or
            "label" (for label maps). Each works in 1-D, 2-D and 3-D.
        padding_mode: what lies outside: "zeros", "border", "reflection", "circular" or "constant".
            A tuple gives one per component of the coordinates.
        align_corners: whether -1 and 1 are the centres of the outer pixels, not their outer edges.
            Reflection mirrors about the same places.
        fill: the value outside under "constant", and what a NaN coordinate gives: one number, or
            one per channel.
        device, dtype: those of `head`. Building the layer leaves `localization` as it is.

    Example:
        >>> import torch, torch_ext
        >>> localization = torch.nn.Sequential(torch.nn.Flatten(), torch.nn.Linear(64, 16))
        >>> transformer = torch_ext.nn.SpatialTransformer(localization, 16, size=(4, 4))
        >>> images = torch.rand(5, 1, 8, 8)
        >>> transformer(images).shape
        torch.Size([5, 1, 4, 4])
        >>> transformer.theta(images)[0].tolist()  # the identity, until it is trained
        [[1.0, 0.0, 0.0], [0.0, 1.0, 0.0]]
    """

    def __init__(
        self,
        localization: torch.nn.Module,
        features: int,
        rank: int = 2,
        size: Sequence[int] | None = None,
        *,
        mode: str = "bilinear",
        padding_mode: PaddingMode = "zeros",
        align_corners: bool = False,
        fill: Fill = 0.0,
        device: Device = None,
        dtype: torch.dtype | None = None,
    ) -> None:
        if not isinstance(localization, torch.nn.Module):
            raise TypeError(f"localization must be an nn.Module, got {type(localization).__name__}")
        self.features = check_count("features", features)
        self.rank = check_count("rank", rank, most=MAX_RANK)
        self.size = None if size is None else check_lengths("size", size, self.rank)
        super().__init__(
            rank=self.rank,
            mode=mode,
            padding_mode=padding_mode,
            align_corners=align_corners,
            fill=fill,
        )
        self.localization = localization
        self.head = AffineHead(self.features, self.rank, device, dtype)

    def reset_parameters(self) -> None:
        """Reset every module of the localization network, and return to the identity."""
        self.localization.apply(_reset)
        self.head.reset_parameters()

    def theta(self, input: torch.Tensor) -> torch.Tensor:
        """The maps `(N, D, D + 1)` predicted for `(N, C, *spatial)`, as in `F.affine_grid`."""
        check_image(input, self.rank)
        features = self.localization(input)
        if not isinstance(features, torch.Tensor):
            raise TypeError(f"localization must return a tensor, got {type(features).__name__}")
        wanted = input.shape[0], self.features
        if features.ndim != 2 or any(known(features.shape[i] != wanted[i]) for i in range(2)):
            raise ValueError(
                f"localization must return (N, features) = {wanted}, got {tuple(features.shape)}"
            )
        return self.head(features).reshape(-1, self.rank, self.rank + 1)

    def forward(self, input: torch.Tensor) -> torch.Tensor:
        """Resample `(N, C, *spatial)` under its own `theta`, giving `(N, C, *size)`."""
        theta = self.theta(input)
        return affine_sample(input, theta, self.size or input.shape[2:], **self._options())

    def extra_repr(self) -> str:
        return f"rank={self.rank}, size={self.size}, {super().extra_repr()}"


def _reset(module: torch.nn.Module) -> None:
    reset_parameters = getattr(module, "reset_parameters", None)
    if reset_parameters is not None:
        reset_parameters()
