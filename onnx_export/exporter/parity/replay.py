"""Runs torch along the path that onnxruntime took at ties, so that only real faults remain.

Rounding moves a coordinate or a score by a hair, and a sampler or a TopK can turn that into a
large difference. Here torch adopts onnxruntime's result for such a step, but only where a hair's
change to torch's own operands explains it. A wrong result is not adopted, and still shows.
"""

from collections.abc import Callable, Iterator, Sequence
from functools import reduce
from itertools import product
from operator import or_
from typing import Any

import onnx
import onnx_ir as ir
import torch
from torch import Tensor
from torch.utils._python_dispatch import TorchDispatchMode

from onnx_export.checker.evidence.gathering import Settings
from onnx_export.checker.evidence.sessions import Sessions
from onnx_export.checker.inputs.signature import Feed
from onnx_export.exporter.capture.example import Example
from onnx_export.exporter.capture.translate import torch_spec
from onnx_export.model.arrays import Array
from onnx_export.model.rebuild import build_program
from onnx_export.model.staging import stage
from onnx_export.rewrite.dtypes import to_tensor
from onnx_export.rewrite.samplers import Sampler
from onnx_export.runtime.outcomes import Result
from onnx_export.runtime.process import WorkerProcess
from torch_ext.call.spec import Spec, decode

HAIR = 2.0**-17  # 64 roundings in float32, relative to the size of a coordinate or a value

aten = torch.ops.aten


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
        "pull": [str(each.result.name) for each in samplers if not each.scatters],
        "push": [str(each.grid.name) for each in samplers if each.scatters],
        "rank": [node.output[1] for node in nodes if node.op_type == "TopK"],
        "best": [node.output[0] for node in nodes if node.op_type in ("ArgMax", "ArgMin")],
    }
    visible = {name for node in nodes for name in node.output}  # not those in subgraphs
    watched = [name for names in steps.values() for name in names if name in visible]
    with WorkerProcess() as worker:
        source = stage(model, worker.scratch)
        worker.allow_for(source.weight_bytes)
        for name in set(watched).difference(outputs):
            source.proto.graph.output.add(name=name)
        program = build_program(source.proto)
        sessions = Sessions(worker, source, program, {}, settings.providers, settings.custom_ops)
        refusal = sessions.open_original()  # with its functions, for the operator library to fuse
        for feed in feeds:
            result = refusal or sessions.run(feed)
            if not isinstance(result, Result):
                yield None
                continue
            seen = result.outputs
            theirs = {
                kind: [to_tensor(ir.Tensor(seen[name])) for name in names if name in visible]
                for kind, names in steps.items()
            }
            with _Adopting(theirs):
                expected = example(*(feed[value.name] for value in model.graph.input))
            yield {name: (seen[name], x) for name, x in zip(outputs, expected, strict=False)}


