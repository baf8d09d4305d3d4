"""Turn requests to stop into a flag, so that the trainer can save first."""

import contextlib
import signal
import threading
from collections.abc import Iterator
from dataclasses import dataclass

STOP_SIGNALS = [
    getattr(signal, name) for name in ("SIGINT", "SIGTERM", "SIGUSR1") if hasattr(signal, name)
]


@dataclass
class StopRequest:
    signal: int = 0  # The first signal's number, once there is one.


@contextlib.contextmanager
def stop_requests() -> Iterator[StopRequest]:
    """A second Ctrl-C stops at once. A signal that the process was told to ignore stays ignored."""
    request = StopRequest()

    def handle(number: int, _frame: object) -> None:
        if number == request.signal == signal.SIGINT:
            raise KeyboardInterrupt
        request.signal = request.signal or number

    allowed = threading.current_thread() is threading.main_thread()
    handled = [n for n in STOP_SIGNALS if allowed and signal.getsignal(n) != signal.SIG_IGN]
    previous = {number: signal.signal(number, handle) for number in handled}
    try:
        yield request
    finally:
        for number, handler in previous.items():
            signal.signal(number, handler)
