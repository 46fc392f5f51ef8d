"""Inverses, solutions and determinants of small matrices, by Gauss-Jordan elimination.

Where torch raises for a singular matrix, the file gives infinities or NaN.
"""

from functools import partial
from typing import Any, NamedTuple, NoReturn

import torch
from torch import Tensor

from torch_ext.call.shapes import known

LARGEST = 4


def decompositions(widest: torch.dtype) -> dict[Any, Any]:
    aten = torch.ops.aten
    forms: dict[Any, Any] = {
        aten.linalg_inv_ex.default: _inverse,
        aten.linalg_solve.default: lambda *args, **kwargs: _solution(*args, **kwargs)[0],
        aten.linalg_solve_ex.default: _solution,
        aten.linalg_det.default: _determinant,
        aten.det.default: _determinant,
        aten.linalg_slogdet.default: _sign_and_logarithm,
    }
    return {op: partial(_if_small, form, widest) for op, form in forms.items()}


def refusals() -> dict[Any, Any]:
    """Translations that say why a call was not decomposed. Any determinant has ONNX's `Det`."""
    aten = torch.ops.aten
    ops = aten.linalg_inv_ex, aten.linalg_solve, aten.linalg_solve_ex, aten.linalg_slogdet
    return {op.default: _refuse for op in ops}


def _refuse(*_: Any, **__: Any) -> NoReturn:
    raise ValueError(
        f"ONNX has no such operator, and it is written out only for real matrices of a fixed size "
        f"up to {LARGEST}x{LARGEST}"
    )


def _if_small(form: Any, widest: torch.dtype, matrix: Tensor, *args: Any, **kwargs: Any) -> Any:
    if matrix.is_complex() or not any(known(matrix.shape[-1] == n + 1) for n in range(LARGEST)):
        return NotImplemented
    return form(matrix.to(widest), matrix.dtype, *args, **kwargs)


class _Eliminated(NamedTuple):
    inverse: Tensor
    determinant: Tensor
    info: Tensor  # as LAPACK's: the first pivot that is 0, counted from 1, or else 0


def _eliminate(matrix: Tensor) -> _Eliminated:
    """With partial pivoting. The nodes of a result that is not used are removed later."""
    size = int(matrix.shape[-1])
    index = torch.arange(size, device=matrix.device)[:, None]
    rows = torch.cat([matrix, (index == index.T).to(matrix.dtype).expand_as(matrix)], -1)
    determinant = matrix.new_ones(())
    info = torch.zeros((), dtype=torch.int64, device=matrix.device)
    for k in range(size):  # each step drops the column that it has cleared
        best = rows[..., k:, :1].abs().argmax(-2, keepdim=True) + k
        is_current = index == k
        order = torch.where(is_current, best, torch.where(index == best, k, index))
        rows = rows.gather(-2, order.expand_as(rows))
        column, rest = rows[..., :1], rows[..., 1:]
        pivot = column[..., k : k + 1, :]
        row = rest[..., k : k + 1, :] / pivot
        rows = torch.where(is_current, row, rest - column * row)
        determinant = determinant * torch.where(best == k, pivot, -pivot)
        info = torch.where((info == 0) & (pivot == 0), k + 1, info)
    determinant = torch.where(info == 0, determinant, 0)
    return _Eliminated(rows, determinant[..., 0, 0], info[..., 0, 0].int())


def _inverse(matrix: Tensor, dtype: torch.dtype, **_: Any) -> tuple[Tensor, Tensor]:
    result = _eliminate(matrix)
    return result.inverse.to(dtype), result.info


def _solution(
    matrix: Tensor, dtype: torch.dtype, other: Tensor, *, left: bool = True, **_: Any
) -> tuple[Tensor, Tensor]:
    # torch's rule for telling a batch of vectors from matrices
    is_vector = other.dim() == 1 or (
        other.dim() == matrix.dim() - 1 and other.shape == matrix.shape[:-1]
    )
    other = (other[..., None] if is_vector else other).to(matrix.dtype)
    result = _eliminate(matrix)
    solution = result.inverse @ other if left else other @ result.inverse
    return (solution[..., 0] if is_vector else solution).to(dtype), result.info


def _determinant(matrix: Tensor, dtype: torch.dtype) -> Tensor:
    return _eliminate(matrix).determinant.to(dtype)


def _sign_and_logarithm(matrix: Tensor, dtype: torch.dtype) -> tuple[Tensor, Tensor]:
    determinant = _eliminate(matrix).determinant
    return determinant.sign().to(dtype), determinant.abs().log().to(dtype)
