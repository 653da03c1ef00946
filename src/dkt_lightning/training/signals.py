"""Ctrl-C, SIGTERM and a scheduler's warning all become `KeyboardInterrupt`, at a moment when that is safe."""

import signal
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

WARNINGS = ("SIGUSR1", "SIGUSR2")  # what SLURM can send ahead of a time limit. Left alone if they have a handler
ECHO_SECONDS = 2.0  # a terminal and a launcher may each pass on the same signal


@dataclass
class _State:
    asked_at: float | None = None
    holds: int = 0


_state = _State()


def requested() -> bool:
    return _state.asked_at is not None


@contextmanager
def listening() -> Iterator[None]:
    """Take over the signals for one job. Only the main thread can."""
    if threading.current_thread() is not threading.main_thread():
        yield
        return
    warnings = [getattr(signal, name) for name in WARNINGS if hasattr(signal, name)]
    numbers = [signal.SIGINT, signal.SIGTERM, *(each for each in warnings if signal.getsignal(each) == signal.SIG_DFL)]
    before = {number: signal.signal(number, _receive) for number in numbers}
    try:
        yield
    finally:
        for number, handler in before.items():
            signal.signal(number, handler or signal.SIG_DFL)
        _state.asked_at, _state.holds = None, 0


@contextmanager
def held() -> Iterator[None]:
    """In this block a signal is only noted, for `requested`. It is raised at the end, or by a later Ctrl-C."""
    _state.holds += 1
    try:
        yield
    finally:
        _state.holds -= 1
    if requested() and not _state.holds:
        raise KeyboardInterrupt


def hold_to_the_end() -> None:
    """The job is already ending, and a signal would only hide why."""
    _state.holds += 1


def _receive(number: int, _: Any) -> None:
    now, first = time.monotonic(), not requested()
    _state.asked_at = _state.asked_at or now
    insists = now - _state.asked_at > ECHO_SECONDS
    if (insists and number == signal.SIGINT) or ((first or insists) and not _state.holds):
        raise KeyboardInterrupt
