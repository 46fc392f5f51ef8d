"""`value_infos`: the types and shapes of a model's values, without running it."""

from onnx_export.checker.evidence.inference import (
    LENIENT,
    ShapeInferenceOptions,
    infer_declared,
    require_options,
)
from onnx_export.model.loading import Model
from onnx_export.model.rebuild import build_program
from onnx_export.model.staging import stage
from onnx_export.report.value_info import ValueInfo
from onnx_export.runtime.process import WorkerProcess


def value_infos(model: Model, options: ShapeInferenceOptions = LENIENT) -> dict[str, ValueInfo]:
    """Gives the type and shape of each value of an ONNX model, without running it.

    These are the model's own declarations, completed by ONNX's shape inference. Only `check`
    tests whether they are true.

    Args:
        model: A path or a `ModelProto`.
        options: Those of ONNX's shape inference. All are off by default.

    Returns:
        A `TensorInfo`, `SequenceInfo`, `MapInfo` or `OptionalInfo` for each value whose type is
        known, by name. Inside a subgraph or a local function, the key is a path, such as
        `loop/body/sum`.

    Raises:
        onnx.shape_inference.InferenceError: Inference met what `options` makes an error.

    Example:
        >>> import onnx.parser
        >>> import onnx_export
        >>> model = onnx.parser.parse_model('''
        ...     <ir_version: 10, opset_import: ["": 20]>
        ...     gram (float[batch, 5] x) => (float[5, 5] y) {
        ...         turned = Transpose(x)
        ...         y = MatMul(turned, x)
        ...     }''')
        >>> print(onnx_export.value_infos(model)["turned"])
        float32[5, batch]
    """
    require_options(options)
    with WorkerProcess() as worker:
        source = stage(model, worker.scratch)
        program = build_program(source.proto)
        infos = infer_declared(worker, program, options)
    return {
        site.label: info for site in program.sites if (info := infos.get(site.key) or site.declared)
    }
