"""Every private name of torch that the sampler uses.

Each is looked up with what to do if a torch lacks it: take a slower way, or refuse the one feature
that needs it. Test a change here on the oldest and the newest torch.
"""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, nullcontext
from functools import partial
from pkgutil import resolve_name
from typing import Any

import torch
from torch import Tensor
from torch.autograd import forward_ad
from torch.compiler import is_dynamo_compiling
from torch.overrides import has_torch_function


def _find(name: str, otherwise: Any = None) -> Any:
    try:
        return resolve_name(name)
    except (AttributeError, ImportError):
        return otherwise


def _needed(name: str, feature: str) -> Any:
    def refuse(*_: Any) -> None:
        raise RuntimeError(
            f"{feature} needs {name.replace(':', '.')}, which torch {torch.__version__} lacks. "
            "Upgrade gridwarp, or use an earlier torch."
        )

    return _find(name, refuse)


def _assume_so(*_: Any) -> bool:
    """In place of a test that decides against a fast path."""
    return True


# Records on one level of torch.func, as torch's own operators do. The public Function cannot be
# applied from inside an operator under torch.func, but serves everywhere else.
SingleLevelFunction = _find("torch.autograd.function:_SingleLevelFunction", torch.autograd.Function)
_allow_single_level = _find(
    "torch._functorch.utils:enable_single_level_autograd_function", nullcontext
)
empty_strided_cpu = _find("torch:_C._dynamo.guards._empty_strided_cpu")
is_tracing = _find("torch:_C._is_tracing", torch.jit.is_tracing)
transforms_active = _find("torch:_C._are_functorch_transforms_active", _assume_so)
_subclass_like = _find("torch:_C._dispatch_isTensorSubclassLike", _assume_so)
_is_zero_tensor = _find("torch:Tensor._is_zerotensor", _assume_so)
_TensorGuards = _find("torch:_C._dynamo.guards.TensorGuards")
_FunctionBase = _find("torch:_C._FunctionBase")
_skip_autograd = _find("torch:_C._AutoDispatchBelowAutograd", torch.no_grad)
_keys_after_autograd = _find("torch:_C._after_autograd_keyset")
_forward_mode_on = _find("torch:_C._is_fwd_grad_enabled", _assume_so)
_set_forward_mode = _find("torch.autograd.forward_ad:_set_fwd_grad_enabled")
_unpack_dual = _find("torch:_unpack_dual", lambda x, level: forward_ad.unpack_dual(x, level=level))
_knows_dual_level = hasattr(forward_ad, "_current_level")
_tracing_state = _needed("torch:_C._get_tracing_state", "torch.jit.trace")
_set_tracing_state = _needed("torch:_C._set_tracing_state", "torch.jit.trace")
_dispatch_modes = _find("torch.utils._python_dispatch:_get_current_dispatch_mode_stack", tuple)
_saved_tensor_hooks = _find("torch:_C._autograd._top_saved_tensors_default_hooks")
assert_later = _find("torch:_assert_async", _assume_so)  # when a compiled graph runs
_will_run = _find("torch:_C._will_engine_execute_node", _assume_so)
_named_range = _find("torch:_C._profiler._RecordFunctionFast", torch.profiler.record_function)
is_profiling = partial(getattr, torch.autograd.profiler, "_is_profiler_enabled", True)
_UNSET = _find("torch.utils._config_module:_UNSET_SENTINEL")
_TRACED_KINDS = (
    _find("torch._subclasses.fake_tensor:FakeTensor"),
    _find("torch._subclasses.functional_tensor:FunctionalTensor"),
)


def is_watched(tensors: Sequence[Any]) -> bool:
    """Whether Dynamo, a `__torch_function__` or forward mode must see a call on these tensors."""
    return (
        is_dynamo_compiling()
        or has_torch_function(tensors)
        or not _knows_dual_level
        or forward_ad._current_level >= 0
    )


def _in_forward_mode() -> bool:
    return not _knows_dual_level or forward_ad._current_level >= 0


def is_transformed() -> bool:
    """Whether forward mode or torch.func is at work."""
    return _in_forward_mode() or transforms_active()


def are_plain(*tensors: Any) -> bool:
    """Whether these are tensors whose memory holds their values, with nothing watching the call."""
    if is_watched(tensors) or transforms_active() or is_tracing():
        return False
    return all(map(is_plain, tensors))


def is_plain(tensor: Any) -> bool:
    return has_memory(tensor) and not tensor.is_neg()


def has_memory(tensor: Any) -> bool:
    return isinstance(tensor, Tensor) and not (
        _subclass_like(tensor)  # also batched, fake, meta and sparse tensors, and dispatch modes
        or tensor.is_mkldnn
        or _is_zero_tensor(tensor)
    )


def guard_like(*tensors: Tensor) -> Callable[..., bool]:
    """A quick test that tensors are like these in all but their values.

    It compares class, dtype, device, shape, strides, `requires_grad` and the dispatcher's state,
    which covers autocast, tracing, torch.func and dispatch modes. Dynamo guards graphs with it.
    """
    if _TensorGuards is None:
        return lambda *_: False
    if len(set(map(id, tensors))) < len(tensors):  # torch's test refuses a tensor that comes twice
        guards = list(map(guard_like, tensors))
        return lambda *tensors: all(fits(x) for fits, x in zip(guards, tensors, strict=True))
    return _TensorGuards(*tensors, dynamic_dims_sizes=None, dynamic_dims_strides=None).check


