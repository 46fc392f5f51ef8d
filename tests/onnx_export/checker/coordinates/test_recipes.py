"""A small aligner through onnxruntime's own tools, with and without the docs' recipes."""

import numpy as np
import onnx
import pytest
import torch
from onnxruntime.quantization import CalibrationDataReader, quantize_static
from onnxruntime.transformers.onnx_model import OnnxModel
from torch.nn import functional

import onnx_export
import torch_ext
from tests.support.onnx_models import kinds
from tests.support.runtimes import onnxruntime_runner


class Aligner(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.flow = torch.nn.Conv2d(6, 2, 5, padding=2)

    def forward(self, moving, fixed):
        flow = self.flow(torch.cat([moving, fixed], 1))
        return torch_ext.warp(moving, flow, padding_mode="border")


@pytest.fixture(scope="module", params=["onnxruntime", "tensorrt", "portable"])
def exported(request, tmp_path_factory):
    """The target, the file, 720p inputs, and torch's result."""
    torch.manual_seed(0)
    path, aligner = tmp_path_factory.mktemp("recipes") / "aligner.onnx", Aligner()
    axes, example = ({2: "height", 3: "width"},) * 2, tuple(torch.rand(2, 1, 3, 48, 64))
    onnx_export.export(
        aligner, example, path, dynamic_shapes=axes, target=request.param, validate=False
    )
    moving = functional.interpolate(torch.rand(1, 3, 90, 160), (720, 1280), mode="bilinear")
    feed = {"moving": moving.numpy(), "fixed": moving.roll(1, -1).numpy()}
    return request.param, path, feed, aligner(moving, moving.roll(1, -1)).detach().numpy()


def quantize(path, feed, nodes):
    class Calibration(CalibrationDataReader):
        feeds = iter([{name: x[:, :, :64].copy() for name, x in feed.items()}])

        def get_next(self):
            return next(self.feeds, None)

    quantize_static(path, path.with_stem("int8"), Calibration(), nodes_to_exclude=nodes)
    return onnx.load(path.with_stem("int8"))


def halve(path, feed, nodes):
    half = OnnxModel(onnx.load(path))
    half.convert_float_to_float16(use_symbolic_shape_infer=False, node_block_list=nodes)
    half.topological_sort()
    return half.model


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize(("convert", "least_step"), [(quantize, 5), (halve, 1)])
def test_a_recipe_keeps_45_db_and_its_absence_is_found(exported, convert, least_step):
    target, path, feed, expected = exported
    careful = convert(path, feed, onnx_export.coordinate_nodes(path))
    (actual,) = onnxruntime_runner(careful)(feed)
    assert -10 * np.log10(np.mean((actual - expected) ** 2)) >= 45
    report = onnx_export.check(careful)
    assert report.ok and not kinds(report, "warning")
    careless = convert(path, feed, [])
    findings = onnx_export.check(careless).findings
    if target == "onnxruntime":  # both tools leave functions alone, and a flow needs few bits
        (actual,) = onnxruntime_runner(careless)(feed)
        assert -10 * np.log10(np.mean((actual - expected) ** 2)) >= 45
        assert "coarse-coordinates" not in [each.kind for each in findings]
    else:
        (coarse,) = (each for each in findings if each.kind == "coarse-coordinates")
        assert 0.99 * least_step <= coarse.details["step"] <= 1.2 * least_step
