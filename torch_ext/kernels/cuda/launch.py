"""Compiling and launching a kernel without Triton's JIT wrapper.

The wrapper costs more than a small kernel, and recompiles when a size becomes 1 or a multiple
of 16. Here a plan states each argument's type once: a `Number` is passed at run time, a tuple
holds further arguments, and anything else is compiled in.
"""

import functools
import threading
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch
import triton
import triton.language as tl
from torch import Tensor
from triton.compiler import ASTSource, CompiledKernel
from triton.runtime import driver

from torch_ext.call.spec import Operand, widened

INTERPRETED = triton.knobs.runtime.interpret
WARPS = 4
# The interpreter pays by the instruction, whatever its width, so it gets few and wide programs.
THREADS = 2048 if INTERPRETED else 32 * WARPS
BUSY_PROGRAMS = 1 if INTERPRETED else 8192  # several waves on the largest cards
VECTOR_BYTES = 16
MAX_REGISTERS = 255

_PREFIXES = {"int": "i", "uint": "u", "float": "fp", "bfloat": "bf"}
_TYPE_NAMES = {f"{a}{bits}": f"{b}{bits}" for a, b in _PREFIXES.items() for bits in (8, 16, 32, 64)}
_interpreter_lock = threading.Lock()  # the interpreter's state is global

Path = tuple[int, ...]


def device_function(function: Callable[..., Any]) -> Any:
    """`triton.jit` for what kernels call, without the interpreter's slow set-up per call."""
    jitted = triton.jit(function)
    return jitted.rewrite() if INTERPRETED else jitted


def has_vector_atomics(device: torch.device) -> bool:
    """Whether one instruction can add to four adjacent floats."""
    return INTERPRETED or driver.active.get_device_capability(device.index) >= (9, 0)


@dataclass(frozen=True)
class Number:
    """A run-time argument, which the compiler may take to be a multiple of `factor`.

    In a kernel's kind, its `value` is None.
    """

    value: Any
    dtype: torch.dtype
    factor: int = 1


_number_form = functools.cache(functools.partial(Number, None))


def scalar(value: float, dtype: torch.dtype) -> Number:
    """A run-time argument of float32 or float64."""
    return Number(value * 1.0, widened(dtype))


@dataclass(frozen=True)
class Pointer:
    """A tensor argument, read as `dtype`. A `vectorized` one must be aligned."""

    dtype: torch.dtype
    vectorized: bool = False


class Binary:
    """What the launches of one kind share: all that is compiled in, and the device."""

    def __init__(
        self,
        function: Any,
        pointers: Sequence[Pointer | None],
        forms: tuple[Any, ...],
        device: int | None,
    ) -> None:
        self.function, self.pointers, self.forms, self.device = function, pointers, forms, device
        self.kind = function, (*pointers, *forms), device
        self.vectorized = [i for i, each in enumerate(pointers) if each and each.vectorized]
        self.compiled: CompiledKernel | None = None


class Kernel:
    """`function` on a grid of `programs`, with all but its leading tensors bound.

    It runs on `device`, in that device's current stream, and is compiled when first called.
    Where a pointer is None, so is its tensor.
    """

    def __init__(
        self,
        function: Any,
        programs: tuple[int, int],
        device: torch.device,
        pointers: Sequence[Pointer | None],
        *arguments: Any,
    ) -> None:
        self.programs = programs
        self._values, forms = _split(arguments)
        self.binary = Binary(function, pointers, forms, device.index)

    def __call__(self, *tensors: Any) -> None:
        if INTERPRETED:
            return self._interpret(tensors)
        active, binary = driver.active, self.binary
        if active.get_current_device() != binary.device:
            with torch.cuda.device(binary.device):
                return self(*tensors)
        addresses: list[Any] = [None if tensor is None else tensor.data_ptr() for tensor in tensors]
        for position in binary.vectorized:
            if addresses[position] % VECTOR_BYTES:
                aligned = _aligned_copy(tensors[position])
                return self(*tensors[:position], aligned, *tensors[position + 1 :])
        compiled = binary.compiled
        if compiled is None:
            compiled = binary.compiled = _load(*binary.kind)
        compiled.run(
            *self.programs,
            1,
            active.get_current_stream(binary.device),
            compiled.function,
            compiled.packed_metadata,
            None,  # the metadata and the two hooks of Triton's own profiler
            None,
            None,
            *addresses,
            *self._values,
        )

    def _interpret(self, tensors: Sequence[Tensor]) -> None:
        from triton.runtime.interpreter import interpreter_builder as builder

        # Outside debug mode these checks assert nothing, and they take half of the time.
        builder.options = replace(builder.options, sanitize_overflow=False)
        binary = self.binary
        views = [
            p and t.detach().view(p.dtype) for t, p in zip(tensors, binary.pointers, strict=True)
        ]
        with _interpreter_lock, np.errstate(all="ignore"):
            binary.function[self.programs](*views, *_interpreted(binary.forms, self._values))


