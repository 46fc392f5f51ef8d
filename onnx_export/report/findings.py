"""The result of a check, as objects, as a table and as JSON."""

from __future__ import annotations

import json
from collections import Counter
from dataclasses import asdict, dataclass, field, replace
from typing import Any, Literal

from onnx_export.report import value_info
from onnx_export.report.expressions import evaluate
from onnx_export.report.text import at_sizes, count, plain, some, table
from onnx_export.report.value_info import ValueInfo

Severity = Literal["error", "warning", "note"]

JSON_VERSION = 1
_SEVERITIES = ("error", "warning", "note")
_MOST_VALUE_ROWS = 20


@dataclass(frozen=True)
class Finding:
    """One fault or remark in a `Report`, at the first value that shows it.

    Args:
        severity: `"error"`, `"warning"` or `"note"`. Only an error fails the report.
        kind: A stable name for programs and for `--ignore`, such as `"frozen-size"`.
        value: The value's own name, or None. A node that fails is reported at its first output.
        node: The path to the node that makes the value, or None. An unnamed node is `Op#index`.
        message: What is wrong, in words.
        fix: What to do about it.
        details: The message's figures, for programs.
        consequences: The findings that follow from this one.

    Example:
        >>> from onnx_export import Finding
        >>> print(Finding("warning", "too-slow", "y", "Conv#3", "it takes 9 ms", fix="prune it"))
        warning: too-slow at 'y' (node Conv#3)
          it takes 9 ms
          fix: prune it
    """

    severity: Severity
    kind: str
    value: str | None
    node: str | None
    message: str
    fix: str = ""
    details: dict[str, Any] = field(default_factory=dict, hash=False)
    consequences: tuple[Finding, ...] = ()

    def causing(self, *consequences: Finding) -> Finding:
        """A copy with more consequences folded under it."""
        return replace(self, consequences=self.consequences + consequences)

    def __str__(self) -> str:
        place = "" if self.value is None else f" at {self.value!r}"
        place += "" if self.node is None else f" (node {self.node})"
        lines = [f"{self.severity}: {self.kind}{place}", f"  {self.message}"]
        for kind in dict.fromkeys(consequence.kind for consequence in self.consequences):
            alike = [consequence for consequence in self.consequences if consequence.kind == kind]
            names = [consequence.value for consequence in alike if consequence.value is not None]
            where = f" at {some(names)}" if names else ""
            lines.append(
                f"  causes {kind}{where}" + (f": {alike[0].message}" if len(alike) == 1 else "")
            )
        if self.fix:
            lines.append(f"  fix: {self.fix}")
        return "\n".join(map(plain, lines))


@dataclass(frozen=True)
class ValueViews:
    """One value as the model declares it, as ONNX infers it and as onnxruntime computed it.

    A view is None if it says nothing. In `observed`, a size that differed between runs is None.
    """

    name: str
    node: str | None
    role: Literal["input", "output", "initializer", "intermediate"]
    declared: ValueInfo | None
    inferred: ValueInfo | None
    observed: ValueInfo | None

    def to_dict(self) -> dict[str, Any]:
        """The form that JSON reports use."""
        views = {
            view: value_info.to_json(getattr(self, view))
            for view in ("declared", "inferred", "observed")
        }
        return {"name": self.name, "node": self.node, "role": self.role, **views}


