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
    """Release this thread's turn, if it has one, for as long as the block runs."""
    if turn := _HELD.get():
        turn.release()
    try:
        yield
    finally:
        if turn:
            turn.acquire()
