"""The one rule that tells a restricted size from a frozen one, for `check` and `export`.

A size is restricted if the model runs at values far apart, and frozen if it runs only at or around
one. A stride maps neighbouring sizes to the same one, but those differ by less than a factor of 2.
"""

from collections.abc import Callable, Collection, Iterable, Iterator

from onnx_export.checker.inputs.signature import Signature, Sizes


def are_far_apart(values: Collection[int]) -> bool:
    return len(set(values)) > 1 and max(values) >= 2 * min(values)


def values_taken(name: str, anchor: Sizes, working: Iterable[Sizes]) -> set[int]:
    """The values at which a size ran, unless another gave way for it, as under a fixed area."""

    def is_traded(sizes: Sizes) -> bool:
        change = sizes[name] - anchor[name]
        return any((sizes[other] - anchor[other]) * change < 0 for other in anchor)

    return {sizes[name] for sizes in (anchor, *working) if not is_traded(sizes)}


def runs_far_apart(
    signature: Signature, anchor: Sizes, name: str, seen: set[int], runs_at: Callable[[Sizes], bool]
) -> bool:
    """Whether the model, which runs at `anchor` and with `name` at `seen`, runs far from those."""
    if are_far_apart(seen):
        return True
    return any(
        move[name] > 1 and are_far_apart({*seen, move[name]}) and runs_at(anchor | move)
        for move in _far_changes(signature, anchor, name, seen)
    )


def _far_changes(signature: Signature, sizes: Sizes, name: str, seen: set[int]) -> Iterator[Sizes]:
    """Far values for `name`: alone, then along with the sizes that it may be tied to."""

    def further(size: int) -> list[int]:
        # Besides multiples: the same remainder by a power of two, or by a step that worked.
        steps = [1 << size.bit_length(), *(abs(other - size) for other in sorted(seen))]
        multiples = [2 * max(size, 2), 3 * max(size, 2)]  # a run at 1 may not count
        return [size // 2, *multiples, *(size + -(-size // x) * x for x in steps if x)]

    yield from ({name: other} for other in further(sizes[name]))
    for group in tied_groups(signature, sizes, name):
        for way in range(4):
            yield {member: max(further(sizes[member])[way], 1) for member in group}


def tied_groups(signature: Signature, sizes: Sizes, name: str) -> list[list[str]]:
    """The sets of sizes that may have to change together with `name`."""
    equal = [other for other in sizes if sizes[other] == sizes[name]]
    pairs = [[name, other] for other in sizes if other != name]
    inner = [other for other in sizes if other not in signature.leading or other == name]
    return [equal, *pairs, inner, list(sizes)]
