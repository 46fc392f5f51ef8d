"""The child process that runs onnxruntime and onnx's C++, so that a crash is only a finding.

It starts for every command, so it imports little: not even the `onnx` package, which takes longer
to import than a ResNet takes to load. Messages hold only built-in and numpy types. A tensor of a
type that numpy lacks travels as the tuple (ONNX element type, shape, raw bytes).
"""

import ctypes
import importlib.machinery
import importlib.util
import json
import math
import os
import pickle
import re
import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import Any

import numpy as np
import onnxruntime as ort

_NOT_IN_NUMPY = re.compile(r"(?i)bfloat|float[468]e|int[24]\b")
_TICK = 0.1  # seconds
_STRING = 8  # TensorProto.STRING
_PROFILE_EVENT = r'"name" ?: ?"(?:model_run|[^"]*{prefix}(?P<probe>\d+)[^"]*_kernel_time)"'


class Worker:
    """The calls that `WorkerProcess` can make. It holds one session at a time, to save memory."""

    def __init__(self) -> None:
        self._onnx = _load_onnx_extension()
        self._session: Any = None
        self._repeats: list[bool] = []  # for each run of the session: did it repeat the last?

    def greet(self) -> tuple[int, list[str]]:
        """This process's id, and the execution providers of this build."""
        return os.getpid(), list(ort.get_available_providers())

    def infer(self, model: bytes, check_type: bool, strict: bool, data_prop: bool) -> bytes:
        """The model with inferred types."""
        return bytes(self._onnx.shape_inference.infer_shapes(model, check_type, strict, data_prop))

    def lint(self, model: bytes) -> None:
        """Raise what `onnx.checker` has against the model's structure."""
        self._onnx.checker.check_model(model)

    def try_library(self, path: str) -> None:
        """Raise what onnxruntime has against a library of custom ops."""
        ort.SessionOptions().register_custom_ops_library(path)

    def open(
        self,
        model: bytes | str,
        providers: Sequence[Any],
        optimize: bool,
        data_folder: str,
        profile: str | None,
        strict: bool = False,
        libraries: Sequence[str] = (),
    ) -> list[str]:
        """Load a model, and return the providers that took it.

        With `strict`, an annotation that onnxruntime's own inference contradicts is an error.
        """
        self.close()
        options = ort.SessionOptions()
        options.log_severity_level = 4
        for library in libraries:
            options.register_custom_ops_library(library)
        if isinstance(model, bytes):
            setting = "session.model_external_initializers_file_folder_path"
            options.add_session_config_entry(setting, os.fsencode(data_folder))
        if strict:
            options.add_session_config_entry("session.strict_shape_type_inference", "1")
        if not optimize:
            options.graph_optimization_level = ort.GraphOptimizationLevel.ORT_DISABLE_ALL
            # Probes run as soon as they can, so they keep no tensor alive.
            options.execution_order = ort.ExecutionOrder.PRIORITY_BASED
            # Buffer reuse is planned from inferred shapes, which are among the things in doubt.
            options.enable_mem_reuse = options.enable_mem_pattern = False
            options.add_session_config_entry("session.disable_prepacking", "1")
        if profile is not None:
            options.enable_profiling, options.profile_file_prefix = True, profile
        self._session = ort.InferenceSession(model, options, providers, enable_fallback=False)
        return list(self._session.get_providers())

    def run(self, feed: dict[str, Any], patience: float | None) -> dict[str, tuple[str, Any]]:
        """By name, each output's type string and value. After `patience` seconds, it gives up."""
        types = {output.name: output.type for output in self._session.get_outputs()}
        raw = [name for name, text in types.items() if _NOT_IN_NUMPY.search(text)]
        # One call returns containers, and another the types that numpy lacks. The second takes
        # only numeric tensors.
        usual = [name for name in types if name not in raw]
        raw = [name for name in raw if types[name].startswith("tensor")]
        if not all(map(_can_wrap, feed.values())):
            raw = []
        elif raw and all(text.startswith("tensor") for text in types.values()):
            raw, usual = list(types), []
        values: dict[str, Any] = {}
        with _run_options(patience) as options:
            self._repeats.append(False)
            if usual or not raw:
                mixed = {name: _wrap(x) if isinstance(x, tuple) else x for name, x in feed.items()}
                values = self._run_usual(usual, mixed, options)
            if raw:
                self._repeats += [True] * bool(usual)
                feed = {name: _wrap(value) for name, value in feed.items()}
                wrapped = self._session.run_with_ort_values(raw, feed, options)
                values.update(zip(raw, map(_unwrap, wrapped), strict=True))
        return {name: (text, values.get(name)) for name, text in types.items()}

    def _run_usual(self, names: list[str], feed: dict[str, Any], options: Any) -> dict[str, Any]:
        try:
            return dict(zip(names, self._session.run(names, feed, options), strict=False))
        except Exception as error:
            # No names means all. The model has run by the time that those prove unreturnable.
            if names or "No corresponding Numpy type" not in str(error):
                raise
            return {}

    def traces(self, prefix: str) -> list[dict[int, list[Any]]] | None:
        """For each run so far, what the nodes named `prefix` and a number saw each time.

        None if onnxruntime could not write all of its profile, which it does not report.
        """
        path = self._session.end_profiling()
        if not _is_whole(path):
            return None
        # onnxruntime adds to the names of a subgraph's nodes when it inlines the op around it.
        pattern = re.compile(_PROFILE_EVENT.format(prefix=prefix))
        runs: list[dict[int, list[Any]]] = [{}]
        with open(path, encoding="utf-8", errors="replace") as profile:
            for line in profile:  # one event a line; parsing only the probes' saves time
                event = pattern.search(line)
                if event and event["probe"] is None:
                    runs.append({})
                elif event:
                    inputs = json.loads(line.rstrip(",\n"))["args"]["input_type_shape"]
                    seen = [(name, tuple(shape)) for x in inputs for name, shape in x.items()]
                    runs[-1].setdefault(int(event["probe"]), []).append(next(iter(seen), None))
        runs = runs if runs[-1] else runs[:-1]
        return [run for run, repeat in zip(runs, self._repeats, strict=False) if not repeat]

    def close(self) -> None:
        """Drop the session."""
        self._session, self._repeats = None, []


