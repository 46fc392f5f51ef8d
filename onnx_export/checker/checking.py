"""`check`: compare what a model declares, what ONNX infers and what onnxruntime computes."""

import os
from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import replace
from typing import Any

from onnx import ModelProto

from onnx_export.checker.evidence.gathering import Settings, gather
from onnx_export.checker.evidence.inference import STRICT, ShapeInferenceOptions, require_options
from onnx_export.checker.evidence.reference_model import ReferenceModel
from onnx_export.checker.evidence.sessions import Libraries, Providers
from onnx_export.checker.inputs.signature import Dims, Inputs
from onnx_export.checker.judge.verdict import Verdict, judge
from onnx_export.model.loading import Model
from onnx_export.model.rebuild import build_program
from onnx_export.model.staging import stage
from onnx_export.report.findings import Report
from onnx_export.report.progress import progress
from onnx_export.report.tolerance import Tolerance
from onnx_export.runtime.process import WorkerProcess

_USUAL_RUNS = 3


def check(
    model: Model,
    inputs: Inputs | None = None,
    *,
    dims: Dims | None = None,
    options: ShapeInferenceOptions = STRICT,
    reference: Callable[..., Any] | Model | None = None,
    rtol: float | None = None,
    atol: float | None = None,
    providers: Providers | None = None,
    custom_ops: Libraries | None = None,
) -> Report:
    """Run a model in onnxruntime, and test every type and shape that it declares.

    model: a path or a `ModelProto`. It is not changed.
    inputs: one `{name: array}`, the path of an ONNX `test_data_set` folder, whose outputs are then
        expected, or a list of those. Without any, inputs are made at several sizes.
    dims: sizes to run at, such as `{"height": [32, 57]}`. With `inputs`, these are extra runs,
        for which the first inputs are repeated or cropped.
    options: those of ONNX's shape inference; all are on by default.
    reference: another model, as a path or a `ModelProto`, or a function. That is called with the
        inputs in graph order, as numpy arrays, or as tensors and in eval mode if it is a
        `torch.nn.Module`. Its result is flattened to the outputs in order.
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
    reference = settings.reference
    if not (callable(reference) or isinstance(reference, str | os.PathLike | ModelProto | None)):
        raise TypeError(
            "reference must be a function, a module, or an ONNX model or its path, "
            f"got {type(reference).__name__}"
        )
    progress("reading the model")
    with WorkerProcess(timeout) as worker, ExitStack() as stack:
        source = stage(model, worker.scratch)
        worker.allow_for(source.weight_bytes)
        program = build_program(source.proto)
        if not (reference is None or callable(reference) or program.faults):
            # In a process of its own, since a worker holds one session at a time.
            second = stack.enter_context(WorkerProcess(timeout))
            other = ReferenceModel(second, reference, program, settings.custom_ops)
            settings = _with_reference_model(settings, other)
        return judge(gather(worker, source, program, settings))


def _with_reference_model(settings: Settings, other: ReferenceModel) -> Settings:
    """Made-up inputs get the sizes that the reference fixes, and tolerances allow for its types."""
    dims = settings.dims
    if settings.inputs is None and not dims:
        dims = {name: [size] * _USUAL_RUNS for name, size in other.fixed_sizes().items()}
    tolerance = settings.tolerance.for_model(other.infos)
    return replace(settings, reference=other, dims=dims, tolerance=tolerance)
