"""Names the first value that goes wrong, and tells a jump from rounding that grows.

Each value is compared twice: with the reference's, and with what the reference's operator makes of
the checked model's own inputs. Only the second shows what the operator itself adds.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable
from dataclasses import dataclass, field, replace
from typing import Any

from onnx_export.checker.judge.numerics import difference, relative_error, without_advice
from onnx_export.model.arrays import Array
from onnx_export.report.findings import Finding
from onnx_export.report.tolerance import Tolerance, default_tolerance

_FAINT = 10  # an error this many times smaller than the default tolerance is still no rounding
_LEAST_RISE = 4  # of a faint jump, over the error that it meets
_COARSE = 1e-3  # between the default tolerances of float32 and float16
_ROUNDING_FIX = (
    "if your use can bear the difference, raise atol; else compute that part more exactly"
)


@dataclass(eq=False)
class Link:
    """A value that the checked model and its reference both have."""

    name: str
    maker: str  # its operator, and where that is
    parents: list[Link]  # the nearest links that it is computed from
    place: int  # in the order of computing
    fix: str  # for a jump here
    details: dict[str, Any] = field(default_factory=dict)
    error: float = 0.0  # relative, against the reference
    is_wrong: bool = False  # whether it is past the tolerance
    own_error: float = 0.0  # against the reference's operator on the same inputs
    fault: str = ""  # the elements in which it differs from that
    limit: float = 0.0  # the own error that its type explains

    def measure(self, actual: Array, expected: Array, tolerance: Tolerance) -> None:
        self.error = relative_error(actual, expected)
        self.is_wrong = difference(actual, expected, tolerance) is not None
        self.limit = default_tolerance(actual.dtype)

    def measure_alone(self, actual: Array, expected: Array, coarseness: float = 0.0) -> None:
        """`coarseness` is the error that a step of a quantized or float16 model may have."""
        self.own_error = relative_error(actual, expected)
        # Once such a model is far off, a step that adds as much again is nothing new.
        self.limit = max(self.limit, coarseness, self.error_before if coarseness else 0)
        found = difference(actual, expected, Tolerance())
        if found and (not coarseness or self.own_error > self.limit):
            self.fault = without_advice(found.description)

    @property
    def error_before(self) -> float:
        return max((parent.error for parent in self.parents), default=0.0)

    @property
    def jumps_plainly(self) -> bool:
        return bool(self.fault) or self.own_error > self.limit

    @property
    def jumps(self) -> bool:
        is_fine = self.limit < _COARSE  # in coarse types, faint is rounding
        least = max(self.limit / _FAINT, _LEAST_RISE * self.error_before)
        return self.jumps_plainly or (is_fine and self.own_error > least)

    def ancestry(self, admits: Callable[[Link], bool] = lambda _: True) -> list[Link]:
        """This link and those that it depends on by way of admitted ones, earliest first."""
        found, seen = [self], {self}
        for link in found:
            fresh = [each for each in link.parents if each not in seen and admits(each)]
            seen.update(fresh)
            found += fresh
        return sorted(found, key=lambda link: link.place)


def with_origin(worst: Finding, runs: Iterable[tuple[Finding, Link]]) -> Finding:
    """`worst` with its first wrong value. `runs` has each run's finding, and the output's link.

    A jump is told for the first run that has one. Rounding is told for the worst run, so that the
    tolerance which the finding suggests passes them all.
    """
    grown = None
    for finding, output in runs:
        if jump := _first_jump(output):
            return _jumping(finding, jump)
        if grown is None or finding.details.get("sizes") == worst.details.get("sizes"):
            grown = next((link for link in output.ancestry() if link.is_wrong), output)
    return worst if grown is None else _growing(worst, grown)


def _first_jump(output: Link) -> Link | None:
    # A jump in elements that nothing reads, such as masked ones, is not what spoils the output.
    felt = set(output.ancestry(lambda link: link.is_wrong or link.error > link.limit / _FAINT))
    jumps = [link for link in output.ancestry() if link.jumps]
    return max(jumps, key=lambda link: (link in felt, link.jumps_plainly), default=None)


def _jumping(finding: Finding, link: Link) -> Finding:
    message = (
        f"{without_advice(finding.message)}. The first value to go wrong is {link.name!r}, from "
        f"{link.maker}. There the relative error jumps {_rise(link)}"
    )
    message += f"; on the same inputs, {link.fault}" if link.fault else ""
    details = finding.details | _details(link, jump=True)
    return replace(finding, message=message, fix=link.fix, details=details)


def _growing(finding: Finding, link: Link) -> Finding:
    message = (
        f"{finding.message}. No operator is at fault: rounding grows until it passes the tolerance "
        f"in {link.name!r}, from {link.maker}. There the relative error goes {_rise(link)}"
    )
    details = finding.details | _details(link, jump=False)
    return replace(finding, message=message, fix=_ROUNDING_FIX, details=details)


def _rise(link: Link) -> str:
    return f"from {link.error_before:.2g} to {link.error:.2g}"


def _details(link: Link, *, jump: bool) -> dict[str, Any]:
    errors = {"error_before": link.error_before, "error_after": link.error}
    return {"first": link.name, "jump": jump, **errors, **link.details}
