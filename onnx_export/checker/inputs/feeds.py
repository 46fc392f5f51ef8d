"""Makes inputs at chosen sizes: from the caller's example, or else from seeded random numbers."""

import math
from collections.abc import Container, Mapping
from typing import Any

import numpy as np

from onnx_export.checker.inputs.signature import Feed, Signature, Sizes
from onnx_export.model.arrays import Array
from onnx_export.model.limits import MAX_MADE_INPUT_BYTES
from onnx_export.model.loading import ModelError
from onnx_export.model.program import Program
from onnx_export.report.value_info import (
    MapInfo,
    OptionalInfo,
    SequenceInfo,
    ValueInfo,
    dtype_name,
    is_float,
    leaf,
)

#: Contents to try in turn, from the most revealing to the most harmless.
STYLES = ("varied", "positive", "ones", "zeros")

GRID_REACH = 1.5  # past 1, a normalized grid leaves the image
_RANKLESS_SHAPES = {"varied": (2, 3), "positive": (2, 3, 32, 32), "ones": (3,), "zeros": (2, 3, 4)}
#: Ops whose result holds the numbers of their first input.
REARRANGING_OPS = ("Cast", "Reshape", "Transpose", "Squeeze", "Unsqueeze", "Expand", "Slice")
_KEEPS_CONTENTS = (*REARRANGING_OPS, "Identity", "Flatten")


