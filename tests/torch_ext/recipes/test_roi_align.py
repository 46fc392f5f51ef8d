"""`roi_align`, against torchvision in 2-D and plain torch in other ranks."""

import math
import random
import re

import pytest
import torch
import torchvision
from torch.autograd.graph import saved_tensors_hooks

from tests.support import plain, quick
from tests.support.cases import FLOATS, LAYOUTS, check_against, laid_out
from torch_ext import roi_align
from torch_ext.recipes import bins, box_pieces


def drawn(seed, rank):
    """Boxes of all sizes, of which some leave the image, and the options."""
    lot, _ = random.Random(seed), torch.manual_seed(seed)
    sizes, batch = [lot.choice([1, 4, 9, 13]) for _ in range(rank)], lot.randint(1, 3)
    scale, extent = lot.choice([1.0, 0.25]), torch.tensor(sizes[::-1])
    starts = torch.rand(9, rank) * (extent + 3) - 3
    corners = torch.cat([starts, starts + torch.rand(9, rank) ** 2 * 2 * extent + 0.1], 1) / scale
    boxes = torch.cat([torch.randint(batch, (9, 1)), corners], 1)
    counts = [lot.randint(1, 3) for _ in range(rank)]
    options = counts, scale, (-1, 2, 0, 3)[seed % 4], seed % 3 > 0
    return torch.randn(batch, lot.choice([1, 3, 8]), *sizes), boxes, options


def assert_agrees(input, boxes, options, device):
    theirs = torchvision.ops.roi_align if input.dim() == 4 else plain.roi_align
    check_against(
        lambda x: roi_align(x, boxes.to(x.device), *options),
        lambda x: theirs(x, boxes.to(x), *options),
        [input],
        device,
    )


