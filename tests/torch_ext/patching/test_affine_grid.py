from functools import partial

import pytest
import torch
import torch.nn.functional as F
from torch.utils.checkpoint import checkpoint

import torch_ext
from torch_ext.patching import affine_grid

pytestmark = pytest.mark.filterwarnings("ignore:.*affine_grid behavior has changed")


def is_torchs(grid):
    return grid.grad_fn.name() == "AffineGridGeneratorBackward0"


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
@pytest.mark.parametrize("align_corners", [False, True])
@pytest.mark.parametrize(
    "size", [(1, 3, 150, 333), (3, 1, 20_001, 1), (2, 2, 1, 127, 130), (1, 1, 40, 31, 50)]
)
def test_the_grid_has_torchs_bits(size, align_corners, dtype):
    torch.manual_seed(0)
    theta = torch.randn(size[0], len(size) - 1, len(size) - 2, dtype=dtype).mT.requires_grad_()
    expected = F.affine_grid(theta, size, align_corners)
    with torch_ext.patch():
        ours = F.affine_grid(theta, list(torch.tensor(size)), align_corners)
    assert torch.equal(ours, expected) and ours.is_contiguous()
    assert is_torchs(ours) == (
        affine_grid._torchs_rounding(dtype, len(size) - 2, size[0] == 1) is None
    )

    weights, identity = torch.rand_like(ours), torch.eye(len(size) - 2, len(size) - 1).double()
    points = F.pad(F.affine_grid(identity[None], (1, *size[1:]), align_corners), (0, 1), value=1)
    exact = (
        (weights[..., None] * points[..., None, :])
        .flatten(1, -3)
        .movedim(1, -1)
        .contiguous()
        .sum(-1)
    )
    (found,) = torch.autograd.grad(ours.mul_(1), theta, weights)
    torch.testing.assert_close(
        found.double(), exact, rtol=0, atol=weights.sum() * torch.finfo(dtype).eps * 8
    )


def test_a_rounding_that_we_do_not_know_stays_with_torch(monkeypatch, request):
    monkeypatch.setattr(
        affine_grid, "ROUNDINGS", (lambda total, x, y, out: out.copy_(total + x * 3 * y / 3),)
    )
    affine_grid._torchs_rounding.cache_clear()
    request.addfinalizer(affine_grid._torchs_rounding.cache_clear)
    with torch_ext.patch():
        assert is_torchs(
            F.affine_grid(torch.rand(1, 2, 3, requires_grad=True), (1, 1, 200, 200), True)
        )


def test_it_goes_unnoticed():
    def total(theta):
        return F.affine_grid(theta, (1, 1, 200, 200), False).sin().mean()

    theta = torch.rand(1, 2, 3, generator=torch.manual_seed(0)).double().requires_grad_()
    expected = torch.autograd.functional.hessian(total, theta), torch.func.grad(total)(theta)
    with torch_ext.patch():
        curvature, loss = (
            torch.autograd.functional.hessian(total, theta),
            checkpoint(total, theta, use_reentrant=False),
        )
        torch.testing.assert_close(torch.func.grad(total)(theta), expected[1])
        torch.testing.assert_close(
            torch.compile(total, fullgraph=True, backend="aot_eager")(theta), loss
        )
        with pytest.raises(RuntimeError):
            F.affine_grid(theta, (2, 1, 200, 200), False)
    torch.testing.assert_close((curvature, *torch.autograd.grad(loss, theta)), expected)


@pytest.mark.parametrize("mode", ["nearest", "bilinear"])
def test_monai_resamples_a_scan_as_before(mode):
    from monai.data import MetaTensor
    from monai.transforms import Affine, Rotate, Spacing

    scan = MetaTensor(torch.rand(1, 30, 30, 30, generator=torch.manual_seed(0)))
    steps = (
        Spacing(0.5, mode=mode),
        Rotate((0.3, 0, 0.1), mode=mode),
        Affine(0.2, mode=mode, image_only=True),
    )
    expected = [step(scan) for step in steps]
    with torch_ext.patch():
        torch.testing.assert_close([step(scan) for step in steps], expected)


def test_the_grid_is_an_ordinary_tensor_under_any_setting(request):
    def corner(theta):
        return F.affine_grid(theta, (1, 1, 800, 700), False)[0, 0, :2]

    matmul = torch.backends.cuda.matmul
    request.addfinalizer(partial(setattr, matmul, "fp32_precision", matmul.fp32_precision))
    matmul.fp32_precision = "tf32"
    theta = torch.rand(1, 2, 3)
    expected = torch.autograd.functional.jacobian(corner, theta)
    with torch_ext.patch():
        torch.testing.assert_close(
            torch.autograd.functional.jacobian(corner, theta, vectorize=True), expected
        )
        assert corner(theta).untyped_storage().resize_(0).nbytes() == 0
