"""`lower` on ONNX models from any source."""

import warnings
from itertools import product

import numpy as np
import onnx
import pytest
import torch
from torch.nn import functional

import onnx_export
import torch_ext
from onnx_export.rewrite.targets import TARGETS, newest_opset
from tests.support.runtimes import onnxruntime_runner, openvino_runner, operators

TORCH_MODES = {"linear": "bilinear", "nearest": "nearest", "cubic": "bicubic"}
PADDINGS = ("zeros", "border", "reflection")


def parse(text, opset=20, domains=""):
    return onnx.parser.parse_model(f'<ir_version: 10, opset_import: ["": {opset}{domains}]>{text}')


def samplers(rank, options, opset=20, dtype="float"):
    """A model with one GridSample for each (mode, padding, align_corners)."""
    image, points = (",".join(f"{letter}{axis}" for axis in range(rank)) for letter in "sp")
    outputs = ", ".join(f"{dtype}[n,c,{points}] y{index}" for index in range(len(options)))
    nodes = "\n".join(
        f'y{index} = GridSample<mode="{TORCH_MODES[mode] if opset < 20 else mode}", '
        f'padding_mode="{padding}", align_corners={aligned}>(x, grid)'
        for index, (mode, padding, aligned) in enumerate(options)
    )
    inputs = f"{dtype}[n,c,{image}] x, {dtype}[n,{points},{rank}] grid"
    return parse(f"samplers ({inputs}) => ({outputs}) {{ {nodes} }}", opset)


def feed_for(rank, dtype=np.float32):
    random = np.random.default_rng(rank)
    return {
        "x": random.normal(size=(2, 3, *(4, 5, 7)[:rank])).astype(dtype),
        "grid": random.uniform(-2.5, 2.5, (2, *(6, 3, 5)[:rank], rank)).astype(dtype),
    }


def assert_samples_right(results, feed, options):
    image, grid = (torch.from_numpy(x).double() for x in feed.values())
    for result, (mode, padding, aligned) in zip(results, options, strict=True):
        in_torch = image.dim() == 4 or (image.dim() == 5 and mode != "cubic")
        sample = functional.grid_sample if in_torch else torch_ext.grid_sample
        expected = sample(image, grid, TORCH_MODES[mode], padding, bool(aligned))
        np.testing.assert_allclose(result, expected, atol=3e-5, err_msg=f"{mode} {padding}")


@pytest.fixture(scope="module")
def onnx_cases():
    # Importing these two alone spares building every other operator's cases.
    from onnx.backend.test.case import node

    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        from onnx.backend.test.case.node import affinegrid, gridsample  # noqa: F401
    names = ("test_gridsample", "test_affine_grid")
    return [c for c in node._NodeTestCases if c.name.startswith(names) and "expanded" not in c.name]


@pytest.mark.parametrize("opset", [None, 16])
def test_onnxs_own_cases_pass_without_gridsample(onnx_cases, opset):
    assert sum("gridsample" in case.name for case in onnx_cases) >= 18
    for case in onnx_cases:
        lowered = onnx_export.lower(case.model, target="portable", opset=opset)
        onnx.checker.check_model(lowered, full_check=True)
        assert not {"GridSample", "AffineGrid"} & set(operators(lowered))
        ((inputs, (expected,)),) = case.data_sets
        feed = {value.name: x for value, x in zip(case.model.graph.input, inputs, strict=True)}
        (actual,) = onnxruntime_runner(lowered)(feed)
        # Their expected values are written with four decimals.
        np.testing.assert_allclose(actual, expected, case.rtol, 1e-4, err_msg=case.name)


@pytest.mark.parametrize(
    ("target", "rank", "left"),
    [
        ("onnxruntime", 1, 0),
        ("onnxruntime", 2, 9),
        ("onnxruntime", 3, 6),
        ("openvino", 1, 0),
        ("openvino", 2, 9),
        ("openvino", 3, 0),
        ("tensorrt", 2, 0),
    ],
)
def test_only_what_the_target_lacks_is_lowered(target, rank, left):
    options = [(*pair, i % 2) for i, pair in enumerate(product(TORCH_MODES, PADDINGS))]
    model = samplers(rank, options)
    before = model.SerializeToString()
    lowered = onnx_export.lower(model, target=target)
    assert model.SerializeToString() == before
    assert operators(lowered)["GridSample"] == left
    runner = openvino_runner if target == "openvino" else onnxruntime_runner
    assert_samples_right(runner(lowered)(feed_for(rank)), feed_for(rank), options)