class FeedMaker:
    """Makes feeds (inputs by name) whose contents suit the ops that read them."""

    def __init__(
        self,
        program: Program,
        signature: Signature,
        inferred: Mapping[str, ValueInfo],
        example: Feed,
    ) -> None:
        self._signature = signature
        self._example = example
        self._index_limits: dict[str, list[int | str | None]] = {}
        self._divisors: set[str] = set()
        self._grids: set[str] = set()
        self._sparse: set[str] = set()  # without zeros, NonZero and Unique would keep everything
        origins = {name: name for name in program.inputs}
        for step in program.steps.values():
            node = step.proto
            reads_input = node.input and node.input[0] in origins
            if node.op_type in _KEEPS_CONTENTS and reads_input and node.output:
                origins[node.output[0]] = origins[node.input[0]]
            if node.op_type in ("NonZero", "Unique"):
                self._sparse.update(origins[key] for key in node.input if key in origins)
            if len(node.input) < 2 or (name := origins.get(node.input[1])) is None:
                continue
            if node.op_type in ("Gather", "GatherElements", "ScatterElements"):
                axis = next(
                    (attribute.i for attribute in node.attribute if attribute.name == "axis"), 0
                )
                shape = leaf(inferred.get(node.input[0])).shape or ()
                limit = shape[axis] if -len(shape) <= axis < len(shape) else None
                self._index_limits.setdefault(name, []).append(limit)
            elif node.op_type in ("Div", "Mod"):
                self._divisors.add(name)
            elif node.op_type == "GridSample":
                self._grids.add(name)

    def nbytes(self, sizes: Sizes) -> int:
        """The memory that a feed takes."""
        return sum(self._nbytes(name, sizes) for name in self._signature.inputs)

    def _nbytes(self, name: str, sizes: Sizes) -> int:
        dtype = leaf(self._signature.inputs[name]).dtype
        return math.prod(self._signature.shape_at(name, sizes) or ()) * (
            4 if dtype is None else dtype.itemsize
        )

    def is_affordable(self, sizes: Sizes) -> bool:
        """True if a feed is within the limit for made-up inputs."""
        return self.nbytes(sizes) <= MAX_MADE_INPUT_BYTES

    def require_affordable(self, sizes: Sizes, given: Container[str] = ()) -> None:
        """Raise `ModelError` if the inputs that are not `given` are past the limit."""
        needs = {
            name: self._nbytes(name, sizes) for name in self._signature.inputs if name not in given
        }
        if sum(needs.values()) > MAX_MADE_INPUT_BYTES:
            name = max(needs, key=needs.__getitem__)
            raise ModelError(
                f"input {name!r} of shape {self._signature.shape_at(name, sizes)} is past the "
                "limit of 1 GiB for made-up inputs; pass inputs, or smaller dims"
            )

    def make(
        self, sizes: Sizes, style: str = "varied", seed: int = 0, given: Feed | None = None
    ) -> Feed:
        """A feed at `sizes`, with the values in `given` as they are."""
        feed = dict(given or {})
        self.require_affordable(sizes, feed)
        missing = [name for name in self._signature.inputs if name not in feed]
        random = np.random.default_rng(seed)
        for name in missing:
            info = self._signature.inputs[name]
            if name in self._example and (style == "varied" or is_float(leaf(info).dtype)):
                feed[name] = _resized(self._example[name], self._signature.shape_at(name, sizes))
            else:
                feed[name] = self._value(name, info, sizes, style, seed, random)
        # The example may also override initializers.
        return feed if given else {**self._example, **feed}

    def _value(
        self,
        name: str,
        info: ValueInfo | None,
        sizes: Sizes,
        style: str,
        seed: int,
        random: np.random.Generator,
    ) -> Any:
        if isinstance(info, OptionalInfo):
            absent = seed % 3 == 2 and style == "varied"
            return None if absent else self._value(name, info.element, sizes, style, seed, random)
        if isinstance(info, SequenceInfo):
            return [self._value(name, info.element, sizes, style, seed, random) for _ in range(3)]
        if isinstance(info, MapInfo):
            keys = "012" if dtype_name(info.key) == "string" else range(3)
            return {
                key: self._value(name, info.value, sizes, style, seed, random).flat[0].item()
                for key in keys
            }
        shape = self._signature.shape_at(name, sizes)
        shape = _RANKLESS_SHAPES[style] if shape is None else shape
        dtype = leaf(info).dtype
        dtype = np.dtype(np.float32) if dtype is None else dtype
        if dtype.kind == "O":
            return np.asarray(random.integers(0, 10, shape)).astype(str).astype(object)
        if is_float(dtype) or dtype.kind == "c":
            wide = style == "varied" or name in self._grids
            low, high = (-GRID_REACH, GRID_REACH) if wide else (0.1, 1.0)
            if style in ("ones", "zeros") and len(shape) <= 1:  # such as the scales of a Resize
                values: Array = np.ones(shape)
            else:
                values = random.random(shape, np.float32) * (high - low) + low
            if name in self._sparse and style == "varied":
                values = np.where(random.random(shape) < 0.5, 0, values)
        elif style in ("ones", "zeros"):
            values = np.full(shape, style == "ones")
        elif dtype.kind == "b":
            # A lone flag alternates, so that both branches of an If are taken.
            lone = math.prod(shape) == 1
            values = np.full(shape, seed % 2 == 0) if lone else random.random(shape) < 0.5
        else:
            values = random.integers(
                *self._integer_range(name, dtype, shape, sizes, style, seed), shape
            )
        return np.asarray(values).astype(dtype)

    def _integer_range(
        self,
        name: str,
        dtype: np.dtype[Any],
        shape: tuple[int, ...],
        sizes: Sizes,
        style: str,
        seed: int,
    ) -> tuple[int, int]:
        if name in self._index_limits:
            limits = [
                sizes.get(x, 2) if isinstance(x, str) else x or 2 for x in self._index_limits[name]
            ]
            return 0, max(min(*limits, 2 ** (8 * dtype.itemsize - 1)), 1)
        if style == "positive" or name in self._divisors:
            return 1, 4
        if math.prod(shape) == 1:  # a lone integer is usually a count
            return 2 + seed % 3, 3 + seed % 3
        return (0, 128) if dtype.name in ("uint8", "int8") else (0, 2)


def _resized(value: Any, shape: tuple[int, ...] | None) -> Any:
    """The example, repeated or cropped: its contents stay as valid as they were."""
    if isinstance(value, list):
        return [_resized(item, shape) for item in value]
    if not isinstance(value, np.ndarray) or shape is None or shape == value.shape:
        return value
    if not value.size:
        return np.zeros(shape, value.dtype)
    return value[
        np.ix_(*(np.arange(new) % old for new, old in zip(shape, value.shape, strict=True)))
    ]
