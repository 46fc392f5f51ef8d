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
    """The model's declarations, completed by ONNX's shape inference, for every value of known type.

    Nothing is run. Inside a subgraph or a local function, a key is the path and the name, as in
    `loop/body/sum`. Raises `onnx.shape_inference.InferenceError` for what `options` makes an error.
    """
    require_options(options)
    with WorkerProcess() as worker:
        source = stage(model, worker.scratch)
        program = build_program(source.proto)
        infos = infer_declared(worker, program, options)
    return {
        site.label: info for site in program.sites if (info := infos.get(site.key) or site.declared)
    }
