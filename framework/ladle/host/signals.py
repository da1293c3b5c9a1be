"""The signals that stop a run."""

import signal
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager

from ladle.errors import Interrupted

# These would end the process unsaved. `nohup` or the caller's own handler takes precedence.
OPTIONAL_SIGNALS = [
    number
    for number in signal.Signals
    if number.name in ("SIGHUP", "SIGUSR1", "SIGUSR2", "SIGXCPU")
]

# `timeout` and job schedulers signal both a process and its group, which is one request.
REPEAT_SECONDS = 0.5


@contextmanager
def held_signals(max_deferred_signals: int = 1) -> Iterator[list[int]]:
    """Collect signals in a list instead of acting on them.

    Beyond `max_deferred_signals`, SIGINT and SIGTERM raise `Interrupted`.
    """
    received: list[int] = []
    last_time = -float("inf")

    def defer_signal(number: int, _: object) -> None:
        nonlocal last_time
        if len(received) < max_deferred_signals:
            received.append(number)
            last_time = time.monotonic()
        elif number not in OPTIONAL_SIGNALS and time.monotonic() - last_time > REPEAT_SECONDS:
            raise Interrupted(number)

    numbers = [signal.SIGINT, signal.SIGTERM]
    if max_deferred_signals:
        numbers += [n for n in OPTIONAL_SIGNALS if signal.getsignal(n) == signal.SIG_DFL]
    in_main = threading.current_thread() is threading.main_thread()
    handlers = {number: signal.signal(number, defer_signal) for number in numbers if in_main}
    try:
        yield received
    finally:
        for number, handler in handlers.items():
            signal.signal(number, handler)
