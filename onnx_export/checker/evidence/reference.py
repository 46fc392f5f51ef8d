"""Calls the user's reference, which is a function or a torch module."""

import copy
import sys
from collections.abc import Callable
from itertools import chain
from typing import Any

import numpy as np

from onnx_export.model.arrays import Array, flatten


def call_reference(reference: Callable[..., Any], arguments: list[Any]) -> list[Array]:
    """The reference's result as a flat list. It gets copies, which it may change."""
    arguments = copy.deepcopy(arguments)
    torch = sys.modules.get("torch")  # whoever has a module has imported torch
    if torch is not None and isinstance(reference, torch.nn.Module):
        return _call_module(torch, reference, arguments)
    return list(flatten(reference(*arguments)))


def _call_module(torch: Any, module: Any, arguments: list[Any]) -> list[Array]:
    device = next((tensor.device for tensor in chain(module.parameters(), module.buffers())), None)

    def to_tensor(value: Any) -> Any:
        if isinstance(value, list):
            return [to_tensor(item) for item in value]
        if not isinstance(value, np.ndarray):
            return value
        if value.dtype.name.startswith(("bfloat", "float8")):
            return torch.as_tensor(value.astype(np.float32), device=device).to(
                getattr(torch, value.dtype.name)
            )
        return torch.as_tensor(value, device=device)

    # Training mode would move batch norm's statistics, and compare against dropout's noise.
    modes = [(part, part.training) for part in module.modules()]
    module.eval()
    try:
        with torch.no_grad():
            return list(flatten(module(*map(to_tensor, arguments))))
    finally:
        for part, training in modes:
            part.training = training
