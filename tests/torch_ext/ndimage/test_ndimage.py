"""`torch_ext.ndimage`, against SciPy."""

import inspect
import re
import subprocess
import sys

import numpy as np
import pytest
import torch
from scipy import ndimage as scipys

from torch_ext import ndimage

MODES = "constant grid-constant nearest mirror reflect grid-mirror wrap grid-wrap".split()  # noqa: SIM905
TYPES = "f8 f4 u1 i2 f8 i8 u2 i4 i1 u4 u8".split()  # noqa: SIM905
FUNCTIONS = ["affine_transform", "map_coordinates", "zoom", "rotate", "shift"]

pytestmark = pytest.mark.filterwarnings("ignore:It is recommended")


def drawn(name, seed, shortest):
    """Odd seeds have coordinates in quarters, which fall on ties and on the cut-off."""
    lot = np.random.default_rng(seed)
    rank = lot.integers(2 if name == "rotate" else 1, 4 if name == "map_coordinates" else 5)
    shape = lot.integers(shortest, shortest + 5, rank)
    image = lot.uniform(0 if "u" in TYPES[seed % 11] else -100, 100, shape).astype(TYPES[seed % 11])

    def numbers(scale, *size):
        values = lot.normal(0, scale, size)
        return np.round(values * 4) / 4 if seed % 2 else values

    if name == "map_coordinates":
        return image, (numbers(2 * shortest + 4, rank, 5, 6),), {}
    if name == "shift":
        return image, (numbers(6, rank) * lot.integers(0, 2, rank),), {}
    if name == "zoom":  # to lengths of 2^k + 1 or 2^k, so that SciPy's last coordinate is exact
        grid_mode = bool(seed % 2)
        size = 2 ** lot.integers(1, 4, rank) + (not grid_mode)
        return image, (size / shape,), {"grid_mode": grid_mode}
    if name == "rotate":
        angle = 90 * lot.integers(-5, 5) if seed % 2 else lot.uniform(-400, 400)
        return image, (angle, tuple(lot.permutation(rank)[:2]), bool(seed % 3)), {}
    moved, matrix, offset = lot.permutation(rank)[:3], np.eye(rank), np.zeros(rank)
    matrix[np.ix_(moved, moved)] += numbers(0.5, len(moved), len(moved))
    offset[moved], shape[moved] = numbers(3, len(moved)), lot.integers(1, 12, len(moved))
    return (
        image,
        (np.diag(matrix.diagonal()) if seed % 5 == 0 else matrix, offset, tuple(shape)),
        {},
    )


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize("order", [0, 1, 3])
@pytest.mark.parametrize("name", FUNCTIONS)
def test_drawn_problems(name, order, mode):
    # SciPy's "reflect" prefilter is inexact on short axes.
    shortest = 12 if order == 3 and mode in ("reflect", "grid-mirror") else 1
    for seed in range(22):
        image, arguments, options = drawn(name, seed, shortest)
        prefilter = seed % 7 > 0 or image.ndim > 3
        options |= {"order": order, "mode": mode, "cval": 7, "prefilter": prefilter}
        ours, theirs = (getattr(x, name)(image, *arguments, **options) for x in (ndimage, scipys))
        assert (ours.dtype, ours.shape) == (theirs.dtype, theirs.shape), seed
        if (name, order, seed % 2) == (
            "rotate",
            0,
            0,
        ):  # the centre may be within rounding of a tie
            centre = tuple(
                n // 2 if a in arguments[1] else slice(None) for a, n in enumerate(ours.shape)
            )
            ours[centre] = theirs[centre]
        if image.dtype.kind == "f" or order < 3:
            error = {"float64": 1e-9, "float32": 2e-4}.get(image.dtype.name, 0)
            np.testing.assert_allclose(ours, theirs, rtol=0, atol=error, err_msg=f"seed {seed}")
        else:  # a cubic's weights are inexact, so a result of exactly one half may fall either way
            exact = getattr(scipys, name)(image, *arguments, output=float, **options)
            ties = np.abs(exact % 1 - 0.5) < 1e-9
            assert np.abs(ours.astype(float) - theirs).max(initial=0) <= 1, seed
            np.testing.assert_array_equal(ours[~ties], theirs[~ties], f"seed {seed}")


@pytest.mark.parametrize("mode", MODES)
def test_the_filters(mode):
    image = np.random.default_rng(0).integers(0, 99, (14, 1, 15, 16))
    for name, options in (("spline_filter", {}), ("spline_filter1d", {"axis": -2})):
        ours, theirs = (getattr(x, name)(image, mode=mode, **options) for x in (ndimage, scipys))
        np.testing.assert_allclose(ours, theirs, rtol=0, atol=1e-9)


@pytest.mark.parametrize("name", ndimage.__all__)
def test_the_signatures_are_scipys(name):
    ours, theirs = (inspect.signature(getattr(x, name)).parameters for x in (ndimage, scipys))
    assert [(x.name, x.kind, x.default) for x in ours.values()] == [
        (x.name, x.kind, x.default) for x in theirs.values()
    ]


PHOTO = np.random.default_rng(0).uniform(0, 99, (6, 7, 3))


