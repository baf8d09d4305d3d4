"""Mask placeholders, so that they pass through a model that has never seen one.

Each placeholder is replaced by a stand-in: a word of a kind that models copy. The sentence then
keeps its grammar, and the placeholder goes where its stand-in appears in the translation.
"""

import itertools
import re
from collections.abc import Iterator, Sequence

import numpy as np

from nmt.documents.segmentation import Word, cut_at, spelt_out
from nmt.documents.tag_projection import TranslatedSentence
from nmt.inference.alignment import SentencePair
from nmt.text.words import Span, word_spans

# A sentence that loses a stand-in is translated again, with other stand-ins.
ATTEMPTS = 2
_NUMBERS = (17, 43)  # Each attempt counts up from one of these. Models spell smaller numbers out.
UNK = "<unk>"
# This sign marks a missing character. Many formats would take <unk> for a tag, and hide it.
GAP = "\N{REPLACEMENT CHARACTER}"
_WITH_UNK = re.compile(rf"\b\w*(?:{UNK}\w*){{1,4}}|(?:{UNK}\w*){{1,4}}")


def _stand_ins(attempt: int, is_number: bool) -> Iterator[str]:
    if is_number or attempt:  # Digits also pass through a model that transliterates.
        return map(str, itertools.count(_NUMBERS[attempt], 9))
    return (f"X{number}" for number in itertools.count(1))


def _pattern(stand_in: str) -> re.Pattern[str]:
    return re.compile(rf"(?<!\d){re.escape(stand_in)}(?!\d)")


class MaskedSentence:
    """The model gets a sentence in this form, with a stand-in for each placeholder."""

    def __init__(self, words: Sequence[Word], attempt: int) -> None:
        self.words = list(words)
        self.placeholders = [index for index, word in enumerate(words) if word.code]
        used = set(re.findall(r"\d+", spelt_out(words)[0] if self.placeholders else ""))
        for index in self.placeholders:
            code = words[index].code
            assert code
            own = [code.number] if code.number and not attempt else []
            for text in itertools.chain(own, _stand_ins(attempt, code.number is not None)):
                if (digits := text.lstrip("X")) not in used:
                    used.add(digits)
                    self.words[index] = words[index]._replace(text=text)
                    break
        self.text, self.spans = spelt_out(self.words)

    def count_lost(self, translation: str) -> int:
        return sum(not _pattern(self.words[i].text).search(translation) for i in self.placeholders)

    def without_unk(self, translation: str) -> str:
        """Replace each <unk> in a word that the model copied with the source's characters.

        Any other <unk> becomes a `GAP`.
        """
        written = translation.replace(UNK, "")
        symbols = (each for each in self.text.split() if len(each) == 1 and each not in written)

        def mended(word: re.Match[str]) -> str:
            if word[0] == UNK:
                return next((each for each in symbols if not each.isalnum()), UNK)
            spelling = r"\S{1,4}?".join(map(re.escape, word[0].split(UNK)))
            found = re.search(rf"(?<!\w){spelling}(?!\w)", self.text)
            return found[0] if found else word[0]

        text = _WITH_UNK.sub(mended, translation) if UNK in translation else translation
        return text.replace(UNK, GAP)

    def untranslated(self) -> TranslatedSentence:
        return TranslatedSentence(self.words, np.eye(len(self.words), dtype=np.float32))


