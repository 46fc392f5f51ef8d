import numpy as np
import pytest
from onnx import numpy_helper

from onnx_export import check, repair
from onnx_export.checker.checking import examine
from onnx_export.checker.evidence.gathering import Settings
from onnx_export.checker.inputs import search
from tests.support.faults import branch
from tests.support.onnx_models import RELU, function, kinds, model

IMAGE = "g (float[N, 1, H, W] x) => (float[N, 1, H, W] y) { y = Neg(x) }"
BLOCKS = """g (float[N, 1, H, W] x) => (float[N, 1, H, W] y) {
    a = SpaceToDepth<blocksize = 32>(x)  y = DepthToSpace<blocksize = 32>(a) }"""
FROZEN = """g (float[N, H, W] x) => (float[N, ?, ?] y) <int64[3] s = {0, 9, 13}> {
    y = Reshape(x, s) }"""


def ones(*shape):
    return np.ones(shape, np.float32)


def recording(calls, function):
    return lambda *arrays: calls.append(arrays) or function(*arrays)


def test_made_up_sizes_vary_differ_by_name_and_swap():
    runs = check(model(IMAGE)).runs
    assert all(len(set(run.values())) == 3 for run in runs)
    assert all(len({run[name] for run in runs}) == len(runs) > 1 for name in "NHW")
    assert {run["H"] < run["W"] for run in runs} == {True, False}


def test_made_up_indices_are_valid_and_use_the_table():
    text = "g (float[6, 2] t, int64[N, L] i) => (float[N, L, 2] y) { y = Gather(t, i) }"
    calls = []
    assert check(model(text), reference=recording(calls, lambda t, i: t[i])).findings == []
    assert set(calls[0][1].ravel()) == set(range(6))


def test_made_up_numbers_stay_in_the_domain_of_a_root():
    calls = []
    assert check(model(RELU.replace("Relu", "Sqrt")), reference=recording(calls, np.sqrt)).ok
    assert all((x > 0).all() for (x,) in calls)


def test_multiples_of_32_are_found_and_only_a_warning():
    report = check(model(BLOCKS))
    assert report.ok
    assert [(f.severity, f.kind, f.value) for f in report.findings] == [
        ("warning", "restricted-size", "a")
    ]
    assert all(len({run[name] for run in report.runs}) > 1 for name in "NHW")


@pytest.mark.parametrize(
    "text",
    [
        "g (float[A, 3] a, float[B, 3] b) => (float[A, 3] y) { y = Add(a, b) }",
        """g (float[N, P] past, float[N, S] new, float[N, T] mask) => (float[N, T] y) {
            c = Concat<axis = 1>(past, new)  y = Mul(c, mask) }""",
        """g (float[N, L] x, float[16] positions) => (float[N, L] y) <int64[1] zero = {0}> {
            n = Shape<start = 1>(x)  p = Slice(positions, zero, n)  y = Add(x, p) }""",
        """g (float[N, C] x) => (float[?, 7] y) <int64[2] s = {-1, 7}> { y = Reshape(x, s) }""",
    ],
    ids=["equal", "sum", "at most 16", "multiple of 7"],
)
def test_sizes_with_conditions_are_not_called_frozen(text):
    report = check(model(text))
    assert report.ok
    assert kinds(report) == ["restricted-size"]


@pytest.mark.parametrize(
    "text",
    [
        "g (float[?, 3] a, float[?, 3] b) => (float[?, 3] y) { y = Add(a, b) }",
        """g (float[P] a, float[S] b, float["P + S"] m) => (float["P + S"] y) {
            c = Concat<axis = 0>(a, b)  y = Mul(c, m) }""",
        """g (float[1, 1, "2*h", "2*w"] x) => (float[1, 4, h, w] y) {
            y = SpaceToDepth<blocksize = 2>(x) }""",
        'g (float["batch-size", "my width"] x) => (float["batch-size", ?] y) { y = Neg(x) }',
        "g (int32[N] a, int32[N] b) => (int32[N] y) { y = Div(a, b) }",
        "g (float[2] x, float[2] w) => (float[2] y) <float[2] w = {1, 2}> { y = Add(x, w) }",
        """g (string[N] x, bfloat16[2] b) => (string[N] y, bfloat16[2] c) {
            y = Identity(x)  c = Identity(b) }""",
        "g (float[N, 2] x) => (float[N, 2] x) { }",
        "g () => (float y) { y = Constant<value_float = 1.0>() }",
    ],
    ids=[
        "unnamed",
        "formula",
        "even",
        "odd names",
        "divisor",
        "default",
        "mixed",
        "no node",
        "no input",
    ],
)
def test_sound_signatures(text):
    assert check(model(text)).findings == []


