"""Planted faults. In each text, `$faulty|sound$` marks what differs from the sound twin."""

import re
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from tests.support.onnx_models import RELU, function, model


@dataclass(frozen=True)
class Fault:
    name: str
    kind: str
    value: str | None
    text: str
    reference: Callable | None = None
    opset: str = "20"
    severity: str = "error"

    def build(self, *, sound=False):
        text, opset = (
            re.sub(r"\$(.*?)\|(.*?)\$", r"\2" if sound else r"\1", part, flags=re.DOTALL)
            for part in (self.text, self.opset)
        )
        return model(text, int(opset))


def chain(annotation):
    return f"""g (float[N, 5] x) => (float[N, 5] y) <{annotation} a> {{
        a = Relu(x)  y = Neg(a) }}"""


def branch(annotation):
    return f"""g (float[N, 5] x, bool c) => (float[N, 5] y) {{
        y = If(c) <then_branch = t () => (float[N, 5] p) {{ p = Abs(x) }},
            else_branch = e () => (float[N, 5] q) <{annotation} a> {{
                a = Relu(x)  q = Neg(a) }}> }}"""


def growing_loop(annotation):
    return f"""g (float[N, 5] x) => (float[?, 5] y) <int64 n = {{3}}> {{
        y = Loop(n, , x) <body = b (int64 i, bool c, float[?, 5] v) => (bool d, float[?, 5] w)
            <{annotation} a> {{ d = Identity(c)  a = Relu(v)  w = Concat<axis = 0>(a, x) }}> }}"""


def scan(annotation):
    return f"""g (float[5] s, float[T, 5] x) => (float[5] last, float[T, 5] y) {{
        last, y = Scan(s, x) <num_scan_inputs = 1,
            body = b (float[5] v, float[5] row) => (float[5] w, float[5] out) <{annotation} a> {{
                a = Add(v, row)  w = Relu(a)  out = Neg(w) }}> }}"""


def call(annotation):
    return "g (float[N, 5] x) => (float[N, 5] y) { y = local.F(x) }" + function(
        f"F (p) => (q) <{annotation} a> {{ a = Relu(p)  q = Neg(a) }}"
    )


def zip_map(annotation):
    return f"""g (float[N, 2] x) => ({annotation} y) {{
        y = ai.onnx.ml.ZipMap<classlabels_int64s = [3, 7]>(x) }}"""


