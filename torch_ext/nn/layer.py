"""What all layers share: sampling options that show in the repr and are saved with the weights."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import torch

from torch_ext.call.conversions import as_fill
from torch_ext.call.options import Fill, check_options
from torch_ext.nn.saved_options import decode, encode

__all__ = ["Device", "Fill", "PaddingMode", "SamplingLayer"]

Device = torch.device | str | int | None
PaddingMode = str | Sequence[str]

STATE_KEY = "_extra_state"


class SamplingLayer(torch.nn.Module):
    """A module that keeps the given sampling options as attributes of the same names."""

    mode: str
    padding_mode: PaddingMode
    align_corners: bool
    coords: str
    order: str
    fill: Fill

    def __init__(self, rank: int | None = None, **options: Any) -> None:
        super().__init__()
        self._option_names = tuple(options)
        for name, value in _canonical(rank, **options).items():
            setattr(self, name, value)

    def reset_parameters(self) -> None:
        """Give the parameters, if there are any, their initial values."""

    def extra_repr(self) -> str:
        return _show(self._options())

    def get_extra_state(self) -> torch.Tensor:
        """The options as a small float32 vector: the state dict's `_extra_state` entry."""
        return encode(self._saved_options())

    def set_extra_state(self, state: Any) -> None:
        """Raise a `ValueError` unless `state` holds the options that this layer has."""
        if isinstance(state, torch.Tensor) and state.is_meta:
            return
        saved, own = decode(state), decode(self.get_extra_state())
        differing = [name for name in saved | own if repr(saved.get(name)) != repr(own.get(name))]
        if differing:
            theirs, ours = ({name: each.get(name) for name in differing} for each in (saved, own))
            raise ValueError(
                f"the checkpoint was saved with {_show(theirs)}, but this {type(self).__name__} "
                f"has {_show(ours)}. Build the layer with the checkpoint's options, or delete "
                "this entry to load the weights regardless."
            )

    def _load_from_state_dict(
        self,
        state_dict: dict[str, Any],
        prefix: str,
        local_metadata: dict[str, Any],
        strict: bool,
        missing_keys: list[str],
        unexpected_keys: list[str],
        error_msgs: list[str],
    ) -> None:
        key = prefix + STATE_KEY
        if key in state_dict:
            try:
                self.set_extra_state(state_dict[key])
            except ValueError as error:  # reported like a wrong shape: by name, with all the rest
                error_msgs.append(f"{key}: {error}")
                return
        super()._load_from_state_dict(
            state_dict, prefix, local_metadata, strict, missing_keys, unexpected_keys, error_msgs
        )
        if key in missing_keys:  # saved before this layer replaced a call to F.grid_sample
            missing_keys.remove(key)

    def _options(self) -> dict[str, Any]:
        """The keyword arguments for this layer's sampling function."""
        return {name: getattr(self, name) for name in self._option_names}

    def _saved_options(self) -> dict[str, Any]:
        """Everything that the weights' meaning depends on."""
        return _canonical(None, **self._options())  # the user may have assigned an alias


def _canonical(rank: int | None, **options: Any) -> dict[str, Any]:
    absent = {"align_corners": None, "coords": "normalized", "order": "xy"}
    checked = check_options(**(absent | options | {"fill": as_fill(options["fill"])}))._asdict()
    paddings = checked["padding_mode"]
    if rank and len(paddings) not in (1, rank):
        raise ValueError(
            f"padding_mode must be one name, or {rank} for this {rank}-D layer, got {paddings}"
        )
    if len(paddings) == 1:
        checked["padding_mode"] = paddings[0]
    return {name: checked[name] for name in options}


def _show(options: dict[str, Any]) -> str:
    return ", ".join(f"{name}={value!r}" for name, value in options.items())
