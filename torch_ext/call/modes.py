"""The interpolation modes, one row each. Every backend and every export reads this table.

It imports only the standard library, so that the C++ build can read it too.
"""

from typing import NamedTuple


class Mode(NamedTuple):
    """How a pixel coordinate becomes taps along one axis.

    Taps are counted from the coordinate's cell: its floor or, for a mode of one tap, the nearest
    whole number. `taps` maps each one's offset to its weight, which is a polynomial, lowest power
    first, in the coordinate's distance from the cell.
    """

    names: tuple[str, ...]  # what users may write; layers save the first
    taps: dict[int, tuple[float, ...]]
    folds_taps: bool  # whether border and reflection fold each tap, or else the coordinate
    votes: bool = False  # whether the result is the label with the most weight, and not a sum

    @property
    def degree(self) -> int:
        return max(map(len, self.taps.values())) - 1

    @property
    def rounds(self) -> bool:
        """Whether a sample is a copy of the nearest pixel."""
        return len(self.taps) == 1


A = -0.75  # Keys' cubic convolution, as torch has it

# Saved programs hold these keys, in the text of a Spec.
MODES = {
    "linear": Mode(("bilinear", "linear", "trilinear"), {0: (1, -1), 1: (0, 1)}, folds_taps=False),
    "nearest": Mode(("nearest",), {0: (1,)}, folds_taps=False),
    "cubic": Mode(
        ("bicubic", "cubic", "tricubic"),
        {
            -1: (0, A, -2 * A, A),
            0: (1, 0, -(A + 3), A + 2),
            1: (0, -A, 2 * A + 3, -(A + 2)),
            2: (0, 0, A, -A),
        },
        folds_taps=True,
    ),
    "bspline": Mode(
        ("bspline",),
        {
            -1: (1 / 6, -1 / 2, 1 / 2, -1 / 6),
            0: (2 / 3, 0, -1, 1 / 2),
            1: (1 / 6, 1 / 2, 1 / 2, -1 / 2),
            2: (0, 0, 0, 1 / 6),
        },
        folds_taps=True,
    ),
    "label": Mode(("label",), {0: (1, -1), 1: (0, 1)}, folds_taps=False, votes=True),
}
MODE_BY_NAME = {name: key for key, mode in MODES.items() for name in mode.names}
