"""Routes a public call: plain eager tensors take a cached shortcut, and all else goes to the op."""

import math
import operator
from collections import OrderedDict
from collections.abc import Callable, Sequence
from functools import partial
from numbers import Real
from typing import Any, NamedTuple

from torch import Tensor

from torch_ext.call.arguments import check_tensors
from torch_ext.call.operands import Footprint, check_storage, footprint
from torch_ext.call.spec import Operand
from torch_ext.dispatch import plans
from torch_ext.dispatch.choice import forced
from torch_ext.dispatch.kernel import Kernel
from torch_ext.dispatch.operation import Operation, Run
from torch_ext.dispatch.torch_private import (
    are_plain,
    guard_like,
    is_profiling,
    is_watched,
    profiled,
)

WAYS_PER_SHAPE = 4  # such as two layouts, each with and without a gradient

# An operation and the arguments of its op, among which are the call's tensors, in their order.
Request = tuple[Operation, tuple[Any, ...]]


class Shortcut(NamedTuple):
    fits: Callable[..., bool]  # whether tensors are like an earlier call's in all but their values
    needs: Sequence[Footprint]
    run: Run


# The latest ways in which each call ran, by its options and shapes.
_shortcuts: OrderedDict[Any, tuple[Shortcut, ...]] = OrderedDict()
_shape_of = operator.attrgetter("shape")


def call(
    name: str, request: Callable[..., Request], options: tuple[Any, ...], **named: Tensor
) -> Tensor:
    """Runs the public function `name`. Every line here counts in a tiny call's time.

    `request(*tensors, *options)` checks the options, and torch.compile traces it. It is skipped for
    options that equal an earlier call's, so one that takes 1 but not 1.0 or True is checked before.
    """
    tensors, key = (*named.values(),), None
    if not is_watched(tensors):
        try:
            ways = _shortcuts.get(key := (request, options, forced.get(), *map(_shape_of, tensors)))
        except (AttributeError, RuntimeError, TypeError):  # no tensor, or something with no hash
            key = ways = None
        for fits, needs, run in ways or ():
            if fits(*tensors):
                check_storage(tensors, needs)
                return profiled(name, run, *tensors) if is_profiling() else run(*tensors)
        findable = tuple(map(_findable, options))
        if not all(map(operator.is_, findable, options)):
            return call(name, request, findable, **named)

    check_tensors(**named)
    operation, arguments = request(*tensors, *options)
    if key is None or not are_plain(*tensors):
        return operation(*arguments)
    return profiled(name, _add_shortcut, key, operation, arguments, named)


def _add_shortcut(
    key: Any, operation: Operation, arguments: Sequence[Any], named: dict[str, Tensor]
) -> Tensor:
    """Runs a call for the first time, and keeps the way."""
    tensors = (*named.values(),)
    differentiable = any(each.requires_grad for each in tensors)
    run = operation.prepared(partial(_Site, differentiable), arguments)
    needs = [footprint(name, Operand.of(tensor)) for name, tensor in named.items()]
    check_storage(tensors, needs)
    result = run(*tensors)
    shortcut = Shortcut(guard_like(*tensors), needs, run.run if isinstance(run, _Site) else run)
    _shortcuts[key] = shortcut, *_shortcuts.get(key, ())[: WAYS_PER_SHAPE - 1]
    if len(_shortcuts) > plans.CACHED_PLANS:
        _shortcuts.popitem(last=False)
    return result


class _Site:
    """A kernel at one place in a shortcut, where the tensors are alike at every call."""

    def __init__(self, differentiable: bool, kernel: Kernel, *options: Any) -> None:
        self._specialize = partial(kernel.specialized, options, differentiable)
        self.run: Any = None

    def __call__(self, *tensors: Tensor) -> Tensor:
        self.run = self.run or self._specialize(tensors)
        return self.run(*tensors)


def _findable(option: Any) -> Any:
    """`option`, or an equal one that a cache finds again: no list, and no NaN but `math.nan`."""
    if not isinstance(option, (list, tuple)):
        return _one_nan(option)
    each = tuple(map(_one_nan, option))
    return option if type(option) is tuple and all(map(operator.is_, each, option)) else each


def _one_nan(value: Any) -> Any:
    if isinstance(value, (str, int)):  # spares most values the slow test for an abstract class
        return value
    return math.nan if isinstance(value, (float, Real)) and value != value else value