FAULTS = [
    # The main graph
    Fault("intermediate size", "wrong-size", "a", chain("float[N, $4|5$]")),
    Fault("intermediate rank", "wrong-rank", "a", chain("float[N, 5$, 1|$]")),
    Fault("intermediate type", "wrong-type", "a", chain("$double|float$[N, 5]")),
    Fault("called a sequence", "wrong-container", "a", chain("$seq(float[5])|float[N, 5]$")),
    Fault("intermediate with the example's batch", "size-varies", "a", chain("float[$2|N$, 5]")),
    Fault("output size", "wrong-size", "y", RELU.replace("3] y", "$6|3$] y")),
    Fault("output type", "wrong-type", "y", RELU.replace("=> (float", "=> ($int32|float$")),
    Fault(
        "initializer size", "wrong-size", "w",
        """g (float[N, 2] x) => (float[N, 2] y) <float[2] w = {1, 2}, float[$3|2$] w> {
            y = Add(x, w) }""",
    ),
    Fault(
        "size after an op without a schema", "wrong-size", "b",
        """g (float[N, 5] x) => (float[N, ?] y) <float[N, $5|10$] b> {
            a = com.microsoft.Gelu(x)  b = Concat<axis = 1>(a, a)  y = Relu(b) }""",
    ),
    Fault(
        "size after a computed reshape", "wrong-size", "a",
        """g (float[N, 6] x) => (float[?, ?] y) <float[2] f = {-1, 3}, float[?, $2|3$] a> {
            g = Floor(f)  s = Cast<to = 7>(g)  a = Reshape(x, s)  y = Relu(a) }""",
    ),
    Fault(
        "count of NonZero declared fixed", "size-varies", "y",
        "g (float[40] x) => (int64[1, $20|K$] y) { a = Relu(x)  y = NonZero(a) }",
    ),
    Fault(
        "count of NonZero named as the length", "size-name-conflict", "y",
        "g (float[N] x) => (int64[1, $N|K$] y) { y = NonZero(x) }",
    ),
    # Names and expressions
    Fault(
        "height and width swapped", "size-name-conflict", "y",
        "g (float[H, W] x) => (float[$H, W|W, H$] y) { y = Transpose(x) }",
    ),
    Fault(
        "input's name on a doubled size", "size-name-conflict", "y",
        "g (float[N, 5] x) => (float[$N|M$, 5] y) { y = Concat<axis = 0>(x, x) }",
    ),
    Fault(
        "one new name for two sizes", "size-name-conflict", "y",
        """g (float[N, 5] x) => (float[$M|K$, 5] y) <float[M, 5] a> {
            a = Concat<axis = 0>(x, x)  y = Concat<axis = 0>(a, x) }""",
    ),
    Fault(
        "false product", "false-size-expression", "y",
        'g (float[N, 5] x) => (float["$3|2$*N", 5] y) { y = Concat<axis = 0>(x, x) }',
    ),
    Fault(
        "expression false at odd sizes", "false-size-expression", "y",
        """g (float[1, 1, L] x) => (float[1, 1, "$L//2|(L + 1)//2$"] y) {
            y = MaxPool<kernel_shape = [1], strides = [2]>(x) }""",
    ),
    # Containers
    Fault(
        "size in a sequence", "wrong-size", "s",
        """g (float[N, 5] x) => (float[?, ?] y) <seq(float[N, $4|5$]) s> {
            s = SequenceConstruct(x, x)  y = ConcatFromSequence<axis = 0>(s) }""",
    ),
    Fault(
        "ragged sequence declared even", "size-varies", "y",
        """g (float[5] x) => (seq(float[$2|?$]) y) <int64[2] n = {2, 3}> {
            y = SplitToSequence(x, n) }""",
    ),
    Fault(
        "size in an optional", "wrong-size", "y",
        "g (float[N, 5] x) => (optional(float[N, $4|5$]) y) { y = Optional(x) }",
    ),
    Fault("map's keys", "wrong-type", "y", zip_map("seq(map($string|int64$, float))")),
    Fault("maps as tensor", "wrong-container", "y", zip_map("$float[N]|seq(map(int64, float))$")),
    # Subgraphs and functions
    Fault("size in an If", "wrong-size", "a", branch("float[N, $4|5$]")),
    Fault("type in an If", "wrong-type", "a", branch("$int64|float$[N, 5]")),
    Fault("rank in a Loop", "wrong-rank", "a", growing_loop("float[?$|, 5$]")),
    Fault("growth in a Loop", "size-name-conflict", "a", growing_loop("float[$N|unk__3$, 5]")),
    Fault("size in a Scan", "wrong-size", "a", scan("float[$6|5$]")),
    Fault(
        "rank in a Scan after an op without a schema", "wrong-rank", "a",
        """g (float[T, 5] x) => (float[T, 5] y) { y = Scan(x) <num_scan_inputs = 1,
            body = b (float[5] row) => (float[5$, 1|$] a) { a = com.microsoft.Gelu(row) }> }""",
    ),
    Fault(
        "type in a Loop after an op without a schema", "wrong-type", "a",
        """g (float[N, 5] x) => (float[3, N, 5] y) <int64 n = {3}> { y = Loop(n, "")
            <body = b (int64 i, bool c) => (bool d, $int64|float$[N, 5] a) {
                d = Identity(c)  a = com.microsoft.Gelu(x) }> }""",
    ),
    Fault("size in a function", "wrong-size", "a", call("float[?, $4|5$]")),
    Fault(
        "size of a function's result, repeated by its caller", "wrong-size", "q",
        "g (float[N, 5] x) => (float[N, $4|5$] y) { y = local.F(x) }"
        + function("F (p) => (q) <float[?, $4|5$] q> { q = Neg(p) }"),
    ),
    Fault("fixed batch in a function", "size-varies", "a", call("float[$2|?$, 5]")),
    Fault(
        "sequence in a Loop", "wrong-size", "t",
        """g (float[N, 5] x) => (seq(float[N, 5]) y) <int64 n = {2}> { e = SequenceEmpty()
            y = Loop(n, , e) <body = b (int64 i, bool c, seq(float[N, 5]) s)
                => (bool d, seq(float[N, $4|5$]) t) {
                    d = Identity(c)  t = SequenceInsert(s, x) }> }""",
    ),
    Fault(
        "function in an If in a Loop", "wrong-size", "a",
        """g (float[N, 5] x) => (float[?, ?] y) <int64 n = {2}> {
            y = Loop(n, , x) <body = b (int64 i, bool c, float[?, ?] v) => (bool d, float[?, ?] w) {
                d = Identity(c)  later = Cast<to = 9>(i)
                w = If(later) <then_branch = t () => (float[?, ?] p) { p = local.F(v) },
                    else_branch = e () => (float[?, ?] q) { q = Abs(v) }> }> }"""
        + function("F (p) => (q) <float[?, $4|5$] a> { a = Relu(p)  q = Neg(a) }"),
    ),
    # Frozen sizes
    Fault(
        "reshape to the example's size", "frozen-size", "a",
        """g (float[N, 3, H, W] x) => (float[N, 3, ?] y) <int64[3] s = {0, 3, $391|-1$}> {
            a = Reshape(x, s)  y = Relu(a) }""",
    ),
    Fault(
        "reshape to a batch of one", "frozen-size", "y",
        "g (float[N, 2, 3] x) => (float[?, 6] y) <int64[2] s = {$1|-1$, 6}> { y = Reshape(x, s) }",
    ),
    Fault(
        "constant of the example's width", "frozen-size", "y",
        """g (float[N, W] x) => (float[N, W] y)
            <$float[7] w = {1, 2, 3, 4, 5, 6, 7}|float w = {1}$> {
            y = Add(x, w) }""",
    ),
    Fault(
        "reshape to the example's size in an else", "frozen-size", "q",
        """g (float[N, 4] x, bool c) => (float[?, ?] y) <int64[2] s = {$8|-1$, 2}> {
            y = If(c) <then_branch = t () => (float[N, 4] p) { p = Abs(x) },
                else_branch = e () => (float[?, 2] q) { q = Reshape(x, s) }> }""",
    ),
    Fault(
        "expand to the example's batch", "frozen-size", "y",
        "g (float[N, 3] x) => (float[N, 3] y) <int64[2] s = {$4|1$, 3}> { y = Expand(x, s) }",
    ),
    Fault(
        "split of the example's length", "frozen-size", "y",
        """g (float[N, L] x) => (float[N, ?] y, float[N, ?] z) <int64[2] s = {4, 5}> {
            y, z = $Split<axis = 1>(x, s)|Split<axis = 1, num_outputs = 2>(x)$ }""",
    ),
    # Inference and the optimizer
    Fault(
        "Resize that inference rounds down", "inference-mismatch", "y",
        """g (float[1, 1, 10] x) => (float[1, 1, ?] y) <float[3] s = {1, 1, $0.7|0.5$}> {
            y = Resize(x, , s) }""",
        severity="warning",
    ),
    Fault(
        "inferred size folded into a result", "inference-mismatch", "a",
        """g (float[1, 1, 10] x) => (int64[3] y) <float[3] s = {1, 1, $0.7|0.5$}> {
            a = Resize(x, , s)  y = Shape(a) }""",
    ),
    Fault(
        "stale size folded into a result", "size-varies", "a",
        """g (float[N, 5] x) => (float y) <float[$2|N$, 5] a> {
            a = Relu(x)  s = Shape(a)  n = ReduceProd<keepdims = 0>(s)  y = Cast<to = 1>(n) }""",
    ),
    Fault(
        "integer 1/a*b fused into b/a", "optimization-mismatch", "y",
        """g (int64[8] x) => (int64[8] y) <int64 one = {$1|3$}, int64 two = {2}> {
            a = Add(x, two)  b = Add(a, two)  r = Div(one, a)  y = Mul(r, b) }""",
    ),
    # What onnxruntime cannot do
    Fault("unknown op", "runtime-refused", "y", RELU.replace("Relu", "$local.Nope|Relu$")),
    Fault("opset from the future", "runtime-refused", None, RELU, opset="$99|20$"),
    Fault(
        "type without a kernel", "runtime-refused", "y",
        """g ($int32|float$[1, 1, 4, 4] x, float[1, 2, 2, 2] p) => ($int32|float$[1, 1, 2, 2] y) {
            y = GridSample(x, p) }""",
    ),
    Fault(
        "3-D cubic GridSample", "run-failed", "y",
        """g (float[N, 1, 4, 4, 4] x, float[N, 2, 2, 2, 3] p) => (float[N, 1, 2, 2, 2] y) {
            y = GridSample<mode = "$cubic|linear$">(x, p) }""",
    ),
    Fault(
        "constant index out of range", "run-failed", "a",
        """g (float[N, 3] x) => (float[N] y) <int64 i = {$5|2$}> {
            a = Gather<axis = 1>(x, i)  y = Relu(a) }""",
    ),
    Fault("undefined input", "invalid-model", "y", RELU.replace("(x) }", "($z|x$) }")),
    # The reference
    Fault(
        "wrong constant", "reference-mismatch", "y",
        "g (float[N, 5] x) => (float[N, 5] y) <float k = {$2.01|2$}> { y = Mul(x, k) }",
        lambda x: 2 * x,
    ),
    Fault(
        "mean over the example's length", "reference-mismatch", "y",
        """g (float[L] x) => (float y) <float n = {37}> {
            $s = ReduceSum<keepdims = 0>(x)  y = Div(s, n)|y = ReduceMean<keepdims = 0>(x)$ }""",
        np.mean,
    ),
    Fault(
        "wrong padding outside the image", "reference-mismatch", "y",
        """g (float[1, 1, 1, 1] x, float[1, H, W, 2] p) => (float[1, 1, H, W] y) {
            y = GridSample<padding_mode = "$reflection|zeros$", mode = "nearest">(x, p) }""",
        lambda x, p: x * (np.abs(p) <= 1).all(-1),
    ),
]  # fmt: skip
