"""These Numba functions do the work between two steps of the decoder, for every device.

Python calls these functions one by one, through `beams.py`. On a CPU, `cpu_loop.py` also calls
them from compiled code, so that many steps pass without Python.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from nmt.kernels.cpu.packed_linear import Floats
from nmt.kernels.cpu.program import Entries, Longs, Rows
from nmt.kernels.cpu.top_k import insert
from nmt.kernels.jit import jit, kernel

Doubles = NDArray[np.float64]
STOPS = ("bound", "first", "estimate", "never")
_FIRST, _ESTIMATE, _NEVER = range(1, 4)


class BeamArrays(NamedTuple):
    """These are the fields of `Beams` that compiled code needs."""

    step: Longs
    limit: Longs
    prefix: Longs
    prefix_length: Longs
    best_scores: Doubles
    source_length: Longs
    source_entries: Entries
    paths: Entries
    history: Floats
    entries: Entries
    vocabulary: Longs
    vocabulary_size: Longs


class Moves(NamedTuple):
    """These arrays [sentences, width] hold a step's moves. A sum of -inf marks an unused slot."""

    sums: Floats  # This is the log-probability of each beam that goes on.
    parents: Longs  # Each new beam extends this old beam.
    tokens: Longs  # Each new beam adds this token.
    endings: Floats  # An old beam that ends at this step has its log-probability here.


class Live(NamedTuple):
    """These arrays list the beams that take a step. Each is one row of the step's tensors."""

    sentence: Longs  # [rows] indexes the sentences of `Beams`.
    slot: Longs  # [rows] indexes the beams of that sentence.
    step: Longs  # [rows]


class Restrictions(NamedTuple):
    """These are the settings of the logits processors."""

    eos: int
    first_step: int  # The text starts at this step. A language token may come before it.
    forced_end_is_free: bool
    renormalise: bool
    ngram: int  # No n-gram of this length may repeat. 0 allows any repeat.
    first_end: int  # No output ends before this step, unless it reaches its limit.


class Stopping(NamedTuple):
    """These settings score a hypothesis, and say when a sentence is complete."""

    lenpen: float
    is_gnmt: bool
    nbest: int
    stop: int  # This is an index into `STOPS`.


class Endings(NamedTuple):
    """These arrays hold finished hypotheses in their first `filled[0]` rows."""

    filled: Longs
    origins: Longs  # [room, 3] has the sentence, the slot, and the number of tokens.
    scores: Doubles
    paths: Entries  # [room, columns]
    gains: Doubles  # [room, columns] has the log-probability of each token, and of the end.


@jit
def live_beams(beams: BeamArrays) -> Live:
    sentences, width, _ = beams.history.shape
    found, count = np.empty((3, sentences * width), np.int64), 0
    for index in range(sentences):
        for slot in range(width):
            if beams.history[index, slot, -1] > -np.inf:
                found[0, count], found[1, count], found[2, count] = index, slot, beams.step[index]
                count += 1
    return Live(found[0, :count], found[1, :count], found[2, :count])


@kernel
def _id_of(beams: BeamArrays, sentence: int, token: int) -> int:
    """With a shortlist, a path holds columns of the sentence's own vocabulary, and not ids."""
    return beams.vocabulary[sentence, token] if beams.vocabulary_size[sentence] else token


@jit
def step_inputs(beams: BeamArrays, live: Live, new_entries: Longs) -> Rows:
    """Record `new_entries` in the live beams, and return the inputs of the decoder's step."""
    count, columns, source_columns = (
        len(live.step),
        beams.entries.shape[2],
        beams.source_entries.shape[1],
    )
    tokens, lengths = np.empty((2, count), np.int64)
    entries, source = (
        np.empty((count, columns), np.int32),
        np.empty((count, source_columns), np.int32),
    )
    for row in range(count):
        index, slot, step = live.sentence[row], live.slot[row], live.step[row]
        for column in range(columns):
            if step == 0 or column == step or column == columns - 1:
                beams.entries[index, slot, column] = new_entries[row]
            entries[row, column] = beams.entries[index, slot, column]
        for column in range(source_columns):
            source[row, column] = beams.source_entries[index, column]
        tokens[row] = _id_of(beams, index, beams.paths[index, slot, -1])
        lengths[row] = beams.source_length[index]
    return Rows(tokens, live.step, entries, lengths, source)


@jit
def rules_for(beams: BeamArrays, live: Live, restrictions: Restrictions) -> Entries:
    """State for each row which tokens may come next, as the top-k kernels read it.

    A row holds a forced token or -1, whether that token is free (has the log-probability 0),
    whether the end is forbidden, and any further forbidden tokens or -1.
    """
    eos, first_step, forced_end_is_free, _, n, first_end = restrictions
    count, most = len(live.step), 0
    repeats = np.empty((count, beams.paths.shape[2] if n else 0), np.int32)
    found = np.empty(count, np.int64)
    for row in range(count):
        path, step, found[row] = beams.paths[live.sentence[row], live.slot[row]], live.step[row], 0
        for start in range(1, step - n + 2 if n else 0):  # The path's tokens start at 1.
            same = 0
            while same < n - 1 and path[start + same] == path[step - n + 2 + same]:
                same += 1
            if same == n - 1:
                repeats[row, found[row]] = path[start + same]
                found[row] += 1
        most = max(most, found[row])

    rules = np.empty((count, 3 + most), np.int32)
    for row in range(count):
        index, step, forced = live.sentence[row], live.step[row], -1
        if step == beams.limit[index]:
            forced = eos
        elif step < beams.prefix_length[index]:
            forced = beams.prefix[index, step]
        # A language token is free, since the model cannot know which language was wanted.
        is_free = step < first_step or (forced_end_is_free and forced == eos)
        rules[row, 0], rules[row, 1], rules[row, 2] = forced, is_free, step < first_end
        for i in range(most):
            rules[row, 3 + i] = repeats[row, i] if i < found[row] else -1
    return rules


