"""Let the threads of short requests take turns at their work in Python.

Regular expressions and NumPy give up the interpreter's lock at every call. If dozens of threads
wait for that lock, changing between them takes longer than all their work.
"""

import contextlib
import threading
from collections.abc import Iterator
from contextvars import ContextVar

_HELD = ContextVar["threading.Lock | None"]("turn", default=None)


@contextlib.contextmanager
def in_turn(turn: threading.Lock) -> Iterator[None]:
    with turn:
        token = _HELD.set(turn)
        try:
            yield
        finally:
            _HELD.reset(token)


@contextlib.contextmanager
def out_of_turn() -> Iterator[None]:
    """If this thread has the turn, others get it meanwhile."""
    if turn := _HELD.get():
        turn.release()
    try:
        yield
    finally:
        if turn:
            turn.acquire()
