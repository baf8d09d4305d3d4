"""Fit a model's vocabulary to new text: trim it, and add characters, subwords and languages.

New pieces come after the old ones. Each gets a `Blend` of old embeddings to initialise its own.
"""

import contextlib
import functools
import heapq
import itertools
import string
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Literal

from nmt.text.pieces import SPACE_MARK
from nmt.tokenizers.base import Tokenizer
from nmt.tokenizers.sentencepiece_model import NewPiece
from nmt.tokenizers.subwords import SentencePieceTokenizer

# A blend is a new embedding row, as a weighted mean of old rows. Any weight left goes to the
# table's mean. In the output layer, its logit is a mean of old logits, so it never beats them all.
Blend = dict[int, float]
ReadText = Callable[[], Iterable[str]]
Word = tuple[str, ...]  # A word is held as its pieces.

_LEAST_USES = 5  # A rarer subword would not learn an embedding.
_LEAST_SHARE = 1e-4  # By default, a character with a smaller share of the text gets no piece.
_LIKE_FORMER = 0.9  # This weight is under 1, so that the old piece wins until training starts.


class TableChanges:
    """This class changes tokenizers that share one table of ids, each to fit its own text."""

    def __init__(self, tokenizers: Sequence[Tokenizer], texts: Sequence[ReadText]) -> None:
        self.tokenizers, self.texts = list(tokenizers), texts
        self.old_size = tokenizers[0].size
        self.kept = list(range(self.old_size))  # These are the old ids of the pieces that stay.
        self.added: dict[str, Blend] = {}  # The keys are the new pieces, in the order of their ids.
        self.rewritten: dict[str, str] = {}  # This maps each kept character to its old normal form.

    @property
    def is_changed(self) -> bool:
        return bool(self.added or self.rewritten) or len(self.kept) < self.old_size

    def rewritten_characters(self) -> dict[str, str]:
        """Map each character of the texts that normalisation changes to its normalised form.

        The commonest characters come first.
        """
        uses, rewritten = Counter[str](), {}
        for tokenizer, counts in zip(self.tokenizers, self._characters, strict=True):
            for each in filter(tokenizer.rewrites, filter(_is_text, counts)):
                uses[each] += counts[each]
                rewritten[each] = tokenizer.normalised(each)
        return {each: rewritten[each] for each, _ in uses.most_common()}

    def keep_characters(self, rewritten: Mapping[str, str]) -> None:
        """Stop normalising these characters. The caller must still add those the table lacks."""
        self.tokenizers = [tokenizer.keeping(list(rewritten)) for tokenizer in self.tokenizers]
        self.rewritten = dict(rewritten)

    def trim(self, to: Literal["alphabet", "text"]) -> None:
        """Drop unneeded pieces, so that the text still splits as before. Call it before adding."""
        used = {piece for word in self._words() for piece in word}
        alphabet = {*"".join(used), *string.printable, SPACE_MARK}
        # BPE builds a piece from its parts, and a new word needs short pieces too.
        parts = {p[a:b] for p in used for a, b in itertools.combinations(range(len(p) + 1), 2)}
        is_wanted = alphabet.issuperset if to == "alphabet" else (parts | alphabet).__contains__
        trimmed = [tokenizer.trimmed(is_wanted) for tokenizer in self.tokenizers]
        self.tokenizers, self.kept = [each for each, _ in trimmed], trimmed[0][1]

    def missing_characters(self) -> list[str]:
        """Return the text's characters or other pieces that the table lacks, commonest first."""
        counts = Counter[str]()
        for tokenizer, read in zip(self.tokenizers, self.texts, strict=True):
            counts.update(tokenizer.missing_pieces(read()))
        return [piece for piece, _ in counts.most_common()]

    def spaces_in_bytes(self) -> list[str]:
        """Return the text's common spaces and invisible characters that are spelt in bytes.

        Translation takes such a character out of the input unless the table has a piece for it.
        """
        tokenizer = self.tokenizers[0]
        if not isinstance(tokenizer, SentencePieceTokenizer):
            return []
        known, counts = self._old_ids(), sum(self._characters, Counter[str]())
        least = max(_LEAST_USES, _LEAST_SHARE * counts.total())
        common = (each for each, uses in counts.most_common() if uses >= least and _is_text(each))
        return [each for each in common if not each.isprintable() and each not in known]

    def add_characters(self, characters: Sequence[str]) -> None:
        """Add characters, each embedded halfway between the table's mean and its base letter.

        The base letter of ř is r. A character in `rewritten` starts close to its old normal form
        instead, which the model knows well.
        """
        old = self._old_ids()
        blends = {}
        for character in characters:
            former = self.rewritten.get(character, "").strip()
            parts = [former] if former in old else list(former)
            if parts and all(part in old for part in parts):
                counts = Counter(old[part] for part in parts)
                blends[character] = {i: _LIKE_FORMER * n / len(parts) for i, n in counts.items()}
            else:
                plain = next((each for each in _plainer(character) if each in old), None)
                blends[character] = {old[plain]: 0.5} if plain else {}
        self._add(list(map(NewPiece, characters)), blends)

    def add_subwords(self, count: int) -> int:
        """Add up to `count` subwords, each embedded as the mean of its parts. Return how many."""
        blends = {piece: {index: 1.0} for piece, index in self._old_ids().items()} | self.added
        merges = learn_merges(self._words(), count, set(blends))
        for merge in merges:
            blends[merge.text] = defaultdict(float)
            for part in merge.parts:
                for index, weight in blends[part].items():
                    blends[merge.text][index] += weight / 2
        self._add(merges, blends)
        return len(merges)

    def add_languages(self, related: Mapping[str, str | None]) -> None:
        """Add language tokens, each embedded as its related language or as all languages' mean."""
        first = self.tokenizers[0]
        known = {code: self.kept[index] for code, index in first.language_ids.items()}
        pieces = [NewPiece(first.language_token(code), language=code) for code in related]
        blends = {
            piece.text: {known[like]: 1.0} if like else {i: 1 / len(known) for i in known.values()}
            for piece, like in zip(pieces, related.values(), strict=True)
        }
        self._add(pieces, blends)

    def _add(self, pieces: Sequence[NewPiece], blends: Mapping[str, Blend]) -> None:
        if pieces:
            self.tokenizers = [tokenizer.grown(pieces) for tokenizer in self.tokenizers]
            self.added |= {piece.text: blends[piece.text] for piece in pieces}
            assert self.tokenizers[0].size == len(self.kept) + len(self.added)

    @functools.cached_property
    def _characters(self) -> list[Counter[str]]:
        """Count the characters of each text, after composing accents, which loses nothing."""
        counts = [Counter[str]() for _ in self.texts]
        for own, read in zip(counts, self.texts, strict=True):
            for line in read():
                own.update(unicodedata.normalize("NFC", line))
        return counts

    def _old_ids(self) -> dict[str, int]:
        return dict(zip(self.tokenizers[0].pieces(range(len(self.kept))), self.kept, strict=True))

    def _words(self) -> Counter[Word]:
        words = Counter[Word]()
        for tokenizer, read in zip(self.tokenizers, self.texts, strict=True):
            for pieces in map(tokenizer.cut, read()):
                starts = [i for i, piece in enumerate(pieces) if not i or piece[0] == SPACE_MARK]
                bounds = itertools.pairwise([*starts, len(pieces)])
                words.update(tuple(pieces[start:end]) for start, end in bounds)
        return words


