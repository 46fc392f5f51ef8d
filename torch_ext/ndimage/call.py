"""What the functions of `ndimage` share: their checked options, and the way to a result."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

from torch_ext.ndimage.arrays import SIGNED, Output, Refused, as_tensor, converted, signed
from torch_ext.ndimage.edges import EDGES, Edge
from torch_ext.ndimage.interpolation import MODES, Interpolation


class Call:
    def __init__(
        self,
        input: Any,
        output: Any,
        order: int,
        mode: str,
        cval: Any,
        prefilter: bool,
        least_axes: int = 1,
    ) -> None:
        if order not in MODES:
            raise Refused(f"gridwarp has the spline orders 0, 1 and 3, got {order}; use SciPy")
        self.image = as_tensor("input", input)
        if self.image.dim() < least_axes:
            raise Refused("input must have at least one axis, got a scalar")
        self.output = Output(output, input, self.image)
        self._dtype = self.output.working_type(self.image, copies=order == 0)
        outside = as_tensor("cval", cval).detach()
        if outside.numel() != 1:
            raise Refused(f"cval must be one number, got {cval}")
        outside = outside if outside.dtype == self._dtype else outside.double()
        fill = signed(converted(outside, self._dtype)).item()
        self.how = Interpolation(int(order), _edge(mode), fill, bool(prefilter))

    def run(self, size: Sequence[int], interpolate: Callable[[Tensor], Tensor]) -> Any:
        if min(size, default=0) < 0:
            raise Refused(f"output_shape must have lengths of at least 0, got {size}")
        self.output.check_shape(tuple(size))
        if 0 in size or not self.image.numel():
            values = signed(self.image.new_empty(size, dtype=self._dtype)).fill_(self.how.cval)
        else:
            values = interpolate(signed(self.image.to(self._dtype)))
        values = values.view(self._dtype) if self._dtype in SIGNED else values
        return self.output.finish(values, self.image)

    def separably(self, size: Sequence[int], line: Callable[[int, Tensor], Tensor]) -> Any:
        """`line` takes an axis and the output's indices on it, and gives their coordinates."""

        def interpolate(image: Tensor) -> Tensor:
            lines = {}
            for axis, length in enumerate(size):
                index = torch.arange(length, dtype=torch.float64, device=image.device)
                places = line(axis, index)
                is_same = length == image.shape[axis] and places.equal(index)
                if places.requires_grad or not (is_same and self.how.keeps_pixels):
                    lines[axis] = places
            return self.how.by_axes(image, lines)

        return self.run(size, interpolate)

    def in_axes(self, axes: list[int], matrix: Tensor, offset: Tensor, size: Sequence[int]) -> Any:
        """Under a matrix for those `axes`. The others become channels."""

        def interpolate(image: Tensor) -> Tensor:
            ends = list(range(-len(axes), 0))
            planes = image.movedim(axes, ends)
            others, lengths = planes.shape[: -len(axes)], [size[axis] for axis in axes]
            planes = planes.reshape(1, -1, *planes.shape[-len(axes) :])
            samples = self.how.under(planes, matrix, offset, lengths)
            return samples.reshape(*others, *lengths).movedim(ends, axes)

        return self.run(size, interpolate)


def _edge(mode: Any) -> Edge:
    if not isinstance(mode, str) or mode not in EDGES:
        raise Refused(f"mode must be one of {', '.join(map(repr, EDGES))}, got {mode!r}")
    return EDGES[mode]
