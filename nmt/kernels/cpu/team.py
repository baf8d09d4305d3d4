"""Let other threads share one thread's matrix products, within a single call of compiled code.

The leader posts each product on a board, and all threads claim its tasks one by one. So it never
waits for a helper that has not begun, as when the cores are busy with other work.
"""

from typing import Any

import numpy as np
from numba import types
from numba.extending import intrinsic
from numpy.typing import NDArray

from nmt.kernels.cpu.vectors import LONG, address

Board = NDArray[np.int64]

# These indices lie in different cache lines. The three counters are not reset between products.
IS_OPEN, POSTED, CLAIMED, DONE, JOB = range(0, 80, 16)


def new_board(is_open: bool) -> Board:
    board = np.zeros(JOB + 16, np.int64)
    board[IS_OPEN] = is_open
    return board


def _counter(context: Any, builder: Any, signature: Any, values: Any) -> Any:
    return address(context, builder, signature.args[0], values[0], values[1], LONG(1))


@intrinsic
def read(_: Any, board: Any, place: Any) -> Any:
    def lower(context: Any, builder: Any, *call: Any) -> Any:
        return builder.load_atomic(_counter(context, builder, *call), "acquire", 8)

    return types.int64(board, types.int64), lower


@intrinsic
def add(_: Any, board: Any, place: Any, amount: Any) -> Any:
    def lower(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        counter = _counter(context, builder, signature, values)
        return builder.atomic_rmw("add", counter, values[2], "acq_rel")

    return types.int64(board, types.int64, types.int64), lower


@intrinsic
def step_from(_: Any, board: Any, place: Any, expected: Any) -> Any:
    """Add one to a counter if it still has the `expected` value, and return whether it had."""

    def lower(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        counter, old = _counter(context, builder, signature, values), values[2]
        outcome = builder.cmpxchg(counter, old, builder.add(old, LONG(1)), "acq_rel", "acquire")
        return builder.extract_value(outcome, 1)

    return types.boolean(board, types.int64, types.int64), lower
