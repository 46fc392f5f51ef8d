"""Sizes that record what a plan does with them, from which `dispatch/templates.py` writes code.

A `Recorded` size acts as the number that it holds. Arithmetic on it gives another, which remembers
how it was made. Whatever turns one into a plain value, such as a comparison, `int()` or `range()`,
adds a condition: the record holds for all sizes that meet the same conditions.

So a plan needs no code for this. It serves more shapes if it passes sizes to `max` through
`replayed`, and it must pass them so to anything that stores them out of Python's sight.
"""

import operator
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

_current: ContextVar["Record | None"] = ContextVar("gridwarp_record", default=None)


class Record:
    """The conditions that one run of a plan relied on, in the order in which it tested them."""

    def __init__(self) -> None:
        self.conditions: dict[int, tuple[Recorded, bool]] = {}
        self.known: dict[Any, Recorded] = {}  # so that nothing is computed or tested twice


@contextmanager
def recording() -> Iterator[Record]:
    token = _current.set(record := Record())
    try:
        yield record
    finally:
        _current.reset(token)


def is_recording() -> bool:
    return _current.get() is not None


def replayed(function: Callable[..., Any], *arguments: Any) -> Any:
    """`function(*arguments)`, which a template calls again for each shape, on plain numbers."""
    if _current.get() is None:
        return function(*arguments)
    value = function(*map(_plain, arguments))
    return Recorded(value, "{}(" + "{}, " * len(arguments) + ")", function, *arguments)


def _plain(argument: Any) -> Any:
    if type(argument) is tuple:
        return tuple(map(_plain, argument))
    return argument.value if type(argument) is Recorded else argument


def _derive(compute: Callable[..., Any], form: str, *parts: Any) -> Any:
    if not all(isinstance(part, int | float) for part in parts):
        return NotImplemented
    record = _record_of(*parts)
    key = form, *(id(part) if type(part) is Recorded else repr(part) for part in parts)
    if key not in record.known:
        record.known[key] = Recorded(compute(*map(_plain, parts)), form, *parts)
    return record.known[key]


def _record_of(*parts: Any) -> Record:
    record = _current.get()
    if record is None or any(type(x) is Recorded and x.record is not record for x in parts):
        raise RuntimeError("a plan kept a size where its template cannot replace it")
    return record


def _arithmetic(compute: Callable[..., Any], sign: str, neutral: int | None = None) -> Any:
    """The method and its reflection. `neutral` is the int that changes nothing, on either side."""

    def method(left: Any, right: Any) -> Any:
        for kept, other in ((left, right), (right, left)):
            if type(other) is int and other == neutral:
                return kept
        return _derive(compute, f"{{}} {sign} {{}}", left, right)

    return method, lambda right, left: method(left, right)


def _comparison(compute: Callable[..., Any], sign: str) -> Any:
    def method(left: Any, right: Any) -> Any:
        if left is right and isinstance(left, int):
            return compute(0, 0)
        outcome = _derive(compute, f"{{}} {sign} {{}}", left, right)
        return outcome if outcome is NotImplemented else bool(outcome)

    return method


class Recorded:
    """A `value`, and the Python expression that gave it: `form` with the `parts` in its gaps."""

    __slots__ = ("form", "parts", "record", "value")

    def __init__(self, value: Any, form: str, *parts: Any) -> None:
        self.value, self.form, self.parts, self.record = value, form, parts, _record_of(*parts)

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        """For `isinstance`. A real subclass of int would let C code read the value unrecorded."""
        return type(self.value)

    def __bool__(self) -> bool:
        return _record_of(self).conditions.setdefault(id(self), (self, bool(self.value)))[1]

    def __index__(self) -> int:
        return operator.index(self._fixed())

    def __float__(self) -> float:
        return float(self._fixed())

    def _fixed(self) -> Any:
        bool(_derive(operator.eq, "{} == {}", self, self.value))
        return self.value

    def __repr__(self) -> str:
        """For messages. No user sees them, since a call that fails is never recorded."""
        return repr(self.value)

    def __neg__(self) -> Any:
        return _derive(operator.neg, "-{}", self)

    def bit_length(self) -> Any:
        return _derive(int.bit_length, "{}.bit_length()", self)

    __add__, __radd__ = _arithmetic(operator.add, "+", neutral=0)
    __sub__, __rsub__ = _arithmetic(operator.sub, "-")
    __mul__, __rmul__ = _arithmetic(operator.mul, "*", neutral=1)
    __truediv__, __rtruediv__ = _arithmetic(operator.truediv, "/")
    __floordiv__, __rfloordiv__ = _arithmetic(operator.floordiv, "//")
    __mod__, __rmod__ = _arithmetic(operator.mod, "%")
    __lshift__, __rlshift__ = _arithmetic(operator.lshift, "<<")
    __eq__, __ne__ = _comparison(operator.eq, "=="), _comparison(operator.ne, "!=")
    __lt__, __le__ = _comparison(operator.lt, "<"), _comparison(operator.le, "<=")
    __gt__, __ge__ = _comparison(operator.gt, ">"), _comparison(operator.ge, ">=")
    __hash__ = None  # type: ignore[assignment]  # no cache may keep one
