"""The axes that the user wants dynamic: their names, their ranges, and whether they stayed so."""

import re
import sys
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import onnx_ir as ir
import sympy
import torch
from torch.export import Dim
from torch.utils import _pytree as pytree
from torch.utils._sympy.value_ranges import ValueRanges

from onnx_export.exporter.capture.assumptions import Assumption
from onnx_export.exporter.capture.example import Example, children
from onnx_export.report.findings import Finding
from onnx_export.report.kinds import frozen_size
from onnx_export.rewrite.passes.annotate import TORCH_SYMBOL

_HINT = type(Dim.AUTO)


class Axis(NamedTuple):
    """An axis that `dynamic_shapes` names, or marks `Dim.DYNAMIC`."""

    value: ir.Value
    position: int
    name: str | None
    example: int
    symbol: str  # torch's text for it

    @property
    def dim(self) -> int | str | None:
        """What the graph declares for it now."""
        assert self.value.shape is not None
        dim = self.value.shape[self.position]
        return dim if isinstance(dim, int) else dim.value

    def __str__(self) -> str:
        return f"axis {self.position}" + (f" ({self.name!r})" if self.name else "")


class DynamicSizes:
    """Reads `dynamic_shapes`, which has the form that `torch.onnx.export` takes."""

    def __init__(self, example: Example, dynamic_shapes: Any) -> None:
        self._example = example
        if isinstance(
            dynamic_shapes, torch.export.ShapesCollection | torch.export.AdditionalInputs
        ):
            dynamic_shapes = dynamic_shapes.dynamic_shapes(
                example.model, example.args, example.kwargs
            )
        if isinstance(dynamic_shapes, Mapping):
            dynamic_shapes = example.by_parameter(dynamic_shapes)
        self._given = dynamic_shapes
        #: What `dynamic_shapes` says of each axis, by the tensor's id and the axis.
        self._wishes: dict[tuple[int, int], Any] = {}
        sizes: dict[str | None, int] = {}
        self.has_a_one = False  # whether a size that may vary is 1 in the example
        for tensor, axis, dim in _pair(example.arguments, dynamic_shapes, "dynamic_shapes"):
            self._wishes[id(tensor), axis] = dim
            name, size = _name(dim), tensor.shape[axis]
            self.has_a_one |= size == 1 and (bool(name) or isinstance(dim, _HINT))
            if name and sizes.setdefault(name, size) != size:
                raise ValueError(
                    f"dynamic_shapes calls two sizes {name!r}, but they are {sizes[name]} and "
                    f"{size} in the example; give them different names"
                )
        self.axes: list[Axis] = []
        self.names: dict[str, str] = {}  # by torch's symbol
        self.bounds: dict[str, range] = {}  # by name
        self.numbers: dict[str, Any] = {}  # by input, the SymInt of an int argument
        self.fixed: dict[str, int] = {}  # the symbols that tracing narrowed to one size

    def for_torch(self) -> Any:
        """`dynamic_shapes` with `Dim.AUTO`, so that a frozen size does not stop the capture."""
        keep_dims = any(hasattr(dim, "root") for dim in self._wishes.values())

        def loosen(dim: Any) -> Any:
            if isinstance(dim, str):
                return Dim.AUTO
            if (isinstance(dim, Dim) and not keep_dims) or _is_dynamic_hint(dim):
                bounds = _bounds(dim)
                most = None if bounds.stop > sys.maxsize - 1 else bounds[-1]
                return Dim.AUTO(min=bounds.start or None, max=most)
            return dim

        if self._given is None:
            return None
        return _complete(self._example.arguments, pytree.tree_map(loosen, self._given))

    def bind(self, program: torch.export.ExportedProgram, inputs: Sequence[ir.Value]) -> None:
        """Finds each requested axis among the graph's inputs, and names torch's symbols."""
        ranges = {str(symbol): values for symbol, values in program.range_constraints.items()}
        self.fixed = {text: int(r.lower) for text, r in ranges.items() if r.lower == r.upper}
        shapes = self._example.traced_shapes
        # Tracing a module may narrow the user's ranges, so only a program's own are trusted.
        is_program = self._example.is_program
        unnamed: dict[str, str] = {}
        for index, value in zip(self._example.fed, inputs, strict=True):
            tensor = self._example.leaves[index]
            if index in self._example.traced_numbers:
                self.numbers[str(value.name)] = self._example.traced_numbers[index]
            for position, traced in enumerate(shapes[index]):
                wish = self._wishes.get((id(tensor), position))
                root = getattr(wish, "root", wish)  # of a derived size, such as 32 * Dim("tiles")
                if _name(wish) or _is_dynamic_hint(wish):
                    self.axes.append(
                        Axis(value, position, _name(wish), tensor.shape[position], traced)
                    )
                for symbol in TORCH_SYMBOL.findall(traced):
                    if (name := _name(root)) and (symbol == traced or root is not wish):
                        self.names.setdefault(symbol, name)
                    unnamed.setdefault(symbol, re.sub(r"\W", "_", f"{value.name}_{position}"))
                    self.bounds.setdefault(
                        symbol, _bounds(ranges.get(symbol) if is_program else root)
                    )
        self.names = unnamed | self.names
        self.bounds = {self.names[symbol]: bounds for symbol, bounds in self.bounds.items()}

    def largest(self) -> dict[str, int]:
        """The greatest value of each size that has one."""
        return {name: x[-1] for name, x in self.bounds.items() if x.stop < sys.maxsize - 1}

    def frozen(self, assumptions: Sequence[Assumption]) -> Iterator[Finding]:
        """An error for each axis that tracing fixed at the example's size."""
        for axis in self.axes:
            if axis.symbol.isdigit() or axis.symbol in self.fixed:
                guilty = blame(axis, assumptions)
                cause, story = "tracing", f"the model froze it at {axis.example}"
                story += guilty.where if guilty else ""
                if self._example.is_program:
                    cause, story = "program", "is fixed in this program"
                message, line = f"{axis} should be dynamic, but {story}", guilty and guilty.line
                yield frozen_size(cause, message, axis.value.name, line=line, frozen=[axis.name])
        for name, number in self.numbers.items():
            if str(number).isdigit() or str(number) in self.fixed:
                guilty = _blame_for_number(
                    int(self.fixed.get(str(number), str(number))), assumptions
                )
                message = f"the int {name!r} should be dynamic, but the model froze it"
                message += guilty.where if guilty else ""
                yield frozen_size(
                    "tracing", message, name, line=guilty and guilty.line, frozen=[name]
                )