@pytest.mark.parametrize("rank", [1, 2, 3])
@pytest.mark.parametrize("seed", range(12))
@quick.in_the_interpreter_only_if(lambda seed, rank: seed < 2 and rank == 2)
def test_drawn_boxes(seed, rank, backend):
    input, boxes, options = drawn(seed, rank)
    input = laid_out(input.to(FLOATS[(2 + seed // 3) % 4]), LAYOUTS[seed // 2 % 4])
    assert_agrees(input, boxes, options, backend)


@pytest.mark.parametrize("rank", [1, 2, 3])
@pytest.mark.parametrize("seed", range(4))
def test_the_boxes_have_a_gradient(seed, rank, device):
    input, boxes, options = drawn(seed, rank)
    tensors = [input.double(), boxes.double()]
    check_against(
        lambda *x: roi_align(*x, *options),
        lambda *x: plain.roi_align(*x, *options),
        tensors,
        device,
    )


@pytest.mark.parametrize(("piece", "waste"), [(1, 0), (300, 100)])
@pytest.mark.parametrize("seed", range(8))
def test_pieces_of_any_size(seed, piece, waste, monkeypatch):
    monkeypatch.setattr(box_pieces, "PIECE", piece)
    monkeypatch.setattr(box_pieces, "TAPS_PER_PIXEL", waste)
    input, boxes, options = drawn(seed, 2)
    assert_agrees(input.double(), boxes, options, "cpu")


@pytest.mark.parametrize("aligned", [False, True])
@pytest.mark.parametrize("ratio", [-1, 1, 2])
def test_boxes_on_the_lattice_and_far_outside(ratio, aligned):
    """Samples fall exactly on pixels, and on the limits at -1 and at the image's length."""
    edges = [-40, -2.5, -1.5, -1, -0.5, 0, 1, 2, 4, 5, 5.5, 6.5, 7, 90]
    pairs = [(low, high) for low in edges for high in edges if low <= high]
    boxes = torch.tensor([[0, low, 1, high, 3] for low, high in pairs])
    boxes = torch.cat([boxes, boxes[:, [0, 2, 1, 4, 3]]])
    input = torch.randn(1, 2, 5, 6, generator=torch.manual_seed(0)).double()
    assert_agrees(input, boxes, (2, 1.0, ratio, aligned), "cpu")


def test_boxes_in_a_list(device):
    input, boxes, options = drawn(1, 2)
    input = input[:1].repeat(3, 1, 1, 1) * torch.arange(3).view(3, 1, 1, 1)
    listed = boxes[:, 1:].split([4, 0, 5])
    expected = torchvision.ops.roi_align(input, list(listed), *options)
    ours = roi_align(input.to(device), [each.to(device) for each in listed], *options)
    torch.testing.assert_close(ours.cpu(), expected)
    assert ours.is_contiguous()


@pytest.mark.parametrize("ratio", [-1, 2])
@pytest.mark.parametrize("boxes", [[], [torch.ones(0, 4)], torch.ones(0, 5, requires_grad=True)])
def test_no_box_gives_an_empty_result(boxes, ratio):
    input = torch.ones(2, 3, 4, 5, requires_grad=True)
    (result := roi_align(input, boxes, (6, 7), 1.0, ratio)).sum().backward()
    assert result.shape == (0, 3, 6, 7) and not input.grad.any()


@pytest.mark.parametrize("ratio", [-1, 2])
@pytest.mark.parametrize("odd", [math.nan, math.inf, -math.inf, 3e38])
def test_a_box_that_is_nowhere_gives_zeros(odd, ratio, device):
    boxes = torch.tensor([[0, odd, 0, odd, 2], [0, 0, 0, 2, 2], [0, 0, -1e30, 1, abs(odd)]])
    result = roi_align(torch.ones(1, 1, 4, 4, device=device), boxes.to(device), 2, 1.0, ratio, True)
    expected = torch.tensor([0.0, 1, 0]).view(3, 1, 1, 1).expand(3, 1, 2, 2)
    torch.testing.assert_close(result.cpu(), expected)


@pytest.mark.parametrize("length", [200, 10**4, 10**6])
def test_one_large_box_does_not_enlarge_the_others(length, monkeypatch):
    taps, combined = [], bins.combined
    monkeypatch.setattr(bins, "combined", lambda x: taps.append(y := combined(x)) or y)
    monkeypatch.setattr(box_pieces, "PIECE", 2**16)
    boxes = torch.tensor([[0, 3, 3, 10, 10]] * 500 + [[0, 0, 0, 7 * length, 7 * length]])
    result = roi_align(torch.ones(1, 1, 200, 200), boxes.double(), 7, aligned=True)
    sizes = [weights.numel() for _, weights in taps]
    assert max(sizes) <= 2**16 and sum(sizes) == 49 * (500 * 2**2 + 200**2)
    assert result[-1, 0, 0, 0].item() == pytest.approx((min(length, 201) / length) ** 2, rel=1e-5)


def test_only_the_boxes_are_kept(device):
    (input, boxes, options), kept = drawn(0, 2), []
    with saved_tensors_hooks(kept.append, lambda _: None):
        roi_align(input.to(device).requires_grad_(), boxes.to(device), *options).relu_()
    assert kept[0].shape == boxes.shape and len(kept) == 2  # the other is relu's


def test_a_compiled_graph_refuses_an_index_out_of_range():
    compiled = torch.compile(roi_align, fullgraph=True, backend="aot_eager")
    with pytest.raises(RuntimeError, match="index into the input's batch"):
        compiled(torch.ones(2, 1, 4, 4), torch.tensor([[2.0, 0, 0, 1, 1]]), 2, 1.0, 2)


def test_images_that_are_together_too_long_for_float32():
    class Pool(torch.nn.Module):
        def forward(self, input, boxes):
            return roi_align(input, boxes, 4, 1.0, 2)

    clips = torch.arange(2**20 + 1.0).remainder(7).expand(17, 1, -1)
    boxes = torch.tensor([[0, 100.0, 108], [16, 100, 108]])
    expected = plain.roi_align(clips, boxes, [4], 1.0, 2, False)
    torch.testing.assert_close(torch.func.vjp(Pool(), clips, boxes)[0], expected)
    axes = {0: torch.export.Dim("n"), 2: torch.export.Dim("length")}, None
    program = torch.export.export(Pool(), (torch.ones(3, 1, 9), boxes), dynamic_shapes=axes)
    expected[1] = math.nan
    torch.testing.assert_close(program.module()(clips, boxes), expected, equal_nan=True)


def test_a_compiled_call_shows_its_shapes_in_an_error():
    torch.compiler.reset()
    with pytest.raises(ValueError, match=re.escape("(K, 5) for input (2, 1, 4, 4), got (1, 4)")):
        torch.compile(roi_align, backend="eager")(torch.ones(2, 1, 4, 4), torch.ones(1, 4), 2)


def test_an_empty_batch_under_torch_func():
    result, _ = torch.func.vjp(lambda x: roi_align(x, [], 2, 1.0, 2), torch.ones(0, 3, 4, 4))
    assert result.shape == (0, 3, 2, 2)


def test_an_adaptive_ratio_breaks_the_graph_and_is_not_exported():
    class Pool(torch.nn.Module):
        def forward(self, input, boxes):
            return roi_align(input, boxes, 2)

    input, boxes, _ = drawn(0, 2)
    compiled = torch.compile(Pool(), backend="aot_eager")
    torch.testing.assert_close(compiled(input, boxes), torchvision.ops.roi_align(input, boxes, 2))
    with pytest.raises(ValueError, match="sampling_ratio must be at least 1 in an export"):
        torch.export.export(Pool(), (input, boxes))


BOX = torch.tensor([[0.0, 0, 0, 1, 1]])


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"boxes": torch.cat([BOX, BOX + 2])}, "batch of 2, from 0, got 2 in row 1"),
        ({"boxes": BOX - 1, "sampling_ratio": 2}, "batch of 2, from 0, got -1 in row 0"),
        ({"boxes": BOX * math.nan}, "batch of 2, from 0, got nan in row 0"),
        ({"boxes": BOX[:, 1:]}, "boxes must be (K, 5) for input (2, 1, 4, 4), got (1, 4)"),
        ({"boxes": [BOX[:, 1:], BOX]}, "boxes[1] must be (K, 4)"),
        ({"boxes": [BOX[:, 1:]] * 3}, "a tensor per image for input (2, 1, 4, 4), got 3 tensors"),
        ({"boxes": BOX.long()}, "boxes must be float16"),
        ({"boxes": BOX.tolist()}, "boxes[0] must be a torch.Tensor, got list"),
        ({"input": torch.ones(2, 1, 4, 4).long()}, "input must be float16"),
        ({"output_size": (2, 0)}, "output_size must be at least 1"),
        ({"output_size": (2, 2, 2)}, "output_size must be one int, or 2"),
        ({"spatial_scale": math.nan}, "spatial_scale must be a finite number"),
        ({"sampling_ratio": 1.5}, "sampling_ratio must be an int"),
        ({"aligned": "yes"}, "aligned must be True or False"),
    ],
)
def test_a_wrong_argument_is_named(change, message):
    with pytest.raises((TypeError, ValueError), match=re.escape(message)):
        roi_align(**{"input": torch.ones(2, 1, 4, 4), "boxes": BOX, "output_size": 2} | change)
