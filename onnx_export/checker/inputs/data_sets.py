"""ONNX's `test_data_set` folders: `input_0.pb`, ... and the expected `output_0.pb`, ..."""

import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import onnx
from onnx import numpy_helper

from onnx_export.report.text import some
from onnx_export.report.value_info import MapInfo, OptionalInfo, SequenceInfo, ValueInfo

_READERS: dict[type, tuple[Any, Any]] = {
    SequenceInfo: (onnx.SequenceProto, numpy_helper.to_list),
    MapInfo: (onnx.MapProto, numpy_helper.to_dict),
    OptionalInfo: (onnx.OptionalProto, numpy_helper.to_optional),
}


class DataSet(dict[str, Any]):
    """The inputs from `folder`, which may also hold the outputs that they should give."""

    def __init__(self, inputs: Mapping[str, Any], folder: Path) -> None:
        super().__init__(inputs)
        self.folder = folder


def with_inputs(feed: Mapping[str, Any], inputs: dict[str, Any]) -> dict[str, Any]:
    """`inputs` in the place of `feed`, with the same expected outputs if that has any."""
    return DataSet(inputs, feed.folder) if isinstance(feed, DataSet) else inputs


def data_set_folders(path: Path) -> list[Path]:
    """`path` if it is a data set, or else the data sets in it, as in a model's own folder."""
    for candidates in ([path], sorted(path.glob("test_data_set*"))):
        if folders := [x for x in candidates if _files(x, "input") or _files(x, "output")]:
            return folders
    raise ValueError(f"{path} holds neither input_0.pb nor a test_data_set folder that does")


def read_values(folder: Path, role: str, infos: Mapping[str, ValueInfo | None]) -> dict[str, Any]:
    """The folder's inputs or outputs. A file goes by the name in it, or else by its number."""
    names, values = list(infos), {}
    for number, file in _files(folder, role).items():
        data = file.read_bytes()
        try:
            stored = _stored_name(data)
            name = stored if stored in infos else names[number] if number < len(names) else None
            if name is not None:
                value = _parse(data, infos[name], folder)
        except Exception as error:  # protobuf, onnx and numpy have their own errors
            raise ValueError(f"{file} is not an ONNX {role} that can be read: {error}") from None
        if name is None or name in values:
            raise ValueError(f"{file} is one {role} too many: the model's are {some(names)}")
        values[name] = value
    return values


def _files(folder: Path, role: str) -> dict[int, Path]:
    matches = (re.fullmatch(rf"{role}_([0-9]+)\.pb", file.name) for file in folder.glob("*.pb"))
    return dict(sorted((int(match[1]), folder / match[0]) for match in matches if match))


def _stored_name(data: bytes) -> str:
    """A tensor's name. A container keeps its name in another field, so it goes by its number."""
    return onnx.TensorProto.FromString(data).name


def _parse(data: bytes, info: ValueInfo | None, folder: Path) -> Any:
    if type(info) in _READERS:
        message, read = _READERS[type(info)]
        return read(message.FromString(data))
    return numpy_helper.to_array(onnx.TensorProto.FromString(data), str(folder))
