"""The operator library's GridSample, against ONNX's cases, onnxruntime's kernel and torch."""

import itertools
import math
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import onnx
import pytest
import torch
from onnx import helper, numpy_helper
from onnx.backend.test.case.node import gridsample
from onnx.reference import ReferenceEvaluator

from tests.csrc.sessions import model_of, run_node, session_of
from tests.support import oracle
from tests.support.cases import FLOATS, assert_as_accurate

MODES = {"linear": "bilinear", "nearest": "nearest", "cubic": "bicubic"}  # from and before opset 20
INTEGERS = [getattr(torch, f"{sign}int{bits}") for sign in ("", "u") for bits in (8, 16, 32, 64)]
HOSTILE = [math.nan, math.inf, -math.inf, 1e30, -1e30, 3e38, -3e38, 2.0**31, -(2.0**31), 2.0**63]

each_mode = pytest.mark.parametrize("mode", MODES)
each_padding = pytest.mark.parametrize("padding", oracle.TORCH_PADDINGS)
each_alignment = pytest.mark.parametrize("align", [0, 1])


def node_of(mode="linear", padding="zeros", align=0, output="result"):
    options = {"mode": mode, "padding_mode": padding, "align_corners": align}
    return helper.make_node("GridSample", ["x", "grid"], [output], **options)


def tensors_of(sizes, points, channels=3, batch=2):
    generator = torch.Generator().manual_seed(0)
    image = torch.randn(batch, channels, *sizes, generator=generator)
    return image, torch.randn(batch, *points, len(sizes), generator=generator)


def exact(image, grid, mode, padding, align, dtype=torch.float64):
    options = (MODES[mode], padding, bool(align), "normalized", "xy", 0.0)
    return oracle.grid_sample(image.to(dtype), grid.to(dtype), *options)


def test_onnxs_own_cases(monkeypatch):
    cases = []
    monkeypatch.setattr(gridsample, "expect", lambda node, **case: cases.append((node, case)))
    for name in vars(gridsample.GridSample):
        if name.startswith("export"):
            getattr(gridsample.GridSample, name)()
    assert len(cases) >= 18
    for node, case in cases:
        node.output[0] = "result"
        result = run_node(node, list(map(torch.from_numpy, case["inputs"])))
        # Their expected values are printed to four decimals.
        np.testing.assert_allclose(result, case["outputs"][0], atol=1e-4, err_msg=case["name"])


@each_mode
@each_padding
@each_alignment
@pytest.mark.parametrize(("opset", "rank"), [(16, 2), (19, 2), (20, 2), (20, 3), (22, 2)])
def test_it_agrees_with_onnxruntimes_own_kernel(opset, rank, mode, padding, align):
    if rank == 3 and mode == "cubic":  # which onnxruntime lacks
        rank = 2
    tensors = tensors_of((5, 9, 14)[-rank:], (3, 8, 21)[-rank:])
    node = node_of(MODES[mode] if opset < 20 else mode, padding, align)
    ours, theirs = (run_node(node, tensors, opset=opset, library=on) for on in (True, False))
    peer = exact(*tensors, mode, padding, align, torch.float32)
    assert_as_accurate(ours, theirs.double(), peer)


@each_padding
@each_alignment
@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
@pytest.mark.parametrize("rank", [2, 3])
def test_nearest_ties_fall_as_in_onnxruntime(rank, dtype, padding, align):
    """Every half pixel, far to both sides, and the numbers next to each."""
    for width in (4, 5, 7, 1280):
        ties = torch.arange(-3 * width, 4 * width, dtype=torch.float64) + 0.5
        x = ((ties + (not align) / 2) * 2 / (width - align) - 1).to(dtype)
        x = torch.cat([x, x.nextafter(x + 1), x.nextafter(x - 1)])
        grid = torch.stack([x, *[x.flip(0)] * (rank - 1)], -1).view(1, *[1] * (rank - 1), -1, rank)
        image = torch.arange(2 ** (rank - 1) * width, dtype=dtype) + 1
        tensors = image.view(1, 1, *[2] * (rank - 1), width), grid
        node = node_of("nearest", padding, align)
        ours, theirs = (run_node(node, tensors, opset=20, library=on) for on in (True, False))
        assert torch.equal(ours, theirs)


