"""Findings from the three views of each value, with consequences folded under their cause."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property

from onnx_export.checker.evidence.observation import Sighting
from onnx_export.checker.inputs.signature import Sizes
from onnx_export.checker.judge.claims import Refutation, Refuter
from onnx_export.model.contradictions import Contradiction, contradiction
from onnx_export.model.dataflow import Influence
from onnx_export.model.program import Program, Site
from onnx_export.report.findings import Finding, Severity
from onnx_export.report.text import at_sizes, count, some
from onnx_export.report.value_info import (
    SequenceInfo,
    Size,
    ValueInfo,
    common,
    dtype_name,
    layers,
    leaf,
)

_MOST_CAUSES = 8  # kept per value, so that folding stays linear


@dataclass
class _Fault:
    finding: Finding
    claim: ValueInfo
    truth: ValueInfo | None
    consequences: list[Finding] = field(default_factory=list)

    def explains(self, other: "_Fault") -> bool:
        """Could `other`, which lies downstream, have come from propagating this fault?"""
        mine, theirs = self.finding, other.finding
        about_type = mine.kind == "wrong-type"
        if mine.severity != theirs.severity or about_type != (theirs.kind == "wrong-type"):
            return False
        # If the two values are really alike, a propagated fault makes the same false claim.
        if about_type:
            return not _same_dtype(self.truth, other.truth) or _same_dtype(self.claim, other.claim)
        if leaf(self.truth).shape != leaf(other.truth).shape:
            return True
        if mine.kind in ("wrong-size", "size-varies", "wrong-rank"):
            return _fixed_sizes(self.claim) == _fixed_sizes(other.claim)
        return leaf(self.claim).shape == leaf(other.claim).shape


def _fixed_sizes(info: ValueInfo) -> list[int | None]:
    return [size if isinstance(size, int) else None for size in leaf(info).shape or ()]


def _holds_scalars(info: ValueInfo) -> bool:
    return leaf(info).shape == () and any(isinstance(x, SequenceInfo) for x in layers(info))


def _same_dtype(a: ValueInfo | None, b: ValueInfo | None) -> bool:
    return dtype_name(leaf(a).dtype) == dtype_name(leaf(b).dtype)


class Views:
    """The declared, inferred and observed view of every value."""

    def __init__(
        self, program: Program, inferred: Mapping[str, ValueInfo], sightings: list[Sighting]
    ) -> None:
        self.program, self.inferred, self.sightings = program, inferred, sightings
        self.observed = {
            key: common(info for sighting in sightings for info in sighting.infos.get(key, ()))
            for key in program.parents
        }

    @cached_property
    def influence(self) -> Influence:
        """What the contents of the inputs decide."""
        return Influence(self.program)

    def false_declarations(self) -> list[Finding]:
        """Declarations refuted by a run or, for values that no run reached, by inference."""
        refuter = Refuter(self.sightings)
        faults: dict[Site, _Fault] = {}
        for site in self.program.sites:
            for claim in site.declarations:
                if fault := self._false_declaration(refuter, site, claim):
                    faults.setdefault(site, fault)
        shaped = {site for site in self.program.sites if leaf(site.declared).shape is not None}
        return self._fold(faults, shaped)

    def false_inferences(self) -> list[Finding]:
        """Values for which ONNX's inference says one thing and onnxruntime does another."""
        refuter = Refuter(self.sightings, learns_names=False)
        faults: dict[Site, _Fault] = {}
        for site in self.program.sites:
            claim = self.inferred.get(site.key) if site.key in self.program.producers else None
            if claim is not None and (refutations := refuter.refute(site, claim)):
                first = refutations[0]
                reason = first.contradiction.reason
                views = self._three_views(site, site.declared, first)
                message = f"ONNX's inference and onnxruntime disagree: {reason}; {views}"
                finding = site.finding("inference-mismatch", message, sizes=first.sighting.sizes)
                faults[site] = _Fault(finding, claim, self.observed[site.key])
        # No barriers: a wrong inference can show again past a value that it gets right by luck.
        return self._fold(faults, set())

    def unobserved(self, reason: str, fix: str = "") -> list[Finding]:
        """One warning that counts and names the values that no run showed."""
        sites = [site for site in self.program.sites if self.observed.get(site.key) is None]
        labels = [site.label for site in sites]
        message = f"{count(len(sites), 'value')} could not be observed, as {reason}: {some(labels)}"
        return [site.finding("unobserved", message, fix=fix, values=labels) for site in sites[:1]]

    def _false_declaration(self, refuter: Refuter, site: Site, claim: ValueInfo) -> _Fault | None:
        observed, inferred = self.observed.get(site.key), self.inferred.get(site.key)
        if observed is None:
            if inferred is None or (fault := contradiction(claim, inferred)) is None:
                return None
            views = f"declared {claim}, inferred {inferred}, never observed"
            message = f"by inference, {fault.reason}; {views}"
            return _Fault(site.finding(fault.kind, message), claim, inferred)
        refutations = refuter.refute(site, claim)
        if not refutations:
            return None
        first = next((r for r in refutations if not self.is_excused(site, r)), refutations[0])
        fault = self._varying(site, first.contradiction)
        message = f"{fault.reason}; {self._three_views(site, claim, first)}"
        if self.is_excused(site, first):
            message = f"an input's contents set its shape, and these were made up: {message}"
            finding = site.finding(
                "needs-inputs", message, fix="pass real inputs (--inputs file.npz)"
            )
        else:
            # ONNX's own examples give a sequence's items the shape [] to mean any shape.
            placeholder = fault.kind == "wrong-rank" and _holds_scalars(claim)
            severity: Severity = "warning" if placeholder else "error"
            sizes = first.sighting.sizes
            finding = site.finding(fault.kind, message, severity=severity, sizes=sizes)
        return _Fault(finding, claim, observed)

    def is_excused(self, site: Site, refutation: Refutation) -> bool:
        """True if made-up contents of an input set the shape, so the run refutes nothing."""
        inferred = self.inferred.get(site.key)
        if inferred is not None and contradiction(refutation.claim, inferred):
            return False
        if refutation.contradiction.kind in ("wrong-type", "wrong-container"):
            return False
        return refutation.sighting.made_up and site.key in self.influence.shaped_by_parameters

    def sizes_seen(self, site: Site, axis: int) -> list[tuple[Size, Sizes]]:
        """Each length that one axis of a value had, with the dynamic sizes of its run."""
        return [
            (shape[axis], sighting.sizes)
            for sighting in self.sightings
            for info in sighting.infos.get(site.key, ())
            if (shape := leaf(info).shape) and axis < len(shape)
        ]

    def _varying(self, site: Site, fault: Contradiction) -> Contradiction:
        if fault.kind != "wrong-size" or fault.axis is None:
            return fault
        sizes = list(dict.fromkeys(str(size) for size, _ in self.sizes_seen(site, fault.axis)))
        if len(sizes) == 1:
            return fault
        reason = f"axis {fault.axis} is declared fixed but was {', '.join(sizes[:6])}"
        return Contradiction("size-varies", reason, fault.axis)

    def _three_views(self, site: Site, declared: ValueInfo | None, refutation: Refutation) -> str:
        inferred = self.inferred.get(site.key) or "nothing"
        sizes = at_sizes(refutation.sighting.sizes)
        views = f"declared {declared or 'nothing'}, inferred {inferred}"
        return f"{views}, observed {refutation.seen}{sizes}"

    def _fold(self, faults: dict[Site, _Fault], barriers: set[Site]) -> list[Finding]:
        """Fold each fault under a cause upstream, unless a sound value of `barriers` is between."""
        if not faults:
            return []
        roots: list[_Fault] = []
        by_annotation: dict[tuple[int, str], _Fault] = {}
        # By key, the nearest faults upstream, each with its root cause.
        reaching: dict[str, list[tuple[_Fault, _Fault]]] = {}
        for site in self.program.sites:
            sources = [site.key] if site.key in reaching else self.program.parents.get(site.key, [])
            nearest = list(
                {id(pair): pair for key in sources for pair in reaching.get(key, ())}.values()
            )
            if (fault := faults.get(site)) is None:
                reaching[site.key] = [] if site in barriers else nearest[:_MOST_CAUSES]
                continue
            root = next((root for near, root in nearest if near.explains(fault)), fault)
            if site.annotations and site.scope:  # every call of a function repeats its faults
                root = by_annotation.setdefault((id(site.annotations[0]), fault.finding.kind), root)
            if root is fault:
                roots.append(fault)
            else:
                root.consequences.append(fault.finding)
            reaching[site.key] = [(fault, root)]
        return [root.finding.causing(*root.consequences) for root in roots]
