"""The parts of torch that are replaced while a model is captured."""

import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any
from unittest import mock

import torch
import torch._dynamo
from torch.fx.experimental.symbolic_shapes import ShapeEnv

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
def without_the_fake_cache() -> Iterator[None]:
    """It makes tracing quicker, but a hit fixes each dynamic size that is 1 in the example."""
    with _LOCK, torch._dynamo.config.patch(fake_tensor_cache_enabled=False):
        yield


@contextmanager
def decomposing(table: dict[Any, Any]) -> Iterator[None]:
    """Adds to the decompositions of torch's exporter, which takes none as an argument."""
    with _LOCK, mock.patch.dict(torch._decomp.decomposition_table, table):
        yield
