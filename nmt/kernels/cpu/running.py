"""Call the kernels from Python, with the cores that the calling thread may use."""

import contextlib
import os
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import torch
from torch import Tensor

from nmt.kernels.cpu import team
from nmt.kernels.cpu.packed_linear import Floats, Matrix, aligned_floats, padded, room_to_quantise
from nmt.kernels.cpu.program import (
    APART,
    LINEAR,
    OPERANDS,
    Longs,
    Memory,
    Program,
    Rows,
    help_with_products,
    run_program,
)
from nmt.kernels.cpu.tiles import STORE

_HELPERS = ThreadPoolExecutor(os.cpu_count(), "nmt-kernels")  # Its threads start when needed.
_MOST_THREADS = 8  # One product has too few panels to share among more threads.
_WORTH_A_HELPER = 1 << 24  # Fewer multiplications would finish before another thread wakes.


def as_instructions(calls: Sequence[Sequence[int]]) -> Longs:
    return np.array([[*call, *[0] * (1 + OPERANDS - len(call))] for call in calls], np.int64)


@contextlib.contextmanager
def with_helpers(weights: Floats, memory: Memory, multiplications: int) -> Iterator[Memory]:
    """Keep helper threads spinning in this context, to share each product posted on the board."""
    is_worth_it = multiplications >= _WORTH_A_HELPER
    helpers = min(torch.get_num_threads(), _MOST_THREADS) - 1 if is_worth_it else 0
    board = team.new_board(is_open=helpers > 0)
    try:
        # No helper can start once the main thread has ended, and none is needed.
        with contextlib.suppress(RuntimeError):
            for _ in range(helpers):
                _HELPERS.submit(help_with_products, weights, memory.work, board)
        yield memory._replace(board=board)
    finally:
        board[team.IS_OPEN] = 0


def linear(weights: Floats, matrix: Matrix, outputs: int, x: Tensor) -> Tensor:
    """Multiply `x` [rows, inputs] by one packed matrix, and return [rows, outputs]."""
    count, spare = len(x), padded(matrix.inputs)
    stride = spare + room_to_quantise(matrix.inputs)
    work = aligned_floats(count * (stride + padded(outputs)))
    inputs, results = torch.from_numpy(work).split([count * stride, count * padded(outputs)])
    inputs.view(count, stride)[:, : matrix.inputs] = x.detach()
    instructions = as_instructions([(LINEAR, 0, *matrix, APART, STORE)])
    program = Program(instructions, weights, work[:0], stride, spare, pieces=1, positions=1)
    zeros, entries = np.zeros(count, np.int64), np.zeros((count, 1), np.int32)
    no_cache = np.zeros((1, 0), np.float32)
    memory = Memory(
        work, work[:0], no_cache, no_cache, team.new_board(False), np.zeros(1, np.int64)
    )
    with with_helpers(weights, memory, count * outputs * matrix.inputs) as memory:
        run_program(program, memory, Rows(zeros, zeros, entries, zeros, entries))
    return results.view(count, padded(outputs))[:, :outputs].contiguous()
