"""A declared kernel, as an op of torch.library and as a function that goes around that op."""

from collections.abc import Sequence
from functools import partial
from typing import Any

import torch
from torch import Tensor

from torch_ext.call.spec import Operand, Spec
from torch_ext.dispatch.autograd import KernelFunction, OpFunction, check_memory, needs_gradient
from torch_ext.dispatch.batching import run_folded
from torch_ext.dispatch.choice import forced
from torch_ext.dispatch.declaration import Declaration, library
from torch_ext.dispatch.eager import Run, call
from torch_ext.dispatch.plans import Plan, make_plan, plan_for
from torch_ext.dispatch.torch_private import (
    below_autograd,
    direct_apply,
    is_transformed,
    may_carry_a_derivative,
    record_in_op,
)

KERNELS: list["Kernel"] = []


class Kernel(Declaration):
    """Declaring one registers it. Calling it is differentiable, in every mode and under vmap."""

    def __post_init__(self) -> None:
        super().__post_init__()
        self.recorded_by(type(self.name.title(), (KernelFunction, torch.autograd.Function), {}))
        self._record_in_op = direct_apply(type(self.name.title(), (OpFunction,), {}))
        library.impl(self.name, self._on_real_tensors, "CompositeExplicitAutograd")
        library.impl(self.name, self._on_autograd, "Autograd", with_keyset=True)
        torch.library.register_fake(self.op, self._on_fake_tensors, lib=library)
        if self.tangent:
            torch.library.register_vmap(self.op, partial(run_folded, self), lib=library)
        else:
            library.impl(self.name, self._unfused_op, "FuncTorchBatchedDecomposition")
        KERNELS.append(self)

    def recorded_by(self, function: Any) -> Any:
        """Names an eager call's node in autograd's graph after this `KernelFunction`."""
        self._record = direct_apply(function)
        return function

    def __call__(self, *arguments: Any) -> Any:
        count = len(self.tensors)
        return call(self, arguments[count:], *arguments[:count])

    def through_op(self, tensors: Sequence[Tensor], options: tuple[Any, ...]) -> Any:
        encoded = [each.encode() if isinstance(each, Spec) else each for each in options]
        return self.only_wanted(self.op(*tensors, *encoded), options)

    def specialized(self, tensors: Sequence[Tensor], options: tuple[Any, ...]) -> Run:
        records = needs_gradient(tensors)
        if records and not self._has_backward(tensors, options):
            return lambda *tensors: self._unfused(tensors, options)
        plan = make_plan(self, list(map(Operand.of, tensors)), options, forced.get())
        return partial(self._record, plan) if records else plan.run

    def _has_backward(self, tensors: Sequence[Tensor], options: Sequence[Any]) -> bool:
        compound = self.is_compound and self.is_compound(*tensors, *options)
        return self.backward is not None and not compound

    def _unfused(self, tensors: Sequence[Tensor], options: Sequence[Any]) -> Any:
        assert self.unfused
        check_memory(self.tensors, tensors)
        return self.only_wanted(self.unfused(*tensors, *options), options)

    # The op's own kernels, which take its arguments and return its results.

    def _unfused_op(self, *arguments: Any) -> Any:
        return _returned(self._unfused(*self.decoded(arguments)), arguments[0])

    def _on_real_tensors(self, *arguments: Any) -> Any:
        tensors, options = self.decoded(arguments)
        return _returned(plan_for(self, tensors, options).run(*tensors), tensors[0])

    def _on_fake_tensors(self, *arguments: Any) -> Any:
        tensors, options = self.decoded(arguments)
        results = [
            each and tensors[0].new_empty_strided(each.shape, each.strides, dtype=each.dtype)
            for each in self.laid_out(list(map(Operand.of, tensors)), options)
        ]
        return _returned(results if len(results) > 1 else results[0], tensors[0])

    def _on_autograd(self, keys: Any, *arguments: Any) -> Any:
        tensors, options = self.decoded(arguments)
        transformed = is_transformed()
        if not self._has_backward(tensors, options) or (transformed and not self.tangent):
            if transformed or needs_gradient(tensors):
                return self._unfused_op(*arguments)
        elif any(map(may_carry_a_derivative, tensors)):
            rest = arguments[len(tensors) :]
            plan = partial(Plan, self, list(map(Operand.of, tensors)), options, forced.get())
            return record_in_op(
                lambda run: self._record_in_op(plan(run), *tensors),
                lambda *tensors: below_autograd(self.op, keys, *tensors, *rest),
            )
        return below_autograd(self.op, keys, *arguments)  # as when a compiled graph runs


def _returned(results: Any, like: Tensor) -> Any:
    """Batched gradients need an op to return a fixed number, so None becomes an empty tensor."""
    if isinstance(results, Tensor):
        return results
    return tuple(like.new_empty(0) if each is None else each for each in results)
