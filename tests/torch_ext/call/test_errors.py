"""Bad input gets an error that names the argument, what came and what would work."""

import numpy as np
import pytest
import torch

from torch_ext import (
    affine_sample,
    correlate,
    deformable_attention,
    grid_sample,
    nn,
    resample,
    splat,
    spline_coefficients,
    warp,
)

IMAGE, GRID = torch.zeros(2, 3, 4, 5), torch.zeros(2, 4, 5, 2)
FLOW, THETA = torch.zeros(2, 2, 4, 5), torch.zeros(2, 2, 3)
LABELS = IMAGE.to(torch.uint8)
VALUE, SIZES = torch.zeros(2, 26, 3, 4), [(4, 5), (2, 3)]
LOCATIONS, WEIGHTS = torch.zeros(2, 7, 3, 2, 4, 2), torch.zeros(2, 7, 3, 2, 4)


def attend(value=VALUE, sizes=SIZES, locations=LOCATIONS, weights=WEIGHTS, **options):
    return deformable_attention(value, sizes, locations, weights, **options)


def attend_flat(points):
    return attend(locations=LOCATIONS.flatten(3, 4), weights=WEIGHTS.flatten(3), points=points)


WRONG_VALUES = {
    r"come to 26 pixels, but value .* has S = 25": lambda: attend(VALUE[:, 1:]),
    r"value must be \(N, S, heads, C\)": lambda: attend(VALUE.flatten(2)),
    r"sizes must be at least 1": lambda: attend(sizes=[(-4, -5), (2, 3)]),
    r"2 lengths for each of 2 levels": lambda: attend(sizes=[(2, 13)]),
    r"as a location has components": lambda: attend(sizes=[(4, 5, 2, 3)]),
    r"fill must be one number, or one per": lambda: nn.Warp(fill=[]),
    r"each of the 4 channels": lambda: nn.FeatureGrid(4, (2,), padding_mode="border", fill=[1, 2]),
    r"gives the features no gradient": lambda: nn.FeatureGrid(4, (2,), mode="label"),
    r"the same number of lengths": lambda: attend(sizes=[(4, 5), (6,)]),
    r"locations must be \(N, Q, 3, levels, P, D\)": lambda: attend(locations=LOCATIONS[:, :, :2]),
    r"locations must be \(N, Q, 3, K, D\) with `points`": lambda: attend(points=[4, 4]),
    r"locations must be \(2, Q, 3, 7, 2\).*points \[4, 3\]": lambda: attend_flat([4, 3]),
    r"points must be at least 0": lambda: attend_flat([9, -1]),
    r"weights must be \(N, 7, 3, 2, 4\)": lambda: attend(weights=WEIGHTS.mT),
    r"must have the same batch size, or 1": lambda: attend(VALUE.repeat(2, 1, 1, 1)),
    r"weights must be \(N, 4, 5\)": lambda: grid_sample(IMAGE, GRID, weights=GRID),
    r"queries must be \(N, 3, ": lambda: correlate(FLOW, IMAGE, GRID, 1),
    r"centres must be \(N, 4, 5, 2\)": lambda: correlate(IMAGE, IMAGE, FLOW, 1),
    r"radius must be at least 0": lambda: correlate(IMAGE, IMAGE, GRID, -1),
    r"radius must be one int, or 2": lambda: correlate(IMAGE, IMAGE, GRID, (1, 1, 1)),
    r"a window of at most": lambda: correlate(IMAGE, IMAGE, GRID, 10**6),
    r'use "zeros" and not "constant"': lambda: correlate(IMAGE, IMAGE, GRID, 1, "constant"),
    r"matrix must be \(N, 2, 3\) or \(N, 3, 3\)": lambda: resample(IMAGE, torch.eye(4), (4, 5)),
    r"as in input\[None\]": lambda: resample(IMAGE[0], torch.eye(3), (4, 5)),
    r"supersample must be at least 1": lambda: resample(IMAGE, THETA, (4, 5), supersample=0),
    r"supersample must be one int, or 2": lambda: resample(
        IMAGE, THETA, (4, 5), supersample=[2] * 3
    ),
    r"at most 16384 samples": lambda: resample(IMAGE, THETA, (4, 5), supersample=10**6),
    r"each of the 3 channels": lambda: warp(IMAGE, FLOW, "linear", "constant", fill=[1, 2]),
    r"fill must be one number, or \(C,\), got a tensor": lambda: warp(IMAGE, FLOW, fill=THETA),
    r"labels cannot be weighted": lambda: grid_sample(IMAGE, GRID, "label", weights=GRID[..., 0]),
    r"fill=256 does not": lambda: warp(LABELS, FLOW, "linear", "constant", fill=[1, 2, 256]),
    r"fill=.*contradicts": lambda: spline_coefficients(IMAGE, fill=[0, 0, 1]),
    r"mode='label' has no adjoint": lambda: splat(LABELS, GRID, (4, 5), "label"),
    r"input must be \(N, C, \*spatial\).*got \(4, 5\)": lambda: grid_sample(IMAGE[0, 0], GRID),
    r"1 to 3 spatial axes": lambda: grid_sample(IMAGE[None, None], GRID),
    r"no empty spatial axis, got \(2, 3, 0, 5\)": lambda: grid_sample(IMAGE[:, :, :0], GRID),
    r"grid must be \(N, \*points, 2\).*got \(2, 2, 4, 5\)": lambda: grid_sample(IMAGE, FLOW),
    r"at least one point axis": lambda: grid_sample(IMAGE, GRID[:, 0, 0]),
    r"same batch size, or one of them 1": lambda: grid_sample(IMAGE, GRID.repeat(2, 1, 1, 1)),
    r"input is on cpu and grid on meta": lambda: grid_sample(IMAGE, GRID.to("meta")),
    r"mode must be one of 'bilinear'.*got 'area'": lambda: grid_sample(IMAGE, GRID, "area"),
    r"mode must be one of .*got \['nearest'\]": lambda: grid_sample(IMAGE, GRID, ["nearest"]),
    r"padding_mode must be one of .*got 'wrap'": lambda: grid_sample(IMAGE, GRID, "linear", "wrap"),
    r"one name, or 2 for 2-D": lambda: grid_sample(IMAGE, GRID, "linear", ("zeros",) * 3),
    r"one per grid component, got \(\)": lambda: grid_sample(IMAGE, GRID, "linear", ()),
    r"coords must be one of .*got 'flow'": lambda: grid_sample(IMAGE, GRID, coords="flow"),
    r"order must be one of 'xy', 'ij', got 'yx'": lambda: warp(IMAGE, FLOW, order="yx"),
    r'fill=1.* use padding_mode="constant"': lambda: grid_sample(IMAGE, GRID, fill=1),
    r"fill=nan contradicts": lambda: warp(IMAGE, FLOW, "linear", ("zeros", "border"), fill=np.nan),
    r"does not fit torch.float16": lambda: warp(IMAGE.half(), FLOW, "linear", "border", fill=1e6),
    r"fill=-1 does not .* 0 to 255": lambda: warp(LABELS, FLOW, "nearest", "constant", fill=-1),
    r"fill=0.5 does not fit": lambda: warp(LABELS, FLOW, "nearest", "constant", fill=0.5),
    r"flow must be \(N, 2, 4, 5\).*got \(2, 4, 5, 2\)": lambda: warp(IMAGE, GRID),
    r"theta must be \(N, 2, 3\).*got \(2, 3\)": lambda: affine_sample(IMAGE, THETA[0], (4, 5)),
    r"size must hold 2 .*without N and C": lambda: affine_sample(IMAGE, THETA, IMAGE.shape),
    r"input\[None, None\]": lambda: affine_sample(IMAGE[0], THETA, (3, 4, 5)),
    r"at least 0.*got \(4, -1\)": lambda: affine_sample(IMAGE, THETA, (4, -1)),
    r"fewer than 2\^63 elements": lambda: affine_sample(IMAGE, THETA, (2**40, 2**40)),
    r"result .* fewer than 2\^63": lambda: affine_sample(IMAGE, THETA, (2**40, 2**22)),
    r"result .* smaller size": lambda: splat(IMAGE, GRID, (2**40, 2**22)),
    r"size must hold 1 to 3": lambda: splat(IMAGE, GRID, IMAGE.shape),
    r"at least 1.*got \(0, 5\)": lambda: splat(IMAGE, GRID, (0, 5)),
    r"values must be \(N, C, 4, 5\)": lambda: splat(IMAGE.mT, GRID, (4, 5)),
}
WRONG_TYPES = {
    r"sizes must list each level": lambda: attend(sizes=torch.tensor(SIZES).float()),
    r"each entry of sizes must be a sequence": lambda: attend(sizes=[20, 6]),
    r"value must be float16": lambda: attend(VALUE.long()),
    r"input must be float16.*uint8": lambda: grid_sample(LABELS, GRID, weights=GRID[..., 0]),
    r"queries and input must have one type": lambda: correlate(IMAGE.double(), IMAGE, GRID, 1),
    r"radius must be an int": lambda: correlate(IMAGE, IMAGE, GRID, 1.5),
    r"matrix must be a tensor, an array or .*got None": lambda: resample(IMAGE, None, (4, 5)),
    r"rows of one length, got \[\[1, 0\], \[1\]\]": lambda: resample(IMAGE, [[1, 0], [1]], (4, 5)),
    r"real numbers.*got array": lambda: resample(IMAGE, np.eye(3) * 1j, (4, 5)),
    r"theta .* join them with torch.stack": lambda: affine_sample(IMAGE, list(THETA), (4, 5)),
    r"size must be .*got \[4.0, 5.0\]": lambda: resample(IMAGE, THETA, np.array([4.0, 5])),
    r"cannot average": lambda: resample(LABELS.long(), THETA, (4, 5), "nearest", supersample=2),
    r"values is torch.uint8, which": lambda: splat(LABELS, GRID, (4, 5)),
    r"input must be a torch.Tensor, got ndarray": lambda: grid_sample(IMAGE.numpy(), GRID),
    r"flow must be a torch.Tensor, got NoneType": lambda: warp(IMAGE, None),
    r"input must be a dense tensor": lambda: grid_sample(IMAGE.to_sparse(), GRID),
    r"got torch.int64; convert it, as in grid.float": lambda: grid_sample(IMAGE, GRID.long()),
    r"input must be .*got torch.complex64": lambda: grid_sample(IMAGE.cfloat(), GRID),
    r'int32.*input.float\(\), or use mode="nearest"': lambda: grid_sample(LABELS.int(), GRID),
    r"align_corners must be .*got 'yes'": lambda: grid_sample(IMAGE, GRID, align_corners="yes"),
    r"fill must be a number, got str": lambda: grid_sample(IMAGE, GRID, fill="white"),
    r"size must be a sequence of ints.*got 4": lambda: affine_sample(IMAGE, THETA, 4),
    r"size must be .*got \(4.0, 5\)": lambda: splat(IMAGE, GRID, (4.0, 5)),
}


