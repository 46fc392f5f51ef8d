"""Compares two results of one output, and says what tolerance would have passed."""

import math
import re
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from onnx_export.model.arrays import Array
from onnx_export.report.tolerance import Tolerance

_ADVICE = re.compile(r"; at rtol=.*? would pass(, as one side is not finite)?")
_MASK = 1e30  # larger numbers stand for infinity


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
        if actual.dtype.kind in "iu" and expected.dtype.kind in "iu":
            # float64 cannot tell large integers apart.
            error = np.where(actual != expected, np.maximum(error, 1.0), 0.0)
        error = np.where(np.isnan(error), np.inf, error)
        excess = error - rtol * np.where(np.isfinite(want), np.abs(want), 0.0)
    wrong = np.asarray(excess > atol)
    if not wrong.any():
        return None
    passing = _round_up(float(excess.max()))
    advice = "no tolerance would pass, as one side is not finite"
    advice = f"atol={passing:g} would pass" if passing else advice
    count = int(wrong.sum())
    details = {"rtol": rtol, "atol": atol, "passing_atol": passing, "wrong_elements": count}
    summary = _summary(actual, expected, wrong, excess)
    return Difference(
        f"{summary}; at rtol={rtol:g}, atol={atol:.3g} fails and {advice}", wrong, details
    )


def without_advice(message: str) -> str:
    """A text without the tolerance that a `Difference` in it suggests."""
    return _ADVICE.sub("", message)


def relative_error(actual: Array, expected: Array) -> float:
    """The norm of the difference over the larger norm; 1 for other shapes, NaNs or infinities."""
    if actual.shape != expected.shape or actual.dtype.kind in "OUS" or expected.dtype.kind in "OUS":
        return float(not np.array_equal(actual, expected))
    wide = np.complex128 if "c" in (actual.dtype.kind, expected.dtype.kind) else np.float64
    have, want = (x.astype(wide).ravel() for x in (actual, expected))
    ordinary = np.abs(want) < _MASK
    if (ordinary != (np.abs(have) < _MASK)).any() or (np.isnan(have) != np.isnan(want)).any():
        return 1.0
    have, want = have[ordinary], want[ordinary]
    size = max(np.linalg.norm(have), np.linalg.norm(want))
    return float(np.linalg.norm(have - want) / size) if size else 0.0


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
