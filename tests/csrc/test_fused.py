"""The operator library's Pull, Push and Prefilter. Their bodies here sample nothing."""

import math

import numpy as np
import pytest
import torch
from onnx import helper, numpy_helper

from tests.csrc.sessions import model_of, run_node, session_of
from tests.support.cases import CASES, assert_as_accurate
from tests.support.drawn import (
    assert_agrees,
    assert_pull_agrees,
    draw_prefilter,
    draw_problem,
    draw_pull,
)
from tests.support.plans import on
from torch_ext.call.modes import MODE_BY_NAME
from torch_ext.call.sources import SOURCES
from torch_ext.call.spec import Spec
from torch_ext.kernels.reference.prefilter import prefilter
from torch_ext.operations.pull_push_slope import pull, push

PLAIN = Spec("linear", ("constant",), False, "pixel", "xy", 0.0, (0,), False)
PIXELS, POINTS = torch.tensor([[[1.0, 2, 4]]]), torch.tensor([[[0.5], [1.5]]])
MATRIX = {"source": "matrix", "grid": torch.ones(1, 1, 2), "size": [2]}


def node_of(name, spec, inputs, output="result", **changes):
    attributes = {
        "mode": spec.mode,
        "padding": ",".join(spec.padding),
        "align_corners": int(spec.align_corners),
        "source": spec.source,
        "order": spec.order,
        "derivative": spec.derivative,
        "components_first": 0,
    }
    if name.startswith("Pull"):
        fill = np.array(spec.fill, np.uint64 if 2**63 <= max(spec.fills) <= 2**64 else None)
        attributes["fill"] = numpy_helper.from_array(fill)
        attributes["supersample"] = spec.supersample or None
    elif name.startswith("Prefilter"):
        attributes = {key: attributes[key] for key in ("padding", "align_corners")}
    else:
        attributes["sum_batch"] = 0
    return helper.make_node(name, inputs, [output], domain="gridwarp", **attributes | changes)


def function_for(node, body="Identity", **attributes):
    nodes = [helper.make_node(body, ["a"], ["result"], **attributes)]
    inputs, names = "abcd"[: len(node.input)], [each.name for each in node.attribute]
    opsets = [helper.make_opsetid("", 22)]
    return helper.make_function("gridwarp", node.op_type, inputs, ["result"], nodes, opsets, names)


def call(op, spec, data, grid=None, size=None, *, threads=1, **changes):
    tensors = [data] + [grid] * (grid is not None) + ([] if size is None else [torch.tensor(size)])
    node = node_of(f"{op}_0", spec, ["data", "grid", "size"][: len(tensors)], **changes)
    return run_node(node, tensors, functions=[function_for(node)], threads=threads)


