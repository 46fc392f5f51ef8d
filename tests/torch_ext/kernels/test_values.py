"""Values and first derivatives, on every backend, against torch and SciPy."""

import pytest
import torch
import torch.nn.functional as F
from scipy.ndimage import map_coordinates

import torch_ext
from tests.support import oracle, quick
from tests.support.cases import CASES, MODES, PADDINGS, PAIRWISE, Case, check, with_gradients


@pytest.mark.parametrize("case", CASES, ids=str)
@quick.in_the_interpreter_only_if(lambda case: case in PAIRWISE)
def test_table(case, backend):
    check(case, backend)


@pytest.mark.parametrize("rank", [1, 2, 3])
@pytest.mark.parametrize(("mode", "order"), [("nearest", 0), ("bilinear", 1)])
@pytest.mark.parametrize(
    ("padding", "scipy_mode"), [("circular", "grid-wrap"), ("constant", "grid-constant")]
)
def test_paddings_that_torch_lacks_agree_with_scipy(
    rank, mode, order, padding, scipy_mode, backend
):
    case = Case(
        *("grid_sample", (4, 5, 6)[:rank], (40,), mode, padding, False, "pixel", "ij", 1, (1, 1)),
        dtypes=(torch.float64, torch.float64),
    )
    image, grid = case.tensors()
    expected = map_coordinates(image[0, 0], grid[0].T, order=order, mode=scipy_mode, cval=case.fill)
    ours = case.ours(image.to(backend), grid.to(backend))[0, 0]
    torch.testing.assert_close(ours.cpu(), torch.from_numpy(expected), rtol=0, atol=1e-14)


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize("padding", PADDINGS)
def test_splat_is_the_adjoint_of_grid_sample(mode, padding, backend):
    image, grid = Case(dtypes=(torch.float64, torch.float64)).tensors(backend)
    values, _ = Case("splat", dtypes=(torch.float64, torch.float64), seed=1).tensors(backend)
    pulled = torch_ext.grid_sample(image, grid, mode, padding)
    pushed = torch_ext.splat(values, grid, image.shape[2:], mode, padding)
    assert (pulled * values).sum().item() == pytest.approx((pushed * image).sum().item(), abs=1e-13)


@pytest.mark.parametrize("rank", [2, 3])
@pytest.mark.parametrize("mode", ["bilinear", "nearest"])
@pytest.mark.parametrize("padding", oracle.TORCH_PADDINGS)
@pytest.mark.parametrize("align_corners", [False, True])
def test_ties_and_kinks_fall_on_torchs_side(rank, mode, padding, align_corners, backend):
    image = torch.randn(
        1, 2, *[4 + align_corners] * rank, generator=torch.Generator().manual_seed(0)
    )
    steps = torch.randint(
        -14, 15, (1, *[1] * (rank - 1), 200, rank), generator=torch.manual_seed(0)
    )
    grid = steps / 4  # every whole and half pixel, far to both sides, exactly

    def results(sampler, device):
        call = lambda *tensors: sampler(*tensors, mode, padding, align_corners)  # noqa: E731
        return with_gradients(call, image.to(device), grid.to(device), torch.ones_like)

    ours, expected = results(torch_ext.grid_sample, backend), results(F.grid_sample, "cpu")
    torch.testing.assert_close(ours, expected, check_device=False)


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
def test_a_plain_downsample_picks_torchs_pixels(dtype, backend):
    image = torch.arange(36 * 1280, dtype=dtype, device=backend).view(1, 1, 36, 1280)
    grid = F.affine_grid(torch.eye(2, 3).to(image)[None], (1, 1, 18, 640), align_corners=False)
    expected = F.grid_sample(image, grid, "nearest", align_corners=False)
    assert torch.equal(torch_ext.grid_sample(image, grid, "nearest"), expected)


@pytest.mark.parametrize("function", ["grid_sample", "warp", "affine_sample", "splat"])
@pytest.mark.parametrize("wanted", [0, 1])
def test_one_gradient_alone_with_an_expanded_grad_output(function, wanted, backend):
    case = Case(function, dtypes=(torch.float64, torch.float64))
    expected = with_gradients(case.expected, *case.tensors(), torch.ones_like)[1 + wanted]
    tensors = case.tensors(backend)
    tensors[wanted].requires_grad_()
    case.ours(*tensors).sum().backward()
    torch.testing.assert_close(tensors[wanted].grad.cpu(), expected, rtol=1e-13, atol=1e-13)
    assert tensors[1 - wanted].grad is None


def test_operands_with_a_batch_stride_of_zero(backend):
    case = Case(batches=(1, 1), dtypes=(torch.float64, torch.float64))
    image, grid = (tensor.expand(3, -1, -1, -1) for tensor in case.tensors(backend))
    ours = with_gradients(case.ours, image, grid, torch.ones_like)
    expected = with_gradients(case.expected, image.cpu(), grid.cpu(), torch.ones_like)
    torch.testing.assert_close(ours, expected, rtol=1e-13, atol=1e-13, check_device=False)
