"""Which dynamic sizes to try: first those that expose faults, then those fussy models accept."""

import math
import re
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from itertools import combinations, product

import onnx

from onnx_export.checker.inputs.freedom import tied_groups
from onnx_export.checker.inputs.signature import Signature, Sizes
from onnx_export.model.program import Program
from onnx_export.report.value_info import leaf
from onnx_export.runtime.outcomes import Failure

_COMMON = (
    *(32, 64, 224, 128, 256, 16, 8, 4, 2, 96, 28, 48, 56, 112, 299, 384, 512, 640, 65),
    *(3, 5, 6, 7, 10, 12, 20, 24, 60),
)
_MOST_HINTS = 24
_LARGEST_HINT = 2**16
_MOST_DEMANDS = 6


def revealing_sizes(signature: Signature, *, small: bool) -> list[Sizes]:
    """Three choices, odd and even, in which names differ from each other and swap their order."""
    choices: list[Sizes] = [{}, {}, {}]
    for leading in (True, False):
        groups = _groups(signature, leading)
        for index, names in enumerate(groups):
            back = len(groups) - 1 - index
            if leading:
                sizes = (2 + index, 3 + back, 5 + index if index else 1)
            elif small:
                sizes = (7 + index, 6 + 2 * back, 11 + index)
            else:
                sizes = (37 + 5 * index, 34 + 5 * back, 59 + 3 * index)
            for choice, size in zip(choices, sizes, strict=True):
                choice.update(dict.fromkeys(names, size))
    return [{name: choice[name] for name in signature.free} for choice in choices]


def sizes_near(signature: Signature, example: Sizes) -> list[Sizes]:
    """Two choices that change each of the example's sizes. In the second, large and small swap."""
    choices = [dict(example), dict(example)]
    for leading in (True, False):
        groups = sorted(_groups(signature, leading), key=lambda names: example[names[0]])
        for index, names in enumerate(groups):
            back = len(groups) - 1 - index
            for name in names:
                own = example[name]
                if leading:
                    sizes = (own + 1 + index, 1 if own > 1 and not index else own + 2 + index)
                else:
                    swapped = example[groups[back][0]] + 2 + 4 * back
                    sizes = (own + 3 + 4 * index, swapped + (swapped == own))
                for choice, size in zip(choices, sizes, strict=True):
                    choice[name] = size
    return choices


