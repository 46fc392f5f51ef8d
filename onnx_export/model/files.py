"""Reading and writing model files: one-line refusals, external data, atomic saves."""

import math
import os
import re
import secrets
import shutil
from dataclasses import dataclass
from pathlib import Path
from typing import BinaryIO

import onnx
from google.protobuf.message import DecodeError

from onnx_export.model.protos import all_tensors, copy_of, subgraphs
from onnx_export.report.text import plain

Model = str | os.PathLike[str] | onnx.ModelProto

MAX_NESTING = 24  # subgraphs in subgraphs, or containers in containers

_PROTOBUF_LIMIT = 2**31 - 1
_LARGEST_INLINE_WEIGHTS = _PROTOBUF_LIMIT - 2**27  # leaves room for the graph
_SMALLEST_WEIGHT = 256  # elements
_ALIGNMENT = 64
_LFS_HEADER = b"version https://git-lfs."


class ModelError(ValueError):
    """A model is unreadable, malformed or past a limit. The message is one line."""

    def __init__(self, message: str) -> None:
        super().__init__(plain(message))


@dataclass(frozen=True)
class Source:
    """A private copy of a model whose external data is checked but not read."""

    proto: onnx.ModelProto
    path: Path | None
    #: What external locations are relative to, or None if the model has no external data.
    data_folder: Path | None


def load_model(model: Model) -> onnx.ModelProto:
    """A copy of `model`, a path or a `ModelProto`, with all its weights in memory.

    Raises `OSError` if the file cannot be opened and `ModelError` if it is no usable model.
    """
    source = open_model(model)
    read_external_data(source, weights=True)
    return source.proto


def open_model(model: Model) -> Source:
    """Like `load_model`, but external data stays on disk."""
    if isinstance(model, onnx.ModelProto):
        _limit_nesting(model)
        proto, path = copy_of(model), None
    elif isinstance(model, str | os.PathLike):
        path = Path(model).absolute()
        proto = _parse(path)
        _limit_nesting(proto)
    else:
        raise TypeError(f"model must be a path or an onnx.ModelProto, got {type(model).__name__}")
    if not (proto.HasField("graph") and proto.opset_import):
        raise ModelError(
            f"{path or 'model'} is truncated or not an ONNX model: it has no graph or no opset"
        )
    return Source(proto, path, _locate_external_data(proto, path))


def read_external_data(source: Source, *, weights: bool) -> None:
    """Read external tensors into `source.proto`: all, or only those that inference may need."""
    if source.data_folder is None:
        return
    for tensor in all_tensors(source.proto):
        if _is_external(tensor) and (weights or not _is_weight(tensor)):
            location, offset, length = _extent(tensor)
            with open(source.data_folder / location, "rb") as file:
                file.seek(offset)
                tensor.raw_data = file.read(length)
            tensor.ClearField("data_location")
            tensor.ClearField("external_data")


def move_weights(model: onnx.ModelProto, file: BinaryIO, location: str) -> None:
    """Write the model's inline weights to `file`, which the model then knows as `location`."""
    for tensor in all_tensors(model):
        if tensor.HasField("raw_data") and _is_weight(tensor):
            file.write(bytes(-file.tell() % _ALIGNMENT))
            entries = {
                "location": location,
                "offset": file.tell(),
                "length": file.write(tensor.raw_data),
            }
            tensor.ClearField("raw_data")
            tensor.ClearField("external_data")
            tensor.data_location = onnx.TensorProto.EXTERNAL
            for key, value in entries.items():
                tensor.external_data.add(key=key, value=str(value))


