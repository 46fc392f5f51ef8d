import numpy as np
import pytest
import torch
from scipy import ndimage
from torch.testing import assert_close

from tests.torch_ext.nn.models import build, perturb
from torch_ext import nn


@pytest.mark.parametrize("rank", [1, 2, 3])
@pytest.mark.parametrize("leading", [(), (6,), (2, 1, 3, 2, 2)], ids=str)
def test_it_interpolates_its_weight(rank, leading):
    layer = build("FeatureGrid", rank, align_corners=True, dtype=torch.float64)
    points = torch.rand(*leading, rank, generator=torch.Generator().manual_seed(0)).double() * 2 - 1

    indices = (points.flip(-1).reshape(-1, rank).numpy() + 1) / 2 * (np.array(layer.size) - 1)
    channels = layer.weight.detach().unbind(-1)
    expected = [ndimage.map_coordinates(each.numpy(), indices.T, order=1) for each in channels]
    assert_close(layer(points), torch.from_numpy(np.stack(expected, -1)).reshape(*leading, 3))


def test_pixel_coordinates_in_axis_order_index_the_weight():
    layer = build("FeatureGrid", 3, coords="pixel", order="ij")
    assert torch.equal(layer(torch.tensor([3.0, 1.0, 2.0])), layer.weight[3, 1, 2])


def test_weight_features_and_gradient_are_contiguous():
    layer = nn.FeatureGrid(8, (4, 5, 6))
    features = layer(torch.rand(2, 7, 3))
    (gradient,) = torch.autograd.grad(features.sum(), layer.weight)
    assert layer.weight.shape == (4, 5, 6, 8)
    assert layer.weight.is_contiguous() and features.is_contiguous() and gradient.is_contiguous()


@pytest.mark.parametrize("rank", [2, 3])
@pytest.mark.parametrize("mode", ["bilinear", "bicubic"])
def test_an_eikonal_loss_has_the_right_gradient(rank, mode):
    layer = perturb(build("FeatureGrid", rank, mode=mode, dtype=torch.float64))
    generator = torch.Generator().manual_seed(0)
    points = (torch.rand(20, rank, generator=generator).double() * 2 - 1).requires_grad_()

    def eikonal(weight):
        distance = torch.func.functional_call(layer, {"weight": weight}, points).sum(-1)
        (slope,) = torch.autograd.grad(distance.sum(), points, create_graph=True)
        return (slope.norm(dim=-1) - 1).square().mean()

    assert torch.autograd.gradcheck(eikonal, layer.weight, fast_mode=True)
