"""Fit a pair from a memory to a sentence whose placeholders and tags may be other ones.

The pair's translation takes the form of the model's own, with a stand-in for each placeholder. So
it goes the same way back into the file.
"""

import itertools
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from nmt.documents.inline_codes import Code, Piece, Role, partners
from nmt.documents.memory import Memory, Pair, key_of, parsed, prose_of
from nmt.documents.placeholder_masking import Draft, MaskedSentence
from nmt.documents.segmentation import OBJECT, WHITE, Word, as_text
from nmt.formats.reader import UNKNOWN_CODE

_ACROSS_A_TAG = 1e-4  # A link between words in different tags of the pair is multiplied by this.

Tags = frozenset[tuple[str, int]]  # Each tag has its own text, and a number among its like.


class Match(NamedTuple):
    pair: Pair
    has_rivals: bool  # The memory has another translation of this source too.
    text: str
    # These hold the pair's own tags around each word of the source, and each letter of `text`.
    source_tags: Sequence[Tags] = ()
    target_tags: Sequence[Tags] = ()

    def steered(self, weights: np.ndarray, draft: Draft) -> np.ndarray:
        """Return the model's alignment, changed so that a tag goes where the translator put it."""
        if not any(self.source_tags) or len(key_of(draft.text)) != len(self.target_tags):
            return weights
        ours = [self.target_tags[len(key_of(draft.text[: span.start]))] for span in draft.spans]
        is_same = np.array([[each == theirs for theirs in self.source_tags] for each in ours])
        return (weights + 0.01) * np.where(is_same, 1, _ACROSS_A_TAG)


def _pairs_with(
    memories: Sequence[Memory], prose: str, context: str
) -> Iterator[tuple[Pair, bool]]:
    """Yield the pairs with this prose in the order of their rank, and whether each has rivals."""
    for memory in reversed(memories):
        pairs = memory.with_prose(prose, context)
        for pair in pairs:
            rivals = (
                each for each in pairs if (each.context == context) == (pair.context == context)
            )
            yield (
                pair,
                any(each.source == pair.source and each.target != pair.target for each in rivals),
            )


def verbatim(memories: Sequence[Memory], text: str, context: str) -> Match | None:
    """Return the translation of the very same string, with the translator's own codes."""
    # A later pair with the same prose wins, even if its codes are other ones.
    pair, has_rivals = next(_pairs_with(memories, prose_of(text), context), (None, False))
    return Match(pair, has_rivals, pair.target) if pair and pair.source == text else None


def match_for(memories: Sequence[Memory], sentence: MaskedSentence, context: str) -> Match | None:
    words = sentence.words
    prose, shape = (key_of(as_text(words, lambda _: own)) for own in ("", OBJECT))  # noqa: B023
    for pair, has_rivals in _pairs_with(memories, prose, context):
        # A code of which the memory says nothing more may be a word, or a mere mark.
        own = pair.source, pair.target
        for texts in dict.fromkeys([own, tuple(UNKNOWN_CODE.sub("", each) for each in own)]):
            source, target = map(parsed, texts)
            is_same = key_of("".join(text for text, _ in _tagged(source))) == shape
            if is_same and (fitted := _fitted(source, target, words)):
                return Match(pair, has_rivals, *fitted)
    return None


def _fitted(
    source: list[Piece], target: list[Piece], words: Sequence[Word]
) -> tuple[str, list[Tags], list[Tags]] | None:
    """Give the target the sentence's stand-ins. Return None if it lacks a placeholder."""
    stand_ins: dict[str, list[str]] = {}
    placeholders = (each for each in source if isinstance(each, Code) and each.role is Role.WORD)
    for code, word in zip(placeholders, (each for each in words if each.code), strict=True):
        stand_ins.setdefault(code.native, []).append(word.text)
    natives = {each.native for each in source if isinstance(each, Code)}
    pieces: list[Piece] = []
    for piece in target:
        if isinstance(piece, Code) and piece.role is Role.WORD:
            piece = (stand_ins.get(piece.native) or [piece.native]).pop(0)
        elif isinstance(piece, Code) and piece.native not in natives and piece.role is Role.MARK:
            piece = "" if re.match(r"[<\[{\x1b]", piece.native) else piece.native  # It is a symbol.
        pieces.append(piece)
    if any(stand_ins.values()):
        return None
    tags = _by_letter(source)
    lengths = (1 if each.code else len(key_of(each.text)) for each in words[:-1])
    starts = itertools.accumulate(lengths, initial=0)
    text = re.sub(" +", " ", "".join(text for text, _ in _tagged(pieces))).strip()
    return text, [tags[min(start, len(tags) - 1)] for start in starts], _by_letter(pieces)


def _by_letter(pieces: Sequence[Piece]) -> list[Tags]:
    return [tags for text, tags in _tagged(pieces) for _ in key_of(text)]


def _tagged(pieces: Sequence[Piece]) -> Iterator[tuple[str, Tags]]:
    """Yield each piece as plain text, with the tags around it."""
    closings, seen = partners(pieces), Counter[str]()
    around: dict[Piece, tuple[str, int]] = {}
    for piece in pieces:
        if isinstance(piece, str):
            yield piece, frozenset(around.values())
        elif piece in closings:
            seen[piece.native] += 1
            around[closings[piece]] = piece.native, seen[piece.native]
        elif not around.pop(piece, None) and piece.role in (Role.WORD, *WHITE):
            yield OBJECT if piece.role is Role.WORD else " ", frozenset(around.values())
