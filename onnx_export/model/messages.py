"""Turns the errors of onnx and onnxruntime into one readable line."""

import re

from onnx_export.model.program import NODE_ID, Program

_LONGEST = 600
_NOISE = re.compile(
    r"\[ONNXRuntimeError\] : \d+ : \w+ : "
    r"|Non-zero status code returned while running \S+ node\. Name:'[^']*' Status Message: "
    r"|Load model from .{1,4096}? failed:"
    r"|Exception during initialization: "
    # A C++ source position and the signature that follows it.
    r"|(?:(?<!\S)|(?<=failed:))\S+\.(?:cc|h|cpp):\d+ "
    r"(?:[^()]{0,400}(?<! )\((?:[^()]|\([^()]*\))*\)(?: const)?(?: \[with [^\]]*\])?|\w+) "
)


def readable(message: str, program: Program) -> str:
    """The message without C++ signatures, and with the user's names for nodes."""
    text = " ".join(_NOISE.sub("", message[: 20 * _LONGEST]).split())
    text = NODE_ID.sub(
        lambda match: step.path if (step := program.steps.get(match[0])) else match[0], text
    )
    return text if len(text) <= _LONGEST else text[:_LONGEST] + "..."
