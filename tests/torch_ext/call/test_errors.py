"""Bad input gets an error that names the argument, what came and what would work."""

import numpy as np
import pytest
import torch

from torch_ext import affine_sample, grid_sample, nn, splat, warp

IMAGE, GRID = torch.zeros(2, 3, 4, 5), torch.zeros(2, 4, 5, 2)
FLOW, THETA = torch.zeros(2, 2, 4, 5), torch.zeros(2, 2, 3)
LABELS = IMAGE.to(torch.uint8)

WRONG_VALUES = {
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
    r"at least 0.*got \(4, -1\)": lambda: affine_sample(IMAGE, THETA, (4, -1)),
    r"fewer than 2\^63 elements": lambda: affine_sample(IMAGE, THETA, (2**40, 2**40)),
    r"size must hold 1 to 3": lambda: splat(IMAGE, GRID, IMAGE.shape),
    r"at least 1.*got \(0, 5\)": lambda: splat(IMAGE, GRID, (0, 5)),
    r"values must be \(N, C, 4, 5\)": lambda: splat(IMAGE.mT, GRID, (4, 5)),
}
WRONG_TYPES = {
    r"input must be a torch.Tensor, got ndarray": lambda: grid_sample(IMAGE.numpy(), GRID),
    r"flow must be a torch.Tensor, got NoneType": lambda: warp(IMAGE, None),
    r"input must be a dense tensor": lambda: grid_sample(IMAGE.to_sparse(), GRID),
    r"got torch.int64; convert it, as in grid.float": lambda: grid_sample(IMAGE, GRID.long()),
    r"input must be .*got torch.complex64": lambda: grid_sample(IMAGE.cfloat(), GRID),
    r'int32.*input.float\(\), or use mode="nearest"': lambda: grid_sample(LABELS.int(), GRID),
    r"align_corners must be .*got 'yes'": lambda: grid_sample(IMAGE, GRID, align_corners="yes"),
    r"fill must be a number, got Tensor": lambda: grid_sample(IMAGE, GRID, fill=torch.zeros(3)),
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
