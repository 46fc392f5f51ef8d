"""The child process in which onnxruntime and onnx's C++ run, so that a crash or a hang is only a finding."""

import ctypes
import json
import os
import pickle
import re
import threading
import time
from collections.abc import Sequence
from typing import Any

import numpy as np
import onnx
import onnxruntime as ort

from onnx_export.protos import all_tensors
from onnx_export.validate.probes import PROBE_PREFIX, Trace
from onnx_export.validate.value_info import ValueInfo, from_runtime, from_runtime_type, leaf

#: The end of a run, or a probe. onnxruntime prefixes the names of nodes when it inlines an op.
_EVENT = re.compile(
    rf'"name" ?: ?"(?:model_run|[^"]*{PROBE_PREFIX}(?P<probe>\d+)[^"]*_kernel_time)"'
)


class Worker:
    """The calls that `Runtime` can make. It holds one session at a time, to keep the peak memory low."""

    def __init__(self) -> None:
        self._session: Any = None

    def providers(self) -> list[str]:
        """The execution providers of this build."""
        return list(ort.get_available_providers())

    def infer(self, model: bytes, check_type: bool, strict: bool, data_prop: bool) -> bytes:
        """The model with inferred types."""
        return onnx.shape_inference.infer_shapes(
            model, check_type, strict, data_prop
        ).SerializeToString()

    def lint(self, model: bytes) -> None:
        """Raise what `onnx.checker` has against the model's structure."""
        proto = onnx.ModelProto.FromString(model)
        for tensor in all_tensors(proto):
            for entry in tensor.external_data:
                if entry.key == "location":
                    entry.value = "#"  # onnx's mark for data that it need not look for
        onnx.checker.check_model(proto)

    def open(
        self,
        model: bytes | str,
        providers: Sequence[Any],
        optimize: bool,
        folder: str,
        profile: str | None,
    ) -> list[str]:
        """Load a model, and return the providers that took it."""
        self.close()
        options = ort.SessionOptions()
        options.log_severity_level = 4
        if isinstance(model, bytes):
            options.add_session_config_entry(
                "session.model_external_initializers_file_folder_path", folder
            )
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

    def run(
        self, feed: dict[str, Any], keep: Sequence[str]
    ) -> tuple[dict[str, Any], dict[str, list[ValueInfo]]]:
        """The outputs named in `keep`, and the infos of all."""
        kinds = {
            output.name: from_runtime_type(output.type) for output in self._session.get_outputs()
        }
        if all(_is_numpy_type(leaf(kind).dtype) for kind in kinds.values()):
            feed = {name: _to_runtime(x) if _needs_wrapping(x) else x for name, x in feed.items()}
            values = self._session.run(list(kinds), feed)
        else:
            wrapped = self._session.run_with_ort_values(
                list(kinds), {name: _to_runtime(x) for name, x in feed.items()}
            )
            values = [_from_runtime(value) for value in wrapped]
        outputs = dict(zip(kinds, values, strict=True))
        infos = {name: from_runtime(value, kinds[name]) for name, value in outputs.items()}
        return {name: outputs[name] for name in keep}, infos

    def traces(self) -> list[Trace]:
        """For each run so far, what each probe saw each time it ran."""
        runs: list[Trace] = [{}]
        with open(self._session.end_profiling(), encoding="utf-8", errors="replace") as profile:
            for (
                line
            ) in profile:  # one event a line; parsing only the probes' saves most of the time
                event = _EVENT.search(line)
                if event and event["probe"] is None:
                    runs.append({})
                elif event:
                    inputs = json.loads(line.rstrip(",\n"))["args"]["input_type_shape"]
                    seen = [(name, tuple(shape)) for x in inputs for name, shape in x.items()]
                    runs[-1].setdefault(int(event["probe"]), []).append(next(iter(seen), None))
        return runs

    def close(self) -> None:
        """Drop the session."""
        self._session = None


def _is_numpy_type(dtype: np.dtype[Any] | None) -> bool:
    return dtype is None or dtype.isbuiltin != 2  # 2 marks a type that another package registered


def _needs_wrapping(value: Any) -> bool:
    return isinstance(value, np.ndarray) and not _is_numpy_type(value.dtype)


def _to_runtime(array: np.ndarray[Any, Any]) -> Any:
    tensor = onnx.numpy_helper.from_array(array)  # packs 4-bit and 2-bit types
    value = ort.OrtValue.ortvalue_from_shape_and_type(array.shape, tensor.data_type)
    ctypes.memmove(
        value.data_ptr(), tensor.raw_data, min(len(tensor.raw_data), value.tensor_size_in_bytes())
    )
    return value


def _from_runtime(value: Any) -> Any:
    if not value.has_value():
        return None
    if value.element_type() == onnx.TensorProto.STRING:
        return value.numpy()
    data = ctypes.string_at(value.data_ptr(), value.tensor_size_in_bytes())
    return onnx.numpy_helper.to_array(
        onnx.TensorProto(data_type=value.element_type(), dims=value.shape(), raw_data=data)
    )


def _exit_with_parent(parent: int) -> None:
    while os.getppid() == parent:
        time.sleep(1)
    os._exit(1)


def serve() -> None:
    """Answer pickled `(method, arguments)` from stdin with `(result, error)` on stdout, until stdin closes."""
    replies = os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)  # whatever a library prints must not end up among the replies
    threading.Thread(target=_exit_with_parent, args=(os.getppid(),), daemon=True).start()
    worker = Worker()
    requests = os.fdopen(0, "rb")
    while requests.peek(1):
        method, arguments = pickle.load(requests)
        try:
            reply = pickle.dumps(
                (getattr(worker, method)(*arguments), None), pickle.HIGHEST_PROTOCOL
            )
        except Exception as error:
            reply = pickle.dumps((None, str(error) or type(error).__name__))
        replies.write(reply)
        replies.flush()
        del arguments, reply
