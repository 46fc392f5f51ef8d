"""A layer's options as one tensor of its state dict. docs/reference/formats.md has the format.

Every entry is a whole number below 16, rounded when read, so that casting a whole state dict to
bfloat16 or averaging it over a long run leaves the options readable.
"""

from __future__ import annotations

import struct
from typing import Any

import torch

from torch_ext.call.options import as_tuple
from torch_ext.call.spec import canonical

VERSION = 2  # written only for options that version 1 cannot hold
MAX_STEPS = 15
PADDINGS = (None, "zeros", "border", "reflection", "circular", "constant")
# One entry each, after the version: the value's index here. None is an option that the layer lacks.
FIELDS: dict[str, tuple[Any, ...]] = {
    "mode": (None, "bilinear", "nearest", "bicubic", "bspline", "label"),
    "padding 0": PADDINGS,
    "padding 1": PADDINGS,
    "padding 2": PADDINGS,
    "align_corners": (None, False, True),
    "coords": (None, "normalized", "pixel"),
    "order": (None, "xy", "ij"),
    "steps": tuple(range(MAX_STEPS + 1)),
}
BASES = ("linear", "bspline")  # version 2 has this entry next, and then any number of fills
FILL_DIGITS = 16  # a float64, in hexadecimal


def encode(options: dict[str, Any]) -> torch.Tensor:
    """Canonical options as a vector. Options that sample alike give the same one."""
    fills = [canonical(each) for each in as_tuple(options["fill"])]
    if len(set(fills)) == 1:
        del fills[1:]
    paddings = list(as_tuple(options["padding_mode"]))
    if fills == [0]:
        paddings = ["zeros" if name == "constant" else name for name in paddings]
    if len(set(paddings)) == 1:
        del paddings[1:]
    values = {"steps": 0, **options, **{f"padding {i}": name for i, name in enumerate(paddings)}}
    codes = [choices.index(values.get(name)) for name, choices in FIELDS.items()]
    basis = BASES.index(options.get("basis", BASES[0]))
    header = [2, *codes, basis] if basis or len(fills) != 1 else [1, *codes]
    digits = [int(digit, 16) for digit in struct.pack(f">{len(fills)}d", *fills).hex()]
    return torch.tensor([*header, *digits], dtype=torch.float32, device="cpu")


def decode(state: Any) -> dict[str, Any]:
    """The options in `state`, or a `ValueError`."""
    damaged = ValueError(
        "this is not a record of sampling options, or it was damaged. "
        "Delete the entry to load the weights without comparing options."
    )
    if not isinstance(state, torch.Tensor) or state.ndim != 1 or not len(state):
        raise damaged
    rounded = state.to("cpu", torch.float64).round()
    if not ((rounded >= 0) & (rounded < 16)).all():
        raise damaged
    version, *rest = rounded.int().tolist()
    if version > VERSION:
        raise ValueError(
            f"these options are in format {version}, and this gridwarp reads formats up to "
            f"{VERSION}. Upgrade gridwarp."
        )
    if version == 1:
        rest.insert(len(FIELDS), 0)
    fields = FIELDS | {"basis": BASES}
    codes, digits = dict(zip(fields, rest, strict=False)), rest[len(fields) :]
    count, extra = divmod(len(digits), FILL_DIGITS)
    known_codes = all(code < len(fields[name]) for name, code in codes.items())
    if not (version and count and known_codes) or extra or (version == 1 and count > 1):
        raise damaged

    options = {name: fields[name][code] for name, code in codes.items()}
    paddings = tuple(filter(None, [options.pop(f"padding {i}") for i in range(3)]))
    options["padding_mode"] = paddings[0] if len(paddings) == 1 else paddings
    fills = struct.unpack(f">{count}d", bytes.fromhex("".join(f"{digit:x}" for digit in digits)))
    options["fill"] = fills[0] if count == 1 else fills
    return options
