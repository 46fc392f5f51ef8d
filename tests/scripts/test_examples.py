"""Brief runs of the demo and the examples, and the demo's reading of image files."""

import re
import runpy
import sys

import numpy as np
import onnxruntime
import pytest
from PIL import ExifTags, Image

from scripts.examples.alignment import images

DEMO = "scripts.examples.alignment"
SHADES = np.add.outer(np.arange(0, 60, 2), np.arange(0, 200, 4)).clip(0, 255).astype(np.uint8)
GREY = Image.fromarray(SHADES)


@pytest.fixture
def run(monkeypatch, capsys, tmp_path):
    def run(module, *arguments):
        arguments = [module, "--brief", "--output", tmp_path / "output", *arguments]
        monkeypatch.setattr(sys, "argv", list(map(str, arguments)))
        runpy.run_module(module, run_name="__main__")
        return capsys.readouterr().out

    return run


def figures(label, text):
    return [float(each) for each in re.findall(r"\d+\.\d+", re.search(f"{label}.*", text)[0])]


def assert_picture_and_model(stem, *shapes):
    with Image.open(stem.with_suffix(".png")) as picture:
        assert np.asarray(picture.convert("L")).std() > 10
    model = stem.with_suffix(".onnx")
    session = onnxruntime.InferenceSession(model, providers=["CPUExecutionProvider"])
    (output,) = session.run(None, {session.get_inputs()[0].name: np.zeros(shapes[0], np.float32)})
    assert output.shape == shapes[-1]


def test_spatial_transformer(run, tmp_path):
    printed = run("scripts.examples.spatial_transformer")
    assert figures("accuracy without", printed) and figures("accuracy with ", printed)
    assert_picture_and_model(tmp_path / "output/spatial_transformer", (7, 1, 28, 28), (7, 10))


@pytest.mark.filterwarnings("ignore:.*multi-threaded.*fork")
def test_segmentation(run, tmp_path):
    assert 0 <= figures("Dice", run("scripts.examples.segmentation"))[0] <= 1
    assert_picture_and_model(tmp_path / "output/segmentation", (1, 1, 5, 6, 7), (1, 4, 5, 6, 7))


def test_registration(run, tmp_path):
    before, after = figures("Dice", run("scripts.examples.registration"))
    assert after > before + 0.02
    assert_picture_and_model(tmp_path / "output/registration", (1, 1, 9, 11, 10))


def test_signed_distance(run, tmp_path):
    (slope_error,) = figures("slope", run("scripts.examples.signed_distance"))
    assert slope_error < 0.95  # a flat field has 1
    assert_picture_and_model(tmp_path / "output/signed_distance", (5, 2), (5,))


def test_the_demo_recovers_the_disparity(run, tmp_path):
    before, _, after, _ = figures("true disparity", printed := run(DEMO))
    assert after < before / 2
    assert len(figures("in onnxruntime:", printed)) == 3
    assert float(re.search("results differ by (.*)", printed)[1]) < 1e-3
    assert_picture_and_model(tmp_path / "output/demo", (1, 3, 37, 23))


@pytest.mark.parametrize(
    ("name", "reason"),
    [
        ("missing.png", "No such file"),
        ("text.png", "not an image"),
        ("cut.png", "damaged"),
        ("", "directory"),
    ],
)
def test_an_unreadable_image_gets_one_line_and_status_2(run, capsys, tmp_path, name, reason):
    GREY.save(tmp_path / "good.png")
    (tmp_path / "text.png").write_text("no picture")
    (tmp_path / "cut.png").write_bytes((tmp_path / "good.png").read_bytes()[:60])
    with pytest.raises(SystemExit) as stop:
        run(DEMO, tmp_path / "good.png", tmp_path / name)
    (line,) = capsys.readouterr().err.splitlines()
    assert stop.value.code == 2
    assert str(tmp_path / name) in line and reason in line


@pytest.mark.parametrize(
    ("name", "image"),
    [
        ("grey.png", GREY),
        ("rgba.png", GREY.convert("RGBA")),
        ("palette.gif", GREY.convert("P")),
        ("cmyk.tiff", GREY.convert("CMYK")),
        ("12-of-16-bits.png", Image.fromarray(SHADES.astype(np.uint16) * 16)),
        ("big-endian.tiff", Image.fromarray((SHADES * np.uint16(257)).astype(">u2"))),
        ("float.tiff", Image.fromarray(np.where(SHADES, SHADES / 255, np.nan).astype(np.float32))),
    ],
)
def test_every_pixel_format_reads_as_the_same_picture(tmp_path, name, image):
    image.save(tmp_path / name)
    read = np.asarray(images.read_image(tmp_path / name), int)
    assert read.shape == (*SHADES.shape, 3)
    assert np.abs(read - SHADES[..., None]).max() <= 3


def test_transparent_pixels_are_white(tmp_path):
    Image.new("LA", (4, 4), (30, 0)).save(tmp_path / "clear.png")
    assert np.asarray(images.read_image(tmp_path / "clear.png")).min() == 255


def test_a_photograph_is_turned_as_its_exif_says(tmp_path):
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = 6  # turn clockwise to view
    Image.fromarray(np.rot90(SHADES)).save(tmp_path / "phone.jpg", exif=exif, quality=95)
    read = np.asarray(images.read_image(tmp_path / "phone.jpg"), int)
    assert np.abs(read[..., 0] - SHADES).max() <= 3


@pytest.mark.parametrize("size", [(1, 1), (5000, 3), (3000, 2000)])
def test_any_two_sizes_come_to_one_modest_size(tmp_path, size):
    Image.new("L", size, 51).save(tmp_path / "flat.png")
    fixed, moving = images.to_working_size(
        images.read_image(tmp_path / "flat.png"), GREY.convert("RGB")
    )
    assert fixed.shape == moving.shape
    assert min(fixed.shape[2:]) >= 32 and fixed[0, 0].size < 110_000
    assert np.allclose(fixed, 0.2)


def test_too_many_pixels_are_refused(tmp_path, monkeypatch):
    GREY.save(tmp_path / "large.png")
    monkeypatch.setattr(Image, "MAX_IMAGE_PIXELS", Image.MAX_IMAGE_PIXELS)  # restored afterwards
    monkeypatch.setattr(images, "MAX_FILE_PIXELS", SHADES.size - 1)
    with pytest.raises(images.UnreadableImage, match="megapixels"):
        images.read_image(tmp_path / "large.png")
