"""The ops that programs record for `deformable_attention`, `correlate` and `spline_coefficients`.

Like those of `composite.py`, they take the user's arguments, check them, and decompose into the
kernels' ops or into stock ones. Saved programs hold these schemas: never change them.
"""

from collections.abc import Sequence

import torch
from torch import Tensor

from torch_ext.call.arguments import FLOATS, LABELS, check_image, make_spec, per_axis, show
from torch_ext.call.options import Options
from torch_ext.call.spec import Operand, widened
from torch_ext.call.weighted import (
    Window,
    attend_results,
    check_shape,
    correlate_results,
    levels_of,
    shared_batch,
)
from torch_ext.dispatch import fused_ops
from torch_ext.dispatch.autograd import check_memory
from torch_ext.dispatch.composite import autocast, family, register, with_batch
from torch_ext.dispatch.torch_private import tracer_paused


def deformable_attention(
    value: Tensor, sizes: Sequence[int], locations: Tensor, weights: Tensor, points: Sequence[int]
) -> Tensor:
    """`sizes` has all levels' lengths in a row. Without `points`, the levels have an axis."""
    check_memory(value=value, locations=locations, weights=weights)
    value, _ = autocast(value, locations, like_torch=False)
    with tracer_paused():
        shapes = {"value": value, "locations": locations, "weights": weights}
        given = {name: Operand.of(tensor) for name, tensor in shapes.items()}
        middle = ("K",) if points else ("levels", "P")
        reason = "with `points`" if points else "without `points`"
        check_shape("value", given["value"], ("N", "S", "heads", "C"), "with its levels flattened")
        check_shape(
            "locations", given["locations"], ("N", "Q", value.shape[2], *middle, "D"), reason
        )
        reason = f"for locations {show(locations.shape)}"
        check_shape("weights", given["weights"], ("N", *locations.shape[1:-1]), reason)
        shared_batch(**given)
        counts = list(points) or [int(locations.shape[4])] * int(locations.shape[3])
        if len(sizes) != len(counts) * locations.shape[-1]:
            raise ValueError(
                f"sizes must hold {locations.shape[-1]} lengths for each of {len(counts)} levels "
                f"{reason}, got {len(sizes)} lengths in all"
            )
    if not points:
        locations, weights = locations.flatten(3, 4), weights.flatten(3, 4)
    value, locations, weights = with_batch(value, locations, weights)
    with tracer_paused():
        levels = levels_of([int(n) if isinstance(n, Tensor) else n for n in sizes], counts)
        attend_results(levels, *_operands(value, locations, weights))
    return family(fused_ops).attend(value, locations, weights, sizes, counts).flatten(2)


def correlate(
    queries: Tensor,
    input: Tensor,
    centres: Tensor,
    radius: Sequence[int],
    padding_mode: Sequence[str],
    order: str,
) -> Tensor:
    check_memory(queries=queries, input=input, centres=centres)
    queries, input = (autocast(each, centres, like_torch=False)[0] for each in (queries, input))
    with tracer_paused():
        rank = check_image(input.shape)
        reason = f"for input {show(input.shape)}"
        axes = ["length"] * max(queries.dim() - 2, 1)
        check_shape("queries", Operand.of(queries), ("N", input.shape[1], *axes), reason)
        reason += f" and queries {show(queries.shape)}"
        check_shape("centres", Operand.of(centres), ("N", *queries.shape[2:], rank), reason)
        shared_batch(
            queries=Operand.of(queries), input=Operand.of(input), centres=Operand.of(centres)
        )
        options = Options("bilinear", tuple(padding_mode), True, "pixel", order, 0.0)
        spec = make_spec(Operand.of(input), rank, options)
        window = Window(spec, per_axis("radius", "int", radius, rank, order))
    points = queries.shape[2:]
    queries, input, centres = with_batch(queries.flatten(2), input, centres.flatten(1, -2))
    with tracer_paused():
        correlate_results(window, *_operands(queries, input, centres))
    dots = family(fused_ops).lookup(queries, input, centres, window)
    return dots.reshape(dots.shape[0], *window.shape, *points)


def spline_coefficients(
    input: Tensor,
    padding_mode: Sequence[str],
    align_corners: bool,
    order: str,
    fill: Sequence[float],
) -> Tensor:
    check_memory(input=input)
    if input.dtype not in FLOATS + LABELS:
        raise TypeError(f"input must be a float, an integer or bool, got {input.dtype}")
    pixels = input.to(widened(input.dtype))
    with tracer_paused():
        options = Options(
            "bspline", tuple(padding_mode), align_corners, "pixel", order, tuple(fill)
        )
        spec = make_spec(Operand.of(pixels), check_image(input.shape), options).with_finite_fill()
    if "constant" not in spec.padding or not spec.fill:
        coefficients = family(fused_ops).prefilter(pixels, spec.without_fill())
    else:  # a spline of equal coefficients is that constant, so the fill can be taken out
        outside = torch.stack([pixels.new_full([1] * spec.rank, each) for each in spec.fills])
        coefficients = family(fused_ops).prefilter(pixels - outside, spec.without_fill()) + outside
    return coefficients.to(input.dtype) if input.is_floating_point() else coefficients


def _operands(first: Tensor, second: Tensor, third: Tensor) -> tuple[Operand, Operand, Operand]:
    return Operand.of(first), Operand.of(second), Operand.of(third)


register(
    "deformable_attention(Tensor value, SymInt[] sizes, Tensor locations, Tensor weights, "
    "int[] points) -> Tensor",
    deformable_attention,
)
register(
    "correlate(Tensor queries, Tensor input, Tensor centres, int[] radius, str[] padding_mode, "
    "str order) -> Tensor",
    correlate,
)
register(
    "spline_coefficients(Tensor input, str[] padding_mode, bool align_corners, str order, "
    "Scalar[] fill) -> Tensor",
    spline_coefficients,
)
