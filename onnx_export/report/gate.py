"""Which findings fail a command, as `--strict` and `--ignore` choose."""

from collections.abc import Collection, Iterable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, replace

from onnx_export.report.findings import Finding, Report


@dataclass(frozen=True)
class Gate:
    """By default errors fail. With `strict`, warnings do too; the kinds in `ignored` never do."""

    strict: bool = False
    ignored: Collection[str] = ()

    def heeded(self, report: Report) -> Report:
        """The report without ignored findings. What those cause is kept, unless it is ignored."""
        return replace(report, findings=list(self._heeded(report.findings)))

    def _heeded(self, findings: Iterable[Finding]) -> Iterator[Finding]:
        for finding in findings:
            consequences = tuple(self._heeded(finding.consequences))
            if finding.kind in self.ignored:
                yield from consequences
            else:
                yield replace(finding, consequences=consequences)

    def failures(self, report: Report) -> list[Finding]:
        """The findings that fail."""
        failing = ("error", "warning") if self.strict else ("error",)
        return [each for each in self._heeded(report.findings) if each.severity in failing]


_DEFAULT = Gate()
_gate = ContextVar("gate", default=_DEFAULT)


@contextmanager
def gating(gate: Gate) -> Iterator[None]:
    """In the block, `export` writes its file only if the report passes this gate."""
    token = _gate.set(gate)
    try:
        yield
    finally:
        _gate.reset(token)


def failures(report: Report) -> list[Finding]:
    """The findings that fail at the current gate."""
    return _gate.get().failures(report)
