"""The vmap rules: the mapped axis joins the batch axis, and the kernel runs once."""

from collections.abc import Sequence
from typing import Any

from torch import Tensor

from torch_ext.call.shapes import common_batch, known
from torch_ext.call.spec import decode
from torch_ext.dispatch.autograd import pull, push, slope


class Folder:
    """Folds a mapped axis of length B and a batch of N into one batch of B * N, and back."""

    def __init__(self, info: Any, dims: Sequence[int | None], *tensors: Tensor) -> None:
        self.mapped = info.batch_size
        self.tensors = [
            tensor.unsqueeze(0) if dim is None else tensor.movedim(dim, 0)
            for tensor, dim in zip(tensors, dims, strict=False)
        ]
        self.batch = 1
        for tensor in self.tensors:
            self.batch = common_batch(self.batch, tensor.shape[1])

    def fold(self, position: int, may_share: bool = False) -> Tensor:
        tensor = self.tensors[position]
        if may_share and known(tensor.shape[0] * tensor.shape[1] == 1):
            return tensor[0]
        return tensor.expand(self.mapped, self.batch, *tensor.shape[2:]).flatten(0, 1)

    def unfold(self, result: Tensor, batch: int) -> tuple[Tensor, int]:
        """Sums over N where the result's own `batch` is 1."""
        result = result.unflatten(0, (self.mapped, self.batch))
        if known(batch != self.batch):
            result = result.sum(1, keepdim=True, dtype=result.dtype)
        return result, 0


def vmap_pull(
    info: Any, dims: Any, image: Tensor, grid: Tensor, points: Sequence[int], spec: str
) -> tuple[Tensor, int]:
    folder = Folder(info, dims, image, grid)
    image, grid = folder.fold(0, may_share=True), folder.fold(1, may_share=True)
    return folder.unfold(pull(image, grid, points, decode(spec)), folder.batch)


def vmap_push(
    info: Any, dims: Any, samples: Tensor, grid: Tensor, shape: Sequence[int], spec: str
) -> tuple[Tensor, int]:
    folder = Folder(info, dims, samples, grid)
    samples, grid = folder.fold(0), folder.fold(1, may_share=True)
    image = push(samples, grid, (samples.shape[0], *shape[1:]), decode(spec))
    return folder.unfold(image, shape[0])


def vmap_slope(
    info: Any, dims: Any, image: Tensor, samples: Tensor, grid: Tensor, spec: str
) -> tuple[Tensor, int]:
    folder = Folder(info, dims, image, samples, grid)
    slopes = slope(folder.fold(0, may_share=True), folder.fold(1), folder.fold(2), decode(spec))
    return folder.unfold(slopes, folder.tensors[2].shape[1])


def vmap_push_and_slope(
    info: Any, dims: Any, image: Tensor, samples: Tensor, grid: Tensor, spec: str
) -> tuple[tuple[Tensor, Tensor], tuple[int, int]]:
    shape = [length for axis, length in enumerate(image.shape) if axis != dims[0]]
    pushed, _ = vmap_push(info, dims[1:], samples, grid, shape, spec)
    slopes, _ = vmap_slope(info, dims, image, samples, grid, spec)
    return (pushed, slopes), (0, 0)
