"""`export`: from a torch model to a validated ONNX file."""

import os
from collections.abc import Callable, Mapping, Sequence
from contextlib import nullcontext
from dataclasses import replace
from pathlib import Path
from typing import Any

import onnx_ir as ir
import onnx_ir.passes.common as common

from onnx_export.checker.evidence.gathering import Settings
from onnx_export.checker.evidence.sessions import Providers
from onnx_export.checker.inputs.signature import Dims, Inputs
from onnx_export.exporter.capture.assumptions import recording
from onnx_export.exporter.capture.dynamic import DynamicSizes
from onnx_export.exporter.capture.example import Example, Exportable
from onnx_export.exporter.capture.patches import without_the_fake_cache
from onnx_export.exporter.capture.thawing import Thawing
from onnx_export.exporter.capture.translate import translate
from onnx_export.exporter.capture.translations import (
    check_translations,
    unused,
    watching_translations,
)
from onnx_export.exporter.capture.weights import initializer_holders
from onnx_export.exporter.failures import ExportError, failing_as
from onnx_export.exporter.opsets import choose_opset
from onnx_export.exporter.parity.comparison import compare
from onnx_export.exporter.parity.diagnosis import Captured
from onnx_export.exporter.parity.pairing import Pairing
from onnx_export.exporter.remarks import remarks
from onnx_export.model.destination import Destination
from onnx_export.model.saving import save_model
from onnx_export.report.findings import Report
from onnx_export.report.gate import failures
from onnx_export.report.progress import progress, showing_progress
from onnx_export.report.tolerance import Tolerance
from onnx_export.rewrite.passes.annotate import all_values, annotate, name_sizes
from onnx_export.rewrite.passes.expand_samplers import expand_samplers
from onnx_export.rewrite.passes.rename import check_names, rename_ends
from onnx_export.rewrite.passes.respell import respell
from onnx_export.rewrite.passes.set_opset import ir_version_for, set_opset
from onnx_export.rewrite.passes.tidy import tidy
from onnx_export.rewrite.passes.widen_bytes import widen_bytes
from onnx_export.rewrite.samplers import Sampler
from onnx_export.rewrite.state import write_mark
from onnx_export.rewrite.targets import Target, find_target


