"""The samplers that each runtime runs correctly. Others are lowered or cast."""

from __future__ import annotations

from contextlib import suppress
from functools import cache
from typing import NamedTuple

import onnx
import torch

from onnx_export.runtime.process import Refusal, WorkerProcess
from torch_ext.call.spec import Spec
from torch_ext.stock.form import Capabilities, breaks_ties_like_torch

OLDEST_OPSET = 16  # the first with GridSample and with an adding scatter
ANY = 10**6
CPU = ["CPUExecutionProvider"]


class Native(NamedTuple):
    """GridSample nodes of one rank and type, with zeros, border or reflection padding."""

    rank: int
    dtype: torch.dtype
    modes: tuple[str, ...]
    opsets: range


class Target(NamedTuple):
    name: str
    natives: tuple[Native, ...]
    has_float64: bool = True
    has_int64: bool = True
    has_onnxs_types: bool = True  # False where ops take fewer; see `widen_bytes` and `respell`
    lacks: tuple[torch.dtype, ...] = ()  # the types that no tensor may have
    has_affine_grid: bool = False
    fuses: bool = False  # whether calls become the functions that the operator library knows
    newest_opset: int = ANY
    tested: bool = True  # False where the row comes from documentation alone

    def capabilities(self, opset: int, *, like_torch: bool = True) -> Capabilities:
        """ONNX and torch differ on nearest ties under reflection; `like_torch` picks torch's."""

        def samples_natively(spec: Spec, dtype: torch.dtype) -> bool:
            return (breaks_ties_like_torch(spec) or not like_torch) and any(
                (row.rank, row.dtype) == (spec.rank, dtype)
                and spec.mode in row.modes
                and opset in row.opsets
                for row in self.natives
            )

        return Capabilities(samples_natively, self.has_float64, True, not like_torch)


_ALL = ("nearest", "linear", "cubic")
_NO_CUBIC = ("nearest", "linear")

TARGETS = {
    target.name: target
    for target in (
        Target(
            "onnxruntime",
            (
                Native(2, torch.float32, _ALL, range(16, ANY)),
                Native(2, torch.float64, _ALL, range(20, ANY)),
                Native(3, torch.float32, _NO_CUBIC, range(20, ANY)),
                Native(3, torch.float64, _NO_CUBIC, range(20, ANY)),
            ),
            has_affine_grid=True,
            fuses=True,
        ),
        Target(
            "openvino",
            (Native(2, torch.float32, _ALL, range(16, ANY)),),
            has_float64=False,
            has_int64=False,
        ),
        # From onnx-tensorrt's operator table for 10.15. Its parser takes opset 20's "linear" and
        # "cubic" for "nearest" without an error (onnx-tensorrt pull request 1060).
        Target(
            "tensorrt",
            (Native(2, torch.float32, _ALL, range(16, 20)),),
            has_float64=False,
            has_onnxs_types=False,
            lacks=(torch.int8, torch.int16, torch.uint16, torch.uint32, torch.uint64),
            newest_opset=24,
            tested=False,
        ),
        Target("portable", ()),
    )
}


def find_target(name: str, opset: int | None) -> Target:
    """The row for `name`, after checking that it takes `opset`."""
    if not isinstance(name, str) or name not in TARGETS:
        raise ValueError(f"target must be one of {', '.join(map(repr, TARGETS))}, got {name!r}")
    target = TARGETS[name]
    if opset is not None:
        newest = min(target.newest_opset, newest_opset())
        if type(opset) is not int or not OLDEST_OPSET <= opset <= newest:
            raise ValueError(
                f"opset must be an integer from {OLDEST_OPSET} to {newest} for target {name!r}, "
                f"got {opset!r}"
            )
    return target


@cache
def newest_opset() -> int:
    """The newest opset that the installed onnx knows and onnxruntime loads."""
    with WorkerProcess() as worker:
        for opset in range(onnx.defs.onnx_opset_version(), OLDEST_OPSET, -1):
            model = onnx.parser.parse_model(
                f'<ir_version: 10, opset_import: ["": {opset}]>'
                "probe (float x) => (float y) { y = Abs(x) }"
            )
            with suppress(Refusal):
                worker.call("open", model.SerializeToString(), CPU, False, "", None)
                return opset
    return OLDEST_OPSET
