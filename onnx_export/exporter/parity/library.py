"""The second half of validation: the same model and inputs, with the operator library."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace

import onnx

from onnx_export.checker.evidence.gathering import Settings
from onnx_export.checker.evidence.sessions import sessions_of
from onnx_export.checker.inputs.signature import Feed, Signature
from onnx_export.checker.judge.numerics import difference
from onnx_export.exporter.capture.example import Example
from onnx_export.library import get_library_path
from onnx_export.report.findings import Finding
from onnx_export.report.kinds import make_finding
from onnx_export.report.text import at_sizes
from onnx_export.report.tolerance import Tolerance
from onnx_export.runtime.outcomes import Failure
from onnx_export.runtime.process import Breakdown

_FIX = "pass validate=False, and run without the library"


def with_library(find_faults: Callable[[str], list[Finding]]) -> list[Finding]:
    """The errors that `find_faults` finds with the library's path, or a note that there is none."""
    try:
        path = get_library_path()
    except FileNotFoundError:
        message = "the model was validated only without the operator library, which was not built"
        return [make_finding("unfused", message, fix="install gridwarp with a C++ compiler")]
    return [
        replace(each, message=f"with the operator library, {each.message}", fix=_FIX)
        for each in find_faults(path)
        if each.severity == "error"
    ]


def deployed_faults(
    model: onnx.ModelProto,
    example: Example,
    feeds: Sequence[Feed],
    settings: Settings,
    tolerance: Tolerance,
) -> Iterator[Finding]:
    """Runs the model as it is, in one session, and compares each output with torch's."""
    with sessions_of(model, settings.providers, settings.custom_ops) as sessions:
        program = sessions.program
        signature, blamed = Signature(program), set()
        try:
            if refusal := sessions.open_original():
                yield refusal.finding("runtime-refused", "onnxruntime does not load the model")
                return
            for feed in feeds:
                result, sizes = sessions.run(feed), signature.sizes_of(feed)
                if isinstance(result, Failure):
                    yield result.finding("run-failed", f"the model fails{at_sizes(sizes)}")
                    return
                expected = example(*(feed[value.name] for value in model.graph.input))
                for site, wanted in zip(program.outputs, expected, strict=False):
                    found = difference(result.outputs[site.key], wanted, tolerance)
                    if found and site.key not in blamed:
                        blamed.add(site.key)
                        message = f"it differs from torch{at_sizes(sizes)}: {found.description}"
                        yield site.finding("reference-mismatch", message, **found.details)
        except Breakdown as error:
            kind = "runtime-hang" if error.hung else "runtime-crash"
            yield make_finding(kind, f"onnxruntime {error}")
