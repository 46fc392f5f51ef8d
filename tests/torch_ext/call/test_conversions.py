"""Matrices, sizes and fills in the forms in which people hold them."""

import numpy as np
import pytest
import torch

import torch_ext
from tests.support import needs
from torch_ext import affine_sample, correlate, deformable_attention, grid_sample, resample, warp

IMAGE = torch.arange(60.0).view(1, 3, 4, 5)
SWAP = [[0, 1, 0], [1, 0, 0]]
AWAY = torch.full((1, 2, 4, 5), 9.0)


def read_only(array):
    array.flags.writeable = False
    return array


FORMS = {
    "lists": lambda rows: rows,
    "tuples": lambda rows: tuple(map(tuple, rows)),
    "rows of arrays": lambda rows: list(np.array(rows)),
    "numpy's scalars": lambda rows: np.frompyfunc(np.float64, 1, 1)(np.array(rows)).tolist(),
    "float32": lambda rows: np.float32(rows),
    "big-endian": lambda rows: np.array(rows, ">f8"),
    "read-only": lambda rows: read_only(np.array(rows, float)),
    "negative strides": lambda rows: np.array(rows[::-1], float)[::-1],
    "int64": torch.tensor,
    "uint8": lambda rows: torch.tensor(rows, dtype=torch.uint8),
}


@pytest.mark.parametrize("form", FORMS)
def test_a_matrix_in_any_form(form, device):
    image, held = IMAGE.to(device), FORMS[form]
    matrix, theta = (x.to(device) if torch.is_tensor(x) else x for x in map(held, (SWAP, [SWAP])))
    assert torch.equal(resample(image, matrix, (5, 4)), image.mT)
    assert torch.equal(affine_sample(image, theta, (5, 4)), image.mT)


def test_a_list_and_an_array_keep_their_precision():
    ramp = torch.tensor([0, 1e6]).repeat(2**12).view(1, 1, -1)
    assert resample(ramp, [[0, 4096.0001]], [1]).item() == pytest.approx(100)
    assert resample(ramp, np.float32([[1e-4, 4096]]), [2]).flatten().tolist() == [0, 0]


@pytest.mark.parametrize("form", ["lists", "rows of arrays", "numpy's scalars", "float32", "int64"])
def test_such_a_matrix_is_compiled_and_exported(form):
    matrix = FORMS[form](SWAP)

    class Swap(torch.nn.Module):
        def forward(self, image):
            return resample(image, matrix, (5, 4))

    assert torch.equal(torch.compile(Swap(), fullgraph=True, backend="aot_eager")(IMAGE), IMAGE.mT)
    assert torch.equal(torch.export.export(Swap(), (IMAGE,)).module()(IMAGE), IMAGE.mT)


@pytest.mark.parametrize("held", [np.array, np.int32, torch.tensor])
def test_a_size_in_an_array(held):
    size = held([5, 4])
    assert torch.equal(resample(IMAGE, SWAP, size), IMAGE.mT)
    assert torch.equal(affine_sample(IMAGE, [SWAP], size), IMAGE.mT)
    assert torch_ext.splat(IMAGE, AWAY.movedim(1, -1), size).shape == (1, 3, 5, 4)
    assert torch_ext.nn.FeatureGrid(2, size).size == (5, 4)
    size[0] = 2
    assert torch.equal(resample(IMAGE, SWAP, size), IMAGE.mT[:, :, :2])


def test_counts_in_an_array():
    halved = resample(IMAGE, [[1, 0, 0], [0, 2, 0.5]], (2, 5), supersample=np.array([1, 2]))
    assert torch.equal(halved, IMAGE.unflatten(2, (2, 2)).mean(3))
    assert correlate(IMAGE, IMAGE, AWAY.movedim(1, -1), np.array([2, 0])).shape == (1, 1, 5, 4, 5)
    middles = torch.full((1, 1, 1, 3, 2), 0.5)
    value, sizes, points = torch.ones(1, 10, 1, 1), np.array([[2, 3], [2, 2]]), np.array([1, 2])
    assert deformable_attention(value, sizes, middles, middles[..., 0], points=points) == 1.5


FILLED = {
    "grid_sample": lambda x, fill: grid_sample(
        x, AWAY.movedim(1, -1), "linear", "constant", fill=fill
    ),
    "warp": lambda x, fill: warp(x, AWAY, "linear", "constant", fill=fill),
    "affine_sample": lambda x, fill: affine_sample(
        x, [[[0, 0, 9]] * 2], (4, 5), "linear", "constant", fill=fill
    ),
    "resample": lambda x, fill: resample(
        x, [[0, 0, 9]] * 2, (4, 5), "linear", "constant", fill=fill
    ),
}


@pytest.mark.parametrize("name", FILLED)
def test_a_tensor_fill_is_read_at_every_call_and_gets_no_gradient(name):
    fill = torch.tensor([1.0, 2, 3], requires_grad=True)
    forms = fill, fill.unbind(), fill[0], fill[:1].view(1, 1, 1, 1)
    for _ in range(2):
        results = [FILLED[name](IMAGE, each) for each in forms]
        colours = [each[0, :, 0, 0].tolist() for each in results]
        assert colours == [fill.tolist()] * 2 + [[fill[0].item()] * 3] * 2
        assert not any(each.requires_grad for each in results)
        fill.data += 10


def test_a_layer_keeps_a_tensor_fill_as_a_number():
    assert repr(torch_ext.nn.Warp(padding_mode="constant", fill=IMAGE.max()).fill) == "59.0"


class Darkest(torch.nn.Module):
    def forward(self, image):
        return warp(image, AWAY, "linear", "constant", fill=image.min())


@pytest.mark.parametrize("dtype", [torch.float32, torch.uint8])
def test_a_compiled_call_follows_a_tensor_fill(dtype):
    torch.compiler.reset()
    compiled = torch.compile(Darkest(), backend="aot_eager")
    for least in (3, 5, 7):
        assert (compiled(IMAGE.to(dtype) + least) == least).all()


@pytest.mark.parametrize(
    "export",
    [
        torch.export.export,
        lambda *call: torch.export.export(*call, strict=True),
        pytest.param(torch.jit.trace, marks=needs.torchscript),
    ],
)
def test_an_export_refuses_a_tensor_fill(export):
    with pytest.raises((TypeError, RuntimeError), match="an export would freeze"):
        export(Darkest(), (IMAGE,))
