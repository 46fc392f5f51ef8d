"""One line on a terminal that names the current activity during long work."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

from tqdm import tqdm

from onnx_export.report.text import plain

_QUIET_SECONDS = 2.0
_TICK = 0.25  # seconds

_line: ContextVar[Any] = ContextVar("line", default=None)


def progress(activity: str) -> None:
    """Name the current activity. Outside `showing_progress`, this does nothing."""
    if (line := _line.get()) is not None:
        line.set_description_str(plain(activity), refresh=False)


@contextmanager
def showing_progress() -> Iterator[None]:
    """Shows the line if the block is slow and stderr is a terminal. Nested blocks share it."""
    if _line.get() is not None:
        yield
        return
    finished = threading.Event()
    with tqdm(
        bar_format="{elapsed} {desc}", leave=False, disable=None, delay=_QUIET_SECONDS
    ) as line:

        def keep_time() -> None:
            while not finished.wait(_TICK):
                line.update()

        clock = threading.Thread(target=keep_time, daemon=True)
        clock.start()
        token = _line.set(line)
        try:
            yield
        finally:
            _line.reset(token)
            finished.set()
            clock.join()