@each_padding
@each_alignment
@pytest.mark.parametrize("rank", [1, 4])
def test_nearest_ties_of_other_ranks_fall_as_in_onnxs_reference(rank, padding, align):
    size = 4 + align
    image = torch.arange(size**rank).view(1, 1, *[size] * rank) + 2**60
    grid = torch.randint(-14, 15, (1, *[1] * (rank - 1), 90, rank), generator=torch.manual_seed(0))
    node, feeds = node_of("nearest", padding, align), {"x": image, "grid": grid / 4}
    (expected,) = ReferenceEvaluator(node).run(None, {k: v.numpy() for k, v in feeds.items()})
    assert torch.equal(run_node(node, list(feeds.values())), torch.from_numpy(expected))


@each_mode
@each_padding
@pytest.mark.parametrize("rank", [1, 2, 3, 4, 5])
def test_every_rank_and_float_type_agrees_with_torch(rank, mode, padding):
    image, grid = tensors_of((2, 1, 3, 5, 6)[-rank:], (1, 2, 2, 3, 7)[-rank:])
    for number, types in enumerate([*zip(FLOATS, FLOATS, strict=True), FLOATS[::2], FLOATS[::-3]]):
        align = (number + rank) % 2
        # Coarse coordinates would land on ties, which torch breaks otherwise.
        if mode == "nearest" and types[1].itemsize == 2 and padding == "reflection":
            grid = grid.clamp(-0.99, 0.99)
        tensors = image.to(types[0]), grid.to(types[1])
        ours = run_node(node_of(mode, padding, align), tensors)
        expected, peer = (exact(*tensors, mode, padding, align, each) for each in FLOATS[:1:-1])
        assert_as_accurate(ours, expected, peer, types == (torch.float64,) * 2, str(types))


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
def test_every_half_precision_number_converts_as_in_torch_past_three_axes(dtype):
    values = torch.arange(-(2**15), 2**15).to(torch.int16).view(dtype)
    pairs = torch.stack([values, values.roll(-1)], -1)
    grid = torch.zeros(1, 1, 1, 1, 3, 4)
    grid[..., 0] = torch.tensor([-0.5, 0, 0.5])
    ours = run_node(node_of(align=1), [pairs.view(1, -1, 1, 1, 1, 2), grid]).view(-1, 3)
    t = torch.tensor([0.25, 0.5, 0.75], dtype=torch.float64)
    expected = (pairs[:, :1].double() * (1 - t) + pairs[:, 1:].double() * t).to(dtype)
    torch.testing.assert_close(ours, expected, rtol=0, atol=0, equal_nan=True)


@each_mode
@pytest.mark.parametrize("dtype", [torch.bool, *INTEGERS], ids=str)
def test_integers_are_truncated_and_saturate(dtype, mode):
    """Coordinates are eighths of a pixel, so torch's sums in float64 are exact."""
    low, high = (0, 1) if dtype == torch.bool else (torch.iinfo(dtype).min, torch.iinfo(dtype).max)
    torch.manual_seed(0)
    image = torch.tensor([max(low, -(2**15)), min(high, 2**16 - 1)])[torch.randint(2, (2, 3, 4, 4))]
    grid = torch.randint(-20, 21, (2, 9, 9, 2)) / 16
    expected = exact(image, grid, mode, "zeros", 0)
    expected = expected != 0 if dtype == torch.bool else expected.trunc().clamp(low, float(high))
    ours = run_node(node_of(mode), [image.to(dtype), grid], threads=2)
    assert torch.equal(ours.double(), expected.double())


