"""torch functions that would fix a dynamic size, written again so that it stays dynamic."""

import math
from collections.abc import Callable, Sequence
from functools import partial, reduce
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional
from torch.overrides import TorchFunctionMode
from torch.utils import _pytree as pytree


class Thawing(TorchFunctionMode):
    """While a model is traced, replaces each call in `_FORMS` that is given a dynamic size."""

    def __torch_function__(
        self, function: Any, types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        kwargs = kwargs or {}
        if torch.compiler.is_dynamo_compiling():  # in a branch of torch.cond; it hides the sizes
            return function(*args, **kwargs)
        # torch's exporter rounds a ramp of integers unlike torch, at fixed sizes too.
        is_whole = function in (torch.linspace, torch.logspace) and _is_integer(kwargs.get("dtype"))
        if (
            function in _FORMS
            and (is_whole or _is_dynamic(*args, *kwargs.values()))
            and kwargs.get("out") is None
        ):
            return _FORMS[function](*args, **kwargs)
        if function in _POOLS and (pooled := _POOLS[function](*args, **kwargs)) is not None:
            return pooled
        if isinstance(function, torch._ops.OpOverload) and function.namespace == "gridwarp":
            args = _with_batches_shared(args)
        return function(*args, **kwargs)


def _is_dynamic(*values: Any) -> bool:
    return any(
        _is_dynamic(*x)
        if isinstance(x, list | tuple)
        else isinstance(x, torch.SymInt | torch.SymFloat)
        for x in values
    )


def _is_integer(dtype: torch.dtype | None) -> bool:
    return dtype is not None and not (dtype.is_floating_point or dtype.is_complex)


def _number(value: Any, like: Tensor) -> Tensor:
    return value.to(like) if isinstance(value, Tensor) else like.new_full((), value)


def _counting(count: Any, dtype: torch.dtype | None, device: Any) -> tuple[Tensor, torch.dtype]:
    """0, 1, ... in the type in which torch computes a result of `dtype`, and the result's type."""
    dtype = dtype or torch.get_default_dtype()
    is_wide = dtype == torch.float64 or not dtype.is_floating_point
    return torch.arange(count, device=device).to(torch.float64 if is_wide else torch.float32), dtype


def _truncated(value: Any, like: Tensor) -> Tensor:
    """By way of int64, since the exporter would round a float to float32."""
    if isinstance(value, torch.SymFloat):
        value = _number(value, like)
    return _number(int(value) if isinstance(value, float) else value, like.long()).to(like.dtype)


def _multiply_add(step: Tensor, count: Tensor, start: Tensor) -> Tensor:
    """`step * count + start` in float64, rounded once as by torch's fused multiply-add.

    The last bit matters where the result is truncated. Each half of `step` has an exact product.
    """
    scaled = step * 2.0**27 + step
    upper = scaled - (scaled - step)
    return (start + upper * count) + (step - upper) * count


def _ramp(start: Any, end: Any, index: Tensor, dtype: torch.dtype) -> Tensor:
    """Even steps from `start` to `end`, which torch truncates first for a result of integers."""
    steps, is_whole = index.shape[0], _is_integer(dtype)
    first, last = ((_truncated if is_whole else _number)(each, index) for each in (start, end))
    gaps = _number(steps - 1, index)
    step = (last - first) / gaps.clamp(min=1)
    # As in torch, each half counts from its own end, so that both ends are exact.
    is_early = index < _number(steps // 2, index).clamp(min=1)
    origin, count = torch.where(is_early, first, last), torch.where(is_early, index, index - gaps)
    return _multiply_add(step, count, origin) if is_whole else origin + step * count


def _linspace(
    start: Any, end: Any, steps: Any, *, dtype: Any = None, device: Any = None, **_: Any
) -> Tensor:
    index, dtype = _counting(steps, dtype, device or getattr(start, "device", None))
    return _ramp(start, end, index, dtype).to(dtype)


def _logspace(
    start: Any,
    end: Any,
    steps: Any,
    base: float = 10.0,
    *,
    dtype: Any = None,
    device: Any = None,
    **_: Any,
) -> Tensor:
    index, dtype = _counting(steps, dtype, device or getattr(start, "device", None))
    exponents = _ramp(start, end, index, dtype)
    if _is_integer(dtype):  # torch does not truncate a lone exponent
        exponents = torch.where(_number(steps, index) == 1, _number(start, index), exponents)
    return (base**exponents).to(dtype)


def _window(
    shape: Callable[[Tensor], Tensor],
    window_length: Any,
    periodic: bool = True,
    *,
    dtype: Any = None,
    device: Any = None,
    **_: Any,
) -> Tensor:
    """`shape` gives the window over the range from 0 to 1."""
    index, dtype = _counting(window_length, dtype, device)
    length = _number(window_length, index)
    return torch.where(length == 1, 1.0, shape(index / (length - (not periodic)).clamp(min=1))).to(
        dtype
    )


def _cosines(*weights: float) -> Callable[[Tensor], Any]:
    return lambda t: sum(w * (2 * math.pi * k * t).cos() for k, w in enumerate(weights))


def _hamming(
    window_length: Any,
    periodic: bool = True,
    alpha: float = 0.54,
    beta: float = 0.46,
    **options: Any,
) -> Tensor:
    return _window(_cosines(alpha, -beta), window_length, periodic, **options)


def _frequencies(
    real: bool, n: Any, d: Any = 1.0, *, dtype: Any = None, device: Any = None, **_: Any
) -> Tensor:
    index, dtype = _counting(n // 2 + 1 if real else n, dtype, device)
    count = _number(n, index)
    cycles = index if real else torch.where(2 * index < count, index, index - count)
    return (cycles / (count * _number(d, index))).to(dtype)


def _triangle(
    upper: bool,
    row: Any,
    col: Any,
    offset: Any = 0,
    *,
    dtype: Any = torch.int64,
    device: Any = None,
    **_: Any,
) -> Tensor:
    diagonal = torch.arange(col, device=device) - torch.arange(row, device=device)[:, None]
    return (diagonal >= offset if upper else diagonal <= offset).nonzero().t().to(dtype)


def _tensor(data: Any, dtype: Any = None, device: Any = None, **_: Any) -> Tensor:
    def build(part: Any) -> Tensor:
        if isinstance(part, Sequence):
            return torch.stack([build(each) for each in part])
        if isinstance(part, Tensor):
            return part.reshape(()).to(device, dtype)
        return torch.scalar_tensor(part, dtype=dtype, device=device)

    data = list(data) if isinstance(data, torch.Size) else data
    is_real = any(
        isinstance(x, float | torch.SymFloat) or (isinstance(x, Tensor) and x.is_floating_point())
        for x in pytree.tree_leaves(data)
    )
    dtype = dtype or (torch.get_default_dtype() if is_real else torch.int64)
    return build(data)


def _new_tensor(like: Tensor, data: Any, dtype: Any = None, device: Any = None, **_: Any) -> Tensor:
    return _tensor(data, dtype or like.dtype, device or like.device)


def _one_hot(input: Tensor, num_classes: Any) -> Tensor:
    return (input[..., None] == torch.arange(num_classes, device=input.device)).long()


def _roll(input: Tensor, shifts: Any, dims: Any = ()) -> Tensor:
    shifts, dims = ([x] if not isinstance(x, Sequence | None) else x for x in (shifts, dims))
    if not dims:
        return _roll(input.flatten(), shifts, 0).reshape(input.shape)
    for shift, dim in zip(shifts, dims, strict=True):
        index = torch.arange(input.shape[dim], device=input.device)
        input = input.index_select(dim, (index - shift).remainder(_number(input.shape[dim], index)))
    return input


def _per_axis(value: Any, rank: int) -> list[Any]:
    values = list(value) if isinstance(value, Sequence) else [value]
    return values * (rank // max(len(values), 1))


def _global_pool(
    reduce: Any,
    rank: int,
    input: Tensor,
    kernel_size: Any,
    stride: Any = None,
    *options: Any,
    **named: Any,
) -> Tensor | None:
    """A pool whose kernel is as large as its input, as in `avg_pool2d(x, x.shape[2:])`."""
    kernel = _per_axis(kernel_size, rank)
    usual = {"padding": 0, "dilation": 1, "ceil_mode": False, "return_indices": False}
    is_plain = not options and all(
        name == "stride" or usual.get(name, ...) == x for name, x in named.items()
    )
    if not (_is_dynamic(kernel) and is_plain and kernel == list(input.shape[-rank:])):
        return None
    pooled: Tensor = reduce(input, tuple(range(-rank, 0)), keepdim=True)
    return pooled


def _adaptive_mean(rank: int, input: Tensor, output_size: Any) -> Tensor | None:
    counts = _per_axis(output_size, rank)
    if not _is_dynamic(list(input.shape[-rank:]), counts) or all(
        type(n) is int and n == 1 for n in counts
    ):
        return None
    means = input.to(torch.promote_types(input.dtype, torch.float32))
    for dim, count in zip(range(-rank, 0), counts, strict=True):
        if count is not None:
            means = _bin_means(means, dim, count)
    return means.to(input.dtype)


def _bin_means(input: Tensor, dim: int, count: Any) -> Tensor:
    """Gathers each bin's own pixels. A weight of 0 would not keep out another's NaN or infinity."""
    size, inner = input.shape[dim], [1] * (-1 - dim)
    bins = torch.arange(count, device=input.device)
    start, stop = bins * size // count, ((bins + 1) * size + (count - 1)) // count
    longest = (size + count - 1) // count + 1
    pixel = start[:, None] + torch.arange(longest, device=input.device)
    # Shorter bins are filled up with a pixel of 0 that is put behind the last.
    pixel = torch.where(pixel < stop[:, None], pixel, _number(size, pixel))
    padded = functional.pad(input, [0, 0] * len(inner) + [0, 1])
    sums = padded.index_select(dim, pixel.flatten()).unflatten(dim, pixel.shape).sum(dim)
    return sums / (stop - start).to(input.dtype).reshape(count, *inner)


def _with_batches_shared(args: Sequence[Any]) -> Sequence[Any]:
    """A sampler's arguments, in which a dynamic batch that is 1 in the example is broadcast.

    Tracing would take it for equal to the other batch. ONNX's Expand allows both that and 1.
    """

    def example(size: Any) -> Any:
        return size.node.hint if isinstance(size, torch.SymInt) else size

    def has_batch(x: Any) -> bool:
        return isinstance(x, Tensor) and x.dim() > 2

    batches = [x.shape[0] for x in filter(has_batch, args)]
    larger = [size for size in batches if (example(size) or 1) > 1]
    single = [size for size in batches if _is_dynamic(size) and example(size) == 1]
    if not (larger and single):
        return args
    batch = reduce(torch.sym_max, single, larger[0]) if _is_dynamic(larger[0]) else larger[0]

    def shared(x: Any) -> Any:
        if not (has_batch(x) and _is_dynamic(x.shape[0])):
            return x
        growth = _tensor([batch, *[1] * (x.dim() - 1)], device=x.device)
        shape = (batch, *x.shape[1:])
        return torch.onnx.ops.symbolic(
            "Expand", (x, growth), dtype=x.dtype, shape=shape, version=18
        )

    return [shared(x) for x in args]


_FORMS: dict[Any, Callable[..., Tensor]] = {
    torch.linspace: _linspace,
    torch.logspace: _logspace,
    torch.hann_window: partial(_window, _cosines(0.5, -0.5)),
    torch.blackman_window: partial(_window, _cosines(0.42, -0.5, 0.08)),
    torch.bartlett_window: partial(_window, lambda t: 1 - (2 * t - 1).abs()),
    torch.hamming_window: _hamming,
    torch.fft.fftfreq: partial(_frequencies, False),
    torch.fft.rfftfreq: partial(_frequencies, True),
    torch.tril_indices: partial(_triangle, False),
    torch.triu_indices: partial(_triangle, True),
    **dict.fromkeys((torch.tensor, torch.as_tensor, torch.asarray), _tensor),
    Tensor.new_tensor: _new_tensor,
    functional.one_hot: _one_hot,
    **dict.fromkeys((torch.roll, Tensor.roll), _roll),
}
#: These return None for a call that needs no other form.
_POOLS: dict[Any, Callable[..., Tensor | None]] = {
    getattr(functional, f"{name}{rank}d"): partial(form, rank)
    for rank in (1, 2, 3)
    for name, form in (
        ("avg_pool", partial(_global_pool, torch.mean)),
        ("max_pool", partial(_global_pool, torch.amax)),
        ("adaptive_avg_pool", _adaptive_mean),
    )
}
