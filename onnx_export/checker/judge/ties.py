"""Tells a swap of nearly equal scores, which any change in rounding can cause, from a fault."""

from itertools import combinations

import numpy as np

from onnx_export.checker.judge.numerics import difference
from onnx_export.model.arrays import Array
from onnx_export.model.program import Step
from onnx_export.report.tolerance import Tolerance

RANKING_OPS = ("TopK", "ArgMax", "ArgMin")


class Ranking:
    """Which places of one ranking are near ties. Arrays have the shape of the ranking's result."""

    def __init__(self, step: Step, scores: Array, result: Array) -> None:
        node = step.proto
        attributes = {attribute.name: attribute.i for attribute in node.attribute}
        is_topk = node.op_type == "TopK"
        axis = attributes.get("axis", -1 if is_topk else 0)
        places = result.shape[axis] if is_topk else 1
        ranked = np.sort(np.moveaxis(scores, axis, -1).astype(np.float64))
        if node.op_type != "ArgMin" and attributes.get("largest", 1):
            ranked = ranked[..., ::-1]
        rtol, atol = Tolerance().for_values(scores.dtype, ranked)
        edge = np.zeros((*ranked.shape[:-1], 1), bool)
        with np.errstate(invalid="ignore"):
            close = np.isclose(ranked[..., 1:], ranked[..., :-1], rtol, atol)
        with_next = np.concatenate([close, edge], -1)[..., :places]
        with_previous = np.concatenate([edge, close], -1)[..., :places]
        self.tied = np.moveaxis(with_next | with_previous, -1, axis)
        #: The places tied with a score below the cut, which may hold a row from outside the result.
        self._open = np.moveaxis(
            np.logical_and.accumulate(with_next[..., ::-1], -1)[..., ::-1], -1, axis
        )
        self._groups = np.moveaxis(np.cumsum(~with_previous).reshape(with_previous.shape), -1, axis)

    def explains(self, actual: Array, expected: Array, wrong: Array, tolerance: Tolerance) -> bool:
        """True if the two results differ only by rows that changed places within a tie."""
        shape = np.squeeze(self.tied).shape
        for axes in combinations(range(actual.ndim), len(shape)) if self.tied.any() else ():
            if tuple(actual.shape[axis] for axis in axes) == shape:
                front = range(len(axes))
                rows = [
                    np.moveaxis(x, axes, front).reshape(self.tied.size, -1)
                    for x in (actual, expected, wrong)
                ]
                if self._only_swaps(rows[0], rows[1], np.asarray(rows[2].any(axis=1)), tolerance):
                    return True
        return False

    def _only_swaps(
        self, actual: Array, expected: Array, wrong: Array, tolerance: Tolerance
    ) -> bool:
        if (wrong & ~self.tied.ravel()).any():
            return False
        groups = self._groups.ravel()
        unmatched: dict[int, list[int]] = {}
        rows = np.flatnonzero(wrong & ~self._open.ravel()).tolist()
        for row in rows:
            unmatched.setdefault(groups[row], []).append(row)
        for row in rows:
            others = unmatched[groups[row]]
            twins = (i for i in others if not difference(actual[row], expected[i], tolerance))
            twin = next(twins, None)
            if twin is None:
                return False
            others.remove(twin)
        return True
