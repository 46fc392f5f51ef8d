"""Counts the calls that the patch takes and leaves, for `python -m torch_ext`."""

from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager

from torch.compiler import is_dynamo_compiling

on = False
# By function, the reason for leaving the call or None, and whether a compiler was tracing it.
_counts: Counter[tuple[str, str | None, bool]] = Counter()


def count(function: str, reason: str | None = None) -> None:
    """A call that we took or, with a reason, left."""
    if on:
        add(function, reason, is_dynamo_compiling())


def add(function: str, reason: str | None, traced: bool) -> None:
    """torch.compile runs this as it traces, and leaves it out of the graph."""
    _counts[function, reason, traced] += 1


@contextmanager
def paused() -> Iterator[None]:
    """For calls that are ours and not the program's."""
    global on
    was_on, on = on, False
    try:
        yield
    finally:
        on = was_on


def report() -> Iterator[str]:
    if not _counts:
        yield "gridwarp: this process called none of the functions that patch() routes"
        return
    yield "gridwarp: the calls in this process"
    for function, traced in sorted({(name, traced) for name, _, traced in _counts}):
        own = {why: n for (name, why, x), n in _counts.items() if (name, x) == (function, traced)}
        title = (
            f"{function}, once for each time that torch.compile traced it" if traced else function
        )
        yield f"  {title}: took {own.pop(None, 0)}, left {sum(own.values())}"
        for reason, calls in Counter(own).most_common():
            yield f"    {calls} left because {reason}"