def _is_text(character: str) -> bool:
    """No model should learn to write a control character, or the mark of a failed decoding."""
    is_noise = character in (SPACE_MARK, "\N{REPLACEMENT CHARACTER}")
    return not is_noise and unicodedata.category(character) != "Cc"


def _plainer(character: str) -> Iterable[str]:
    """Yield plainer forms of a character. Only Unicode's names, not NFD, relate Ł to L."""
    if len(character) == 1:
        with contextlib.suppress(KeyError, ValueError):
            yield unicodedata.lookup(unicodedata.name(character).partition(" WITH ")[0])
        yield character.swapcase()


def learn_merges(counts: Mapping[Word, int], most: int, known: set[str]) -> list[NewPiece]:
    """Continue BPE from where the vocabulary ends: join the commonest pair of pieces, and repeat.

    Only letters are joined, and only into pieces that are not `known`.
    """
    words, weights = list(counts), list(counts.values())
    uses = Counter[tuple[str, str]]()
    holders: dict[tuple[str, str], set[int]] = defaultdict(set)  # This lists each pair's words.
    queue: list[tuple[int, tuple[str, str]]] = []  # An entry is stale once its count has changed.

    def count(numbers: Iterable[int], sign: int) -> None:
        changed = set()
        for number in numbers:
            for pair in itertools.pairwise(words[number]):
                uses[pair] += sign * weights[number]
                holders[pair].add(number)
                changed.add(pair)
        for pair in changed:
            heapq.heappush(queue, (-uses[pair], pair))

    count(range(len(words)), +1)
    merges: list[NewPiece] = []
    while queue and len(merges) < most:
        negated, pair = heapq.heappop(queue)
        text = "".join(pair)
        is_current = -negated == uses[pair] >= _LEAST_USES
        if not (is_current and known.issuperset(pair) and text not in known and _is_letters(text)):
            continue
        numbers = sorted(holders[pair])
        count(numbers, -1)
        for number in numbers:
            words[number] = _joined(words[number], pair)
        count(numbers, +1)
        merges.append(NewPiece(text, pair))
        known.add(text)
    return merges


def _is_letters(text: str) -> bool:
    return all(unicodedata.category(each)[0] in "LM" for each in text.removeprefix(SPACE_MARK))


def _joined(word: Word, pair: tuple[str, str]) -> Word:
    pieces: list[str] = []
    for piece in word:
        if pieces and (pieces[-1], piece) == pair:
            pieces[-1] += piece
        else:
            pieces.append(piece)
    return tuple(pieces)
