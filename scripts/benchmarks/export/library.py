"""`scripts/bench --suite onnxruntime`: a session with the operator library, beside its peers.

"gridwarp" is onnxruntime with the library, and "onnxruntime" the same without it.
"""

from __future__ import annotations

import tempfile
import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cache, partial
from pathlib import Path
from typing import Any, NamedTuple

import torch

from scripts.benchmarks.export import networks
from scripts.benchmarks.sampler.contenders import OURS, our_sampler, torch_sampler
from scripts.benchmarks.sampler.measure import Record, Settings, compare
from scripts.benchmarks.sampler.timing import Call
from scripts.benchmarks.sampler.verify import TOLERANCE, WrongResult
from scripts.benchmarks.sampler.workloads import Workload, make_tensors, rows

BASELINE = "onnxruntime"
WARM_UP_RUNS = 3  # in which the library counts the session's threads


class Contest(NamedTuple):
    """One computation: its inputs, torch's result, and the ways to get that."""

    inputs: Sequence[torch.Tensor]
    expected: torch.Tensor
    model: Any  # a ModelProto, which runs with the library
    others: Mapping[str, Any]  # by name, the ModelProtos that run without it
    eager: Call | None = None
    in_openvino: bool = False


@dataclass(frozen=True)
class Deployment:
    name: str
    build: Callable[[], Contest]
    in_mean: bool = False


def with_and_without_library(case: Deployment, pass_: str, settings: Settings) -> Record:
    from tests.support.runtimes import onnxruntime_runner, openvino_runner

    contest, threads = _built(case), torch.get_num_threads()

    def call_of(runner: Callable[..., Any], model: Any) -> Call:
        names = (value.name for value in model.graph.input)
        feed = {name: x.numpy() for name, x in zip(names, contest.inputs, strict=True)}
        run = runner(model, threads)
        return lambda: run(feed)[0]

    calls = {OURS: call_of(partial(onnxruntime_runner, library=True), contest.model)}
    calls |= {name: call_of(onnxruntime_runner, model) for name, model in contest.others.items()}
    if contest.eager:
        calls["eager"] = contest.eager
    if contest.in_openvino:
        with suppress(ModuleNotFoundError):
            calls["openvino"] = call_of(openvino_runner, contest.model)
    for name, call in calls.items():
        require_right(f"{case.name}: the result from {name}", call(), contest.expected)
    for _ in range(WARM_UP_RUNS - 1):
        calls[OURS]()
    record = compare(calls, settings)
    if case.in_mean:
        record |= {"speedup": record["ratios"][BASELINE], "baseline": BASELINE}
    return record


def require_right(what: str, result: Any, expected: torch.Tensor) -> None:
    result, allowed = torch.as_tensor(result), TOLERANCE[expected.dtype]
    if result.shape != expected.shape:
        raise WrongResult(f"{what} is {tuple(result.shape)}, and not {tuple(expected.shape)}")
    error = (result - expected).abs().max() / expected.abs().max()
    if not error <= allowed:
        raise WrongResult(f"{what} is off by {error:.2g} of its size, and {allowed:.2g} is allowed")


@cache
def _built(case: Deployment) -> Contest:
    """Exporting takes longer than timing, so it is done once for all thread counts."""
    torch.manual_seed(0)
    with torch.no_grad(), warnings.catch_warnings():
        warnings.simplefilter("ignore")
        return case.build()


def _exported(module: torch.nn.Module, inputs: Sequence[torch.Tensor]) -> Any:
    import onnx

    import onnx_export

    with tempfile.TemporaryDirectory() as folder:
        onnx_export.export(module, tuple(inputs), path := Path(folder, "m.onnx"), validate=False)
        return onnx.load(path)


def _row(workload: Workload) -> Contest:
    """One GridSample node, as any exporter writes it."""
    import onnx.parser

    image, grid = make_tensors(workload, "cpu")
    shapes = list(image.shape), list(grid.shape), list(workload.output_shape)
    model = onnx.parser.parse_model(
        '<ir_version: 10, opset_import: ["": 20]>'
        "row (float{} x, float{} grid) => (float{} y)".format(*shapes)
        + "{ y = GridSample<align_corners = 1>(x, grid) }"
    )
    expected = torch_sampler(workload, "cpu")(image, grid)
    eager = partial(our_sampler(workload), image, grid)
    return Contest((image, grid), expected, model, {BASELINE: model}, eager, workload.rank == 2)


def _warp() -> Contest:
    """Against torch's export of the same warp, and against our own file without the library."""
    import onnx_export

    workload = rows("cpu")["frame"].variant("warp", function="warp")
    inputs = make_tensors(workload, "cpu")
    ours, stock = networks.Function(our_sampler(workload)), networks.Function(networks.stock_warp)
    model = _exported(ours, inputs)
    others = {
        BASELINE: torch.onnx.export(stock.eval(), inputs, verbose=False).model_proto,
        "bodies": model,
        "flat": onnx_export.lower(model),
    }
    return Contest(inputs, stock(*inputs), model, others, partial(ours, *inputs))


def _attention() -> Contest:
    ours, plain, inputs = networks.encoder_attention()
    model = _exported(ours, inputs)
    return Contest(inputs, plain(*inputs), model, {BASELINE: model}, partial(ours, *inputs))


def _network(build: Callable[[], networks.Network]) -> Contest:
    module, inputs = build()
    model = _exported(module, inputs)
    return Contest(inputs, module.eval()(*inputs), model, {BASELINE: model})


def deployments() -> Iterator[Deployment]:
    for name, workload in rows("cpu").items():
        if not workload.channels_last:  # ONNX has no layouts
            yield Deployment(name, partial(_row, workload), in_mean=True)
    yield Deployment("frame-warp", _warp)
    yield Deployment("attention-encoder", _attention)
    for name, build in networks.NETWORKS.items():
        yield Deployment(f"model-{name}", partial(_network, build))
