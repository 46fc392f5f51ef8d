"""Holds what is claimed about a value against what was seen."""

import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from functools import lru_cache

from onnx_export.checker.inputs.signature import Sizes
from onnx_export.model.expressions import evaluate, symbols
from onnx_export.model.program import Site
from onnx_export.report.value_info import MapInfo, TensorInfo, ValueInfo, dtype_name, layers, leaf


@dataclass(frozen=True)
class Contradiction:
    """Why a claim is false. `kind` is a finding's kind; `axis` is set if one size is at fault."""

    kind: str
    reason: str
    axis: int | None = None


@dataclass(frozen=True)
class Sighting:
    """One run: its sizes and, by key, each value's info every time that it was computed."""

    sizes: Sizes
    infos: Mapping[str, list[ValueInfo]]
    made_up: bool  # the contents of the inputs are not the user's


@dataclass(frozen=True)
class Refutation:
    """A false claim, with the run and the info that showed it."""

    claim: ValueInfo
    contradiction: Contradiction
    seen: ValueInfo
    sighting: Sighting


def contradiction(claim: ValueInfo, fact: ValueInfo) -> Contradiction | None:
    """The first thing that two infos cannot both be right about, names of sizes aside."""
    return next(iter(_all_contradictions(claim, fact)), None)


@lru_cache(maxsize=4096)
def _all_contradictions(claim: ValueInfo, fact: ValueInfo) -> tuple[Contradiction, ...]:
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
    if (
        claimed_shape is None
        or shape is None
        or any(isinstance(layer, MapInfo) for layer in layers(fact))
    ):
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


@dataclass
class Judge:
    """Tests claims in the order of the graph.

    A name that an input has means that size everywhere. Any other name takes its size from the
    first value that has it, for one pass through one graph: it promises nothing across iterations.
    With `learns_names` off, such names promise nothing at all.
    """

    sightings: list[Sighting]
    learns_names: bool = True
    _learned: dict[tuple[int, str, int], tuple[Sizes, dict[str, str]]] = field(default_factory=dict)

    def refute(self, site: Site, claim: ValueInfo) -> list[Refutation]:
        """The first refutation of each false part of the claim."""
        found: dict[tuple[str, int | None], Refutation] = {}
        for run, sighting in enumerate(self.sightings):
            for visit, seen in enumerate(sighting.infos.get(site.key, ())):
                faults = list(_all_contradictions(claim, seen))
                if all(fault.kind in ("wrong-type", "wrong-size") for fault in faults):
                    faults += self._false_names(
                        site, claim, seen, sighting.sizes, (run, site.scope, visit)
                    )
                for fault in faults:
                    found.setdefault(
                        (fault.kind, fault.axis), Refutation(claim, fault, seen, sighting)
                    )
        return list(found.values())

    def _false_names(
        self,
        site: Site,
        claim: ValueInfo,
        seen: ValueInfo,
        inputs: Sizes,
        visit: tuple[int, str, int],
    ) -> Iterator[Contradiction]:
        for axis, (name, size) in enumerate(
            zip(leaf(claim).shape or (), leaf(seen).shape or (), strict=False)
        ):
            if not isinstance(name, str) or not isinstance(size, int):
                continue
            known, owners = inputs, dict[str, str]()
            if self.learns_names and isinstance(claim, TensorInfo):
                if visit not in self._learned:
                    self._learned[visit] = dict(inputs), {}
                known, owners = self._learned[visit]
            value = None if name in inputs or symbols(name) == [name] else evaluate(name, known)
            if value is not None:
                if size not in (math.floor(value), math.ceil(value)):
                    yield Contradiction(
                        "false-size-expression",
                        f"axis {axis} is {size}, but {name} is {value}",
                        axis,
                    )
            elif name in known:
                if known[name] != size:
                    where = f"in {owners[name]!r}" if name in owners else "in the inputs"
                    reason = f"axis {axis} is {size}, but {name!r} is {known[name]} {where}"
                    yield Contradiction("size-name-conflict", reason, axis)
            elif known is not inputs:
                known[name], owners[name] = size, site.name
