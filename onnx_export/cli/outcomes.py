"""What a subcommand comes to: an exit status, and the same account as text and as JSON."""

import argparse
import json
import sys
from collections.abc import Callable
from dataclasses import asdict
from typing import Any, NamedTuple

from onnx_export.report.findings import Report
from onnx_export.report.gate import Gate
from onnx_export.report.text import count, plain, some

#: What a bad file or option raises. Any other exception is a fault of ours.
REFUSALS = (OSError, ValueError, MemoryError)


class Outcome(NamedTuple):
    status: int
    text: str
    document: dict[str, Any]

    def show(self, as_json: bool) -> int:
        """Print it, and return the status."""
        if as_json:
            print(json.dumps(self.document, indent=2), flush=True)
        elif self.text:
            print(self.text, flush=True)
        return self.status


def judged(report: Report, gate: Gate, *, all_values: bool = False) -> Outcome:
    """The status is 0 if the model passed, 1 if it failed, and 2 if it could not be run."""
    heeded = gate.heeded(report)
    status = 1 if heeded.errors else 2 if not report.runs else int(bool(gate.failures(report)))
    lines, document = [heeded.format(all_values=all_values)], json.loads(heeded.to_json())
    if gate.ignored:
        ignored = [finding for finding in report.findings if finding.kind in gate.ignored]
        document["ignored"] = list(map(asdict, ignored))
        if kinds := list(dict.fromkeys(finding.kind for finding in ignored)):
            lines.append(f"ignored {count(len(ignored), 'finding')}: {some(kinds)}")
    if gate.strict:
        document["status"] = status
        if status and heeded.ok:
            lines.append(f"FAILED under --strict: {count(len(gate.failures(report)), 'warning')}")
    return Outcome(status, "\n".join(lines), document)


def stopped(message: str, status: int = 2) -> Outcome:
    """For a command that could not do its work. The document is an empty report, with the cause."""
    empty = json.loads(Report().to_json())
    return Outcome(status, "", {**empty, "status": status, "error": message})


def refused(error: Exception, subject: str = "") -> Outcome:
    """Says in one line on stderr why a file or an option is of no use."""
    message = str(error) or type(error).__name__
    if isinstance(error, OSError) and error.filename is not None:
        message = f"{error.filename}: {error.strerror}"
    lead = "" if subject in message else f"{subject}: "
    print(plain(f"gridwarp: {lead}{message}"), file=sys.stderr)
    return stopped(message)


def for_each_model(arguments: argparse.Namespace, work: Callable[[str], Outcome]) -> Outcome:
    """The outcome for one model. Several get a list and the highest status, and all are tried."""
    if len(arguments.models) == 1:
        return work(arguments.models[0])
    documents: Any = []
    for model in arguments.models:
        if not arguments.json:
            print(plain(f"== {model}"), flush=True)
        try:
            outcome = work(model)
        except REFUSALS as error:
            outcome = refused(error, model)
        if not arguments.json:
            print(f"{outcome.text}\n" if outcome.text else "", flush=True)
        documents.append({"model": model, "status": outcome.status, **outcome.document})
    parts = [count(len(documents), "model")]
    for status, word in ((1, "failed"), (2, "not run")):
        if models := [each["model"] for each in documents if each["status"] == status]:
            parts.append(f"{word}: {some(models)}")
    return Outcome(max(each["status"] for each in documents), plain("; ".join(parts)), documents)
