"""`coordinate_nodes`: what a quantizer or a float16 converter must leave alone."""

from onnx_export.checker.coordinates.paths import Paths
from onnx_export.checker.evidence.inference import ShapeInferenceOptions, infer_declared
from onnx_export.model.loading import Model
from onnx_export.model.rebuild import build_program
from onnx_export.model.staging import stage
from onnx_export.report.text import some
from onnx_export.runtime.process import WorkerProcess


def coordinate_nodes(model: Model) -> list[str]:
    """Names the nodes that must stay in float32 when a model is quantized or made float16.

    These are the samplers and the nodes that compute their coordinates, which need more bits than
    a colour does. The list stops before the convolution or matrix product that predicts a flow.
    Pass it as `nodes_to_exclude` to onnxruntime's quantizer, or as `node_block_list` to its
    float16 converter.

    Args:
        model: A path or a `ModelProto`, in float32.

    Returns:
        The nodes' names in graph order. For nodes in a local function, it has the call's name.

    Raises:
        ValueError: Such a node has no name. Those tools know a node by nothing else.

    Example:
        >>> import onnx.parser
        >>> import onnx_export
        >>> model = onnx.parser.parse_model('''
        ...     <ir_version: 10, opset_import: ["": 20]>
        ...     sample (float[1, 3, 8, 8] image, float[1, 4, 4, 2] raw) => (float[1, 3, 4, 4] y) {
        ...         [squash] grid = Tanh(raw)
        ...         [sampler] samples = GridSample(image, grid)
        ...         [relu] y = Relu(samples)
        ...     }''')
        >>> onnx_export.coordinate_nodes(model)
        ['squash', 'sampler']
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
