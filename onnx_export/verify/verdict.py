"""The course of an export's validation, and findings that name the cause in the user's code."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import replace

import numpy as np
import onnx

from onnx_export.capture.assumptions import Assumption
from onnx_export.capture.dynamic import DynamicSizes, blame
from onnx_export.capture.example import Example
from onnx_export.passes.expand_samplers import Sampler
from onnx_export.text import at_sizes
from onnx_export.validate.checking import examine
from onnx_export.validate.examination import Request
from onnx_export.validate.report import Finding, Report
from onnx_export.validate.runtime import Breakdown, Refusal
from onnx_export.validate.signature import Feed, Signature
from onnx_export.verify.replay import replaying, steps_to_watch
from onnx_export.verify.trials import Trials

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
    for feed in (*given, *pinned):
        _require_accepted(example, signature, feed)

    others = pinned or trials.other_sizes()
    stirred = trials.stirred(others[0] if others else trials.first)
    feeds = [trials.first, *given, *others, *([stirred] if stirred else [])]
    # Where none of our guesses suits torch, the checker searches further and reports on it.
    request = replace(request, inputs=feeds, dims=None, vary=not others, reference=example)
    report = examine(model, request).report

    steps = steps_to_watch(model, samplers)
    if any(steps.values()) and _mismatches(report):
        with (
            suppress(Refusal, Breakdown),
            replaying(example, model, steps, request.providers) as reference,
        ):
            second = examine(model, replace(request, reference=reference)).report
            excused = _mismatches(report) - _mismatches(second)
            message = (
                "it differs from torch only through ties and rounding in a sampler's coordinates "
                "or in a ranking; with those alike, it agrees"
            )
            report = second.with_findings(
                *(
                    Finding("note", "near-tie", *place, message)
                    for place in sorted(excused, key=str)
                )
            )
    findings = [_with_cause(finding, trials, dynamic) for finding in report.findings]
    return replace(report, findings=[*_merged_sizes(trials, dynamic, assumptions), *findings])


def _require_accepted(example: Example, signature: Signature, feed: Feed) -> None:
    try:
        example(*feed.values())
    except Exception as error:
        sizes = at_sizes(signature.sizes_of(feed))
        raise ValueError(
            f"inputs and dims must suit the model, but{sizes} it raises {error!r}"
        ) from error


def _mismatches(report: Report) -> set[tuple[str | None, str | None]]:
    return {(each.value, each.node) for each in report.errors if each.kind == "reference-mismatch"}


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
    broken.sort(key=lambda each: each.line is None)
    conditions = " and ".join(f"{each.show(dynamic.names)}{each.where}" for each in broken[:3])
    message = f"the graph holds only the case {conditions}, and is wrong{at_sizes(sizes or {})}"
    fix = (
        "compute it without a Python branch on the size, or exclude such sizes with "
        "torch.export.Dim(name, min=..., max=...), or name the sizes that matter in dims"
    )
    details = {"sizes": sizes, "line": broken[0].line}
    return Finding(
        "error", "frozen-size", finding.value, finding.node, message, fix, details
    ).causing(finding)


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
