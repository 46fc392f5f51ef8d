"""Steps in pixels, against arithmetic: float16 has 11 bits, and bfloat16 has 8."""

import numpy as np
import onnx
import pytest

from onnx_export import check, coordinate_nodes
from tests.support.onnx_models import function, kinds, model

HALF, BRAIN = "Cast<to = 10>", "Cast<to = 16>"


def sampling(body, sizes="720, 1280", constants="", functions=""):
    """`body` makes `grid` from `at`, which is an input of the grid's shape."""
    text = f"""g (float[1, 1, {sizes}] x, float[1, 3, 4, 2] at) => (float[1, 1, 3, 4] y)
        <float one = {{1}} {constants}> {{ {body}  [sample] y = GridSample(x, grid) }}{functions}"""
    return model(text)


def through(cast, source="at", result="grid"):
    return f"narrow = {cast}({source})  {result} = Cast<to = 1>(narrow)"


def quantized(source, result):
    return f"""narrow = QuantizeLinear({source}, scale, zero)
        {result} = DequantizeLinear(narrow, scale, zero)"""


def warping(body, constants=""):
    """One row of W pixels. `body` makes `pixels` from `ramp` and the predicted `flow`."""
    return model(f"""g (float[1, 1, 1, W] x) => (float[1, 1, 1, W] y)
        <float[1, 1, 1, 1] w = {{0.5}}, float zero_f = {{0}}, float one = {{1}}, float two = {{2}},
         int64[4] column = {{1, 1, -1, 1}}, int64 last = {{3}} {constants}> {{
        [soften] soft = Relu(x)  [predict] flow = Conv(soft, w)
        [shape] s = Shape(flow)  [pick] n = Gather(s, last)  [length] width = Cast<to = 1>(n)
        [count] ramp = Range(zero_f, width, one)
        {body}
        [halve] half = Div(width, two)  [scale] unit = Div(pixels, half)  [shift] u = Sub(unit, one)
        [turn] across = Reshape(u, column)  [level] down = Sub(across, across)
        [join] grid = Concat<axis = 3>(across, down)
        [sample] z = GridSample(x, grid)  [after] y = Neg(z) }}""")


def step_of(onnx_model, **options):
    report = check(onnx_model, **options)
    assert report.ok, report
    found = [each for each in report.findings if each.kind == "coarse-coordinates"]
    assert all(each.severity == "warning" and "pixels" in each.message for each in found)
    return found[0].details["step"] if found else None


@pytest.mark.parametrize(
    ("cast", "sizes", "step"),
    [
        (HALF, "720, 1280", 640 / 2**11),
        (HALF, "2160, 64", 1080 / 2**11),
        (HALF, "H, W", 640 / 2**11),
        (HALF, "64, 64", None),
        (BRAIN, "64, 64", 32 / 2**8),
        ("Cast<to = 11>", "H, W", None),
    ],
)
def test_a_normalized_grid(cast, sizes, step):
    assert step_of(sampling(through(cast), sizes)) == step


def test_dims_say_how_large_a_dynamic_image_gets():
    dynamic = sampling(through(HALF), "H, W")
    assert step_of(dynamic, dims={"H": [20, 48], "W": [64, 30]}) is None
    assert step_of(dynamic, dims={"H": [8, 9], "W": [64, 4096]}) == 1


def test_a_quantized_grid():
    constants = ", float scale = {0.0078125}, int8 zero = {0}"
    assert step_of(sampling(quantized("at", "grid"), constants=constants)) == 5


