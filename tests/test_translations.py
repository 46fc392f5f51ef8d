"""Each row of the guides' tables of other libraries agrees with its library, and so do recipes."""

import importlib
import re
from pathlib import Path

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from PIL import Image
from scipy import ndimage

import torch_ext
from tests.test_docs import PAGES, python_blocks

TABLES = [
    PAGES[f"guides/{name}.md"].read_text("utf-8").split("## From other libraries")[1]
    for name in ("augmentation", "scans")
]
ROWS = re.findall(r"^\| `(.*)` \| `(.*)` \|$", "".join(TABLES), re.M)


def picture(theirs):
    photo = importlib.import_module("skimage.data").astronaut()[100:196, 180:300].copy()
    tilt = [4e-4, -7e-4, 1] if "erspective" in theirs else [0, 0, 1]
    matrix = np.array([[0.93, -0.31, 9.2], [0.27, 1.08, -14.6], tilt])
    x = torch.from_numpy(photo).permute(2, 0, 1)[None]
    xy = np.random.default_rng(0).uniform(-30, 150, (20, 30, 2)).astype(np.float32)
    names = {"photo": photo, "M": matrix, "xy": xy, "size": (96, 120), "h": 96, "w": 120}
    return names | {"x": x if theirs.startswith("cv2") else x.double()}


def real_scan():
    nibabel = importlib.import_module("nibabel")
    importlib.import_module("nibabel.processing")
    scan = nibabel.load(Path(nibabel.__file__).parent / "tests/data/anatomical.nii")
    volume, lot = scan.get_fdata(), np.random.default_rng(0)
    scan = nibabel.Nifti1Image(volume, scan.affine)
    matrix = np.eye(4)
    matrix[:3] += lot.normal(0, 0.15, (3, 4))
    field = torch.from_numpy(lot.normal(0, 2, (1, 3, 3, 3, 3)))
    return {
        "scan": scan,
        "volume": volume,
        "x": torch.from_numpy(volume.copy())[None, None],
        "M": matrix,
        "target": scan.affine @ matrix,
        "size": (30, 37, 22),
        "ijk": lot.uniform(-9, 50, (3, 99)),
        "field": F.interpolate(field, volume.shape, mode="trilinear"),
    }


def test_every_row_is_read():
    assert len(ROWS) == sum(table.count("\n| ") - 1 for table in TABLES) > 0


@pytest.mark.parametrize(("theirs", "ours"), ROWS, ids=[theirs[:30] for theirs, _ in ROWS])
def test_a_row_agrees_with_its_library(theirs, ours):
    library = theirs.split(".")[0]
    names = picture(theirs) if library in ("cv2", "kornia") else real_scan()
    names |= vars(torch_ext) | {
        "torch": torch,
        "inv": torch.linalg.inv,
        "m": torch.tensor(names["M"]),
        "A": names["M"][:2],
        "a": torch.tensor(names["M"][:2]),
    }
    names[library] = ndimage if library == "ndimage" else importlib.import_module(library)
    expected, found = torch.as_tensor(eval(theirs, names)), eval(ours, names)
    if library == "cv2":  # both round to whole grey levels, from sums in different orders
        difference = found[0].permute(1, 2, 0).int() - expected
        assert (
            difference.abs().max() <= 1 and difference.count_nonzero() < 0.05 * difference.numel()
        )
    else:  # kornia builds its grid in float32
        error = (1e-4 if library == "kornia" else 1e-9) * expected.abs().max()
        torch.testing.assert_close(found.reshape(expected.shape), expected, rtol=0, atol=error)


def test_torchs_antialiased_resize_is_pils():
    photo = importlib.import_module("skimage.data").astronaut()
    theirs = np.asarray(Image.fromarray(photo).resize((150, 110), Image.Resampling.BILINEAR))
    x = torch.from_numpy(photo).permute(2, 0, 1)[None]
    found = F.interpolate(x, (110, 150), mode="bilinear", antialias=True)[0].permute(1, 2, 0)
    assert np.abs(found.int().numpy() - theirs).max() <= 1


@pytest.fixture(scope="module")
def recipes():
    exec("\n".join(python_blocks("guides/flow.md")), names := {})
    torch.manual_seed(0)
    return names


def test_the_pyramid_lookup_is_rafts(recipes):
    first, second = torch.randn(2, 2, 9, 16, 24).double()
    coords = torch.rand(2, 2, 16, 24).double() * 20
    volume = (first.flatten(2).mT @ second.flatten(2)).view(-1, 1, 16, 24) / 3
    offsets = torch.stack(torch.meshgrid(*[torch.arange(-4, 5)] * 2, indexing="ij"), -1)
    expected = []
    for level in range(4):
        grid = coords.permute(0, 2, 3, 1).reshape(-1, 1, 1, 2) / 2**level + offsets
        grid = 2 * grid / (grid.new_tensor(volume.shape[:1:-1]) - 1) - 1
        expected.append(F.grid_sample(volume, grid, align_corners=True).view(2, 16, 24, 81))
        volume = F.avg_pool2d(volume, 2)
    ours = recipes["lookup"](first, recipes["pyramid"](second), coords)
    torch.testing.assert_close(ours, torch.cat(expected, -1).permute(0, 3, 1, 2))
