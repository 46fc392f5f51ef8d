"""`RandomWarp`. An image of its own coordinates shows where each pixel was read."""

import math
import pickle
import re

import pytest
import torch
import torch.nn.functional as F

from torch_ext.nn import RandomWarp


def ramps(size, batch=1):
    own = torch.stack(torch.meshgrid(*map(torch.arange, size), indexing="ij")).double()
    return own.expand(batch, *own.shape)


def maps(rank, batch=300, **options):
    """Each item's matrix, and how far it moves the centre."""
    layer = RandomWarp((3,) * rank, **options)
    places = layer(ramps((21,) * rank, batch), generator=torch.Generator().manual_seed(0))
    centre = places[(..., *[1] * rank)]
    steps = [places[(..., *(1 + (i == axis) for i in range(rank)))] for axis in range(rank)]
    return torch.stack(steps, -1) - centre[..., None], centre - 10


def assert_spans(values, low, high):
    room = (high - low) / 20
    assert low - 1e-9 <= values.min() < low + room and high - room < values.max() <= high + 1e-9


def test_the_draws_fill_their_ranges():
    linear, shift = maps(2, rotate=30, scale=(0.5, 2), shift=(1, 4))
    assert_spans(linear[:, 1, 0].atan2(linear[:, 0, 0]).rad2deg(), -30, 30)
    assert_spans(linear.det().rsqrt(), 0.5, 2)
    torch.testing.assert_close(linear.mT @ linear, linear.det()[:, None, None] * torch.eye(2))
    assert_spans(shift[:, 0], -1, 1)
    assert_spans(shift[:, 1], -4, 4)


def test_a_scale_above_one_enlarges():
    torch.testing.assert_close(maps(3, 1, scale=(2, 2))[0][0], torch.eye(3).double() / 2)


@pytest.mark.parametrize("axis", range(3))
def test_a_rotation_is_rigid_in_millimetres_and_keeps_its_axis(axis):
    spacing = torch.tensor([3.0, 1, 0.5]).double()
    linear, _ = maps(3, 40, rotate=[40 * (i == axis) for i in range(3)], spacing=spacing)
    turn = spacing[:, None] * linear / spacing
    torch.testing.assert_close(turn.mT @ turn, torch.eye(3).double().expand(40, 3, 3))
    torch.testing.assert_close(turn[:, axis, axis], torch.ones(40).double())
    assert turn.diagonal(0, 1, 2).min() < math.cos(math.radians(30))


def test_flips_are_exact_and_of_the_named_axes(device):
    image = torch.rand(1, 1, 4, 5, 6, generator=torch.manual_seed(0)).to(device)
    results = RandomWarp(rank=3, flip=(0, 2))(image.expand(200, 1, 4, 5, 6))
    counts = [(results == image.flip(x)).flatten(1).all(1).sum() for x in ([], [2], [4], [2, 4])]
    assert sum(counts) == 200 and min(counts) > 30


def test_an_elastic_draw_has_the_spread_of_its_spline_around_the_matrix():
    """On an inner control point, a B-spline weighs three by (1, 4, 1) / 6 along each axis."""
    image, options = ramps((61, 61), 2000), {"rotate": 20, "shift": 2, "control_size": 5}
    plain, bent = (
        RandomWarp((9, 9), elastic=x, **options)(image, generator=torch.Generator().manual_seed(0))
        for x in (0, (2, 0))
    )
    torch.testing.assert_close(bent[:, 1], plain[:, 1])
    assert (bent - plain)[:, 0, 4, 2].std().item() == pytest.approx(2 * 18 / 36, rel=0.06)


@pytest.mark.parametrize("elastic", [0, 1.5])
@pytest.mark.parametrize("dtype", [torch.uint16, torch.int64, torch.float32])
def test_labels_follow(elastic, dtype, device):
    torch.manual_seed(0)
    classes = F.interpolate(torch.randint(1, 4, (6, 1, 3, 4, 3)).float(), scale_factor=3).long()
    one_hot = F.one_hot(classes[:, 0]).movedim(-1, 1).float().to(device)
    layer = RandomWarp((8, 9, 10), rotate=25, shift=2, flip=[1], elastic=elastic, p=0.5)
    shares, labels = layer(one_hot, classes.to(device, dtype))
    shares[:, 0] = 1 - shares.sum(1)  # what lies outside
    assert labels.dtype == dtype
    assert (shares.gather(1, labels.long()) >= shares.amax(1, keepdim=True) - 1e-5).all()


