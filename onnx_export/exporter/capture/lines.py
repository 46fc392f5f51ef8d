"""Finds the line of the user's code behind a frame, an error or a captured node."""

import re
import traceback
from collections.abc import Iterable
from functools import cache
from pathlib import Path

import torch

import torch_ext

_HERE = Path(__file__).parent
_ENTRY = (str(_HERE / "translate.py"), "translate")
_NOT_THE_USERS = (Path(torch.__file__).parent, Path(torch_ext.__file__).parent, _HERE.parents[1])
_STANDARD_LIBRARY = Path(traceback.__file__).parent
_HELPERS = {"numpy", "onnxscript", "onnx_ir", "sympy", "torchvision/ops"}
_GENERATED = ("<eval_with_key", "<frozen", "<string>")
_PRINTED_FRAME = re.compile(r'File "(.*)", line (\d+), in (.*)(?:\n    (.*))?')

Frames = Iterable[traceback.FrameSummary]


def users_frames(frames: Frames) -> list[traceback.FrameSummary]:
    """The frames of the model's own code, without those that called `export`."""
    own: list[traceback.FrameSummary] = []
    for frame in frames:
        if (frame.filename, frame.name) == _ENTRY:
            own.clear()
        elif _is_the_users(frame.filename):
            own.append(frame)
    return own


def users_line(frames: Frames) -> str | None:
    """The innermost frame that belongs to the model, as `file:line (code)`."""
    for frame in users_frames(frames)[-1:]:
        return f"{frame.filename}:{frame.lineno}" + (f" ({frame.line})" if frame.line else "")
    return None


def line_in(text: str) -> str | None:
    """The same for a traceback that torch has printed."""
    return users_line(
        traceback.FrameSummary(file, int(number), function, line=code)
        for file, number, function, code in _PRINTED_FRAME.findall(text)
    )


def line_of(node: torch.fx.Node) -> str | None:
    return line_in(node.meta.get("stack_trace") or "")


def place_of(node: torch.fx.Node) -> str:
    """` in the layer 'x' at file:line (code)`, as far as that is known."""
    layers = [path for path, _ in node.meta.get("nn_module_stack", {}).values()]
    layer, line = layers[-1] if layers else "", line_of(node)
    return (f" in the layer {layer!r}" if layer else "") + (f" at {line}" if line else "")


@cache
def _is_the_users(filename: str) -> bool:
    path = Path(filename)
    standard = path.is_relative_to(_STANDARD_LIBRARY) and "site-packages" not in path.parts
    helps = any(f"/{package}/" in path.as_posix() for package in _HELPERS)
    generated = filename.startswith(_GENERATED)
    return not (standard or helps or generated or any(map(path.is_relative_to, _NOT_THE_USERS)))
