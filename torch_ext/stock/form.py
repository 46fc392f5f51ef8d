"""Chooses the form and the types of a call for the runtime that will execute it."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import torch

from torch_ext.call.modes import MODES
from torch_ext.call.spec import Spec, coordinate_dtype
from torch_ext.kernels.fallback.aten import EXACT_IN_FLOAT32
from torch_ext.stock.primitives import Size


class Capabilities(NamedTuple):
    """What the runtime that will execute a graph can do."""

    samples_natively: Callable[[Spec, torch.dtype], bool]  # asked of what GridSample can express
    has_float64: bool = True
    guard: bool = True  # whether NaN and infinite coordinates keep their meaning
    rounds_before_reflecting: bool = False  # ONNX's rule for nearest ties; torch reflects first


class Form(NamedTuple):
    """The types in which a call is written, and whether as the runtime's own sampler."""

    values: torch.dtype
    coordinates: torch.dtype
    native: bool


def breaks_ties_like_torch(spec: Spec) -> bool:
    return spec.mode != "nearest" or "reflection" not in spec.padding


ANY_OPSET = Capabilities(
    lambda spec, dtype: spec.rank == 2 and dtype == torch.float32 and breaks_ties_like_torch(spec)
)


def choose_form(
    spec: Spec, data: torch.dtype, grid: torch.dtype, sizes: Sequence[Size], runtime: Capabilities
) -> Form:
    coordinates = coordinate_dtype(spec, data, grid, sizes)
    copies = MODES[spec.mode].rounds or MODES[spec.mode].votes
    if data.is_floating_point or data in EXACT_IN_FLOAT32 or not copies:
        values = torch.float64 if data == torch.float64 else coordinates
    else:
        values = torch.int32 if data == torch.int32 else torch.int64
    if not runtime.has_float64:
        coordinates = torch.float32
        values = torch.float32 if values == torch.float64 else values

    is_plain = spec.has_torchs_options and not any(spec.derivative)
    native = is_plain and values == coordinates and runtime.samples_natively(spec, values)
    return Form(values, coordinates, native)
