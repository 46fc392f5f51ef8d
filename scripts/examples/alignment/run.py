"""Train, save, reload, export, validate and report."""

from __future__ import annotations

import statistics
from functools import partial
from pathlib import Path

import numpy as np
import onnxruntime
import torch
import torch.nn.functional as F

import onnx_export
import torch_ext
from scripts.benchmarks.export.library import WARM_UP_RUNS
from scripts.benchmarks.sampler.contenders import OURS, make_calls
from scripts.benchmarks.sampler.report import PASS_NAMES
from scripts.benchmarks.sampler.timing import interleave, ratio
from scripts.benchmarks.sampler.workloads import Workload, make_tensors
from scripts.examples.alignment.network import Aligner, train
from scripts.examples.alignment.picture import draw


def run(
    pair: tuple[np.ndarray, np.ndarray], disparity: np.ndarray | None, steps: int, output: Path
) -> None:
    """`pair` is (fixed, moving), each `(1, 3, H, W)`. A failed export raises."""
    device = "cuda" if torch.cuda.is_available() else "cpu"
    fixed, moving = (torch.from_numpy(image) for image in pair)
    size = tuple(fixed.shape[2:])
    print(f"Aligning at {size[1]}×{size[0]} on {device}")

    torch.manual_seed(0)
    trained = Aligner(size).to(device)
    train(trained, moving.to(device), fixed.to(device), steps)

    torch.save(trained.state_dict(), output / "demo.pt")
    model = Aligner(size).eval()
    model.load_state_dict(torch.load(output / "demo.pt", map_location="cpu", weights_only=True))
    print(f"\nSaved and reloaded {output / 'demo.pt'}")

    with torch.no_grad():
        aligned, flow = model(moving), model.motion(moving)
    before, after = (F.l1_loss(image, fixed).item() for image in (moving, aligned))
    print(f"Mean difference between the images: {before:.3f} before, {after:.3f} after")
    if disparity is not None:
        print(
            f"Error against the true disparity: {_describe_error(0 * flow, disparity)} before, "
            f"{_describe_error(flow, disparity)} after"
        )
    draw(output / "demo.png", *(each[0].numpy() for each in (fixed, moving, aligned)), flow.numpy())

    print(f"\nExporting {output / 'demo.onnx'} with dynamic height and width")
    report = onnx_export.export(
        model,
        (moving,),
        output / "demo.onnx",
        dynamic_shapes=({2: "height", 3: "width"},),
        input_names=["moving"],
        output_names=["aligned"],
    )
    print(report)

    print(f"\nBackend: {device}, {torch_ext.backends()[device] or 'reference'}")
    _print_speed(tuple(fixed.shape), device)
    _print_exported_speed(output / "demo.onnx", moving.numpy())
    print(f"\nDone, and the export is valid. See {output / 'demo.png'}")


def _describe_error(flow: torch.Tensor, disparity: np.ndarray) -> str:
    """In pixels of the original pair. The right image shows each point `disparity` to the left."""
    scale = np.divide(disparity.shape, flow.shape[1:])
    across, down = F.interpolate(flow[None], disparity.shape, mode="bilinear")[0].numpy()
    error = np.hypot(across * scale[1] + disparity, down * scale[0])[np.isfinite(disparity)]
    return f"mean {error.mean():.1f} px (median {np.median(error):.1f})"


def _print_speed(shape: tuple[int, ...], device: str) -> None:
    workload = Workload("demo", shape)
    image, grid = make_tensors(workload, device)
    for pass_ in ("forward", "both"):
        calls = make_calls(workload, pass_, ["torch"], (image, grid, torch.randn_like(image)))
        samples = interleave(calls, device, seconds=0.4)
        ours, theirs = (1e3 * statistics.median(samples[name]) for name in (OURS, "torch"))
        print(
            f"grid_sample at this size, {PASS_NAMES[pass_]}: {ours:.2f} ms against torch's "
            f"{theirs:.2f} ms, {ratio(samples['torch'], samples[OURS])['median']:.1f}× as fast"
        )


def _print_exported_speed(path: Path, moving: np.ndarray) -> None:
    try:
        library = onnx_export.get_library_path()
    except FileNotFoundError as error:
        print(error)
        return
    calls = {}
    for name in ("without", "with"):
        options = onnxruntime.SessionOptions()
        # Between runs, a spinning pool would take the cores from the other session.
        options.add_session_config_entry("session.force_spinning_stop", "1")
        if name == "with":
            options.register_custom_ops_library(library)
        session = onnxruntime.InferenceSession(path, options, ["CPUExecutionProvider"])
        calls[name] = partial(session.run, None, {"moving": moving})
    for _ in range(WARM_UP_RUNS):
        (plain,), (fused,) = (call() for call in calls.values())
    samples = interleave(calls, "cpu", seconds=0.4)
    slow, fast = (1e3 * statistics.median(times) for times in samples.values())
    print(
        f"The exported model in onnxruntime: {fast:.2f} ms with the operator library against "
        f"{slow:.2f} ms without, {ratio(*samples.values())['median']:.1f}× as fast; "
        f"the results differ by {np.abs(plain - fused).max():.0e}"
    )
