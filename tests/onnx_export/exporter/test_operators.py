"""Operators that torch's exporter lacks are right at sizes and values that no export saw."""

import copy

import pytest
import torch
from torch import nn
from torch.utils._pytree import tree_leaves, tree_map

import onnx_export
import torch_ext
from tests.support import quick
from tests.support.exports import export, refusal
from tests.support.runtimes import onnxruntime_runner, operators

NAN, INF = float("nan"), float("inf")
AXES = {0: "batch", 2: "height", 3: "width"}


@pytest.fixture(autouse=True)
def seed():
    torch.manual_seed(0)


@pytest.fixture
def path(tmp_path):
    return tmp_path / "m.onnx"


def assert_right(path, report, model, *args, rtol=1e-6, atol=0.0):
    """Holds the file against the model in float64, and its types against the model's own."""
    names = [views.name for views in report.values.values() if views.role == "input"]
    feed = {name: x.numpy() for name, x in zip(names, tree_leaves(args), strict=True)}
    results = [torch.as_tensor(each) for each in onnxruntime_runner(path)(feed)]
    exact = copy.deepcopy(model).double() if isinstance(model, nn.Module) else model
    doubles = tree_map(lambda x: x.double() if x.is_floating_point() else x, args)
    with torch.no_grad():
        assert [x.dtype for x in results] == [x.dtype for x in tree_leaves(model(*args))]
        expected = [x.to(y.dtype) for x, y in zip(tree_leaves(exact(*doubles)), results)]  # noqa: B905
    torch.testing.assert_close(results, expected, rtol=rtol, atol=atol, equal_nan=True)


def test_assertions_leave_no_nodes(path):
    def asserting(x):
        torch._check_tensor_all(x < 100)
        torch._check((x > -100)._is_any_true().item())
        torch._assert_async(x.isfinite().all())
        torch.linalg.inv(x[:, :1, None].exp())  # which checks that it could
        return -x

    export(asserting, (torch.randn(2, 3),), path, ({0: "n"},))
    assert operators(path) == {"Neg": 1}


