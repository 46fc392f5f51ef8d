"""Finds the model, its weights and its example for `gridwarp export`."""

import math
import os
import pkgutil
import re
import sys
import zipfile
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple

import torch

from onnx_export.exporter.capture.example import Exportable
from onnx_export.model.limits import MAX_MADE_INPUT_BYTES
from onnx_export.rewrite.quiet import without_colours
from onnx_export.rewrite.state import is_extra_state

_SHAPE = re.compile(
    r"(?:(?P<name>[^=]+)=)?(?P<sizes>(?:(?:\w+:)?\d+(?:,|(?=@|$)))*)(?:@(?P<dtype>\w+))?"
)
_WRAPPERS = ("state_dict", "model", "model_state_dict")  # where training scripts keep the weights


class Recipe(NamedTuple):
    model: Exportable
    args: Any = None
    dynamic_shapes: Any = None
    input_names: list[str] | None = None


def load_recipe(name: str, checkpoint: str | None, shapes: Sequence[str]) -> Recipe:
    """What to export. Any failure is an `OSError` or a `ValueError` of one line."""
    examples = [_example(text) for text in shapes]
    recipe = _program(name) if name.endswith(".pt2") or ":" not in name else _call_factory(name)
    if checkpoint is not None:
        _load_checkpoint(recipe.model, checkpoint)
    if examples:
        names, args, axes = zip(*examples, strict=True)
        if any(names) and not all(names):
            raise ValueError("give a name in every --shape, or in none")
        return Recipe(recipe.model, args, axes, list(names) if any(names) else None)
    if recipe.args is None and isinstance(recipe.model, torch.nn.Module):
        raise ValueError(f"{name} gave no example input; add one, as in --shape batch:1,3,96,128")
    return recipe


@contextmanager
def files_read() -> Iterator[list[str]]:
    """After the block, has each file that Python opened in it, and the source of every module."""
    files: list[str] = []
    recording = True

    def record(event: str, args: tuple[Any, ...]) -> None:
        if recording and event == "open" and not isinstance(args[0], int):
            files.append(os.path.abspath(os.fsdecode(args[0])))

    sys.addaudithook(record)  # a hook cannot be removed
    try:
        yield files
    finally:
        recording = False
    # An import does not open a source whose bytecode is cached.
    modules = (getattr(module, "__dict__", {}) for module in list(sys.modules.values()))
    files += filter(None, (module.get("__file__") for module in modules))


def _program(path: str) -> Recipe:
    with open(path, "rb") as file, _one_line(f"{path} is not a program from torch.export.save"):
        if not zipfile.is_zipfile(file):
            raise ValueError("it is truncated, or no .pt2 archive")
        if any(re.fullmatch(r"[^/]*/data\.pkl", name) for name in zipfile.ZipFile(file).namelist()):
            raise ValueError("it is from torch.save; use module:factory with --checkpoint")
        file.seek(0)
        return Recipe(torch.export.load(file))


def _call_factory(name: str) -> Recipe:
    module, _, attribute = name.rpartition(":")
    if module.endswith(".py"):
        os.stat(module)  # if it is missing, do not import a namesake from sys.path
    folder = Path(module).parent if module.endswith(".py") else Path()
    sys.path.insert(0, os.path.abspath(folder))
    with _one_line(f"cannot get a model from {name}"):
        factory = pkgutil.resolve_name(
            f"{Path(module).stem if module.endswith('.py') else module}:{attribute}"
        )
        made = factory if isinstance(factory, Exportable) else factory()
    parts = made if isinstance(made, tuple) else (made,)
    if not (1 <= len(parts) <= 3 and isinstance(parts[0], Exportable)):
        raise ValueError(
            f"{name} must return a module, (module, args) or (module, args, dynamic_shapes), "
            f"got {type(made).__name__}"
        )
    return Recipe(*parts)


def _load_checkpoint(model: Exportable, path: str) -> None:
    os.stat(path)  # a missing file is said plainly
    state: Any
    with _one_line(f"{path} is not a checkpoint of plain tensors"):
        if path.endswith(".safetensors"):
            from safetensors.torch import load_file

            state = load_file(path)
        else:
            state = torch.load(path, map_location="cpu", weights_only=True)
    if isinstance(state, Mapping):
        state = next(
            (state[key] for key in _WRAPPERS if isinstance(state.get(key), Mapping)), state
        )
    with _one_line(f"{path} does not fit the model"):
        if isinstance(model, torch.nn.Module):
            model.load_state_dict(state)
        else:  # the program shares its tensors with this module, which has no layers' options
            weights = {name: x for name, x in state.items() if not is_extra_state(name)}
            model.module().load_state_dict(weights)


def _example(text: str) -> tuple[str | None, torch.Tensor, dict[int, str]]:
    match = _SHAPE.fullmatch(text)
    dtype = getattr(torch, match["dtype"] or "float32", None) if match else None
    if not match or not isinstance(dtype, torch.dtype):
        raise ValueError(
            f"--shape must look like image=batch:1,3,96,128 or labels=1,1,64,64@int64, got {text!r}"
        )
    axes = [size.rpartition(":") for size in match["sizes"].split(",") if size]
    shape = [int(size) for _, _, size in axes]
    if math.prod(shape) * dtype.itemsize > MAX_MADE_INPUT_BYTES:
        raise ValueError(f"--shape {text} is past the limit of 1 GiB")
    noise = torch.rand(shape, generator=torch.Generator().manual_seed(0))
    values = 2 * noise - 1 if dtype.is_floating_point else noise < 0.5
    return match["name"], values.to(dtype), {i: name for i, (name, _, _) in enumerate(axes) if name}


@contextmanager
def _one_line(lead: str) -> Iterator[None]:
    """Turns whatever the user's code or torch's loaders raise into a short `ValueError`."""
    try:
        yield
    except Exception as error:
        text = " ".join(without_colours(str(error)).split())
        raise ValueError(f"{lead}: {type(error).__name__}: {text[:400]}") from error