def test_items_that_are_not_drawn_are_cropped_and_padded_by_whole_pixels(device):
    image = torch.rand(40, 2, 9, 4, generator=torch.manual_seed(0)).to(device)
    labels, expected = (image[:, :1] * 9).byte() + 1, F.pad(image[:, :, 1:7], (2, 1), value=7)
    layer = RandomWarp((6, 7), rotate=30, p=0.25, mode="bspline", padding_mode="constant", fill=7)
    assert 22 < (layer(image) == expected).flatten(1).all(1).sum() < 38
    state = torch.get_rng_state()
    cropped, cropped_labels = layer.eval()(image[0], labels[0])
    assert torch.equal(cropped, expected[0]) and torch.equal(state, torch.get_rng_state())
    assert torch.equal(cropped_labels, F.pad(labels[0, :, 1:7], (2, 1)))
    program = torch.export.export(layer, (image,), dynamic_shapes=({2: torch.export.Dim.AUTO},))
    assert torch.equal(program.module()(F.pad(image, (0, 0, 2, 2))), expected)


def test_a_flip_alone_is_of_the_crop_and_keeps_the_type_under_autocast():
    image = torch.rand(1, 1, 9, 6, generator=torch.manual_seed(0)).half()
    crop = image[:, :, 1:7, :5]
    with torch.autocast("cpu"):
        results = RandomWarp((6, 5), flip=[1], p=0.7)(image.expand(20, 1, 9, 6))
    counts = [(results == x).flatten(1).all(1).sum() for x in (crop, crop.flip(3))]
    assert results.dtype == torch.float16 and sum(counts) == 20 and min(counts) > 0


def test_padding_is_in_the_order_of_the_axes():
    layer = RandomWarp((4, 4), padding_mode=("border", "zeros"))
    assert layer(torch.ones(1, 2, 2))[0].tolist() == [[0, 1, 1, 0]] * 4


class Scans(torch.utils.data.Dataset):
    def __init__(self):
        self.warp = pickle.loads(pickle.dumps(RandomWarp(rank=3, rotate=20, elastic=1)))

    def __len__(self):
        return 4

    def __getitem__(self, index):
        return self.warp(ramps((5, 6, 7))[0].float())


@pytest.mark.filterwarnings("ignore:.*multi-threaded.*fork")
def test_workers_draw_apart_and_repeat_under_a_seed():
    def epoch():
        torch.manual_seed(0)
        return torch.cat(list(torch.utils.data.DataLoader(Scans(), num_workers=2)))

    first = epoch()
    assert torch.equal(first, epoch()) and len(first.unique(dim=0)) == 4


IMAGE = torch.ones(2, 1, 4, 5)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: RandomWarp((4,)), "rank, or the length of size, must be from 2 to 3, got 1"),
        (lambda: RandomWarp((4, 4), rank=3), "size must hold 3 spatial lengths"),
        (lambda: RandomWarp(rotate=(-10, 10)), "rotate must be a number, got (-10, 10)"),
        (lambda: RandomWarp(shift=(-3, 3)), "shift must be finite and at least 0"),
        (lambda: RandomWarp(scale=(2, 1)), "scale must be (least, most)"),
        (lambda: RandomWarp(spacing=(1, 0)), "spacing must be finite and above 0"),
        (lambda: RandomWarp(flip=(2,)), "rank=2, each axis in flip must be from 0 to 1, got 2"),
        (lambda: RandomWarp(control_size=1), "control_size must be at least 2"),
        (lambda: RandomWarp(p=2), "p must be from 0 to 1"),
        (lambda: RandomWarp(padding_mode=["zeros"] * 3), "padding_mode must be one name, or 2"),
        (lambda: RandomWarp()(IMAGE[None]), "with rank=2 spatial axes, got (1, 2, 1, 4, 5)"),
        (lambda: RandomWarp()(IMAGE, IMAGE[:, 0]), "labels must be (2, C, 4, 5)"),
        (lambda: RandomWarp()(IMAGE, generator=0), "generator must be a torch.Generator"),
    ],
)
def test_a_wrong_argument_is_named(call, message):
    with pytest.raises((TypeError, ValueError), match=re.escape(message)):
        call()
