"""Uses an installed wheel as its users would. test_wheel.py and cibuildwheel run this file."""

import sys
import tempfile
from pathlib import Path

import onnxruntime
import psutil
import torch

import onnx_export
import torch_ext


class Aligner(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.flow = torch.nn.Conv2d(2, 2, 3, padding=1)
        self.warp = torch_ext.nn.Warp(padding_mode="border")

    def forward(self, moving, fixed):
        return self.warp(moving, self.flow(torch.cat([moving, fixed], 1)))


def check_that_the_pool_is_torchs():
    """Our call is the first to need threads. If they are torch's, then torch starts no more."""
    torch.set_num_threads(1)
    image, grid = torch.rand(4, 3, 200, 200), torch.rand(4, 200, 200, 2)
    torch.set_num_threads(3)
    count = psutil.Process().num_threads
    before = count()
    ours = torch_ext.grid_sample(image, grid, align_corners=True)
    after = count()
    expected = torch.nn.functional.grid_sample(image, grid, align_corners=True)
    assert before < after == count(), (before, after, count())
    torch.testing.assert_close(ours, expected)
    if sys.platform == "linux":
        files = [Path(each.path) for each in psutil.Process().memory_maps()]
        (runtime,) = [file for file in files if file.name.startswith(("libgomp", "libomp"))]
        assert {"torch", "torch.libs"} & set(runtime.parts), runtime


def train(moving, fixed):
    model, losses = Aligner(), []
    optimizer = torch.optim.Adam(model.parameters(), 0.03)
    for _ in range(40):
        optimizer.zero_grad()
        losses.append((model(moving, fixed) - fixed).square().mean())
        losses[-1].backward()
        optimizer.step()
    assert losses[-1] < losses[0] / 4, (losses[0], losses[-1])
    return model


def export_and_run(model, moving, fixed, path):
    sizes = {2: "height", 3: "width"}
    onnx_export.export(model, (moving, fixed), path, dynamic_shapes=(sizes, sizes))
    assert onnx_export.check(path).ok
    options = onnxruntime.SessionOptions()
    options.register_custom_ops_library(onnx_export.get_library_path())
    session = onnxruntime.InferenceSession(path, options)
    (result,) = session.run(None, {"moving": moving.numpy(), "fixed": fixed.numpy()})
    torch.testing.assert_close(torch.from_numpy(result), model(moving, fixed))


if __name__ == "__main__":
    for file in (torch_ext.__file__, onnx_export.get_library_path()):
        assert Path(file).resolve().is_relative_to(Path(sys.prefix).resolve()), file
    assert torch_ext.backends()["cpu"] in ("avx512", "avx2", "baseline")
    torch.manual_seed(0)
    check_that_the_pool_is_torchs()
    waves = (torch.arange(33.0) / 3).sin().expand(1, 1, 24, 33)
    pair = waves[..., :-1].contiguous(), waves[..., 1:].contiguous()
    with tempfile.TemporaryDirectory() as folder:
        export_and_run(train(*pair), *pair, Path(folder, "aligner.onnx"))
