"""Findings about sizes that name the cause in the user's code."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from onnx_export.checker.inputs.sizes import sizes_near
from onnx_export.exporter.capture.assumptions import Assumption
from onnx_export.exporter.capture.dynamic import DynamicSizes, blame
from onnx_export.exporter.parity.trials import Trials
from onnx_export.report.findings import Finding
from onnx_export.report.kinds import frozen_size, make_finding
from onnx_export.report.text import at_sizes


def with_cause(finding: Finding, trials: Trials, dynamic: DynamicSizes) -> Finding:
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
    details = _frozen_details(alike, dynamic, sizes)
    return frozen_size("branch", message, finding.value, finding.node, **details).causing(finding)


def restrictions(trials: Trials, dynamic: DynamicSizes) -> Iterator[Finding]:
    """Says so if the model itself refuses sizes near the example's, which the file allows."""
    near = sizes_near(trials.signature, trials.sizes)
    for sizes in [each for each in trials.refused if each in near][:1]:
        broken = sorted(trials.broken(sizes), key=lambda each: not each.pins)
        needs = f": it needs {broken[0].show(dynamic.names)}{broken[0].where}" if broken else ""
        message = f"torch runs the model at some sizes only, not{at_sizes(sizes)}{needs}"
        if broken and broken[0].pins:
            yield frozen_size("layer", message, **_frozen_details(broken[:1], dynamic, sizes))
        else:
            fix = "feed the ONNX model only sizes that torch takes"
            yield make_finding("restricted-size", message, fix=fix, sizes=sizes)


def _frozen_details(
    causes: Sequence[Assumption], dynamic: DynamicSizes, sizes: Any
) -> dict[str, Any]:
    symbols = {symbol.name for each in causes for symbol in each.condition.free_symbols}
    names = sorted({dynamic.names[symbol] for symbol in symbols & set(dynamic.names)})
    return {"sizes": sizes, "line": causes[0].line, "frozen": names}


def merged_sizes(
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
            yield frozen_size("example", message, axis.value.name)
        else:
            yield make_finding("merged-size", message + "the model needs that", axis.value.name)