def test_within_a_function_a_branch_and_a_loop():
    narrow = through(HALF, "p", "q")
    call = sampling("grid = local.F(at)", functions=function(f"F (p) => (q) {{ {narrow} }}"))
    branch = sampling(f"""c = Greater(one, one)  p = Neg(at)
        grid = If(c) <then_branch = t () => (float[1, 3, 4, 2] r) {{ r = Neg(p) }},
            else_branch = e () => (float[1, 3, 4, 2] q) {{ {narrow} }}>""")
    loop = sampling(
        f"""grid = Loop(n, , at) <body = b (int64 i, bool c, float[1, 3, 4, 2] p)
            => (bool d, float[1, 3, 4, 2] q) {{ d = Identity(c)  {narrow} }}>""",
        constants=", int64 n = {2}",
    )
    assert [step_of(each) for each in (call, branch, loop)] == [640 / 2**11] * 3


@pytest.mark.parametrize(
    ("body", "step"),
    [
        (f"sum = Add(ramp, flow)  {through(HALF, 'sum', 'pixels')}", 1),
        (f"{through(HALF, 'flow', 'moves')}  pixels = Add(ramp, moves)", None),
        (f"{through(HALF, 'ramp', 'start')}  pixels = Add(start, flow)", None),  # exact up to 2048
        (f"{through(BRAIN, 'ramp', 'start')}  pixels = Add(start, flow)", 8),
    ],
    ids=["the sum", "the flow", "whole numbers", "whole numbers in bfloat16"],
)
def test_positions_need_more_bits_than_a_flow(body, step):
    assert step_of(warping(body)) == (step and pytest.approx(step))


@pytest.mark.parametrize(("scale", "step"), [(0.02, None), (0.75, 0.75)])
def test_a_quantized_flow_matters_by_its_scale(scale, step):
    body = f"{quantized('flow', 'moves')}  pixels = Add(ramp, moves)"
    constants = f", float scale = {{{scale}}}, int8 zero = {{0}}"
    assert step_of(warping(body, constants)) == (step and pytest.approx(step))


def test_a_sampler_written_by_hand():
    text = f"""g (float[1, 1, 3000] x, float[1, 1, 5] at) => (float[1, 1, 5] y)
        <float low = {{0}}, float high = {{2999}}> {{
        {through(HALF, "at", "p")}  inside = Clip(p, low, high)  whole = Floor(inside)
        index = Cast<to = 7>(whole)  y = GatherElements<axis = 2>(x, index) }}"""
    assert step_of(model(text)) == 2


def test_a_mismatch_points_to_the_coordinates_even_where_the_step_is_small():
    report = check(
        sampling(through(HALF), "200, 200"), reference=sampling("grid = Identity(at)", "200, 200")
    )
    assert kinds(report) == ["reference-mismatch", "coarse-coordinates"]
    assert "coarse coordinates" in report.errors[0].fix


def test_the_list_ends_at_the_sampler_and_before_the_prediction():
    listed = coordinate_nodes(warping("[move] pixels = Add(ramp, flow)"))
    assert " ".join(listed) == "pick length count move halve scale shift turn level join sample"
    assert coordinate_nodes(model("g (float[2] x) => (float[2] y) { y = Neg(x) }")) == []


def test_a_matrix_that_moves_points_is_listed_but_not_the_layer_that_predicts_it():
    moving = sampling(
        """[predict] flat = MatMul(features, weight)  [fold] theta = Reshape(flat, square)
        [move] grid = MatMul(at, theta)""",
        constants=", int64[2] square = {2, 2}, float[1, 3] features = {1, 2, 3}",
    )
    weight = onnx.numpy_helper.from_array(np.ones((3, 4), np.float32), "weight")
    moving.graph.initializer.append(weight)
    assert coordinate_nodes(moving) == ["fold", "move", "sample"]


def test_a_function_is_listed_by_its_call_and_an_unnamed_node_is_refused():
    flip = function("F (p) => (q) { q = Neg(p) }")
    assert coordinate_nodes(sampling('["a/b"] grid = local.F(at)', functions=flip)) == [
        "a/b",
        "sample",
    ]
    with pytest.raises(ValueError, match=r"without a name.*Neg#0"):
        coordinate_nodes(sampling("grid = Neg(at)"))