@each_mode
def test_a_flat_integer_image_stays_flat(mode):
    image, (_, grid) = (
        torch.full((2, 1, 5, 7), 201, dtype=torch.uint8),
        tensors_of((5, 7), (40, 50)),
    )
    assert (run_node(node_of(mode, "border"), [image, grid.double() * 1.1]) == 201).all()


def test_many_short_axes_take_no_longer_than_the_image_is_large():
    image, grid = torch.full((1, 1, *[1] * 25), 3.0), torch.full((1, *[1] * 25, 25), 0.3)
    assert run_node(node_of("cubic", "border"), [image, grid]).item() == pytest.approx(3)


@each_mode
@each_padding
@each_alignment
@pytest.mark.parametrize("sizes", [(1,), (7,), (1, 6), (5, 6), (3, 1, 4), (2, 3, 1, 2)], ids=str)
def test_hostile_coordinates_give_a_pixel_or_zero_and_harm_no_other(sizes, mode, padding, align):
    rank = len(sizes)
    image, clean = tensors_of(sizes, (*[1] * (rank - 1), 2 * rank * len(HOSTILE)), batch=1)
    grid = clean.clone()
    points = grid.view(-1, 2, rank)[:, 0]
    for point, (axis, value) in zip(points, itertools.product(range(rank), HOSTILE), strict=True):
        point[axis] = value
    node = node_of(mode, padding, align)
    ours, before = (run_node(node, [image, each]).view(3, -1, 2) for each in (grid, clean))
    torch.testing.assert_close(ours[..., 1], before[..., 1])
    assert ours.isfinite().all()
    assert (ours[:, points.isnan().any(1), 0] == 0).all()
    if padding == "border" or (padding == "zeros" and 1 not in sizes):
        expected = exact(image, grid.nan_to_num(0).clamp(-9, 9), mode, padding, align).view(
            3, -1, 2
        )
        known = ~points.isnan().any(1)
        torch.testing.assert_close(ours[:, known], expected[:, known].float())
    assert run_node(node, [(image * 50).to(torch.int8), grid]).shape[-1] == grid.shape[-2]


@pytest.mark.parametrize(
    ("image", "grid"),
    [
        ((2, 3, 4, 5), (2, 6, 7, 3)),
        ((2, 3, 4, 5), (1, 6, 7, 2)),
        ((1, 3, 4, 5), (2, 6, 7, 2)),
        ((2, 3, 4, 5), (2, 6, 2)),
        ((2, 3), (2, 0)),
        ((), ()),
        ((2, 3, 0, 5), (2, 6, 7, 2)),
    ],
)
def test_bad_shapes_are_an_error_that_shows_them(image, grid):
    with pytest.raises(Exception, match="INVALID_ARGUMENT") as raised:
        run_node(node_of(padding="border"), [torch.zeros(image), torch.zeros(grid)])
    assert str(image) in str(raised.value)


@pytest.mark.parametrize(
    ("opset", "options"),
    [(16, {}), (20, {"mode": "bilinear"}), (20, {"mode": ""}), (20, {"padding": "circular"})],
)
def test_bad_attributes_are_an_error_on_loading(opset, options):
    feeds = {"x": np.zeros(1, "f"), "grid": np.zeros(1, "f")}
    with pytest.raises(Exception, match="mode must be one of"):
        session_of(model_of([node_of(**options, output="y")], feeds, opset=opset))


@pytest.mark.parametrize(
    ("image", "grid"),
    [((0, 3, 4, 5), (0, 6, 7, 2)), ((2, 0, 4, 5), (2, 6, 7, 2)), ((2, 3, 0, 5), (2, 6, 7, 2))],
)
def test_empty_tensors(image, grid):
    result = run_node(node_of(), [torch.ones(image), torch.zeros(grid)])
    assert torch.equal(result, torch.zeros(*image[:2], 6, 7))


