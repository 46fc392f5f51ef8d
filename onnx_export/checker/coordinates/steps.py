"""How many pixels a sampler moves by when a value on the way to it takes its smallest step."""

import math
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

import ml_dtypes
import numpy as np

from onnx_export.checker.coordinates.numbers import Known, Numbers, meaning
from onnx_export.checker.coordinates.paths import KEEPING, QUANTIZING, ROUNDING, Paths, Read
from onnx_export.model.arrays import Array
from onnx_export.model.program import Step
from onnx_export.report.value_info import dtype_name, is_float

_MOST_VISITS = 8  # of one value, since a loop can raise its effect without end
_LEAST_GRID = 0.25  # the share of the image that a term must span to be a grid and not an offset
_FLATTENING = {"Tanh": 1.0, "Sigmoid": 0.25}  # their greatest slopes
#: In a quantized op, the place of its result's scale.
_SCALES = {**dict.fromkeys(QUANTIZING, 1), "QLinearConcat": 0} | dict.fromkeys(
    ("QLinearAdd", "QLinearMul", "QLinearMatMul", "QLinearConv"), 6
)


class Coarseness(NamedTuple):
    """The value `key` moves the samples of an image `length` pixels long in steps of `pixels`."""

    pixels: float
    key: str
    cause: str
    sampler: Step
    length: int


class _Effect(NamedTuple):
    """What a value does to a sampler. The arrays have one entry, or one per component."""

    sampler: Step
    lengths: Array
    gain: Array  # pixels for each unit of the value
    #: The values that reach the image's two ends; None for an offset, such as a flow.
    ends: Array | None

    def component(self, index: int) -> "_Effect":
        part = slice(index, index + 1)
        ends = None if self.ends is None else self.ends[:, part]
        return _Effect(self.sampler, self.lengths[part], self.gain[part], ends)

    def fitted(self, values: Array) -> Array:
        """A constant operand, with one number per component."""
        fits = len(values) == len(self.gain)
        return values if fits else np.full(len(self.gain), values[np.abs(values).argmax()])


def is_narrow(paths: Paths, key: str) -> bool:
    dtype = paths.info(key).dtype
    return paths.op(key) in _SCALES or (
        dtype is not None and is_float(dtype) and dtype.itemsize < 4
    )


def coarseness(
    paths: Paths, numbers: Numbers, shape: Callable[[str], Sequence[int]]
) -> Iterator[Coarseness]:
    """The step of each narrow value, from the samplers backwards."""
    queue = [(read.key, _first_effect(paths, numbers, shape, read)) for read in paths.reads]
    strongest: dict[tuple[str, bool], float] = {}
    visits: Counter[str] = Counter()
    for key, effect in queue:
        place, gain = (key, effect.ends is None), float(effect.gain.max())
        is_new = 1.01 * strongest.get(place, 0) < gain < math.inf and visits[key] < _MOST_VISITS
        if not is_new or numbers.exact(key) is not None:
            continue
        strongest[place] = gain
        visits[key] += 1
        with np.errstate(all="ignore"):
            if is_narrow(paths, key) and (found := _step_of(paths, numbers, key, effect)):
                yield found
            queue += _sources(paths, numbers, key, effect)


def _first_effect(
    paths: Paths, numbers: Numbers, shape: Callable[[str], Sequence[int]], read: Read
) -> _Effect:
    image = read.sampler.proto.input[0]
    if read.is_grid:
        lengths = np.array(shape(image)[:1:-1] or [1], float)
        return _Effect(read.sampler, lengths, lengths / 2, np.outer([-1, 1], np.ones_like(lengths)))
    # The pixels are flattened, so the axis's length shows only in a clamp, or before the Reshape.
    near = paths.behind([read.key], lambda key: not paths.predicts(key))
    bounds = (
        numbers.exact(paths.sources(key)[-1]) for key in near if paths.op(key) in ("Min", "Clip")
    )
    length = next((float(x.max()) + 1 for x in bounds if x is not None and x.max() > 1), None)
    if length is None:
        while paths.op(image) in ("Reshape", "Flatten", "Expand", "Cast", *QUANTIZING):
            image = paths.sources(image)[0]
        length = max(shape(image)[2:] or shape(image) or [1])
    return _in_pixels(read.sampler, np.array([length], float))


def _in_pixels(sampler: Step, lengths: Array) -> _Effect:
    return _Effect(sampler, lengths, np.ones_like(lengths), np.outer([0, 1], lengths))


