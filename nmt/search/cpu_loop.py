"""Take whole steps of beam search on the CPU's kernels, in one call of compiled code."""

from typing import NamedTuple, Self

import numpy as np
import torch

from nmt.data.token_files import Ints
from nmt.kernels.cpu.packed_linear import Floats, Matrix, PackedMatrices, multiply, multiply_row
from nmt.kernels.cpu.program import Entries, Longs, Memory, Program, run, stop_if_cancelled
from nmt.kernels.cpu.team import Board
from nmt.kernels.cpu.tiles import STORE
from nmt.kernels.cpu.top_k import top_k_log_probs
from nmt.kernels.jit import EntryPoint, jit, kernel
from nmt.model.packing import PackedLinear
from nmt.search.bookkeeping import (
    BeamArrays,
    Endings,
    Live,
    Restrictions,
    Stopping,
    best_moves,
    live_beams,
    make_moves,
    rules_for,
    step_inputs,
)


class Output(NamedTuple):
    """This tuple holds the output layer. With a shortlist, `matrix` has only the shared pieces."""

    weights: Floats
    matrix: Matrix
    size: int
    by_piece: Floats  # A shortlist's other pieces are taken from these rows.

    @classmethod
    def whole(cls, layer: PackedLinear) -> Self:
        nothing = np.zeros((0, 0), np.float32)
        return cls(layer.matrices.values, layer.matrix, layer.out_features, nothing)

    @classmethod
    def shortlisted(cls, layer: PackedLinear, shared: Ints) -> Self:
        matrices = PackedMatrices([(len(shared), layer.in_features)], layer.matrices.is_int8)
        biases = None if layer.bias is None else layer.bias[shared]
        factors = layer.matrices.factors(layer.matrix) if matrices.is_int8 else None
        matrix = matrices.add(layer.rows(torch.from_numpy(shared)), biases, factors)
        by_piece = layer.matrices.row_by_row(layer.matrix)[: layer.out_features]
        return cls(matrices.values, matrix, len(shared), by_piece)


class LogitsPlace(NamedTuple):
    states: int  # The step leaves its result in these columns of the activations.
    start: int  # The logits start at this index of the working memory.
    rows: int  # The memory has room for this many rows of logits.
    width: int  # Each row has room for this many logits.


class Job(NamedTuple):
    program: Program
    output: Output
    place: LogitsPlace
    banned: Longs
    restrictions: Restrictions
    stopping: Stopping
    proposals: int  # Each beam proposes this many tokens.
    steps: int
    # Helper threads know only the model's own matrices, so a shortlist uses this board without
    # them.
    closed_board: Board


@EntryPoint
@jit
def take_steps(job: Job, memory: Memory, beams: BeamArrays, free: Longs, endings: Endings) -> int:
    """Take up to `job.steps` steps, and return how many of the `free` cache entries they used."""
    used = 0
    for _ in range(job.steps):
        live = live_beams(beams)
        count = len(live.step)
        if not count:
            break
        if used + count > len(free):
            raise IndexError("The cache has too few free entries.")
        run(job.program, memory, step_inputs(beams, live, free[used : used + count]))
        used += count
        gains = np.empty((count, job.proposals), np.float32)
        tokens = np.empty((count, job.proposals), np.int64)
        _propose(job, memory, beams, live, rules_for(beams, live, job.restrictions), gains, tokens)
        moves = best_moves(beams, live, gains, tokens, job.restrictions.eos)
        make_moves(beams, moves, job.stopping, endings)
    return used


@kernel
def _propose(
    job: Job,
    memory: Memory,
    beams: BeamArrays,
    live: Live,
    rules: Entries,
    gains: Floats,
    tokens: Longs,
) -> None:
    """Run the output layer on a few rows at a time, and find each one's best tokens."""
    weights, matrix, shared, by_piece = job.output
    states, start, at_once, width = job.place
    work, stride, spare = memory.work, job.program.stride, job.program.spare
    board = job.closed_board if len(by_piece) else memory.board
    for first in range(0, len(gains), at_once):
        stop_if_cancelled(memory)
        rows, x = min(at_once, len(gains) - first), first * stride + states
        multiply(weights, matrix, work, stride, rows, x, spare, start, width, int(STORE), board)
        for row in range(first, first + rows):
            index, logits = live.sentence[row], work[start + (row - first) * width :]
            size, state = max(shared, beams.vocabulary_size[index]), row * stride + states
            for column in range(shared, size):
                piece = beams.vocabulary[index, column]
                logits[column] = multiply_row(by_piece, weights, matrix, piece, work, state)
            if rules[row, 0] >= size:
                raise IndexError("A forced token is out of range.")
            eos, renormalise = job.restrictions.eos, job.restrictions.renormalise
            best = gains[row], tokens[row]
            top_k_log_probs(logits, size, job.banned, rules[row], eos, renormalise, *best)