@pytest.mark.parametrize("target", ["onnxruntime", "openvino"])
def test_each_native_row_of_the_table_runs(target):
    runner = openvino_runner if target == "openvino" else onnxruntime_runner
    for row in TARGETS[target].natives:
        options = list(product(row.modes, PADDINGS, (0, 1)))
        dtype, name = (
            (np.float64, "double") if row.dtype == torch.float64 else (np.float32, "float")
        )
        for opset in {row.opsets[0], 20, 22, newest_opset()}:
            feed = feed_for(row.rank, dtype)
            assert_samples_right(
                runner(samplers(row.rank, options, opset, name))(feed), feed, options
            )


@pytest.mark.parametrize(
    ("runner", "rank", "mode", "opset", "dtype"),
    [
        (onnxruntime_runner, 1, "linear", 20, "float"),
        (onnxruntime_runner, 3, "cubic", 20, "float"),
        (onnxruntime_runner, 2, "linear", 18, "double"),
        (openvino_runner, 1, "linear", 20, "float"),
        (openvino_runner, 3, "linear", 20, "float"),
    ],
)
def test_what_the_table_leaves_out_does_fail(runner, rank, mode, opset, dtype):
    with pytest.raises(Exception, match=r"(?i)grid_?sample"):
        runner(samplers(rank, [(mode, "zeros", 0)], opset, dtype))(feed_for(rank))


@pytest.mark.parametrize(("old", "new"), [(20, 16), (16, 20), (22, 19), (16, "newest")])
@pytest.mark.parametrize("rank", [2, 3])
def test_opset_changes_with_the_names_of_the_modes(old, new, rank):
    new = newest_opset() if new == "newest" else new
    options = [("linear", "border", 1), ("nearest", "zeros", 0)]
    lowered = onnx_export.lower(samplers(rank, options, old), opset=new)
    assert [(each.domain, each.version) for each in lowered.opset_import] == [("", new)]
    assert operators(lowered)["GridSample"] == (2 if rank == 2 or new >= 20 else 0)
    onnx.checker.check_model(lowered, full_check=True)
    assert_samples_right(onnxruntime_runner(lowered)(feed_for(rank)), feed_for(rank), options)


def test_an_opset_that_onnxruntime_does_not_load_yet_comes_down():
    options = [("cubic", "reflection", 1)]
    lowered = onnx_export.lower(samplers(2, options, onnx.defs.onnx_opset_version()))
    assert_samples_right(onnxruntime_runner(lowered)(feed_for(2)), feed_for(2), options)


def test_nearest_ties_under_reflection_keep_onnxs_side():
    model = samplers(2, [("nearest", "reflection", 0), ("nearest", "reflection", 1)])
    steps = np.arange(-40, 41, dtype=np.float32) / 8
    feed = {
        "x": np.arange(20, dtype=np.float32).reshape(1, 1, 5, 4),
        "grid": np.stack(np.meshgrid(steps, steps), -1)[None],
    }
    lowered = onnx_export.lower(model, target="portable")
    np.testing.assert_array_equal(
        onnxruntime_runner(lowered)(feed), onnxruntime_runner(model)(feed)
    )


NESTED = """
nested (float[n,c,s] x, float[n,p,1] grid, bool flag, int64 count)
    => (float[n,c,p] y, float[k,n,c,p] z) {
    y = If(flag) <
        then_branch = a () => (t) { t = GridSample<mode="cubic">(x, grid) },
        else_branch = b () => (e) { e = local.sample<how="nearest">(x, grid) }>
    z = Loop(count, "") <body = c (int64 i, bool go) => (bool on, float[n,c,p] each) {
        on = Identity(go)
        each = local.sample<how="linear">(x, grid) }>
}
<domain: "local", opset_import: ["": 20]>
sample <how> (image, points) => (out) { out = GridSample<mode: string = @how>(image, points) }
"""


@pytest.mark.parametrize(("flag", "mode"), [(True, "cubic"), (False, "nearest")])
def test_subgraphs_and_functions(flag, mode):
    lowered = onnx_export.lower(parse(NESTED, domains=', "local": 1'))
    onnx.checker.check_model(lowered, full_check=True)
    assert "GridSample" not in operators(lowered)
    feed = feed_for(1)
    y, z = onnxruntime_runner(lowered)({**feed, "flag": np.array(flag), "count": np.array(2)})
    assert_samples_right([y, z[1]], feed, [(mode, "zeros", 0), ("linear", "zeros", 0)])


