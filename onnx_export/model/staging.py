"""Keeps weights on disk, so that the many copies of a model that a check makes are small."""

import errno
import math
from dataclasses import dataclass
from pathlib import Path

import onnx

from onnx_export.model.loading import Model, open_model, read_external_data
from onnx_export.model.protos import all_tensors, copy_of
from onnx_export.model.saving import move_weights


@dataclass(frozen=True)
class Staged:
    """A model whose weights are external data in `data_folder`. `path` is the user's file."""

    proto: onnx.ModelProto
    path: Path | None
    data_folder: Path
    scratch: Path

    @property
    def weight_bytes(self) -> int:
        """The size of the weights, at four bytes each."""
        return 4 * sum(math.prod(tensor.dims) for tensor in all_tensors(self.proto))

    def without_locations(self) -> bytes:
        """The model with `#` for each data location, which onnx's checker does not look up."""
        model = copy_of(self.proto)
        for entry in (entry for tensor in all_tensors(model) for entry in tensor.external_data):
            if entry.key == "location":
                entry.value = "#"
        return model.SerializeToString()


def stage(model: Model, scratch: Path) -> Staged:
    """Open `model`, and move any inline weights to the temporary folder `scratch`."""
    source = open_model(model)
    if source.data_folder is not None:
        read_external_data(source, weights=False)
        return Staged(source.proto, source.path, source.data_folder, scratch)
    try:
        with open(scratch / "weights", "wb") as file:
            move_weights(source.proto, file, "weights")
    except OSError as error:
        raise no_room(scratch, f"the model's weights: {error.strerror}", error.errno) from error
    # protobuf frees the memory of cleared fields only along with the whole message.
    return Staged(copy_of(source.proto), source.path, scratch, scratch)


def no_room(scratch: Path, what: str, number: int | None = errno.ENOSPC) -> OSError:
    """The error for a file that could not be written to the temporary folder `scratch`."""
    advice = "free some space there, or set TMPDIR to another folder"
    return OSError(
        number, f"this temporary folder did not take {what}; {advice}", str(scratch.parent)
    )
