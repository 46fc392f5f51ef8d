import numpy as np
import onnx_ir as ir
import pytest

from onnx_export.rewrite.passes.lower_nodes import lower_nodes
from onnx_export.rewrite.targets import TARGETS
from tests.support.onnx_models import model
from tests.support.runtimes import onnxruntime_runner, operators


@pytest.mark.parametrize(("target", "left"), [("onnxruntime", 1), ("portable", 0)])
def test_only_nodes_that_the_target_lacks_are_replaced(target, left):
    text = """g (float[1, 1, 2, 2] x, float[1, 2, 3] theta) => (float[1, 1, 1, 3] y)
        <int64[4] size = {1, 1, 1, 3}, float[1, 1, 3, 2] grid> {
        grid = AffineGrid<align_corners = 1>(theta, size)
        y = GridSample<align_corners = 1>(x, grid) }"""
    lower_nodes(graph := ir.from_proto(model(text)), TARGETS[target], 20)
    proto = ir.to_proto(graph)
    assert operators(proto)["GridSample"] == operators(proto)["AffineGrid"] == left
    # Along the line halfway between the two rows.
    feed = {"x": np.float32([[[[0, 2], [10, 12]]]]), "theta": np.float32([[[1, 0, 0], [0, 0, 0]]])}
    assert onnxruntime_runner(proto)(feed)[0].ravel().tolist() == [5, 6, 7]
