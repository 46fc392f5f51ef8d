"""What is declared of a kernel. The rest of `dispatch/`, and the export, follow from this."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import KW_ONLY, dataclass
from typing import Any, NamedTuple

import torch
from torch import Tensor

from torch_ext.call.spec import Operand, Spec, decode
from torch_ext.kernels.backend import Launcher

Gradient = Tensor | None
SIZES, COUNTS = "SymInt[]", "int[]"  # in an export the first are inputs, and the second attributes


class Stock(NamedTuple):
    """A kernel in a graph that cannot hold our ops: ONNX or TorchScript."""

    form: Callable[..., Tensor]  # of the kernel's arguments and the runtime's `Capabilities`
    op: str  # in the ONNX domain `gridwarp`, which docs/reference/onnx-domain.md defines
    attributes: tuple[str, ...]  # of that op
    coordinates: str | None = None  # the tensor that holds them
    scatters: bool = False  # whether they point into the result, and not into `data`
    derivatives: bool = False  # whether it is also exported with a differentiated Spec
    spec: Callable[..., Spec] | None = None  # how it samples, from options that hold no Spec


@dataclass(eq=False)
class Declaration:
    """A kernel's arguments are its tensors, each with a batch axis first, and then its options.

    Functions here get the options as tuples and numbers, and know three by name: `spec` is a
    `Spec`; `shape` is the result's, with its batch; and `wanted`, which comes last, tells which of
    several results to compute. The others are None.

    Attributes:
        schema: of its op. Saved programs hold it, so it never changes.
        results: takes the arguments with an `Operand` for each tensor, and raises unless they fit
            each other. Returns the result's `Operand`, or a list for several results.
        launcher: takes a backend, the operands followed by the results, and the options. Returns
            what launches on such tensors, or None if the results are zero. No operand is empty.
        data: the tensor whose values are sampled or scattered.
        backward: takes the result's gradient, a flag per tensor for whether its gradient is wanted,
            and the arguments. Returns those gradients.
        tangent: takes a tangent or None per tensor, and the arguments. Gives the terms whose sum
            is the result's tangent. vmap runs a kernel that has this rule once, on a longer batch.
        is_linear: whether it is linear in its one tensor. That is not saved: `backward` gets None.
        shared: the tensors whose batch may be 1 when the others' is not.
        unfused: the same results from other kernels, for each derivative that has no rule above,
            and for vmap where there is no `tangent`.
        is_compound: whether the rules do not hold for these arguments, so that `unfused` is needed.
        stock: how it is exported. Without one it cannot be. With one it has a Spec, as an option or
            from `stock.spec`, and no other options but one `SymInt[]` and one `int[]`.
    """

    schema: str
    _: KW_ONLY
    results: Callable[..., Any]
    launcher: Callable[..., Launcher | None]
    data: str
    backward: Callable[..., Sequence[Gradient]] | None = None
    tangent: Callable[..., Iterable[Tensor]] | None = None
    is_linear: bool = False
    shared: tuple[str, ...] = ()
    unfused: Callable[..., Any] | None = None
    is_compound: Callable[..., bool] | None = None
    stock: Stock | None = None

    def __post_init__(self) -> None:
        types = argument_types(self.schema)
        self.tensors = tuple(name for name, kind in types.items() if kind == "Tensor")
        self.options = {name: kind for name, kind in types.items() if kind != "Tensor"}
        if not (self.backward or self.unfused):
            raise ValueError(f"{self.schema} needs `backward` or `unfused` for its derivatives")
        if self.stock and not self._fits_a_placeholder(self.stock):
            raise ValueError(f"{self.schema} has options that `stock` cannot export")
        self.name, self.op = define(self.schema)

    def _fits_a_placeholder(self, stock: Stock) -> bool:
        others = [kind for name, kind in self.options.items() if name != "spec"]
        has_spec = bool(stock.spec) or "spec" in self.options
        return has_spec and len(others) == len({SIZES, COUNTS}.intersection(others))

    def decoded(self, arguments: Sequence[Any]) -> tuple[Sequence[Tensor], tuple[Any, ...]]:
        """The tensors and the options, from the arguments of the op."""
        count = len(self.tensors)
        named = zip(self.options, arguments[count:], strict=True)
        return arguments[:count], tuple(decode(x) if n == "spec" else frozen(x) for n, x in named)

    def only_wanted(self, results: Any, options: Sequence[Any]) -> Any:
        if "wanted" not in self.options:
            return results
        return [each if want else None for each, want in zip(results, options[-1], strict=True)]

    def laid_out(self, operands: Sequence[Operand], options: Sequence[Any]) -> list[Any]:
        """The `results`, always as a list."""
        results = self.only_wanted(self.results(*operands, *options), options)
        return [results] if isinstance(results, Operand) else results


library = torch.library.Library("gridwarp", "FRAGMENT")


def define(schema: str) -> tuple[str, Any]:
    """Makes an op, and returns its name and itself."""
    name = library.define(schema, tags=(torch.Tag.pt2_compliant_tag,))
    return name, getattr(torch.ops.gridwarp, name).default


def argument_types(schema: str) -> dict[str, str]:
    """Each argument's type, as the schema writes it, by its name."""
    arguments = schema.partition("(")[2].partition(")")[0].split(", ")
    return {name: kind for kind, name in map(str.split, arguments)}


def frozen(option: Any) -> Any:
    """Ops pass lists, which no cache can find."""
    return tuple(option) if isinstance(option, list) else option
