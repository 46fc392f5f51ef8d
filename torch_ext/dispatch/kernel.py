"""A declared kernel, as an op of torch.library and as a function that goes around that op."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import torch
from torch import Tensor

from torch_ext.call.spec import Operand, Spec
from torch_ext.dispatch.autograd import KernelFunction, check_memory, needs_gradient
from torch_ext.dispatch.batching import run_folded
from torch_ext.dispatch.choice import forced
from torch_ext.dispatch.declaration import Declaration, library
from torch_ext.dispatch.plans import Plan, make_plan, plan_for
from torch_ext.dispatch.torch_private import (
    are_plain,
    below_autograd,
    direct_apply,
    is_transformed,
    may_carry_a_derivative,
    profiled,
    record_in_op,
)

KERNELS: list["Kernel"] = []


class Kernel(Declaration):
    """Declaring one registers it. Calling it is differentiable, in every mode and under vmap."""

    def __post_init__(self) -> None:
        super().__post_init__()
        self.recorded_by(type(self.name.title(), (KernelFunction,), {}))
        library.impl(self.name, self._on_real_tensors, "CompositeExplicitAutograd")
        library.impl(self.name, self._on_autograd, "Autograd", with_keyset=True)
        torch.library.register_fake(self.op, self._on_fake_tensors, lib=library)
        if self.tangent:
            torch.library.register_vmap(self.op, partial(run_folded, self), lib=library)
        else:
            library.impl(self.name, self._unfused_op, "FuncTorchBatchedDecomposition")
        KERNELS.append(self)

    def recorded_by(self, function: Any) -> Any:
        """Names the kernel's nodes in autograd's graph after this subclass of `KernelFunction`."""
        self._record = direct_apply(function)
        return function

    def __call__(self, *arguments: Any) -> Any:
        count = len(self.tensors)
        tensors, options = arguments[:count], arguments[count:]
        if are_plain(*tensors):
            return profiled(self.name, self._on_plain_tensors, tensors, options)
        encoded = [each.encode() if isinstance(each, Spec) else each for each in options]
        return self.only_wanted(self.op(*tensors, *encoded), options)

    def specialized(
        self, options: tuple[Any, ...], differentiable: bool, tensors: Sequence[Tensor]
    ) -> Callable[..., Any]:
        """The quickest way to run on plain tensors that are like these. It trusts their storage."""
        if differentiable and not self._has_backward(tensors, options):
            return lambda *tensors: self._on_plain_tensors(tensors, options)
        plan = make_plan(self, list(map(Operand.of, tensors)), options, forced.get())
        record, run = self._record, plan.run

        def recorded(*tensors: Tensor) -> Tensor:
            return record(plan, *tensors) if torch.is_grad_enabled() else run(*tensors)

        return recorded if differentiable else run

    def _has_backward(self, tensors: Sequence[Tensor], options: Sequence[Any]) -> bool:
        compound = self.is_compound and self.is_compound(*tensors, *options)
        return self.backward is not None and not compound

    def _on_plain_tensors(self, tensors: Sequence[Tensor], options: tuple[Any, ...]) -> Any:
        if not needs_gradient(tensors):
            return plan_for(self, tensors, options).run(*tensors)
        if self._has_backward(tensors, options):
            return self._record(plan_for(self, tensors, options), *tensors)
        return self._unfused(tensors, options)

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
                lambda run: self._record(plan(run), *tensors),
                lambda *tensors: below_autograd(self.op, keys, *tensors, *rest),
            )
        return below_autograd(self.op, keys, *arguments)  # as when a compiled graph runs


def _returned(results: Any, like: Tensor) -> Any:
    """Batched gradients need an op to return a fixed number, so None becomes an empty tensor."""
    if isinstance(results, Tensor):
        return results
    return tuple(like.new_empty(0) if each is None else each for each in results)
