"""Calls the user's reference, and lines up its result with the model's outputs."""

import copy
import dataclasses
import sys
from collections.abc import Callable, Iterator, Mapping
from itertools import chain
from typing import Any

import numpy as np

from onnx_export.checker.inputs.signature import to_numpy
from onnx_export.checker.judge.numerics import Array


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


def flatten(value: Any) -> Iterator[Array]:
    """The arrays in nested tuples, lists, dicts and dataclasses, in order. None is left out.

    A list of dicts of numbers is one matrix, with the keys in sorted order: so the result of
    `ZipMap` lines up with that of `predict_proba`.
    """
    if isinstance(value, list) and value and all(map(_is_table_row, value)):
        yield np.stack([_table_row(row) for row in value])
    elif isinstance(value, Mapping | list | tuple):
        for item in value.values() if isinstance(value, Mapping) else value:
            yield from flatten(item)
    elif dataclasses.is_dataclass(value):
        yield from flatten(tuple(getattr(value, field.name) for field in dataclasses.fields(value)))
    elif value is not None:
        yield to_numpy(value)


def _is_table_row(value: Any) -> bool:
    return isinstance(value, dict) and bool(value) and all(map(np.isscalar, value.values()))


def _table_row(row: dict[Any, Any]) -> Array:
    values = np.array([row[key] for key in sorted(row)])
    return (
        values.astype(np.float32) if values.dtype.kind == "f" else values
    )  # as onnxruntime's maps are
