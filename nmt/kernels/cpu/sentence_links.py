"""These kernels search for the links between the sentences of two documents.

Node (i, j) stands for having passed i source sentences and j target sentences. Only a band of
nodes is searched: row r holds the nodes of one i, with `starts[r] <= j < ends[r]`, and the first of
them is cell `offsets[r]`. A link of the shape (a, b) leads from node (i - a, j - b) to node (i, j),
and its score is kept in the cell where it ends. All scores are natural logs.
"""

import math

import numpy as np

from nmt.kernels.jit import EntryPoint, jit, kernel

Band = tuple[np.ndarray, np.ndarray, np.ndarray]  # These are the starts, ends and offsets.

IMPOSSIBLE = -1e30
# A path is either linking sentences, or in a gap, where it passes a stretch of one document.
_LINKING, _SOURCE_GAP, _TARGET_GAP = range(3)


@kernel
def _cell(band: Band, row: int, column: int) -> int:
    """Return the number of a node's cell, or -1 if the node is outside the band."""
    starts, ends, offsets = band
    if 0 <= row < len(starts) and starts[row] <= column < ends[row]:
        return offsets[row] + column - starts[row]
    return -1


@kernel
def _log_add(first: float, second: float) -> float:
    high, low = max(first, second), min(first, second)
    return (
        high if low - high < -15 or high <= IMPOSSIBLE else high + math.log1p(math.exp(low - high))
    )


@jit
def _add_word_evidence(
    scores: np.ndarray,
    cells: np.ndarray,
    band: Band,
    shapes: np.ndarray,
    own: tuple[np.ndarray, np.ndarray],
    other: tuple[np.ndarray, np.ndarray, np.ndarray],
    table: tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray],
    heads: np.ndarray,
    weight: float,
) -> None:
    """Add to each link what its `own` sentences' words say, as `Translations.evidence` defines it.

    Sentence s of `own` lies between the rows s and s + 1. `cells` maps this band's cells to the
    rows of `scores`. `heads` has -1 for each word of the vocabulary, before and after the call.
    """
    starts, ends, _ = band
    own_words, own_offsets = own
    other_words, other_offsets, rarities = other
    translations, table_offsets, probabilities, unexplained = table
    longest = 0
    for shape in range(len(shapes)):
        longest = max(longest, shapes[shape, 1])
    evidence = np.zeros(longest + 1)
    for sentence in range(len(starts) - 1):
        words = own_words[own_offsets[sentence] : own_offsets[sentence + 1]]
        # For each word of the other language, a chain lists the entries that lead to it.
        size = 0
        for word in words:
            size += table_offsets[word + 1] - table_offsets[word]
        chain, rests = np.empty((size, 3), np.int64), np.empty(len(words))
        size = known = 0
        for word in words:
            for entry in range(table_offsets[word], table_offsets[word + 1]):
                chain[size, 0], chain[size, 1] = entry, known
                chain[size, 2], heads[translations[entry]] = heads[translations[entry]], size
                size += 1
            rests[known] = unexplained[word]
            known += table_offsets[word + 1] > table_offsets[word]

        # Row b - 1 holds what each word finds in the b sentences before the current column.
        found = np.zeros((longest, known))
        first = starts[sentence + 1]
        last = min(ends[sentence] + longest, ends[-1])
        for column in range(max(first - longest, starts[0]) + 1, last):
            for run in range(longest - 1, 0, -1):
                for word in range(known):
                    found[run, word] = found[run - 1, word]
            for word in range(known):
                found[0, word] = 0
            for token in range(other_offsets[column - 1], other_offsets[column]):
                place = heads[other_words[token]]
                while place >= 0:
                    amount = probabilities[chain[place, 0]] * rarities[token]
                    for run in range(longest):
                        found[run, chain[place, 1]] += amount
                    place = chain[place, 2]
            if column < first:
                continue
            for run in range(1, min(longest, column - starts[0]) + 1):
                share = 1 / max(1, other_offsets[column] - other_offsets[column - run])
                total, product = 0.0, 1.0
                for word in range(known):
                    product *= rests[word] + found[run - 1, word] * share
                    if product > 1e200:
                        total, product = total + math.log(product), 1.0
                evidence[run] = weight * (total + math.log(product))
            for shape in range(len(shapes)):
                for row in range(sentence + 1, sentence + 1 + shapes[shape, 0]):
                    cell = _cell(band, row, column)
                    if cell >= 0:
                        scores[cells[cell], shape] += evidence[shapes[shape, 1]]
        for place in range(size):
            heads[translations[chain[place, 0]]] = -1


