"""An operation: the op that a captured program records for a call, and what it decomposes into.

That is kernels or, for ONNX and TorchScript, their stock forms. The choice is made here and not in
the public functions because a program that was captured earlier has already passed through those.
"""

import sys
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from contextvars import ContextVar
from typing import Any

import torch
from torch import Tensor
from torch.compiler import is_dynamo_compiling

from torch_ext.call.shapes import as_ints
from torch_ext.call.spec import HALVES, Operand
from torch_ext.dispatch.autograd import check_memory
from torch_ext.dispatch.declaration import argument_types, define, frozen, library
from torch_ext.dispatch.eager import Run
from torch_ext.dispatch.kernel import Kernel
from torch_ext.dispatch.torch_private import is_tracing, tracer_paused
from torch_ext.stock.form import ANY_OPSET

Bind = Callable[..., Run]  # of a kernel and its options

_keeps_kernels = ContextVar("gridwarp_keeps_kernels", default=False)


class Operation:
    """Declaring one registers it.

    Args:
        schema: of its op. Saved programs hold it, so it never changes.
        prepare: takes `bind` and the op's arguments, with an `Operand` for each tensor. It checks
            them, and returns the function that takes the tensors and computes the result.
            `bind(kernel, *options)` gives a function that runs a kernel on its tensors; each serves
            one place in the code. Under TorchScript's tracer, a size that must follow the input has
            to come from a tensor inside the returned function, or from the op's list of sizes.
        autocast: the tensors that autocast may widen, each with the tensor of its coordinates.
    """

    def __init__(
        self, schema: str, prepare: Callable[..., Run], autocast: Mapping[str, str] = {}
    ) -> None:
        name, self._op = define(schema)
        self._prepare, self._autocast, self._types = prepare, autocast, argument_types(schema)
        for key in ("CompositeImplicitAutograd", "FuncTorchBatchedDecomposition"):
            library.impl(name, self._decomposed, key)

    def __call__(self, *arguments: Any) -> Tensor:
        if not is_dynamo_compiling() and is_tracing():
            return self._decomposed(*arguments)  # the tracer would not look inside an op
        return self._op(*arguments)

    def prepared(self, bind: Bind, arguments: Sequence[Any]) -> Run:
        """The function that gives the result for tensors like those among the `arguments`."""
        named = {
            name: Operand.of(each) if isinstance(each, Tensor) else frozen(each)
            for name, each in zip(self._types, arguments, strict=True)
        }
        cast = [x for x, other in self._autocast.items() if is_autocast(named[x], named[other])]
        named |= {name: named[name]._replace(dtype=torch.float32) for name in cast}
        run = self._prepare(bind, *named.values())
        if not cast:
            return run
        widens = [name in cast for name, each in named.items() if isinstance(each, Operand)]
        return lambda *tensors: run(
            *(x.float() if widen else x for x, widen in zip(tensors, widens, strict=True))
        )

    def _decomposed(self, *arguments: Any) -> Tensor:
        named = zip(self._types, arguments, strict=True)
        tensors = {name: each for name, each in named if isinstance(each, Tensor)}
        check_memory(list(tensors), list(tensors.values()))
        bind = _bind_stock if wants_stock_ops() and not _keeps_kernels.get() else _bind_kernel
        with tracer_paused():
            run = self.prepared(bind, arguments)
        return run(*tensors.values())


def _bind_kernel(kernel: Kernel, *options: Any) -> Run:
    return lambda *tensors: kernel(*tensors, *options)


def _bind_stock(kernel: Kernel, *options: Any) -> Run:
    def run(*tensors: Tensor) -> Tensor:
        assert kernel.stock
        with tracer_paused():
            plain = [as_ints(each) if type(each) is tuple else each for each in options]
            kernel.results(*map(Operand.of, tensors), *plain)
        return kernel.stock.form(*tensors, *options, ANY_OPSET)

    return run


def is_autocast(data: Operand | Tensor, other: Operand | Tensor) -> bool:
    """Whether autocast widens `data` for torch's sampler: on the CPU, or beside a float32."""
    if data.dtype not in HALVES or (device := data.device.type) == "meta":
        return False
    return torch.is_autocast_enabled(device) and (device == "cpu" or other.dtype == torch.float32)


def under_autocast(tensor: Tensor) -> bool:
    return not tensor.is_meta and torch.is_autocast_enabled(tensor.device.type)


def without_autocast(tensor: Tensor) -> AbstractContextManager[Any]:
    """Nothing where it is off already, since an export would record the block."""
    if under_autocast(tensor):
        return torch.autocast(tensor.device.type, enabled=False)
    return nullcontext()


def wants_stock_ops() -> bool:
    """Whether the result goes into an ONNX or TorchScript graph, which cannot hold our ops."""
    return is_tracing() or ("torch.onnx" in sys.modules and torch.onnx.is_in_onnx_export())


@contextmanager
def keeping_kernels() -> Iterator[None]:
    """Leaves the kernels' ops in an ONNX capture, for an exporter that knows its runtime."""
    token = _keeps_kernels.set(True)
    try:
        yield
    finally:
        _keeps_kernels.reset(token)
