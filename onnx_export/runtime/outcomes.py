"""What loading or running a model in onnxruntime comes to: a result or a failure."""

import re
from dataclasses import dataclass, replace
from typing import Any

from onnx_export.model.program import Step
from onnx_export.report.findings import Finding
from onnx_export.report.kinds import make_finding
from onnx_export.report.text import at_sizes
from onnx_export.report.value_info import ValueInfo

_ONNX_DOMAINS = ("", "ai.onnx", "ai.onnx.ml")
_UNKNOWN_OP = re.compile("is not a registered|No Op registered")


@dataclass(frozen=True)
class Failure:
    """onnxruntime would not load or could not run the model. `step` is the node, if known."""

    message: str
    step: Step | None

    @property
    def place(self) -> tuple[str | None, str | None]:
        """The value and the node that a finding names."""
        return (None, None) if self.step is None else (self.step.value, self.step.path)

    def finding(self, kind: str, lead: str, **details: Any) -> Finding:
        """A finding at the node's first output, with onnxruntime's own words at the end."""
        return make_finding(kind, f"{lead}: {self.message}", *self.place, **details)

    def as_refusal(self) -> Finding:
        """The error for a model that does not load."""
        return self._unsupported("runtime-refused", "onnxruntime refuses to load the model")

    def as_run_failure(self, sizes: dict[str, int]) -> Finding:
        """The error for a model that loads and then fails."""
        op = "" if self.step is None else f" in {self.step.proto.op_type}"
        lead = f"onnxruntime loads the model but fails{op}{at_sizes(sizes)}"
        return self._unsupported("run-failed", lead, sizes=sizes)

    def _unsupported(self, kind: str, lead: str, **details: Any) -> Finding:
        finding = self.finding(kind, lead, **details)
        if self.step is None:
            return finding
        node = self.step.proto
        if node.domain not in _ONNX_DOMAINS and _UNKNOWN_OP.search(self.message):
            op = f"{node.domain}::{node.op_type}"
            fix = f"load the library that has {op} (--custom-ops FILE, or custom_ops=[path])"
            return replace(finding, fix=fix)
        if node.op_type == "GridSample":
            return replace(finding, fix=f"{finding.fix}; `gridwarp lower` rewrites a GridSample")
        return finding


@dataclass(frozen=True)
class Result:
    """The model's outputs, and the infos of everything that the session returned."""

    outputs: dict[str, Any]
    infos: dict[str, list[ValueInfo]]
