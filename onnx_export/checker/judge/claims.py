"""Tests a claim about a value's type and shape, named sizes included, against the runs."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, field

from onnx_export.checker.evidence.observation import Sighting
from onnx_export.checker.inputs.signature import Sizes
from onnx_export.model.contradictions import Contradiction, all_contradictions
from onnx_export.model.program import Site
from onnx_export.report.expressions import evaluate, symbols
from onnx_export.report.value_info import TensorInfo, ValueInfo, leaf


@dataclass(frozen=True)
class Refutation:
    """A false claim, with the run and the info that showed it."""

    claim: ValueInfo
    contradiction: Contradiction
    seen: ValueInfo
    sighting: Sighting


@dataclass
class Refuter:
    """Tests claims in the order of the graph.

    A size's name that an input has means that size everywhere. Any other name gets its size from
    the first value that has it, and keeps it for one pass through one graph, so it may change
    between a loop's iterations. With `learns_names` off, such names are not tested.
    """

    sightings: list[Sighting]
    learns_names: bool = True
    _learned: dict[tuple[int, str, int], tuple[Sizes, dict[str, str]]] = field(default_factory=dict)

    def refute(self, site: Site, claim: ValueInfo) -> list[Refutation]:
        """The first refutation of each false part of the claim."""
        found: dict[tuple[str, int | None], Refutation] = {}
        for run, sighting in enumerate(self.sightings):
            for visit, seen in enumerate(sighting.infos.get(site.key, ())):
                faults = list(all_contradictions(claim, seen))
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
                    reason = f"axis {axis} is {size}, but {name} is {value}"
                    yield Contradiction("false-size-expression", reason, axis)
            elif name in known:
                if known[name] != size:
                    where = f"in {owners[name]!r}" if name in owners else "in the inputs"
                    reason = f"axis {axis} is {size}, but {name!r} is {known[name]} {where}"
                    yield Contradiction("size-name-conflict", reason, axis)
            elif known is not inputs:
                known[name], owners[name] = size, site.name
