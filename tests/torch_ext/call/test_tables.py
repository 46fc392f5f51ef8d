"""A new mode is one row, and a new source a row and a file: all else follows from those."""

from types import SimpleNamespace

import pytest
import torch
import torch.nn.functional as F
from scipy.ndimage import map_coordinates

import torch_ext
from torch_ext.call.modes import MODES, Mode
from torch_ext.call.sources import SOURCES, Source
from torch_ext.call.spec import Spec
from torch_ext.kernels.reference import sources
from torch_ext.operations.pull_push_slope import pull


@pytest.mark.parametrize("name", MODES)
def test_a_modes_weights_add_up_to_one(name):
    sums = [sum(powers) for powers in zip(*MODES[name].taps.values(), strict=True)]
    assert sums == pytest.approx([1] + [0] * MODES[name].degree)


def test_a_mode_is_a_row(monkeypatch):
    sixths = {-1: (1, -3, 3, -1), 0: (4, 0, -6, 3), 1: (1, 3, 3, -3), 2: (0, 0, 0, 1)}
    taps = {offset: tuple(each / 6 for each in row) for offset, row in sixths.items()}
    monkeypatch.setitem(MODES, "spline", Mode(("spline",), taps, folds_taps=True))
    monkeypatch.setitem(torch_ext.call.modes.MODE_BY_NAME, "spline", "spline")
    torch.manual_seed(0)
    image, grid = torch.rand(1, 1, 5, 6).double(), torch.randn(1, 30, 2).double() * 5
    with torch_ext.use_backend("reference"):
        ours = torch_ext.grid_sample(
            image, grid, "spline", "reflection", coords="pixel", order="ij"
        )
    expected = map_coordinates(image[0, 0], grid[0].T, order=3, mode="reflect", prefilter=False)
    torch.testing.assert_close(ours[0, 0], torch.from_numpy(expected))


def test_a_source_need_not_be_linear(monkeypatch):
    """This one is the sine of theta's entries."""
    theta = sources.theta
    file = SimpleNamespace(
        LINEAR=False,
        pixels=lambda x, *rest: theta.pixels(x.sin(), *rest),
        tangent=lambda x, change, *rest: theta.tangent(x, change * x.cos(), *rest),
        adjoint=lambda x, *rest: theta.adjoint(x, *rest) * x.cos(),
        adjoint_tangent=lambda x, change, *rest: theta.adjoint(x, *rest) * -x.sin() * change,
    )
    monkeypatch.setitem(SOURCES, "sine", Source("sine", matrix_shape=lambda rank: (rank, rank + 1)))
    monkeypatch.setitem(sources._FILES, "sine", file)
    spec = Spec("cubic", ("border",) * 2, False, "sine", "xy", 0.0, (0, 0), False)

    def ours(image, matrix):
        return pull(image, matrix, (3, 4), spec)

    torch.manual_seed(0)
    image, matrix = (
        torch.randn(*shape).double().requires_grad_() for shape in ((1, 2, 4, 5), (1, 2, 3))
    )
    grid = F.affine_grid(matrix.sin(), (1, 2, 3, 4), align_corners=False)
    with torch_ext.use_backend("reference"):
        torch.testing.assert_close(
            ours(image, matrix), F.grid_sample(image, grid, "bicubic", "border", False)
        )
        assert torch.autograd.gradcheck(
            ours, (image, matrix), check_forward_ad=True, fast_mode=True
        )
        assert torch.autograd.gradgradcheck(
            ours, (image, matrix), check_fwd_over_rev=True, fast_mode=True
        )
