"""Reads a model and its external data. A file that is no usable model gets one line."""

import math
import os
import re
from dataclasses import dataclass
from pathlib import Path

import onnx
from google.protobuf.message import DecodeError

from onnx_export.model.protos import all_tensors, copy_of, subgraphs
from onnx_export.report.text import plain

Model = str | os.PathLike[str] | onnx.ModelProto

MAX_NESTING = 24  # subgraphs in subgraphs, or containers in containers

PROTOBUF_LIMIT = 2**31 - 1
_SMALLEST_WEIGHT = 256  # elements
_LFS_HEADER = b"version https://git-lfs."


class ModelError(ValueError):
    """Raised for a model that is unreadable, malformed or past a limit. It is a `ValueError`.

    Args:
        message: The reason, in one line.

    Example:
        >>> from pathlib import Path
        >>> import onnx_export
        >>> Path("empty.onnx").touch()
        >>> try:
        ...     onnx_export.check("empty.onnx")
        ... except onnx_export.ModelError as error:
        ...     print(str(error).endswith("empty.onnx is empty"))
        True
    """

    def __init__(self, message: str) -> None:
        super().__init__(plain(message))


@dataclass(frozen=True)
class Source:
    """A private copy of a model whose external data is checked but not read."""

    proto: onnx.ModelProto
    path: Path | None
    #: What external locations are relative to, or None if the model has no external data.
    data_folder: Path | None = None
    data_files: tuple[Path, ...] = ()


def load_model(model: Model) -> onnx.ModelProto:
    """A copy of `model`, a path or a `ModelProto`, with all its weights in memory.

    Raises `OSError` if the file cannot be opened and `ModelError` if it is no usable model.
    """
    source = open_model(model)
    read_external_data(source, weights=True)
    for tensor in all_tensors(source.proto):
        if tensor.data_type not in onnx.helper.get_all_tensor_dtypes():
            raise ModelError(f"{tensor.name!r} has the unknown element type {tensor.data_type}")
        if tensor.HasField("raw_data") and len(tensor.raw_data) < _bytes_needed(tensor):
            raise ModelError(
                f"the data of {tensor.name!r} is truncated: it does not fill its shape"
            )
    return source.proto


def open_model(model: Model) -> Source:
    """Like `load_model`, but external data stays on disk."""
    if isinstance(model, onnx.ModelProto):
        _limit_nesting(model)
        proto, path = copy_of(model), None
    elif isinstance(model, str | os.PathLike):
        path = Path(model).absolute()
        proto = parse_file(path)
        _limit_nesting(proto)
    else:
        raise TypeError(f"model must be a path or an onnx.ModelProto, got {type(model).__name__}")
    if not (proto.HasField("graph") and proto.opset_import):
        raise ModelError(
            f"{path or 'model'} is truncated or not an ONNX model: it has no graph or no opset"
        )
    return _with_external_data(proto, path)


def read_external_data(source: Source, *, weights: bool) -> None:
    """Read external tensors into `source.proto`: all, or only those that inference may need."""
    if source.data_folder is None:
        return
    for tensor in all_tensors(source.proto):
        if is_external(tensor) and (weights or not is_weight(tensor)):
            tensor.raw_data = read_tensor(source.data_folder, tensor)
            tensor.ClearField("data_location")
            tensor.ClearField("external_data")


def read_tensor(folder: Path, tensor: onnx.TensorProto) -> bytes:
    """The raw data of an external tensor."""
    location, offset, length = extent(tensor)
    with open(folder / location, "rb") as file:
        file.seek(offset)
        return file.read(length)


def parse_file(path: Path) -> onnx.ModelProto:
    """The file's message, of which nothing is checked."""
    size = path.stat().st_size
    if not path.is_file():
        raise ModelError(f"{path} is not a regular file; pass the path of an .onnx file")
    if size == 0:
        raise ModelError(f"{path} is empty")
    if size > PROTOBUF_LIMIT:
        raise ModelError(
            f"{path} is not an ONNX model: those are under 2 GiB, apart from external data"
        )
    _refuse_lfs_pointer(path)
    try:
        return onnx.ModelProto.FromString(path.read_bytes())
    except DecodeError:
        raise ModelError(f"{path} is truncated, nested too deeply or not an ONNX model") from None


