"""Check real exports with random weights, then plant a fault in each and repair it.

    python -m scripts.benchmarks.checker.real_exports [FOLDER]

Needs transformers and skl2onnx. The models are kept in FOLDER, if one is given.
"""

import sys
import warnings
from collections.abc import Callable, Iterator
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
import onnx
import torch
import transformers
from skl2onnx import to_onnx
from sklearn.datasets import load_iris
from sklearn.ensemble import RandomForestClassifier

from onnx_export import check, repair
from onnx_export.report.text import table


class FirstOutput(torch.nn.Module):
    def __init__(self, model: torch.nn.Module) -> None:
        super().__init__()
        self.model = model

    def forward(self, *inputs: torch.Tensor) -> torch.Tensor:
        return self.model(*inputs)[0]


def _both_exporters(
    stem: Path, model: torch.nn.Module, inputs: dict[str, torch.Tensor], axes: dict[int, str]
) -> Iterator[tuple[Path, Callable[..., Any]]]:
    module = FirstOutput(model).eval()
    settings: dict[str, dict[str, Any]] = {
        "dynamo": {"dynamic_shapes": (tuple(axes for _ in inputs),)},
        "script": {"dynamo": False, "dynamic_axes": dict.fromkeys(inputs, axes)},
    }
    for exporter, options in settings.items():
        path = stem.with_name(f"{stem.name}-{exporter}.onnx")
        if not path.exists():
            arguments = tuple(inputs.values())
            torch.onnx.export(
                module, arguments, path, input_names=list(inputs), verbose=False, **options
            )
        yield path, module


def _exports(folder: Path) -> Iterator[tuple[Path, Callable[..., Any]]]:
    torch.manual_seed(0)
    resnet18 = transformers.ResNetConfig(
        layer_type="basic", depths=[2, 2, 2, 2], hidden_sizes=[64, 128, 256, 512], num_labels=1000
    )
    yield from _both_exporters(
        folder / "resnet18",
        transformers.ResNetForImageClassification(resnet18),
        {"pixels": torch.randn(2, 3, 64, 96)},
        {0: "batch", 2: "height", 3: "width"},
    )
    bert = transformers.BertConfig(
        hidden_size=128, num_hidden_layers=2, num_attention_heads=2, intermediate_size=512
    )
    yield from _both_exporters(
        folder / "bert",
        transformers.BertModel(bert),
        {"ids": torch.randint(1000, (2, 9)), "mask": torch.ones(2, 9, dtype=torch.int64).tril(7)},
        {0: "batch", 1: "tokens"},
    )
    features, labels = load_iris(return_X_y=True)
    forest = RandomForestClassifier(10, random_state=0).fit(features, labels)
    onnx.save(to_onnx(forest, features[:1].astype(np.float32)), folder / "forest.onnx")
    yield folder / "forest.onnx", lambda x: (forest.predict(x), forest.predict_proba(x))


def _plant_fault(path: Path) -> tuple[onnx.ModelProto, str]:
    """The model with one axis too many on a value in its middle, and that value's name."""
    model = onnx.shape_inference.infer_shapes(onnx.load(path))
    weights = {tensor.name for tensor in model.graph.initializer}
    values = [
        value
        for value in (*model.graph.value_info, *model.graph.output)
        if value.type.tensor_type.shape.dim and value.name not in weights
    ]
    victim = values[len(values) // 2]
    victim.type.tensor_type.shape.dim.add(dim_value=3)
    return model, victim.name


def main() -> int:
    warnings.simplefilter("ignore")
    rows = []
    with TemporaryDirectory() as scratch:
        for path, reference in _exports(Path(sys.argv[1] if len(sys.argv) > 1 else scratch)):
            report = check(path, reference=reference)
            for finding in report.findings:
                print(path.stem, finding)
            faulty, victim = _plant_fault(path)
            caught = [finding.value for finding in check(faulty).errors] == [victim]
            observed = sum(views.observed is not None for views in report.values.values())
            share = f"{observed} of {len(report.values)}"
            rows.append((path.stem, share, report.ok, caught, check(repair(faulty)).ok))
    print(table(("model", "values observed", "passes", "planted fault caught", "repaired"), rows))
    return int(not all(all(row[2:]) for row in rows))


if __name__ == "__main__":
    sys.exit(main())
