"""Checks an export with torch as the reference, and takes a second look at what differs."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

import onnx

from onnx_export.checker.checking import examine
from onnx_export.checker.evidence.gathering import Settings
from onnx_export.checker.inputs.data_sets import with_inputs
from onnx_export.checker.inputs.feeds import REARRANGING_OPS
from onnx_export.checker.inputs.signature import Feed, Signature, Sizes
from onnx_export.checker.inputs.sizes import largest_of
from onnx_export.checker.judge.numerics import difference
from onnx_export.exporter.capture.assumptions import Assumption
from onnx_export.exporter.capture.dynamic import DynamicSizes
from onnx_export.exporter.capture.example import Example
from onnx_export.exporter.parity.causes import merged_sizes, restrictions, with_causes
from onnx_export.exporter.parity.diagnosis import Captured, Diagnosis, with_lines
from onnx_export.exporter.parity.library import deployed_faults, with_library
from onnx_export.exporter.parity.replay import replay
from onnx_export.exporter.parity.trials import Trials
from onnx_export.report.findings import Finding, Report
from onnx_export.report.kinds import make_finding
from onnx_export.report.text import at_sizes
from onnx_export.report.tolerance import Tolerance
from onnx_export.rewrite.samplers import Sampler
from onnx_export.rewrite.targets import Target
from torch_ext.call.sources import SOURCES


def compare(
    model: onnx.ModelProto,
    example: Example,
    captured: Captured,
    dynamic: DynamicSizes,
    assumptions: Sequence[Assumption],
    samplers: Sequence[Sampler],
    settings: Settings,
    target: Target,
) -> Report:
    """The report on `model`. `settings` has the user's inputs, sizes, tolerance and providers."""
    trials = Trials(example, model, dynamic, assumptions, set(_grid_inputs(samplers)))
    signature = trials.signature
    given = [
        with_inputs(feed, trials.at(signature.sizes_of(feed)) | feed)
        for feed in signature.read_inputs(settings.inputs)
    ]
    pinned = [trials.at(sizes) for sizes in signature.read_dims(settings.dims)]
    # The example runs here too, since a model that keeps state matches its graph on the first call.
    for feed in (trials.first, *given, *pinned):
        _require_accepted(example, signature, feed)

    others = pinned or trials.other_sizes()
    stirred = trials.stirred(others[0] if others else trials.first)
    feeds = [trials.first, *given, *others, *trials.other_numbers(), *filter(None, [stirred])]
    # Where torch took no other value for some size, the checker searches further and reports on it.
    searches = not pinned and not trials.varies_every_size(others)
    largest = dynamic.largest() | largest_of(signature.read_dims(settings.dims))
    settings = replace(
        settings, inputs=feeds, dims=None, vary=searches, reference=example, largest=largest
    )
    report, views = examine(model, settings)
    fed = [signature.sizes_of(feed) for feed in feeds]
    searched = (trials.at(sizes) for sizes in report.runs if sizes not in fed)
    feeds = [*feeds, *filter(trials.accepts, searched)]
    tolerance = settings.tolerance.for_model(x.declared for x in report.values.values())
    sizes = list(map(signature.sizes_of, feeds))
    diagnosis = Diagnosis(
        model, example, captured, list(zip(sizes, feeds, strict=True)), views.sightings, tolerance
    )

    def reconsidered(findings: list[Finding], settings: Settings) -> list[Finding]:
        ranks = any(node.op_type == "TopK" for node in model.graph.node)
        if (samplers or ranks) and any(map(_is_in_doubt, findings)):
            runs = list(zip(sizes, replay(model, example, samplers, feeds, settings), strict=True))
            findings = [_retried(x, runs, tolerance) if _is_in_doubt(x) else x for x in findings]
        return diagnosis.explained(findings, settings)

    def faults_with(library: str) -> list[Finding]:
        fused = replace(settings, custom_ops=[library])
        random = {each.value for each in report.findings if each.kind == "random-output"}
        faults = deployed_faults(model, example, feeds, fused, tolerance)
        return reconsidered([each for each in faults if each.value not in random], fused)

    findings = reconsidered(report.findings, settings)
    if samplers and target.fuses and replace(report, findings=findings).ok:
        findings = [*findings, *with_library(faults_with)]
    findings = with_causes(with_lines(findings, captured), trials, dynamic)
    findings += merged_sizes(trials, dynamic, assumptions)
    if not searches:
        findings += restrictions(trials, dynamic)
    return replace(report, findings=findings)


def _is_in_doubt(finding: Finding) -> bool:
    """Whether a replay should decide it: a mismatch, or the checker's guess at a TopK's tie."""
    swapped = finding.kind == "near-tie" and "TopK" in finding.message
    from_torch = finding.kind == "reference-mismatch" and "data_set" not in finding.details
    return finding.value is not None and (swapped or from_torch)


def _retried(finding: Finding, runs: Sequence[tuple[Sizes, Any]], tolerance: Tolerance) -> Finding:
    """The verdict on an output once torch has broken ties as onnxruntime did."""
    compared = [(sizes, outputs[finding.value]) for sizes, outputs in runs if outputs]
    for sizes, (actual, expected) in compared:
        if found := difference(actual, expected, tolerance):
            message = f"it differs from torch{at_sizes(sizes)}, ties aside: {found.description}"
            place, details = (finding.value, finding.node), {"sizes": sizes, **found.details}
            return make_finding("reference-mismatch", message, *place, fix=finding.fix, **details)
    if len(compared) < len(runs):
        return finding
    message = (
        "it differs from torch only through ties and rounding in a sampler's coordinates or in a "
        "ranking; given the same coordinates and ranks, it agrees"
    )
    return make_finding("near-tie", message, finding.value, finding.node)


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
    for value in (x.grid for x in samplers if x.grid and SOURCES[x.spec.source].per_point):
        while (node := value.producer()) and node.op_type in REARRANGING_OPS and node.inputs[0]:
            value = node.inputs[0]
        if value.is_graph_input() and value.name:
            yield value.name
