"""Moves weights between a `state_dict` and an exported model."""

import hashlib
import json
from collections import OrderedDict
from collections.abc import Mapping, Sequence
from typing import Any

import onnx
import onnx_ir as ir
import torch
from onnx_ir.tensor_adapters import TorchTensor

from onnx_export.model.loading import Model, load_model
from onnx_export.model.protos import model_nodes
from onnx_export.report.text import some
from onnx_export.rewrite.dtypes import to_tensor, to_torch_dtype

MARK = "gridwarp.state"
MARK_VERSION = 1


def read_state(model: Model) -> OrderedDict[str, torch.Tensor]:
    """Reads the weights of an ONNX model as a `state_dict`.

    Args:
        model: A path or a `ModelProto`.

    Returns:
        Tensors by name. For a model from `export`, these are the entries of the module's
        `state_dict` that the graph uses, in its order. For any other model they are the
        initializers of the main graph.

    Example:
        >>> import onnx.parser
        >>> import onnx_export
        >>> model = onnx.parser.parse_model('''
        ...     <ir_version: 10, opset_import: ["": 20]>
        ...     scale (float[2] x) => (float[2] y) <float[2] gain = {2, 3}> { y = Mul(x, gain) }''')
        >>> dict(onnx_export.read_state(model))
        {'gain': tensor([2., 3.])}
    """
    proto = load_model(model)
    tensors = {
        tensor.name: to_tensor(ir.serde.deserialize_tensor(tensor))
        for tensor in proto.graph.initializer
    }
    holders = read_mark(proto) or {name: name for name in tensors}
    return OrderedDict((name, tensors[holder]) for name, holder in holders.items() if holder)


def write_state(model: Model, state: Mapping[str, torch.Tensor]) -> onnx.ModelProto:
    """Puts new weights into an exported model, so that more training needs no new export.

    Args:
        model: A path or a `ModelProto` that `export` wrote, and whose nodes nothing but `lower`
            has changed since. It is not changed.
        state: A `state_dict`. Floats are cast to the model's type, as by `load_state_dict`.
            Entries that the graph does not use may be absent. The layers' `_extra_state` is
            ignored, so their options stay those of the export.

    Returns:
        The copy with the new weights, for `onnx.save`.

    Raises:
        ValueError: A tensor is missing, extra or reshaped, and the message names each. Or the
            model is not as `export` wrote it, so that its weights may have been folded.

    Example:
        >>> import torch
        >>> import onnx_export
        >>> layer = torch.nn.Linear(2, 1, bias=False)
        >>> _ = onnx_export.export(layer, (torch.ones(3, 2),), "layer.onnx", validate=False)
        >>> model = onnx_export.write_state("layer.onnx", {"weight": torch.tensor([[4.0, 5.0]])})
        >>> onnx_export.read_state(model)["weight"]
        tensor([[4., 5.]])
    """
    if not isinstance(state, Mapping):
        raise TypeError(f"state must be a state_dict, got {type(state).__name__}")
    proto = load_model(model)
    holders = read_mark(proto)
    if holders is None:
        raise ValueError(
            "this model was not written by onnx_export.export, or its graph was changed since, "
            "so its weights may be folded into each other; export it again"
        )
    given = {name: tensor for name, tensor in state.items() if not is_extra_state(name)}
    names: dict[str | None, list[str]] = {}
    for name in given:
        names.setdefault(holders.get(name), []).append(name)

    problems = []
    if missing := [each.name for each in proto.graph.initializer if each.name not in names]:
        problems.append(f"missing: {some(missing)}")
    if extra := [name for name in given if name not in holders]:
        problems.append(f"extra: {some(extra)}")
    for initializer in proto.graph.initializer:
        if initializer.name in names:
            problems += _store(initializer, names[initializer.name], given)
    if problems:
        raise ValueError(f"state does not fit the model; {'; '.join(problems)}")
    return proto


def is_extra_state(name: object) -> bool:
    return isinstance(name, str) and name.rpartition(".")[2] == "_extra_state"


def write_mark(proto: onnx.ModelProto, holders: Mapping[str, str | None]) -> None:
    """Records that no weight is folded, and which initializer, if any, holds each entry."""
    used = {each.name for each in proto.graph.initializer}
    holders = {key: name if name in used else None for key, name in holders.items()}
    mark = {"version": MARK_VERSION, "graph": _fingerprint(proto), "holders": holders}
    properties = {entry.key: entry.value for entry in proto.metadata_props}
    onnx.helper.set_model_props(proto, {**properties, MARK: json.dumps(mark)})


def read_mark(proto: onnx.ModelProto) -> dict[str, str | None] | None:
    """The mark's holders, or None if it is absent or an optimizer has changed the graph since."""
    try:
        mark = json.loads({entry.key: entry.value for entry in proto.metadata_props}[MARK])
        holders = mark["holders"]
        same_names = {*holders.values()} - {None} == {each.name for each in proto.graph.initializer}
        intact = (mark["version"], mark["graph"]) == (MARK_VERSION, _fingerprint(proto))
    except (KeyError, ValueError, TypeError, AttributeError, RecursionError):
        return None
    return holders if same_names and intact else None


def _fingerprint(proto: onnx.ModelProto) -> str:
    wiring = sorted((node.op_type, *node.input, "", *node.output) for node in model_nodes(proto))
    return hashlib.sha256(repr(wiring).encode()).hexdigest()


def _store(
    initializer: onnx.TensorProto, names: Sequence[str], state: Mapping[str, Any]
) -> list[str]:
    """Writes the tensor that `names` share, or says why not."""
    dtype, shape = to_torch_dtype(ir.DataType(initializer.data_type)), tuple(initializer.dims)
    tensors = []
    for name in names:
        tensor = state[name]
        if not isinstance(tensor, torch.Tensor) or tensor.is_meta or tensor.layout != torch.strided:
            return [f"{name!r} must be a dense tensor that holds data, got {type(tensor).__name__}"]
        tensor = torch.view_as_real(tensor) if tensor.is_complex() else tensor
        if tensor.shape != shape:
            return [f"{name!r} has shape {tuple(tensor.shape)}, but the model has {shape}"]
        if tensor.dtype != dtype and not (tensor.is_floating_point() and dtype.is_floating_point):
            return [f"{name!r} is {tensor.dtype}, but the model has {dtype}"]
        tensors.append(ir.to_proto(TorchTensor(tensor.detach().to("cpu", dtype), initializer.name)))
    if any(tensor != tensors[0] for tensor in tensors[1:]):
        return [f"{some(names)} differ, but are one tied weight in the model"]
    initializer.CopyFrom(tensors[0])
    return []
