"""Lets a write that Python composes run to its end."""

import contextlib
import signal
import threading
from collections.abc import Iterator
from typing import Any

_SIGNALS = sorted(map(int, signal.valid_signals()))


@contextlib.contextmanager
def uninterrupted() -> Iterator[None]:
    """Ctrl-C, and every other signal with a Python handler, is handled after the block."""
    if threading.current_thread() is not threading.main_thread():  # which alone runs handlers
        yield
        return
    handlers: dict[int, Any] = {number: found for number in _SIGNALS if callable(found := signal.getsignal(number))}
    arrived: list[tuple[int, Any]] = []
    with contextlib.ExitStack() as afterwards:
        afterwards.callback(lambda: [handlers[number](number, frame) for number, frame in arrived])
        for number, handler in handlers.items():
            afterwards.callback(signal.signal, number, handler)
            signal.signal(number, lambda number, frame: arrived.append((number, frame)))
        yield