class _Adopting(TorchDispatchMode):
    def __init__(self, theirs: dict[str, list[Tensor]]) -> None:
        super().__init__()
        self._theirs = theirs

    def __torch_dispatch__(self, op: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        if op is torch.ops.gridwarp.push.default:
            values, grid, shape, spec = args
            slack = _slack(grid, shape[2:], decode(spec))
            grid = self._adopt("push", grid, lambda x: bool(_between(x, grid, grid, slack).all()))
            return op(values, grid, shape, spec)
        own = op(*args, **kwargs)
        if op is torch.ops.gridwarp.pull.default:
            return self._pull(own, args[0], args[1], decode(args[3]))
        if op in (
            aten.grid_sampler_2d.default,
            aten.grid_sampler_3d.default,
            aten.cudnn_grid_sampler.default,
        ):
            options = args[2:] or (0, 0, True)
            return self._pull(own, args[0], args[1], torch_spec(args[0].dim() - 2, *options))
        if op in (aten.topk.default, aten.sort.default, aten.sort.stable):
            position = 2 if op is aten.topk.default else 1
            dim = args[position] if len(args) > position else kwargs.get("dim", -1)
            return self._rank(args[0], dim, *own)
        if op in (aten.argmax.default, aten.argmin.default) and args[0].dim():
            return self._best(own, *args[:2])
        return own

    def _adopt(self, kind: str, own: Tensor, is_explained: Callable[[Tensor], bool]) -> Tensor:
        """The first of onnxruntime's results that rounding could make of `own`, or else `own`."""
        results = self._theirs[kind]
        for index, theirs in enumerate(results):
            if (theirs.shape, theirs.dtype) == (own.shape, own.dtype) and is_explained(
                theirs.to(own.device)
            ):
                results.append(results.pop(index))  # kept: equal steps may share one value
                return torch.empty_like(own).copy_(theirs)
        return own

    def _pull(self, own: Tensor, image: Tensor, grid: Tensor, spec: Spec) -> Tensor:
        slack = _slack(grid, image.shape[2:], spec)
        nearby = [own]
        for signs in product((-1, 1), repeat=spec.rank):
            direction = slack.new_tensor(signs)
            moved = grid + slack * (direction[:, None] if spec.source == "affine" else direction)
            nearby.append(torch.ops.gridwarp.pull(image, moved, own.shape[2:], spec.encode()))
        margin = _margin(own)

        def is_explained(theirs: Tensor) -> bool:
            if spec.mode == "nearest":
                return bool(reduce(or_, (_between(theirs, x, x, margin) for x in nearby)).all())
            low, high = reduce(torch.fmin, nearby), reduce(torch.fmax, nearby)
            return bool((_between(theirs, low, high, margin) | _between(theirs, own, own, 0)).all())

        return self._adopt("pull", own, is_explained)

    def _best(self, own: Tensor, scores: Tensor, dim: int | None = None) -> Tensor:
        rows = scores.reshape(1, -1) if dim is None else scores.movedim(dim, -1)

        def score(indices: Tensor) -> Tensor:
            return rows.gather(-1, indices.reshape(*rows.shape[:-1], 1))

        def is_explained(theirs: Tensor) -> bool:
            if ((theirs < 0) | (theirs >= rows.shape[-1])).any():
                return False
            best = score(own)
            return bool(_between(score(theirs), best, best, _margin(best)).all())

        return self._adopt("best", own, is_explained)

    def _rank(self, scores: Tensor, dim: int, values: Tensor, indices: Tensor) -> Any:
        def is_explained(theirs: Tensor) -> bool:
            if not theirs.numel() or theirs.min() < 0 or theirs.max() >= scores.shape[dim]:
                return False
            distinct = (theirs.sort(dim).values.diff(dim=dim) != 0).all()
            alike = _between(scores.gather(dim, theirs), values, values, _margin(values))
            return bool(distinct and alike.all())

        indices = self._adopt("rank", indices, is_explained)
        return scores.gather(dim, indices), indices


def _hair(dtype: torch.dtype) -> float:
    return max(HAIR, 2 * torch.finfo(dtype).eps)


def _slack(grid: Tensor, sizes: Sequence[int], spec: Spec) -> Tensor:
    """How far rounding may have moved each entry of a grid, a flow or theta's last column."""
    size = grid.to(torch.promote_types(grid.dtype, torch.float32)).abs().nan_to_num(0, 0)
    if spec.source == "affine":
        shift = _hair(grid.dtype) * size.sum(-1, keepdim=True) + HAIR
        return torch.nn.functional.pad(shift, (spec.rank, 0))
    return _hair(grid.dtype) * size + HAIR * (1 if spec.source == "normalized" else max(sizes) / 2)


def _margin(values: Tensor) -> Any:
    """How far rounding may have moved the values themselves."""
    if not values.is_floating_point() or not values.numel():
        return 0
    size = values.float().abs().nan_to_num(0, 0)
    return 8 * _hair(values.dtype) * (size + size.median())


def _between(x: Tensor, low: Tensor, high: Tensor, margin: Any) -> Tensor:
    if not x.is_floating_point():
        return x == low
    return ((x >= low - margin) & (x <= high + margin)) | (x.isnan() & low.isnan())
