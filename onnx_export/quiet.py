"""Hides what the exporter and the converter say about themselves; a report has what matters."""

import logging
import warnings
from collections.abc import Iterator
from contextlib import contextmanager

_LOGGERS = ("torch.onnx._internal.exporter", "onnxscript.version_converter")


@contextmanager
def quiet() -> Iterator[None]:
    levels = {logger: logger.level for logger in map(logging.getLogger, _LOGGERS)}
    try:
        for logger in levels:
            logger.setLevel(logging.ERROR)
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", ".*(LeafSpec|The axis name|axes will not be renamed)")
            yield
    finally:
        for logger, level in levels.items():
            logger.setLevel(level)