def test_strings_load_and_are_an_error_when_run():
    feeds = {"x": np.full((1, 1, 1, 1), "1", object), "grid": np.zeros((1, 1, 1, 2), "f")}
    session = session_of(model_of([node_of("nearest", output="y")], feeds))
    with pytest.raises(Exception, match="tensors must hold bools, or integers or floats"):
        session.run(None, feeds)


def test_the_node_keeps_onnxs_schema():
    """Other providers' kernels match a node by the names in that schema."""
    image, grid = (each.numpy() for each in tensors_of((4, 5), (6, 7)))
    plain = helper.make_node("GridSample", ["x", "grid"], ["y"])
    session = session_of(model_of([plain], {"x": image, "grid": grid}, shapes=True))
    assert session.get_outputs()[0].shape == [2, 3, 6, 7]
    with pytest.raises(Exception, match="Type Error"):
        session_of(model_of([plain], {"x": image, "grid": grid.astype(int)}))
    unknown = helper.make_node("GridSample", ["x", "grid"], ["y"], colour=1)
    with pytest.raises(Exception, match="Unrecognized attribute"):
        session_of(model_of([unknown], {"x": image, "grid": grid}))


@pytest.mark.parametrize("place", ["subgraph", "function", "constants", "between transposes"])
def test_a_node_anywhere_in_a_model(place):
    # onnxruntime has no 1-D kernel, so only ours can give a result. But it folds constants itself.
    image, grid = tensors_of((4, 5), (6, 7)) if place == "constants" else tensors_of((5,), (6,))
    feeds, functions = {"x": image.numpy(), "grid": grid.numpy()}, []
    if place == "subgraph":
        result = helper.make_tensor_value_info("result", onnx.TensorProto.FLOAT, None)
        branch = helper.make_graph([node_of()], "branch", [], [result])
        nodes = [helper.make_node("If", ["flag"], ["y"], then_branch=branch, else_branch=branch)]
        feeds["flag"] = np.array(True)
    elif place == "function":
        opsets = [helper.make_opsetid("", 22)]
        functions = [helper.make_function("my", "F", list(feeds), ["result"], [node_of()], opsets)]
        nodes = [helper.make_node("F", list(feeds), ["y"], domain="my")]
    elif place == "constants":
        values = {name: numpy_helper.from_array(feeds.pop(name)) for name in list(feeds)}
        nodes = [helper.make_node("Constant", [], [k], value=v) for k, v in values.items()]
        nodes.append(node_of(output="y"))
    else:
        feeds["last"] = feeds.pop("x").transpose(0, 2, 1).copy()
        nodes = [helper.make_node("Transpose", ["last"], ["x"], perm=[0, 2, 1]), node_of()]
        nodes.append(helper.make_node("Transpose", ["result"], ["y"], perm=[0, 2, 1]))
    (ours,) = session_of(model_of(nodes, feeds, functions=functions, shapes=True)).run(None, feeds)
    expected = exact(image, grid, "linear", "zeros", 0).float()
    expected = expected.mT if place == "between transposes" else expected
    torch.testing.assert_close(torch.from_numpy(ours), expected)


def test_threads_share_a_session_and_change_no_bit():
    shapes = [((70, 90), (80, 100), 1, 1), ((9, 10, 11), (20, 20, 10), 16, 1), ((20, 30), (50, 60))]
    tensors = [tensors_of(*each) for each in shapes]
    feeds = [{"x": image.numpy(), "grid": grid.numpy()} for image, grid in tensors]
    model = model_of([node_of(output="y")], feeds[0])
    alone, shared = session_of(model), session_of(model, threads=3)
    expected = [alone.run(None, each)[0] for each in feeds]
    with ThreadPoolExecutor(4) as pool:
        results = pool.map(lambda each: shared.run(None, each)[0], feeds * 12)
        assert all(map(np.array_equal, results, expected * 12))
    for (image, grid), result in zip(tensors, expected, strict=True):
        peers = (exact(image, grid, "linear", "zeros", 0, each) for each in FLOATS[:1:-1])
        assert_as_accurate(torch.from_numpy(result), *peers)
