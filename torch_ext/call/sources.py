"""The sources of coordinates, one row each. Each backend has a file of a row's name."""

from collections.abc import Callable, Sequence
from typing import NamedTuple


class Source(NamedTuple):
    """The tensor from which a call takes its coordinates. Kernels call it `grid`, whatever it is.

    It holds either one vector per point, or one small matrix that places all the points.
    """

    name: str  # of the user's argument
    any_points: bool = False  # or else the points have as many axes as the image
    components_first: bool = False  # whether users pass `(N, D, *points)`, like an image
    matrix_shape: Callable[[int], tuple[int, int]] | None = None  # for D spatial axes
    ties_up: bool = False  # whether "nearest" takes `floor(x + 0.5)`, and not the even pixel

    @property
    def per_point(self) -> bool:
        return self.matrix_shape is None

    def shape(self, rank: int, points: Sequence[int]) -> tuple[int, ...]:
        """What a kernel takes, without the batch axis."""
        return self.matrix_shape(rank) if self.matrix_shape else (*points, rank)


# Saved programs hold these keys, in the text of a Spec.
SOURCES = {
    "normalized": Source("grid", any_points=True),  # -1..1 spans the image
    "pixel": Source("grid", any_points=True),  # integers are pixel centres
    "flow": Source("flow", components_first=True),  # pixels, added to each point's own index
    "affine": Source("theta", matrix_shape=lambda rank: (rank, rank + 1)),  # as in F.affine_grid
    # From a point's index to a pixel. A homography's last row divides the others.
    "matrix": Source("matrix", matrix_shape=lambda rank: (rank, rank + 1), ties_up=True),
    "homography": Source("matrix", matrix_shape=lambda rank: (rank + 1, rank + 1), ties_up=True),
}
