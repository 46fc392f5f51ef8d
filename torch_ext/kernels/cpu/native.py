"""The compiled module, the instruction set that it uses, and our descriptions in its types."""

import os
from functools import cache, lru_cache
from importlib import import_module
from typing import Any

import torch

from torch_ext.call.spec import Operand, Spec

try:
    module = import_module("torch_ext.kernels.cpu._native")
except ModuleNotFoundError as error:
    raise ImportError("the C++ extension was not built for this Python") from error


def _chosen_isa() -> str:
    supported: list[str] = module.supported_isas()
    name = os.environ.get("GRIDWARP_ISA") or supported[0]
    if name not in supported:
        raise ValueError(f"GRIDWARP_ISA is {name!r}, but this CPU can run only {supported}")
    return name


ISA = _chosen_isa()
GATHERS: bool = module.has_quick_gathers()


def options(spec: Spec) -> Any:
    # As keys, 1 and 1.0 are equal.
    return _options(spec, ISA, GATHERS, isinstance(spec.fills[0], int))


@lru_cache(256)
def _options(spec: Spec, isa: str, gathers: bool, _: bool) -> Any:
    return module.Spec(
        mode=module.Mode.named(spec.mode),
        padding=[module.Padding[padding] for padding in spec.padding],
        align_corners=bool(spec.align_corners),
        source=spec.source,
        order=module.Order[spec.order],
        fill=spec.fills[0],
        fills=spec.fills if len(spec.fills) > 1 else (),
        supersample=spec.supersample,
        derivative=spec.derivative,
        isa=isa,
        gathers=gathers,
    )


def layout(operand: Operand | None) -> Any:
    return operand and module.Operand(_type(operand.dtype), operand.shape, operand.strides)


@cache
def _type(dtype: torch.dtype) -> Any:
    return module.Type[str(dtype).removeprefix("torch.")]
