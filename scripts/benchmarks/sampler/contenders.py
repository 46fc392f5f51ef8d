"""gridwarp and its peers, each as a call that does one pass of a workload."""

from __future__ import annotations

from collections.abc import Callable, Collection
from functools import cache

import torch
import torch.nn.functional as F

import torch_ext
from scripts.benchmarks.sampler.timing import Call
from scripts.benchmarks.sampler.workloads import Workload, pixel_indices, pixel_pitch

Sampler = Callable[[torch.Tensor, torch.Tensor], torch.Tensor]

OURS = "gridwarp"
STOCK = ("torch", "aten")  # a speedup is over the faster of these
ATEN_MODES = ("bilinear", "nearest", "bicubic")
ATEN_PADDINGS = ("zeros", "border", "reflection")
UNPATCHED = torch.grid_sampler  # what `F.grid_sample` calls, before `patch()` replaces both


def our_sampler(workload: Workload) -> Sampler:
    mode, padding, size = workload.mode, workload.padding_mode, workload.size
    if workload.patched:  # the caller holds the patch, which costs more to apply than a call does
        return lambda image, grid: F.grid_sample(image, grid, mode, padding, True)
    return {
        "grid_sample": lambda image, grid: torch_ext.grid_sample(image, grid, mode, padding, True),
        "warp": lambda image, flow: torch_ext.warp(image, flow, mode, padding),
        "affine_sample": lambda image, theta: torch_ext.affine_sample(
            image, theta, size, mode, padding, True
        ),
    }[workload.function]


def torch_sampler(workload: Workload, device: str, *, cudnn: bool = True) -> Sampler:
    """`F.grid_sample`, which picks cuDNN where it can, after building a grid if it needs one."""
    mode, padding = workload.mode, workload.padding_mode
    aten = torch.grid_sampler_2d if workload.rank == 2 else torch.grid_sampler_3d
    codes = ATEN_MODES.index(mode), ATEN_PADDINGS.index(padding)
    builtin = UNPATCHED if cudnn else aten
    sample = (
        (lambda image, grid: F.grid_sample(image, grid, mode, padding, True))
        if cudnn and not workload.patched
        else (lambda image, grid: builtin(image, grid, *codes, True))
    )
    if workload.function == "affine_sample":
        return lambda image, theta: sample(image, F.affine_grid(theta, workload.shape, True))
    if workload.function == "warp":
        # The cheapest way: a stored identity grid, and one fused operation per call.
        pitch = pixel_pitch(workload.size, device)
        identity = pixel_indices(workload.size, device) * pitch - 1
        return lambda image, flow: sample(image, identity.addcmul(flow.movedim(1, -1), pitch))
    return sample


def make_calls(
    workload: Workload,
    pass_: str,
    peers: Collection[str],
    tensors: tuple[torch.Tensor, torch.Tensor, torch.Tensor],
) -> dict[str, Call]:
    """Ours, then each of `peers` that can do this pass on `(input, grid, output gradient)`."""
    device = tensors[0].device.type
    samplers = {OURS: our_sampler(workload)}
    if "torch" in peers:
        samplers["torch"] = torch_sampler(workload, device)
    if "aten" in peers:
        samplers["aten"] = torch_sampler(workload, device, cudnn=False)
    if "compile" in peers:
        torch.compiler.reset()
        stock = torch_sampler(workload, device, cudnn=False)  # Inductor's own kernel
        samplers["compile"] = torch.compile(stock, dynamic=False, fullgraph=True)

    calls = {name: make_pass(sampler, pass_, *tensors) for name, sampler in samplers.items()}
    if device == "cuda" and "torch" in calls and "aten" in calls:
        try:
            calls["torch"]()
        except RuntimeError as error:  # cuDNN refuses some sizes
            print(f"{workload.name}: torch was not timed: {error}", flush=True)
            del calls["torch"]
    if "deterministic" in peers:
        calls["deterministic"] = _deterministically(make_pass(samplers[OURS], pass_, *tensors))
    if "cv2" in peers and pass_ == "forward" and device == "cpu" and _is_one_picture(workload):
        calls["cv2"] = _remap(workload, *tensors[:2])
    return calls


def make_pass(
    sample: Sampler, pass_: str, image: torch.Tensor, grid: torch.Tensor, upstream: torch.Tensor
) -> Call:
    """A call that returns the output, or with a backward the gradients for input and grid.

    "tracked" is the forward with autograd recording, and "both" is forward plus backward.
    """
    if pass_ == "forward":
        return lambda: sample(image, grid)
    leaves = image.detach().requires_grad_(), grid.detach().requires_grad_()
    if pass_ == "tracked":
        return lambda: sample(*leaves)
    if pass_ == "both":
        return lambda: torch.autograd.grad(sample(*leaves), leaves, upstream)
    output = cache(lambda: sample(*leaves))
    return lambda: torch.autograd.grad(output(), leaves, upstream, retain_graph=True)


def _deterministically(call: Call) -> Call:
    def run() -> object:
        torch.use_deterministic_algorithms(True)
        try:
            return call()
        finally:
            torch.use_deterministic_algorithms(False)

    return run


def _is_one_picture(workload: Workload) -> bool:
    plain = Workload(workload.name, workload.shape)
    return (
        workload == plain
        and workload.rank == 2
        and workload.shape[0] == 1
        and 2 <= workload.shape[1] <= 4
    )


def _remap(workload: Workload, image: torch.Tensor, grid: torch.Tensor) -> Call:
    """OpenCV is handed its own layouts, made outside the timing."""
    import cv2

    cv2.setNumThreads(torch.get_num_threads())
    picture = image[0].permute(1, 2, 0).contiguous().numpy()
    pixels = ((grid[0] + 1) / pixel_pitch(workload.size, "cpu")).numpy()
    return lambda: torch.from_numpy(cv2.remap(picture, pixels, None, cv2.INTER_LINEAR)).permute(
        2, 0, 1
    )[None]
