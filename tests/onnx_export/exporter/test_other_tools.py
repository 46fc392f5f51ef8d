"""A default export through other tools for ONNX files, as docs/reference/onnx-domain.md says."""

from types import SimpleNamespace

import numpy as np
import onnx
import onnx.version_converter
import onnx_ir as ir
import onnxruntime
import onnxscript.optimizer
import onnxslim
import pytest
import torch
from onnxruntime.quantization.shape_inference import quant_pre_process
from onnxruntime.transformers.float16 import convert_float_to_float16
from torch.nn import functional

import onnx_export
import torch_ext
from tests.onnx_export.exporter.test_functions import executed
from tests.onnx_export.exporter.test_parity import export
from tests.support import export_matrix as matrix
from tests.support.runtimes import onnxruntime_runner

OPS = {"Pull", "Push", "Weigh", "Attend", "Correlate", "Prefilter"}
WIDTH = 3000  # float16 has only every other pixel past 2048

both_ways = pytest.mark.parametrize("library", [False, True])
pytestmark = pytest.mark.filterwarnings("ignore")


def every_op(image, flow, grid):
    value, locations = image.flatten(2).mT[:, :, None], grid[:, :, None, None]
    few, line = image[..., :5], flow[:, :1, 0]
    return (
        functional.grid_sample(image, grid, padding_mode="border", align_corners=False),
        torch_ext.warp(image, flow),
        torch_ext.warp(image[:, :, 0], line, "bspline", "constant", fill=(0.5, -1)),
        torch_ext.warp(image > 0, flow, "label"),
        torch_ext.warp(image[:, :, 0], line.double()),
        torch_ext.resample(image, grid[:, :, :3, 0], (2, 4), supersample=2),
        torch_ext.splat(few, grid, (4, 5)),
        torch_ext.grid_sample(image, grid, weights=few[:, 0]),
        torch_ext.deformable_attention(value, [(2, WIDTH)], locations, locations[..., 0]),
        torch_ext.correlate(few, image, grid * 4, (1, 0)),
        torch_ext.spline_coefficients(image),
    )


@pytest.fixture(scope="module")
def exported(tmp_path_factory):
    """The file, inputs that float16 holds exactly, and the results in float64."""
    torch.manual_seed(0)
    shapes = (2, 2, 2, WIDTH), (2, 2, 2, WIDTH), (2, 2, 5, 2)
    args = tuple(torch.randint(-64, 65, shape) / 64 for shape in shapes)
    names, path = ["image", "flow", "grid"], tmp_path_factory.mktemp("tools") / "m.onnx"
    export(every_op, args, path, ({0: "batch"},) * 3, input_names=names, validate=False)
    feed = {name: x.numpy() for name, x in zip(names, args, strict=True)}
    return SimpleNamespace(path=path, feed=feed, expected=every_op(*(x.double() for x in args)))


def assert_right(results, exported, rtol=0.0):
    # float32 places a normalized coordinate within 2⁻²³ of the width, on a slope of up to 2.
    for actual, expected in zip(results, exported.expected, strict=True):
        np.testing.assert_allclose(actual, expected, rtol, atol=2 * 2 * WIDTH * 2**-23)


def fused(model, exported, folder):
    """The ops of ours that run as kernels of the library, which must give the right results."""
    if isinstance(model, onnx.ModelProto):
        onnx.save(model, model := folder / "changed.onnx")
    for library in (False, True):
        assert_right(onnxruntime_runner(model, library=library)(exported.feed), exported)
    return OPS & {op.partition("_")[0] for op in executed(model, exported.feed, folder)}


def saved_by_onnxruntime(source, path, *, library):
    options = onnxruntime.SessionOptions()
    options.log_severity_level, options.optimized_model_filepath = 4, str(path)
    if library:
        options.register_custom_ops_library(onnx_export.get_library_path())
    onnxruntime.InferenceSession(source, options)
    return path


@both_ways
@pytest.mark.parametrize("keep_io_types", [False, True])
def test_after_the_float16_converter_only_results_are_rounded(exported, keep_io_types, library):
    half = convert_float_to_float16(onnx.load(exported.path), keep_io_types=keep_io_types)
    dtype = np.float32 if keep_io_types else np.float16
    feed = {name: x.astype(dtype) for name, x in exported.feed.items()}
    results = onnxruntime_runner(half, library=library)(feed)
    assert {each.dtype.type for each in results} == {dtype, np.bool_}
    assert_right(results, exported, rtol=2**-11)


