"""What is known about a value's type and shape, from a `TypeProto` or from onnxruntime."""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from functools import cache, lru_cache
from typing import Any, TypeAlias

import numpy as np
import onnx

Size: TypeAlias = int | str | None
Shape: TypeAlias = tuple[Size, ...] | None

_DTYPES = {
    code: onnx.helper.tensor_dtype_to_np_dtype(code) for code in onnx.helper.get_all_tensor_dtypes()
}
_DTYPES_BY_ONNX_NAME = {
    onnx.TensorProto.DataType.Name(code).lower(): dtype for code, dtype in _DTYPES.items()
}
_NAMES_FOR_UNKNOWN = ("", "?", "*", "None", "-1")


@dataclass(frozen=True)
class TensorInfo:
    """The type and shape of a tensor, as `value_infos` and a `Report` give them.

    Args:
        dtype: A numpy dtype, with `object` for strings, or None if it is unknown.
        shape: An int, a name or None for each axis. It is None itself if the rank is unknown.

    Example:
        >>> from onnx_export import TensorInfo
        >>> print(TensorInfo("float32", ("batch", 3, None)))
        float32[batch, 3, ?]
    """

    dtype: np.dtype[Any] | None
    shape: Shape

    def __post_init__(self) -> None:
        if self.dtype is not None:
            object.__setattr__(self, "dtype", _as_dtype(self.dtype))
        if self.shape is not None:
            object.__setattr__(self, "shape", tuple(self.shape))

    def __eq__(self, other: object) -> bool:
        # Not the generated comparison: numpy holds that float64 == None.
        if not isinstance(other, TensorInfo):
            return NotImplemented
        return self.shape == other.shape and dtype_name(self.dtype) == dtype_name(other.dtype)

    def __str__(self) -> str:
        sizes = ("?" if size is None else str(size) for size in self.shape or ())
        return f"{dtype_name(self.dtype)}[{'...' if self.shape is None else ', '.join(sizes)}]"


@dataclass(frozen=True)
class SequenceInfo:
    """The type of an ONNX sequence, such as a list of tensors.

    Args:
        element: What holds for each of its items, or None if that is unknown.

    Example:
        >>> from onnx_export import SequenceInfo, TensorInfo
        >>> print(SequenceInfo(TensorInfo("float32", (None, 4))))
        sequence<float32[?, 4]>
    """

    element: ValueInfo | None

    def __str__(self) -> str:
        return f"sequence<{self.element or '?'}>"


@dataclass(frozen=True)
class MapInfo:
    """The type of an ONNX map, such as a classifier's scores by label.

    Args:
        key: The keys' numpy dtype, with `object` for strings, or None if it is unknown.
        value: What holds for each of its values, or None if that is unknown.

    Example:
        >>> from onnx_export import MapInfo, TensorInfo
        >>> print(MapInfo("int64", TensorInfo("float32", ())))
        map<int64, float32[]>
    """

    key: np.dtype[Any] | None
    value: ValueInfo | None

    def __post_init__(self) -> None:
        if self.key is not None:
            object.__setattr__(self, "key", _as_dtype(self.key))

    def __str__(self) -> str:
        return f"map<{dtype_name(self.key)}, {self.value or '?'}>"


@dataclass(frozen=True)
class OptionalInfo:
    """The type of an ONNX value that may be absent.

    Args:
        element: What holds for it when it is present, or None if that is unknown.

    Example:
        >>> from onnx_export import OptionalInfo, TensorInfo
        >>> print(OptionalInfo(TensorInfo("bool", ("batch",))))
        optional<bool[batch]>
    """

    element: ValueInfo | None

    def __str__(self) -> str:
        return f"optional<{self.element or '?'}>"


ValueInfo: TypeAlias = TensorInfo | SequenceInfo | MapInfo | OptionalInfo


def _as_dtype(dtype: Any) -> np.dtype[Any]:
    if isinstance(dtype, int):
        if dtype not in _DTYPES:
            raise ValueError(f"dtype must be a numpy dtype or a TensorProto.DataType, got {dtype}")
        return _DTYPES[dtype]
    result = np.dtype(object if isinstance(dtype, str) and dtype == "string" else dtype)
    return np.dtype(object) if result.kind in "US" else result


@cache
def dtype_name(dtype: np.dtype[Any] | None) -> str:
    """Numpy's name, but `string` for ONNX's strings and `?` for None."""
    return "?" if dtype is None else "string" if dtype.kind == "O" else dtype.name


def is_float(dtype: np.dtype[Any] | None) -> bool:
    """True for real floating-point types, the narrow ones of ml_dtypes included."""
    return "float" in dtype_name(dtype)


@cache
def runtime_dtype(name: str) -> np.dtype[Any] | None:
    """The dtype that onnxruntime calls `name`, such as `double` or `Int4x2`."""
    return _DTYPES_BY_ONNX_NAME.get(re.sub(r"x\d$|_t$", "", name.lower()))


def from_proto(proto: onnx.TypeProto) -> ValueInfo | None:
    """What a `TypeProto` states, or None if nothing. A sparse tensor counts as a tensor."""
    return _from_serialized(proto.SerializeToString())


@lru_cache(maxsize=4096)  # most values of a model share a few types
def _from_serialized(data: bytes) -> ValueInfo | None:
    proto = onnx.TypeProto.FromString(data)
    match proto.WhichOneof("value"):
        case "tensor_type" | "sparse_tensor_type" as field:
            tensor = getattr(proto, field)
            shape = tuple(map(_size, tensor.shape.dim)) if tensor.HasField("shape") else None
            return TensorInfo(_DTYPES.get(tensor.elem_type), shape)
        case "sequence_type":
            return SequenceInfo(from_proto(proto.sequence_type.elem_type))
        case "optional_type":
            return OptionalInfo(from_proto(proto.optional_type.elem_type))
        case "map_type":
            return MapInfo(
                _DTYPES.get(proto.map_type.key_type), from_proto(proto.map_type.value_type)
            )
    return None


