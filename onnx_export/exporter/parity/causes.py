"""Findings about sizes that name the cause in the user's code."""

from bisect import bisect_left
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from onnx_export.checker.inputs.signature import Sizes
from onnx_export.checker.inputs.sizes import sizes_near
from onnx_export.exporter.capture.assumptions import Assumption
from onnx_export.exporter.capture.dynamic import DynamicSizes, blame
from onnx_export.exporter.parity.trials import Trials
from onnx_export.report.findings import Finding
from onnx_export.report.kinds import frozen_size, make_finding
from onnx_export.report.text import at_sizes

_LONGEST_CONDITION = 80  # characters


def with_causes(
    findings: Sequence[Finding], trials: Trials, dynamic: DynamicSizes
) -> list[Finding]:
    """Puts each error under the line whose assumption is false at its sizes.

    A run shows only its first fault, so each further line that pins a size gets a finding too.
    """
    others: list[Finding] = []
    by_line: dict[str | None, Finding] = {}
    for finding in findings:
        sizes = finding.details.get("sizes")
        if finding.severity != "error" or not isinstance(sizes, dict):
            others.append(finding)
            continue
        broken = sorted(trials.broken(sizes), key=lambda each: (each.line is None, not each.pins))
        broken = broken or trials.broken_by_numbers
        if not broken:
            others.append(finding)
            continue
        lines = [broken[0].line, *(each.line for each in broken if each.pins and each.line)]
        for line in filter(lambda line: line not in by_line, dict.fromkeys(lines)):
            alike = [each for each in broken if each.line == line]
            by_line[line] = _traced_only_for(alike, finding, trials, dynamic)
        by_line[lines[0]] = by_line[lines[0]].causing(finding)
    return [*by_line.values(), *others]


def _traced_only_for(
    causes: Sequence[Assumption], finding: Finding, trials: Trials, dynamic: DynamicSizes
) -> Finding:
    sizes = finding.details["sizes"]
    names = dynamic.names | {str(symbol): name for name, symbol in dynamic.numbers.items()}
    conditions = " and ".join(each.show(names) for each in causes[:2])
    if finding.kind == "frozen-size" and trials.frozen_in_torch():
        cause, message = "layer", f"the code{causes[0].where} needs {conditions}, in torch too"
    else:
        cause, message = "branch", f"the code{causes[0].where} was traced only for {conditions}"
        message += f", so the graph is wrong{at_sizes(sizes)}"
    details = _frozen_details(causes, names, sizes)
    return frozen_size(cause, message, finding.value, finding.node, **details)


def restrictions(trials: Trials, dynamic: DynamicSizes) -> Iterator[Finding]:
    """Says so if the model itself refuses sizes near the example's, which the file allows."""
    near = sizes_near(trials.signature, trials.sizes)
    larger = [
        x for x in trials.refused if all(x[name] >= own for name, own in trials.sizes.items())
    ]
    refused = [each for each in trials.refused if each in near] + larger
    frozen = trials.frozen_in_torch() if refused or trials.may_be_pinned else []
    if frozen and not refused:
        refused = [trials.sizes | {name: 2 * trials.sizes[name] for name in frozen}]
    for sizes in refused[:1]:
        cause = min(trials.broken(sizes), key=lambda each: each.pins != bool(frozen), default=None)
        condition = _least_sizes(trials, sizes) or (cause.show(dynamic.names) if cause else "")
        is_readable = 0 < len(condition) <= _LONGEST_CONDITION and "((((" not in condition
        needs = f": it needs {condition}" if is_readable else ""
        story = f"not{at_sizes(sizes)}{needs}"
        story += f"; see {cause.line}" if cause and cause.line else ""
        if frozen:
            fixed = at_sizes({name: trials.sizes[name] for name in frozen}).removeprefix(" at")
            message = f"torch runs the model only at or around{fixed}, {story}"
            yield frozen_size(
                "layer", message, sizes=sizes, line=cause and cause.line, frozen=frozen
            )
        else:
            message = f"torch runs the model at some sizes only, {story}"
            fix = (
                "feed the ONNX model only sizes that torch takes, and declare them, "
                'as in 32 * torch.export.Dim("h")'
            )
            yield make_finding("restricted-size", message, fix=fix, sizes=sizes)


def _least_sizes(trials: Trials, refused: Sizes) -> str:
    """Such as `width >= 31`, for each refused size that is below the least at which torch runs."""

    def least(name: str, own: int) -> int | None:
        def suffices(size: int) -> bool:
            return all(each.condition.is_Equality for each in trials.broken(at(size)))

        def at(size: int) -> Sizes:
            return trials.sizes | {name: size}

        # Equalities, such as those that ask for a multiple, do not hold from some size on.
        size = bisect_left(range(own), True, lo=min(refused[name], own), key=suffices)
        is_confirmed = size > refused[name] and not trials.runs_at(at(size - 1))
        return size if is_confirmed else None

    bounds = {name: least(name, own) for name, own in trials.sizes.items()}
    return " and ".join(f"{name} >= {size}" for name, size in bounds.items() if size)


def _frozen_details(
    causes: Sequence[Assumption], names: dict[str, str], sizes: Any
) -> dict[str, Any]:
    symbols = {symbol.name for each in causes for symbol in each.condition.free_symbols}
    frozen = sorted({names[symbol] for symbol in symbols & set(names)})
    return {"sizes": sizes, "line": causes[0].line, "frozen": frozen}


def merged_sizes(
    trials: Trials, dynamic: DynamicSizes, assumptions: Sequence[Assumption]
) -> Iterator[Finding]:
    """Findings for names that tracing tied to another size: errors if torch does not need that."""
    for name in dict.fromkeys(axis.name for axis in dynamic.axes):
        axes = [axis for axis in dynamic.axes if axis.name == name]
        axis = axes[0]
        if name is None or not name.isidentifier() or axis.dim == name or isinstance(axis.dim, int):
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
            yield frozen_size("example", message, axis.value.name)
        else:
            yield make_finding("merged-size", message + "the model needs that", axis.value.name)
