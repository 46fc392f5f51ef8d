import numpy as np
import pytest
import torch
import torch.nn.functional as F
from scipy import ndimage
from torch.testing import assert_close

import torch_ext
from tests.torch_ext.nn.models import OTHER_SIZES, SIZES, build, inputs, perturb
from torch_ext import nn

each_rank = pytest.mark.parametrize("rank", [2, 3])


def linear_field(matrix, **options):
    """A field whose value at x, in -1..1 with components in axis order, is `matrix @ x`."""
    rank = len(matrix)
    field = nn.DeformationField((2,) * rank, order="ij", dtype=torch.float64, **options)
    corners = torch.cartesian_prod(*[torch.tensor([-1.0, 1.0], dtype=torch.float64)] * rank)
    field.displacement.data.copy_((matrix @ corners.T).reshape(field.displacement.shape))
    return field


def contraction(rank):
    """It points inward on every face, so no path leaves the image."""
    noise = torch.rand(rank, rank, generator=torch.Generator().manual_seed(0)).double()
    return 0.1 * noise - 0.4 * torch.eye(rank)


@each_rank
@pytest.mark.parametrize("steps", [0, 4])
def test_it_starts_as_the_exact_identity(rank, steps):
    (image,) = inputs("DeformationField", SIZES[rank])
    field = build("DeformationField", rank, steps=steps)
    assert torch.equal(field(image), image)
    assert torch.equal(field.jacobian_determinant(SIZES[rank]), torch.ones(SIZES[rank]))


@each_rank
def test_without_steps_it_adds_the_upsampled_displacement_to_the_grid(rank):
    field = perturb(build("DeformationField", rank, steps=0)).double()
    for size in (SIZES[rank], OTHER_SIZES[rank]):
        (image,) = inputs("DeformationField", size, dtype=torch.float64)
        mode = "bilinear" if rank == 2 else "trilinear"
        dense = F.interpolate(field.displacement, size, mode=mode, align_corners=True)
        identity = torch.eye(rank, rank + 1, dtype=torch.float64).expand(len(image), -1, -1)
        grid = F.affine_grid(identity, image.shape, True) + dense.movedim(1, -1)
        assert_close(field(image), F.grid_sample(image, grid, align_corners=True))


@each_rank
def test_the_order_only_names_the_components(rank):
    xy, ij = perturb(build("DeformationField", rank)), build("DeformationField", rank, order="ij")
    ij.displacement.data.copy_(xy.displacement.flip(1))
    size = SIZES[rank]
    (image,) = inputs("DeformationField", size)
    assert_close(ij(image), xy(image))
    assert_close(ij.flow(size), xy.flow(size).flip(1))
    assert_close(ij.jacobian_determinant(size), xy.jacobian_determinant(size))


@each_rank
def test_a_linear_velocity_integrates_to_the_matrix_exponential(rank):
    matrix, size = contraction(rank), SIZES[rank]
    field = linear_field(matrix, steps=15)
    axes = [torch.linspace(-1, 1, length, dtype=torch.float64) for length in size]
    points = torch.cartesian_prod(*axes)
    moved = (points @ torch.matrix_exp(matrix).T - points) * (torch.tensor(size) - 1) / 2
    assert_close(field.flow(size), moved.T.reshape(1, rank, *size), atol=1e-4, rtol=0)
    volume = matrix.trace().exp().expand(size)
    assert_close(field.jacobian_determinant(size), volume, atol=1e-4, rtol=0)


@each_rank
def test_the_jacobian_determinant_agrees_with_numpy(rank):
    field, size = perturb(build("DeformationField", rank, order="ij")).double(), SIZES[rank]
    positions = field.flow(size)[0].detach().numpy() + np.indices(size)
    jacobian = np.stack([np.stack(np.gradient(each), -1) for each in positions], -2)
    assert_close(field.jacobian_determinant(size), torch.from_numpy(np.linalg.det(jacobian)))


