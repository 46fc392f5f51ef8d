"""Every kind of finding, with its usual severity and fix. The docs say what each means."""

from typing import Any

from onnx_export.report.findings import Finding, Severity

_REPAIR = "; `gridwarp repair` does that"

KINDS: dict[str, tuple[Severity, str]] = {
    **dict.fromkeys(
        ("wrong-size", "wrong-rank", "wrong-type", "wrong-container"),
        ("error", f"correct or remove the annotation{_REPAIR}"),
    ),
    "size-varies": ("error", f"declare the axis as dynamic{_REPAIR}"),
    "size-name-conflict": ("error", f"give the two sizes different names{_REPAIR}"),
    "false-size-expression": ("error", f"correct or remove the expression{_REPAIR}"),
    "frozen-size": ("error", ""),
    "restricted-size": (
        "warning",
        "if that is intended, name the sizes (--dim name=size,size); else pad in the model",
    ),
    "undecided-size": (
        "warning",
        "raise --timeout or GRIDWARP_TIMEOUT, or name the sizes to run at (--dim name=size,size)",
    ),
    "inference-mismatch": (
        "warning",
        "state the size outright (as in Resize's `sizes`), or use a newer opset",
    ),
    "inference-failed": (
        "warning",
        "correct the node; runtimes that rely on ONNX's inference may refuse it",
    ),
    "nonstandard-model": (
        "warning",
        "correct it; runtimes that are stricter than onnxruntime may refuse the model",
    ),
    "invalid-model": ("error", ""),
    "runtime-refused": (
        "error",
        "correct the node, or use an op, type and opset that onnxruntime has",
    ),
    "run-failed": (
        "error",
        "correct the node or its inputs, or replace an op that onnxruntime lacks",
    ),
    "runtime-crash": ("error", "try smaller or real inputs, or another version of onnxruntime"),
    "runtime-hang": (
        "error",
        "look for an endless loop; for a slow model, raise --timeout or GRIDWARP_TIMEOUT",
    ),
    "optimization-mismatch": (
        "error",
        "deploy with a lower graph_optimization_level, or rewrite the nodes concerned",
    ),
    "library-mismatch": (
        "error",
        "the library never reads the body: if that was edited, export again; or give the function "
        "another domain, or deploy without the library, so that the body runs",
    ),
    "reference-mismatch": (
        "error",
        "if only some sizes differ, look for a frozen size; if it is rounding, raise atol",
    ),
    "reference-failed": ("warning", "pass inputs or dims that the reference accepts"),
    "nan-output": (
        "warning",
        "look for NaN among the weights, a division by zero or an overflow; or pass real inputs",
    ),
    "coarse-coordinates": ("warning", ""),
    "random-output": (
        "warning",
        "export in eval mode, with training=self.training in F.dropout; or make the noise an input",
    ),
    "needs-inputs": (
        "warning",
        "pass real inputs (--inputs file.npz), or sizes that work (--dim name=size)",
    ),
    "unused-translation": ("warning", "use the operator that a finding names as the key"),
    "unobserved": ("warning", ""),
    "one-size": ("note", "add other sizes (--dim name=size,size)"),
    **dict.fromkeys(("capture-failed", "translation-failed"), ("error", "")),
    **dict.fromkeys(("near-tie", "made-up-inputs", "merged-size"), ("note", "")),
    **dict.fromkeys(("cast", "lowered", "unfused", "untested-target"), ("note", "")),
}

#: The fix for a frozen size, by what froze it.
_THAWS = {
    "node": "compute this node's sizes from the input's shape, or declare the size as fixed",
    "tracing": "use x.shape[i] as it is, since len(), int(), float(), range(), math and NumPy fix "
    "a size; where a Python loop or a layer needs this size, leave it out of dynamic_shapes",
    "branch": "keep the size out of `if`, int() and range(); or leave it out of dynamic_shapes, or "
    "exclude such sizes with torch.export.Dim(name, min=..., max=...)",
    "layer": "leave these axes out of dynamic_shapes, or pool to a fixed size first",
    "example": "export with an example in which the two differ",
    "program": "give dynamic_shapes to the torch.export.export call that makes it",
}


def make_finding(
    kind: str,
    message: str,
    value: str | None = None,
    node: str | None = None,
    *,
    severity: Severity | None = None,
    fix: str | None = None,
    **details: Any,
) -> Finding:
    """A finding with its kind's usual severity and fix, unless others are given."""
    usual_severity, usual_fix = KINDS[kind]
    fix = usual_fix if fix is None else fix
    return Finding(severity or usual_severity, kind, value, node, message, fix, details)


def frozen_size(
    cause: str, message: str, value: str | None = None, node: str | None = None, **details: Any
) -> Finding:
    """The error for a dynamic size that works at one value only. `cause` is a key of `_THAWS`."""
    return make_finding("frozen-size", message, value, node, fix=_THAWS[cause], **details)