@pytest.mark.slow
@pytest.mark.parametrize("rank", [1, 2, 3])
def test_the_float16_converter_on_every_pair_of_options(tmp_path, rank):
    cases = [*matrix.pairwise_cases(), *matrix.pairwise_cases(matrix.further_cases)]
    cases = [
        case._replace(dtype="float32" if case.dtype in matrix.FLOATS else case.dtype)
        for case in cases
        if case.rank == rank and case.dtype not in ("int32", "int64")  # the test's own casts
    ]
    matrix.export_cases(cases, path := tmp_path / "m.onnx")
    half = convert_float_to_float16(onnx.load(path), keep_io_types=True)
    inputs = matrix.make_inputs(rank, matrix.SIZES[1])
    feed = {name: x.numpy() for name, x in inputs.items()}
    for library in (False, True):
        results = (onnxruntime_runner(each, library=library)(feed) for each in (half, path))
        for case, actual, expected in zip(cases, *results, strict=True):
            tolerance = matrix.TOLERANCES["float16"] * (case.dtype == "float32")
            np.testing.assert_allclose(actual, expected, tolerance, tolerance, err_msg=str(case))


def test_onnxslim_keeps_the_functions(exported, tmp_path):
    assert fused(onnxslim.slim(onnx.load(exported.path)), exported, tmp_path) == OPS


@pytest.mark.parametrize("inline", [True, False])
def test_onnxscripts_optimizer_keeps_them_if_told_to(exported, tmp_path, inline):
    optimized = onnxscript.optimizer.optimize(ir.load(exported.path), inline=inline)
    assert fused(ir.to_proto(optimized), exported, tmp_path) == (set() if inline else OPS)


@pytest.mark.parametrize("skip", [False, True])
def test_the_quantizers_preparation_keeps_them_if_told_to(exported, tmp_path, skip):
    path = tmp_path / "prepared.onnx"
    quant_pre_process(exported.path, path, skip_optimization=skip)
    assert fused(path, exported, tmp_path) == (OPS if skip else set())


def test_the_version_converter_needs_them_inlined(exported, tmp_path):
    converted = onnx.version_converter.convert_version(onnx.load(exported.path), 19)
    assert [error.kind for error in onnx_export.check(converted).errors] == ["runtime-refused"]
    converted = onnx.version_converter.convert_version(onnx_export.lower(exported.path), 19)
    assert fused(converted, exported, tmp_path) == set()


@both_ways
def test_an_optimized_model_keeps_them_if_saved_with_the_library(exported, tmp_path, library):
    path = saved_by_onnxruntime(exported.path, tmp_path / "optimized.onnx", library=library)
    assert fused(path, exported, tmp_path) == (OPS if library else set())


def test_an_ort_file_must_be_saved_without_the_library(exported, tmp_path):
    path = saved_by_onnxruntime(exported.path, tmp_path / "m.ort", library=False)
    assert fused(path, exported, tmp_path) == set()
    saved_by_onnxruntime(exported.path, path, library=True)
    with pytest.raises(Exception, match="is not a registered function/op"):
        onnxruntime_runner(path, library=True)


def test_a_model_that_is_saved_with_the_library_must_import_onnxs_own_opset(tmp_path):
    def saved(imports):
        model = onnx.parser.parse_model(f"""<ir_version: 10, opset_import: [{imports}]>
            scale (float[2] x) => (float[2] y) {{
                y = ai.onnx.ml.Scaler<offset = [1.0], scale = [3.0]>(x) }}""")
        return saved_by_onnxruntime(model.SerializeToString(), tmp_path / "m.onnx", library=True)

    with pytest.raises(Exception, match="1000"):
        onnxruntime_runner(saved('"ai.onnx.ml": 3'))
    run = onnxruntime_runner(saved('"ai.onnx.ml": 3, "": 18'))
    assert run({"x": np.float32([2, 5])})[0].tolist() == [3, 12]