def test_an_input_of_unknown_rank_gets_a_rank_that_runs():
    assert check(model("g (float[] x) => (float[] y) { y = GlobalAveragePool(x) }")).ok


def test_a_flattened_image_is_found_to_be_frozen():
    text = """g (float[N, 3, H, W] x, float[429, 2] w) => (float[N, 2] y) {
        f = Flatten(x)  y = MatMul(f, w) }"""
    (finding,) = check(model(text)).errors
    assert (finding.kind, finding.value) == ("frozen-size", "y")
    assert finding.details["frozen"]["H"] * finding.details["frozen"]["W"] == 143


def test_a_model_that_needs_real_inputs_says_so_and_passes_with_them():
    needy = model("g (float[7, 11] x, int64[2] s) => (float[11, 7] y) { y = Reshape(x, s) }")
    report = check(needy)
    assert not report.errors
    assert "--inputs" in next(f.fix for f in report.findings if f.kind == "needs-inputs")
    assert check(needy, {"x": ones(7, 11), "s": [11, 7]}).findings == []
    assert kinds(check(needy, {"x": ones(7, 11), "s": [7, 11]})) == ["wrong-size"]


def test_dims_are_the_sizes_that_run():
    report = check(model(IMAGE), dims={"H": [32, 57], "W": 5})
    assert [(run["H"], run["W"]) for run in report.runs] == [(32, 5), (57, 5)]
    assert kinds(report) == ["one-size"]


def test_other_sizes_are_searched_around_dims():
    report = check(model(BLOCKS), dims={"H": [64, 96]})
    assert [run["H"] for run in report.runs] == [64, 96]
    assert kinds(report, "error") == kinds(report, "warning") == []


def test_a_size_that_was_asked_for_must_run():
    (finding,) = check(model(BLOCKS), dims={"H": [32, 57]}).errors
    assert (finding.kind, finding.details["sizes"]["H"]) == ("run-failed", 57)


def test_given_inputs_are_the_only_runs():
    report = check(model(IMAGE), [{"x": ones(1, 1, 2, 3)}, {"x": ones(2, 1, 4, 5)}])
    assert report.runs == [{"N": 1, "H": 2, "W": 3}, {"N": 2, "H": 4, "W": 5}]


def test_a_failure_of_given_inputs_is_traced_to_a_frozen_size():
    (finding,) = check(model(FROZEN), [{"x": ones(2, 9, 13)}, {"x": ones(2, 5, 6)}]).errors
    assert (finding.kind, finding.details["frozen"]) == ("frozen-size", {"H": 9, "W": 13})
    assert [consequence.kind for consequence in finding.consequences] == ["run-failed"]


def test_an_example_is_varied_with_its_own_contents():
    example = np.arange(24, dtype=np.float32).reshape(2, 1, 3, 4)
    calls = []
    settings = Settings({"x": example}, reference=recording(calls, np.negative), vary=True)
    runs = examine(model(IMAGE), settings).report.runs
    assert len(runs) == 3
    assert {run["H"] < run["W"] for run in runs} == {True, False}
    assert all(np.isin(x, example).all() for (x,) in calls)
    frozen = examine(model(FROZEN), Settings({"x": ones(2, 9, 13)}, vary=True)).report
    assert kinds(frozen) == ["frozen-size"]


def test_inputs_that_give_one_name_two_sizes():
    text = "g (float[N] a, float[N] b) => (float[?] y) { y = Concat<axis = 0>(a, b) }"
    (finding,) = check(model(text), {"a": ones(2), "b": ones(3)}).errors
    assert (finding.kind, finding.value) == ("size-name-conflict", "b")


