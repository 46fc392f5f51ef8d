"""`patch()` and torchvision's geometric transforms, which are their own oracle."""

import math
import subprocess
import sys
from functools import partial

import pytest
import torch
from torchvision import tv_tensors
from torchvision.transforms import InterpolationMode, v2
from torchvision.transforms.v2.functional import _geometry, affine, elastic, perspective, rotate

import torch_ext
from torch_ext.patching import torchvision_transforms

NEAREST, BILINEAR = InterpolationMode.NEAREST, InterpolationMode.BILINEAR
HEIGHT, WIDTH = 75, 100
CORNERS = [[0, 0], [WIDTH, 0], [WIDTH, HEIGHT], [0, HEIGHT]]
FIELD = torch.randn(1, HEIGHT, WIDTH, 2, generator=torch.Generator().manual_seed(0)) / 20


def moved(angle=0, translate=(0, 0), scale=1, shear=0, **options):
    return partial(affine, angle=angle, translate=translate, scale=scale, shear=shear, **options)


def projected(*corners):
    return partial(perspective, startpoints=CORNERS, endpoints=corners)


FORMS = {
    "affine": moved(17.3, (3, -2.2), 0.87, (5, 2), center=[20, 31]),
    "rotate": partial(rotate, angle=-41.7, expand=True),
    "perspective": projected([7, 3], [88, 11], [97, 70], [2, 59]),
    "elastic": partial(elastic, displacement=FIELD),
}
each_form = pytest.mark.parametrize("name", FORMS)


def picture(dtype=torch.uint8, *shape):
    levels = torch.rand(shape or (3, HEIGHT, WIDTH), generator=torch.Generator().manual_seed(1))
    most = 1 if dtype.is_floating_point or dtype == torch.bool else torch.iinfo(dtype).max
    levels = levels * min(most, 2**24)
    return (levels if dtype.is_floating_point else levels.round()).to(dtype)


def both(function):
    with torch_ext.patch():
        ours = function()
    return ours, function()


def is_ours(function):
    with torch_ext.patch(), torch.profiler.profile() as profile:
        function()
    return "gridwarp::grid_sample" not in {event.name for event in profile.events()}


@each_form
@pytest.mark.parametrize("mode", [NEAREST, BILINEAR])
@pytest.mark.parametrize("fill", [None, 0, 1, (1, 0, 0.7)])
def test_types_layouts_and_pixels(name, mode, fill):
    types = [torch.uint8, torch.uint16, torch.int16, torch.float32, torch.float64]
    for dtype in types + [torch.bool, torch.int64] * (mode == NEAREST):
        image = picture(dtype)
        loud = fill and dtype == torch.uint8
        given = (255 * torch.tensor(fill)).tolist() if loud else fill
        for held in (image, image.permute(1, 2, 0).contiguous().permute(2, 0, 1)):
            call = partial(FORMS[name], held, interpolation=mode, fill=given)
            ours, theirs = both(call)
            assert (ours.dtype, ours.stride()) == (theirs.dtype, theirs.stride())
            errors = (ours.double() - theirs.double()).abs()
            if mode == NEAREST:
                assert errors.any(0).sum() <= 2, dtype  # within rounding of a tie
            else:
                assert errors.max() <= {torch.float32: 1e-4, torch.float64: 1e-12}.get(dtype, 1)
    assert is_ours(call)


@pytest.mark.parametrize(
    "form",
    [
        *(moved(angle) for angle in (90, 180, -90, 45, 30, 60, 135)),
        *(moved(scale=scale) for scale in (0.5, 2 / 3, 0.8, 1.5, 2, 1.07)),
        moved(translate=(0.5, 0)),
        moved(translate=(3, -7.5)),
        moved(shear=45),
        moved(shear=math.degrees(math.atan(0.2)), center=[0, 0]),
        moved(90, scale=0.5),
        moved(translate=(-23.5, -16.5), scale=50, center=[0, 0]),
        partial(rotate, angle=90),
        partial(rotate, angle=45, expand=True),
        projected(*CORNERS),
        projected([0, 0], [50, 0], [50, 25], [0, 25]),
        projected([20, 0], [80, 0], [100, 75], [0, 75]),
    ],
)
def test_systematic_ties_fall_as_in_torchvision(form):
    for size in ((HEIGHT, WIDTH), (64, 64), (33, 47), (375, 500)):
        image = torch.arange(math.prod(size)).view(1, *size)
        assert torch.equal(*both(partial(form, image, interpolation=NEAREST))), size


