"""Where a model is to be written, and the files that writing it must not cost."""

from __future__ import annotations

import os
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from onnx_export.model.loading import (
    ModelError,
    Source,
    extent,
    is_external,
    open_model,
    parse_file,
)
from onnx_export.model.protos import all_tensors
from onnx_export.report.text import plain

_IR_VERSION_TAG = b"\x08"  # the first byte of an ONNX file


@dataclass(frozen=True)
class Destination:
    """A path to write a model to, which also serves wherever a plain path does."""

    path: str | os.PathLike[str]
    #: Files that the command reads. None of them is replaced or deleted.
    inputs: tuple[str | Path, ...] = ()
    #: The most that a new file allows, before the umask.
    mode: int = 0o666

    def __fspath__(self) -> str:
        return os.fspath(self.path)

    @staticmethod
    def of(path: str | os.PathLike[str]) -> Destination:
        return path if isinstance(path, Destination) else Destination(path)

    @staticmethod
    def for_copy(path: str | Path, source: Source, inputs: Iterable[str] = ()) -> Destination:
        """For a changed copy of `source`: it may replace that model, and is no less private."""
        assert source.path is not None
        mode = 0o666
        for file in (source.path, *source.data_files):
            mode &= file.stat().st_mode | 0o600
        kept: list[str | Path] = [*inputs, *source.data_files]
        elsewhere = not same_file(Path(path).parent, source.path.parent)
        if source.data_files and source.path.is_symlink() and elsewhere:
            kept.append(source.path)  # the link would not find weights written beside its target
        return Destination(path, tuple(kept), mode)

    def check(self) -> None:
        """Raise `OSError` unless a model can be written here without losing a file."""
        path = Path(self.path)
        refusal = f"cannot write a model to {plain(path)}"
        if path.exists() and not path.is_file():
            raise OSError(f"{refusal}: it is not a regular file")
        if not path.parent.is_dir():
            raise FileNotFoundError(f"{refusal}: its folder does not exist")
        if not path.exists():
            return
        for file in self.inputs:
            if same_file(path, file):
                raise FileExistsError(
                    f"{refusal}: that is the input {plain(file)}; choose another name"
                )
        if model_at(path) is None:
            for name in dict.fromkeys([path.absolute(), path.resolve()]):
                with suppress(PermissionError):  # a folder may be writable and yet not readable
                    for user in users_of(name, unreadable=False):
                        raise FileExistsError(
                            f"{refusal}: {plain(user)} keeps its weights there; choose another name"
                        )


def same_file(first: str | Path, second: str | Path) -> bool:
    """True for one file under any two names: links of both kinds, and other spellings."""
    with suppress(OSError, ValueError):
        return os.path.samefile(first, second)
    return False


def model_at(path: Path) -> Source | None:
    """The model in a file, if it holds a whole one."""
    with suppress(OSError, ModelError):
        return open_model(path)
    return None


def users_of(data: Path, *, unreadable: bool) -> Iterator[Path]:
    """The models beside `data` that keep weights in it, whatever they are called.

    `unreadable` says whether a file that cannot be read counts as one.
    """
    for other in data.parent.iterdir():
        try:
            if any(same_file(data, data.parent / location) for location in _locations(other)):
                yield other
        except OSError:
            if unreadable:
                yield other


def _locations(path: Path) -> set[str]:
    if not path.is_file():
        return set()
    with open(path, "rb") as file, suppress(ModelError):
        if file.read(1) == _IR_VERSION_TAG:  # spares parsing every large file in the folder
            return {extent(x)[0] for x in all_tensors(parse_file(path)) if is_external(x)}
    return set()
