"""Runs a model, a path or a ModelProto, in each runtime that can be tested."""

import os
import sys
from collections import Counter

import onnx
import onnx.inliner

from onnx_export import get_library_path
from onnx_export.model.protos import model_nodes

os.environ["ORT_DISABLE_TELEMETRY"] = "1"


def _source(model):
    return model.SerializeToString() if isinstance(model, onnx.ModelProto) else str(model)


def onnxruntime_runner(model, threads=1, *, library=False):
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.log_severity_level, options.intra_op_num_threads = 4, threads
    # Between runs, a spinning pool would take the cores from whatever is timed next.
    options.add_session_config_entry("session.force_spinning_stop", "1")
    if library:
        options.register_custom_ops_library(get_library_path())
    session = onnxruntime.InferenceSession(_source(model), options)
    names = [each.name for each in session.get_inputs()]
    return lambda feed: session.run(None, {name: feed[name] for name in names})


def openvino_runner(model, threads=1):
    sys.modules["openvino.tools.ovc"] = None  # importing the converter reports usage to Intel
    import openvino

    core = openvino.Core()
    # On newer processors it would otherwise compute float32 models in bfloat16.
    config = {"INFERENCE_PRECISION_HINT": "f32", "INFERENCE_NUM_THREADS": threads}
    compiled = core.compile_model(core.read_model(_source(model)), "CPU", config)
    names = [each.get_names() for each in compiled.inputs]  # it adds those of what it removes
    return lambda feed: compiled(
        [feed[min(each & set(feed))] for each in names], share_inputs=True
    ).to_tuple()


def operators(model):
    """How often each operator occurs once functions are inlined, constants aside."""
    model = model if isinstance(model, onnx.ModelProto) else onnx.load(model)
    model = onnx.inliner.inline_local_functions(model) if model.functions else model
    return Counter(node.op_type for node in model_nodes(model) if node.op_type != "Constant")
