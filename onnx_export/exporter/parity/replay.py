"""Runs torch along the path that onnxruntime took at ties, so that only real faults remain.

Rounding moves a coordinate or a score by a hair, and a sampler or a TopK can turn that into a
large difference. Here torch adopts onnxruntime's result for such a step, but only where a hair's
change to torch's own operands explains it. A wrong result is not adopted, and still shows.
"""

from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import onnx
import onnx_ir as ir
import torch
from torch import Tensor
from torch.utils._python_dispatch import TorchDispatchMode

from onnx_export.checker.evidence.gathering import Settings
from onnx_export.checker.evidence.sessions import sessions_of
from onnx_export.checker.inputs.signature import Feed
from onnx_export.exporter.capture.example import Example
from onnx_export.exporter.capture.placeholders import torch_spec
from onnx_export.exporter.parity import rounding
from onnx_export.exporter.parity.rounding import Test, between, margin, slack
from onnx_export.model.arrays import Array
from onnx_export.rewrite.dtypes import to_tensor
from onnx_export.rewrite.samplers import Sampler
from onnx_export.runtime.outcomes import Result
from torch_ext.call.spec import decode
from torch_ext.patching.transformers import routed_for_export

aten, ours = torch.ops.aten, torch.ops.gridwarp
_SAMPLING: dict[Any, Callable[..., Test]] = {
    ours.pull.default: rounding.of_pull,
    ours.weigh.default: rounding.of_weigh,
    ours.attend.default: rounding.of_attend,
    ours.lookup.default: rounding.of_lookup,
}


def replay(
    model: onnx.ModelProto,
    example: Example,
    samplers: Sequence[Sampler],
    feeds: Sequence[Feed],
    settings: Settings,
) -> Iterator[dict[str, tuple[Array, Array]] | None]:
    """Per feed, each output from onnxruntime and from torch; None if onnxruntime fails."""
    nodes, outputs = model.graph.node, [value.name for value in model.graph.output]
    steps = {
        "pull": [str(each.result.name) for each in samplers if each.grid and not each.scatters],
        "push": [str(each.grid.name) for each in samplers if each.grid and each.scatters],
        "rank": [node.output[1] for node in nodes if node.op_type == "TopK"],
        "best": [node.output[0] for node in nodes if node.op_type in ("ArgMax", "ArgMin")],
    }
    # A target may leave a result of uint8 in float32.
    as_bytes = {str(each.result.name) for each in samplers if each.data.dtype == ir.DataType.UINT8}
    visible = {name for node in nodes for name in node.output}  # not those in subgraphs
    watched = [name for names in steps.values() for name in names if name in visible]
    with sessions_of(model, settings.providers, settings.custom_ops) as sessions:
        refusal = sessions.open_original(watched)  # with its functions, for the library to fuse
        for feed in feeds:
            result = refusal or sessions.run(feed)
            if not isinstance(result, Result):
                yield None
                continue
            seen = {k: x.astype("uint8") if k in as_bytes else x for k, x in result.outputs.items()}
            theirs = {
                kind: [to_tensor(ir.Tensor(seen[name])) for name in names if name in visible]
                for kind, names in steps.items()
            }
            with routed_for_export(), Adopting(theirs):  # with the same calls as were captured
                expected = example(*(feed[value.name] for value in model.graph.input))
            yield {name: (seen[name], x) for name, x in zip(outputs, expected, strict=False)}


class Adopting(TorchDispatchMode):
    """`theirs` has onnxruntime's results by kind: "pull", "push", "rank" and "best"."""

    def __init__(self, theirs: Mapping[str, list[Tensor]]) -> None:
        super().__init__()
        self._theirs = theirs

    def __torch_dispatch__(self, op: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        if op is ours.push.default:
            values, grid, shape, spec = args
            room = slack(grid, shape[2:], decode(spec))
            grid = self._adopt("push", grid, lambda x: bool(between(x, grid, grid, room).all()))
            return op(values, grid, shape, spec)
        own = op(*args, **kwargs)
        if op in _SAMPLING:
            return self._adopt("pull", own, _SAMPLING[op](own, *args))
        if op in (
            aten.grid_sampler_2d.default,
            aten.grid_sampler_3d.default,
            aten.cudnn_grid_sampler.default,
        ):
            image, grid, *options = args
            spec = torch_spec(image.dim() - 2, *options or (0, 0, True)).encode()
            return self._adopt("pull", own, rounding.of_pull(own, image, grid, own.shape[2:], spec))
        if op in (aten.topk.default, aten.sort.default, aten.sort.stable):
            position = 2 if op is aten.topk.default else 1
            dim = args[position] if len(args) > position else kwargs.get("dim", -1)
            return self._rank(args[0], dim, *own)
        if op in (aten.argmax.default, aten.argmin.default) and args[0].dim():
            return self._best(own, *args[:2])
        return own

    def _adopt(self, kind: str, own: Tensor, is_explained: Test) -> Tensor:
        """The first of onnxruntime's results that rounding could make of `own`, or else `own`."""
        results = self._theirs[kind]
        for index, theirs in enumerate(results):
            if (theirs.shape, theirs.dtype) == (own.shape, own.dtype) and is_explained(
                theirs.to(own.device)
            ):
                results.append(results.pop(index))  # kept: equal steps may share one value
                return torch.empty_like(own).copy_(theirs)
        return own

    def _best(self, own: Tensor, scores: Tensor, dim: int | None = None) -> Tensor:
        rows = scores.reshape(1, -1) if dim is None else scores.movedim(dim, -1)

        def score(indices: Tensor) -> Tensor:
            return rows.gather(-1, indices.reshape(*rows.shape[:-1], 1))

        def is_explained(theirs: Tensor) -> bool:
            if ((theirs < 0) | (theirs >= rows.shape[-1])).any():
                return False
            best = score(own)
            return bool(between(score(theirs), best, best, margin(best)).all())

        return self._adopt("best", own, is_explained)

    def _rank(self, scores: Tensor, dim: int, values: Tensor, indices: Tensor) -> Any:
        def is_explained(theirs: Tensor) -> bool:
            if not theirs.numel() or theirs.min() < 0 or theirs.max() >= scores.shape[dim]:
                return False
            distinct = (theirs.sort(dim).values.diff(dim=dim) != 0).all()
            alike = between(scores.gather(dim, theirs), values, values, margin(values))
            return bool(distinct and alike.all())

        indices = self._adopt("rank", indices, is_explained)
        return scores.gather(dim, indices), indices
