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
    """Runs any ONNX model in onnxruntime, and tests every type and shape that it declares.

    It finds what `onnx.checker` passes: a stale annotation, a dynamic size that is frozen, an
    output that changes when onnxruntime optimizes or that differs from a reference. Faults of the
    model are findings in the report, not exceptions.

    Args:
        model: A path or a `ModelProto`. It is not changed.
        inputs: One `{name: array}`, the path of an ONNX `test_data_set` folder, whose outputs are
            then expected, or a list of those. Arrays must have the declared type, rank and fixed
            sizes. A sequence is a list, a map a dict, and an absent optional None. By default,
            inputs are made up at three sizes.
        dims: Sizes to run at, such as `{"height": [32, 57]}`. An unnamed axis is `"x[0]"`. With
            `inputs`, these are extra runs, for which the first inputs are repeated or cropped.
        options: Those of ONNX's shape inference. All are on by default.
        reference: What gives the right outputs: another model, as a path or a `ModelProto`, or a
            function. The function gets the inputs in graph order as numpy arrays; a
            `torch.nn.Module` gets tensors, in eval mode. Tuples, lists, dicts and dataclasses in
            its result are flattened to the outputs in order. A `ZipMap` output is compared as a
            matrix with its keys sorted, as `predict_proba` returns it.
        rtol: An element passes within `atol + rtol * abs(expected)`. The default goes by the
            model's coarsest type, and is 1e-4 for float32.
        atol: By default, `rtol` times the typical magnitude of the expected output.
        providers: onnxruntime's execution providers. The default is the CPU's.
        custom_ops: Paths of libraries of custom ops, which every session registers. Loading one
            runs its code.

    Returns:
        A `Report`, which prints as a table of values and a list of findings.

    Raises:
        OSError: A file cannot be opened, or the temporary folder is full.
        ModelError: The file is no usable model.
        ValueError: An argument does not fit the model.

    Example:
        This model declares a dynamic batch, but reshapes to a batch of 2.

        >>> import onnx.parser
        >>> import onnx_export
        >>> model = onnx.parser.parse_model('''
        ...     <ir_version: 10, opset_import: ["": 20]>
        ...     flatten (float[batch, 3, 4] x) => (float[batch, 12] y) {
        ...         shape = Constant<value_ints = [2, 12]>()
        ...         y = Reshape(x, shape)
        ...     }''')
        >>> report = onnx_export.check(model)
        >>> report.ok, [(error.kind, error.node) for error in report.errors]
        (False, [('frozen-size', 'Reshape#1')])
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