def _refuse_lfs_pointer(path: Path) -> None:
    with open(path, "rb") as file:
        if file.read(len(_LFS_HEADER)) == _LFS_HEADER:
            raise ModelError(
                f"{path} is a Git LFS pointer and not an ONNX model or its data; run `git lfs pull`"
            )


def _limit_nesting(model: onnx.ModelProto) -> None:
    nodes = [node for part in (model.graph, *model.functions) for node in part.node]
    for _ in range(MAX_NESTING + 1):
        graphs = [graph for node in nodes for _, graph in subgraphs(node.attribute)]
        nodes = [node for graph in graphs for node in graph.node]
    if graphs:
        raise ModelError(f"subgraphs are nested past the limit of {MAX_NESTING} levels")


def is_external(tensor: onnx.TensorProto) -> bool:
    return tensor.data_location == onnx.TensorProto.EXTERNAL


def is_weight(tensor: onnx.TensorProto) -> bool:
    """False for small tensors and integer vectors, whose values shape inference reads."""
    is_index = (
        tensor.data_type in (onnx.TensorProto.INT64, onnx.TensorProto.INT32)
        and len(tensor.dims) <= 1
    )
    return math.prod(tensor.dims) >= _SMALLEST_WEIGHT and not is_index


def _bytes_needed(tensor: onnx.TensorProto) -> int:
    """The length of a tensor's raw data; 0 if its element type is unknown."""
    if tensor.data_type not in onnx.helper.get_all_tensor_dtypes():
        return 0
    dtype = onnx.helper.tensor_dtype_to_np_dtype(tensor.data_type)
    packed = re.search(r"(?:int|float)([246])(?!\d)", dtype.name)
    return -(-math.prod(tensor.dims) * (int(packed[1]) if packed else 8 * dtype.itemsize) // 8)


def extent(tensor: onnx.TensorProto) -> tuple[str, int, int]:
    """An external tensor's location, offset and length."""
    entries = {entry.key: entry.value for entry in tensor.external_data}
    location = entries.get("location", "")
    offset, length = entries.get("offset", "0"), entries.get("length", "0")
    well_formed = (
        all(isinstance(text, str) for text in (location, offset, length)) and "\0" not in location
    )
    if not (
        well_formed and location and re.fullmatch(r"[0-9]{1,19} [0-9]{1,19}", f"{offset} {length}")
    ):
        raise ModelError(f"tensor {tensor.name!r} has a malformed external data entry: {entries}")
    return location, int(offset), int(length) or _bytes_needed(tensor)


def _with_external_data(model: onnx.ModelProto, path: Path | None) -> Source:
    """Check that all external data lies in the model's folder, and resolve links to it."""
    tensors = [tensor for tensor in all_tensors(model) if is_external(tensor)]
    if not tensors:
        return Source(model, path)
    if path is None:
        raise ModelError(
            f"the external data of {tensors[0].name!r} is not loaded; pass the model's path"
        )
    files = {}
    for location in dict.fromkeys(extent(tensor)[0] for tensor in tensors):
        files[location] = Path(os.path.realpath(path.parent / location))
    # Download caches link both the model and its data into one other folder.
    for folder in (path.parent.resolve(), path.resolve().parent):
        outside = [
            name
            for name, file in files.items()
            if os.path.isabs(name) or not file.is_relative_to(folder)
        ]
        if not outside:
            break
    else:
        raise ModelError(f"{path}: external data {outside[0]!r} points outside the model's folder")
    for tensor in tensors:
        location, offset, length = extent(tensor)
        file = files[location]
        if not file.is_file():
            raise ModelError(
                f"{path}: external data {location!r} is missing; keep it beside the model"
            )
        if offset + length > file.stat().st_size or length < _bytes_needed(tensor):
            _refuse_lfs_pointer(file)
            raise ModelError(
                f"{path}: external data {location!r} is truncated: {tensor.name!r} does not fit"
            )
        for entry in tensor.external_data:
            if entry.key == "location":
                entry.value = str(file.relative_to(folder))
    return Source(model, path, folder, tuple(dict.fromkeys(files.values())))
