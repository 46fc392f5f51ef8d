"""Chooses the inputs at which an export is compared with torch."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from itertools import islice

import numpy as np
import onnx
import sympy

from onnx_export.checker.inputs.feeds import GRID_REACH, FeedMaker
from onnx_export.checker.inputs.freedom import runs_far_apart, values_taken
from onnx_export.checker.inputs.signature import Feed, Signature, Sizes
from onnx_export.checker.inputs.sizes import sizes_around
from onnx_export.exporter.capture.assumptions import Assumption
from onnx_export.exporter.capture.dynamic import DynamicSizes
from onnx_export.exporter.capture.example import Example
from onnx_export.exporter.capture.vision import checking_boxes
from onnx_export.model.rebuild import build_program
from onnx_export.report.progress import progress
from onnx_export.report.text import at_sizes
from onnx_export.report.value_info import is_float

USUAL_TRIALS = 2
MOST_PROBES = 4  # trials at which an assumption is false
MOST_REFUSALS = 60
GROWTH = 6  # a trial has at most this many times the example's elements
SMALL_INPUT = 2**20  # elements; a trial this small may exceed GROWTH
BOX_WIDTHS = (3, 5, 7)  # an index and two corners
LEAST_FACTOR = 0.75  # repeated batch items are scaled by this to 1, which keeps signs and zeros


class Trials:
    """Feeds made from the example, which is `first`, that the torch model accepts."""

    def __init__(
        self,
        example: Example,
        model: onnx.ModelProto,
        dynamic: DynamicSizes,
        assumptions: Sequence[Assumption],
        grids: set[str],
    ) -> None:
        program = build_program(onnx.ModelProto(graph=onnx.GraphProto(input=model.graph.input)))
        self.signature = signature = Signature(program)
        self._example, self._dynamic = example, dynamic
        self._assumptions, self._grids = assumptions, grids
        self.first = dict(zip(signature.inputs, example.arrays(), strict=True))
        self.sizes = signature.sizes_of(self.first)
        self._maker = FeedMaker(program, signature, {}, self.first)
        self.accepted: list[Sizes] = []
        self.broken_by_numbers: list[Assumption] = []  # those false in one of `other_numbers`
        self.refused: list[Sizes] = []  # the sizes at which torch raised

    def at(self, sizes: Sizes) -> Feed:
        """The example, repeated or cropped, which keeps its contents valid."""
        feed = self._with_boxes_in_the_batch(self._maker.make(self.sizes | sizes))
        # Copies of one item would hide a graph that mixes up the items of a batch.
        random, varied = np.random.default_rng(0), dict(feed)
        for name, x in feed.items():
            if is_float(x.dtype) and x.ndim and len(x) > (own := len(self.first[name])):
                copies = x[own:] * random.uniform(LEAST_FACTOR, 1, x[own:].shape)
                varied[name] = np.concatenate([x[:own], copies.astype(x.dtype)])
        return varied if self._is_usable(varied, feed) else feed

    def accepts(self, feed: Feed) -> bool:
        # Whatever the model raises, it does not take these.
        with suppress(Exception), checking_boxes():
            self._example(*feed.values())
            return True
        return False

    def broken(self, sizes: Sizes) -> list[Assumption]:
        """The assumptions that are false at these sizes."""
        symbols = {
            symbol: sizes[name] for symbol, name in self._dynamic.names.items() if name in sizes
        }
        return [each for each in self._assumptions if not each.holds(symbols | self._dynamic.fixed)]

    def other_sizes(self) -> list[Feed]:
        """Sizes that torch runs at: two ordinary ones, and some that break an assumption."""
        usual: list[Feed] = []
        probes: list[Feed] = []
        probed: set[Assumption] = set()
        for sizes in self._candidates():
            broken = set(self.broken(sizes))
            feeds, most = (probes, MOST_PROBES) if broken else (usual, USUAL_TRIALS)
            if len(feeds) == most or (broken and broken <= probed):
                continue
            progress(f"running torch{at_sizes(sizes)}")
            if self.accepts(feed := self.at(sizes)):
                feeds.append(feed)
                self.accepted.append(sizes)
                probed |= broken
            elif len(self.refused) < MOST_REFUSALS:
                self.refused.append(sizes)
            else:
                break
        return usual + probes

    def frozen_in_torch(self) -> list[str]:
        """The sizes at which torch itself runs only at or around the example's."""

        def is_free(name: str) -> bool:
            own, seen = self.sizes[name], values_taken(name, self.sizes, self.accepted)
            is_bounded = self._allowed(name, 2 * own) != 2 * own  # the user wants no far size
            return is_bounded or runs_far_apart(
                self.signature, self.sizes, name, seen, self.runs_at
            )

        return [name for name in self.sizes if not is_free(name)]

    @property
    def may_be_pinned(self) -> bool:
        return any(each.pins for each in self._assumptions)

    def runs_at(self, sizes: Sizes) -> bool:
        progress(f"running torch{at_sizes(sizes)}")
        return self._maker.is_affordable(sizes) and self.accepts(self.at(sizes))

    def varies_every_size(self, feeds: Sequence[Feed]) -> bool:
        tried = [self.signature.sizes_of(feed) for feed in feeds]
        return all(any(each[name] != size for each in tried) for name, size in self.sizes.items())

    def stirred(self, feed: Feed) -> Feed | None:
        """`feed` with noise in each constant input, and in each grid so as to reach the padding."""
        random = np.random.default_rng(0)
        noisy = dict(feed)
        for name, x in feed.items():
            if is_float(x.dtype) and x.size > 1 and (name in self._grids or (x == x.flat[0]).all()):
                finite = np.nan_to_num(x.astype(float), posinf=0, neginf=0)
                scale = max(1.0, float(np.abs(finite).max()))
                reach = GRID_REACH * scale
                low, high = (-reach, reach) if name in self._grids else (0, scale)
                noisy[name] = random.uniform(low, high, x.shape).astype(x.dtype)
        return noisy if self._is_usable(noisy, feed) else None

    def other_numbers(self) -> Iterator[Feed]:
        """The example with other values for each int argument that is dynamic."""
        for name, traced in self._dynamic.numbers.items():
            own, symbol = int(self.first[name]), str(traced)
            about = [x for x in self._assumptions if symbol in map(str, x.condition.free_symbols)]
            for number in dict.fromkeys([own + 1, own // 2, *_around_constants(about)]):
                if self.accepts(feed := self.first | {name: np.asarray(number)}):
                    self.broken_by_numbers += [x for x in about if not x.holds({symbol: number})]
                    yield feed

    def _with_boxes_in_the_batch(self, feed: Feed) -> Feed:
        """RoIAlign's boxes begin with the index of an image, which may have been cropped away."""
        batch = min((len(x) for x in feed.values() if x.ndim > 2), default=0)
        moved = {
            name: np.concatenate([x[:, :1] % batch, x[:, 1:]], 1)
            for name, x in feed.items()
            if batch and x.ndim == 2 and x.shape[1] in BOX_WIDTHS and (x[:, 0] >= batch).any()
        }
        return feed | moved if moved and not self.accepts(feed) else feed

    def _is_usable(self, changed: Feed, feed: Feed) -> bool:
        return any(changed[name] is not feed[name] for name in feed) and self.accepts(changed)

    def _candidates(self) -> Iterator[Sizes]:
        limit = max(GROWTH * self._elements(self.sizes), SMALL_INPUT)
        seen = [self.sizes]
        for guess in sizes_around(self.signature, self.sizes, self._thresholds):
            sizes = {name: self._allowed(name, size) for name, size in (self.sizes | guess).items()}
            if sizes not in seen and self._elements(sizes) <= limit:
                seen.append(sizes)
                yield sizes

    def _thresholds(self, name: str) -> Iterator[int]:
        """Sizes around the numbers with which the model compares this one."""
        names = self._dynamic.names
        return _around_constants(
            each
            for each in self._assumptions
            if name in (names.get(x.name) for x in each.condition.free_symbols)
        )

    def _allowed(self, name: str, size: int) -> int:
        bounds = self._dynamic.bounds.get(name)
        if not bounds or size in bounds:
            return size
        # Mirrored into the range, so that an example at its limit still gets different sizes.
        return min(max(2 * self.sizes[name] - size, bounds[0], 1), bounds[-1])

    def _elements(self, sizes: Mapping[str, int]) -> int:
        shapes = (self.signature.shape_at(name, dict(sizes)) or () for name in self.first)
        return sum(int(np.prod(shape, dtype=object)) for shape in shapes)


def _around_constants(assumptions: Iterable[Assumption]) -> Iterator[int]:
    numbers = (
        abs(int(x)) for each in assumptions for x in sorted(each.condition.atoms(sympy.Integer))
    )
    for number in islice(dict.fromkeys(numbers), 8):
        yield from (number - 1, number, number + 1)
