"""The course of an export's validation, and findings that name the cause in the user's code."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import onnx

from onnx_export.checker.checking import examine
from onnx_export.checker.evidence.gathering import Request
from onnx_export.checker.inputs.signature import Feed, Signature, Sizes
from onnx_export.checker.inputs.sizes import sizes_near
from onnx_export.checker.judge.numerics import Tolerance, default_tolerance, difference
from onnx_export.exporter.capture.assumptions import Assumption
from onnx_export.exporter.capture.dynamic import DynamicSizes, blame
from onnx_export.exporter.capture.example import Example
from onnx_export.exporter.parity.replay import replay
from onnx_export.exporter.parity.trials import Trials
from onnx_export.report.findings import Finding, Report
from onnx_export.report.text import at_sizes
from onnx_export.report.value_info import dtype_name, leaf
from onnx_export.rewrite.passes.expand_samplers import Sampler

_KEEPS_COORDINATES = ("Cast", "Reshape", "Transpose", "Squeeze", "Unsqueeze", "Expand", "Slice")


def verify(
    model: onnx.ModelProto,
    example: Example,
    dynamic: DynamicSizes,
    assumptions: Sequence[Assumption],
    samplers: Sequence[Sampler],
    request: Request,
) -> Report:
    """`request` has the user's own inputs, sizes, tolerances and providers."""
    trials = Trials(example, model, dynamic, assumptions, set(_grid_inputs(samplers)))
    signature = trials.signature
    given = [
        trials.at(signature.sizes_of(feed)) | feed for feed in signature.read_inputs(request.inputs)
    ]
    pinned = [trials.at(sizes) for sizes in signature.read_dims(request.dims)]
    # Also the example: a model that keeps state between calls agrees with its graph only at first.
    for feed in (trials.first, *given, *pinned):
        _require_accepted(example, signature, feed)

    others = pinned or trials.other_sizes()
    stirred = trials.stirred(others[0] if others else trials.first)
    feeds = [
        trials.first,
        *given,
        *others,
        *trials.other_numbers(),
        *([stirred] if stirred else []),
    ]
    # Where torch took no other value for some size, the checker searches further and reports on it.
    searches = not pinned and not trials.varies_every_size(others)
    request = replace(request, inputs=feeds, dims=None, vary=searches, reference=example)
    report = examine(model, request).report

    findings = report.findings
    ranks = any(node.op_type == "TopK" for node in model.graph.node)
    if (samplers or ranks) and any(map(_is_in_doubt, findings)):
        fed = [signature.sizes_of(feed) for feed in feeds]
        feeds += [trials.at(sizes) for sizes in report.runs if sizes not in fed]
        results = list(replay(model, example, samplers, feeds, request.providers))
        runs = [(signature.sizes_of(feed), each) for feed, each in zip(feeds, results, strict=True)]
        tolerance = _with_floor(request.tolerance, report)
        findings = [_retried(x, runs, tolerance) if _is_in_doubt(x) else x for x in findings]
    findings = [_with_cause(finding, trials, dynamic) for finding in findings]
    findings += _merged_sizes(trials, dynamic, assumptions)
    if not searches:
        findings += _restrictions(trials, dynamic)
    return replace(report, findings=findings)


def _is_in_doubt(finding: Finding) -> bool:
    """Whether a tie may be behind it. The checker's own excuse for a TopK is only a guess."""
    swapped = finding.kind == "near-tie" and "TopK" in finding.message
    return finding.value is not None and (swapped or finding.kind == "reference-mismatch")


def _retried(finding: Finding, runs: Sequence[tuple[Sizes, Any]], tolerance: Tolerance) -> Finding:
    """The verdict on an output once torch has broken ties as onnxruntime did."""
    compared = [(sizes, outputs[finding.value]) for sizes, outputs in runs if outputs]
    for sizes, (actual, expected) in compared:
        if found := difference(actual, expected, tolerance):
            message = f"it differs from torch{at_sizes(sizes)}, ties aside: {found.description}"
            details = {"sizes": sizes, **found.details}
            return replace(
                finding,
                severity="error",
                kind="reference-mismatch",
                message=message,
                details=details,
            )
    if len(compared) < len(runs):
        return finding
    message = (
        "it differs from torch only through ties and rounding in a sampler's coordinates or in a "
        "ranking; with those alike, it agrees"
    )
    return Finding("note", "near-tie", finding.value, finding.node, message)


