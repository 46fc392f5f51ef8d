"""Small models, written in ONNX's text syntax."""

import numpy as np
import onnx


def model(text, opset=20):
    imports = f'"": {opset}, "ai.onnx.ml": 3, "com.microsoft": 1, "local": 1'
    return onnx.parser.parse_model(f"<ir_version: 10, opset_import: [{imports}]>\n{text}")


def function(text, opset=20):
    return f'\n<domain: "local", opset_import: ["": {opset}, "local": 1]>\n{text}'


def kinds(report, severity=None):
    return [f.kind for f in report.findings if severity in (None, f.severity)]


RELU = "g (float[N, 3] x) => (float[N, 3] y) { y = Relu(x) }"
STALE = "g (float[N, 5] x) => (float[N, 4] y) <float[N, 4] a> { a = Relu(x)  y = Neg(a) }"
ENDLESS = """g (float[2] x) => (float[2] y) <bool go = {1}> {
    y = Loop(, go, x) <body = b (int64 i, bool c, float[2] v) => (bool d, float[2] w) {
        d = Identity(c)  w = Neg(v) }> }"""
WEIGHT = np.arange(40 * 40, dtype=np.float32).reshape(40, 40) / 1000


def linear(weight=WEIGHT, width=40):
    result = model(f"""g (float[N, 40] x) => (float[N, {width}] y) {{
        a = MatMul(x, w)  y = Reshape(a, s) }}""")
    result.graph.initializer.append(onnx.numpy_helper.from_array(weight, "w"))
    result.graph.initializer.append(onnx.numpy_helper.from_array(np.array([-1, 40]), "s"))
    return result


def doubling(times):
    """A small model whose last value has 2 ** (times + 1) elements."""
    steps = "  ".join(f"s{i + 1} = Concat<axis = 0>(s{i}, s{i})" for i in range(times))
    return model(f"g (float[N, 3] x) => (int64[?] s{times}) {{ s0 = Shape(x)  {steps} }}")


def write_data_set(folder, inputs, outputs):
    """A folder like ONNX's `test_data_set_0`, from arrays or protos."""
    folder.mkdir(exist_ok=True)
    for role, values in (("input", inputs), ("output", outputs)):
        for number, value in enumerate(values):
            proto = onnx.numpy_helper.from_array(value) if isinstance(value, np.ndarray) else value
            (folder / f"{role}_{number}.pb").write_bytes(proto.SerializeToString())
