"""The Triton kernels know a mode only by its row."""

import numpy as np
import pytest
import torch
from scipy import ndimage

from torch_ext.call.modes import MODES, Mode
from torch_ext.call.spec import Spec
from torch_ext.dispatch import plans

SIXTHS = {-1: (1, -3, 3, -1), 0: (4, 0, -6, 3), 1: (1, 3, 3, -3), 2: (0, 0, 0, 1)}
SPLINE = Mode(("spline",), {k: tuple(n / 6 for n in row) for k, row in SIXTHS.items()}, True)


@pytest.mark.parametrize("backend", ["cuda"], indirect=True)
@pytest.mark.parametrize(("padding", "scipys"), [("reflection", "mirror"), ("border", "nearest")])
def test_a_cubic_spline_is_just_a_row(padding, scipys, backend, monkeypatch):
    monkeypatch.setitem(MODES, "spline of a test", SPLINE)
    lot = np.random.default_rng(0)
    image, points = lot.normal(size=(6, 7)), lot.uniform(-4, 10, (50, 2))
    spec = Spec("spline of a test", (padding,) * 2, True, "pixel", "ij", 0.0, (0, 0), False)
    tensors = (torch.from_numpy(each).to(backend) for each in (image[None, None], points[None]))
    ours = plans.pull(*tensors, (50,), spec, "cuda")
    expected = ndimage.map_coordinates(image, points.T, order=3, mode=scipys, prefilter=False)
    np.testing.assert_allclose(ours[0, 0].cpu(), expected, rtol=0, atol=1e-13)
