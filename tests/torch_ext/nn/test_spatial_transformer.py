import pytest
import torch
import torch.nn.functional as F
from torch.testing import assert_close

from tests.torch_ext.nn.models import OTHER_SIZES, SIZES, Pooled, build, inputs, perturb
from torch_ext import nn


@pytest.mark.parametrize("rank", [2, 3])
def test_it_starts_as_the_identity(rank):
    (image,) = inputs("SpatialTransformer", SIZES[rank])
    assert_close(build("SpatialTransformer", rank)(image), image)


@pytest.mark.parametrize("rank", [2, 3])
@pytest.mark.parametrize("align_corners", [False, True])
def test_it_is_the_textbook_transformer(rank, align_corners):
    options = {"padding_mode": "border", "align_corners": align_corners}
    size = OTHER_SIZES[rank]
    layer = perturb(nn.SpatialTransformer(Pooled(), 4, rank, size, **options)).double()
    (image,) = inputs("SpatialTransformer", SIZES[rank], dtype=torch.float64)

    entries = F.linear(layer.localization(image), layer.head.weight, layer.head.bias)
    theta = entries.view(-1, rank, rank + 1)
    grid = F.affine_grid(theta, (*image.shape[:2], *size), align_corners)
    assert_close(layer.theta(image), theta)
    assert_close(layer(image), F.grid_sample(image, grid, **options))


def test_building_it_keeps_a_pretrained_localization():
    localization = Pooled()
    before = localization.linear.weight.clone()
    nn.SpatialTransformer(localization, 4)
    assert torch.equal(localization.linear.weight, before)


def test_autocast_does_not_round_theta():
    layer = build("SpatialTransformer", 2)
    layer.head.bias.data[0] = 1.001  # 1 in bfloat16
    with torch.autocast("cpu", torch.bfloat16):
        theta = layer.theta(*inputs("SpatialTransformer", SIZES[2]))
    assert theta[0, 0, 0].item() == pytest.approx(1.001)