def _blame_for_number(value: int, assumptions: Sequence[Assumption]) -> Assumption | None:
    """The equality that pins an int argument, which is no tensor's size."""
    equalities = [
        each
        for each in assumptions
        if isinstance(each.condition, sympy.Eq) and any(".size()" not in o for o in each.origins)
    ]
    return min(equalities, key=lambda each: each.condition.rhs != value, default=None)


def blame(axis: Axis, assumptions: Sequence[Assumption]) -> Assumption | None:
    """The equality that most plainly pins this axis."""
    suffix = f".size()[{axis.position}]"

    def doubt(assumption: Assumption) -> tuple[bool, bool, int]:
        condition = assumption.condition
        own = any(symbol.name == axis.symbol for symbol in condition.free_symbols)
        return not own, condition.rhs != axis.example, len(condition.free_symbols)

    equalities = [
        each
        for each in assumptions
        if isinstance(each.condition, sympy.Eq) and any(o.endswith(suffix) for o in each.origins)
    ]
    return min(equalities, key=doubt, default=None)


def _complete(value: Any, wish: Any) -> Any:
    """`wish` as torch wants it: with every part of `value`, in its order and its containers."""
    if isinstance(value, torch.Tensor) or pytree.tree_is_leaf(value):
        return wish
    if isinstance(value, dict) and not isinstance(wish, tuple | list):
        return {key: _complete(part, (wish or {}).get(key)) for key, part in value.items()}
    parts = [_complete(part, wish[i] if wish else None) for i, part in enumerate(children(value))]
    return tuple(parts) if type(value) is tuple else parts


def _name(dim: Any) -> str | None:
    return dim if isinstance(dim, str) else getattr(dim, "__name__", None)


def _is_dynamic_hint(dim: Any) -> bool:
    return isinstance(dim, _HINT) and dim.type == Dim.DYNAMIC.type


def _bounds(source: Any) -> range:
    """The sizes that a `Dim`, a hint or one of torch's ranges allows."""
    if isinstance(source, ValueRanges):
        low, high = source.lower, source.upper
    else:
        low, high = getattr(source, "min", None), getattr(source, "max", None)
    unbounded = high is None or high >= sys.maxsize - 1
    return range(int(low or 0), sys.maxsize if unbounded else int(high) + 1)


def _pair(value: Any, wish: Any, path: str) -> Iterator[tuple[torch.Tensor, int, Any]]:
    """Each tensor axis of `value` that `wish` speaks of."""
    if wish is None or (not isinstance(value, torch.Tensor) and pytree.tree_is_leaf(value)):
        return
    if not isinstance(wish, Mapping | tuple | list):
        raise TypeError(f"{path} must be a dict, a tuple or None, got {wish!r}")
    if isinstance(value, torch.Tensor):
        for axis, dim in wish.items() if isinstance(wish, Mapping) else enumerate(wish):
            if not isinstance(axis, int) or not 0 <= axis < value.dim():
                raise ValueError(
                    f"{path} has axis {axis!r}, but the tensor has shape {tuple(value.shape)}"
                )
            if dim == "" or not isinstance(dim, str | Dim | _HINT | int | None):
                raise TypeError(
                    f"{path}[{axis}] must be a name, a torch.export.Dim or None, got {dim!r}"
                )
            if value.shape[axis] not in _bounds(dim):
                raise ValueError(
                    f"{path}[{axis}] is {dim!r}, which excludes the example's {value.shape[axis]}"
                )
            yield value, axis, dim
    elif isinstance(wish, Mapping):
        if not isinstance(value, Mapping) or not set(wish) <= set(value):
            keys = list(value) if isinstance(value, Mapping) else "by position"
            raise ValueError(f"{path} has the keys {list(wish)}, but the inputs are {keys}")
        for key in wish:
            yield from _pair(value[key], wish[key], f"{path}[{key!r}]")
    else:
        parts = children(value)
        if len(parts) != len(wish):
            raise ValueError(f"{path} has {len(wish)} entries for {len(parts)} inputs")
        for index, (part, entry) in enumerate(zip(parts, wish, strict=True)):
            yield from _pair(part, entry, f"{path}[{index}]")
