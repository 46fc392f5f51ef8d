"""What a check costs beside loading and running the model once, and how that grows.

    python -m scripts.benchmarks.checker.cost [resnet] [nodes] [large]

Each measurement is a fresh process. Memory is the peak resident size of it and its children.
"""

import argparse
import json
import mmap
import statistics
import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import onnx
from onnx.helper import make_graph, make_model, make_node, make_opsetid, make_tensor_value_info

from onnx_export import check

_FLOAT = onnx.TensorProto.FLOAT
#: Each prints the seconds that it took after its imports.
_JOBS = {
    "load and run": ("import onnxruntime", "onnxruntime.InferenceSession(path).run(None, inputs)"),
    "check": ("from onnx_export import check", "check(path, inputs).raise_if_failed()"),
}
_PROGRAM = """import sys, time, numpy; {}
path, inputs = sys.argv[1], dict(numpy.load(sys.argv[2]))
start = time.perf_counter(); {}; print(time.perf_counter() - start)"""


def _model(
    nodes: list[onnx.NodeProto], shape: list[int | str], weights: list[onnx.TensorProto]
) -> onnx.ModelProto:
    inputs = [make_tensor_value_info("x", _FLOAT, shape)]
    outputs = [make_tensor_value_info(nodes[-1].output[0], _FLOAT, None)]
    graph = make_graph(nodes, "model", inputs, outputs, weights)
    model = make_model(graph, ir_version=10, opset_imports=[make_opsetid("", 20)])
    return onnx.shape_inference.infer_shapes(model)


def _resnet50() -> onnx.ModelProto:
    """ResNet-50 with random weights and batch norm folded, as exporters write it."""
    random = np.random.default_rng(0)
    nodes: list[onnx.NodeProto] = []
    weights: list[onnx.TensorProto] = []

    def add(op_type: str, *inputs: str, **attributes: object) -> str:
        nodes.append(make_node(op_type, inputs, [f"v{len(nodes)}"], **attributes))
        return nodes[-1].output[0]

    def weight(*shape: int) -> str:
        values = (
            random.standard_normal(shape, np.float32) / np.float32(np.prod(shape[1:] or 100)) ** 0.5
        )
        weights.append(onnx.numpy_helper.from_array(values, f"w{len(weights)}"))
        return weights[-1].name

    def conv(x: str, inner: int, outer: int, size: int, stride: int = 1) -> str:
        kernel, bias = weight(outer, inner, size, size), weight(outer)
        return add("Conv", x, kernel, bias, pads=[size // 2] * 4, strides=[stride] * 2)

    x = add("Relu", conv("x", 3, 64, 7, 2))
    x, channels = add("MaxPool", x, kernel_shape=[3, 3], strides=[2, 2], pads=[1] * 4), 64
    for width, blocks in ((64, 3), (128, 4), (256, 6), (512, 3)):
        for block in range(blocks):
            stride = 2 if block == 0 and width > 64 else 1
            y = add("Relu", conv(add("Relu", conv(x, channels, width, 1)), width, width, 3, stride))
            skip = x if block else conv(x, channels, 4 * width, 1, stride)
            x, channels = add("Relu", add("Add", conv(y, width, 4 * width, 1), skip)), 4 * width
    add("Gemm", add("Flatten", add("GlobalAveragePool", x)), weight(1000, channels), transB=1)
    return _model(nodes, ["batch", 3, 224, 224], weights)


def _resident(pid: int) -> int:
    with suppress(OSError):
        children = Path(f"/proc/{pid}/task/{pid}/children").read_text().split()
        pages = int(Path(f"/proc/{pid}/statm").read_text().split()[1])
        return pages * mmap.PAGESIZE + sum(_resident(int(child)) for child in children)
    return 0


def _measure(job: str, model: Path, inputs: Path) -> tuple[float, float, float]:
    """Seconds for the process, seconds for the call, and peak megabytes."""
    command = [sys.executable, "-c", _PROGRAM.format(*_JOBS[job]), model, inputs]
    start, peak = time.perf_counter(), 0
    with subprocess.Popen(command, stdout=subprocess.PIPE) as process:
        while process.poll() is None:
            peak = max(peak, _resident(process.pid))
            time.sleep(0.005)
        return time.perf_counter() - start, json.loads(process.communicate()[0]), peak / 1e6


def _compare(title: str, model: Path, x: np.ndarray, repeats: int) -> None:
    inputs = model.with_suffix(".npz")
    np.savez(inputs, x=x)
    rounds = [[_measure(job, model, inputs) for job in _JOBS] for _ in range(repeats)]
    print(title)
    for label, (plain, checked) in zip(
        ("whole process, s", "call alone, s", "peak memory, MB"),
        np.median(rounds, 0).T,
        strict=True,
    ):
        print(
            f"  {label:18} load and run {plain:7.2f}  check {checked:7.2f}  {checked / plain:.2f}x"
        )


def resnet(folder: Path) -> None:
    onnx.save(_resnet50(), folder / "resnet50.onnx")
    x = np.random.default_rng(0).standard_normal((1, 3, 224, 224), np.float32)
    _compare("ResNet-50", folder / "resnet50.onnx", x, repeats=5)


def nodes(folder: Path) -> None:
    inputs = {"x": np.ones((2, 8), np.float32)}
    for length in (100, 1_000, 10_000):
        names = ["x", *(f"v{index}" for index in range(length))]
        chain = [
            make_node(("Sin", "Cos")[i % 2], [names[i]], [names[i + 1]]) for i in range(length)
        ]
        model, seconds = _model(chain, ["batch", 8], []), []
        for _ in range(3):
            start = time.perf_counter()
            check(model, inputs).raise_if_failed()
            seconds.append(time.perf_counter() - start)
        print(f"{length:6} nodes: {statistics.median(seconds):.2f} s")


def large(folder: Path) -> None:
    """Nine matrices of 268 MB each, as external data."""
    size, names, weights = 8192, ["x", *(f"v{index}" for index in range(9))], []
    with open(folder / "large.data", "wb") as file:
        for index in range(9):
            weight = onnx.TensorProto(name=f"w{index}", data_type=_FLOAT, dims=[size, size])
            weight.data_location = onnx.TensorProto.EXTERNAL
            entries = {"location": "large.data", "offset": file.tell(), "length": 4 * size**2}
            for key, value in entries.items():
                weight.external_data.add(key=key, value=str(value))
            # They must differ, or onnxruntime keeps one copy.
            ((1 + index) * np.eye(size, dtype=np.float32)).tofile(file)
            weights.append(weight)
    chain = [make_node("MatMul", [names[i], f"w{i}"], [names[i + 1]]) for i in range(9)]
    onnx.save(_model(chain, ["batch", size], weights), folder / "large.onnx")
    _compare("2.4 GB", folder / "large.onnx", np.ones((2, size), np.float32), repeats=1)


def main() -> None:
    parts = {part.__name__: part for part in (resnet, nodes, large)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", help=f"any of {', '.join(parts)} (default: all)")
    for name in parser.parse_args().parts or parts:
        with TemporaryDirectory() as folder:
            parts[name](Path(folder))


if __name__ == "__main__":
    main()
