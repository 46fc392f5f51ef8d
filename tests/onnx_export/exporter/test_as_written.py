"""Models export as people write them, and are right at sizes that validation never saw."""

import numpy as np
import pytest
import torch
from torch.export import Dim
from torch.nn import functional

import onnx_export
import torch_ext
from tests.onnx_export.exporter.test_parity import AXES
from tests.support import quick
from tests.support.exports import Calling, export, refusal
from tests.support.flow_models import Raft, Rife
from tests.support.onnx_models import kinds
from tests.support.runtimes import onnxruntime_runner


@pytest.fixture(autouse=True)
def seed():
    torch.manual_seed(0)


def assert_right_at(path, report, model, *args, atol=1e-4):
    names = [views.name for views in report.values.values() if views.role == "input"]
    results = onnxruntime_runner(path)({n: x.numpy() for n, x in zip(names, args, strict=True)})
    for actual, expected in zip(
        results, torch.utils._pytree.tree_leaves(model(*args)), strict=True
    ):
        torch.testing.assert_close(torch.as_tensor(actual), expected, rtol=1e-4, atol=atol)


def test_functions_of_a_size_stay_dynamic(tmp_path):
    def ramps(x):
        n = x.shape[0]
        windows = (
            torch.hann_window,
            torch.hamming_window,
            torch.blackman_window,
            torch.bartlett_window,
        )
        return (
            torch.linspace(-1, 1, n),
            torch.linspace(start=0.5, end=n - 0.5, steps=2 * n, dtype=torch.float64),
            torch.linspace(0, 3 * (n - 1), n, dtype=torch.int64),
            torch.linspace(x[0], 1 / n, 4),
            torch.logspace(0, 1, n, base=2),
            *(window(n, periodic) for window in windows for periodic in (True, False)),
            torch.fft.fftfreq(n, d=0.5),
            torch.fft.rfftfreq(n),
            torch.tril_indices(n, 3, -1),
            torch.triu_indices(n, n),
            torch.as_tensor([n, 2]),
            torch.tensor([[2 / n, 0], [1, n]]),
            torch.tensor(x.shape),
            x.new_tensor([n, 2]),
            functional.one_hot(x.argsort(), n),
            x.roll(n // 2),
        )

    report = export(ramps, (torch.rand(7),), tmp_path / "m.onnx", ({0: "n"},))
    assert report.ok and not kinds(report, "warning")
    for length in (1, 2, 33):
        assert_right_at(tmp_path / "m.onnx", report, ramps, torch.rand(length), atol=1e-6)


def test_pools_stay_dynamic(tmp_path):
    def pools(x):
        return (
            functional.avg_pool2d(x, x.shape[2:]),
            functional.max_pool2d(x, kernel_size=(x.size(2), x.size(3))),
            functional.adaptive_avg_pool2d(x, (3, 2)),
            functional.adaptive_avg_pool2d(x, (None, x.shape[3] // 2)),
            functional.avg_pool2d(x, 2),
        )

    report = export(pools, (torch.rand(2, 2, 12, 8),), tmp_path / "m.onnx", (AXES,))
    assert_right_at(tmp_path / "m.onnx", report, pools, torch.rand(3, 2, 29, 41))


def test_ramps_of_integers_are_torchs(tmp_path):
    def ramps(x):
        n = x.shape[0]
        return (
            torch.linspace(0.9, 10.9, n, dtype=torch.int64),
            torch.linspace(255.5, 0.5, n, dtype=torch.uint8),
            torch.linspace(-50.9, 17.2, n, dtype=torch.int8),
            torch.linspace(2**24 + 1, 2**24 + 1000.5, n, dtype=torch.int32),
            torch.linspace(x[0], -n / 2, n, dtype=torch.int16),
            torch.linspace(-7.5, 17, 45, dtype=torch.int64),
            torch.logspace(0.9, 3.9, n, dtype=torch.int64),
        )

    assert export(ramps, (torch.full((7,), 30.7),), tmp_path / "m.onnx", ({0: "n"},)).ok
    run = onnxruntime_runner(tmp_path / "m.onnx")
    assert run({"args_0": np.ones(7, np.float32)})[0].tolist() == [0, 1, 3, 5, 6, 8, 10]
    for x in (torch.full((n,), 30.7) for n in range(1, 200)):
        for actual, expected in zip(run({"args_0": x.numpy()}), ramps(x), strict=True):
            np.testing.assert_array_equal(actual, expected.numpy(), strict=True)


@pytest.mark.parametrize("rank", [1, 2, 3])
@quick.only_if(lambda rank: rank == 2)
def test_nan_and_infinity_stay_in_their_own_bins(tmp_path, rank):
    pool = getattr(functional, f"adaptive_avg_pool{rank}d")

    def pools(x):
        return pool(x, 2), pool(x, (5, None, 3)[:rank])

    axes, path = {2 + axis: f"size{axis}" for axis in range(rank)}, tmp_path / "m.onnx"
    assert export(pools, (torch.rand(1, 4, *(6, 8, 10)[:rank]),), path, (axes,)).ok
    run = onnxruntime_runner(path)
    for sizes in ((4, 4, 4), (7, 3, 9), (1, 2, 1), (13, 1, 2)):
        x = torch.rand(1, 4, *sizes[:rank])
        pixels = x.view(4, -1)
        pixels[:, 0] = torch.tensor([-torch.inf, torch.inf, torch.nan, torch.inf])
        pixels[3, -1] = -torch.inf
        for actual, expected in zip(run({"args_0": x.numpy()}), pools(x.double()), strict=True):
            np.testing.assert_allclose(actual, expected, rtol=1e-6)


@pytest.mark.parametrize("network", [Rife, pytest.param(Raft, marks=pytest.mark.slow)])
def test_a_flow_network(tmp_path, network):
    model, path = network().requires_grad_(False), tmp_path / "m.onnx"
    report = onnx_export.export(
        model, tuple(torch.rand(2, 1, 3, 64, 96)), path, dynamic_shapes=(AXES, AXES)
    )
    assert set(kinds(report, "warning")) <= {"restricted-size"}
    assert_right_at(path, report, model, *torch.rand(2, 3, 3, 120, 48), atol=1e-3)


def test_a_cache_keeps_none_of_the_tracers_tensors(tmp_path):
    assert onnx_export.export(Rife(), tuple(torch.rand(2, 1, 3, 6, 10)), tmp_path / "m.onnx").ok


@pytest.mark.slow
@pytest.mark.parametrize(("name", "rows"), [("warp_affine", 2), ("warp_perspective", 3)])
def test_kornias_warps(tmp_path, name, rows):
    warp = getattr(pytest.importorskip("kornia.geometry.transform"), name)

    def warped(image, matrix):
        return warp(image, matrix, image.shape[2:])

    def args(n, h, w):
        return torch.rand(n, 3, h, w), torch.eye(rows, 3) + 0.002 * torch.randn(n, rows, 3)

    report = export(warped, args(2, 32, 48), tmp_path / "m.onnx", (AXES, {0: "batch"}))
    assert_right_at(tmp_path / "m.onnx", report, warped, *args(3, 91, 20))


def test_a_dynamic_batch_of_1_is_shared_by_a_larger_one(tmp_path):
    def both_ways(image, grid):
        samples = torch_ext.grid_sample(image, grid)
        return samples, torch_ext.splat(image[:, :, :5, :6], grid, (4, 4))

    args, path = (torch.rand(1, 2, 8, 9), torch.rand(4, 5, 6, 2)), tmp_path / "m.onnx"
    report = export(both_ways, args, path, ({0: "images"}, {0: "grids"}))
    for images, grids in ((1, 7), (3, 3), (2, 1)):
        assert_right_at(
            path, report, both_ways, torch.rand(images, 2, 8, 9), torch.rand(grids, 5, 6, 2)
        )


def test_gradients_inside_forward(tmp_path):
    def gradient(sample, image, grid, order=1):
        grid = grid.detach().requires_grad_()
        result = sample(image, grid)
        for _ in range(order):
            (result,) = torch.autograd.grad(result.square().sum(), grid, create_graph=order > 1)
        return result.detach()

    def gradients(image, grid, theta):
        return (
            gradient(
                lambda *x: functional.grid_sample(*x, "bilinear", "border", True), image, grid
            ),
            gradient(lambda *x: torch_ext.grid_sample(*x, "bilinear", "reflection"), image, grid),
            gradient(lambda *x: torch_ext.grid_sample(*x, "bicubic", "circular"), image, grid[:1]),
            gradient(torch_ext.grid_sample, image, grid, order=2),
            gradient(lambda *x: torch_ext.affine_sample(*x, (3, 4)), image, theta),
        )

    def args(n, h, w):
        return torch.rand(n, 2, h, w), 3 * torch.rand(n, 3, 4, 2) - 1.5, torch.rand(n, 2, 3)

    report = export(
        gradients, args(2, 5, 6), tmp_path / "m.onnx", (AXES, {0: "batch"}, {0: "batch"})
    )
    assert_right_at(tmp_path / "m.onnx", report, gradients, *args(3, 9, 4), atol=1e-3)


def test_numbers_returned_by_a_program(tmp_path):
    describing = Calling(lambda x: (2 * x, x.shape[0], 3, 0.5, None, True, "mm"))
    program = torch.export.export(describing, (torch.ones(3),), dynamic_shapes=(({0: Dim("n")},),))
    onnx_export.export(program, None, tmp_path / "m.onnx")
    outputs = onnxruntime_runner(tmp_path / "m.onnx")({"args_0": np.ones(2, np.float32)})
    assert [each.tolist() for each in outputs] == [[2, 2], 2, 3, 0.5, True]
    assert program.module()(torch.ones(2))[2:] == (3, 0.5, None, True, "mm")


@pytest.mark.parametrize("target", ["onnxruntime", "portable"])
def test_a_4k_warp_passes_but_not_one_that_is_off(tmp_path, target):
    def warp(image, flow, error=0.0):
        return torch_ext.warp(image, flow + error * torch.onnx.is_in_onnx_export())

    args = torch.rand(1, 3, 4, 3840), torch.full((1, 2, 4, 3840), 3.0)
    refusal(lambda *args: warp(*args, error=0.1), args, tmp_path, target=target)
    assert export(warp, args, tmp_path / "m.onnx", target=target).ok


def test_a_float16_grid_is_coarse_and_not_a_frozen_size(tmp_path):
    def shift(image, flow):
        h, w = image.shape[2:]
        x = (torch.arange(w).half() + flow[:, 0]) / (w - 1) * 2 - 1
        y = (torch.arange(h).half()[:, None] + flow[:, 1]) / (h - 1) * 2 - 1
        return functional.grid_sample(
            image.float(), torch.stack([x, y], -1).float(), align_corners=True
        ).half()

    args = torch.rand(1, 3, 8, 1280).half(), torch.randn(1, 2, 8, 1280).half()
    try:
        report = export(shift, args, tmp_path / "m.onnx")
    except onnx_export.ExportError as error:
        report = error.report
    (coarse,) = (each for each in report.findings if each.kind == "coarse-coordinates")
    assert coarse.details["step"] == pytest.approx(1, rel=0.01) and "frozen" not in str(report)


@pytest.mark.parametrize(("kernel", "padding"), [(3, 1), (8, 0)])
def test_multiples_of_a_stride_are_restricted(tmp_path, kernel, padding):
    weight = torch.randn(4, 3, kernel, kernel)

    def tokens(x):
        features = functional.conv2d(x, weight, stride=8, padding=padding).permute(0, 2, 3, 1)
        return features.reshape(x.shape[0], x.shape[2] // 8, x.shape[3] // 8, -1)

    report = export(tokens, (torch.rand(2, 3, 16, 24),), tmp_path / "m.onnx", (AXES,))
    assert kinds(report, "warning") == ["restricted-size"] * (kernel != 8)


def test_sizes_around_one_are_frozen(tmp_path):
    ramp = torch.rand(32)

    def near_128(x):
        return functional.max_pool1d(x, 4, ceil_mode=True) + ramp

    (error,) = refusal(near_128, (torch.rand(1, 1, 128),), tmp_path, ({2: "width"},))
    assert (error.kind, error.details["frozen"]) == ("frozen-size", ["width"])
    assert "+ ramp" in error.details["line"]


def test_every_frozen_size_is_named_in_one_run_and_the_fix_works(tmp_path):
    def freezing(x):
        count = len(x)
        rows = int(x.shape[2] // 4)
        columns = int(x.shape[3] // 4)
        return x.sum((2, 3)) * rows / columns / count

    args = (torch.rand(2, 3, 16, 24),)
    errors = refusal(freezing, args, tmp_path, (AXES | {1: "channels"},))
    assert [error.kind for error in errors] == ["frozen-size"] * 3, errors
    lines = {size: error.details["line"] for error in errors for size in error.details["frozen"]}
    assert set(lines) == {"batch", "height", "width"}
    assert (
        "len(x)" in lines["batch"] and "rows =" in lines["height"] and "columns =" in lines["width"]
    )
    assert export(freezing, args, tmp_path / "m.onnx", ({1: "channels"},)).ok


def test_a_branch_on_a_dynamic_int_is_frozen_at_its_line(tmp_path):
    def deciding(x, steps):
        return x * steps if steps < 10 else -x

    (error,) = refusal(deciding, (torch.ones(3), 3), tmp_path, (None, Dim.DYNAMIC))
    assert error.kind == "frozen-size" and "if steps < 10" in error.details["line"]
