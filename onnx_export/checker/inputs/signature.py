"""The dynamic sizes of a model's inputs, and whether a caller's arrays and `dims` fit them."""

import numbers
import os
from collections.abc import Container, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from onnx_export.checker.inputs.data_sets import DataSet, data_set_folders, read_values, with_inputs
from onnx_export.model.arrays import to_numpy
from onnx_export.model.program import Program
from onnx_export.report.expressions import evaluate, symbols
from onnx_export.report.text import some
from onnx_export.report.value_info import (
    MapInfo,
    OptionalInfo,
    SequenceInfo,
    TensorInfo,
    ValueInfo,
    dtype_name,
    from_proto,
    from_runtime,
    leaf,
)

Feed = dict[str, Any]
Sizes = dict[str, int]
_Given = Mapping[str, Any] | str | os.PathLike[str]  # a feed, or a folder of data sets
Inputs = _Given | Sequence[_Given]
Dims = Mapping[str, int | Sequence[int]]


class Signature:
    """A model's inputs, and the dynamic sizes that a caller may choose for them.

    An unnamed size is called `input[axis]`. For a size such as `2*half`, the free one is `half`.
    """

    def __init__(self, program: Program) -> None:
        self.inputs = program.inputs
        #: The inputs, and the initializers that a feed may override.
        self.feedable = {value.name: from_proto(value.type) for value in program.model.graph.input}
        #: By input, an int or the text of a size for each axis; None if the rank is unknown.
        self.shapes: dict[str, list[int | str] | None] = {}
        self.unnamed: set[str] = set()
        for name, info in self.inputs.items():
            shape = leaf(info).shape
            axes = [f"{name}[{i}]" if size is None else size for i, size in enumerate(shape or ())]
            self.shapes[name] = None if shape is None else axes
            self.unnamed.update(
                f"{name}[{i}]" for i, size in enumerate(shape or ()) if size is None
            )
        texts = {text for _, _, text in self._dynamic_axes()}
        self._formulas = {text for text in texts - self.unnamed if _is_formula(text, texts)}
        #: The sizes to choose, each with the first input and axis that has it.
        self.free: dict[str, tuple[str, int]] = {}
        #: The sizes on the first of an input's two or more axes, which are usually batches.
        self.leading: set[str] = set()
        for name, axis, text in sorted(
            self._dynamic_axes(), key=lambda entry: entry[2] in self._formulas
        ):
            for size in symbols(text) if text in self._formulas else [text]:
                self.free.setdefault(size, (name, axis))
                if axis == 0 and len(self.shapes[name] or ()) > 1:
                    self.leading.add(size)

    def _dynamic_axes(self) -> Iterator[tuple[str, int, str]]:
        for name, shape in self.shapes.items():
            yield from (
                (name, axis, size) for axis, size in enumerate(shape or ()) if isinstance(size, str)
            )

    def shape_at(self, name: str, sizes: Sizes) -> tuple[int, ...] | None:
        """The shape of an input, given every free size."""
        shape = self.shapes[name]
        if shape is None:
            return None
        values = (
            evaluate(s, sizes) if s in self._formulas else sizes[s] if isinstance(s, str) else s
            for s in shape
        )
        return tuple(max(int(value or 0), 0) for value in values)

    def names_in(self, inputs: Container[str]) -> set[str]:
        """The sizes, and the names within them, that these inputs have."""
        texts = {text for name, _, text in self._dynamic_axes() if name in inputs}
        return texts.union(*(symbols(text) for text in texts & self._formulas))

    def sizes_of(self, feed: Feed) -> Sizes:
        """The free sizes that a feed shows. Where two inputs disagree, the first counts.

        A size that differs between the items of a sequence has no one value, and is left out.
        """
        seen: Sizes = {}
        ragged = set()
        for name, axis, text in self._dynamic_axes():
            infos = from_runtime(feed[name], self.inputs[name]) if name in feed else []
            values = {
                shape[axis] for info in infos if (shape := leaf(info).shape) and axis < len(shape)
            }
            if len(values) == 1 and isinstance(value := values.pop(), int):
                seen.setdefault(text, value)
            elif values:
                ragged.add(text)
        for text in sorted(self._formulas & set(seen)):
            unknown = [symbol for symbol in symbols(text) if symbol not in seen]
            if len(unknown) == 1 and (solution := _solve(text, unknown[0], seen)) is not None:
                seen[unknown[0]] = solution
        return {name: seen[name] for name in self.free if name in seen and name not in ragged}

    def read_inputs(self, inputs: Inputs | None) -> list[Feed]:
        """A caller's `inputs` as feeds. They must have the declared types and fixed sizes."""
        if inputs is None:
            return []
        entries = inputs if isinstance(inputs, list | tuple) else [inputs]
        if not (entries and all(isinstance(x, Mapping | str | os.PathLike) for x in entries)):
            raise TypeError(
                "inputs must be a dict of arrays by name, a test_data_set folder, or a non-empty "
                f"list of those, got {type(inputs).__name__}; "
                f"the model's inputs are {some(list(self.inputs))}"
            )
        feeds = [feed for entry in entries for feed in self._feeds_in(entry)]
        for name in (name for feed in feeds for name in feed if name not in self.feedable):
            raise ValueError(
                f"inputs has {name!r}, but the model's inputs are {some(list(self.inputs))}"
            )
        return [
            with_inputs(
                feed, {name: _convert(name, x, self.feedable[name]) for name, x in feed.items()}
            )
            for feed in feeds
        ]

    def _feeds_in(self, entry: Any) -> list[Mapping[str, Any]]:
        if isinstance(entry, Mapping):
            return [entry]
        infos = self.inputs | self.feedable  # a file's number counts only the inputs that are fed
        folders = data_set_folders(Path(entry))
        return [DataSet(read_values(folder, "input", infos), folder) for folder in folders]

    def read_dims(self, dims: Dims | None) -> list[Sizes]:
        """A caller's `dims` as the sizes of each run. Shorter lists start over."""
        if not isinstance(dims, Mapping | None):
            raise TypeError(
                f"dims must be a dict such as {{'height': [32, 57]}}, got {type(dims).__name__}"
            )
        lists = {}
        for name, given in (dims or {}).items():
            if name not in self.free:
                raise ValueError(
                    f"dims has {name!r}, but the model's dynamic sizes are {some(list(self.free))}"
                )
            lists[name] = sizes = list(given) if np.iterable(given) else [given]
            if not sizes or not all(
                isinstance(size, numbers.Integral) and size >= 0 for size in sizes
            ):
                raise ValueError(
                    f"dims[{name!r}] must be one or more whole numbers from 0 up, got {given!r}"
                )
        runs = range(max(map(len, lists.values()), default=0))
        return [
            {name: int(sizes[run % len(sizes)]) for name, sizes in lists.items()} for run in runs
        ]