def _with_floor(tolerance: Tolerance, report: Report) -> Tolerance:
    """No output is more exact than the coarsest type that the model computes in."""
    dtypes = {leaf(views.declared).dtype for views in report.values.values()}
    computing = [each for each in dtypes if dtype_name(each) in ("float32", "float16", "bfloat16")]
    return replace(tolerance, floor=max(map(default_tolerance, computing), default=0.0))


def _require_accepted(example: Example, signature: Signature, feed: Feed) -> None:
    try:
        example(*feed.values())
    except Exception as error:
        sizes = at_sizes(signature.sizes_of(feed))
        raise ValueError(
            f"inputs and dims must suit the model, but{sizes} it raises {error!r}"
        ) from error


def _grid_inputs(samplers: Sequence[Sampler]) -> Iterator[str]:
    """The graph's inputs that are a sampler's coordinates."""
    for sampler in samplers:
        value = sampler.grid
        while (node := value.producer()) and node.op_type in _KEEPS_COORDINATES and node.inputs[0]:
            value = node.inputs[0]
        if value.is_graph_input() and value.name and sampler.spec.source != "affine":
            yield value.name


def _with_cause(finding: Finding, trials: Trials, dynamic: DynamicSizes) -> Finding:
    """Puts an error under the assumption that is false at its sizes."""
    sizes = finding.details.get("sizes")
    broken = trials.broken(sizes) if finding.severity == "error" and isinstance(sizes, dict) else []
    if not broken:
        return finding
    first = min(broken, key=lambda each: each.line is None)
    alike = [each for each in broken if each.line == first.line]
    conditions = " and ".join(each.show(dynamic.names) for each in alike[:2])
    message = (
        f"the code{first.where} was traced only for {conditions}, "
        f"so the graph is wrong{at_sizes(sizes or {})}"
    )
    fix = (
        "keep the size out of `if`, int() and torch.tensor(); or exclude such sizes with "
        "torch.export.Dim(name, min=..., max=...), or name those that matter in dims"
    )
    details = _frozen_details(alike, dynamic, sizes)
    return Finding(
        "error", "frozen-size", finding.value, finding.node, message, fix, details
    ).causing(finding)


def _restrictions(trials: Trials, dynamic: DynamicSizes) -> Iterator[Finding]:
    """Says so if the model itself refuses sizes near the example's, which the file allows."""
    near = sizes_near(trials.signature, trials.sizes)
    for sizes in [each for each in trials.refused if each in near][:1]:
        broken = sorted(trials.broken(sizes), key=lambda each: not each.pins)
        needs = f": it needs {broken[0].show(dynamic.names)}{broken[0].where}" if broken else ""
        message = f"torch runs the model at some sizes only, not{at_sizes(sizes)}{needs}"
        if broken and broken[0].pins:
            fix = "leave these axes out of dynamic_shapes, or pool to a fixed size first"
            details = _frozen_details(broken[:1], dynamic, sizes)
            yield Finding("error", "frozen-size", None, None, message, fix, details)
        else:
            fix = "feed the ONNX model only sizes that torch takes"
            yield Finding("warning", "restricted-size", None, None, message, fix, {"sizes": sizes})


def _frozen_details(
    causes: Sequence[Assumption], dynamic: DynamicSizes, sizes: Any
) -> dict[str, Any]:
    symbols = {symbol.name for each in causes for symbol in each.condition.free_symbols}
    names = sorted({dynamic.names[symbol] for symbol in symbols & set(dynamic.names)})
    return {"sizes": sizes, "line": causes[0].line, "frozen": names}


def _merged_sizes(
    trials: Trials, dynamic: DynamicSizes, assumptions: Sequence[Assumption]
) -> Iterator[Finding]:
    """Findings for names that tracing tied to another size: errors if torch does not need that."""
    for name in dict.fromkeys(axis.name for axis in dynamic.axes):
        axes = [axis for axis in dynamic.axes if axis.name == name]
        axis = axes[0]
        if name is None or not name.isidentifier() or axis.dim == name:
            continue
        feed = dict(trials.first)
        for each in axes:
            array = feed[str(each.value.name)]
            widths = [(0, int(position == each.position)) for position in range(array.ndim)]
            feed[str(each.value.name)] = np.pad(array, widths, "wrap")
        message = f"{axis} is declared as {axis.dim!r}, since "
        if trials.accepts(feed):
            cause = blame(axis, assumptions)
            message += (
                f"the graph holds only that case{cause.where if cause else ''}; torch takes others"
            )
            fix = "export with an example in which the two differ"
            yield Finding("error", "frozen-size", axis.value.name, None, message, fix)
        else:
            yield Finding(
                "note", "merged-size", axis.value.name, None, message + "the model needs that"
            )
