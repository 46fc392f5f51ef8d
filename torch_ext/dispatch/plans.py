"""Plans a kernel for real tensors: checks its operands, chooses a backend, allocates and launches.

Every launch passes through here. The cases that need no kernel are settled before a backend is
asked, so that all backends agree on them.
"""

from collections.abc import Callable, Sequence
from functools import lru_cache, partial
from typing import Any, NamedTuple

import torch
from torch import Tensor

from torch_ext.call.operands import Footprint, check_countable, check_storage, footprints
from torch_ext.call.spec import Operand, describe
from torch_ext.dispatch.choice import backend_for, forced
from torch_ext.dispatch.declaration import Declaration
from torch_ext.dispatch.torch_private import empty_strided_cpu
from torch_ext.kernels.backend import Launcher

CACHED_PLANS = 1024


class Plan(NamedTuple):
    """One kernel, for tensors that are like `operands`. A backward pass keeps it."""

    kernel: Declaration
    operands: Sequence[Operand]
    options: tuple[Any, ...]
    backend: str | None  # a name from `use_backend`
    run: Callable[..., Any]  # from the tensors to the results. It trusts their storage.


def make_plan(
    kernel: Declaration, operands: Sequence[Operand], options: tuple[Any, ...], backend: str | None
) -> Plan:
    results = kernel.laid_out(operands, options)
    present = [each for each in results if each]
    for each in present:
        check_countable(each)
    launch = None
    if present and not any(0 in each.shape for each in (*operands, *present)):
        chosen = backend_for(operands[0].device, backend)
        launch = kernel.launcher(chosen, (*operands, *results), *options)
    run = _into_new(results, launch or partial(_clear, len(operands)))
    return Plan(kernel, operands, options, backend, run)


def plan_for(kernel: Declaration, tensors: Sequence[Tensor], options: tuple[Any, ...]) -> Plan:
    """A cached plan, once the tensors' memory is known to be there."""
    plan, needs = _cached(kernel, options, forced.get(), *map(describe, tensors))
    check_storage(tensors, needs)
    return plan


@lru_cache(CACHED_PLANS)
def _cached(
    kernel: Declaration, options: tuple[Any, ...], backend: str | None, *described: Any
) -> tuple[Plan, list[Footprint]]:
    operands = list(map(Operand._make, described))
    plan = make_plan(kernel, operands, options, backend)
    return plan, footprints(kernel.tensors, operands)


def allocator(result: Operand) -> Callable[[], Tensor]:
    shape, strides, dtype, device = result
    if device.type == "cpu" and empty_strided_cpu:  # the public one takes three times as long
        return partial(empty_strided_cpu, shape, strides, dtype)
    return partial(torch.empty_strided, shape, strides, dtype=dtype, device=device)


def _into_new(results: Sequence[Operand | None], launch: Launcher) -> Callable[..., Any]:
    allocators: list[Any] = [each and allocator(each) for each in results]
    allocate = allocators[0]

    def one(*tensors: Tensor) -> Tensor:
        result = allocate()
        launch(*tensors, result)
        return result

    def several(*tensors: Tensor) -> list[Tensor | None]:
        results = [each and each() for each in allocators]
        launch(*tensors, *results)
        return results

    return one if len(results) == 1 else several


def _clear(inputs: int, *tensors: Tensor | None) -> None:
    for result in tensors[inputs:]:
        if result is not None:
            result.zero_()
