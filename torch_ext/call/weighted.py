"""The options of a deformable attention and of a correlation, as backends take them."""

from collections.abc import Sequence
from typing import NamedTuple

from torch_ext.call.arguments import show
from torch_ext.call.spec import MAX_RANK, Padding, Spec


class Level(NamedTuple):
    """One image of a deformable attention, and how many points each query and head takes in it."""

    sizes: tuple[int, ...]
    points: int


class Window(NamedTuple):
    """The options of a correlation: a radius per spatial axis, and a linear Spec in pixels."""

    radius: tuple[int, ...]
    spec: Spec

    @property
    def shape(self) -> tuple[int, ...]:
        return tuple(2 * each + 1 for each in self.radius)


def level_spec(rank: int, source: str = "pixel") -> Spec:
    """How a deformable attention samples each level."""
    padding: tuple[Padding, ...] = ("constant",)
    return Spec("linear", padding * rank, False, source, "xy", 0.0, (0,) * rank, False)


def levels_of(sizes: Sequence[int], points: Sequence[int]) -> tuple[Level, ...]:
    """From the flat list of lengths that the ops take."""
    rank = len(sizes) // max(len(points), 1)
    if not 1 <= rank <= MAX_RANK or rank * len(points) != len(sizes):
        raise ValueError(
            f"sizes must hold 1 to 3 lengths for each of {len(points)} levels, got {show(sizes)}"
        )
    return tuple(Level(tuple(sizes[rank * i : rank * (i + 1)]), n) for i, n in enumerate(points))
