"""Hides what the exporter and the converter say about themselves; a report has what matters."""

import logging
import re
import warnings
from collections.abc import Iterator
from contextlib import contextmanager

_LOGGERS = (
    "torch.onnx._internal.exporter",
    "torch.export._trace",
    "torch.fx.experimental.symbolic_shapes",
    "torch._subclasses.fake_tensor",
    "onnxscript.version_converter",
)


@contextmanager
def quiet() -> Iterator[None]:
    levels = {logger: logger.level for logger in map(logging.getLogger, _LOGGERS)}
    try:
        for logger in levels:
            logger.setLevel(logging.CRITICAL)
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", ".*(LeafSpec|The axis name|axes will not be renamed)")
            yield
    finally:
        for logger, level in levels.items():
            logger.setLevel(level)


def without_colours(text: str) -> str:
    """torch puts terminal escapes in some of its errors."""
    return re.sub(r"\x1b\[\d+m", "", text)


def causes_of(error: BaseException) -> list[BaseException]:
    """The error, then the one that it was raised from, and so on down to the first."""
    return [error, *(causes_of(error.__cause__) if error.__cause__ else ())]