@kernel
def _sum_paths(
    totals: np.ndarray,
    scores: np.ndarray,
    band: Band,
    shapes: np.ndarray,
    gap: tuple[float, float],
    step: int,
) -> None:
    """Sum over the paths to each node (`step` 1), or over those from each node on (`step` -1).

    `totals` [cells, 3] has a sum for each state. It comes with the scores of the nodes where paths
    may begin. A gap scores `gap[0]` once, and `gap[1]` for each sentence.
    """
    starts, ends, offsets = band
    for rows_passed in range(len(starts)):
        row = rows_passed if step > 0 else len(starts) - 1 - rows_passed
        for passed in range(ends[row] - starts[row]):
            column = starts[row] + passed if step > 0 else ends[row] - 1 - passed
            cell = offsets[row] + column - starts[row]
            linking = totals[cell, _LINKING]
            for shape in range(len(shapes)):
                other = _cell(band, row - step * shapes[shape, 0], column - step * shapes[shape, 1])
                if other >= 0:
                    score = scores[cell if step > 0 else other, shape]
                    linking = _log_add(linking, totals[other, _LINKING] + score)
            for state in (_SOURCE_GAP, _TARGET_GAP):
                down = step * (state == _SOURCE_GAP)
                other = _cell(band, row - down, column - step + down)
                if other >= 0:
                    total = _log_add(totals[other, state], totals[other, _LINKING] + gap[0])
                    totals[cell, state] = total + gap[1]
                    linking = _log_add(linking, total + gap[1])
            totals[cell, _LINKING] = linking


@kernel
def _link_probabilities(
    scores: np.ndarray, before: np.ndarray, after: np.ndarray, band: Band, shapes: np.ndarray
) -> None:
    """Replace each link's score by its probability, given the sums of the paths around it."""
    starts, ends, offsets = band
    whole = before[-1, _LINKING]
    for row in range(len(starts)):
        for column in range(starts[row], ends[row]):
            cell = offsets[row] + column - starts[row]
            for shape in range(len(shapes)):
                other = _cell(band, row - shapes[shape, 0], column - shapes[shape, 1])
                score = (
                    before[other, _LINKING] + scores[cell, shape] + after[cell, _LINKING] - whole
                )
                scores[cell, shape] = math.exp(score) if other >= 0 and score > -20 else 0.0


@kernel
def _best_chain(
    chosen: np.ndarray,
    totals: np.ndarray,
    gains: np.ndarray,
    band: Band,
    shapes: np.ndarray,
) -> None:
    """Find the path whose links have the largest sum of `gains`, and mark their shapes in `chosen`.

    Cells off the path get -1. The shapes must include (1, 0) and (0, 1).
    """
    starts, ends, offsets = band
    for row in range(len(starts)):
        for column in range(starts[row], ends[row]):
            cell = offsets[row] + column - starts[row]
            totals[cell] = IMPOSSIBLE if cell else 0.0
            for shape in range(len(shapes)):
                other = _cell(band, row - shapes[shape, 0], column - shapes[shape, 1])
                if other >= 0 and totals[other] + gains[cell, shape] > totals[cell]:
                    totals[cell], chosen[cell] = totals[other] + gains[cell, shape], shape
    row, column = len(starts) - 1, ends[-1] - 1
    on_path = len(chosen) - 1
    for cell in range(len(chosen) - 1, 0, -1):
        if cell == on_path:
            row, column = row - shapes[chosen[cell], 0], column - shapes[chosen[cell], 1]
            on_path = _cell(band, row, column)
        else:
            chosen[cell] = -1
    chosen[0] = -1


add_word_evidence = EntryPoint(_add_word_evidence)
sum_paths = EntryPoint(_sum_paths)
link_probabilities = EntryPoint(_link_probabilities)
best_chain = EntryPoint(_best_chain)
