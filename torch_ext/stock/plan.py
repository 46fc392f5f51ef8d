"""Chooses the form and the types of a call for the runtime that will execute it."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import torch

from torch_ext.spec import Spec, coordinate_dtype
from torch_ext.stock.primitives import Size

EXACT_IN_FLOAT32 = (torch.bool, torch.int8, torch.uint8, torch.int16, torch.uint16)


class Runtime(NamedTuple):
    samples_natively: Callable[[Spec, torch.dtype], bool]  # asked of what GridSample can express
    has_float64: bool = True
    guard: bool = True  # whether NaN and infinite coordinates keep their meaning
    rounds_before_reflecting: bool = False  # ONNX's rule for nearest ties; torch reflects first


class Plan(NamedTuple):
    values: torch.dtype
    coordinates: torch.dtype
    native: bool


def breaks_ties_like_torch(spec: Spec) -> bool:
    return spec.mode != "nearest" or "reflection" not in spec.padding


ANY_OPSET = Runtime(
    lambda spec, dtype: spec.rank == 2 and dtype == torch.float32 and breaks_ties_like_torch(spec)
)


def make_plan(
    spec: Spec, data: torch.dtype, grid: torch.dtype, sizes: Sequence[Size], runtime: Runtime
) -> Plan:
    coordinates = coordinate_dtype(spec, data, grid, sizes)
    if data.is_floating_point or data in EXACT_IN_FLOAT32 or spec.mode != "nearest":
        values = torch.float64 if data == torch.float64 else coordinates
    else:
        values = torch.int32 if data == torch.int32 else torch.int64
    if not runtime.has_float64:
        coordinates = torch.float32
        values = torch.float32 if values == torch.float64 else values

    padding, *others = set(spec.padding)
    expressible = not others and padding != "circular" and (padding != "constant" or spec.fill == 0)
    native = expressible and values == coordinates and runtime.samples_natively(spec, values)
    return Plan(values, coordinates, native)
