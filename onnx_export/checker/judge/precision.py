"""How exactly samplers' coordinates are held: the rounding to allow for, and what is too coarse."""

from collections.abc import Sequence
from dataclasses import replace

from onnx_export.checker.coordinates.numbers import Numbers
from onnx_export.checker.coordinates.paths import Paths
from onnx_export.checker.coordinates.steps import Coarseness, coarseness, is_narrow
from onnx_export.checker.evidence.gathering import Evidence
from onnx_export.checker.inputs.search import Run
from onnx_export.checker.judge.annotations import Views
from onnx_export.model.dataflow import upstream
from onnx_export.model.program import Site
from onnx_export.model.samplers import samples_at_a_grid
from onnx_export.report.findings import Finding
from onnx_export.report.value_info import leaf

_ROUNDING = 2.0**-23  # of an axis's length
_LEAST_STEP = 1 / 8  # pixels
_LEAST_VISIBLE_STEP = 1 / 128  # pixels; on noise, this much passes float16's tolerance
_USUAL_LENGTH = 1280  # of a dynamic image, as at 720p
_USUAL_VOLUME_LENGTH = 256
_ABOUT_NUMBERS = ("reference-mismatch", "optimization-mismatch")


def drift(evidence: Evidence, run: Run, output: Site) -> float:
    """The pixels by which rounding a normalized float32 grid may move the samples of an output."""
    pairs = zip(evidence.trials, evidence.sightings, strict=False)
    infos = next((sighting.infos for trial, sighting in pairs if trial.run is run), {})
    nodes = [step.proto for step in upstream(evidence.program, output.key)]
    images = [
        leaf(x) for node in filter(samples_at_a_grid, nodes) for x in infos.get(node.input[0], ())
    ]
    lengths = [size for x in images if x.dtype != "float64" for size in (x.shape or ())[2:]]
    return _ROUNDING * max((size for size in lengths if isinstance(size, int)), default=0)


def with_coarse_coordinates(
    findings: list[Finding], evidence: Evidence, views: Views
) -> list[Finding]:
    """The findings, with one for the coarsest value. Outputs that it may spoil point to it."""
    program = evidence.program
    declared = {site.key: site.declared for site in program.sites if site.declared}
    observed = {key: info for key, info in views.observed.items() if info}
    paths = Paths(program, declared | observed | evidence.inferred)
    if program.faults or not any(is_narrow(paths, key) for key in paths.values):
        return findings
    shapes = _Shapes(evidence, views, frozen=any(f.kind == "frozen-size" for f in findings))
    numbers = Numbers(paths, shapes.of, evidence.data_folder)
    steps = list(coarseness(paths, numbers, shapes.of))
    worst = max(steps, key=lambda step: step.pixels, default=None)
    if worst is None or worst.pixels < _LEAST_VISIBLE_STEP:
        return findings
    samplers = {step.sampler for step in steps if step.pixels >= _LEAST_VISIBLE_STEP}
    spoiled = [
        finding
        for finding in findings
        if finding.kind in _ABOUT_NUMBERS and "passing_atol" in finding.details and finding.fix
        if finding.value and not samplers.isdisjoint(upstream(program, finding.value))
    ]
    if worst.pixels < _LEAST_STEP and not any(each.severity == "error" for each in spoiled):
        return findings
    fix = "mend the coarse coordinates first, which may be the cause"
    findings = [replace(each, fix=fix) if each in spoiled else each for each in findings]
    return [*findings, _finding(paths, worst)]


def _finding(paths: Paths, worst: Coarseness) -> Finding:
    site = next(site for site in paths.program.sites if site.key == worst.key)
    message = (
        f"it is {worst.cause}, so the coordinates of the sampler at {worst.sampler.path} move in "
        f"steps of {worst.pixels:.2g} pixels on an axis of {worst.length}"
    )
    origin = worst.key
    while paths.op(origin) in ("QuantizeLinear", "DequantizeLinear", "Cast"):
        origin = paths.sources(origin)[0]
    if paths.predicts(origin):
        fix = f"keep {paths.program.producers[origin].path}, which predicts them, in float32 too"
    elif origin in paths.program.inputs:
        fix = f"keep the input {origin!r} in float32, or pass offsets in place of positions"
    elif "_cast_to_fp16" in origin:
        fix = (
            "the converter left a Cast between two nodes that it was to keep in float32; "
            "convert with OnnxModel.convert_float_to_float16, which removes those"
        )
    else:
        fix = (
            "compute coordinates in float32: leave onnx_export.coordinate_nodes(model) out of the "
            "quantizer or the float16 converter; in torch, call .float() before adding the grid"
        )
    details = {"step": worst.pixels, "length": worst.length, "sampler": worst.sampler.path}
    return site.finding("coarse-coordinates", message, fix=fix, **details)


class _Shapes:
    """The shapes of the largest run, with each dynamic length grown to the largest in use."""

    def __init__(self, evidence: Evidence, views: Views, *, frozen: bool) -> None:
        signature, self._views = evidence.signature, views
        images = [shape for shape in signature.shapes.values() if shape and len(shape) > 2]
        groups = [
            signature.names_in([name]) - signature.leading
            for name, shape in signature.shapes.items()
            if shape in images
        ]
        names = {name for group in groups for name in group}
        usual = _USUAL_VOLUME_LENGTH if any(len(shape) > 4 for shape in images) else _USUAL_LENGTH
        stated = [size for name, size in evidence.largest.items() if name in names]
        self._length = max(stated, default=usual)
        sightings = [
            each
            for each in views.sightings
            if any(x.key in each.infos for x in evidence.program.outputs)
        ]
        self._sighting = max(
            sightings, key=lambda x: sum(x.sizes.get(name, 0) for name in names), default=None
        )
        self._growth, self._has_varied = 1.0, False
        if self._sighting is not None and not frozen:
            sizes = self._sighting.sizes
            # The least of the inputs' lengths, so that a count of points is not taken for one.
            lengths = [max((sizes.get(name, 0) for name in group), default=0) for group in groups]
            self._growth = max(self._length / min(filter(None, lengths), default=self._length), 1)
            self._has_varied = all(
                len({x.sizes.get(name) for x in sightings}) > 1 for name in names
            )

    def of(self, key: str) -> Sequence[int]:
        inferred = leaf(self._views.inferred.get(key)).shape or ()
        seen = self._sighting.infos.get(key) if self._sighting else None
        if not seen or (shape := leaf(seen[0]).shape) is None:
            return [size if isinstance(size, int) else self._length for size in inferred]
        steady = leaf(self._views.observed[key]).shape if self._has_varied else inferred
        fixed = {0, *(axis for axis, size in enumerate(steady or ()) if isinstance(size, int))}
        return [
            round(int(size or 0) * (1 if i in fixed else self._growth))
            for i, size in enumerate(shape)
        ]
