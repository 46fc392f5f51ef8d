"""`forward_warp`, against the gradient of a backward warp in plain torch."""

import math
import re

import pytest
import torch

from tests.support import plain
from tests.support.cases import FLOATS, LAYOUTS, check_against, laid_out
from torch_ext import forward_warp


@pytest.mark.parametrize("seed", range(12))
def test_drawn_flows(seed, backend):
    torch.manual_seed(seed)
    sizes, order = (5, 4, 6)[: 1 + seed % 3], ("xy", "ij")[seed // 3 % 2]
    batches = [(2, 2, 2), (1, 2, 1), (2, 1, 2)][seed // 4]
    tensors = [
        laid_out(torch.randn(batches[0], 3, *sizes).to(FLOATS[2 + seed % 2]), LAYOUTS[seed // 3]),
        (torch.randn(batches[1], len(sizes), *sizes) * 6).round() / 4 + 1 / 8,
        torch.randn(batches[2], 1, *sizes).exp(),
    ]
    normalize = seed % 4 > 1
    check_against(
        lambda *x: forward_warp(*x, normalize=normalize, order=order),
        lambda x, flow, weights=None: plain.forward_warp(x, flow, weights, normalize, order),
        [each.to(tensors[0].dtype) for each in tensors[: 2 + (seed % 5 < 3)]],
        backend,
    )


def test_pixels_move_add_up_and_leave(device):
    row, flow = torch.tensor(
        [[[[1.0, 2, 4, 8, 16]]], [[[1, 0, 0.5, math.nan, 0.75]]]], device=device
    )
    assert forward_warp(row, flow).flatten().tolist() == [0, 3, 2, 2, 4]
    means = forward_warp(row, flow, normalize=True).flatten().tolist()
    assert means == pytest.approx([0, 1.5, 4, 4, 16], rel=1e-6)


@pytest.mark.parametrize(("dtype", "weight"), [(torch.float16, 6e4), (torch.float32, 1e30)])
def test_large_weights_keep_the_mean_and_its_gradient(dtype, weight, device):
    row = torch.tensor([[[2.0, 6]]], dtype=dtype, device=device)
    metric = torch.zeros_like(row, requires_grad=True)
    flow = torch.tensor([[[1.0, 0]]], device=device)
    result = forward_warp(row, flow, metric.float().exp() * weight, normalize=True)
    result.sum().backward()
    torch.testing.assert_close((result, metric.grad), (row.new_tensor([[[0, 4]]]), row / 2 - 2))


IMAGE, FLOW = torch.zeros(2, 3, 4, 5), torch.zeros(2, 2, 4, 5)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"flow": FLOW.movedim(1, -1)}, "flow must be (N, 2, 4, 5) for input (2, 3, 4, 5)"),
        ({"weights": IMAGE}, "weights must be (N, 1, 4, 5)"),
        ({"weights": torch.ones(3, 1, 4, 5)}, "the same batch size, or 1"),
        ({"input": IMAGE.byte()}, "input must be float16"),
        ({"normalize": "soft"}, "normalize must be True or False"),
        ({"order": "yx"}, "order must be one of"),
    ],
)
def test_a_wrong_argument_is_named(change, message):
    with pytest.raises((TypeError, ValueError), match=re.escape(message)):
        forward_warp(**{"input": IMAGE, "flow": FLOW} | change)