@functools.cache
def _load(function: Any, forms: tuple[Any, ...], device: int) -> CompiledKernel:
    """The kernel, loaded on `device`, which is the current one."""
    constants, factors = [], []
    for path, leaf in _leaves(forms):
        if isinstance(leaf, Number) and leaf.factor > 1:
            factors.append((path, leaf.factor))
        elif isinstance(leaf, Pointer) and leaf.vectorized:
            factors.append((path, VECTOR_BYTES))
        elif _type_name(leaf) == "constexpr":
            constants.append((path, leaf))
    source = ASTSource(
        function,
        signature=dict(zip(function.arg_names, _map(_type_name, forms), strict=True)),
        constexprs=dict(constants),
        attrs={path: [["tt.divisibility", factor]] for path, factor in factors},
    )
    # Only a written `tl.fma` fuses, so all kernels round a coordinate alike and agree on its cell.
    options = {"num_warps": WARPS, "enable_fp_fusion": False}
    # Left to itself, ptxas now and then spills a register to fit more threads.
    for register_limit in (None, MAX_REGISTERS):
        compiled = triton.compile(source, options=options | {"maxnreg": register_limit})
        compiled[1, 1, 1]  # loads it, before another thread can see it
        compiled.module = None  # never unload it: that prints errors as Python exits
        if not compiled.n_spills:
            break
    return compiled


def _aligned_copy(tensor: Tensor) -> Tensor:
    """The same values and strides in new memory. Only inputs need it: results are new already."""
    span = tensor.as_strided((Operand.of(tensor).span,), (1,))
    return span.clone().as_strided(tensor.shape, tensor.stride())


def _map(convert: Callable[[Any], Any], tree: Any) -> Any:
    if not isinstance(tree, tuple):
        return convert(tree)
    return getattr(tree, "_make", tuple)([_map(convert, each) for each in tree])


def _leaves(tree: Any, path: Path = ()) -> Iterator[tuple[Path, Any]]:
    if isinstance(tree, tuple):
        for position, each in enumerate(tree):
            yield from _leaves(each, (*path, position))
    else:
        yield path, tree


def _type_name(form: Any) -> str:
    if not isinstance(form, Pointer | Number):
        return "constexpr"
    return "*" * isinstance(form, Pointer) + _TYPE_NAMES[_name(form.dtype)]


def _name(dtype: torch.dtype) -> str:
    return str(dtype).removeprefix("torch.")


def _split(tree: tuple[Any, ...]) -> tuple[Any, Any]:
    """What the launcher takes, and the tree's form, in which the numbers have no values.

    The launcher reads plain tuples three times as fast as named ones.
    """
    values, forms = [], []
    for form in tree:
        value = None
        if type(form) is Number:
            value, form = form.value, _number_form(form.dtype, form.factor)
        elif isinstance(form, tuple):
            value, form = _split(form)
        values.append(value)
        forms.append(form)
    return tuple(values), tuple.__new__(type(tree), forms)


def _interpreted(form: Any, value: Any) -> Any:
    """The argument with the type that it has on a GPU, where the interpreter would guess one."""
    from triton.runtime.interpreter import TensorHandle

    if isinstance(form, tuple):
        return tuple.__new__(type(form), map(_interpreted, form, value))
    if not isinstance(form, Number):
        return None if form is None else tl.constexpr(form)
    dtype = getattr(tl, _name(form.dtype))
    return tl.tensor(TensorHandle(np.array([value], _name(form.dtype)), dtype), dtype)
