"""Text in capitals is translated in normal case, and its translation is written in capitals.

A model has seen little such text, and its vocabulary cuts it into single letters. The vocabulary
also tells how each word is normally written, since its usual spelling takes few, common pieces.
So PLEASE becomes "please", BERLIN becomes "Berlin", and NATO stays as it is.
"""

import dataclasses
import functools
import itertools
import math
from collections.abc import Sequence
from typing import NamedTuple

import regex

from nmt.inference.alignment import SentencePair, soft_alignments
from nmt.inference.segments import Translation
from nmt.model.languages import ChosenLanguages
from nmt.model.transformer import Transformer
from nmt.text.case import has_dotless_i, in_capitals
from nmt.text.languages import language_of
from nmt.text.placeholders import IN_ANY_TEXT
from nmt.text.words import Span, word_spans
from nmt.tokenizers.base import Tokenizer, Vocabulary

_TWO_CAPITALS = regex.compile(r"\p{Lu}\p{M}*\p{Lu}")
# An English pronoun cannot follow the article, so there it is an acronym, as initials are.
_ACRONYM = r"(?:\p{Lu}\.){2,}|(?<=\bTHE )(?:US|IT|WHO)\b"
# A word match skips those acronyms, and names with digits, such as MP3 or a masked placeholder.
_WORD = regex.compile(
    rf"(?:{_ACRONYM})(*SKIP)(*FAIL)|\b\p{{L}}[\p{{L}}\p{{M}}]*(?:['’]\p{{L}}+)*\b"
)
_IN_CAPITALS = regex.compile(r"\p{Lu}[\p{Lu}\p{M}ß'’]*")
_STOP = regex.compile(r"\p{Sentence_Terminal}\p{P}*(?:\s|$)")
_INNER_CAPITAL = regex.compile(r"\p{Ll}\p{Lu}")
_FEWEST_WORDS = 3  # Fewer words in capitals may well be acronyms.
_FEWEST_LETTERS = 6  # Within a sentence, runs with fewer letters may be acronyms: AIDS, START.
_MOSTLY = 4  # A sentence in capitals has at least this many recased words for each other word.
# A vocabulary knows capitals if over this share of its pieces is in capitals. T5 has 0.04. One that
# was learned for the `upper_case` transform has up to a quarter, and still does better recased.
_TRAINED_ON_CAPITALS = 1 / 3


class Recased(NamedTuple):
    text: str  # The model gets this text.
    stretches: list[Span]  # These spans were in capitals. An empty list means the whole text.


@dataclasses.dataclass(frozen=True)
class _Casing:
    """This class infers the usual case of words from one side's vocabulary."""

    tokenizer: Tokenizer

    @functools.cached_property
    def _pieces(self) -> list[str]:
        return list(filter(str.isalpha, self.tokenizer.labels(range(self.tokenizer.size))))

    @functools.cached_property
    def _knows_capitals(self) -> bool:
        longer = [each for each in self._pieces if len(each) > 1]
        has_lower_case = any(map(str.islower, self._pieces))
        in_capitals = sum(map(str.isupper, longer))
        return in_capitals > _TRAINED_ON_CAPITALS * len(longer) or not has_lower_case

    @functools.cached_property
    def _has_capitals(self) -> bool:
        return any(each[0].isupper() for each in self._pieces)

    def recased(self, text: str, language: str | None) -> Recased | None:
        """Return the text in normal case, or None if the model should get it as it is."""
        if not _TWO_CAPITALS.search(text) or self._knows_capitals:
            return None
        _, rest = self.tokenizer.split_tag(text)
        prose = " " * (len(text) - len(rest)) + IN_ANY_TEXT.sub(lambda m: " " * len(m[0]), rest)
        words = list(_WORD.finditer(prose))
        by_case = itertools.groupby(words, lambda word: bool(_IN_CAPITALS.fullmatch(word[0])))
        runs = [list(run) for is_in_capitals, run in by_case if is_in_capitals]
        others = len(words) - sum(map(len, runs))
        usual = {word: self._usual(word[0], language) for run in runs for word in run}
        changed = {word for word, spelling in usual.items() if spelling != word[0]}
        if others:
            # One word by itself names a key or a command, unless it is a call such as "WARNING:".
            runs = [run for run in runs if run[1:] or prose.startswith((":", "!"), run[0].end())]
            runs = [run for run in runs if self._is_emphasis([(w[0], usual[w]) for w in run])]
        elif len(words) < _FEWEST_WORDS and not _STOP.search(prose):
            # By itself, US or IT is likely an acronym if the vocabulary has it in capitals.
            runs = runs if any(self._is_unknown(word[0], usual[word]) for word in changed) else []
        if not (runs and changed):
            return None

        before = {word: last.end() for last, word in itertools.pairwise(words)}
        result, position, stretches = "", 0, []
        for run in runs:
            start = len(result) + run[0].start() - position
            for word in run:
                is_first = word not in before or _STOP.search(prose, before[word], word.start())
                spelling = usual[word]
                if is_first and self._has_capitals:
                    spelling = word[0][0] + spelling[1:]
                result, position = result + text[position : word.start()] + spelling, word.end()
            stretches.append(Span(start, len(result)))
        is_whole = len(changed) >= _MOSTLY * others
        return Recased(result + text[position:], [] if is_whole else stretches)

    def _usual(self, word: str, language: str | None) -> str:
        """Return the word's likeliest spelling. Lower case wins unless another is far likelier."""
        lower = word.replace("I", "ı") if has_dotless_i(language) else word
        lower = lower.replace("İ", "i").lower()
        is_german = language_of(language or "") == "de"
        forms = [lower, lower.replace("ss", "ß")] if is_german else [lower]
        forms += [*(word[0] + each[1:] for each in forms), word]

        def cost(form: str) -> tuple[int, float]:
            # Vocabularies list their pieces roughly by frequency, and by Zipf's law the piece of
            # rank r has a probability of about 0.1 / r.
            (ids,) = self.tokenizer.encode([form])
            surprise = sum(math.log(10 * (each + 1)) for each in ids)
            if not form.islower():
                surprise += math.log(10)
            return ids.count(self.tokenizer.unk_id), surprise

        return min(forms, key=cost)

    def _is_emphasis(self, run: list[tuple[str, str]]) -> bool:
        """Tell ordinary words from acronyms, given each word in capitals and as it usually is."""
        ordinary = [each for _, each in run if each.islower()]
        is_enough = sum(map(len, ordinary)) >= _FEWEST_LETTERS and 2 * len(ordinary) >= len(run)
        return is_enough and any(itertools.starmap(self._is_unknown, run))

    def _is_unknown(self, capitals: str, usual: str) -> bool:
        """Return whether the vocabulary lacks a word in capitals, as a lower-casing one does."""
        theirs, ours = self.tokenizer.encode([capitals, usual])
        return theirs == ours or len(theirs) >= 2 * len(ours)