def test_stale_sizes_are_not_trusted_and_the_old_contrib_op_is_known():
    model = parse(
        """old (float[n,c,h,w] x, float[n,p,q,2] grid) => (float[n,c,p,q] y) <float[1,1,9,9] same> {
            same = Neg(x)
            back = Neg(same)
            y = com.microsoft.GridSample<mode="bilinear">(back, grid) }""",
        opset=13,
        domains=', "com.microsoft": 1',
    )
    lowered = onnx_export.lower(model, target="portable")
    assert "GridSample" not in operators(lowered)
    del lowered.graph.value_info[:]  # or onnxruntime itself would trust them
    feed = feed_for(2)
    assert_samples_right(onnxruntime_runner(lowered)(feed), feed, [("linear", "zeros", 0)])


def test_types_without_a_kernel():
    model = parse("""types (int64[1,1,1,3] labels, float16[1,1,1,3] half, float[1,1,2,2] grid)
        => (int64[1,1,1,2] picked, float16[1,1,1,2] mixed) {
            picked = GridSample<mode="nearest">(labels, grid)
            mixed = GridSample<align_corners=1>(half, grid) }""")
    picked, mixed = onnxruntime_runner(onnx_export.lower(model))(
        {
            "labels": np.array([[[[2**60 + 1, 5, 7]]]]),
            "half": np.array([[[[10, 20, 30]]]], np.float16),
            "grid": np.array([[[[-0.5, 0], [1.5, 0]]]], np.float32),
        }
    )
    assert picked.ravel().tolist() == [2**60 + 1, 0]
    assert mixed.ravel().tolist() == [15, 15]


def test_other_operators_go_down_too():
    model = parse("""others (float[2,7] x, float[7] scale) => (float[2,1] mean, float[2,3] rest) {
        normal = LayerNormalization(x, scale)
        smooth = Gelu(normal)
        first, rest = Split<axis=1, num_outputs=2>(smooth)
        axes = Constant<value_ints=[1]>()
        whole = Cast<to=1, saturate=1>(first)
        mean = ReduceMean(whole, axes) }""")
    lowered = onnx_export.lower(model, opset=16)
    onnx.checker.check_model(lowered, full_check=True)
    assert [each.version for each in lowered.opset_import] == [16]
    x, scale = torch.linspace(-1, 2, 14).reshape(2, 7) ** 3, torch.linspace(1, 2, 7)
    mean, rest = onnxruntime_runner(lowered)({"x": x.numpy(), "scale": scale.numpy()})
    expected = functional.gelu(functional.layer_norm(x.double(), [7], scale.double()))
    np.testing.assert_allclose(mean, expected[:, :4].mean(1, keepdim=True), atol=1e-5)
    np.testing.assert_allclose(rest, expected[:, 4:], atol=1e-5)


@pytest.mark.parametrize(
    ("inputs", "node", "options", "words"),
    [
        ("int32[2] x", "BitwiseNot(x)", {"opset": 16}, "BitwiseNot at 'y'.*needs opset 18"),
        ("float[2] x, int64[2] p", 'Pad<mode="wrap">(x, p)', {"opset": 18}, "needs opset 19"),
        ("float[2] x, int64[1] a", "ReduceMax(x, a)", {"opset": 17}, "axes must be constant"),
        ("bool[2] x", "ReduceMax(x)", {"opset": 18}, "does not take bool"),
        ("float[] x, float[] g", "GridSample(x, g)", {"target": "portable"}, "known rank"),
        ("float[1,1,2] x, float[1,1,1] g", 'GridSample<mode="area">(x, g)', {}, "mode must be"),
        ("string[1,1,2] x, float[1,1,1] g", "GridSample(x, g)", {}, "real numbers"),
        ("float[1,1,2,2,2,2,2] x, float[] g", 'GridSample<mode="cubic">(x, g)', {}, "limit"),
        ("float[2] x", "Abs(x)", {"target": "coreml"}, "target must be one of"),
        ("float[2] x", "Abs(x)", {"opset": 15}, "opset must be an integer from 16"),
        ("float[2] x", "Abs(x)", {"opset": 25, "target": "tensorrt"}, "from 16 to 24"),
    ],
)
def test_refusals(inputs, node, options, words):
    with pytest.raises(ValueError, match=words):
        onnx_export.lower(parse(f"refused ({inputs}) => (y) {{ y = {node} }}"), **options)
