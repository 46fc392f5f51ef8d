"""`check`: compare what a model declares, what ONNX infers and what onnxruntime computes."""

from collections.abc import Callable
from typing import Any

from onnx_export.checker.evidence.gathering import Settings, gather
from onnx_export.checker.evidence.inference import STRICT, ShapeInferenceOptions, require_options
from onnx_export.checker.evidence.sessions import Libraries, Providers
from onnx_export.checker.inputs.signature import Dims, Inputs
from onnx_export.checker.judge.verdict import Verdict, judge
from onnx_export.model.loading import Model
from onnx_export.model.staging import stage
from onnx_export.report.findings import Report
from onnx_export.report.tolerance import Tolerance
from onnx_export.runtime.process import WorkerProcess


def check(
    model: Model,
    inputs: Inputs | None = None,
    *,
    dims: Dims | None = None,
    options: ShapeInferenceOptions = STRICT,
    reference: Callable[..., Any] | None = None,
    rtol: float | None = None,
    atol: float | None = None,
    providers: Providers | None = None,
    custom_ops: Libraries | None = None,
) -> Report:
    """Run a model in onnxruntime, and test every type and shape that it declares.

    model: a path or a `ModelProto`. It is not changed.
    inputs: one `{name: array}` or a list of them. Without any, inputs are made at several sizes.
    dims: sizes to run at, such as `{"height": [32, 57]}`. With `inputs`, these are extra runs,
        for which the first inputs are repeated or cropped.
    options: those of ONNX's shape inference; all are on by default.
    reference: called with the inputs in graph order, as numpy arrays, or as tensors and in eval
        mode if it is a `torch.nn.Module`. Its result is flattened to the outputs in order.
    rtol, atol: an output passes within `atol + rtol * |expected|`. They default by dtype.
    providers: onnxruntime's execution providers; the CPU's by default.
    custom_ops: paths of libraries of custom ops, which every session registers.

    Faults of the model are findings in the report. A file that cannot be opened raises `OSError`,
    one that is no usable model `ModelError`, and an argument that does not fit `ValueError`.
    """
    tolerance = Tolerance(rtol, atol)
    settings = Settings(
        inputs, dims, options, reference, tolerance, providers, custom_ops=custom_ops
    )
    return examine(model, settings).report


def examine(model: Model, settings: Settings, timeout: float | None = None) -> Verdict:
    """`check`, with the settings that are not public. `timeout` is in seconds per load or run."""
    require_options(settings.options)
    if not (settings.reference is None or callable(settings.reference)):
        raise TypeError(
            f"reference must be a function or a module, got {type(settings.reference).__name__}"
        )
    settings.progress("reading the model")
    with WorkerProcess(timeout) as worker:
        source = stage(model, worker.scratch)
        worker.allow_for(source.weight_bytes)
        return judge(gather(worker, source, settings))
