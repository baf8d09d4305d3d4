"""Turn Ctrl-C and a cluster's signals into a request to stop, so that work can be saved first."""

import contextlib
import signal
import threading
from collections.abc import Iterator
from dataclasses import dataclass

STOP_SIGNALS = [
    getattr(signal, name)
    for name in ("SIGINT", "SIGTERM", "SIGUSR1", "SIGHUP")
    if hasattr(signal, name)
]


@dataclass
class StopRequest:
    """This signal handler only records the signal, so that the trainer can save before it stops."""

    second_interrupt_aborts: bool
    signal: int = 0  # This is the first signal's number, or 0 until one arrives.

    def __call__(self, number: int, _frame: object) -> None:
        if self.second_interrupt_aborts and number == self.signal == signal.SIGINT:
            raise KeyboardInterrupt
        self.signal = self.signal or number


@contextlib.contextmanager
def stop_requests(in_worker: bool = False) -> Iterator[StopRequest]:
    """Yield a request that records stop signals. A signal that was being ignored stays ignored.

    Nested uses share the outermost request. A worker gets one Ctrl-C twice, from the terminal and
    from its parent. The second may come at any time until it exits, so a worker keeps the handler.
    """
    previous = {number: signal.getsignal(number) for number in STOP_SIGNALS}
    outer = (handler for handler in previous.values() if isinstance(handler, StopRequest))
    request = next(outer, StopRequest(second_interrupt_aborts=not in_worker))
    allowed = threading.current_thread() is threading.main_thread()
    handled = [n for n in STOP_SIGNALS if allowed and previous[n] != signal.SIG_IGN]
    for number in handled:
        signal.signal(number, request)
    try:
        yield request
    finally:
        if not in_worker:
            for number in handled:
                signal.signal(number, previous[number])
