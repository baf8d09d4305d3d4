"""Apply BPE-dropout (Provilkov et al., 2020) to all the words of many sentences at once.

Each round skips each possible merge by chance, and makes the best one that is left in each word. A
word with none left is done.
"""

import re

import numpy as np
from numpy.typing import NDArray

from nmt.text.pieces import SPACE_MARK
from nmt.tokenizers.base import Encoded, Tokenizer
from nmt.tokenizers.sentencepiece_model import SentencePieceModel
from nmt.tokenizers.subwords import SentencePieceTokenizer

_NO_MERGE = (1 << 30) - 1  # This rank is worse than any piece's.


class BpeDropout:
    @staticmethod
    def of(tokenizer: Tokenizer) -> "BpeDropout | None":
        """Return None unless the tokenizer is a plain SentencePiece model of BPE."""
        if not isinstance(tokenizer, SentencePieceTokenizer):
            return None
        model = SentencePieceModel(tokenizer.files()["sentencepiece.model"])
        return BpeDropout(tokenizer, model.scores()) if model.algorithm == "bpe" else None

    def __init__(self, tokenizer: Tokenizer, scores: dict[str, float]) -> None:
        """`scores` lists every piece, in the order of their ids."""
        self._size, pieces = len(scores), list(scores)
        special = {tokenizer.eos_id, tokenizer.unk_id, *tokenizer.banned_ids}
        # Special tokens, tags and bytes stay as they are. All other pieces fall into letters.
        ids = {
            piece: index
            for index, piece in enumerate(pieces)
            if index not in special and piece not in tokenizer.tags
            if all(map(scores.__contains__, piece)) and not re.fullmatch("<0x..>", piece)
        }
        ids = {piece: index for piece, index in ids.items() if all(map(ids.__contains__, piece))}
        spelt = [[ids[c] for c in p] if p in ids else [n] for n, p in enumerate(pieces)]
        self._letters, self._counts = np.concatenate(spelt), np.array(list(map(len, spelt)))
        self._firsts = self._counts.cumsum() - self._counts
        self._starts_word = np.array([piece.startswith(SPACE_MARK) for piece in pieces])

        ranked = sorted(ids, key=scores.__getitem__, reverse=True)
        self._by_rank = np.array([ids[piece] for piece in ranked])
        merges = {
            ids[piece[:cut]] * self._size + ids[piece[cut:]]: rank
            for rank, piece in enumerate(ranked)
            for cut in range(1, len(piece))
            if piece[:cut] in ids and piece[cut:] in ids
        }
        merges[self._size**2] = _NO_MERGE  # No key is larger, so each search ends at an entry.
        self._keys, self._ranks = np.array(sorted(merges.items())).T.copy()

    def __call__(self, encoded: Encoded, rate: float, random: np.random.Generator) -> Encoded:
        """Return other ids for the same sentences, each of which ends with its special token."""
        ids, ends = encoded
        counts = self._counts[ids]
        after = counts.cumsum()
        letters = np.arange(after[-1]) + np.repeat(self._firsts[ids] - after + counts, counts)
        begins = self._starts_word[ids]
        begins[ends[:-1]] = True
        # These hold the symbols of the unfinished words, their words, and their first letters.
        symbols, words = self._letters[letters], np.repeat(begins.cumsum(), counts)
        places, result = np.arange(len(symbols)), np.full(len(symbols), -1)
        while len(symbols):
            starts = np.flatnonzero(np.diff(words, prepend=-1))
            ranks = self._merge_ranks(symbols)
            ranks[starts - 1] = _NO_MERGE  # No merge joins two words.
            ranks[random.random(len(ranks)) < rate] = _NO_MERGE
            best = np.minimum.reduceat(ranks << 32 | np.arange(len(ranks)), starts)
            goes_on = best >> 32 < _NO_MERGE
            left = best[goes_on] & 0xFFFFFFFF
            symbols[left] = self._by_rank[ranks[left]]
            stays = np.repeat(goes_on, np.diff(starts, append=len(symbols)))
            result[places[~stays]] = symbols[~stays]
            stays[left + 1] = False
            symbols, words, places = symbols[stays], words[stays], places[stays]
        is_piece = result >= 0
        return result[is_piece], is_piece.cumsum()[after[ends - 1] - 1]

    def _merge_ranks(self, symbols: NDArray[np.int64]) -> NDArray[np.int64]:
        """Return the rank of the piece that each symbol would form with the next one."""
        keys = symbols * self._size + np.roll(symbols, -1)
        found = self._keys.searchsorted(keys)
        return np.where(self._keys[found] == keys, self._ranks[found], _NO_MERGE)
