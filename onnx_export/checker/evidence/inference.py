"""ONNX's own shape inference, for every value of a model."""

import math
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, replace

import onnx

from onnx_export.model.loading import ModelError
from onnx_export.model.messages import readable
from onnx_export.model.program import Program
from onnx_export.model.protos import all_graphs
from onnx_export.report.value_info import TensorInfo, ValueInfo, from_proto
from onnx_export.runtime.process import Breakdown, OutOfMemory, Refusal, WorkerProcess, gibibytes


@dataclass(frozen=True)
class ShapeInferenceOptions:
    """The options of ONNX's shape inference, under their ONNX names.

    By default `check` has them all on, and `value_infos` all off.

    Args:
        check_type: Holds each node's inputs and outputs to the type constraints of its op.
        error_mode: With 0, a node at which inference fails is skipped. With 1, `value_infos`
            raises `InferenceError` there, and `check` warns.
        enable_data_propagation: Follows computed shapes, as from `Shape` into `Reshape`.

    Example:
        >>> import onnx.parser
        >>> import onnx_export
        >>> model = onnx.parser.parse_model('''
        ...     <ir_version: 10, opset_import: ["": 20]>
        ...     like (float[n] x, float[batch, 5] other) => (float[?, ?] y) {
        ...         shape = Shape(other)
        ...         folded = Reshape(x, shape)
        ...         y = Relu(folded)
        ...     }''')
        >>> options = onnx_export.ShapeInferenceOptions(enable_data_propagation=True)
        >>> onnx_export.value_infos(model, options)["folded"].shape
        ('batch', 5)
    """

    check_type: bool = False
    error_mode: int = 0
    enable_data_propagation: bool = False

    def __post_init__(self) -> None:
        for name, value in vars(self).items():
            if value not in (0, 1):
                allowed = "0 or 1" if name == "error_mode" else "True or False"
                raise ValueError(f"{name} must be {allowed}, got {value!r}")


LENIENT = ShapeInferenceOptions()
STRICT = ShapeInferenceOptions(check_type=True, error_mode=1, enable_data_propagation=True)

# Inference holds no tensors, so its memory should follow the size of the graph.
_LEAST_MEMORY = 2**29
_MEMORY_PER_MODEL_BYTE = 100


def infer_declared(
    worker: WorkerProcess, program: Program, options: ShapeInferenceOptions
) -> dict[str, ValueInfo]:
    """What inference derives with the help of the model's annotations, by key."""
    try:
        return _infer(worker, program.as_declared(), program, options)
    except Refusal as error:
        message = readable(str(error), program)
        if options.check_type or options.error_mode:
            raise onnx.shape_inference.InferenceError(message) from None
        raise ModelError(f"ONNX's shape inference cannot read this model: {message}") from None
    except Breakdown as error:
        raise _past_the_limit(error) from None


def infer_afresh(
    worker: WorkerProcess, program: Program, options: ShapeInferenceOptions
) -> tuple[dict[str, ValueInfo], str | None]:
    """What inference derives from the main inputs alone, by key, and its error if it had one."""
    first_error = None
    infos: dict[str, ValueInfo] = {}
    for attempt in dict.fromkeys(
        [options, replace(options, check_type=False, error_mode=0), LENIENT]
    ):
        try:
            infos = _infer(worker, program.model, program, attempt)
            break
        except Refusal as error:
            first_error = first_error or str(error)
    if first_error is not None:
        # Past an op without a schema, a subgraph's outputs have types only by their annotations.
        with suppress(Refusal):
            _infer(worker, program.as_declared(), program, options)
            first_error = None
    return infos, first_error


def require_options(options: object) -> None:
    """Raise `TypeError` unless `options` is a `ShapeInferenceOptions`."""
    if not isinstance(options, ShapeInferenceOptions):
        raise TypeError(f"options must be a ShapeInferenceOptions, got {type(options).__name__}")


def require_room(program: Program, infos: Mapping[str, ValueInfo], memory: float) -> None:
    """Raise `ModelError` if a value that the main graph computes cannot fit in `memory` bytes."""
    for key in (key for node in program.model.graph.node for key in node.output):
        info = infos.get(key)
        if isinstance(info, TensorInfo) and info.dtype is not None and info.shape:
            size = info.dtype.itemsize * math.prod(x if type(x) is int else 0 for x in info.shape)
            if size > memory:
                raise ModelError(
                    f"{key!r} would be {info}, which takes {gibibytes(size)}: "
                    f"past the memory limit of {gibibytes(memory)}, which GRIDWARP_MEMORY sets"
                )


def require_inferable(worker: WorkerProcess, program: Program) -> None:
    """Raise `ModelError` if inference would crash, hang or exhaust the process that ran it."""
    model = program.as_declared()
    try:
        with suppress(Refusal):
            # The first call refuses an explosion early; the second has the whole memory limit.
            _infer(worker, model, program, ShapeInferenceOptions(enable_data_propagation=True))
            worker.call("infer", model.SerializeToString(), False, False, True)
    except Breakdown as error:
        raise _past_the_limit(error) from None


def _past_the_limit(error: Breakdown) -> ModelError:
    remedy = "; GRIDWARP_MEMORY sets that limit" if isinstance(error, OutOfMemory) else ""
    return ModelError(f"ONNX's shape inference {error} on this model{remedy}")


def _infer(
    worker: WorkerProcess, model: onnx.ModelProto, program: Program, options: ShapeInferenceOptions
) -> dict[str, ValueInfo]:
    flags = map(bool, (options.check_type, options.error_mode, options.enable_data_propagation))
    data = model.SerializeToString()
    growth = _LEAST_MEMORY + _MEMORY_PER_MODEL_BYTE * len(data)
    try:
        inferred = onnx.ModelProto.FromString(worker.call("infer", data, *flags, growth=growth))
    except OutOfMemory as error:
        if not options.enable_data_propagation:
            raise _past_the_limit(error) from None
        # Propagation spells out every element of a vector, however long that is.
        worker.restart()
        plain_infos = _infer(
            worker, model, program, replace(options, enable_data_propagation=False)
        )
        require_room(program, plain_infos, worker.memory)
        return plain_infos
    infos: dict[str, ValueInfo] = dict(program.initializers)
    for graph in all_graphs(inferred):
        for value in (*graph.value_info, *graph.output, *graph.input):
            if (info := from_proto(value.type)) is not None:
                infos[value.name] = info
    return infos