@pytest.mark.parametrize("message", [*WRONG_VALUES, *WRONG_TYPES])
def test_a_wrong_argument_is_named(message):
    with pytest.raises(ValueError if message in WRONG_VALUES else TypeError, match=message):
        (WRONG_VALUES | WRONG_TYPES)[message]()


def test_numbers_may_come_from_numpy_or_tensors():
    outside = torch.tensor([[[0.0, 0, 9], [0, 0, 9]]])
    size = [np.int64(2), torch.tensor(3)]
    result = affine_sample(IMAGE, outside, size, "linear", "constant", np.True_, fill=np.float32(2))
    assert torch.equal(result, torch.full((2, 3, 2, 3), 2.0))


@pytest.mark.parametrize(
    ("call", "hint"),
    [
        (lambda: affine_sample(IMAGE[0], THETA[:1], (4, 5)), "input"),
        (lambda: affine_sample(IMAGE, THETA[0], (4, 5)), "theta"),
        (lambda: grid_sample(IMAGE[0], GRID[:1]), "input"),
        (lambda: warp(IMAGE[0], FLOW[0]), r"input\[None\] and flow"),
        (lambda: splat(IMAGE[0], GRID, (4, 5)), "values"),
        (lambda: nn.DeformationField((2, 2))(IMAGE[0]), "input"),
    ],
)
def test_a_missing_batch_axis_is_pointed_out(call, hint):
    with pytest.raises(ValueError, match=rf"batch axis is missing, add it, as in {hint}\[None\]$"):
        call()


@pytest.mark.parametrize("fill", [range(3), np.arange(3), [np.float32(0), True, 2]])
def test_a_fill_per_channel_may_be_any_sequence(fill):
    assert warp(IMAGE, FLOW + 9, "linear", "constant", fill=fill)[0, :, 0, 0].tolist() == [0, 1, 2]