def sizes_around(
    signature: Signature, own: Sizes, thresholds: Callable[[str], Iterable[int]]
) -> Iterator[Sizes]:
    """Guesses near an example's sizes `own`: revealing ones, round ones, then single changes.

    `thresholds(name)` gives further values to try for one size.
    """
    leading = signature.leading
    near = sizes_near(signature, own)
    yield from near
    inner = [name for name in own if name not in leading]
    for step in (2, 8, 32, 64):
        for batch, names in zip(near, (inner, inner[::-1]), strict=True):
            yield batch | {name: own[name] + step * (1 + i) for i, name in enumerate(names)}
    # Sizes that are equal in the example may have to be.
    for step in (1, 2, 8, 32, 64):
        for times in (1, 2):
            yield {
                name: size + times * (1 if name in leading else step) for name, size in own.items()
            }
    yield {name: 2 * size for name, size in own.items()}
    for first, second in combinations(own, 2):
        if (first in leading) == (second in leading):
            yield {first: own[second], second: own[first]}
            yield {first: own[second]}
    for name, size in own.items():
        for other in (size + 1, 2 * size, size // 2, *thresholds(name)):
            yield {name: max(other, 2)}


def largest_of(choices: list[Sizes]) -> Sizes:
    """Each size at the largest value that it has in these choices."""
    return {name: max(x.get(name, 0) for x in choices) for each in choices for name in each}


def _groups(signature: Signature, leading: bool) -> list[list[str]]:
    """The sizes that change together: unnamed ones on one axis, since they may have to match."""
    groups: dict[str | int, list[str]] = {}
    for name, (_, axis) in signature.free.items():
        if (name in signature.leading) == leading:
            groups.setdefault(axis if name in signature.unnamed else name, []).append(name)
    return list(groups.values())


def changes_to(signature: Signature, sizes: Sizes, name: str) -> Iterator[Sizes]:
    """Other sizes for `name`: alone, then along with the sizes that it may be tied to."""
    size = sizes[name]
    steps = [size + 2**power for power in range(6)]
    for other in (*steps, 2 * size, size // 2, size - 1, 3 * size):
        yield {name: other}
    for other in sizes:
        yield {name: sizes[other]}
    for group in tied_groups(signature, sizes, name):
        for scale, shift in ((2, 0), (1, 1), (0.5, 0), (3, 0)):
            yield {member: max(int(sizes[member] * scale) + shift, 1) for member in group}


def fallback_sizes(program: Program, signature: Signature, start: Sizes) -> Iterator[Sizes]:
    """Guesses for a model that refused `start`, likeliest first.

    Apart from a batch, a size of 1 comes last: it broadcasts, so a model may run there by accident.
    """
    doubtful = []
    for sizes in _guesses(program, signature, start):
        if any(size == 1 for name, size in sizes.items() if name not in signature.leading):
            doubtful.append(sizes)
        else:
            yield sizes
    yield from doubtful


def _guesses(program: Program, signature: Signature, start: Sizes) -> Iterator[Sizes]:
    leading = [name for name in signature.free if name in signature.leading]
    others = [name for name in signature.free if name not in signature.leading]
    shapes = _shapes_in(program)
    tally = Counter(size for shape in shapes for size in shape if 1 < size <= _LARGEST_HINT)
    hints = [size for size, _ in tally.most_common(_MOST_HINTS)]
    roots = [math.isqrt(size) for size in hints if math.isqrt(size) ** 2 == size]

    def choice(batch: int, size: int | None) -> Sizes:
        inner = {} if size is None else dict.fromkeys(others, size)
        return start | dict.fromkeys(leading, batch) | inner

    for batch in (2, 1):
        yield choice(batch, None)
        yield choice(batch, None) | {name: 32 * (index + 1) for index, name in enumerate(others)}
        for total in others if len(others) > 2 else ():  # a cache's length plus the new tokens'
            yield choice(batch, None) | {total: sum(start[x] for x in others if x != total)}
    for shape, from_right in product(shapes[: 2 * _MOST_HINTS], (True, False)):
        yield {**choice(2, 32), **_aligned(signature, shape, from_right)}
    totals = [abs(math.prod(filter(None, shape))) for shape in shapes[:_MOST_HINTS]]
    for elements, name in product((*totals, *hints), signature.shapes):
        yield from ({**choice(2, 32), **sizes} for sizes in _holding(signature, name, elements))
    for size, batch in product((*_COMMON[:5], *hints, *roots, *_COMMON[5:]), (2, 1)):
        yield choice(batch, size)
    for size in (*hints, *_COMMON):
        yield choice(size, None)
        yield choice(size, size)
    for name, size in product(others, (*hints, 1)):
        yield {**choice(2, 32), name: size}
    yield choice(1, 1)


def demanded_sizes(program: Program, failures: Iterable[Failure]) -> list[int]:
    """The numbers that most often stand in these failures, or in their nodes' constant operands."""
    tally: Counter[int] = Counter()
    for failure in failures:
        numbers = list(map(int, re.findall(r"\b[0-9]{1,6}\b", failure.message)))
        for key in failure.step.proto.input if failure.step else ():
            if (tensor := program.constants.get(key)) is not None:
                numbers += _spelled_shape(tensor) or tensor.dims
        tally.update(size for size in dict.fromkeys(numbers) if 1 < size <= _LARGEST_HINT)
    return [size for size, _ in tally.most_common(_MOST_DEMANDS)]


def _aligned(signature: Signature, shape: tuple[int, ...], from_right: bool) -> Sizes:
    """The sizes that the inputs would have if `shape` were theirs."""
    sizes: Sizes = {}
    for name, (owner, axis) in signature.free.items():
        position = axis + len(shape) - len(signature.shapes[owner] or ()) if from_right else axis
        if 0 <= position < len(shape) and 0 < shape[position] <= _LARGEST_HINT:
            sizes[name] = shape[position]
    return sizes


def _holding(signature: Signature, name: str, total: int) -> Iterator[Sizes]:
    """Sizes at which an input, or one item of it, has `total` elements, as flattening demands."""
    shape = signature.shapes[name] or []
    fixed = math.prod(size for size in shape if isinstance(size, int))
    batch = [size for size in shape if size in signature.leading]
    inner = [size for size in shape if size in signature.free and size not in batch]
    for items in (1, 2, 3, 4) if batch else (1,):
        if not 0 < fixed * items <= total <= 2**32 or total % (fixed * items):
            continue
        rest, sizes = total // (fixed * items), dict.fromkeys(map(str, batch), items)
        for index, axis in enumerate(map(str, inner)):
            root = round(rest ** (1 / (len(inner) - index)))
            sizes[axis] = next(size for size in range(root, 0, -1) if rest % size == 0)
            rest //= sizes[axis]
        yield sizes


def _spelled_shape(tensor: onnx.TensorProto) -> tuple[int, ...]:
    """The contents of a tensor that could be a shape; empty for any other."""
    is_short = len(tensor.dims) <= 1 and math.prod(tensor.dims) <= 8
    if tensor.data_type == onnx.TensorProto.INT64 and is_short:
        with suppress(ValueError):  # data that does not fill its shape
            return tuple(onnx.numpy_helper.to_array(tensor).ravel().tolist())
    return ()


def _shapes_in(program: Program) -> list[tuple[int, ...]]:
    """The shapes that the model mentions, where an example's sizes may survive. -1 is dynamic."""
    shapes = list(map(_spelled_shape, program.constants.values()))
    for site in (*program.outputs, *program.sites):
        shapes.append(
            tuple(size if isinstance(size, int) else -1 for size in leaf(site.declared).shape or ())
        )
    shapes += [tuple(tensor.dims) for tensor in program.constants.values()]
    return [shape for shape in dict.fromkeys(shapes) if max(shape, default=0) > 0]