@pytest.mark.parametrize(
    "held",
    [
        PHOTO.astype(">f8"),
        np.broadcast_to(PHOTO, PHOTO.shape),
        np.asfortranarray(PHOTO),
        PHOTO[::-1, ::-1].copy()[::-1, ::-1],
        np.rec.fromarrays([PHOTO.astype("u1"), PHOTO])["f1"],
        PHOTO.tolist(),
    ],
)
def test_an_array_however_it_is_held(held):
    np.testing.assert_allclose(ndimage.rotate(held, 20), scipys.rotate(PHOTO, 20), atol=1e-9)


def test_the_output_may_be_the_input_and_is_otherwise_new():
    image = PHOTO.copy()
    assert not np.shares_memory(ndimage.shift(image, 0), image)
    assert ndimage.shift(image, 1, output=image) is image
    np.testing.assert_allclose(image, scipys.shift(PHOTO, 1), atol=1e-9)


@pytest.mark.parametrize("mode", ["constant", "reflect", "nearest"])
def test_tensors_have_gradients(mode, device):
    def calls(image, matrix):
        return (
            ndimage.affine_transform(image, matrix, mode=mode),
            ndimage.map_coordinates(image, matrix + 0.3, mode=mode),
            ndimage.shift(image, matrix[:, 2], mode=mode),
            ndimage.rotate(image, 30 + matrix[0, 0], mode=mode),
        )

    arrays = PHOTO[:4, :5, 0], np.array([[0.9, 0, 0.13], [0, 1.1, 0.21]])
    tensors = [torch.tensor(each, device=device, requires_grad=True) for each in arrays]
    expected = torch.from_numpy(scipys.affine_transform(*arrays, mode=mode))
    torch.testing.assert_close(calls(*tensors)[0].cpu(), expected, rtol=0, atol=1e-2)
    assert torch.autograd.gradcheck(calls, tensors, fast_mode=True, nondet_tol=1e-12)


def test_where_scipy_is_wrong():
    assert ndimage.zoom(np.ones(512), 224 / 512, order=1)[-1] == 1
    row = np.array([1.0, 5, 2])
    through = scipys.correlate1d(ndimage.spline_filter(row, mode="reflect"), [1 / 6, 4 / 6, 1 / 6])
    np.testing.assert_allclose(through, row, rtol=1e-14)
    moved = ndimage.shift(np.full(30, 7), 3, float, mode="grid-constant", cval=7.9)
    np.testing.assert_allclose(moved[:4], [7.9, 7.9, 7.9, 7])
    for large, dtype in ((2**62 + 1, "i8"), (2**64 - 3, "u8")):
        moved = ndimage.shift(np.array([large, 0], dtype), 1, order=0, cval=large + 1)
        assert moved.tolist() == [large + 1, large]


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize("order", [1, 3])
def test_a_nan_coordinate(mode, order):
    call = np.arange(30.0), [[1.5, np.nan]], None, order, mode, 7
    np.testing.assert_allclose(ndimage.map_coordinates(*call), scipys.map_coordinates(*call))


def test_a_factor_and_an_output_keep_their_own_types():
    for length in range(5, 100, 10):
        call = np.ones(length), np.float32(0.7), ">f4"
        ours, theirs = ndimage.zoom(*call), scipys.zoom(*call)
        assert (ours.shape, ours.dtype) == (theirs.shape, theirs.dtype)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: ndimage.zoom(PHOTO, 2, order=2), "the spline orders 0, 1 and 3, got 2"),
        (lambda: ndimage.zoom(PHOTO * 1j, 2), "input must hold real numbers"),
        (lambda: ndimage.zoom(PHOTO, (2, 2)), "one for each of 3 axes"),
        (lambda: ndimage.zoom(PHOTO, 2, PHOTO), "output must have the shape (12, 14, 6)"),
        (lambda: ndimage.shift(PHOTO, 1, mode="edge"), "mode must be one of"),
        (lambda: ndimage.rotate(PHOTO, 1, (0, 3)), "two of the input's 3 axes"),
        (lambda: ndimage.affine_transform(PHOTO, np.eye(2)), "matrix must be (3, 3)"),
        (lambda: ndimage.affine_transform(PHOTO, np.ones((4, 4))), "must end in the row"),
        (lambda: ndimage.affine_transform(PHOTO[None], np.ones((4, 4))), "at most 3 axes at once"),
        (lambda: ndimage.map_coordinates(PHOTO, [[0], [0]]), "coordinates must be (3, *points)"),
    ],
)
def test_what_we_cannot_do_is_said(call, message):
    with pytest.raises(ValueError, match=re.escape(message)):
        call()


@pytest.mark.slow
def test_scipys_own_tests(tmp_path):
    """Every case that we accept passes. docs/reference/semantics.md has the counts."""
    command = [sys.executable, "-m", "pytest", "-q", "-p", "tests.support.scipy_plugin", "--pyargs"]
    run = subprocess.run(
        [
            *command,
            "scipy.ndimage.tests.test_interpolation",
            "-c",
            "/dev/null",
            f"--rootdir={tmp_path}",
        ],
        capture_output=True,
        text=True,
    )
    assert run.returncode == 0, run.stdout[-4000:]
    assert int(re.search(r"(\d+) passed", run.stdout)[1]) > 300
