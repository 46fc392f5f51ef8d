"""The user's example call, which is traced once and then repeated with other tensors."""

import inspect
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

import onnx_ir as ir
import torch
from torch.export.graph_signature import ConstantArgument, InputKind
from torch.nn.parameter import is_lazy
from torch.utils import _pytree as pytree

from onnx_export.exporter.capture.leftovers import leaving_no_stand_ins
from onnx_export.exporter.capture.programs import with_tensor_results
from onnx_export.model.arrays import to_numpy
from onnx_export.rewrite.dtypes import to_tensor

Exportable = torch.nn.Module | torch.export.ExportedProgram


class Example:
    def __init__(self, model: Exportable, args: Any, kwargs: Mapping[str, Any] | None) -> None:
        if not isinstance(model, Exportable) or isinstance(model, torch.jit.ScriptModule):
            raise TypeError(
                "model must be a torch.nn.Module that is not scripted, or a "
                f"torch.export.ExportedProgram, got {type(model).__name__}"
            )
        model = getattr(model, "_orig_mod", model)  # torch.compile's wrapper prefixes the keys
        if isinstance(args, torch.Tensor):
            args = (args,)
        if not isinstance(args, tuple | list | None):
            raise TypeError(f"args must be a tuple of example inputs, got {type(args).__name__}")
        if not isinstance(kwargs, Mapping | None):
            raise TypeError(f"kwargs must be a dict of example inputs, got {type(kwargs).__name__}")
        args, kwargs = tuple(args or ()), dict(kwargs or {})
        if isinstance(model, torch.export.ExportedProgram):
            if not args and not kwargs:
                if model.example_inputs is None:
                    raise ValueError("this program holds no example inputs; pass them as args")
                args, kwargs = model.example_inputs
            self.module: torch.nn.Module = model.module()
        else:
            self.module = model
        self.is_program = self.module is not model
        self.model = model if isinstance(model, torch.nn.Module) else with_tensor_results(model)

        signature = inspect.signature(self.module.forward)
        try:
            signature.bind(*args, **kwargs)
        except TypeError as error:
            raise TypeError(f"args and kwargs do not fit forward{signature}: {error}") from None
        # torch pairs dynamic_shapes with kwargs in the order of the signature.
        order = [*(name for name in signature.parameters if name in kwargs), *kwargs]
        leaves, self._structure = pytree.tree_flatten(
            (args, {name: kwargs[name] for name in order})
        )
        # Copies: torch takes a tensor passed twice for one input, and a model may write to it.
        self.leaves = [x.detach().clone() if isinstance(x, torch.Tensor) else x for x in leaves]
        self.args, self.kwargs = pytree.tree_unflatten(self.leaves, self._structure)
        self.arguments = signature.bind(*self.args, **self.kwargs).arguments
        self._rest = [name for name, x in signature.parameters.items() if x.kind == x.VAR_KEYWORD]
        self.fed: list[int] = []  # the leaves that are inputs of the graph
        self.traced_shapes: dict[int, list[str]] = {}  # by leaf, in torch's symbols
        self.traced_numbers: dict[int, Any] = {}  # by leaf, the SymInt of a dynamic int
        self._differentiates = False

    def by_parameter(self, entries: Mapping[str, Any]) -> dict[str, Any]:
        """Entries by keyword, with those that go to a `**kwargs` gathered under its name."""
        gathered = dict(entries)
        for rest in self._rest:
            if keys := [key for key in self.arguments.get(rest, ()) if key in entries]:
                gathered[rest] = {key: gathered.pop(key) for key in keys}
        return gathered

    def match(self, program: torch.export.ExportedProgram) -> None:
        """Learns which leaves became inputs; the others are constants in the graph."""
        specs = [s for s in program.graph_signature.input_specs if s.kind == InputKind.USER_INPUT]
        self.fed = [i for i, spec in enumerate(specs) if not isinstance(spec.arg, ConstantArgument)]
        traced = {
            node.name: node.meta.get("val") for node in program.graph.find_nodes(op="placeholder")
        }
        for index in self.fed:
            shape = getattr(traced[specs[index].arg.name], "shape", ())
            self.traced_shapes[index] = [str(size) for size in shape]
            if isinstance(self.leaves[index], int):
                self.traced_numbers[index] = traced[specs[index].arg.name]

    def arrays(self) -> list[Any]:
        """The example as the graph's inputs."""
        return [to_array(self.leaves[index]) for index in self.fed]

    def leaves_for(self, arrays: Sequence[Any]) -> list[Any]:
        """The model's flattened arguments for these inputs of the graph."""
        leaves = list(self.leaves)
        for index, array in zip(self.fed, arrays, strict=True):
            tensor, like = to_tensor(ir.Tensor(array)), leaves[index]
            if isinstance(like, torch.Tensor):
                tensor = torch.view_as_complex(tensor) if like.is_complex() else tensor
                leaves[index] = tensor.to(like.device)
            else:
                leaves[index] = tensor.item()
        return leaves

    def __call__(self, *arrays: Any) -> list[Any]:
        """What the model gives for these inputs of the graph, as the graph's outputs."""
        args, kwargs = pytree.tree_unflatten(self.leaves_for(arrays), self._structure)
        try:
            with torch.set_grad_enabled(self._differentiates), without_tf32():
                results = pytree.tree_leaves(self.module(*args, **kwargs))
        except RuntimeError as error:
            if self._differentiates or "does not require grad" not in str(error):
                raise
            self._differentiates = True  # `forward` takes a gradient
            return self(*arrays)
        return [to_array(x) for x in map(_as_output, results) if x is not None]

    @contextmanager
    def tracing(self) -> Iterator[None]:
        """Makes tensors of the numbers in the result, on which torch's exporter would fail."""

        def convert(module: torch.nn.Module, args: Any, result: Any) -> Any:
            if any(_as_output(x) is not x for x in pytree.tree_leaves(result)):
                return pytree.tree_map(_as_output, result)
            return result

        with self.module.register_forward_hook(convert), leaving_no_stand_ins(self.module):
            yield

    @contextmanager
    def keeping_buffers(self) -> Iterator[None]:
        """Undoes what calls write to the module's buffers."""
        saved = [
            (module, name, buffer, buffer.clone())
            for module in self.module.modules()
            for name, buffer in module.named_buffers(recurse=False)
            if buffer.layout == torch.strided and not (buffer.is_meta or is_lazy(buffer))
        ]
        try:
            yield
        finally:
            for module, name, buffer, contents in saved:
                setattr(module, name, buffer)
                if not torch.equal(buffer, contents):
                    buffer.data = contents

    @contextmanager
    def evaluating(self) -> Iterator[None]:
        """Eval mode, after which every submodule has its own flag back."""
        if self.is_program:  # a program's mode was fixed when it was captured
            yield
            return
        flags = {module: module.training for module in self.module.modules()}
        try:
            self.module.eval()
            yield
        finally:
            self.module.train(flags[self.module])  # an override may do more than set flags
            for module, training in flags.items():
                module.training = training


def without_tf32() -> Any:
    """cuDNN's default of TF32 has errors a thousand times float32's."""
    return torch.backends.cudnn.flags(enabled=torch.backends.cudnn.enabled, allow_tf32=False)


def children(value: Any) -> Sequence[Any]:
    """The direct parts of a container that torch can flatten."""
    return pytree.tree_leaves(value, is_leaf=lambda part: part is not value)


def _as_output(value: Any) -> Any:
    """A number becomes a scalar tensor, and text is left out like None."""
    if isinstance(value, int | float):
        return torch.tensor(value)
    return None if isinstance(value, str) else value


def to_array(value: Any) -> Any:
    is_complex = isinstance(value, torch.Tensor) and value.is_complex()
    return to_numpy(torch.view_as_real(value.resolve_conj()) if is_complex else value)