def test_items_of_a_sequence_may_differ_under_one_name():
    text = "g (seq(float[N]) s) => (seq(float[N]) y) { y = Identity(s) }"
    assert check(model(text), {"s": [ones(2), ones(3)]}).findings == []


def test_a_missing_input_is_made_up_to_fit_and_noted():
    text = "g (float[N] a, float[N] b) => (float[N] y) { y = Add(a, b) }"
    report = check(model(text), {"a": ones(4)})
    assert report.ok
    assert [f.value for f in report.findings if f.kind == "made-up-inputs"] == ["b"]


def test_a_branch_not_taken_is_counted_and_named():
    report = check(model(branch("float[N, 5]")), {"x": ones(2, 5), "c": True})
    (finding,) = (f for f in report.findings if f.severity == "warning")
    assert report.ok
    assert finding.details["values"] == ["If#0/else_branch/a", "If#0/else_branch/q"]
    assert finding.message.startswith("2 values")


def test_inference_judges_a_branch_not_taken():
    (finding,) = check(model(branch("float[N, 4]")), {"x": ones(2, 5), "c": True}).errors
    assert (finding.kind, finding.value) == ("wrong-size", "a")


def test_a_loop_without_iterations_keeps_its_declared_shape():
    text = """g (float[3] x, int64 n) => (float[?, 3] y) {
        last, y = Loop(n, , x) <body = b (int64 i, bool c, float[3] v)
            => (bool d, float[3] w, float[3] out) {
                d = Identity(c)  w = Neg(v)  out = Abs(v) }> }"""
    report = check(model(text), {"x": ones(3), "n": 0})
    assert report.ok
    assert report.values["y"].observed.shape == (0, 3)


def test_functions_take_attributes_defaults_and_other_functions():
    text = "g (float[N, 3] x) => (float[N, 3] y) { a = local.G<k = 0.5>(x)  y = local.G(a) }"
    text += function("F <slope> (p) => (q) { q = LeakyRelu<alpha: float = @slope>(p) }")
    text += function("G <k: float = 0.25> (p) => (q) { q = local.F<slope: float = @k>(p) }")
    report = check(model(text), reference=lambda x: np.where(x < 0, x / 8, x))
    assert report.findings == []


@pytest.mark.parametrize(
    ("arguments", "error", "words"),
    [
        ({"inputs": {"z": ones(2, 3)}}, ValueError, "'z'.*inputs are 'x'"),
        ({"inputs": {"x": np.ones((2, 3))}}, ValueError, r"float64\[2, 3\].*float32\[N, 3\]"),
        ({"inputs": {"x": ones(2, 4)}}, ValueError, r"float32\[2, 4\].*float32\[N, 3\]"),
        ({"inputs": {"x": ones(3)}}, ValueError, r"float32\[3\]"),
        ({"inputs": ones(2, 3)}, TypeError, "inputs must be a dict"),
        ({"inputs": []}, TypeError, "non-empty"),
        ({"dims": {"batch": [2]}}, ValueError, "'batch'.*sizes are 'N'"),
        ({"dims": {"N": [-1]}}, ValueError, "whole numbers"),
        ({"dims": {"N": [2**40]}}, ValueError, "limit of 1 GiB"),
        ({"rtol": -1}, ValueError, "rtol"),
        ({"reference": 3}, TypeError, "reference"),
        ({"options": True}, TypeError, "ShapeInferenceOptions"),
        ({"providers": ["Abacus"]}, ValueError, "'Abacus'.*CPUExecutionProvider"),
    ],
)
def test_bad_arguments_are_named(arguments, error, words):
    with pytest.raises(error, match=words):
        check(model(RELU), **arguments)


@pytest.mark.parametrize("stride", [7, 64])
def test_multiples_are_found_before_a_size_of_one_that_broadcasts(stride):
    report = check(
        model(f"""g (float[N, 1, H, W] x) => (float[N, 1, H, W] y)
            <float[4] s = {{1, 1, {stride}, {stride}}}> {{
            a = MaxPool<kernel_shape = [{stride}, {stride}], strides = [{stride}, {stride}]>(x)
            b = Resize(a, , s)  y = Add(x, b) }}""")
    )
    assert report.ok
    assert kinds(report) == ["restricted-size"]
    assert all(run["H"] % stride == run["W"] % stride == 0 for run in report.runs)