def test_arithmetic_with_a_dynamic_size(path):
    def arithmetic(x, i):
        n, small = x.shape[0], i.abs() % 4
        return (
            *(i % n, i.int() % n, i % (n / 2), x % n, x % (n / 2), torch.remainder(n, small + 1)),
            *(i // n, i // (n / 2), x // n, i.fmod(n), i.clamp(0, n - 1), i % 3, x**2),
            *(small**n, n**small, x**n, x.abs() ** (n / 2)),
            *(i & n, i | n, i ^ n, i << n, i >> n, n << small, n >> small),
            *(torch.cat([x, -x]).chunk(2), torch.cat([i, -i, i[:1]]).split(n + 1)),
        )

    def inputs(n):
        return torch.randint(-40, 40, (n, 5)) / 8, torch.randint(-40, 40, (n, 5))

    report = export(arithmetic, inputs(4), path, ({0: "n"}, {0: "n"}))
    for n in (1, 7):
        assert_right(path, report, arithmetic, *inputs(n))


def test_attention_with_a_learned_mask(path):
    class Attending(nn.Linear):
        def forward(self, x):
            heads = x.unflatten(2, (2, 4)).transpose(1, 2)
            mask = super().forward(heads)
            result = nn.functional.scaled_dot_product_attention(heads, heads, heads, mask)
            return result.transpose(1, 2).reshape(x.shape)

    model = Attending(4, 5)
    report = export(model, (torch.randn(2, 5, 8),), path)
    assert_right(path, report, model, torch.randn(2, 5, 8), atol=1e-6)


def with_ties_and_nan(*shape):
    x = torch.randint(-3, 4, shape) + torch.arange(shape[1])[:, None] // 8.0
    x[0, shape[1] // 2 :: 3], x[1, ::5], x[1, 2::7] = NAN, -INF, INF
    return x


def test_scans_of_a_fixed_length(path):
    def scans(x, i):
        return (
            *(x.cummax(1), x.cummin(-2), x.cummax(2), x[2, 0, 0].cummin(0), i.cummin(0)),
            *((i > 0).cummax(1), x.cumprod(1), (i % 3).int().cumprod(-1)),
        )

    def inputs(n):
        return with_ties_and_nan(n, 9, 1), torch.randint(-(2**62), 2**62, (3, 4))

    report = export(scans, (torch.randn(3, 9, 1), inputs(3)[1]), path)
    assert_right(path, report, scans, *inputs(3))


@quick.only_if(lambda scan: scan is torch.cummax)
@pytest.mark.parametrize("scan", [torch.cummax, torch.cummin, torch.cumprod])
def test_scans_of_a_dynamic_length(path, scan):
    def scanning(x):
        return scan(x, 1)

    report = export(scanning, (torch.randn(3, 5, 2),), path, ({0: "batch", 1: "length"},))
    for length in (1, 2, 33):
        assert_right(path, report, scanning, with_ties_and_nan(4, length, 2))
    assert_right(path, report, scanning, 1 + torch.randn(1, 70_000, 2) / 1000)


def homographies(n):
    """In the pixels of a large photograph. The first is a quarter turn, so it needs pivoting."""
    scales = torch.tensor([[0.2, 0.2, 2000], [0.2, 0.2, 2000], [1e-5, 1e-5, 0]])
    matrices = torch.eye(3) + scales * torch.randn(n, 3, 3)
    matrices[0] = torch.tensor([[0, -1, 3999], [1, 0, 0], [0, 0, 1]])
    return matrices


@quick.only_if(lambda target: target == "onnxruntime")
@pytest.mark.parametrize("target", ["onnxruntime", "openvino"])
def test_resampling_by_an_inverse(path, target):
    def moving(x, m):
        return torch_ext.resample(x, torch.linalg.inv(m), (6, 7))

    def inputs(n, *sizes):
        spread = torch.tensor([[0.1], [0.1], [0.01]])
        return torch.rand(n, 2, *sizes), torch.eye(3) + spread * torch.randn(n, 3, 3)

    report = export(moving, inputs(2, 8, 9), path, (AXES, {0: "batch"}), target=target)
    assert_right(path, report, moving, *inputs(3, 5, 11), atol=1e-5)


def test_small_matrices_are_right_to_the_last_digit(path):
    def algebra(homography, square):
        return (
            homography.inverse(),
            torch.linalg.solve(square, square[0, :, :2] + 1),
            torch.linalg.det(square[:, :2, :2].double()),
        )

    report = export(algebra, (homographies(2), torch.randn(2, 4, 4)), path)
    square = torch.randn(2, 4, 4)
    square[0, :2, 0] = 0  # its corner is singular
    assert_right(path, report, algebra, homographies(2), square, rtol=2e-7, atol=1e-12)


@pytest.mark.slow
@pytest.mark.parametrize("size", [1, 2, 3, 4])
def test_every_call_on_small_matrices(path, size):
    def algebra(m, b):
        return (
            *(torch.linalg.inv_ex(m), torch.det(m), torch.linalg.slogdet(m), m[0, 0].inverse()),
            *(torch.linalg.solve(m, b[..., 0]), torch.linalg.solve_ex(m[0], b.mT, left=False)),
            torch.linalg.inv_ex(m * (torch.arange(size) < size - 1)).info,
        )

    def inputs(n):
        return torch.randn(n, 2, size, size), torch.randn(n, 2, size, 5)

    example = tuple(each.double() for each in inputs(6))
    report = export(algebra, example, path, ({0: "n"}, {0: "n"}))
    assert_right(path, report, algebra, *(x.double() for x in inputs(7)), rtol=1e-10)


def test_a_larger_matrix_is_refused_with_its_line(tmp_path):
    def inverting(m):
        return torch.linalg.inv(m)

    (error,) = refusal(inverting, (torch.eye(5),), tmp_path)
    assert error.kind == "translation-failed" and "up to 4x4" in error.message
    assert "float32[5, 5]" in error.message and "torch.linalg.inv(m)" in error.details["line"]


class Deforming(nn.Module):
    def __init__(self):
        super().__init__()
        layer = pytest.importorskip("torchvision.ops").DeformConv2d
        self.plain = layer(4, 2, 3, padding=1, bias=False)
        self.grouped = layer(4, 6, (1, 3), stride=(2, 1), padding=(0, 2), dilation=(1, 2), groups=2)

    def forward(self, x, offset):
        offset, rows = 3 * offset, offset[:, :, ::2]
        return self.plain(x, offset), self.grouped(x, 3 * rows[:, :12], rows[:, 12:].sigmoid())


@quick.only_if(lambda options, dtype, **_: dtype == torch.float32 and "opset" not in options)
@pytest.mark.parametrize(
    ("options", "dtype", "is_native"),
    [
        ({}, torch.float32, True),
        ({}, torch.float64, True),
        ({"opset": 21}, torch.float32, True),
        ({"opset": 16}, torch.float32, False),
        ({"opset": 18}, torch.float64, False),
        ({"target": "portable"}, torch.float32, False),
        ({"target": "openvino", "opset": 19}, torch.float32, False),
        ({"target": "tensorrt", "opset": 19}, torch.float32, False),
    ],
)
def test_torchvisions_deformable_convolution(path, options, dtype, is_native):
    def inputs(n, *sizes):
        return torch.randn(n, 4, *sizes, dtype=dtype), torch.randn(n, 18, *sizes, dtype=dtype)

    model = Deforming().to(dtype)
    report = onnx_export.export(model, inputs(2, 8, 9), path, dynamic_shapes=(AXES,) * 2, **options)
    assert operators(path)["DeformConv"] == 2 * is_native
    for sizes in ((1, 5, 4), (3, 11, 14)):
        assert_right(path, report, model, *inputs(*sizes), atol=2e-5)


def boxes(count, height, width):
    """Some leave the image, and some are smaller than a pixel, empty or upside down."""
    extent = torch.tensor([width, height])
    corner = (3 * torch.rand(count, 2) - 0.5) * extent
    size = torch.rand(count, 2) ** 3 * 2 * extent
    size[1::7], size[2::7] = 0, -size[2::7]
    return torch.cat([corner, corner + size], 1)


class Pooling(nn.Module):
    def __init__(self):
        super().__init__()
        layer = pytest.importorskip("torchvision.ops").RoIAlign
        self.layers = nn.ModuleList(
            layer((2, 3), 0.5, ratio, aligned) for ratio in (2, -1) for aligned in (False, True)
        )

    def forward(self, x, boxes):
        return [layer(x, boxes) for layer in self.layers]


@quick.only_if(lambda target: target == "onnxruntime")
@pytest.mark.parametrize("target", ["onnxruntime", "portable", "openvino", "tensorrt"])
def test_torchvisions_roi_align(path, target):
    def inputs(count, n, *sizes):
        rows = torch.cat([torch.arange(count)[:, None] % n, boxes(count, *sizes)], 1)
        return torch.randn(n, 2, *sizes), rows

    model, axes = Pooling(), (AXES, {0: "boxes"})
    report = onnx_export.export(model, inputs(6, 3, 8, 9), path, dynamic_shapes=axes, target=target)
    assert not [each for each in report.findings if each.severity != "note"]
    for sizes in ((0, 2, 4, 4), (1, 1, 1, 3), (200, 4, 13, 6)):
        assert_right(path, report, model, *inputs(*sizes), atol=2e-5)


def test_torchvisions_roi_align_with_a_list_of_boxes(path):
    def inputs(counts, *sizes):
        return torch.randn(2, 2, *sizes), [boxes(count, *sizes) for count in counts]

    model, axes = Pooling(), ({2: "height", 3: "width"}, [{0: "first"}, {0: "second"}])
    report = onnx_export.export(model, inputs((3, 4), 8, 9), path, dynamic_shapes=axes)
    assert_right(path, report, model, *inputs((30, 1), 5, 12), atol=2e-5)