class Capitals:
    def __init__(self, model: Transformer, vocabulary: Vocabulary) -> None:
        self.model, self.vocabulary = model, vocabulary
        self.source, self.target = map(_Casing, vocabulary)

    def recased(self, text: str, languages: ChosenLanguages) -> Recased | None:
        """Return the text in normal case, or None if it should stay as it is, as for a parser."""
        is_parser = self.vocabulary.target.brackets is not None
        stays = is_parser or not self.vocabulary.source.takes_raw_text
        return None if stays else self.source.recased(text, languages.source)

    def prefix_for(self, prefix: str, languages: ChosenLanguages) -> str:
        """Return the prefix in normal case, for a source that was put into normal case."""
        recased = self.target.recased(prefix, languages.target)
        return recased.text if recased else prefix

    def restored(
        self,
        translation: Translation,
        source: Recased,
        languages: ChosenLanguages,
        prefix: str,
        terms: Sequence[str],
    ) -> Translation:
        """Write capitals where the source had them. The tokens stay as the model wrote them."""
        text, language = translation.text, languages.target
        is_wanted = [not source.stretches] * len(text)
        for start, end in self._translating(source, text, languages):
            is_wanted[start:end] = [True] * (end - start)
        # Placeholders keep their case, and so do names such as iPhone.
        kept = {"<unk>", *(match[0] for match in IN_ANY_TEXT.finditer(source.text))}
        kept |= set(filter(_INNER_CAPITAL.search, [*terms, *_WORD.findall(source.text)]))
        for found in regex.finditer(r"\L<kept>", text, kept=kept):
            is_wanted[slice(*found.span())] = [False] * len(found[0])

        # The prefix stays as the user wrote it.
        forced = self.prefix_for(prefix, languages)
        result, done = (prefix, len(forced)) if text.startswith(forced) else ("", 0)
        letters = itertools.islice(zip(text, is_wanted, strict=True), done, None)
        for is_upper, run in itertools.groupby(letters, lambda each: each[1]):
            part = "".join(letter for letter, _ in run)
            result += in_capitals(part, language) if is_upper else part
        return dataclasses.replace(translation, text=result)

    def _translating(self, source: Recased, text: str, languages: ChosenLanguages) -> list[Span]:
        """Return the words of `text` that translate the source's spans in capitals."""
        if not (source.stretches and text):
            return []
        pair = SentencePair(source.text, word_spans(source.text), text, word_spans(text))
        (weights,) = soft_alignments(self.model, self.vocabulary, languages.leading, [pair])
        is_within = [
            any(start <= word.start < end for start, end in source.stretches)
            for word in pair.source_words
        ]
        return list(itertools.compress(pair.target_words, weights[:, is_within].sum(1) > 0.5))

    def for_alignment(self, pair: SentencePair, languages: ChosenLanguages) -> SentencePair:
        """Return the pair in normal case, which a model aligns better. No word's offsets change."""

        def normal(casing: _Casing, text: str, language: str | None) -> str:
            recased = casing.recased(text, language)
            spellings = [recased.text, recased.text.replace("ß", "ss")] if recased else []
            return next((each for each in spellings if len(each) == len(text)), text)

        return pair._replace(
            source=normal(self.source, pair.source, languages.source),
            target=normal(self.target, pair.target, languages.target),
        )