@dataclass(frozen=True, repr=False)
class Report:
    """What `check` or `export` found. It prints as a table of values, the findings and a verdict.

    Args:
        findings: Each `Finding`, with the errors first.
        values: For each value by name, its `declared`, `inferred` and `observed` type, and its
            `name`, `node` and `role`. A type is a `TensorInfo`, `SequenceInfo`, `MapInfo` or
            `OptionalInfo`, or None if nothing is known. Inside a subgraph or a function, the key
            is a path, such as `loop/body/sum`.
        runs: The dynamic sizes of each run that succeeded.

    Example:
        >>> import onnx.parser
        >>> import onnx_export
        >>> model = onnx.parser.parse_model('''
        ...     <ir_version: 10, opset_import: ["": 20]>
        ...     relu (float[batch, 5] x) => (float[batch, 5] y) { y = Relu(x) }''')
        >>> report = onnx_export.check(model, dims={"batch": [1, 9]})
        >>> report.ok, report.findings, report.runs
        (True, [], [{'batch': 1}, {'batch': 9}])
        >>> print(report.values["y"].observed)  # the batch differed between the runs
        float32[?, 5]
    """

    findings: list[Finding] = field(default_factory=list)
    values: dict[str, ValueViews] = field(default_factory=dict)
    runs: list[dict[str, int]] = field(default_factory=list)

    def __post_init__(self) -> None:
        ordered = sorted(self.findings, key=lambda finding: _SEVERITIES.index(finding.severity))
        object.__setattr__(self, "findings", ordered)

    @property
    def errors(self) -> list[Finding]:
        """The findings that are errors."""
        return [finding for finding in self.findings if finding.severity == "error"]

    @property
    def ok(self) -> bool:
        """True if the model ran and no finding is an error."""
        return bool(self.runs) and not self.errors

    def with_findings(self, *findings: Finding) -> Report:
        """A copy with more findings."""
        return replace(self, findings=[*self.findings, *findings])

    def raise_if_failed(self) -> None:
        """Raise `CheckError` unless the report is `ok`."""
        if not self.ok:
            raise CheckError(self)

    def to_json(self) -> str:
        """The whole report as a JSON document with a `version`."""
        values = {key: views.to_dict() for key, views in self.values.items()}
        findings = [asdict(finding) for finding in self.findings]
        document = {
            "version": JSON_VERSION,
            "ok": self.ok,
            "runs": self.runs,
            "findings": findings,
            "values": values,
        }
        return json.dumps(document, indent=2)

    def format(self, *, all_values: bool = False) -> str:
        """The table, findings and verdict. By default, of inputs, outputs and values at fault."""
        blamed = {(finding.value, finding.node) for finding in self.findings}
        rows = [
            (key, views.role, views.declared or "-", views.inferred or "-", views.observed or "-")
            for key, views in self.values.items()
            if all_values or views.role in ("input", "output") or (views.name, views.node) in blamed
        ]
        shown = rows if all_values else rows[:_MOST_VALUE_ROWS]
        parts = (
            [table(("value", "role", "declared", "inferred", "observed"), shown)] if rows else []
        )
        if len(shown) < len(rows):
            parts[0] += f"\n... and {len(rows) - len(shown)} more"
        return "\n\n".join([*parts, *map(str, self.findings), self._verdict()])

    def _verdict(self) -> str:
        tally = Counter(finding.severity for finding in self.findings)
        observed = sum(views.observed is not None for views in self.values.values())
        word = "PASSED" if self.ok else "FAILED" if self.errors else "NOT RUN"
        runs = (f"ran{at_sizes(run)}{self._derived_shapes(run)}" for run in self.runs if run)
        lines = list(map(plain, dict.fromkeys(runs)))
        lines.append(
            f"{word}: {count(tally['error'], 'error')}, {count(tally['warning'], 'warning')}; "
            f"{observed} of {count(len(self.values), 'value')} observed "
            f"in {count(len(self.runs), 'run')}"
        )
        return "\n".join(lines)

    def _derived_shapes(self, sizes: dict[str, int]) -> str:
        """The shapes of inputs with a size such as `32*h`, which a run's sizes do not show."""
        shapes = []
        for key, views in self.values.items():
            shape = value_info.leaf(views.declared).shape if views.role == "input" else None
            derived = {
                size: value
                for size in shape or ()
                if isinstance(size, str) and size not in sizes
                if (value := evaluate(size, sizes)) is not None
            }
            if derived and key == views.name:
                known: dict[Any, Any] = {None: "?", **sizes, **derived}
                lengths = (str(known.get(size, size)) for size in shape or ())
                shapes.append(f"{key}[{', '.join(lengths)}]")
        return f", on {' and '.join(shapes)}" if shapes else ""

    def __repr__(self) -> str:
        return self.format()


class CheckError(RuntimeError):
    """Raised by `Report.raise_if_failed`, to fail a test or a build. It prints as its report.

    Args:
        report: The report that is not `ok`.

    Example:
        >>> import onnx.parser
        >>> import onnx_export
        >>> model = onnx.parser.parse_model('''
        ...     <ir_version: 10, opset_import: ["": 20]>
        ...     relu (float[5] x) => (float[4] y) { y = Relu(x) }''')
        >>> try:
        ...     onnx_export.check(model).raise_if_failed()
        ... except onnx_export.CheckError as error:
        ...     print([finding.kind for finding in error.report.errors])
        ['wrong-size']
    """

    def __init__(self, report: Report) -> None:
        super().__init__(report)
        self.report = report
