"""Matches a module's `state_dict` with the initializers that torch made of it."""

import onnx_ir as ir
import torch

from onnx_export.rewrite.state import is_extra_state


def initializer_holders(module: torch.nn.Module, model: ir.Model) -> dict[str, str]:
    """For each tensor of the `state_dict`, the name of the initializer that now stands for it.

    Tied weights become one initializer, under the first of their keys.
    """
    first_keys: dict[int, str] = {}
    holders = {
        key: first_keys.setdefault(id(tensor), key)
        for key, tensor in module.state_dict(keep_vars=True).items()
        if isinstance(tensor, torch.Tensor) and not is_extra_state(key)
    }
    initializers = model.graph.initializers
    kept: dict[str, ir.Value] = {}
    for name, tensor in (
        *module.named_parameters(remove_duplicate=False),
        *module.named_buffers(remove_duplicate=False),
    ):
        if name in initializers and id(tensor) in first_keys:
            value = initializers.pop(name)
            if (first := kept.setdefault(first_keys[id(tensor)], value)) is not value:
                ir.convenience.replace_all_uses_with(value, first, replace_graph_outputs=True)
    for key, value in kept.items():
        value.name = key
        initializers.add(value)
    return holders
