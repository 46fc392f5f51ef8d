"""Compiling and launching a kernel without Triton's JIT wrapper.

The wrapper costs more than a small kernel, and recompiles when a size becomes 1 or a multiple
of 16. Here a plan states each argument's type once: a numpy scalar or a `Multiple` is passed at
run time, a tuple holds further arguments, and anything else is compiled in.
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

INTERPRETED = triton.knobs.runtime.interpret
WARPS = 4
# The interpreter pays by the instruction, whatever its width, so it gets few and wide programs.
THREADS = 2048 if INTERPRETED else 32 * WARPS
BUSY_PROGRAMS = 1 if INTERPRETED else 8192  # several waves on the largest cards
VECTOR_BYTES = 16
MAX_REGISTERS = 255

_PREFIXES = {"int": "i", "uint": "u", "float": "fp", "bfloat": "bf"}
_TYPE_NAMES = {f"{a}{bits}": f"{b}{bits}" for a, b in _PREFIXES.items() for bits in (8, 16, 32, 64)}
_NUMBERS: dict[Any, Any] = dict.fromkeys((np.int32, np.int64, np.uint32, np.uint64), int)
_NUMBERS |= dict.fromkeys((np.float32, np.float64), float)
_interpreter_lock = threading.Lock()  # the interpreter's state is global

Path = tuple[int, ...]


def device_function(function: Callable[..., Any]) -> Any:
    """`triton.jit` for what kernels call, without the interpreter's slow set-up per call."""
    jitted = triton.jit(function)
    return jitted.rewrite() if INTERPRETED else jitted


def has_vector_atomics(device: torch.device) -> bool:
    """Whether one instruction can add to four adjacent floats."""
    return INTERPRETED or driver.active.get_device_capability(device.index) >= (9, 0)


def scalar(value: float, dtype: torch.dtype) -> np.floating:
    """A run-time argument of float32 or float64."""
    return np.float64(value) if dtype == torch.float64 else np.float32(value)


@dataclass(frozen=True)
class Multiple:
    """A run-time integer that the compiler may take to be a multiple of `factor`."""

    value: Any
    factor: int


_multiple_form: Any = functools.cache(Multiple)


@dataclass(frozen=True)
class Pointer:
    """A tensor argument, read as `dtype`. A `vectorized` one must be aligned."""

    dtype: torch.dtype
    vectorized: bool = False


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
        self.function = function
        self.programs = programs
        self.device = device.index
        self.pointers = tuple(pointers)
        self.arguments = arguments
        self._vectorized = [
            i for i, pointer in enumerate(pointers) if pointer and pointer.vectorized
        ]
        self._values, forms = _split(arguments)
        # All that is compiled in, and the device. Kernels of one kind share one binary.
        self.kind = function, (*pointers, *forms), self.device
        self._compiled: CompiledKernel | None = None

    def __call__(self, *tensors: Any) -> None:
        if INTERPRETED:
            return self._interpret(tensors)
        active = driver.active
        if active.get_current_device() != self.device:
            with torch.cuda.device(self.device):
                return self(*tensors)
        addresses: list[Any] = [None if tensor is None else tensor.data_ptr() for tensor in tensors]
        for position in self._vectorized:
            if addresses[position] % VECTOR_BYTES:
                aligned = _aligned_copy(tensors[position])
                return self(*tensors[:position], aligned, *tensors[position + 1 :])
        compiled = self._compiled
        if compiled is None:
            compiled = self._compiled = _load(*self.kind)
        compiled.run(
            *self.programs,
            1,
            active.get_current_stream(self.device),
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
        views = [
            p and t.detach().view(p.dtype) for t, p in zip(tensors, self.pointers, strict=True)
        ]
        with _interpreter_lock, np.errstate(all="ignore"):
            self.function[self.programs](*views, *_map(_interpreted, self.arguments))


@functools.cache
def _load(function: Any, forms: tuple[Any, ...], device: int) -> CompiledKernel:
    """The kernel, loaded on `device`, which is the current one."""
    constants, factors = [], []
    for path, leaf in _leaves(forms):
        if isinstance(leaf, Multiple):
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
    steps = zip(tensor.shape, tensor.stride(), strict=True)
    span = tensor.as_strided((1 + sum((size - 1) * step for size, step in steps),), (1,))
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
    if isinstance(form, Pointer):
        return "*" + _TYPE_NAMES[str(form.dtype).removeprefix("torch.")]
    form = form.value if isinstance(form, Multiple) else form
    return _TYPE_NAMES[form.__name__] if form in _NUMBERS else "constexpr"


def _split(tree: tuple[Any, ...]) -> tuple[Any, Any]:
    """What the launcher takes, and the tree's form, which has each number's type in its place.

    The launcher reads plain tuples three times as fast as named ones.
    """
    values, forms = [], []
    for form in tree:
        value, kind = None, type(form)
        if kind in _NUMBERS:
            value, form = _NUMBERS[kind](form), kind
        elif isinstance(form, tuple):
            value, form = _split(form)
        elif kind is Multiple:
            value, form = int(form.value), _multiple_form(type(form.value), form.factor)
        values.append(value)
        forms.append(form)
    return tuple(values), tuple.__new__(type(tree), forms)


def _interpreted(leaf: Any) -> Any:
    """The argument with the type that it has on a GPU, where the interpreter would guess one."""
    from triton.runtime.interpreter import TensorHandle

    number = leaf.value if isinstance(leaf, Multiple) else leaf
    if type(number) not in _NUMBERS:
        return None if leaf is None else tl.constexpr(leaf)
    dtype = getattr(tl, type(number).__name__)
    return tl.tensor(TensorHandle(np.array([number]), dtype), dtype)
