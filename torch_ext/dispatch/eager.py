"""Routes a call: plain eager tensors take a cached shortcut, and all else goes to an op."""

import math
from collections import OrderedDict
from collections.abc import Callable, Sequence
from numbers import Real
from typing import Any, Protocol

from torch import Tensor, is_grad_enabled

from torch_ext.call.operands import Footprint, check_storage, footprints
from torch_ext.call.spec import Operand
from torch_ext.dispatch import plans
from torch_ext.dispatch.choice import forced
from torch_ext.dispatch.torch_private import (
    are_plain,
    guard_like,
    is_profiling,
    is_watched,
    profiled,
)

WAYS_PER_KEY = 8  # such as a pyramid's four levels, each in two layouts

Run = Callable[..., Any]  # of tensors alone
# A test that tensors are like an earlier call's in all but their values, and that call's way.
Shortcut = tuple[Callable[..., bool], Sequence[Footprint], Run]


class Callee(Protocol):
    """A public function's `Entry`, or a `Kernel`."""

    name: str
    tensors: tuple[str, ...]  # their names

    def through_op(self, tensors: Sequence[Tensor], options: tuple[Any, ...]) -> Any:
        """Runs the call where all of torch can see it."""

    def specialized(self, tensors: Sequence[Tensor], options: tuple[Any, ...]) -> Run:
        """Checks a call on plain tensors, and gives what runs it on any that are like them."""


# The latest ways in which each call ran, by its options and the bytes of its outer two tensors.
_shortcuts: OrderedDict[Any, tuple[Shortcut, ...]] = OrderedDict()


def call(callee: Callee, options: tuple[Any, ...], *tensors: Tensor) -> Any:
    """Every line here counts in a tiny call's time."""
    if is_watched(tensors):
        return callee.through_op(tensors, options)
    try:
        like = callee, forced.get(), is_grad_enabled(), tensors[0].nbytes, tensors[-1].nbytes
        try:
            ways = _shortcuts[key := (options, like)]
        except (KeyError, TypeError):
            ways = _shortcuts.get(key := (tuple(map(_findable, options)), like), ())
    except (AttributeError, RuntimeError, TypeError):  # no tensor, or something with no hash
        key, ways = None, ()
    for fits, needs, run in ways:
        if fits(*tensors):
            check_storage(tensors, needs)
            return profiled(callee.name, run, *tensors) if is_profiling() else run(*tensors)
    if key is None or not are_plain(*tensors):
        return callee.through_op(tensors, options)
    return profiled(callee.name, _add_shortcut, key, callee, tensors, options)


def _add_shortcut(key: Any, callee: Callee, tensors: Sequence[Tensor], options: Any) -> Any:
    """Runs a call for the first time, and keeps the way."""
    run = callee.specialized(tensors, options)
    needs = footprints(callee.tensors, map(Operand.of, tensors))
    check_storage(tensors, needs)
    result = run(*tensors)
    earlier = _shortcuts.get(key, ())[: WAYS_PER_KEY - 1]
    _shortcuts[key] = (guard_like(*tensors), needs, run), *earlier
    if len(_shortcuts) > plans.CACHED_PLANS:
        _shortcuts.popitem(last=False)
    return result


def _findable(option: Any) -> Any:
    """An equal of `option` that a cache finds again: no list, and no NaN but `math.nan`."""
    return tuple(map(_one_nan, option)) if isinstance(option, (list, tuple)) else _one_nan(option)


def _one_nan(value: Any) -> Any:
    if isinstance(value, (str, int)):  # spares most values the slow test for an abstract class
        return value
    return math.nan if isinstance(value, (float, Real)) and value != value else value
