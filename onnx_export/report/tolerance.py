"""How far an output may be from the expected one."""

import math
import numbers
from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import Any

import ml_dtypes
import numpy as np

from onnx_export.report.value_info import ValueInfo, dtype_name, is_float, leaf

_TOLERANCES = {
    "float64": 1e-6,
    "complex128": 1e-6,
    "float32": 1e-4,
    "complex64": 1e-4,
    "float16": 1e-2,
}
_SMALLEST_SCALE = 0.1
_MOST_SCALE_SAMPLES = 2**16


@dataclass(frozen=True)
class Tolerance:
    """`|actual - expected| <= atol + rtol * |expected|`. None is the dtype's default × `slack`."""

    rtol: float | None = None
    atol: float | None = None
    slack: float = 1.0
    #: The least default: no output is more exact than the coarsest type in the model.
    floor: float = 0.0
    #: The pixels by which rounding may move a sample, which widens the default `atol`.
    drift: float = 0.0

    def __post_init__(self) -> None:
        for name, value in (("rtol", self.rtol), ("atol", self.atol)):
            if value is not None and not (
                isinstance(value, numbers.Real) and 0 <= value < math.inf
            ):
                raise ValueError(
                    f"{name} must be a finite number from 0 up, or None, got {value!r}"
                )

    def for_model(self, infos: Iterable[ValueInfo | None]) -> "Tolerance":
        """A copy whose floor suits a model that has these values."""
        names = {dtype_name(leaf(info).dtype) for info in infos}
        computing = map(np.dtype, names & {"float32", "float16", "bfloat16"})
        return replace(self, floor=max([self.floor, *map(default_tolerance, computing)]))

    def for_values(
        self, dtype: np.dtype[Any], expected: np.ndarray[Any, Any]
    ) -> tuple[float, float]:
        """`rtol` and `atol`. The default `atol` scales with a typical element, as rounding does."""
        default = default_tolerance(dtype)
        default = default and min(max(default, self.floor) * self.slack, max(default, 0.1))
        sample = np.abs(expected.ravel()[:: expected.size // _MOST_SCALE_SAMPLES + 1])
        sample = sample[(sample != 0) & (sample < 1e30)]  # also drops NaN, infinity and masks
        scale = max(float(np.median(sample)) if sample.size else 0.0, _SMALLEST_SCALE)
        rtol = default if self.rtol is None else float(self.rtol)
        # Two neighbouring pixels may be large and of opposite signs.
        contrast = (
            2 * float(np.quantile(sample, 0.99)) if default and self.drift and sample.size else 0
        )
        atol = max(default * scale, self.drift * contrast)
        return rtol, atol if self.atol is None else float(self.atol)


def default_tolerance(dtype: np.dtype[Any] | None) -> float:
    """The relative error that rounding in this type explains; 0 for integers."""
    if dtype_name(dtype) in _TOLERANCES:
        return _TOLERANCES[dtype_name(dtype)]
    return min(8 * float(ml_dtypes.finfo(dtype).eps), 0.25) if is_float(dtype) else 0.0