def is_differentiating() -> bool:
    """Whether what runs now may itself be differentiated, in either mode."""
    return torch.is_grad_enabled() or is_transformed()


def is_wanted(ctx: Any, position: int) -> bool:
    """Whether this backward pass uses the gradient for the Function's tensor at `position`.

    `needs_input_grad` also says yes for a tensor that `torch.autograd.grad` was not asked about.
    """
    node = ctx.next_functions[position][0]
    try:
        return node is not None and _will_run(node)
    except RuntimeError:  # torch's way to say that this is one of the leaves that were asked about
        return True


def direct_apply(function: Any) -> Callable[..., Tensor]:
    """torch's `apply` for `function`, without the Python layer that serves torch.func."""
    owner = _FunctionBase or torch.autograd.Function
    return vars(owner)["apply"].__get__(None, function)


def below_autograd(op: Any, keys: Any, *arguments: Any) -> Any:
    with _skip_autograd():
        if _keys_after_autograd is None:
            return op(*arguments)
        return op.redispatch(keys & _keys_after_autograd, *arguments)


def record_in_op(record: Callable[..., Tensor], compute: Callable[..., Tensor]) -> Tensor:
    """For an op's Autograd kernel. `record(run)` applies a Function whose forward calls `run`."""
    backward_on, forward_on = torch.is_grad_enabled(), _forward_mode_on()

    def run(*tensors: Tensor) -> Tensor:
        # A Function's forward turns both modes off, but outer levels of torch.func need them.
        with torch.set_grad_enabled(backward_on), _forward_mode(forward_on):
            return compute(*tensors)

    with _allow_single_level():
        return record(run)


def _forward_mode(on: bool) -> Any:
    if _set_forward_mode is None and not _in_forward_mode():
        return nullcontext()
    name = "torch.autograd.forward_ad:_set_fwd_grad_enabled"
    return (_set_forward_mode or _needed(name, "forward-mode differentiation"))(on)


def may_carry_a_derivative(tensor: Tensor) -> bool:
    return (
        (tensor.requires_grad and torch.is_grad_enabled())
        or _subclass_like(tensor)
        or _unpack_dual(tensor, 0).tangent is not None
    )


def profiled(name: str, function: Callable[..., Any], *arguments: Any) -> Any:
    """Calls `function`, which a profile then shows as it would show an op of that name."""
    if not is_profiling():
        return function(*arguments)
    with _named_range(f"gridwarp::{name}"):
        return function(*arguments)


@contextmanager
def primals(tensors: Any) -> Iterator[list[Tensor]]:
    """For a jvp: these tensors without their tangents, while outer levels still see theirs."""
    with _forward_mode(True):
        yield [_unpack_dual(tensor, 0).primal for tensor in tensors]


@contextmanager
def tracer_paused() -> Iterator[None]:
    """Under torch.jit.trace, sizes are plain ints inside this block."""
    if is_dynamo_compiling() or not is_tracing():
        yield
        return
    state = _tracing_state()
    _set_tracing_state(None)
    try:
        yield
    finally:
        _set_tracing_state(state)


def shape_to_check(tensor: Tensor) -> Any:
    """The shape, in plain ints under torch.jit.trace, where comparing its sizes would warn."""
    if not torch.jit.is_tracing():  # the form of the test that Dynamo can follow
        return tensor.shape
    with tracer_paused():
        return tensor.shape


def prepare_to_replace_builtin(replacement: Callable[..., Tensor], op_name: str) -> None:
    """Lets TorchScript see through `replacement`, and has Dynamo list torch's originals first."""
    _find("torch._dynamo.trace_rules:get_torch_obj_rule_map", tuple)()
    _find("torch.jit._builtins:_register_builtin", _assume_so)(replacement, op_name)


def tag_compiler_cache(suffix: str, on: bool) -> None:
    """Adds `suffix` to the keys of the compiler's disk cache in all threads, or takes it off.

    An assignment to the setting would reach only this thread.
    """
    config = torch.compiler.config
    entry: Any = getattr(config, "_config", {}).get("cache_key_tag")
    if _UNSET is None or not hasattr(entry, "env_value_force"):
        config.cache_key_tag = config.cache_key_tag.removesuffix(suffix) + suffix * on
        return
    entry.env_value_force = _UNSET
    if on:
        entry.env_value_force = config.cache_key_tag + suffix


def has_own_dispatch(tensor: Tensor) -> bool:
    """Whether this is a subclass, such as DTensor, that implements torch's operators itself."""
    kind = type(tensor)
    if kind in (Tensor, torch.nn.Parameter, *_TRACED_KINDS):
        return False
    return kind.__torch_dispatch__ is not Tensor.__torch_dispatch__


def in_checkpoint() -> bool:
    """Whether a checkpoint is noting which tensors are saved, to expect the same ones later."""
    if _saved_tensor_hooks is None:
        return True
    hooks = _saved_tensor_hooks(True)
    return bool(hooks) and getattr(hooks[0], "__module__", None) == "torch.utils.checkpoint"


def in_selective_checkpoint() -> bool:
    """Whether a checkpoint is noting which operators run, to expect the same ones later."""
    modes = _dispatch_modes()
    return bool(modes) and any(type(mode).__module__ == "torch.utils.checkpoint" for mode in modes)
