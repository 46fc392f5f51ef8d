"""Groups the values inside a model, since all of them at once may not fit in memory."""

import math
from collections.abc import Iterable, Sequence

from onnx_export.checker.evidence.observation import Sighting
from onnx_export.checker.inputs.signature import Sizes
from onnx_export.report.value_info import leaf

MOST_ELEMENTS = 2**26


def in_batches(keys: Iterable[str], sightings: Sequence[Sighting], sizes: Sizes) -> list[list[str]]:
    """Consecutive groups of `keys`, by the shapes that were seen at these sizes."""
    infos = next((each.infos for each in sightings if each.sizes == sizes), {})
    batches: list[list[str]] = []
    room = 0
    for key in dict.fromkeys(keys):
        shapes = (leaf(info).shape or () for info in infos.get(key, ()))
        elements = sum(math.prod(x for x in shape if isinstance(x, int)) for shape in shapes)
        if not batches or elements > room:
            batches.append([])
            room = MOST_ELEMENTS
        batches[-1].append(key)
        room -= elements
    return batches
