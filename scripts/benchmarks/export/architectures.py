"""Exports real architectures with random weights, and holds each verdict against a separate run.

An export must either pass and agree with torch at a size that validation did not see, or fail
with a finding that names the line at fault. Needs the `peers` extra.

Usage: python -m scripts.benchmarks.export.architectures [NAME...]
"""

import sys
import tempfile
import warnings
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch

import onnx_export
from tests.support.runtimes import onnxruntime_runner, operators

IMAGE_AXES = {0: "batch", 2: "height", 3: "width"}
EXAMPLE = {"batch": 2, "height": 64, "width": 96}
UNSEEN = {"batch": 5, "height": 192, "width": 160}


class Architecture(NamedTuple):
    model: torch.nn.Module
    make_args: Callable[[int, int, int], tuple[torch.Tensor, ...]]  # of batch, height and width
    dynamic_shapes: Any


class Detector(torch.nn.Module):
    def __init__(self, model: torch.nn.Module) -> None:
        super().__init__()
        self.model = model
        with torch.no_grad():  # several layers start at zero, which would hide the sampler
            for weight in model.parameters():
                weight.add_(0.05 * torch.randn_like(weight))

    def forward(self, image: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
        result = self.model(pixel_values=image)
        return result.logits, result.pred_boxes


def _detector(model: torch.nn.Module) -> Architecture:
    return Architecture(Detector(model), lambda n, h, w: (torch.randn(n, 3, h, w),), (IMAGE_AXES,))


_BACKBONE = {"embedding_size": 8, "hidden_sizes": [8, 16, 32, 32], "depths": [1, 1, 1, 1]}
_TRANSFORMER = {
    **{"d_model": 32, "num_queries": 10, "num_labels": 3, "encoder_layers": 1, "decoder_layers": 2},
    **{"encoder_attention_heads": 2, "decoder_attention_heads": 2},
    **{"encoder_ffn_dim": 32, "decoder_ffn_dim": 32, "disable_custom_kernels": True},
}


def deformable_detr() -> Architecture:
    import transformers

    backbone = transformers.ResNetConfig(**_BACKBONE, out_features=["stage3", "stage4"])
    config = transformers.DeformableDetrConfig(
        backbone_config=backbone, num_feature_levels=2, **_TRANSFORMER
    )
    return _detector(transformers.DeformableDetrForObjectDetection(config))


def rt_detr() -> Architecture:
    import transformers

    backbone = transformers.RTDetrResNetConfig(**_BACKBONE, out_indices=[2, 3, 4])
    config = transformers.RTDetrConfig(
        backbone_config=backbone,
        encoder_in_channels=[16, 32, 32],
        encoder_hidden_dim=32,
        decoder_in_channels=[32, 32, 32],
        num_denoising=0,
        **_TRANSFORMER,
    )
    return _detector(transformers.RTDetrForObjectDetection(config))


def monai_warp() -> Architecture:
    from monai.networks.blocks import Warp

    def make_args(n: int, h: int, w: int) -> tuple[torch.Tensor, ...]:
        return torch.randn(n, 1, h, w), torch.randn(n, 2, h, w)

    return Architecture(Warp(), make_args, (IMAGE_AXES, IMAGE_AXES))


def kornia_warp_affine() -> Architecture:
    from kornia.geometry.transform import warp_affine

    class WarpAffine(torch.nn.Module):
        def forward(self, image: torch.Tensor, matrix: torch.Tensor) -> torch.Tensor:
            return warp_affine(image, matrix, (image.shape[2], image.shape[3]))

    def make_args(n: int, h: int, w: int) -> tuple[torch.Tensor, ...]:
        return torch.randn(n, 3, h, w), torch.eye(2, 3) + 0.1 * torch.randn(n, 2, 3)

    return Architecture(WarpAffine(), make_args, (IMAGE_AXES, {0: "batch"}))


ARCHITECTURES = {
    each.__name__: each for each in (monai_warp, kornia_warp_affine, deformable_detr, rt_detr)
}


def is_judged_right(name: str, path: Path) -> bool:
    """Axes that the export calls frozen are left out, attempt by attempt, until it passes."""
    torch.manual_seed(0)
    model, make_args, axes = ARCHITECTURES[name]()
    dynamic = list(EXAMPLE)
    while True:
        print(f"\n== {name}, dynamic in {', '.join(dynamic) or 'nothing'}", flush=True)
        shapes = tuple({i: n for i, n in each.items() if n in dynamic} for each in axes)
        try:
            report = onnx_export.export(
                model, make_args(*EXAMPLE.values()), path, dynamic_shapes=shapes
            )
            break
        except onnx_export.ExportError as error:
            print(*error.report.errors, sep="\n")
            causes = [each.details for each in error.report.errors if each.details.get("line")]
            frozen = {size for cause in causes for size in cause.get("frozen", ())}
            remaining = [size for size in dynamic if size not in frozen]
            if remaining == dynamic:
                return False
            dynamic = remaining

    args = make_args(*((UNSEEN if size in dynamic else EXAMPLE)[size] for size in EXAMPLE))
    names = [views.name for views in report.values.values() if views.role == "input"]
    results = onnxruntime_runner(path)({n: x.numpy() for n, x in zip(names, args, strict=True)})
    with torch.no_grad():
        expected = torch.utils._pytree.tree_leaves(model.eval()(*args))
    worst = max(np.abs(a - b.numpy()).max() for a, b in zip(results, expected, strict=True))
    print(*report.findings, f"passed at {report.runs}", sep="\n")
    print(
        f"{operators(path)['GridSample']} GridSample; error {worst:.1e} at {tuple(args[0].shape)}"
    )
    return bool(worst < 1e-3)


def main() -> int:
    warnings.simplefilter("ignore")
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder) / "model.onnx"
        failed = [name for name in sys.argv[1:] or ARCHITECTURES if not is_judged_right(name, path)]
    print(f"\nwithout a sound export or a named cause: {', '.join(failed) or 'none'}")
    return int(bool(failed))


if __name__ == "__main__":
    sys.exit(main())
