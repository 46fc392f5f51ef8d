"""Photographs and scans: `resample` beside the libraries that users would otherwise call."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from functools import partial

import torch
import torch.nn.functional as F

from scripts.benchmarks.sampler.contenders import OURS
from scripts.benchmarks.sampler.measure import Record, Settings, compare
from scripts.benchmarks.sampler.timing import Call
from scripts.benchmarks.sampler.verify import WrongResult
from scripts.benchmarks.sampler.workloads import Workload, make_tensors, pixel_indices
from torch_ext import resample, spline_coefficients, warp

Size = tuple[int, ...]

CLASSES = 32


@dataclass(frozen=True)
class Job:
    name: str
    build: Callable[[], dict[str, Call]]  # each call returns a tensor, or a tuple of them
    tolerance: float  # for the difference from a peer, as a share of the norm of its result
    backward: bool = False


def against_other_libraries(job: Job, pass_: str, settings: Settings) -> Record:
    torch.manual_seed(0)
    calls = job.build()
    require_agreement(job.name, calls, job.tolerance)
    return compare(calls, settings) | {"pass": "both" if job.backward else "forward"}


def require_agreement(job: str, calls: Mapping[str, Call], tolerance: float = 1e-4) -> None:
    results = {name: _as_tuple(call()) for name, call in calls.items()}
    ours = results.pop(OURS)
    for peer, expected in results.items():
        for mine, theirs in zip(ours, expected, strict=True):
            alike = mine.shape == theirs.shape
            error = (mine - theirs).norm() / theirs.norm() if alike else math.inf
            if not (error <= tolerance or torch.equal(mine, theirs)):  # both may be all 0
                raise WrongResult(
                    f"{job}: {OURS} differs from {peer} by {error:.2g} of its size, "
                    f"and {tolerance:.2g} is allowed"
                )


def _as_tuple(results: object) -> tuple[torch.Tensor, ...]:
    return tuple(each.double() for each in (results if isinstance(results, tuple) else [results]))


def turn(image: Size, result: Size, degrees: float, scale: float = 1) -> torch.Tensor:
    """A float64 matrix in xy order that turns and scales about both centres."""
    cos, sin = (scale * f(math.radians(degrees)) for f in (math.cos, math.sin))
    matrix = torch.tensor([[cos, -sin, 0], [sin, cos, 0], [0, 0, 1]], dtype=torch.float64)
    centre, middle = ((torch.tensor(each[::-1]).double() - 1) / 2 for each in (image, result))
    matrix[:2, 2] = centre - matrix[:2, :2] @ middle
    return matrix


def _tilt(size: Size) -> torch.Tensor:
    matrix = turn(size, size, 8, 1.1)
    matrix[2, :2] = torch.tensor([0.15 / size[1], 0.1 / size[0]])
    return matrix


def opencv(
    image: Size, result: Size, dtype: torch.dtype, matrix: torch.Tensor, mode: str = "bilinear"
) -> dict[str, Call]:
    import cv2

    cv2.setNumThreads(torch.get_num_threads())
    pixels = torch.randint(256, (*image, 3), dtype=dtype)
    photo, arrays = pixels.permute(2, 0, 1)[None], (pixels.numpy(), matrix.numpy())
    theirs = cv2.warpAffine if len(matrix) == 2 else cv2.warpPerspective
    flags = (cv2.INTER_NEAREST if mode == "nearest" else cv2.INTER_LINEAR) | cv2.WARP_INVERSE_MAP
    return {
        OURS: lambda: resample(photo, matrix, result, mode)[0].permute(1, 2, 0),
        "cv2": lambda: torch.from_numpy(theirs(*arrays, result[::-1], flags=flags)),
    }


def _kornia(size: Size) -> dict[str, Call]:
    """Both gradients. The image is smooth, so that no slope jumps between pixels."""
    from kornia.geometry.transform import warp_perspective

    image = F.interpolate(torch.rand(1, 3, 9, 16), size, mode="bicubic").requires_grad_()
    matrix, upstream = _tilt(size).float()[None].requires_grad_(), torch.rand(1, 3, *size)

    def with_gradients(function: Callable[[], torch.Tensor]) -> tuple[torch.Tensor, ...]:
        result = function()
        return result.detach(), *torch.autograd.grad(result, (image, matrix), upstream)

    return {
        OURS: partial(with_gradients, lambda: resample(image, matrix, size)),
        "kornia": partial(with_gradients, lambda: warp_perspective(image, matrix.inverse(), size)),
    }


def _spline(size: Size) -> dict[str, Call]:
    """Each prefilters and then samples. torch-interpol is given its grid ready made."""
    import interpol
    from scipy.ndimage import affine_transform

    volume, centre = torch.rand(1, 1, *size), (torch.tensor(size).double() - 1) / 2
    skew = torch.tensor([[0, 0.2, -0.1], [-0.2, 0, 0.15], [0.1, -0.15, 0]], dtype=torch.float64)
    rotation = torch.matrix_exp(skew)
    matrix = torch.cat([rotation, (centre - rotation @ centre)[:, None]], 1)
    grid = (pixel_indices(size, "cpu").flip(-1).double() @ rotation.T + matrix[:, 3]).float()[None]
    arrays = volume[0, 0].numpy(), matrix.numpy()

    def ours() -> torch.Tensor:
        coefficients = spline_coefficients(volume, "reflection", True)
        return resample(coefficients, matrix, size, "bspline", "reflection", order="ij")[0, 0]

    options = {"interpolation": 3, "bound": "dct1", "extrapolate": True, "prefilter": True}
    return {
        OURS: ours,
        "scipy": lambda: torch.from_numpy(affine_transform(*arrays, order=3, mode="mirror")),
        "interpol": lambda: interpol.grid_pull(volume, grid, **options)[0, 0],
    }


def _labels(size: Size, patch: int) -> dict[str, Call]:
    """Classes come in cubes of `patch` pixels. The one-hot form runs on our own fast `warp`."""
    coarse = torch.randint(CLASSES, (1, 1, *(length // patch for length in size)))
    labels = F.interpolate(coarse.float(), size).long()
    _, flow = make_tensors(Workload("", (1, 1, *size), function="warp"), "cpu")

    def one_hot() -> torch.Tensor:
        classes = torch.zeros(1, *size, CLASSES).scatter_(-1, labels[:, 0, ..., None], 1)
        return warp(classes.movedim(-1, 1), flow, padding_mode="border").argmax(1, keepdim=True)

    return {OURS: lambda: warp(labels, flow, "label", "border"), "one-hot": one_hot}


def _jobs() -> Iterator[Job]:
    for suffix, frame, volume in (
        ("", (1080, 1920), (64, 72, 64)),
        ("-odd", (811, 1437), (61, 73, 59)),
    ):
        matrices = {"rotate": turn(frame, frame, 30)[:2], "perspective": _tilt(frame)}
        for name, matrix in matrices.items():
            for kind in ("uint8", "float32"):
                build = partial(opencv, frame, frame, getattr(torch, kind), matrix)
                yield Job(f"{name}-{kind}{suffix}", build, 1e-3)
        yield Job(f"kornia{suffix}", partial(_kornia, frame), 2e-2, backward=True)
        yield Job(f"bspline{suffix}", partial(_spline, volume), 1e-4)
        yield Job(f"label{suffix}", partial(_labels, volume, 8), 1e-2)
    yield Job("label-noise", partial(_labels, (64, 72, 64), 1), 1e-2)
    for name, photo in {"1mp": (867, 1153), "12mp": (3000, 4000), "48mp": (6000, 8000)}.items():
        for part, scale in {"": 0.7 * photo[0] / 224, "-close": 1.1}.items():
            matrix = turn(photo, (224, 224), 10, scale)[:2]
            yield Job(
                f"crop-{name}{part}", partial(opencv, photo, (224, 224), torch.uint8, matrix), 2e-3
            )


JOBS = list(_jobs())
