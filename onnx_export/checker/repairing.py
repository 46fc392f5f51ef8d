"""`repair`: rewrite the annotations that a check refutes."""

import onnx

from onnx_export.checker.checking import examine
from onnx_export.checker.evidence.gathering import Settings
from onnx_export.checker.evidence.sessions import Libraries
from onnx_export.checker.inputs.signature import Inputs
from onnx_export.checker.judge.annotations import Views
from onnx_export.checker.judge.claims import Refuter
from onnx_export.model.contradictions import Contradiction, contradiction
from onnx_export.model.loading import Model, ModelError, open_model, read_external_data
from onnx_export.model.program import Site
from onnx_export.model.rebuild import build_program
from onnx_export.report.value_info import (
    Size,
    ValueInfo,
    common,
    dtype_name,
    from_proto,
    leaf,
    to_proto,
    with_shape,
)


def repair(
    model: Model, inputs: Inputs | None = None, *, custom_ops: Libraries | None = None
) -> onnx.ModelProto:
    """Corrects each false type, rank or size that an ONNX model declares.

    What was true stays. A corrected size takes the name of an input's where the two agree, and is
    left unnamed unless it is known to be fixed. Nodes and weights are untouched, so a fault in
    them, such as a frozen size, remains: `check` the result.

    Args:
        model: A path or a `ModelProto`. It is not changed.
        inputs: One `{name: array}`, a `test_data_set` folder, or a list of those, for a model that
            made-up inputs do not suit. The first are also tried at other sizes.
        custom_ops: Paths of the libraries of custom ops that the model needs.

    Returns:
        The repaired copy, for `onnx.save`.

    Raises:
        ModelError: No run succeeds, and inference finds nothing to correct.

    Example:
        The output still has the batch size of the export's example.

        >>> import onnx.parser
        >>> import onnx_export
        >>> model = onnx.parser.parse_model('''
        ...     <ir_version: 10, opset_import: ["": 20]>
        ...     relu (float[batch, 5] x) => (float[2, 5] y) { y = Relu(x) }''')
        >>> repaired = onnx_export.repair(model)
        >>> print(onnx_export.value_infos(repaired)["y"])
        float32[batch, 5]
    """
    return repair_with(model, Settings(inputs, vary=True, custom_ops=custom_ops))[0]


def repair_with(
    model: Model, settings: Settings, timeout: float | None = None
) -> tuple[onnx.ModelProto, dict[str, tuple[ValueInfo, ValueInfo | None]]]:
    """The repaired model and, by value, the old and the new annotation."""
    verdict = examine(model, settings, timeout)
    corrections = _corrections(verdict.views)
    if not corrections and not verdict.report.runs:
        cause = next(f for f in verdict.report.findings if f.kind != "unobserved")
        fix = f"; {cause.fix}" if cause.fix else ""
        raise ModelError(f"cannot repair a model that does not run: {cause.message}{fix}")
    source = open_model(model)
    # The calls of a function share its annotations, which must then hold for all of them.
    shared: dict[int, list[tuple[Site, onnx.TypeProto, ValueInfo | None]]] = {}
    for site in build_program(source.proto).sites:
        for index, annotation in enumerate(site.annotations):
            correction = corrections.get((site.label, index))
            shared.setdefault(id(annotation), []).append((site, annotation, correction))
    changes = {}
    for uses in shared.values():
        site, annotation, _ = uses[0]
        old = from_proto(annotation)
        if old is not None and any(new for _, _, new in uses):
            wanted = [new or old for _, _, new in uses]
            new = _true_of_all(wanted)
            _write(annotation, new)
            changes[site.label] = (old, new)
    read_external_data(source, weights=True)
    return source.proto, changes


def _corrections(views: Views) -> dict[tuple[str, int], ValueInfo]:
    """By value and number of its annotation, what a false one should say."""
    refuter = Refuter(views.sightings)
    corrections = {}
    for site in views.program.sites:
        observed, inferred = views.observed.get(site.key), views.inferred.get(site.key)
        for index, annotation in enumerate(site.annotations):
            if (claim := from_proto(annotation)) is None:
                continue
            if observed is None:
                if inferred is not None and contradiction(claim, inferred):
                    corrections[site.label, index] = _from_inference(views, inferred)
            elif faults := [
                r.contradiction
                for r in refuter.refute(site, claim)
                if not views.is_excused(site, r)
            ]:
                corrections[site.label, index] = _from_runs(views, site, claim, faults)
    return corrections


def _from_runs(
    views: Views, site: Site, claim: ValueInfo, faults: list[Contradiction]
) -> ValueInfo:
    """The observed info, with each size that `claim` had right."""
    observed = views.observed[site.key]
    shape, axes = leaf(claim).shape, {fault.axis for fault in faults}
    if any(fault.kind in ("wrong-rank", "wrong-container") for fault in faults):
        shape = leaf(observed).shape
        axes = set(range(len(shape or ())))
    sizes = (_true_size(views, site, i) if i in axes else x for i, x in enumerate(shape or ()))
    return with_shape(observed, shape and tuple(sizes))


def _from_inference(views: Views, inferred: ValueInfo) -> ValueInfo:
    """The inferred info without the names that inference made up."""
    names, shape = _input_sizes(views), leaf(inferred).shape
    sizes = (size if isinstance(size, int) or size in names else None for size in shape or ())
    return with_shape(inferred, shape and tuple(sizes))


def _input_sizes(views: Views) -> set[Size]:
    return {size for info in views.program.inputs.values() for size in leaf(info).shape or ()}


def _true_size(views: Views, site: Site, axis: int) -> Size:
    """The size to declare for one axis: a number only if more than a few runs vouch for it."""
    seen = views.sizes_seen(site, axis)
    values = {size for size, _ in seen}
    inferred = leaf(views.inferred.get(site.key)).shape or ()
    guess = inferred[axis] if axis < len(inferred) else None
    if isinstance(guess, int):
        return guess if values == {guess} else None  # any other number would fail onnx.checker
    named = filter(_input_sizes(views).__contains__, seen[0][1])
    candidates = [name for name in named if all(sizes.get(name) == x for x, sizes in seen)]
    if guess in candidates:
        return guess
    if site.key in views.influence.shaped_by_data:
        return None
    if len(values) > 1:
        return next(iter(candidates), None)
    all_varied = all(len({sizes.get(name) for _, sizes in seen}) > 1 for name in seen[0][1])
    # Where inference sees a dynamic size, as in a slice that may be cut short, it stays dynamic.
    return values.pop() if not seen[0][1] or (all_varied and not inferred) else None


def _true_of_all(infos: list[ValueInfo]) -> ValueInfo | None:
    if len({(type(info), dtype_name(leaf(info).dtype)) for info in infos}) > 1:
        return None
    if any(leaf(info).shape is None for info in infos):
        return with_shape(infos[0], None)
    return common(infos)


def _write(annotation: onnx.TypeProto, info: ValueInfo | None) -> None:
    new = to_proto(info)
    if annotation.denotation:
        new.denotation = annotation.denotation
    old_axes, new_axes = annotation.tensor_type.shape.dim, new.tensor_type.shape.dim
    if len(old_axes) == len(new_axes):
        for old_axis, new_axis in zip(old_axes, new_axes, strict=True):
            if old_axis.denotation:
                new_axis.denotation = old_axis.denotation
    annotation.CopyFrom(new)