def _is_whole(profile: str) -> bool:
    """Whether the file exists, and its last line closes the list of events."""
    with suppress(OSError), open(profile, "rb") as file:
        file.seek(-len(b"\n]\r\n"), os.SEEK_END)
        return file.read().rstrip().endswith(b"\n]")
    return False


def _load_onnx_extension() -> Any:
    package = importlib.util.find_spec("onnx")
    assert package is not None
    folders = package.submodule_search_locations
    spec = importlib.machinery.PathFinder.find_spec("onnx.onnx_cpp2py_export", folders)
    assert spec is not None and spec.loader is not None
    module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


@contextmanager
def _run_options(patience: float | None) -> Iterator[Any]:
    options, finished = ort.RunOptions(), threading.Event()

    def give_up(ticks: int) -> None:  # ticks, so that time spent suspended does not count
        options.terminate = not any(finished.wait(_TICK) for _ in range(ticks))

    if patience is not None:
        threading.Thread(target=give_up, args=(math.ceil(patience / _TICK),), daemon=True).start()
    try:
        yield options
    finally:
        finished.set()


def _can_wrap(value: Any) -> bool:
    return isinstance(value, tuple) or (isinstance(value, np.ndarray) and value.dtype.kind != "O")


def _wrap(value: Any) -> Any:
    if not isinstance(value, tuple):
        return ort.OrtValue.ortvalue_from_numpy(value)
    data_type, shape, data = value
    wrapped = ort.OrtValue.ortvalue_from_shape_and_type(shape, data_type)
    ctypes.memmove(wrapped.data_ptr(), data, min(len(data), wrapped.tensor_size_in_bytes()))
    return wrapped


def _unwrap(value: Any) -> Any:
    if value.element_type() == _STRING:
        return value.numpy()
    data = ctypes.string_at(value.data_ptr(), value.tensor_size_in_bytes())
    return value.element_type(), value.shape(), data


def serve() -> None:
    """Answer each pickled `(method, arguments)` on stdin with `(result, error)` on stdout."""
    requests, replies = os.fdopen(0, "rb"), os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)  # whatever a library prints must not end up among the replies
    worker = Worker()
    while requests.peek(1):
        method, arguments = pickle.load(requests)
        try:
            reply = pickle.dumps((getattr(worker, method)(*arguments), None), protocol=5)
        except Exception as error:
            reply = pickle.dumps((None, str(error) or type(error).__name__))
        replies.write(reply)
        replies.flush()
        del arguments, reply