@pytest.mark.parametrize(
    "case", [case for case in CASES if case.function == "warp" or len(case.points) < 4], ids=str
)
def test_table(case):
    data, grid = case.tensors()
    source = {"warp": "flow", "affine_sample": "affine"}.get(case.function, case.coords)
    order = "xy" if source == "affine" else case.order
    padding = [each.replace("zeros", "constant") for each in case.paddings]
    padding = (padding[::-1] if order == "xy" else padding) * (len(case.sizes) // len(padding))
    align, orders = case.align_corners or source == "flow", (0,) * len(padding)
    spec = Spec(MODE_BY_NAME[case.mode], padding, align, source, order, case.fill, orders, False)
    if case.function == "splat":
        ours = call("Push", spec, data, grid, case.sizes)
    else:
        size = case.points if source == "affine" else None
        ours = call("Pull", spec, data, grid, size, components_first=int(source == "flow"))
    exact, peer = (case.expected(data.to(t), grid.to(t)) for t in (torch.float64, torch.float32))
    assert_as_accurate(ours, exact, peer, case.dtypes == (torch.float64, torch.float64))


@pytest.mark.parametrize("seed", range(40))
def test_a_drawn_problem_agrees_with_the_reference(seed):
    """These have derivatives, NaN fills, hostile coordinates, and enough points for threads."""
    lot, spec, image, samples, grid = draw_problem(seed)
    points, options = samples.shape[2:], {"threads": lot.choice((1, 2))}
    size = points if spec.source == "affine" else None
    ours = call("Pull", spec, image, grid, size, **options)
    assert_agrees(ours, on("reference", pull, image, grid, points, spec), (image, grid))
    options["sum_batch"] = int(len(image) == 1)
    ours = call("Push", spec, samples, grid, image.shape[2:], **options)
    assert_agrees(ours, on("reference", push, samples, grid, image.shape, spec), (image, grid))


@pytest.mark.parametrize("seed", range(30))
def test_a_drawn_pull_of_integers_labels_or_subsamples(seed):
    lot, spec, image, grid, points = draw_pull(seed)
    size = None if SOURCES[spec.source].per_point else points
    ours = call("Pull", spec, image, grid, size, threads=lot.choice((1, 2)))
    assert_pull_agrees(ours, spec, image, grid, points)


@pytest.mark.parametrize("seed", range(10))
def test_a_drawn_prefilter(seed):
    lot, spec, image = draw_prefilter(seed)
    ours = call("Prefilter", spec, image, threads=lot.choice((1, 2)))
    assert_agrees(ours, *prefilter(spec, image), (image,))


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
def test_halves_are_prefiltered_in_float32_and_rounded_once(dtype):
    _, spec, image = draw_prefilter(0)
    ours = call("Prefilter", spec, image.to(dtype), threads=2)
    assert torch.equal(ours, call("Prefilter", spec, image.to(dtype).float()).to(dtype))


@pytest.mark.parametrize(
    ("dtype", "fill"),
    [
        (torch.bool, 1),
        (torch.int8, -128),
        (torch.uint16, 65535),
        (torch.int64, 2**63 - 1),
        (torch.int64, -(2**63) + 1),
        (torch.uint64, 2**64 - 2),
        (torch.float64, math.pi * 1e300),
    ],
)
def test_a_fill_is_exact(dtype, fill):
    spec, grid = PLAIN._replace(mode="nearest", fill=fill), torch.tensor([[[-4.0], [1]]])
    assert call("Pull", spec, torch.zeros(1, 1, 3, dtype=dtype), grid).tolist() == [[[fill, 0]]]


@pytest.mark.parametrize(
    ("dtype", "values", "sums"),
    [
        (torch.bool, [True, True, True, False], [True, False, False]),
        (torch.uint8, [200, 100, 5, 7], [44, 0, 7]),
        (torch.int64, [2**62, 1, 5, -7], [2**62 + 1, 0, -7]),
    ],
)
def test_integers_are_scattered_exactly(dtype, values, sums):
    values, spec = torch.tensor([[values]], dtype=dtype), PLAIN._replace(mode="nearest")
    grid = torch.tensor([[0.2, -0.3, 9, 2], [math.nan, 7, -1, 1]])[..., None]
    second = [0, values[0, 0, 3].item(), 0]
    assert call("Push", spec, values, grid, [3]).tolist() == [[sums], [second]]
    total = torch.tensor([[sums]], dtype=dtype) + torch.tensor(second, dtype=dtype)
    assert torch.equal(call("Push", spec, values, grid, [3], sum_batch=1), total)


@pytest.mark.parametrize("dtype", [torch.float32, torch.int32])
def test_no_points(dtype):
    spec, grid = PLAIN._replace(mode="nearest"), torch.zeros(2, 0, 1)
    assert call("Pull", spec, PIXELS.to(dtype), grid).shape == (2, 1, 0)
    pushed = call("Push", spec, torch.zeros(2, 1, 0, dtype=dtype), grid, [3])
    assert torch.equal(pushed, torch.zeros(2, 1, 3, dtype=dtype))


def test_a_scatter_has_the_same_bits_on_any_number_of_threads():
    torch.manual_seed(0)
    spec = PLAIN._replace(padding=("border",) * 2, derivative=(0, 0))
    feeds = {"data": torch.randn(1, 1, 30000), "grid": torch.rand(1, 30000, 2) * 30}
    feeds = {name: each.numpy() for name, each in feeds.items()} | {"size": np.array([30, 30])}
    node = node_of("Push_0", spec, list(feeds), "y")
    session = session_of(model_of([node], feeds, functions=[function_for(node)]))
    first, *others = (session.run(None, feeds)[0] for _ in range(6))  # its task count changes
    assert all(np.array_equal(first, other) for other in others)


@pytest.mark.parametrize(
    ("name", "options", "fused"),
    [
        ("Pull_0", {}, True),
        ("Pull_127", {}, True),
        ("Pull_0", {"library": False}, False),
        ("Pull_0", {"version": 2}, False),
        ("Pull_128", {}, False),
    ],
)
def test_the_body_runs_unless_the_library_knows_the_name_and_version(name, options, fused):
    node = node_of(name, PLAIN, ["data", "grid"])
    result = run_node(node, [PIXELS, POINTS], functions=[function_for(node, "Neg")], **options)
    assert result.flatten().tolist() == ([1.5, 3] if fused else [-1, -2, -4])


@pytest.mark.parametrize(
    ("library", "expected"), [(True, [1.5, 3, 1, 4]), (False, [-1, -2, -4, 1, 2, 4])]
)
def test_two_functions_in_one_model(library, expected):
    feeds = {"data": PIXELS.numpy(), "grid": POINTS.numpy()}
    first = node_of("Pull_0", PLAIN, list(feeds), "a")
    second = node_of("Pull_1", PLAIN._replace(mode="nearest"), list(feeds), "b")
    nodes = [first, second, helper.make_node("Concat", ["a", "b"], ["y"], axis=2)]
    model = model_of(nodes, feeds, functions=[function_for(first, "Neg"), function_for(second)])
    assert session_of(model, library=library).run(None, feeds)[0].ravel().tolist() == expected


@pytest.mark.parametrize(
    ("op", "changes", "message"),
    [
        ("Pull", {"mode": "sinc"}, "mode must be one of"),
        ("Pull", {"mode": None}, "mode must be given, as a string"),
        ("Pull", {"padding": "constant,"}, "padding must be one of"),
        ("Pull", {"padding": "border,border"}, "an entry per spatial axis"),
        ("Pull", {"source": "spiral"}, "source must be one of"),
        ("Pull", {"order": "yx"}, "order must be one of"),
        ("Pull", {"align_corners": 1.0}, "align_corners must be given, as an int"),
        ("Pull", {"components_first": 2}, "components_first must be one of 0, 1"),
        ("Pull", {"derivative": [-(2**40)]}, "derivative must be 0 or more"),
        ("Pull", {"fill": 1.0}, "fill must be given, as a tensor"),
        ("Pull", {"fill": numpy_helper.from_array(np.zeros(0))}, "fill must be a scalar"),
        ("Pull", {"fill": numpy_helper.from_array(np.array(1e300))}, "fill must be a value"),
        ("Pull", {"grid": None}, "input 1 is missing"),
        ("Pull", {"grid": torch.zeros(2)}, "3 to 5 axes"),
        ("Pull", {"grid": torch.zeros(1, 2, 2)}, r"grid must be \(1, 2, 1\)"),
        ("Pull", {"grid": POINTS.long()}, "grid must have a float type"),
        ("Pull", {"data": PIXELS.int()}, "floats, or integers of 8 or 16 bits"),
        ("Pull", {"data": PIXELS.byte(), "derivative": [1]}, "must be 0 for integers"),
        ("Pull", {"mode": "label"}, "must hold integers or bools"),
        ("Pull", {"fill": numpy_helper.from_array(np.zeros(2))}, "each of 1 channels, got 2"),
        ("Pull", {"supersample": [2]}, "needs the source 'matrix' or 'homography'"),
        ("Pull", MATRIX | {"supersample": [0]}, "a count of 1 or more"),
        ("Pull", MATRIX | {"supersample": [2, 2]}, "per spatial axis"),
        ("Pull", MATRIX | {"supersample": [2**32 + 1]}, "at most 16384"),
        ("Pull", MATRIX | {"source": "homography"}, r"grid must be \(1, 2, 2\)"),
        ("Prefilter", {}, "must have 1 input"),
        ("Prefilter", {"grid": None, "data": PIXELS.short()}, "float32 or float64"),
        ("Prefilter", {"grid": None, "data": PIXELS[None]}, "an entry per spatial axis"),
        ("Push", {"size": [3], "data": PIXELS.byte()}, "only a 'nearest' Push takes integers"),
        ("Pull", {"size": [9]}, r"grid must be \(1, 9, 1\)"),
        ("Push", {}, "input 2 is missing"),
        ("Push", {"size": [3]}, r"grid must be \(1, 3, 1\)"),
        ("Push", {"size": [3], "data": PIXELS.int(), "mode": "nearest"}, "grid must be"),
        ("Push", {"size": [3, 3]}, "size must hold 1 int64"),
        ("Push", {"size": [3.0]}, "size must hold 1 int64"),
        ("Push", {"size": [-3]}, "size must not be negative"),
        ("Push", {"size": [0], "data": torch.ones(1, 1, 2)}, "no empty spatial axis"),
        ("Push", {"size": [2**62]}, "(?i)overflow|allocat"),
    ],
)
def test_a_bad_call_is_an_error(op, changes, message):
    with pytest.raises(Exception, match=message):
        call(op, PLAIN, **{"data": PIXELS, "grid": POINTS} | changes)


def test_a_body_of_another_type_is_an_error():
    feeds = {"data": PIXELS.numpy(), "grid": POINTS.numpy()}
    node = node_of("Pull_0", PLAIN, list(feeds), "y")
    to_bytes = function_for(node, "Cast", to=helper.np_dtype_to_tensor_dtype(np.dtype("uint8")))
    with pytest.raises(Exception, match="the output must have the type of input 0"):
        session_of(model_of([node], feeds, functions=[to_bytes])).run(None, feeds)
