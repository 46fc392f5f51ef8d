"""TensorRT cannot run here, so its target is held to onnx-tensorrt's operator table for 10.15."""

import onnx
import pytest
import torch
from onnx import TensorProto

import onnx_export
import torch_ext.nn
from tests.onnx_export.exporter.test_matrix import FURTHER, LOWERED, NATIVE
from tests.onnx_export.exporter.test_parity import AXES, export, hair
from tests.support import export_matrix as matrix
from tests.support.export_matrix import Case
from tests.support.onnx_models import kinds
from tests.support.runtimes import onnxruntime_runner

FLOATS = {TensorProto.FLOAT, TensorProto.FLOAT16, TensorProto.BFLOAT16}
NUMBERS = FLOATS | {TensorProto.INT32, TensorProto.INT64}
BOOL = {TensorProto.BOOL}
ROWS = {
    "And Not Or Xor": BOOL,
    "GridSample": FLOATS - {TensorProto.BFLOAT16},
    "Clip CumSum Floor Reciprocal Round": FLOATS,
    "Abs Add ArgMax Div Equal Greater IsNaN Max Min Mul Neg Pad Range ReduceSum": NUMBERS,
    "Less Mod ScatterElements Sub TopK": NUMBERS,
    "Concat Constant Expand Gather GatherElements Identity Reshape Shape Slice": NUMBERS | BOOL,
    "Split Squeeze Transpose Unsqueeze Where": NUMBERS | BOOL,
    "Cast": NUMBERS | BOOL | {TensorProto.UINT8},
}
TABLE = {op: types for ops, types in ROWS.items() for op in ops.split()}
LABELS = [
    Case("warp", 2, "label", "zeros", True, "pixel", "xy", "uint8", "data"),
    Case("grid_sample", 2, "label", "border", False, "normalized", "xy", "int64"),
    Case("affine_sample", 2, "label", "circular", False, "normalized", "xy", "bool"),
]


def unlisted(model):
    """The ops that meet a type that their row lacks, and the uint8 values inside the graph."""
    graph = onnx.shape_inference.infer_shapes(model).graph
    ends = [*graph.input, *graph.output]
    types = {x.name: x.type.tensor_type.elem_type for x in (*graph.value_info, *ends)}
    found = {x for x in types.keys() - {x.name for x in ends} if types[x] == TensorProto.UINT8}
    for node in graph.node:
        data = {"Constant": node.output, "Cast": [*node.input, *node.output]}
        for name in data.get(node.op_type, node.input[:1]):
            if types[name] not in TABLE.get(node.op_type, ()):
                found.add((node.op_type, TensorProto.DataType.Name(types[name])))
    return found


def assert_listed_and_right(cases, path):
    lacking = {"float64": "float32", "int8": "uint8", "int16": "uint8", "uint16": "uint8"}
    cases = [case._replace(dtype=lacking.get(case.dtype, case.dtype)) for case in cases]
    matrix.export_cases(cases, path, target="tensorrt")
    assert matrix.wrong_cases(cases, onnxruntime_runner(path)) == {}
    # The module casts its float inputs for each case, where a model would be given that type.
    model = onnx.load(path)
    made = {node.output[0]: node for node in model.graph.node}
    own = {name for name in made if "/" not in name and made[name].op_type == "Cast"}
    assert unlisted(model) - own == set()


def test_each_kind_of_call(tmp_path):
    assert_listed_and_right(NATIVE[3:4] + LOWERED[5:] + FURTHER[:6] + LABELS, tmp_path / "m.onnx")


@pytest.mark.slow
@pytest.mark.parametrize("among", [matrix.all_cases, matrix.further_cases])
@pytest.mark.parametrize("rank", [1, 2, 3])
def test_every_pair_of_options(tmp_path, rank, among):
    cases = [case for case in matrix.pairwise_cases(among) if case.rank == rank]
    assert_listed_and_right(cases, tmp_path / "m.onnx")


def test_a_jacobian_and_an_adaptive_pool(tmp_path):
    def volume(flow):
        return torch.nn.functional.adaptive_avg_pool1d(torch_ext.flow.jacobian_determinant(flow), 3)

    path = tmp_path / "m.onnx"
    assert export(volume, (torch.rand(2, 1, 7),), path, ({2: "width"},), target="tensorrt").ok
    assert unlisted(onnx.load(path)) == set()


def test_bytes_are_only_cast_at_the_ends(tmp_path):
    def steps(photo, flow):
        image = photo.permute(0, 3, 1, 2)[:, :2]
        halfway = torch_ext.warp(image, flow * 0 + (0.5 + hair()))  # ties, which validation replays
        moved = torch_ext.resample(halfway, flow[:, :, 0, :3], image.shape[2:], "label")
        return moved.permute(0, 2, 3, 1)

    torch.manual_seed(0)
    args = torch.randint(256, (2, 5, 6, 3), dtype=torch.uint8), torch.randn(2, 2, 5, 6)
    axes, path = ({0: "batch", 1: "height", 2: "width"}, AXES), tmp_path / "m.onnx"
    report = export(steps, args, path, axes, target="tensorrt")
    assert report.ok and "near-tie" in kinds(report) and not kinds(report, "warning")
    assert unlisted(onnx.load(path)) == set()


@pytest.mark.parametrize("mode", [pytest.param("bilinear", marks=pytest.mark.slow), "label"])
def test_lower_keeps_to_the_table_too(tmp_path, mode):
    image, flow = torch.randint(256, (2, 1, 5, 6), dtype=torch.uint8), torch.ones(2, 2, 5, 6)
    path, layer = tmp_path / "m.onnx", torch_ext.nn.Warp(mode, "circular")
    onnx_export.export(layer, (image, flow), path, dynamic_shapes=(AXES, AXES), validate=False)
    lowered = onnx_export.lower(path, target="tensorrt")
    assert unlisted(lowered) == set()
    (moved,) = onnxruntime_runner(lowered)({"input": image.numpy(), "flow": flow.numpy()})
    assert moved.tolist() == image.roll((-1, -1), (2, 3)).tolist()


def test_a_type_that_it_lacks_is_a_warning(tmp_path):
    args = torch.ones(1, 1, 4, dtype=torch.int16), torch.ones(1, 1, 4)
    report = export(torch_ext.warp, args, tmp_path / "m.onnx", target="tensorrt", validate=False)
    (warning,) = (each for each in report.findings if each.severity == "warning")
    assert "tensorrt has no int16 tensors" in warning.message
