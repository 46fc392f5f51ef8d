"""Whether a claim about a value's type and shape can be true, given a fact about it."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import lru_cache

from onnx_export.report.value_info import MapInfo, ValueInfo, dtype_name, layers, leaf


@dataclass(frozen=True)
class Contradiction:
    """Why a claim is false. `kind` is a finding's kind; `axis` is set if one size is at fault."""

    kind: str
    reason: str
    axis: int | None = None


def contradiction(claim: ValueInfo, fact: ValueInfo) -> Contradiction | None:
    """The first point on which the two disagree. Sizes that are names are not compared."""
    return next(iter(all_contradictions(claim, fact)), None)


@lru_cache(maxsize=4096)
def all_contradictions(claim: ValueInfo, fact: ValueInfo) -> tuple[Contradiction, ...]:
    return tuple(_contradictions(claim, fact))


def _contradictions(claim: ValueInfo, fact: ValueInfo) -> Iterator[Contradiction]:
    for claimed, actual in zip(layers(claim), layers(fact), strict=False):
        if type(claimed) is not type(actual):
            yield Contradiction("wrong-container", f"it is {_noun(actual)}, not {_noun(claimed)}")
            return
        if isinstance(claimed, MapInfo) and isinstance(actual, MapInfo):
            yield from _other_type("keys", dtype_name(claimed.key), dtype_name(actual.key))
    yield from _other_type("elements", dtype_name(leaf(claim).dtype), dtype_name(leaf(fact).dtype))
    claimed_shape, shape = leaf(claim).shape, leaf(fact).shape
    # onnxruntime holds a map's values as plain numbers, whatever their declared shape.
    in_map = any(isinstance(layer, MapInfo) for layer in layers(fact))
    if claimed_shape is None or shape is None or in_map:
        return
    if len(claimed_shape) != len(shape):
        yield Contradiction("wrong-rank", f"its rank is {len(shape)}, not {len(claimed_shape)}")
        return
    for axis, (claimed_size, size) in enumerate(zip(claimed_shape, shape, strict=True)):
        if isinstance(claimed_size, int) and isinstance(size, int) and claimed_size != size:
            yield Contradiction("wrong-size", f"axis {axis} is {size}, not {claimed_size}", axis)


def _other_type(what: str, claimed: str, actual: str) -> Iterator[Contradiction]:
    if claimed != actual and "?" not in (claimed, actual):
        yield Contradiction("wrong-type", f"its {what} are {actual}, not {claimed}")


def _noun(info: ValueInfo) -> str:
    noun = type(info).__name__.removesuffix("Info").lower()
    return f"an {noun}" if noun == "optional" else f"a {noun}"
