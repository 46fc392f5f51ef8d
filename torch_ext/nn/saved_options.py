"""A layer's options as one tensor of its state dict. docs/layers.md has the format.

Every entry is a whole number below 16, rounded when read, so that casting a whole state dict to
bfloat16 or averaging it over a long run leaves the options readable.
"""

from __future__ import annotations

import struct
from typing import Any

import torch

from torch_ext.call.spec import canonical

VERSION = 1
MAX_STEPS = 15
PADDINGS = (None, "zeros", "border", "reflection", "circular", "constant")
# One entry each, after the version: the value's index here. None is an option that the layer lacks.
FIELDS: dict[str, tuple[Any, ...]] = {
    "mode": (None, "bilinear", "nearest", "bicubic"),
    "padding 0": PADDINGS,
    "padding 1": PADDINGS,
    "padding 2": PADDINGS,
    "align_corners": (None, False, True),
    "coords": (None, "normalized", "pixel"),
    "order": (None, "xy", "ij"),
    "steps": tuple(range(MAX_STEPS + 1)),
}
FILL_DIGITS = 16  # a float64, in hexadecimal
LENGTH = 1 + len(FIELDS) + FILL_DIGITS


def encode(options: dict[str, Any]) -> torch.Tensor:
    """Canonical options as a vector. Options that sample alike give the same one."""
    fill = canonical(options["fill"])
    padding = options["padding_mode"]
    paddings = [padding] if isinstance(padding, str) else list(padding)
    if fill == 0:
        paddings = ["zeros" if name == "constant" else name for name in paddings]
    if len(set(paddings)) == 1:
        del paddings[1:]
    values = {"steps": 0, **options, **{f"padding {i}": name for i, name in enumerate(paddings)}}
    codes = [choices.index(values.get(name)) for name, choices in FIELDS.items()]
    digits = [int(digit, 16) for digit in struct.pack(">d", fill).hex()]
    return torch.tensor([VERSION, *codes, *digits], dtype=torch.float32, device="cpu")


def decode(state: Any) -> dict[str, Any]:
    """The options in `state`, or a `ValueError`."""
    damaged = ValueError(
        "this is not a record of sampling options, or it was damaged. "
        "Delete the entry to load the weights without comparing options."
    )
    if not isinstance(state, torch.Tensor) or state.ndim != 1 or not len(state):
        raise damaged
    numbers = state[: LENGTH + 1].to("cpu", torch.float64).round().tolist()
    if not all(0 <= number < 16 for number in numbers):
        raise damaged
    version, *rest = map(int, numbers)
    if version > VERSION:
        raise ValueError(
            f"these options are in format {version}, and this gridwarp reads format {VERSION}. "
            "Upgrade gridwarp."
        )
    codes, digits = dict(zip(FIELDS, rest, strict=False)), rest[len(FIELDS) :]
    known_codes = all(code < len(FIELDS[name]) for name, code in codes.items())
    if version != VERSION or len(digits) != FILL_DIGITS or not known_codes:
        raise damaged

    options = {name: FIELDS[name][code] for name, code in codes.items()}
    paddings = tuple(filter(None, [options.pop(f"padding {i}") for i in range(3)]))
    options["padding_mode"] = paddings[0] if len(paddings) == 1 else paddings
    (options["fill"],) = struct.unpack(">d", bytes.fromhex("".join(f"{d:x}" for d in digits)))
    return options
