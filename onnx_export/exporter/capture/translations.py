"""Watches torch translate each operator: what it became, or why it could not."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

import torch
from onnxscript import opset18
from torch.fx import Node

from onnx_export.exporter.capture.lines import line_of, place_of
from onnx_export.exporter.capture.patches import Translation, translating
from onnx_export.report.findings import CheckError, Finding, Report
from onnx_export.report.kinds import make_finding
from onnx_export.report.text import some
from onnx_export.rewrite.quiet import causes_of, without_colours

_MOST_PLACES = 5


def check_translations(translations: Any) -> dict[Any, Translation]:
    """The argument `translations` of `export`, as a dict."""
    example = "as in {torch.ops.aten.erf.default: lambda x: onnxscript.opset18.Erf(x)}"
    if not isinstance(translations, Mapping | None):
        raise TypeError(f"translations must be a dict, {example}, got {translations!r}")
    for operator, translation in (translations or {}).items():
        if hasattr(operator, "overloads"):
            overloads = " or ".join(f"torch.ops.{operator}.{x}" for x in operator.overloads())
            raise TypeError(f"translations has the key {operator}, which must be {overloads}")
        if not (callable(operator) and callable(translation)):
            raise TypeError(
                f"translations must map operators to functions, {example}, "
                f"got {operator!r}: {translation!r}"
            )
    return dict(translations or {})


def name_of(operator: Any) -> str:
    """As a user would write it in `translations`."""
    if hasattr(operator, "namespace"):
        return f"torch.ops.{operator if hasattr(operator, 'overloadpacket') else operator.name()}"
    return f"{str(operator.__module__).lstrip('_')}.{getattr(operator, '__name__', operator)}"


def how_to_translate(operator: Any) -> str:
    schema = getattr(operator, "_schema", None)
    arguments = ", ".join(each.name for each in schema.arguments) if schema else "*arguments"
    return (
        f"write it with other operators, or pass translations={{{name_of(operator)}: function}}, "
        f"where function({arguments}) builds the result from onnxscript.opset18"
    )


@contextmanager
def watching_translations(given: Mapping[Any, Translation]) -> Iterator[dict[Node, Any]]:
    """Gives the ONNX value, or values, of each node. Raises `CheckError` for those that have none.

    torch would stop at the first. Here a stand-in takes its place, so that one run shows them all.
    """
    results: dict[Node, Any] = {}
    gaps: dict[Any, list[tuple[Node, str]]] = {}  # by operator

    def choose(node: Node, translation: Translation | None, reason: str) -> Translation:
        translation = given.get(node.target, translation)  # torch takes none for complex inputs

        def translate(*args: Any, **kwargs: Any) -> Any:
            problem = f"has no translation ({reason})"
            try:
                if translation is not None:
                    results[node] = translation(*args, **kwargs)
                    if node.target in given:
                        _require_values(results[node], node.meta.get("val"))
                    return results[node]
            except Exception as error:
                causes = (f"{type(each).__name__}: {each}" for each in causes_of(error))
                problem = f"could not be translated ({'; '.join(causes)})"
            gaps.setdefault(node.target, []).append((node, problem))
            return _stand_in(node.meta.get("val"))

        return translate

    try:
        with translating(choose):
            yield results
    except Exception:
        if not gaps:  # or else a stand-in may be what went wrong
            raise
    if gaps:
        raise CheckError(Report([_finding(operator, calls) for operator, calls in gaps.items()]))


def _require_values(result: Any, traced: Any) -> None:
    is_several = isinstance(result, list | tuple)
    values = result if is_several else [result]
    if not all(hasattr(each, "producer") for each in values):
        raise TypeError(f"a translation must return results of ONNX operators, got {result!r}")
    wanted = len(traced) if isinstance(traced, list | tuple) else None
    is_sequence = isinstance(traced, list) and not is_several  # as from SplitToSequence
    if not is_sequence and wanted != (len(values) if is_several else None):
        raise TypeError(
            f"the translation must return {f'a tuple of {wanted}' if wanted else 'one value'}, got "
            f"{len(values)}; a function under @onnxscript.script needs its return annotation"
        )


def unused(given: Mapping[Any, Translation], results: Mapping[Node, Any]) -> Iterator[Finding]:
    """A warning for each of the user's translations that no node asked for."""
    present = {node.target for node in results}
    for operator in (each for each in given if each not in present):
        name = str(getattr(operator, "__name__", operator)).partition(".")[0].strip("_")
        alike = sorted(name_of(x) for x in present if name[:8] in str(x))
        message = (
            f"the captured graph has no call of {name_of(operator)}, so its translation is unused"
        )
        message += f"; it has {some(alike)}" if alike else ""
        yield make_finding("unused-translation", message)


def _stand_in(traced: Any) -> Any:
    if isinstance(traced, list | tuple):
        return [_stand_in(each) for each in traced]
    return opset18.RandomNormal(shape=[1])


def _finding(operator: Any, calls: list[tuple[Node, str]]) -> Finding:
    node, problem = calls[0]
    places = list({line_of(each): place_of(each) for each, _ in reversed(calls)}.values())[::-1]
    where = " and".join(places[:_MOST_PLACES])
    where += f" and at {len(places) - _MOST_PLACES} more" if places[_MOST_PLACES:] else ""
    arguments = [*map(_shown, node.args), *(f"{k}={_shown(x)}" for k, x in node.kwargs.items())]
    message = (
        f"{name_of(operator)} {' '.join(without_colours(problem).split())}; "
        f"it is called with ({', '.join(arguments)}){where}"
    )
    return make_finding(
        "translation-failed",
        message,
        fix=how_to_translate(operator),
        operator=name_of(operator),
        line=line_of(node),
    )


def _shown(argument: Any) -> str:
    if isinstance(argument, list | tuple):
        return f"[{', '.join(map(_shown, argument))}]"
    traced = argument.meta.get("val") if isinstance(argument, Node) else argument
    if isinstance(traced, torch.Tensor):
        sizes = (str(size) if isinstance(size, int) else "?" for size in traced.shape)
        return f"{str(traced.dtype).removeprefix('torch.')}[{', '.join(sizes)}]"
    return "a dynamic number" if isinstance(argument, Node) else repr(traced)
