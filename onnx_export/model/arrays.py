"""Inputs and results of a model as numpy arrays."""

import dataclasses
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

Array = np.ndarray[Any, Any]


def to_numpy(value: Any) -> np.ndarray[Any, Any]:
    """An array from an array, a list or a torch tensor on any device."""
    if not hasattr(value, "detach"):
        return np.asarray(value)
    tensor = value.detach().cpu()
    name = str(tensor.dtype).removeprefix("torch.")
    # numpy knows these types through ml_dtypes, but torch does not hand them over.
    narrow = name.startswith(("bfloat", "float8"))
    return np.asarray(tensor.float().numpy().astype(name) if narrow else tensor.numpy())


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
    return values.astype(np.float32) if values.dtype.kind == "f" else values  # as in ZipMap