def test_a_single_slice_has_the_jacobian_of_its_plane():
    matrix = torch.diag(torch.tensor([0.3, -0.5, -0.5], dtype=torch.float64))
    determinant = linear_field(matrix).jacobian_determinant((1, 4, 5))
    assert_close(determinant, torch.full((1, 4, 5), 0.25, dtype=torch.float64))


@each_rank
def test_steps_keep_a_field_from_folding(rank):
    matrix = torch.diag(torch.tensor([-1.5, 0.0, 0.0][:rank], dtype=torch.float64))
    assert (linear_field(matrix).jacobian_determinant(SIZES[rank]) < 0).all()
    assert (linear_field(matrix, steps=7).jacobian_determinant(SIZES[rank]) > 0).all()


@each_rank
def test_the_inverse_undoes_the_warp(rank):
    size = (33, 29, 25)[:rank]
    field = nn.DeformationField((3,) * rank, steps=7, order="ij")
    field.displacement.data[(0, slice(None), *[1] * rank)] = 0.3
    forward, back = (field.flow(size, inverse=each)[0].detach().numpy() for each in (False, True))
    arrived = np.indices(size) + forward
    residual = forward + np.stack([ndimage.map_coordinates(b, arrived, order=1) for b in back])
    assert np.abs(residual).mean() < 0.02 * np.abs(forward).mean()

    ramp = torch.from_numpy(np.indices(size)).float()[None]
    assert_close(field.inverse(ramp)[0], ramp[0] + torch.from_numpy(back))


def test_without_steps_there_is_no_inverse():
    with pytest.raises(ValueError, match=r"steps=0.*steps=7"):
        nn.DeformationField((3, 3)).inverse(torch.ones(1, 1, 4, 4))


def test_labels_move_exactly():
    field = nn.DeformationField((2, 2), mode="nearest", padding_mode="circular")
    field.displacement.data[:, 0] = 0.5  # a quarter of the 8 pixels from first centre to last
    labels = 2**40 + torch.arange(63).reshape(1, 1, 7, 9)
    assert torch.equal(field(labels), labels.roll(-2, -1))
    moved = torch_ext.warp(labels, field.flow((7, 9)), "nearest", "circular")
    assert torch.equal(moved, labels.roll(-2, -1))


def test_a_half_precision_field_is_integrated_in_float32():
    field = perturb(build("DeformationField", 2, steps=7)).bfloat16()
    assert torch.equal(field.flow((40, 50)), field.float().flow((40, 50)))


@each_rank
@pytest.mark.parametrize("order", ["xy", "ij"])
def test_a_bspline_field_is_scipys_spline_of_the_extended_control_points(rank, order):
    control = (3, 5, 1)[:rank]
    field = perturb(nn.DeformationField(control, basis="bspline", order=order, dtype=torch.float64))
    size, values = OTHER_SIZES[rank], field.displacement.detach()[0].numpy()
    at = np.meshgrid(
        *(2 + np.linspace(0, n - 1, m) for n, m in zip(control, size, strict=True)), indexing="ij"
    )
    spans = np.array(size[::-1] if order == "xy" else size) - 1
    expected = [
        ndimage.map_coordinates(np.pad(each, 2, "reflect", reflect_type="odd"), at, prefilter=False)
        * span
        / 2
        for each, span in zip(values, spans, strict=True)
    ]
    assert_close(field.flow(size)[0], torch.from_numpy(np.stack(expected)))


def test_a_bspline_fields_bending_energy_does_not_grow_with_the_resolution():
    def energy(basis, count):
        flow = perturb(nn.DeformationField((6,), basis=basis, dtype=torch.float64)).flow(
            (count + 1,)
        )
        return (flow.diff(n=2) * count).square().mean().item()

    assert energy("bspline", 1000) == pytest.approx(energy("bspline", 100), rel=0.02)
    assert energy("linear", 1000) > 9 * energy("linear", 100)


def test_an_unknown_basis_is_refused():
    with pytest.raises(ValueError, match="basis must be one of 'linear', 'bspline', got 'cubic'"):
        nn.DeformationField((2, 2), basis="cubic")
