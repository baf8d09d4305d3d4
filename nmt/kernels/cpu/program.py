"""Run a list of kernel calls without Python. `nmt/search/cpu_model.py` writes such lists.

The activations are one matrix, `work`, with a row for each token. An instruction names its operands
by their first columns there. It is a row of numbers: its code, the column `x`, and these operands.

    EMBED      the five fields of a `Matrix`; whether position 0 is replaced, and by which token
    SCALE      the width; the places in `values` of the factor and of a table of positions, or -1
    NORM       the result's column; the width; whether it centres; the place of its weights
    LINEAR     the five fields of a `Matrix`; the result's column; STORE, RELU or ADD
    ACTIVATE   the width; the kind of activation; the gate's column, or -1
    ROTATE     the number of heads; half their width; the place of the angles
    REMEMBER   the cache; its column; the width there; whether keys and values are paired
    ATTEND     the cache; its column; the result's column; the six fields of `Heads`
    LOOK_UP    the place of a table with a value for each token
    NEXT_WORD  the caches' column; the width
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from nmt.kernels.cpu import team
from nmt.kernels.cpu.cache_attention import Heads, add_next_word, attend, remember
from nmt.kernels.cpu.packed_linear import Floats, Matrix, multiply, read_row, take_a_task
from nmt.kernels.cpu.rowwise import activate, norm, rotate, scale_and_shift
from nmt.kernels.cpu.tiles import PANEL
from nmt.kernels.jit import EntryPoint, kernel

Longs = NDArray[np.integer]  # These integers have 64 bits.
Entries = NDArray[np.int32]

EMBED, SCALE, NORM, LINEAR, ACTIVATE, ROTATE, REMEMBER, ATTEND, LOOK_UP, NEXT_WORD = range(10)
OPERANDS = 10  # No instruction has more.
TARGET, SOURCE = range(2)  # These name the two caches.
APART = -1  # As a product's result column, this puts the result behind all rows of activations.


class Program(NamedTuple):
    instructions: Longs  # [count, 1 + OPERANDS]
    weights: Floats  # This array holds the packed matrices.
    values: Floats  # This array holds all other weights and constants.
    stride: int  # `work` has this many columns.
    spare: int  # From this column on there is room to quantise a product's input.
    pieces: int  # Every token id is less than this number.
    positions: int  # Every position is less than this number.


class Memory(NamedTuple):
    """These arrays are the only memory that a program changes."""

    work: Floats
    scores: Floats  # Attention uses this array as scratch space.
    target: Floats  # Each KV cache has a row for each entry.
    source: Floats
    board: team.Board
    is_cancelled: Longs  # Another thread may set its one value, which ends the program.


class Rows(NamedTuple):
    """These arrays hold a step's inputs, by row. The encoder uses only the source's cache."""

    tokens: Longs
    positions: Longs
    target_entries: Entries
    source_lengths: Longs
    source_entries: Entries


@kernel
def _check(program: Program, memory: Memory, rows: Rows, row: int) -> None:
    """Check a row's token, position and cache entries, since the kernels check no bounds."""
    position, length = rows.positions[row], rows.source_lengths[row]
    is_sound = 0 <= rows.tokens[row] < program.pieces and 0 <= position < program.positions
    is_sound &= (
        position < rows.target_entries.shape[1] and 0 <= length <= rows.source_entries.shape[1]
    )
    if is_sound:
        for column in range(position + 1):
            is_sound &= 0 <= rows.target_entries[row, column] < len(memory.target)
        for column in range(length):
            is_sound &= 0 <= rows.source_entries[row, column] < len(memory.source)
    if not is_sound:
        raise IndexError("A token, a position or a cache entry is out of range.")


@kernel
def stop_if_cancelled(memory: Memory) -> None:
    if team.read(memory.is_cancelled, 0):
        raise InterruptedError


@kernel
def run(program: Program, memory: Memory, rows: Rows) -> None:
    instructions, weights, values, stride, spare, _, _ = program
    work, scores, count = memory.work, memory.scores, len(rows.tokens)
    if count * stride > len(work):
        raise IndexError("The rows do not fit into the working memory.")
    for row in range(count):
        _check(program, memory, rows, row)

    for number in range(len(instructions)):
        stop_if_cancelled(memory)
        code, x, a, b, c, d, e, f, g, h, k = instructions[number]
        if code == LINEAR:
            matrix, out, mode, out_stride = Matrix(a, b, c, d, e), f, g, stride
            if out == APART:
                out, out_stride = count * stride, matrix.panels * PANEL
                if out + count * out_stride > len(work):
                    raise IndexError("The results do not fit into the working memory.")
            multiply(
                weights, matrix, work, stride, count, x, spare, out, out_stride, mode, memory.board
            )
            continue
        cache = memory.source if a == SOURCE else memory.target
        entries = rows.source_entries if a == SOURCE else rows.target_entries
        for row in range(count):
            first, position = row * stride, rows.positions[row]
            if code == NORM:
                norm(work, first + x, first + a, b, c, values, d)
            elif code == ATTEND:
                seen = entries[row, : rows.source_lengths[row] if a == SOURCE else position + 1]
                heads = Heads(d, e, f, g, h, k)
                attend(work, first + x, first + c, cache, b, seen, position, heads, values, scores)
            elif code == REMEMBER:
                remember(work, first + x, cache, b, c, d, entries[row, position])
            elif code == ACTIVATE:
                activate(work, first + x, a, b, first + c if c >= 0 else c)
            elif code == ROTATE:
                rotate(work, first + x, a, b, values, c + position * 2 * b)
            elif code == SCALE:
                scale_and_shift(
                    work, first + x, a, values[b], values, c + position * a if c >= 0 else c
                )
            elif code == LOOK_UP:
                work[first + x] = values[a + rows.tokens[row]]
            elif code == NEXT_WORD:
                written = rows.target_entries[row, : position + 1]
                pieces = rows.source_entries[row, : rows.source_lengths[row]]
                add_next_word(work, first + x, b, a, memory.target, written, memory.source, pieces)
            else:  # With `f`, the first position gets the token `g`, or zeros if that is negative.
                token = g if f and not position else rows.tokens[row]
                read_row(weights, Matrix(a, b, c, d, e), max(token, 0), work, first + x)
                if token < 0:
                    for i in range(b):
                        work[first + x + i] = 0


@EntryPoint
@kernel
def help_with_products(weights: Floats, work: Floats, board: team.Board) -> None:
    while team.read(board, team.IS_OPEN):
        take_a_task(weights, work, board)


run_program = EntryPoint(run)
