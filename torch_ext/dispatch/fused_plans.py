"""Plans, allocates and launches the kernels that are not pull, push or slope.

They all take options, some inputs and some results, so one function serves them. As in `plans.py`,
a plan checks its operands once and their storage at each call.
"""

from collections.abc import Callable, Sequence
from typing import Any

from torch import Tensor

from torch_ext.call import weighted
from torch_ext.call.modes import MODES
from torch_ext.call.operands import check_storage, footprint, prefilter_results
from torch_ext.call.spec import Operand, Spec, describe
from torch_ext.dispatch import plans
from torch_ext.dispatch.choice import backend_for, forced
from torch_ext.kernels import reference

# Per kernel: what checks its operands and lays out its results, and the names of its inputs.
KERNELS: dict[str, tuple[Callable[..., list[Operand]], tuple[str, ...]]] = {
    "weigh": (weighted.weigh_results, ("input", "grid", "weights")),
    "weigh_backward": (weighted.weigh_backward_results, ("input", "sums", "grid", "weights")),
    "attend": (weighted.attend_results, ("value", "locations", "weights")),
    "attend_backward": (
        weighted.attend_backward_results,
        ("value", "locations", "weights", "grad"),
    ),
    "correlate": (weighted.correlate_results, ("queries", "input", "centres")),
    "correlate_backward": (
        weighted.correlate_backward_results,
        ("queries", "input", "centres", "grad"),
    ),
    "prefilter": (prefilter_results, ("input",)),
}
BY_LEVELS = ("attend", "attend_backward")

Tensors = Sequence[Tensor | None]


def run(
    kernel: str,
    options: Any,
    inputs: Tensors,
    wanted: Sequence[bool] = (True,),
    shape: Sequence[int] = (),
) -> list[Any]:
    """The kernel's results, with None for those that are not `wanted`.

    `shape` is that of an image which is not among the inputs.
    """
    operands = tuple(None if each is None else describe(each) for each in inputs)
    lengths = tuple(shape)
    if kernel in BY_LEVELS:  # their sizes change with the picture's, so a template leaves them open
        lengths = tuple(length for level in options for length in level.sizes)
        options = tuple(level.points for level in options)
    return _plan(operands, lengths, kernel, options, tuple(wanted), forced.get())(inputs)


def fake(
    kernel: str,
    options: Any,
    inputs: Tensors,
    wanted: Sequence[bool] = (True,),
    shape: Sequence[int] = (),
) -> list[Any]:
    """Like `run`, for tensors that have no values."""
    operands = [None if each is None else Operand.of(each) for each in inputs]
    like = next(each for each in inputs if each is not None)
    return [
        each and like.new_empty_strided(each.shape, each.strides, dtype=each.dtype)
        for each in _results(kernel, options, operands, wanted, shape)
    ]


def padded(results: Sequence[Tensor | None], like: Tensor) -> tuple[Tensor, ...]:
    """As an op returns them: batched gradients need a fixed number, so None is an empty tensor."""
    return tuple(like.new_empty(0) if each is None else each for each in results)


def _results(
    kernel: str, options: Any, operands: Sequence[Any], wanted: Sequence[bool], shape: Sequence[int]
) -> list[Operand | None]:
    results = KERNELS[kernel][0](options, *operands, *([shape] if shape else []))
    return [each if want else None for each, want in zip(results, wanted, strict=True)]


@plans.cached
def _plan(
    inputs: Sequence[Any],
    lengths: Sequence[int],
    kernel: str,
    options: Any,
    wanted: tuple[bool, ...],
    backend: str | None,
) -> Callable[[Tensors], list[Any]]:
    if kernel in BY_LEVELS:
        options, lengths = weighted.levels_of(lengths, options), ()
    results = _results(kernel, options, inputs, wanted, lengths)
    names = KERNELS[kernel][1]
    checks = [(i, footprint(names[i], each)) for i, each in enumerate(inputs) if each]
    allocators = [each and plans.allocator(each) for each in results]

    present = [each for each in (*inputs, *results) if each]
    written = list(results)  # the others are zero
    if any(0 in each.shape for each in present) or (isinstance(options, Spec) and options.vanishes):
        written = [None] * len(results)
    elif kernel == "weigh_backward":
        options = options.with_finite_fill()
        if MODES[options.mode].rounds:
            written[1] = None
    launch = None
    if any(written):
        chosen = backend_for(present[0].device, backend)
        planner = getattr(
            chosen if hasattr(chosen, f"plan_{kernel}") else reference, f"plan_{kernel}"
        )
        launch = planner(options, *inputs, *written)

    def call(tensors: Tensors) -> list[Any]:
        for position, needs in checks:
            check_storage(tensors[position], needs)  # type: ignore[arg-type]
        outputs = [allocate and allocate() for allocate in allocators]
        pairs = list(zip(outputs, written, strict=True))
        if launch:
            launch(*tensors, *(output if write else None for output, write in pairs))
        return [x if x is None or write else x.zero_() for x, write in pairs]

    return call
