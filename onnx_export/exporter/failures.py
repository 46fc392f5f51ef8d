"""`ExportError`, and how an error of torch's becomes one."""

import errno
import traceback
from collections.abc import Iterator
from contextlib import contextmanager

import onnx

from onnx_export.exporter.capture.lines import line_in, users_line
from onnx_export.report.findings import CheckError, Finding, Report
from onnx_export.report.kinds import make_finding
from onnx_export.rewrite.quiet import causes_of, without_colours


class ExportError(CheckError):
    """Raised by `export` when capture, translation or validation fails. It prints as its report.

    Args:
        report: Says where and why, in its `errors`.
        model: The `ModelProto` that failed validation, for `onnx.save` and a viewer. It is None if
            the export did not get that far.

    Example:
        >>> import torch
        >>> import onnx_export
        >>> class Mean(torch.nn.Module):
        ...     def forward(self, x):
        ...         return x.sum() / len(x)  # x.shape[0] would stay dynamic
        >>> try:
        ...     onnx_export.export(Mean(), (torch.ones(3),), "m.onnx", dynamic_shapes=({0: "n"},))
        ... except onnx_export.ExportError as error:
        ...     print([finding.kind for finding in error.report.errors], error.model)
        ['frozen-size'] None
    """

    def __init__(self, report: Report, model: onnx.ModelProto | None = None) -> None:
        super().__init__(report)
        self.model = model


@contextmanager
def failing_as(kind: str, *earlier: Finding) -> Iterator[None]:
    """Turns whatever is raised into an `ExportError` that names the first cause."""
    try:
        yield
    except CheckError as error:
        raise ExportError(Report([*earlier, *error.report.findings])) from None
    except Exception as error:
        chain = causes_of(error)
        for each in chain:
            if isinstance(each, OSError) and each.errno in (errno.ENOSPC, errno.EDQUOT):
                raise each from None  # a full disk is no fault of the model
        if any(type(each).__name__ == "ConversionError" for each in chain):
            kind = "translation-failed"
        raise ExportError(Report([*earlier, _finding(kind, chain)])) from error


def _finding(kind: str, chain: list[BaseException]) -> Finding:
    cause = chain[-1]
    line = users_line(traceback.extract_tb(cause.__traceback__))
    line = line or line_in(str(cause))  # after capture, torch quotes the node's own traceback
    gist, _, rest = without_colours(str(cause)).strip().partition("\n\n")
    message = f"{type(cause).__name__}: {gist}" + (f", at {line}" if line else "")
    if type(cause).__name__ == "GuardOnDataDependentSymNode":  # the rest is about debugging torch
        fix = (
            "Python needs a tensor's value here; branch with torch.where or torch.cond, "
            "and keep values out of int(), range() and sizes"
        )
        return make_finding(kind, " ".join(message.split()), fix=fix, line=line)
    # The outermost of several errors only names torch's step, and repeats the others.
    more = [rest, *(without_colours(str(each)) for each in reversed(chain[1:-1]))]
    message += "".join(f"; {text}" for text in more if text)
    return make_finding(kind, " ".join(message.split()), line=line)