def _is_formula(text: str, texts: set[str]) -> bool:
    """`2*half` is a formula, but `batch-size` is a name unless `batch` or `size` is a size too."""
    names = symbols(text)
    if names == [text] or evaluate(text, dict.fromkeys(names, 7)) is None:
        return False
    return len(names) <= 1 or not texts.isdisjoint(names)


def _solve(text: str, unknown: str, sizes: Sizes) -> int | None:
    """The value of `unknown` that gives a linear formula the size `sizes[text]`."""
    at_zero, at_one = (evaluate(text, {**sizes, unknown: value}) for value in (0, 1))
    if at_zero is None or at_one is None or at_zero == at_one:
        return None
    solution = int((sizes[text] - at_zero) / (at_one - at_zero))
    return solution if evaluate(text, {**sizes, unknown: solution}) == sizes[text] else None


def _convert(name: str, value: Any, info: ValueInfo | None) -> Any:
    if isinstance(info, OptionalInfo):
        return None if value is None else _convert(name, value, info.element)
    if isinstance(info, SequenceInfo) and isinstance(value, list | tuple):
        return [_convert(name, item, info.element) for item in value]
    if isinstance(info, MapInfo) and isinstance(value, Mapping):
        return dict(value)
    if isinstance(info, SequenceInfo | MapInfo) or isinstance(value, Mapping | None):
        raise ValueError(
            f"inputs[{name!r}] is a {type(value).__name__}, but the model declares {info}"
        )
    array, declared = to_numpy(value), leaf(info)
    if array.dtype.kind in "US":
        array = array.astype(str).astype(object)
    elif not hasattr(value, "dtype") and declared.dtype is not None and declared.dtype.kind != "O":
        fits = not array.size or np.can_cast(array.dtype, declared.dtype, "same_kind")
        array = array.astype(declared.dtype) if fits else array
    given = TensorInfo(array.dtype, array.shape)
    shape = array.shape if declared.shape is None else declared.shape
    fits = len(shape) == array.ndim and all(
        size == actual for size, actual in zip(shape, array.shape, strict=True) if type(size) is int
    )
    if not fits or dtype_name(declared.dtype) not in ("?", dtype_name(array.dtype)):
        raise ValueError(f"inputs[{name!r}] is {given}, but the model declares {declared}")
    return np.asarray(array if array.dtype.isnative else array.astype(array.dtype.name), order="C")
