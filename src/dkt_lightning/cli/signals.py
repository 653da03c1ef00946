"""The signals that ask a job to stop."""

import signal
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

STOPS = (signal.SIGINT, signal.SIGTERM)
WARNINGS = (signal.SIGUSR1, signal.SIGUSR2) if hasattr(signal, "SIGUSR1") else ()  # SLURM's, of a time limit


@contextmanager
def handling(handler: Callable[..., Any] | int, *numbers: int) -> Iterator[None]:
    """Handle these signals within the block. Only the main thread hears signals, so in another this does nothing."""
    main = threading.current_thread() is threading.main_thread()
    previous = {number: signal.signal(number, handler) for number in numbers if main}
    try:
        yield
    finally:
        for number, earlier in previous.items():
            signal.signal(number, earlier)


@contextmanager
def deferred(*numbers: int) -> Iterator[list[int]]:
    """List these signals as they come, and give them to their usual handlers once the block has ended."""
    heard: list[int] = []
    with handling(lambda number, _: heard.append(number), *numbers):
        yield heard
    for number in dict.fromkeys(heard):
        signal.raise_signal(number)
