"""A deformable convolution as a matrix product with columns of samples.

`whole` is the definition, for compilers, exporters and higher derivatives. Eager calls go through
the columns in pieces that stay in the cache, and never hold them all.
"""

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor

from torch_ext.call.arguments import show
from torch_ext.call.spec import pixel_spec, widened
from torch_ext.functional import grid_sample
from torch_ext.operations.pull_push_slope import pull_backward

# The samples in a piece, unless one tap of one image has more. A GPU wants few launches.
CPU_PIECE, GPU_PIECE = 2**20, 2**28


class Tensors(NamedTuple):
    input: Tensor
    offset: Tensor
    weight: Tensor
    bias: Tensor | None
    mask: Tensor | None

    def present(self) -> dict[str, Tensor]:
        return {name: x for name, x in zip(self._fields, self, strict=True) if x is not None}


class Steps(NamedTuple):
    stride: Sequence[int]
    padding: Sequence[int]
    dilation: Sequence[int]

    def out_sizes(self, sizes: Sequence[int], kernel: Sequence[int]) -> list[int]:
        axes = zip(sizes, kernel, *self, strict=True)
        return [(n + 2 * pad - gap * (k - 1) - 1) // step + 1 for n, k, step, pad, gap in axes]

    def __str__(self) -> str:
        stride, padding, dilation = map(show, self)
        return f"stride={stride}, padding={padding}, dilation={dilation}"


class Convolution:
    """Of checked tensors. It has G offset groups, K taps, P outputs and g groups of weights."""

    def __init__(self, tensors: Tensors, steps: Steps) -> None:
        input, offset, weight, _, mask = self.tensors = tensors
        self.rank, (self.batch, self.channels, *_) = input.dim() - 2, input.shape
        self.shape = self.batch, weight.shape[0], *offset.shape[2:]
        # A CPU's half products are slow, and it adds up the pieces.
        self.dtype = widened(input.dtype) if input.is_cpu else input.dtype
        groups = self.channels // weight.shape[1]
        weight = weight.flatten(2).to(self.dtype)
        self.taps = weight.shape[2]
        self.weight = weight.reshape(groups, -1, *weight.shape[1:])  # (g, C_out / g, C / g, K)

        moves = offset.flatten(2).to(torch.promote_types(offset.dtype, widened(input.dtype)))
        self.groups, self.points = moves.shape[1] // (self.taps * self.rank), moves.shape[2]
        per_tap = self.batch, self.groups, self.taps
        self.offset = moves.reshape(*per_tap, self.rank, self.points)
        self.mask = None if mask is None else mask.reshape(*per_tap, self.points)
        self.places = _places(steps, tensors.weight.shape[2:], offset.shape[2:], moves)

    def whole(self) -> Tensor:
        every = slice(None)
        samples = _sampled(self._image(every), self._grid(every, every))
        if self.mask is not None:
            samples = samples * self._scales(every, every)
        weights, columns = self.weight.flatten(2), self._by_group(samples)
        if torch.compiler.is_exporting():  # broadcasting would freeze a batch of 1 in the example
            weights, columns = weights.repeat(self.batch, 1, 1), columns.flatten(0, 1)
            result = torch.bmm(weights, columns).reshape(self.shape)
        else:
            result = (weights @ columns).reshape(self.shape)
        if (bias := self.tensors.bias) is not None:
            result = result + bias.reshape(-1, *[1] * self.rank)
        return result.to(self.tensors.input.dtype)

    def in_pieces(self) -> Tensor:
        input, bias = self.tensors.input, self.tensors.bias
        result = input.new_empty(self.shape)
        for entries, image in self._images():
            shape = *self.weight.shape[:2], len(result[entries]) * self.points
            sums = image.new_zeros(()) if bias is None else bias.to(image).view(*shape[:2], 1)
            sums = sums.expand(shape).clone()
            for taps in self._tap_ranges():
                samples = _sampled(image, self._grid(entries, taps))
                if self.mask is not None:
                    samples *= self._scales(entries, taps)
                sums.baddbmm_(self._weights(taps), _side_by_side(self._by_group(samples)))
            result[entries] = self._apart(sums).reshape(-1, *self.shape[1:])
        return result

    def gradients(self, grad: Tensor, wanted: Sequence[bool]) -> list[Tensor | None]:
        """For each of the tensors, from the result's."""
        likes: Any = self.tensors.input, self.offset, self.weight, self.tensors.bias, self.mask
        of: Any = Tensors._make(
            grad.new_empty(like.shape, dtype=widened(like.dtype)) if want else None
            for like, want in zip(likes, wanted, strict=True)
        )
        grad = grad.to(self.dtype).reshape(self.batch, *self.weight.shape[:2], self.points)
        if of.weight is not None:
            of.weight.zero_()
        if of.bias is not None:
            of.bias.copy_(grad.sum((0, 3)).flatten())
        for entries, image in self._images():
            of_image, rows = None, _side_by_side(grad[entries]).contiguous()
            for taps in self._tap_ranges():
                pushed = self._add_piece(of, rows, image, entries, taps)
                of_image = pushed if of_image is None else of_image.add_(pushed)
            if of_image is not None:
                of.input[entries].view(image.shape).copy_(of_image)
        pairs: Any = zip(of, self.tensors, strict=True)
        return [x if x is None else x.view(like.shape).to(like.dtype) for x, like in pairs]

    def _add_piece(self, of: Any, grad: Tensor, image: Tensor, entries: slice, taps: slice) -> Any:
        """Writes a piece's part of the gradients, but returns that of the image."""
        grid, wanted = self._grid(entries, taps), (of.input is not None, of.offset is not None)
        # In this order at most two tensors of the samples' size are held, so memory is reused.
        if of.weight is not None or of.mask is not None:
            samples = _sampled(image, grid)
        if of.weight is not None:
            scaled = samples if self.mask is None else samples * self._scales(entries, taps)
            products = grad @ _side_by_side(self._by_group(scaled)).mT
            of.weight[..., taps].add_(products.unflatten(2, (-1, grid.shape[1])))
            del scaled
        if any(wanted) or of.mask is not None:
            of_samples = self._apart(self._weights(taps).mT @ grad)
            of_samples = of_samples.reshape(*image.shape[:2], *grid.shape[1:3])
        if of.mask is not None:
            of.mask[entries, :, taps] = self._by_entry(samples.mul_(of_samples).sum(1))
            del samples
        if not any(wanted):
            return None
        if self.mask is not None:
            of_samples *= self._scales(entries, taps)
        spec = pixel_spec("linear", self.rank)
        pushed, slopes = pull_backward(of_samples, wanted, image, grid, (), spec)
        if slopes is not None:
            of.offset[entries, :, taps] = self._by_entry(slopes.mT)
        return pushed

    def _images(self) -> Iterator[tuple[slice, Tensor]]:
        """Some of the batch at a time."""
        step = max(self._taps_per_piece() // self.taps, 1)
        for first in range(0, self.batch, step):
            yield (entries := slice(first, first + step)), self._image(entries).contiguous()

    def _tap_ranges(self) -> list[slice]:
        step = self._taps_per_piece()
        return [slice(first, first + step) for first in range(0, self.taps, step)]

    def _taps_per_piece(self) -> int:
        piece = CPU_PIECE if self.offset.is_cpu else GPU_PIECE
        return max(piece // (self.channels * self.points), 1)

    def _image(self, entries: slice) -> Tensor:
        """`(n * G, C / G, *spatial)`."""
        input = self.tensors.input[entries].to(self.dtype)
        images = input.shape[0] * self.groups
        return input.reshape(images, self.channels // self.groups, *input.shape[2:])

    def _grid(self, entries: slice, taps: slice) -> Tensor:
        """`(n * G, k, P, D)`."""
        return (self.offset[entries, :, taps] + self.places[taps]).flatten(0, 1).transpose(2, 3)

    def _scales(self, entries: slice, taps: slice) -> Tensor:
        """`(n * G, 1, k, P)`."""
        assert self.mask is not None
        return self.mask[entries, :, taps].flatten(0, 1).unsqueeze(1).to(self.dtype)

    def _by_group(self, samples: Tensor) -> Tensor:
        """`(n, g, C / g * k, P)`."""
        groups, _, channels, _ = self.weight.shape
        entries = samples.shape[0] // self.groups
        return samples.reshape(entries, groups, channels * samples.shape[2], self.points)

    def _weights(self, taps: slice) -> Tensor:
        """`(g, C_out / g, C / g * k)`."""
        return self.weight[..., taps].flatten(2).contiguous()

    def _apart(self, matrices: Tensor) -> Tensor:
        """The inverse of `_side_by_side`."""
        return matrices.unflatten(2, (-1, self.points)).movedim(2, 0)

    def _by_entry(self, tensor: Tensor) -> Tensor:
        return tensor.unflatten(0, (-1, self.groups))


def _sampled(image: Tensor, grid: Tensor) -> Tensor:
    return grid_sample(image, grid, coords="pixel", order="ij")


def _side_by_side(matrices: Tensor) -> Tensor:
    """From `(n, g, rows, P)` to `(g, rows, n * P)`: products on small images alone are slow."""
    return matrices.movedim(0, 2).flatten(2)


def _places(steps: Steps, kernel: Sequence[int], out: Sequence[int], like: Tensor) -> Tensor:
    """Where each tap lies without an offset: `(K, D, P)`."""
    rank, per_axis = len(kernel), []
    for axis, (stride, padding, dilation) in enumerate(zip(*steps, strict=True)):
        taps, outputs = (torch.arange(x[axis], device=like.device) for x in (kernel, out))
        inner = [1] * (rank - 1 - axis)
        starts = (outputs * stride - padding).reshape(-1, *inner)
        line = (taps * dilation).reshape(-1, *inner, *[1] * rank) + starts
        per_axis.append(line.to(like.dtype).expand(*kernel, *out))
    return torch.stack(per_axis, rank).flatten(0, rank - 1).flatten(2)