def _size(dim: onnx.TensorShapeProto.Dimension) -> Size:
    if dim.HasField("dim_value"):
        return dim.dim_value if dim.dim_value >= 0 else None
    return None if dim.dim_param in _NAMES_FOR_UNKNOWN else str(dim.dim_param)


def to_proto(info: ValueInfo | None) -> onnx.TypeProto:
    """The inverse of `from_proto`."""
    match info:
        case TensorInfo(dtype, shape):
            return onnx.helper.make_tensor_type_proto(_code(dtype), shape)
        case SequenceInfo(element):
            return onnx.helper.make_sequence_type_proto(to_proto(element))
        case OptionalInfo(element):
            return onnx.helper.make_optional_type_proto(to_proto(element))
        case MapInfo(key, value):
            return onnx.helper.make_map_type_proto(_code(key), to_proto(value))
    return onnx.TypeProto()


def _code(dtype: np.dtype[Any] | None) -> int:
    return (
        onnx.TensorProto.UNDEFINED if dtype is None else onnx.helper.np_dtype_to_tensor_dtype(dtype)
    )


def from_runtime_type(text: str) -> ValueInfo:
    """The info, without shapes, for a type string such as `seq(map(int64,tensor(float)))`."""
    head, _, rest = text.strip().partition("(")
    inside = rest[:-1]
    if head == "seq":
        return SequenceInfo(from_runtime_type(inside))
    if head == "optional":
        return OptionalInfo(from_runtime_type(inside))
    if head == "map":
        key, _, value = inside.partition(",")
        return MapInfo(runtime_dtype(key), from_runtime_type(value))
    return TensorInfo(runtime_dtype(inside or head), None)


def from_runtime(value: Any, kind: ValueInfo | None) -> list[ValueInfo]:
    """The infos of a value as onnxruntime takes or returns it: one for each shape that it holds.

    `kind` gives what Python values lose: being optional, and the types in empty or scalar ones.
    """
    if kind is None or isinstance(kind, TensorInfo):
        if isinstance(value, np.ndarray):
            return [TensorInfo(value.dtype, value.shape)]
        return [TensorInfo(leaf(kind).dtype, () if np.isscalar(value) else None)]
    if isinstance(kind, OptionalInfo):
        items = [] if value is None else [value]
    else:
        items = list(value.values()) if isinstance(value, dict) else value
    found = dict.fromkeys(info for item in items for info in from_runtime(item, inner(kind)))
    return [with_inner(kind, info) for info in found] or [with_shape(kind, None)]


def inner(info: ValueInfo | None) -> ValueInfo | None:
    """What a container holds; None for anything else."""
    return getattr(info, "value" if isinstance(info, MapInfo) else "element", None)


def with_inner(
    container: SequenceInfo | MapInfo | OptionalInfo, item: ValueInfo | None
) -> ValueInfo:
    """The same kind of container around another item."""
    if isinstance(container, MapInfo):
        return replace(container, value=item)
    return replace(container, element=item)


def layers(info: ValueInfo | None) -> Iterator[ValueInfo]:
    """The info, then what it holds, and so on down to the tensor."""
    while info is not None:
        yield info
        info = inner(info)


def leaf(info: ValueInfo | None) -> TensorInfo:
    """The tensor at the bottom of any containers."""
    while not (info is None or isinstance(info, TensorInfo)):
        info = inner(info)
    return info or TensorInfo(None, None)


def with_leaf(info: ValueInfo | None, tensor: TensorInfo) -> ValueInfo:
    """The same containers around another tensor."""
    if info is None or isinstance(info, TensorInfo):
        return tensor
    return with_inner(info, with_leaf(inner(info), tensor))


def with_shape(info: ValueInfo | None, shape: Shape) -> ValueInfo:
    """The same containers and element type with another shape."""
    return with_leaf(info, TensorInfo(leaf(info).dtype, shape))


def common(infos: Iterable[ValueInfo]) -> ValueInfo | None:
    """What infos of one value agree on: a size that differs is None. Unknown shapes do not vote."""
    distinct = list(dict.fromkeys(infos))
    if len(distinct) <= 1:
        return next(iter(distinct), None)
    shapes = [shape for info in distinct if (shape := leaf(info).shape) is not None]
    if len({len(shape) for shape in shapes}) != 1:
        return with_shape(distinct[0], None)
    axes = zip(*shapes, strict=True)
    return with_shape(
        distinct[0], tuple(sizes[0] if len(set(sizes)) == 1 else None for sizes in axes)
    )


def to_json(info: ValueInfo | None) -> dict[str, Any] | None:
    """The form that JSON reports use."""
    match info:
        case TensorInfo(dtype, shape):
            name = None if dtype is None else dtype_name(dtype)
            sizes = None if shape is None else list(shape)
            return {"type": "tensor", "dtype": name, "shape": sizes}
        case SequenceInfo(element):
            return {"type": "sequence", "element": to_json(element)}
        case OptionalInfo(element):
            return {"type": "optional", "element": to_json(element)}
        case MapInfo(key, value):
            name = None if key is None else dtype_name(key)
            return {"type": "map", "key": name, "value": to_json(value)}
    return None