def test_a_multiple_that_the_search_misses_is_no_error():
    report = check(model(BLOCKS.replace("32", "101")))
    assert kinds(report) == ["needs-inputs", "unobserved"]


def test_a_branch_that_takes_only_some_sizes_is_observed_at_those():
    report = check(
        model("""g (float[N] x, bool c) => (float[?] y) <int64[2] s = {-1, 4}, int64[1] f = {-1}> {
            y = If(c) <then_branch = t () => (float[N] p) { p = Abs(x) },
                else_branch = e () => (float[N] q) { a = Reshape(x, s)  q = Reshape(a, f) }> }""")
    )
    assert [(f.kind, f.value) for f in report.findings] == [("restricted-size", "a")]


def test_an_input_that_misstates_its_initializer_is_named_and_repaired():
    stale = model("""g (float[N, 2] x, float[3] w) => (float[N, 2] y) <float[2] w = {1, 2}> {
        y = Add(x, w) }""")
    assert [(f.kind, f.value) for f in check(stale).findings] == [("wrong-size", "w")]
    assert check(repair(stale)).findings == []


@pytest.mark.parametrize(("stride", "length"), [(4, 128), (32, 64)])
def test_a_size_that_runs_only_around_one_value_is_frozen(stride, length):
    text = f"""g (float[1, 1, W] x) => (float[1, 1, ?] y) <float[3] scales = {{1, 1, {stride}}}> {{
        a = MaxPool<kernel_shape = [{stride}], strides = [{stride}], ceil_mode = 1>(x)
        b = Resize(a, , scales)  y = Add(b, ramp) }}"""
    pooling = model(text)
    pooling.graph.initializer.append(numpy_helper.from_array(ones(1, 1, length), "ramp"))
    (error,) = check(pooling).errors
    assert (error.kind, error.value, list(error.details["frozen"])) == ("frozen-size", "y", ["W"])


def test_a_size_with_a_fixed_remainder_is_restricted():
    text = """g (float[1, W] x) => (float[?, 16] y) <int64[1] one = {1}, int64[1] end = {99999},
        int64[2] s = {-1, 16}> { a = Slice(x, one, end, one)  y = Reshape(a, s) }"""
    assert kinds(check(model(text))) == ["restricted-size"]


@pytest.mark.parametrize("item", ["float[N]", "float[?]", "float[]"])
@pytest.mark.parametrize("stack", ["0, N", "?, N"])
def test_a_loop_without_iterations_has_no_item_to_refute_a_size(item, stack):
    text = f"""g (float[N] x) => (float[{stack}] y, float[{stack}] z) <int64 n = {{0}}> {{
        last, y = Loop(n, , x) <body = b (int64 i, bool c, float[N] v)
            => (bool d, float[N] w, {item} out) {{ d = Identity(c)  w = Neg(v)  out = Abs(v) }}>
        z = Neg(y) }}"""
    report = check(model(text), reference=lambda x: [np.zeros((0, len(x)), np.float32)] * 2)
    assert report.ok and kinds(report) == ["unobserved"]


def test_an_example_of_size_1_does_not_make_a_free_size_frozen():
    report = check(model(BLOCKS), [{"x": ones(1, 1, 32, 32)}, {"x": ones(1, 1, 33, 32)}])
    assert kinds(report, "error") == ["run-failed"]


@pytest.mark.parametrize("dims", [None, {"N": [2, 3]}])
def test_a_search_that_runs_out_of_time_says_what_it_could_not_tell(monkeypatch, dims):
    explore = search.Search._explore

    def without_time(self, anchor):
        self._budget = -1
        return explore(self, anchor)

    assert "frozen-size" in kinds(check(model(FROZEN), dims=dims))
    monkeypatch.setattr(search.Search, "_explore", without_time)
    report = check(model(FROZEN), dims=dims)
    (warning,) = (each for each in report.findings if each.severity != "note")
    assert (warning.severity, warning.kind) == ("warning", "undecided-size")
    assert {"H", "W"} <= set(warning.details["undecided"]) <= {"N", "H", "W"} - set(dims or ())
    assert "could not tell" in warning.message and not check(model(IMAGE)).findings