@showing_progress()
def export(
    model: Exportable,
    args: Any,
    path: str | os.PathLike[str],
    *,
    kwargs: Mapping[str, Any] | None = None,
    dynamic_shapes: Any = None,
    input_names: Sequence[str] | None = None,
    output_names: Sequence[str] | None = None,
    opset: int | None = None,
    target: str = "onnxruntime",
    assume_finite: bool = False,
    validate: bool = True,
    inputs: Inputs | None = None,
    dims: Dims | None = None,
    rtol: float | None = None,
    atol: float | None = None,
    providers: Providers | None = None,
    translations: Mapping[Any, Callable[..., Any]] | None = None,
) -> Report:
    """Writes a torch model as standard ONNX, once onnxruntime agrees with torch at several sizes.

    Every call of `torch_ext` exports, and so do a model's own `F.grid_sample` and `F.affine_grid`.

    Args:
        model: A module, or a program from `torch.export`. A module is exported in eval mode, and
            gets its flags back.
        args: The positional arguments of an example call. Those that are not tensors become
            constants, except an int marked `Dim.DYNAMIC`. With None, a program's own example
            serves.
        path: The file to write. It is replaced only after validation. Weights past 2 GB go to
            `<path>.data`.
        kwargs: The keyword arguments of the example call.
        dynamic_shapes: The axes that may vary, per argument, by position or by name:
            `({0: "batch", 2: "height"}, None)` or `{"image": {0: "batch"}}`. Use a
            `torch.export.Dim` in place of a name to give a range or a multiple.
        input_names: Names for the first inputs, which are in the order of `forward`'s parameters.
            By default they have those parameters' names.
        output_names: Names for the first outputs. The default is `output`, or `output_0`,
            `output_1`, ... in the order of a tuple or dict, leaving out None and text.
        opset: From 16 to the newest that onnxruntime loads. The default is 18, more if a node
            needs it, or 20 where that gives a sampler a native node. The file is valid in this
            opset or the export fails, even without validation.
        target: The runtime to write for: `"onnxruntime"`, `"openvino"`, `"tensorrt"`, or
            `"portable"` for a graph with no `GridSample` at all.
        assume_finite: Leaves out the nodes that give NaN, infinite and huge coordinates their
            meaning. Such a coordinate then gives any value, or an error.
        validate: False writes without running. The report then has no runs, so it is not `ok`.
        inputs: Further inputs to validate with, as one `{name: array}` or a list of them.
        dims: Sizes to validate at besides the example's, such as `{"height": [32, 57]}`. They
            replace those that validation picks.
        rtol: An element passes within `atol + rtol * abs(expected)`. The default goes by the
            model's coarsest type, and is 1e-4 for float32.
        atol: By default, `rtol` times the typical magnitude of torch's output.
        providers: The execution providers to validate with. The default is the CPU's.
        translations: For each torch operator, such as `torch.ops.aten.avg_pool2d.default`, a
            function that takes its arguments and builds the result with `onnxscript`. These come
            before gridwarp's translations and torch's.

    Returns:
        The `Report` of the validation, with its warnings and notes.

    Raises:
        ExportError: Capture, translation or validation failed. `path` is then as it was.

    Example:
        >>> import torch
        >>> import onnx_export
        >>> import torch_ext
        >>> image, flow = torch.rand(2, 3, 8, 9), torch.zeros(2, 2, 8, 9)
        >>> sizes = {2: "height", 3: "width"}
        >>> report = onnx_export.export(
        ...     torch_ext.nn.Warp(), (image, flow), "warp.onnx", dynamic_shapes=(sizes, sizes)
        ... )
        >>> report.ok, report.values["output"].declared.shape
        (True, (2, 3, 'height', 'width'))
    """
    settings = Settings(inputs, dims, tolerance=Tolerance(rtol, atol), providers=providers)
    example = Example(model, args, kwargs)
    names = check_names(input_names, output_names)
    translations = check_translations(translations)
    row = find_target(target, opset)
    if Path(path).is_dir() or not Path(path).parent.is_dir():  # said now, not after the work
        raise FileNotFoundError(
            f"path must name a file in a folder that exists, got {os.fspath(path)!r}"
        )
    Destination.of(path).check()
    with example.evaluating():
        dynamic = DynamicSizes(example, dynamic_shapes)
        progress("tracing the model")
        with (
            failing_as("capture-failed"),
            recording() as assumptions,
            example.tracing(),
            Thawing(),
            watching_translations(translations) as results,
            without_the_fake_cache() if dynamic.has_a_one else nullcontext(),
        ):
            program = translate(
                example.model,
                example.args,
                example.kwargs,
                dynamic.for_torch(),
                row,
                opset,
                translations,
            )
        graph, captured = program.model, program.exported_program
        assert captured is not None
        example.match(captured)
        pairing = Pairing(graph, captured.graph, results)
        holders = initializer_holders(example.module, graph)
        with failing_as("translation-failed"):
            tidy(graph, set(holders.values()))
        rename_ends(graph, *names)
        dynamic.bind(captured, graph.graph.inputs)
        frozen = list(dynamic.frozen(assumptions))
        # Other sizes may be frozen in ways that only a run shows, so validation goes on.
        has_others = (
            len(frozen) < len(dynamic.axes) + len(dynamic.numbers) and inputs is None and not dims
        )
        if validate and failures(Report(frozen)) and not has_others:
            raise ExportError(Report(frozen))

        progress("writing the graph")
        with failing_as("translation-failed", *frozen):
            name_sizes(graph, dynamic.names, dynamic.fixed)
            opset = choose_opset(graph, row, opset)
            samplers = _specialize(graph, row, opset, guard=not assume_finite)
            if translations and not validate:  # nothing else would show a result of a wrong shape
                common.CheckerPass(full_check=True)(graph)
            proto = ir.to_proto(graph)
        write_mark(proto, holders)
        report = Report([replace(finding, severity="warning") for finding in frozen])
        if validate:
            with example.keeping_buffers():
                source = Captured(captured, pairing.names())
                report = compare(
                    proto, example, source, dynamic, assumptions, samplers, settings, row
                )
            report = replace(report, findings=[*frozen, *report.findings])
    report = report.with_findings(*remarks(samplers, row, opset), *unused(translations, results))
    if failures(report) or (validate and not report.runs):
        raise ExportError(report, proto)
    progress("saving the model")
    save_model(proto, path)
    return report


def _specialize(model: ir.Model, target: Target, opset: int, *, guard: bool) -> list[Sampler]:
    set_opset(model, opset)
    annotate(model)
    samplers = expand_samplers(model, target, guard=guard)
    wide = {}
    if not target.has_onnxs_types:
        respell(model)
        wide = widen_bytes(model, (each.result for each in samplers if not each.scatters))
    common.RemoveUnusedNodesPass()(model)
    for index, sampler in enumerate(samplers):
        if sampler.result in wide and sampler.result.graph is None:  # it stays float32
            samplers[index] = sampler._replace(result=wide[sampler.result])
    common.NameFixPass()(model)
    # torch's notes hold paths of this machine, and need a newer IR version than the opset does.
    common.ClearMetadataAndDocStringPass()(model)
    for value in all_values(model):
        value.metadata_props.clear()
    model.ir_version = ir_version_for(opset)
    return samplers
