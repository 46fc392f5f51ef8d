"""Ctrl-C and SIGTERM, as exceptions that arrive only where they can unwind."""

import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

_USUAL: dict[int, Any] = {signal.SIGINT: signal.default_int_handler, signal.SIGTERM: signal.SIG_DFL}


class Terminated(BaseException):
    """SIGTERM arrived."""


@contextmanager
def unwinding_on_signals() -> Iterator[None]:
    """Raises `KeyboardInterrupt` or `Terminated`, which lets the block remove a partial output.

    It raises again at the end if the block has swallowed that, as torch's lazy imports can.
    """
    arrived: list[int] = []

    def unwind(number: int, _: object = None) -> None:
        arrived.append(number)
        raise KeyboardInterrupt if number == signal.SIGINT else Terminated

    usual = _USUAL if _in_main_thread() else {}
    taken = [number for number, handler in usual.items() if signal.getsignal(number) == handler]
    for number in taken:
        signal.signal(number, unwind)
    try:
        yield
    finally:
        for number in taken:
            signal.signal(number, usual[number])
        if arrived:
            unwind(arrived[-1])


@contextmanager
def holding_signals() -> Iterator[None]:
    """Delivers them after the block, which is for imports.

    An extension module that is interrupted as it loads may abort, or raise an error of its own.
    """
    held: list[int] = []
    numbers = (signal.SIGINT, signal.SIGTERM) if _in_main_thread() else ()
    handlers = {each: own for each in numbers if callable(own := signal.getsignal(each))}
    for number in handlers:
        signal.signal(number, lambda number, _: held.append(number))
    try:
        yield
    finally:
        for number, handler in handlers.items():
            signal.signal(number, handler)
        for arrived in held:
            signal.raise_signal(arrived)


def _in_main_thread() -> bool:
    return threading.current_thread() is threading.main_thread()