@pytest.mark.parametrize(
    "transform",
    [
        v2.RandomAffine(
            20, (0.1, 0.1), (0.8, 1.2), 5, BILINEAR, {tv_tensors.Mask: 9, "others": 99}
        ),
        v2.RandomRotation(30, BILINEAR, expand=True),
        v2.RandomPerspective(p=1),
        v2.ElasticTransform(),
    ],
)
def test_random_transforms_keep_their_stream_and_their_classes(transform):
    sample = (
        tv_tensors.Image(picture()),
        tv_tensors.Mask(picture(torch.uint8, HEIGHT, WIDTH) // 64),
        tv_tensors.Video(picture(torch.uint8, 2, 2, 3, HEIGHT, WIDTH)),
    )

    def drawn():
        torch.manual_seed(0)
        return *transform(*sample), torch.rand(3)

    ours, theirs = both(drawn)
    assert list(map(type, ours)) == list(map(type, theirs))
    torch.testing.assert_close(ours[::2], theirs[::2], atol=1, rtol=0, check_stride=True)
    assert (ours[1] != theirs[1]).sum() <= 2 and torch.equal(ours[3], theirs[3])
    assert is_ours(drawn)


@pytest.mark.parametrize(
    "call",
    [
        lambda: FORMS["affine"](picture(torch.bfloat16)),
        lambda: FORMS["affine"](picture(torch.int32), interpolation=BILINEAR),
        lambda: FORMS["affine"](picture(), fill=-1),
        lambda: FORMS["perspective"](picture(torch.float32), fill=math.nan),
        lambda: FORMS["perspective"](picture(torch.float32).requires_grad_()),
        lambda: FORMS["elastic"](picture(), interpolation=InterpolationMode.BICUBIC),
        lambda: elastic(picture(torch.float32), FIELD.sqrt()),
        lambda: elastic(picture(torch.float32), FIELD.clone().requires_grad_()),
        lambda: moved(translate=(math.nan, 0))(picture(torch.float32), interpolation=BILINEAR),
        lambda: perspective(picture(), None, None, coefficients=[1, 0, 0, 0, 1, 0, -2 / 51, 0]),
    ],
)
def test_what_torchvision_keeps(call):
    assert not is_ours(call)
    ours, theirs = both(call)
    assert ours.requires_grad == theirs.requires_grad
    if ours.dtype != torch.bfloat16:  # torch's sampler is wrong there
        torch.testing.assert_close(ours, theirs, equal_nan=True, rtol=1e-5, atol=1)


@pytest.mark.parametrize(
    "call",
    [
        lambda: FORMS["affine"](picture(), fill=(1, 2)),
        lambda: FORMS["affine"](picture(), fill=[]),
        lambda: FORMS["affine"](picture(), interpolation=InterpolationMode.BICUBIC),
        lambda: FORMS["rotate"](picture()[0]),
        lambda: FORMS["elastic"](picture(), fill=(1, 2)),
        lambda: FORMS["elastic"](picture()[:, 1:]),
        lambda: moved(scale=0)(picture()),
        lambda: FORMS["affine"](picture(), fill=["1"]),
        lambda: perspective(picture(), None, None, coefficients=["1", 0, 0, 0, 1, 0, 0, 0]),
    ],
)
def test_the_errors_are_torchvisions(call):
    def error():
        with pytest.raises((RuntimeError, ValueError)) as caught:
            call()
        return caught.type, str(caught.value)

    ours, theirs = both(error)
    assert ours == theirs


@pytest.mark.filterwarnings("ignore::DeprecationWarning", "ignore::FutureWarning")
def test_large_integers_are_copied_and_a_result_can_be_resized():
    with torch_ext.patch():
        labels = rotate(torch.full((1, 20, 30), 2**30 + 33), 33.0)
        blended = rotate(picture(torch.float32), 21.0, BILINEAR, fill=[1.0])
    assert labels.unique().tolist() == [0, 2**30 + 33]
    assert blended.resize_(10**6).shape == (10**6,)


def test_empty_scripted_and_compiled():
    image, call = picture(torch.float32), partial(_geometry.rotate_image, angle=20.0)
    expected = call(image)
    with torch_ext.patch():
        assert call(image[:0]).shape == (0, HEIGHT, WIDTH)
        assert torch.equal(torch.jit.script(call.func)(image, 20.0), expected)
        assert torch.equal(torch.compile(call, backend="eager", fullgraph=True)(image), expected)


def test_a_version_that_samples_otherwise_is_left_alone(monkeypatch):
    theirs = _geometry._apply_grid_transform
    proof = partial(torchvision_transforms._gives_our_pixels, *[_geometry.rotate_image] * 2)
    assert proof()
    monkeypatch.setattr(_geometry, "_apply_grid_transform", lambda *x, fill: theirs(*x, None))
    assert not proof()


def test_an_import_after_the_patch_is_routed_and_counted(tmp_path):
    script = tmp_path / "train.py"
    script.write_text(
        "import torch\nfrom torchvision.transforms import v2\n"
        "v2.RandomRotation((10, 20))(torch.ones(3, 40, 50))"
    )
    run = subprocess.run(
        [sys.executable, "-m", "torch_ext", script], capture_output=True, text=True
    )
    assert run.stderr.splitlines()[1:] == ["  torchvision's rotate: took 1, left 0"]
