"""`coordinate_nodes`: what a quantizer or a float16 converter must leave alone."""

from onnx_export.checker.coordinates.paths import Paths
from onnx_export.checker.evidence.inference import ShapeInferenceOptions, infer_declared
from onnx_export.model.loading import Model
from onnx_export.model.rebuild import build_program
from onnx_export.model.staging import stage
from onnx_export.report.text import some
from onnx_export.runtime.process import WorkerProcess


def coordinate_nodes(model: Model) -> list[str]:
    """The names of the samplers, and of the nodes that compute their coordinates, in graph order.

    Pass them as `nodes_to_exclude` to onnxruntime's quantizer, or as `node_block_list` to its
    float16 converter. The list stops before the convolution or matrix product that predicts a
    flow. For nodes in a local function, it has the call. `model` is a path or a `ModelProto`.

    Raises `ValueError` if such a node has no name, since those tools know a node by nothing else.
    """
    with WorkerProcess() as worker:
        program = build_program(stage(model, worker.scratch).proto)
        options = ShapeInferenceOptions(enable_data_propagation=True)
        inferred = infer_declared(worker, program, options)
    steps = Paths(program, inferred).steps()
    if unnamed := [x.path for x in steps if not x.name and x.proto.op_type != "Constant"]:
        raise ValueError(
            f"model has nodes without a name among its coordinates: {some(unnamed)}; "
            "give each node a name of its own first"
        )
    return list(dict.fromkeys(step.name for step in steps if step.name))
