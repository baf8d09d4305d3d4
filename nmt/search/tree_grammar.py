"""Decide which symbols may come next, so that the output is a well-formed tree over the words.

No allowed symbol leads to a dead end: there is always room left to write the remaining words and
to close the open brackets.
"""

import numpy as np
from numpy.typing import NDArray

from nmt.data.token_files import Ints


def allowed_symbols(
    brackets: Ints, paths: Ints, steps: Ints, words: Ints, limits: Ints, eos: int
) -> NDArray[np.bool_]:
    """Return which symbols may follow the first `steps` [rows] of `paths` [rows, columns].

    The result is [rows, vocabulary]. `brackets` [vocabulary] has k for the symbol that opens label
    k, -k for the one that closes it, and 0 for a word. A row is to have `words` [rows] words, in at
    most `limits` [rows] symbols.
    """
    rows, columns = np.arange(len(paths)), np.arange(paths.shape[1])
    is_written = columns < steps[:, None]
    symbols = brackets[paths] * is_written  # [rows, columns]
    depths = np.sign(symbols).cumsum(1)
    depth, words_left = depths[:, -1], words - (is_written & (symbols == 0)).sum(1)

    # The innermost open bracket is the last one that opened to the present depth.
    innermost = np.where((symbols > 0) & (depths == depth[:, None]), columns, 0).max(1)
    may_close = (depth > 0) & (innermost < steps - 1)  # No bracket may be empty.
    may_open = (words_left > 0) & (limits - steps >= words_left + depth + 2)

    allowed = (brackets > 0) & may_open[:, None]
    allowed |= (brackets == 0) & (words_left > 0)[:, None]
    allowed |= (brackets == -symbols[rows, innermost, None]) & may_close[:, None]
    allowed[:, eos] = (words_left == 0) & (depth == 0)
    return allowed
