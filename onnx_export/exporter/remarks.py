"""What an export's report says about the form and the types that its samplers got."""

from collections.abc import Iterator, Sequence

import torch

from onnx_export.report.findings import Finding, Severity
from onnx_export.report.kinds import make_finding
from onnx_export.rewrite.dtypes import to_torch_dtype, type_name
from onnx_export.rewrite.functions import MOST_FUSED_BODIES, is_in_the_domain, is_past_the_library
from onnx_export.rewrite.samplers import Sampler
from onnx_export.rewrite.targets import Target


def remarks(samplers: Sequence[Sampler], target: Target, opset: int) -> Iterator[Finding]:
    """One finding for all samplers to which the same words apply."""
    places: dict[tuple[Severity, str, str], list[str | None]] = {}
    for sampler in samplers:
        for remark in _about(sampler, target, opset):
            places.setdefault(remark, []).append(sampler.result.name)
    for (severity, kind, message), names in places.items():
        others = f" (and at {len(names) - 1} more)" if len(names) > 1 else ""
        yield make_finding(kind, message + others, names[0], severity=severity, values=names)
    if not target.tested:
        message = f"what {target.name} runs is known from its documentation alone"
        fix = f"compare the results in {target.name} too"
        yield make_finding("untested-target", message, fix=fix)


def _about(sampler: Sampler, target: Target, opset: int) -> Iterator[tuple[Severity, str, str]]:
    form, spec = sampler.form(target, opset), sampler.spec
    if is_past_the_library(sampler.result.producer()):
        limit = f"the operator library fuses only {MOST_FUSED_BODIES} different calls of one kind"
        yield (
            "note",
            "unfused",
            f"{limit}, so this runs its standard form",
        )
    if sampler.grid and not form.native:
        what = "splat" if sampler.scatters else "sampler"
        constant = "constant" if spec.fill else "zeros"
        names = (constant if name == "constant" else name for name in spec.padding)
        fuses = target.fuses and is_in_the_domain(sampler)
        paddings = " and ".join(dict.fromkeys(names))
        yield (
            "note",
            "lowered",
            f"this {spec.rank}-D {spec.mode} {what} with {paddings} padding is written as ordinary "
            f"operators for {target.name} at opset {opset}"
            + (", which the operator library replaces with one kernel" if fuses else ""),
        )
    for role, value, computed in (
        ("values", sampler.data, form.values),
        ("coordinates", sampler.grid, form.coordinates),
    ):
        if value is None or value.dtype is None:
            continue
        given = to_torch_dtype(value.dtype)
        if given in target.lacks:
            lacks = f"{target.name} has no {type_name(given)} tensors"
            yield "warning", "cast", f"{lacks}, so give the model these {role} in another type"
        elif computed == torch.int64 and not target.has_int64:
            computes = f"{target.name} computes {type_name(given)} {role} in int32"
            yield "warning", "cast", f"{computes}, so they must fit that"
        elif computed != given:
            message = f"{type_name(given)} {role} are cast to {type_name(computed)} for the sampler"
            if lossy := computed.itemsize < given.itemsize:
                message += f", since {target.name} does not compute in {type_name(given)}"
            yield "warning" if lossy else "note", "cast", message
