"""Small ONNX models, run with and without the operator library."""

import onnx
import onnxruntime
import torch
from onnx import helper

import onnx_export


def model_of(nodes, feeds, *, opset=22, functions=(), version=1, shapes=False):
    """A model with the output "y", and inputs like the arrays in `feeds`."""
    inputs = [
        helper.make_tensor_value_info(
            name, helper.np_dtype_to_tensor_dtype(array.dtype), array.shape if shapes else None
        )
        for name, array in feeds.items()
    ]
    graph = helper.make_graph(nodes, "test", inputs, [onnx.ValueInfoProto(name="y")])
    opsets = [
        helper.make_opsetid(*each) for each in (("", opset), ("gridwarp", version), ("my", 1))
    ]
    return helper.make_model(graph, opset_imports=opsets, ir_version=10, functions=functions)


def session_of(model, *, library=True, threads=1):
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = threads, 4
    options.add_session_config_entry("session.intra_op.allow_spinning", "0")
    if library:
        options.register_custom_ops_library(onnx_export.get_library_path())
    return onnxruntime.InferenceSession(
        model.SerializeToString(), options, providers=["CPUExecutionProvider"]
    )


def run_node(node, tensors, *, library=True, threads=1, **model_options):
    """The node's output "result" for torch tensors. numpy has no bfloat16, so Casts stand in."""
    nodes, feeds = [node], {}
    for name, tensor in zip(node.input, tensors, strict=True):
        if tensor.dtype == torch.bfloat16:
            cast = helper.make_node("Cast", [f"wide_{name}"], [name], to=onnx.TensorProto.BFLOAT16)
            nodes.insert(0, cast)
            name, tensor = f"wide_{name}", tensor.float()
        feeds[name] = tensor.contiguous().numpy()
    if tensors[0].dtype == torch.bfloat16:
        nodes.append(helper.make_node("Cast", ["result"], ["y"], to=onnx.TensorProto.FLOAT))
    else:
        nodes.append(helper.make_node("Identity", ["result"], ["y"]))
    model = model_of(nodes, feeds, **model_options)
    (result,) = session_of(model, library=library, threads=threads).run(None, feeds)
    assert result.dtype == next(iter(feeds.values())).dtype
    result = result.view(result.dtype.name)  # torch refuses onnxruntime's alias of uint64
    return torch.from_numpy(result).to(tensors[0].dtype)
