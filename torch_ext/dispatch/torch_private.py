"""Every private name of torch that we use. Test a change here on the oldest and newest torch."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import torch
from torch import Tensor
from torch._functorch.utils import enable_single_level_autograd_function
from torch._subclasses.fake_tensor import FakeTensor
from torch._subclasses.functional_tensor import FunctionalTensor
from torch.autograd import forward_ad
from torch.compiler import is_dynamo_compiling
from torch.overrides import has_torch_function_variadic

# Records on one level of torch.func, as torch's own operators do. The public Function cannot be
# applied from inside an operator.
SingleLevelFunction: Any = torch.autograd.function._SingleLevelFunction

_guards: Any = torch._C._dynamo.guards
empty_strided_cpu = _guards._empty_strided_cpu
is_tracing = torch._C._is_tracing
_transforms_active = torch._C._are_functorch_transforms_active
_subclass_like = torch._C._dispatch_isTensorSubclassLike


def is_watched(first: Any, second: Any) -> bool:
    """Whether something that the dispatcher does not know of must see a call on these."""
    return (
        is_dynamo_compiling()
        or has_torch_function_variadic(first, second)
        or forward_ad._current_level >= 0
    )


def are_plain(first: Any, second: Any) -> bool:
    """Whether both are tensors whose memory holds their values, with nothing watching the call."""
    if is_watched(first, second) or _transforms_active() or is_tracing():
        return False
    return _is_plain(first) and _is_plain(second)


def _is_plain(tensor: Any) -> bool:
    return isinstance(tensor, Tensor) and not (
        _subclass_like(tensor)  # also batched, fake, meta and sparse tensors, and dispatch modes
        or tensor.is_mkldnn
        or tensor.is_neg()
        or tensor._is_zerotensor()
    )


def guard_like(*tensors: Tensor) -> Callable[..., bool]:
    """A quick test that tensors are like these in all but their values.

    It compares class, dtype, device, shape, strides, `requires_grad` and the dispatcher's state,
    which covers autocast, tracing, torch.func and dispatch modes. Dynamo guards graphs with it.
    """
    return _guards.TensorGuards(*tensors, dynamic_dims_sizes=None, dynamic_dims_strides=None).check


def is_differentiating() -> bool:
    """Whether what runs now may itself be differentiated, in either mode."""
    return torch.is_grad_enabled() or forward_ad._current_level >= 0 or _transforms_active()


def direct_apply(function: Any) -> Callable[..., Tensor]:
    """`function.apply` without the Python layer that serves torch.func."""
    return torch._C._FunctionBase.__dict__["apply"].__get__(None, function)


def below_autograd(op: Any, keys: Any, *arguments: Any) -> Any:
    with torch._C._AutoDispatchBelowAutograd():
        return op.redispatch(keys & torch._C._after_autograd_keyset, *arguments)


def autograd_kernel(op: Any, function: Any) -> Callable[..., Tensor]:
    """An Autograd kernel for `op`. `function.forward(ctx, run, *arguments)` must return `run()`."""
    apply = direct_apply(function)

    def kernel(keys: Any, *arguments: Any) -> Tensor:
        if not any(map(_may_carry_a_derivative, arguments)):  # as when a compiled graph runs
            return below_autograd(op, keys, *arguments)
        backward_on, forward_on = torch.is_grad_enabled(), torch._C._is_fwd_grad_enabled()

        def run() -> Tensor:
            # A Function's forward turns both modes off, but outer levels of torch.func need them.
            with torch.set_grad_enabled(backward_on), forward_ad._set_fwd_grad_enabled(forward_on):
                return below_autograd(op, keys, *arguments)

        with enable_single_level_autograd_function():
            return apply(run, *arguments)

    return kernel


def _may_carry_a_derivative(argument: Any) -> bool:
    return isinstance(argument, Tensor) and (
        (argument.requires_grad and torch.is_grad_enabled())
        or _subclass_like(argument)
        or torch._unpack_dual(argument, 0).tangent is not None
    )


@contextmanager
def primals(ctx: Any) -> Iterator[list[Tensor]]:
    """For a jvp: its saved tensors without their tangents, while outer levels still see theirs."""
    with forward_ad._set_fwd_grad_enabled(True):
        yield [torch._unpack_dual(tensor, 0).primal for tensor in ctx.saved_tensors]


@contextmanager
def tracer_paused() -> Iterator[None]:
    """Under torch.jit.trace, sizes are plain ints inside this block."""
    state = torch._C._get_tracing_state()
    if state is None:
        yield
        return
    torch._C._set_tracing_state(None)  # type: ignore[attr-defined]
    try:
        yield
    finally:
        torch._C._set_tracing_state(state)  # type: ignore[attr-defined]


def prepare_to_replace_builtin(replacement: Callable[..., Tensor], op_name: str) -> None:
    """Lets TorchScript see through `replacement`, and has Dynamo list torch's originals first."""
    from torch._dynamo.trace_rules import get_torch_obj_rule_map
    from torch.jit._builtins import _register_builtin

    get_torch_obj_rule_map()
    _register_builtin(replacement, op_name)


def has_own_dispatch(tensor: Tensor) -> bool:
    """Whether this is a subclass, such as DTensor, that implements torch's operators itself."""
    kind = type(tensor)
    if kind in (Tensor, torch.nn.Parameter, FakeTensor, FunctionalTensor):
        return False
    return kind.__torch_dispatch__ is not Tensor.__torch_dispatch__