@jit
def best_moves(beams: BeamArrays, live: Live, gains: Floats, tokens: Longs, eos: int) -> Moves:
    """Choose among the live beams' proposals. A beam may end if that is among the best moves."""
    sentences, width, _ = beams.history.shape
    sums, endings, best = np.empty((3, sentences, width), np.float32)
    parents, chosen, labels = np.empty((3, sentences, width), np.int64)
    proposals, row = gains.shape[1], 0
    for index in range(sentences):
        for slot in range(width):
            sums[index, slot] = endings[index, slot] = best[index, slot] = -np.inf
            parents[index, slot] = chosen[index, slot] = 0
        while row < len(live.step) and live.sentence[row] == index:
            for move in range(row * proposals, (row + 1) * proposals):
                total = beams.history[index, live.slot[row], -1] + gains[row, move % proposals]
                if total > best[index, -1]:
                    insert(best[index], labels[index], total, move)
                if total > sums[index, -1] and tokens[row, move % proposals] != eos:
                    insert(sums[index], chosen[index], total, move)
            row += 1
        for slot in range(width):
            if best[index, slot] > -np.inf:
                own, which = divmod(labels[index, slot], proposals)
                if tokens[own, which] == eos:
                    endings[index, live.slot[own]] = best[index, slot]
            if sums[index, slot] > -np.inf:
                own, which = divmod(chosen[index, slot], proposals)
                parents[index, slot], chosen[index, slot] = live.slot[own], tokens[own, which]
    return Moves(sums, parents, chosen, endings)


@jit
def make_moves(beams: BeamArrays, moves: Moves, stopping: Stopping, endings: Endings) -> None:
    """Record the beams that end, and extend the others. A complete sentence keeps no live beam."""
    sentences, width, columns = beams.history.shape
    old_paths, old_entries = np.empty((2, width, columns), np.int32)
    old_history = np.empty((width, columns), np.float32)
    for index in range(sentences):
        paths, entries, history = beams.paths[index], beams.entries[index], beams.history[index]
        is_live, step = False, beams.step[index] + 1
        for slot in range(width):
            is_live |= history[slot, -1] > -np.inf
            if moves.endings[index, slot] > -np.inf:
                _record(beams, index, slot, moves.endings[index, slot], stopping, endings)
        if not is_live:
            continue
        if step >= columns:
            raise IndexError("The beams have no room for another token.")
        for slot in range(width):
            for column in range(columns):
                old_paths[slot, column] = paths[slot, column]
                old_entries[slot, column] = entries[slot, column]
                old_history[slot, column] = history[slot, column]
        best_live = -np.inf
        for slot in range(width):
            parent, total = moves.parents[index, slot], moves.sums[index, slot]
            for column in range(columns):
                paths[slot, column] = old_paths[parent, column]
                entries[slot, column] = old_entries[parent, column]
                history[slot, column] = old_history[parent, column]
            paths[slot, step] = paths[slot, -1] = moves.tokens[index, slot]
            history[slot, step] = history[slot, -1] = total
            best_live = total if total > best_live else best_live
        beams.step[index] = step
        if _is_complete(beams.best_scores[index], best_live, step, beams.limit[index], stopping):
            for slot in range(width):
                history[slot, -1] = -np.inf


@jit
def _record(
    beams: BeamArrays, index: int, slot: int, total: float, stopping: Stopping, endings: Endings
) -> None:
    row, step = endings.filled[0], beams.step[index]
    if row >= len(endings.scores):
        raise IndexError("There is no room for another hypothesis.")
    history = beams.history[index, slot if step else 0]  # All samples start from the first beam.
    for i in range(step):
        endings.paths[row, i] = _id_of(beams, index, beams.paths[index, slot, i + 1])
        endings.gains[row, i] = np.float64(history[i + 1]) - history[i]
    endings.gains[row, step] = np.float64(total) - history[-1]
    endings.origins[row, 0], endings.origins[row, 1], endings.origins[row, 2] = index, slot, step
    endings.scores[row] = score = total / length_penalty(step + 1, stopping)
    endings.filled[0] += 1
    best = beams.best_scores[index]
    for place in range(len(best)):
        if score > best[place]:
            best[place], score = score, best[place]


@jit
def length_penalty(length: int, stopping: Stopping) -> float:
    """Return the divisor of a score. `length` counts the end-of-sentence token."""
    return float((5 + length) / 6 if stopping.is_gnmt else length) ** stopping.lenpen


@jit
def _is_complete(
    best: Doubles, best_live: float, step: int, limit: int, stopping: Stopping
) -> bool:
    """Decide whether a sentence's search can stop. `best` has its highest finished scores."""
    to_beat = best[min(stopping.nbest, len(best)) - 1]
    if stopping.stop == _NEVER or to_beat == -np.inf:
        return False
    # A log-probability can only fall, so a live beam's score is at most its present sum over
    # the largest penalty that it could still get.
    largest = max(length_penalty(limit + 1, stopping), length_penalty(step + 1, stopping))
    if to_beat >= best_live / largest:
        return True
    if stopping.stop == _FIRST or len(best) == 1:
        return best[-1] > -np.inf
    # The estimate takes a live beam's score as it stands.
    return stopping.stop == _ESTIMATE and best[-1] >= best_live / length_penalty(step, stopping)
