"""A public function's way into an operation."""

from collections.abc import Callable, Sequence
from typing import Any

from torch import Tensor
from torch.compiler import is_dynamo_compiling

from torch_ext.call.arguments import check_tensors
from torch_ext.dispatch.eager import Run
from torch_ext.dispatch.kernel import Kernel
from torch_ext.dispatch.operation import Operation
from torch_ext.dispatch.torch_private import profiled

# An operation and the arguments of its op, among which are the call's tensors, in their order.
Request = tuple[Operation, tuple[Any, ...]]


class Entry:
    """What a public function passes to `call`.

    Args:
        name: the function's, for the profiler.
        request: takes the tensors and the options, and checks the options. torch.compile traces it.
            It is skipped for options that equal an earlier call's, so the function itself checks
            one that may be 1 but not 1.0 or True.
        tensors: their names, for errors.
    """

    def __init__(self, name: str, request: Callable[..., Request], *tensors: str) -> None:
        self.name, self._request, self.tensors = name, request, tensors

    def through_op(self, tensors: Sequence[Tensor], options: tuple[Any, ...]) -> Tensor:
        operation, arguments = self._checked(tensors, options)
        if is_dynamo_compiling():
            return operation(*arguments)
        return profiled(self.name, operation, *arguments)

    def specialized(self, tensors: Sequence[Tensor], options: tuple[Any, ...]) -> Run:
        operation, arguments = self._checked(tensors, options)
        run = operation.prepared(_Site, arguments)
        return run.kernel.specialized(tensors, run.options) if isinstance(run, _Site) else run

    def _checked(self, tensors: Sequence[Tensor], options: tuple[Any, ...]) -> Request:
        check_tensors(**dict(zip(self.tensors, tensors, strict=True)))
        return self._request(*tensors, *options)


class _Site:
    """A kernel at one place in a shortcut, where the tensors are alike at every call."""

    def __init__(self, kernel: Kernel, *options: Any) -> None:
        self.kernel, self.options = kernel, options
        self._run: Run | None = None

    def __call__(self, *tensors: Tensor) -> Tensor:
        self._run = self._run or self.kernel.specialized(tensors, self.options)
        return self._run(*tensors)
