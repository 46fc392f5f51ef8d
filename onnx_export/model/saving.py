"""Writes a model, so that its path always holds a whole one and no other model loses weights."""

import hashlib
import os
import re
import secrets
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path
from typing import BinaryIO

import onnx

from onnx_export.model.destination import Destination, model_at, same_file, users_of
from onnx_export.model.loading import (
    PROTOBUF_LIMIT,
    ModelError,
    Source,
    extent,
    is_external,
    is_weight,
    read_tensor,
)
from onnx_export.model.protos import all_tensors, copy_of

_LARGEST_INLINE_WEIGHTS = PROTOBUF_LIMIT - 2**27  # leaves room for the graph
_ALIGNMENT = 64


def save_model(
    model: onnx.ModelProto, path: str | os.PathLike[str], *, external_data: bool = False
) -> None:
    """Write `model`, whose weights are in memory, to a path or a `Destination`.

    The weights are external if `external_data` is true or they near 2 GiB. If the model that is
    replaced has these very weights, they stay in its files. Otherwise they go to `<name>.data` or,
    if that name is taken, to `<name>.<random>.data`.
    """
    destination = Destination.of(path)
    destination.check()
    if any(map(is_external, all_tensors(model))):
        raise ModelError("the model refers to external data that is not loaded")
    external_data = external_data or _inline_bytes(model) > _LARGEST_INLINE_WEIGHTS
    target = _target(Path(path), external_data)
    old = model_at(target)
    old_data = old.data_files if old else ()
    # The weights of a model behind a link belong to the link's target.
    owned = old if old and not target.is_symlink() else None
    if external_data and owned and (sharing := _sharing_weights(model, owned)):
        model, external_data = sharing, False

    token = secrets.token_hex(4)
    draft = target.with_name(f".gridwarp-{token}.tmp")
    data = target.with_name(f"{target.name}.data")
    if os.path.lexists(data):
        data = target.with_name(f"{target.name}.{token}.data")
    replaced = target if target.exists() else None
    created: list[Path] = []
    try:
        if external_data:
            model = copy_of(model)
            mode = destination.mode & (replaced.stat().st_mode if replaced else 0o666)
            with _new_file(data, next(iter(old_data), None), mode, created) as file:
                move_weights(model, file, data.name)
        with _new_file(draft, replaced, destination.mode, created) as file:
            file.write(model.SerializeToString())
        os.replace(draft, target)
    except BaseException:
        if draft not in created or draft.exists():  # else an interrupt came after the replace
            for each in created:
                each.unlink()
        raise
    for each in old_data if owned else ():
        with suppress(OSError):  # the model is written; at worst a stale file stays
            if _is_superseded(each, target, destination):
                each.unlink()


def move_weights(model: onnx.ModelProto, file: BinaryIO, location: str) -> None:
    """Write the model's inline weights to `file`, which the model then knows as `location`."""
    for tensor in all_tensors(model):
        if tensor.HasField("raw_data") and is_weight(tensor):
            file.write(bytes(-file.tell() % _ALIGNMENT))
            _refer(tensor, location, file.tell(), file.write(tensor.raw_data))


def _inline_bytes(model: onnx.ModelProto) -> int:
    return sum(len(tensor.raw_data) for tensor in all_tensors(model))


def _target(path: Path, external_data: bool) -> Path:
    """The name to replace: the .onnx file that a link leads to, or else the link itself.

    A download cache's blobs, which are named by their contents, must not change. And weights must
    lie beside the name by which the model is loaded.
    """
    real, own = Path(os.path.realpath(path)), path.parent.resolve() / path.name
    follows = real.suffix == ".onnx" and (real.parent == own.parent or not external_data)
    return real if follows else own


def _sharing_weights(model: onnx.ModelProto, old: Source) -> onnx.ModelProto | None:
    """A copy of `model` that refers to the data files of `old`, if it has all their weights."""
    # onnx refuses to load data that has a second hard link.
    if old.data_folder is None or any(file.stat().st_nlink > 1 for file in old.data_files):
        return None
    stored = {
        (tensor.name, hashlib.sha256(read_tensor(old.data_folder, tensor)).digest()): tensor
        for tensor in all_tensors(old.proto)
        if is_external(tensor) and is_weight(tensor)
    }
    model, missing = copy_of(model), set(stored)
    for tensor in filter(is_weight, all_tensors(model)):
        if (key := (tensor.name, hashlib.sha256(tensor.raw_data).digest())) in stored:
            missing.discard(key)
            _refer(tensor, *extent(stored[key]))
    fits = _inline_bytes(model) <= _LARGEST_INLINE_WEIGHTS
    return model if stored and not missing and fits else None


def _refer(tensor: onnx.TensorProto, location: str, offset: int, length: int) -> None:
    tensor.ClearField("raw_data")
    tensor.ClearField("external_data")
    tensor.data_location = onnx.TensorProto.EXTERNAL
    for key, value in {"location": location, "offset": offset, "length": length}.items():
        tensor.external_data.add(key=key, value=str(value))


@contextmanager
def _new_file(path: Path, like: Path | None, mode: int, created: list[Path]) -> Iterator[BinaryIO]:
    """A new file, listed in `created`. It has the owner and mode of `like`, or else `mode`."""
    with open(path, "xb", opener=partial(os.open, mode=0o600 if like else mode)) as file:
        created.append(path)
        if like:
            status = like.stat()
            with suppress(OSError, AttributeError):  # not permitted, or Windows
                os.chown(path, -1, status.st_gid)
                os.chown(path, status.st_uid, -1)
            shutil.copymode(like, path)
        yield file
        file.flush()
        os.fsync(file.fileno())


def _is_superseded(data: Path, target: Path, destination: Destination) -> bool:
    """True if a data file of the replaced model is named after it, and nothing else needs it."""
    own_name = re.escape(target.name) + r"(\.[0-9a-f]{8})?\.data"
    if data.parent != target.parent or not re.fullmatch(own_name, data.name):
        return False
    links = filter(Path.is_symlink, data.parent.iterdir())
    needed = any(same_file(data, other) for other in (*destination.inputs, *links))
    return not needed and not any(users_of(data, unreadable=True))