def _step_of(paths: Paths, numbers: Numbers, key: str, effect: _Effect) -> Coarseness | None:
    known, gain, dtype = numbers.get(key), effect.gain, paths.info(key).dtype
    if known and known.width:  # a grid that is multiplied by an unknown matrix fits the image
        gain = np.minimum(gain, 2 * effect.lengths / known.width) if effect.ends is None else gain
    if paths.op(key) in _SCALES:
        inputs = paths.program.producers[key].proto.input
        scale = numbers.get(inputs[_SCALES[paths.op(key)]])
        pixels = gain * (0 if scale is None else scale.values.max())
        stored = paths.info(inputs[0] if paths.op(key) == "DequantizeLinear" else key).dtype
        cause = f"quantized to {dtype_name(stored)}"
        if effect.ends is not None and stored is not None:
            # A scale that was calibrated on a smaller image clips, which is worse than these steps.
            pixels = np.maximum(pixels, effect.lengths / 256.0**stored.itemsize)
    elif effect.ends is None:
        return None  # a float's step shrinks with the offset that it holds
    else:
        exponents = np.ceil(np.log2(np.abs(effect.ends).max(0))) - 1
        spacing = 2.0**exponents * float(ml_dtypes.finfo(dtype).eps)
        if known and known.whole and spacing.max() <= 1:
            return None
        pixels, cause = gain * spacing, dtype_name(dtype)
    pixels = np.minimum(np.nan_to_num(pixels), effect.lengths)
    worst = int(pixels.argmax())
    return Coarseness(
        float(pixels[worst]), key, cause, effect.sampler, round(effect.lengths[worst])
    )


def _sources(
    paths: Paths, numbers: Numbers, key: str, effect: _Effect
) -> list[tuple[str, _Effect]]:
    """The operands through which the value carries coordinates, each with its own effect."""
    if handed := paths.handed_over(key):
        return [(source, effect) for source in handed]
    if (step := paths.program.producers.get(key)) is None or paths.predicts(key):
        return []
    op, keys = meaning(step.proto)
    if op in ROUNDING:
        return (
            [(keys[0], _in_pixels(effect.sampler, effect.lengths))]
            if effect.ends is not None
            else []
        )
    if op == "Concat" and len(keys) == len(effect.gain):
        return [(source, effect.component(index)) for index, source in enumerate(keys)]
    if op in ("Concat", "Min", "Max", "Where"):
        return [(source, effect) for source in keys[op == "Where" :]]
    if op == "ScatterND":  # as from `grid[..., 0] = x`
        return [(source, effect) for source in keys[::2]]
    if op in (*KEEPING, "Clip", "Abs", "Neg", "Mod"):
        return [(keys[0], effect)]
    if op in ("AffineGrid", "ReduceSum", "ReduceMean", *_FLATTENING):
        return [(keys[0], effect._replace(gain=effect.gain * _FLATTENING.get(op, 1), ends=None))]
    if op not in ("Add", "Sub", "Mul", "Div", "MatMul") or len(keys) != 2:
        return []
    first, second = numbers.operands(step.proto)
    through = _through_sum if op in ("Add", "Sub") else _through_product
    effects = through(effect, op, first, second, True), through(effect, op, second, first, False)
    return [pair for pair in zip(keys, effects, strict=True) if pair[1] is not None]  # type: ignore[misc]


def _through_sum(
    effect: _Effect, op: str, own: Known | None, other: Known | None, is_first: bool
) -> _Effect | None:
    if effect.ends is None:
        return effect
    if other and other.exact:
        shift = effect.fitted(other.values)
        return effect._replace(ends=effect.ends + (shift if op == "Sub" and is_first else -shift))

    def is_grid(known: Known | None) -> bool:
        return bool(known and (known.width * effect.gain >= _LEAST_GRID * effect.lengths).any())

    # Beside small known offsets, such as a window's, an unknown term holds the positions.
    holds_positions = is_grid(own) or (not own and other is not None and not is_grid(other))
    return effect if holds_positions else effect._replace(ends=None)


def _through_product(
    effect: _Effect, op: str, own: Known | None, other: Known | None, is_first: bool
) -> _Effect | None:
    if op == "Div" and not is_first:
        return None
    if other is None:  # such as a mask or a matrix, which is about 1
        return effect if op == "Div" else effect._replace(ends=None)
    factor = effect.fitted(other.values) if other.exact else np.abs(other.values).max()
    factor = 1 / factor if op == "Div" else factor
    is_scaled = other.exact and op != "MatMul"
    ends = effect.ends / factor if is_scaled and effect.ends is not None else None
    return effect._replace(gain=effect.gain * np.abs(factor), ends=ends)
