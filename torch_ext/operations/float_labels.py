"""The mode "label" on floats, which the backends see as integers in the same order."""

import torch
from torch import Tensor

from torch_ext.call.shapes import dense
from torch_ext.call.spec import Operand, Spec
from torch_ext.kernels.backend import Backend, Launcher

KEYS = {2: torch.int16, 4: torch.int32, 8: torch.int64}  # by their width


def plan_vote(
    backend: Backend, spec: Spec, image: Operand, grid: Operand, samples: Operand
) -> Launcher:
    key = KEYS[image.dtype.itemsize]
    fills = _keys(torch.tensor(spec.fills, dtype=image.dtype, device="cpu")).tolist()
    vote = backend.plan_pull(
        spec._replace(fill=tuple(fills) if len(fills) > 1 else fills[0]),
        dense(image._replace(dtype=key)),
        grid,
        samples._replace(dtype=key),
    )

    def launch(image: Tensor, grid: Tensor, samples: Tensor) -> None:
        keys = samples.view(key)
        vote(_keys(image.contiguous()).contiguous(), grid, keys)
        signs = keys.sign()
        keys.abs_()
        samples.copysign_(signs)

    return launch


def _keys(labels: Tensor) -> Tensor:
    """A magnitude's bits have its order. Both zeros get one key, and NaN comes last."""
    magnitudes = labels.abs().view(KEYS[labels.itemsize])
    return torch.where(labels < 0, -magnitudes, magnitudes)