class Draft:
    """A draft holds the model's translation of a masked sentence, and where each stand-in is."""

    def __init__(self, source: MaskedSentence, text: str) -> None:
        self.source = source
        patterns = {index: _pattern(source.words[index].text) for index in source.placeholders}
        cleaned = text = source.without_unk(text)
        for pattern in patterns.values():
            if first := pattern.search(cleaned):
                rest = re.sub(rf" ?{pattern.pattern}", "", cleaned[first.end() :])
                cleaned = cleaned[: first.end()] + rest
        self.text = cleaned
        found = {index: pattern.search(cleaned) for index, pattern in patterns.items()}
        self.lost = [index for index, match in found.items() if not match]
        self.is_doubtful = bool(self.lost) or cleaned != text

        # For these target words, the source word is known without any alignment.
        known = {Span(*match.span()): index for index, match in found.items() if match}
        self.spans = _with_words(word_spans(cleaned), list(known))
        known |= self._copied_parts(set(self.spans) - set(known))
        self.spans = _with_words(self.spans, list(known))
        self.known = {row: known[span] for row, span in enumerate(self.spans) if span in known}

    @property
    def pair(self) -> SentencePair:
        return SentencePair(self.source.text, self.source.spans, self.text, self.spans)

    def finished(self, weights: np.ndarray | None) -> TranslatedSentence:
        """Put the placeholders back. If one was lost, `weights` must be the alignment of `pair`."""
        ends = [0, *(span.end for span in self.spans)]
        words = [
            Word(self.text[start:end], self.text[before:start])
            for before, (start, end) in zip(ends, self.spans, strict=False)
        ]
        for row, column in self.known.items():
            words[row] = words[row]._replace(code=self.source.words[column].code)
        if weights is not None:
            weights = weights + 1e-6
            weights[:, [*self.known.values(), *self.lost]] = 0
            certain = np.eye(weights.shape[1], dtype=np.float32)
            weights[list(self.known)] = certain[list(self.known.values())]
            weights /= np.maximum(weights.sum(1, keepdims=True), 1e-9)
            for column in self.lost:
                gap = _insert(words, self.source.words, column, weights)
                weights = np.insert(weights, gap, certain[column], axis=0)
        self._restore_order(words)
        return TranslatedSentence(words, weights)

    def _copied_parts(self, free: set[Span]) -> dict[Span, int]:
        """Where markup divides a source word, as in H₂O, divide the model's copy of it likewise."""
        source, parts = self.source, {}
        index_at = {span.start: index for index, span in enumerate(source.spans)}
        for whole in sorted(set(word_spans(source.text)) - set(source.spans)):
            own = [index_at[offset] for offset in range(*whole) if offset in index_at]
            text = source.text[slice(*whole)]
            copies = [span for span in free if self.text[slice(*span)] == text]
            if copies and not any(source.words[index].code for index in own):
                free.remove(copy := min(copies))
                shift = copy.start - whole.start
                for index in own:
                    start, end = source.spans[index]
                    parts[Span(start + shift, min(end + shift, copy.end))] = index
        return parts

    def _restore_order(self, words: list[Word]) -> None:
        """Keep "%s" and "%d" in order, or they would swap arguments and might crash a program."""
        wanted = [word.code for word in self.source.words if word.code and word.code.keeps_order]
        rows = [row for row, word in enumerate(words) if word.code in wanted]
        for row, code in zip(rows, wanted, strict=True):
            self.is_doubtful |= words[row].code is not code
            words[row] = words[row]._replace(code=code)


def _with_words(spans: list[Span], wanted: list[Span]) -> list[Span]:
    """Return `spans`, cut or joined so that each of `wanted` is among them."""
    if not wanted:
        return spans
    covered = {offset for span in wanted for offset in range(*span)}
    cut = cut_at(spans, sorted(edge for span in wanted for edge in span))
    return sorted([*wanted, *(span for span in cut if span.start not in covered)])


def _insert(words: list[Word], source: Sequence[Word], index: int, weights: np.ndarray) -> int:
    """Insert a lost placeholder between the translations of the words before and after it."""
    scores = np.cumsum([0, *(weights[:, :index].sum(1) - 0.5)])
    stays_before_the_stop = index < len(source) - 1 and not words[-1].text.isalnum()
    gap = int(scores[: len(words) if stays_before_the_stop else None].argmax())
    if gap < len(words) and (gap == 0 or words[gap].text[0].isalnum()):
        words[gap] = words[gap]._replace(space=" ")
    words.insert(gap, source[index]._replace(space=" "))
    return gap
