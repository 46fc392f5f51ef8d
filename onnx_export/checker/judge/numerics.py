"""Compares two results of one output, and says what tolerance would have passed."""

import math
import numbers
from dataclasses import dataclass, field
from typing import Any

import ml_dtypes
import numpy as np

from onnx_export.report.value_info import dtype_name, is_float

Array = np.ndarray[Any, Any]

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
    #: The default of the model's coarsest type, which bounds the accuracy of every output.
    floor: float = 0.0

    def __post_init__(self) -> None:
        for name, value in (("rtol", self.rtol), ("atol", self.atol)):
            if value is not None and not (
                isinstance(value, numbers.Real) and 0 <= value < math.inf
            ):
                raise ValueError(
                    f"{name} must be a finite number from 0 up, or None, got {value!r}"
                )

    def for_values(self, dtype: np.dtype[Any], expected: Array) -> tuple[float, float]:
        """`rtol` and `atol`. Like rounding errors, the default `atol` follows a typical element."""
        default = default_tolerance(dtype)
        default = default and min(max(default, self.floor) * self.slack, max(default, 0.1))
        sample = np.abs(expected.ravel()[:: expected.size // _MOST_SCALE_SAMPLES + 1])
        sample = sample[
            np.isfinite(sample) & (sample != 0) & (sample < 1e30)
        ]  # larger ones are masks
        scale = max(float(np.median(sample)) if sample.size else 0.0, _SMALLEST_SCALE)
        rtol = default if self.rtol is None else float(self.rtol)
        return rtol, default * scale if self.atol is None else float(self.atol)


def default_tolerance(dtype: np.dtype[Any] | None) -> float:
    """The relative error that rounding in this type explains; 0 for integers."""
    if dtype_name(dtype) in _TOLERANCES:
        return _TOLERANCES[dtype_name(dtype)]
    return min(8 * float(ml_dtypes.finfo(dtype).eps), 0.25) if is_float(dtype) else 0.0


@dataclass(frozen=True)
class Difference:
    """How two arrays differ. `wrong` marks the elements, and is None if the shapes differ."""

    description: str
    wrong: Array | None = None
    details: dict[str, Any] = field(default_factory=dict)


def difference(actual: Array, expected: Array, tolerance: Tolerance) -> Difference | None:
    """None if the arrays agree. NaNs agree with NaNs, and infinities with their like."""
    if actual.shape != expected.shape:
        return Difference(f"the shape is {list(actual.shape)}, expected {list(expected.shape)}")
    if actual.dtype.kind in "OUS" or expected.dtype.kind in "OUS":
        wrong = np.asarray(actual.astype(str) != expected.astype(str))
        return Difference(_summary(actual, expected, wrong, wrong), wrong) if wrong.any() else None
    if actual.dtype == expected.dtype and np.array_equal(actual, expected):
        return None
    wide = np.complex128 if "c" in (actual.dtype.kind, expected.dtype.kind) else np.float64
    with np.errstate(all="ignore"):
        have, want = actual.astype(wide), expected.astype(wide)
        rtol, atol = tolerance.for_values(actual.dtype, want)
        error = np.where(
            (have == want) | (np.isnan(have) & np.isnan(want)), 0.0, np.abs(have - want)
        )
        if (
            actual.dtype.kind in "iu" and expected.dtype.kind in "iu"
        ):  # float64 cannot tell large integers apart
            error = np.where(actual != expected, np.maximum(error, 1.0), 0.0)
        error = np.where(np.isnan(error), np.inf, error)
        excess = error - rtol * np.where(np.isfinite(want), np.abs(want), 0.0)
    wrong = np.asarray(excess > atol)
    if not wrong.any():
        return None
    passing = _round_up(float(excess.max()))
    advice = (
        f"atol={passing:g} would pass"
        if passing
        else "no tolerance would pass, as one side is not finite"
    )
    details = {
        "rtol": rtol,
        "atol": atol,
        "passing_atol": passing,
        "wrong_elements": int(wrong.sum()),
    }
    summary = _summary(actual, expected, wrong, excess)
    return Difference(
        f"{summary}; at rtol={rtol:g}, atol={atol:.3g} fails and {advice}", wrong, details
    )


def needed_atol(details: dict[str, Any]) -> float:
    """The `atol` at which a difference with these details passes; infinite if there is none."""
    return details.get("passing_atol") or math.inf


def _summary(actual: Array, expected: Array, wrong: Array, badness: Array) -> str:
    worst = tuple(int(index) for index in np.unravel_index(np.argmax(badness), wrong.shape))
    return (
        f"{wrong.sum()} of {wrong.size} elements differ, the worst at {list(worst)}: "
        f"{actual[worst]!s}, expected {expected[worst]!s}"
    )


def _round_up(value: float) -> float | None:
    """To three digits, so that the printed number really passes."""
    if not value < 1e300:
        return None
    exponent = math.floor(math.log10(value)) - 2
    nearest = float(f"{value:.2e}")
    return nearest if nearest >= value else float(f"{nearest + 10.0**exponent:.2e}")
