"""These are the transforms that `train.transforms` can name. Each changes a few of the pairs.

They draw only uniform numbers, and so do not depend on how a release of NumPy makes other ones.
"""

import itertools
import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Annotated, TypeVar

import numpy as np
import regex
from annotated_types import Ge, Gt, Le, Lt
from numpy.random import Generator
from numpy.typing import NDArray

from nmt.data.texts import Text, Texts
from nmt.data.token_files import Sentences
from nmt.registry import register
from nmt.text.case import has_case, in_capitals
from nmt.text.directions import Direction
from nmt.text.placeholders import IN_ANY_TEXT
from nmt.text.scripts import is_unspaced

Share = Annotated[float, Ge(0), Le(1)]
Item = TypeVar("Item")

_SMALL_INITIAL = regex.compile(r"(?<![\w'’])\p{Ll}(?!\w*\p{Lu})")  # This spares iPhone.
_LONG_WORD = regex.compile(r"\b\p{L}{3,}\b")
_FINAL_STOP = regex.compile(r"(?<=[^\s.])\s*[.．。।։።۔]\Z")
_ENDS_A_SENTENCE = regex.compile(r"\p{Sentence_Terminal}\p{P}*\Z")


class Transform:
    """Such a transform changes a random `rate` of the pairs, and never decodes the others."""

    rate: float

    def __call__(self, texts: Texts, random: Generator) -> None:
        for row in self.pick(texts, random):
            texts[row] = self.change(*texts[row], texts.languages(row), random)

    def pick(self, texts: Texts, random: Generator) -> list[int]:
        return np.flatnonzero(random.random(len(texts)) < self.rate).tolist()

    def change(self, source: str, target: str, languages: Direction, random: Generator) -> Text:
        raise NotImplementedError


@register("transform", "upper_case")
@dataclass
class UpperCase(Transform):
    """Write both sides in capitals. A source in a script without case could not ask for that."""

    rate: Share = 0.12

    def change(self, source: str, target: str, languages: Direction, random: Generator) -> Text:
        if not has_case(source):
            return source, target
        return shouted(source, languages.source), shouted(target, languages.target)


@register("transform", "title_case")
@dataclass
class TitleCase(Transform):
    """Start each word of the source with a capital. Few languages would do so in the target."""

    rate: Share = 0.02

    def change(self, source: str, target: str, languages: Direction, random: Generator) -> Text:
        letters = list(source)
        for initial in _SMALL_INITIAL.finditer(_prose(source)):
            letters[initial.start()] = in_capitals(initial[0], languages.source)
        return "".join(letters), target


@register("transform", "typos")
@dataclass
class Typos(Transform):
    """In one word of the source, swap two letters, or drop, double or mistype one.

    A word that the target repeats is spared, or the model would learn to respell names.
    """

    rate: Share = 0.03

    def change(self, source: str, target: str, languages: Direction, random: Generator) -> Text:
        words = [
            word
            for word in _LONG_WORD.finditer(_prose(source))
            if word[0] not in target and not is_unspaced(word[0][0])
        ]
        if not words or len(source.split()) < 2:  # One word has no context to correct it by.
            return source, target
        word = _one_of(words, random)
        place = _one_of(range(word.start() + 1, word.end()), random)
        before, letter = source[place - 1], source[place]
        other = _one_of("".join(each[0][1:] for each in words), random)
        typed = _one_of([letter + before, before, before + 2 * letter, before + other], random)
        return source[: place - 1] + typed + source[place + 1 :], target


@register("transform", "word_dropout")
@dataclass
class WordDropout(Transform):
    """Leave out each word of the source with the chance `words`."""

    rate: Share = 0.1
    words: Share = 0.1

    def change(self, source: str, target: str, languages: Direction, random: Generator) -> Text:
        words = source.split(" ")
        return " ".join(itertools.compress(words, random.random(len(words)) >= self.words)), target


@register("transform", "join_sentences")
@dataclass
class JoinSentences(Transform):
    """Join two pairs of an update into one, if they have one corpus and one direction."""

    rate: Share = 0.04

    def __call__(self, texts: Texts, random: Generator) -> None:
        waiting: dict[tuple[int, Direction], int] = {}
        for row in self.pick(texts, random):
            kind = int(texts.pairs.origins["pool"][row]), texts.languages(row)
            if kind in waiting:
                texts.join(waiting.pop(kind), row)
            elif all(map(_ENDS_A_SENTENCE.search, texts[row])):
                waiting[kind] = row


@register("transform", "drop_final_stop")
@dataclass
class DropFinalStop(Transform):
    """Take the full stop off both sides, if both end in one."""

    rate: Share = 0.05

    def change(self, source: str, target: str, languages: Direction, random: Generator) -> Text:
        shorter = _FINAL_STOP.sub("", source), _FINAL_STOP.sub("", target)
        return shorter if shorter[0] != source and shorter[1] != target else (source, target)


@register("transform", "span_mask")
@dataclass
class SpanMask:
    """Put one mask in the place of each of some spans of a source, as BART's text infilling does.

    The spans cover about a `share` of the tokens, and have `length` tokens on average. This works
    on tokens, after all other transforms, and only on the pairs of a corpus of one language.
    """

    share: Annotated[float, Ge(0), Lt(1)] = 0.35
    length: Annotated[float, Gt(1), Le(100)] = 3.5

    def __call__(
        self, sources: Sentences, may_mask: NDArray[np.bool_], mask_id: int, random: Generator
    ) -> Sentences:
        """`may_mask` has an entry for each token. A span ends at the first one that is false."""
        places = np.arange(len(sources.ids))
        begins = may_mask & (random.random(len(places)) < 1 - (1 - self.share) ** (1 / self.length))
        # The lengths follow a geometric distribution.
        lengths = 1 + np.log1p(-random.random(len(places))) // math.log(1 - 1 / self.length)
        walls = np.minimum.accumulate(np.where(may_mask, len(places), places)[::-1])[::-1]
        ends = np.where(begins, np.minimum(places + lengths, walls), 0)
        is_masked = places < np.maximum.accumulate(ends)
        is_kept = ~(is_masked & np.roll(is_masked, 1))
        ids = np.where(is_masked, mask_id, sources.ids)[is_kept]
        return Sentences(ids, np.append(0, is_kept.cumsum())[sources.offsets])


def shouted(text: str, language: str | None, tags: Iterable[str] = ()) -> str:
    """Write `text` in capitals, except for its placeholders, addresses and `tags`."""
    spared = [match.span() for match in IN_ANY_TEXT.finditer(text)]
    spared += [(start, start + len(tag)) for tag in tags if (start := text.find(tag)) >= 0]
    result, done = "", 0
    for start, end in sorted(spared):
        result += in_capitals(text[done:start], language) + text[max(done, start) : end]
        done = max(done, end)
    return result + in_capitals(text[done:], language)


def _prose(text: str) -> str:
    """Blank out the placeholders and addresses, so that the rest keeps its offsets."""
    return IN_ANY_TEXT.sub(lambda match: " " * len(match[0]), text)


def _one_of(choices: Sequence[Item], random: Generator) -> Item:
    return choices[int(random.random() * len(choices))]
