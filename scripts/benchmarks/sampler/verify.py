"""No time counts until the result is right."""

from __future__ import annotations

from collections.abc import Mapping

import torch

from scripts.benchmarks.sampler.contenders import OURS, make_pass, torch_sampler
from scripts.benchmarks.sampler.timing import Call
from scripts.benchmarks.sampler.workloads import Workload

# The largest error, as a share of the largest value. float32 places a point in a 2000-pixel row
# to 2e-4 pixels, and the images are noise, which changes by its whole range from pixel to pixel.
TOLERANCE = {torch.float64: 1e-10, torch.float32: 1e-3, torch.float16: 2e-3, torch.bfloat16: 1e-2}
# Where a result jumps at pixel boundaries, the 0.01% of points that round across one differ
# wholly. That is 1% of the norm, and the error is held to this share of the norm instead.
TOLERANCE_ACROSS_JUMPS = 0.05


class WrongResult(Exception):
    """A contender disagrees with torch."""


def verify(
    calls: Mapping[str, Call],
    workload: Workload,
    pass_: str,
    tensors: tuple[torch.Tensor, torch.Tensor, torch.Tensor],
) -> None:
    """Compare each call's result with that of ATen's kernel in at least float32."""
    wide = torch.promote_types(workload.dtype, torch.float32)
    oracle = torch_sampler(workload, tensors[0].device.type, cudnn=False)
    expected = _named(make_pass(oracle, pass_, *(tensor.to(wide) for tensor in tensors))())
    for contender, call in calls.items():
        if wide != workload.dtype and contender not in (OURS, "deterministic"):
            continue  # torch's half-precision kernels also compute in half precision
        for name, result in _named(call()).items():
            # Older OpenCV rounds coordinates to 1/32 of a pixel.
            jumps = name == "grid gradient" or workload.mode == "nearest" or contender == "cv2"
            norm = 2 if jumps else torch.inf
            tolerance = TOLERANCE_ACROSS_JUMPS if jumps else TOLERANCE[workload.dtype]
            error = torch.linalg.vector_norm(result - expected[name], norm)
            scale = torch.linalg.vector_norm(expected[name], norm)
            if result.shape != expected[name].shape or not error <= tolerance * scale:
                raise WrongResult(
                    f"{workload.name}: the {name} from {contender} is off by {error / scale:.2g} "
                    f"of its size, and {tolerance:.2g} is allowed"
                )


def _named(results: object) -> dict[str, torch.Tensor]:
    if isinstance(results, torch.Tensor):
        return {"output": results.detach()}
    return dict(zip(("input gradient", "grid gradient"), results, strict=True))