def save_model(
    model: onnx.ModelProto, path: str | os.PathLike[str], *, external_data: bool | None = None
) -> None:
    """Write `model`, with its weights in memory, so that `path` is always whole, old or new.

    Weights go to `<name>.data` if `external_data` is true or, by default, if they near 2 GiB.
    While an old model may still need that name, the new data gets `<name>.<random>.data`.
    """
    target = Path(os.path.realpath(path))
    if target.exists() and not target.is_file():
        raise OSError(f"cannot write a model to {plain(path)}: it is not a regular file")
    if not target.parent.is_dir():
        raise FileNotFoundError(f"cannot write a model to {plain(path)}: its folder does not exist")
    if any(map(_is_external, all_tensors(model))):
        raise ModelError(
            "the model refers to external data that is not loaded; read it with load_model first"
        )
    if external_data is None:
        external_data = (
            sum(len(tensor.raw_data) for tensor in all_tensors(model)) > _LARGEST_INLINE_WEIGHTS
        )
    token = secrets.token_hex(4)
    draft = target.with_name(f".{target.name}.{token}.tmp")
    data = target.with_name(f"{target.name}.data")
    if os.path.lexists(data):
        data = target.with_name(f"{target.name}.{token}.data")
    superseded = _own_data_files(target)
    try:
        if external_data:
            model = copy_of(model)
            with open(data, "xb") as file:
                move_weights(model, file, data.name)
                _flush(file)
        with open(draft, "xb") as file:
            file.write(model.SerializeToString())
            _flush(file)
        if target.exists():
            shutil.copymode(target, draft)
        os.replace(draft, target)
    except BaseException:
        draft.unlink(missing_ok=True)
        data.unlink(missing_ok=True)
        raise
    for old in superseded:
        old.unlink(missing_ok=True)


def _flush(file: BinaryIO) -> None:
    file.flush()
    os.fsync(file.fileno())


def _own_data_files(path: Path) -> list[Path]:
    """The data files that the model at `path` uses and that are named after it."""
    own_name = re.compile(re.escape(path.name) + r"(\.[0-9a-f]{8})?\.data")
    candidates = [file for file in path.parent.iterdir() if own_name.fullmatch(file.name)]
    if not candidates:
        return []
    try:
        used = {_extent(tensor)[0] for tensor in all_tensors(_parse(path)) if _is_external(tensor)}
    except (OSError, ModelError):
        return []
    return [file for file in candidates if file.name in used]


def _parse(path: Path) -> onnx.ModelProto:
    size = path.stat().st_size
    if not path.is_file():
        raise ModelError(f"{path} is not a regular file; pass the path of an .onnx file")
    if size == 0:
        raise ModelError(f"{path} is empty")
    if size > _PROTOBUF_LIMIT:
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


def _is_external(tensor: onnx.TensorProto) -> bool:
    return tensor.data_location == onnx.TensorProto.EXTERNAL


def _is_weight(tensor: onnx.TensorProto) -> bool:
    """False for small tensors and integer vectors, whose values shape inference reads."""
    is_index = (
        tensor.data_type in (onnx.TensorProto.INT64, onnx.TensorProto.INT32)
        and len(tensor.dims) <= 1
    )
    return math.prod(tensor.dims) >= _SMALLEST_WEIGHT and not is_index


def _extent(tensor: onnx.TensorProto) -> tuple[str, int, int | None]:
    """An external tensor's location, offset and length; None is the rest of the file."""
    entries = {entry.key: entry.value for entry in tensor.external_data}
    location, offset, length = (
        entries.get("location", ""),
        entries.get("offset", "0"),
        entries.get("length", "0"),
    )
    well_formed = (
        all(isinstance(text, str) for text in (location, offset, length)) and "\0" not in location
    )
    if not (
        well_formed and location and re.fullmatch(r"[0-9]{1,19} [0-9]{1,19}", f"{offset} {length}")
    ):
        raise ModelError(f"tensor {tensor.name!r} has a malformed external data entry: {entries}")
    return location, int(offset), int(length) or None


def _locate_external_data(model: onnx.ModelProto, path: Path | None) -> Path | None:
    """Check that all external data lies in the model's folder, and resolve links to it."""
    tensors = [tensor for tensor in all_tensors(model) if _is_external(tensor)]
    if not tensors:
        return None
    if path is None:
        raise ModelError(
            f"the external data of {tensors[0].name!r} is not loaded; pass the model's path"
        )
    files = {}
    for location in dict.fromkeys(_extent(tensor)[0] for tensor in tensors):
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
        location, offset, length = _extent(tensor)
        file = files[location]
        if not file.is_file():
            raise ModelError(
                f"{path}: external data {location!r} is missing; keep it beside the model"
            )
        if offset + (length or 0) > file.stat().st_size:
            _refuse_lfs_pointer(file)
            raise ModelError(
                f"{path}: external data {location!r} is truncated: {tensor.name!r} does not fit"
            )
        for entry in tensor.external_data:
            if entry.key == "location":
                entry.value = str(file.relative_to(folder))
    return folder
