"""The private parts of torch that are replaced while a model is captured and translated."""

import threading
import traceback
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any
from unittest import mock

import onnx_ir as ir
import torch
import torch._dynamo
from torch._decomp import decompositions
from torch._higher_order_ops import effects
from torch._subclasses.fake_tensor import is_fake
from torch.fx.experimental.proxy_tensor import get_proxy_mode
from torch.fx.experimental.symbolic_shapes import ShapeEnv
from torch.fx.proxy import TracerBase
from torch.onnx._internal.exporter import _core, _decomp, _dispatching, _fx_passes

from onnx_export.exporter.capture.lines import users_frames

Translation = Callable[..., Any]

_DECOMPOSITIONS = {
    "sample": "_grid_sampler_2d",
    "linear": "_upsample_linear",
    "nearest": "_upsample_nearest",
    "cubic": "upsample_bicubic2d_default",
}
suggest_memory_format = torch._prims_common.suggest_memory_format

# Patches that overlapped in two threads would each put back the other's replacement.
_LOCK = threading.RLock()


@contextmanager
def watching_guards(watch: Callable[[ShapeEnv, Any], None]) -> Iterator[None]:
    """Calls `watch(env, condition)` for each condition on sizes that tracing relies on."""
    with _LOCK:
        log_guard = ShapeEnv._log_guard  # private, but the one place that sees every guard

        def log(env: ShapeEnv, prefix: str, condition: Any, *args: Any, **kwargs: Any) -> None:
            watch(env, condition)
            log_guard(env, prefix, condition, *args, **kwargs)

        with mock.patch.object(ShapeEnv, "_log_guard", log):
            yield


@contextmanager
def replacing_affine_grid(replacement: Callable[..., torch.Tensor]) -> Iterator[None]:
    """Makes `F.affine_grid` call `replacement(theta, size, align_corners)`."""
    with _LOCK, mock.patch.object(torch, "affine_grid_generator", replacement):
        yield


@contextmanager
def without_graph_dumps() -> Iterator[None]:
    """After some errors torch prints the graph so far, several times, which buries our report."""
    with _LOCK, mock.patch("torch.export._trace.print", lambda *_, **__: None, create=True):
        yield


@contextmanager
def without_the_fake_cache() -> Iterator[None]:
    """It makes tracing quicker, but a hit fixes each dynamic size that is 1 in the example."""
    with _LOCK, torch._dynamo.config.patch(fake_tensor_cache_enabled=False):
        yield


@contextmanager
def decomposing(table: Mapping[Any, Any]) -> Iterator[None]:
    """Makes torch's exporter decompose these operators, even one that it could translate."""
    with _LOCK:
        create, has_effects = _decomp.create_onnx_friendly_decomposition_table, effects.has_effects

        def with_ours(translated: set[Any]) -> dict[Any, Any]:
            return {**create(translated), **table}

        def keeps_effects(op: Any, *args: Any) -> bool:  # which would shield it from the table
            return op not in table and has_effects(op, *args)

        with (
            mock.patch.object(_decomp, create.__name__, with_ours),
            mock.patch.object(effects, "has_effects", keeps_effects),
        ):
            yield


@contextmanager
def promoting_without_gradients() -> Iterator[None]:
    """Makes torch rerun the decomposed graph, to promote its types, as it was traced.

    Attention lays out its result otherwise if its mask needs a gradient, and a view then fails.
    """
    with _LOCK:
        promote = _fx_passes.insert_type_promotion_nodes
        with mock.patch.object(_fx_passes, promote.__name__, torch.no_grad()(promote)):
            yield


@contextmanager
def translating(
    choose: Callable[[torch.fx.Node, Translation | None, str], Translation],
) -> Iterator[None]:
    """Translates each node with `choose(node, torch's translation, why there is none)`."""
    with _LOCK:
        dispatch = _dispatching.dispatch

        def chosen(node: torch.fx.Node, registry: Any) -> tuple[Translation, str]:
            translation, reason = dispatch(node, registry)
            return choose(node, translation, reason), reason

        with mock.patch.object(_dispatching, "dispatch", chosen):
            yield


@contextmanager
def converting_only_upwards() -> Iterator[None]:
    """Leaves a model that has a node of a later opset as it is. torch's error would name none."""
    with _LOCK:
        convert = _core.onnxscript_apis.convert_version

        def if_possible(model: ir.Model, opset: int) -> Any:
            nodes = ir.traversal.RecursiveGraphIterator(model.graph)
            return model if any((x.version or 0) > opset for x in nodes) else convert(model, opset)

        with mock.patch.object(_core.onnxscript_apis, "convert_version", if_possible):
            yield


@contextmanager
def keeping_users_frames() -> Iterator[None]:
    """Gives each node the user's frames. torch would keep only those of functions named forward."""

    def keep(_: TracerBase, frames: traceback.StackSummary) -> traceback.StackSummary:
        return traceback.StackSummary.from_list(users_frames(frames))

    with _LOCK, mock.patch.object(TracerBase, "_filter_traceback_frames", keep):
        yield


@contextmanager
def skipping_to_shapes(
    quick: Mapping[str, Callable[..., torch.Tensor]], wrap_sizes: Callable[[Any], Any]
) -> Iterator[None]:
    """Where torch runs a decomposition only to learn a shape, it gets the one in `quick`.

    `wrap_sizes` takes torch's rule for the sizes after `interpolate`, and gives another.
    """

    def unless_recorded(name: str, quick: Callable[..., torch.Tensor]) -> Any:
        whole = getattr(decompositions, name)

        def either(input: torch.Tensor, *args: Any, **kwargs: Any) -> Any:
            needs_only_a_shape = is_fake(input) and get_proxy_mode() is None
            return (quick if needs_only_a_shape else whole)(input, *args, **kwargs)

        return either

    with _LOCK:
        names = {_DECOMPOSITIONS[kind]: function for kind, function in quick.items()}
        replacements = {name: unless_recorded(name, function) for name, function in names.items()}
        sizes = wrap_sizes(decompositions.upsample_compute_output_size)
        with mock.patch.multiple(
            decompositions, upsample_compute_output_size=sizes, **replacements
        ):
            yield
