"""A glossary maps source terms to their senses, one of which a translation must contain."""

import os
import unicodedata
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple, Self

import regex

from nmt import limits
from nmt.config.sections.corpus import CorpusConfig
from nmt.errors import NmtError
from nmt.formats.terms import read_terms
from nmt.model.languages import ChosenLanguages
from nmt.progress import Reporter, counted
from nmt.storage.files import Location
from nmt.text.lines import checked_lines
from nmt.text.scripts import IDEOGRAPHIC, RUN_ON
from nmt.text.words import Span
from nmt.tokenizers.base import Vocabulary

# A user gives a file, or maps each source term to its target term or to a list of its senses.
Terms = Mapping[str, str | Sequence[str]] | Location

LETTER = rf"[[\p{{L}}\p{{M}}\p{{N}}\p{{Join_Control}}]--{IDEOGRAPHIC}--{RUN_ON}]"
# This matches a word's edge: in a script without spaces, any place not before a combining mark.
_EDGE = rf"(?:(?<!{LETTER})|(?!{LETTER}))(?!\p{{M}})"
# Arabic and Hebrew attach conjunctions, prepositions and the article to the front of a word.
_STARTS = regex.compile(
    rf"{_EDGE}|(?<=\b(?:[وف]?(?:[بك]?ال|لل|[بكل])|[وف]|[והבכלמש]{{1,3}}))(?=\p{{L}}{{3}})",
    regex.VERSION1,
)
# Korean attaches particles to the end of a word, and Persian attaches endings after a non-joiner.
_PARTICLES = (
    "은 는 이 가 을 를 의 에 서 게 께 한테 와 과 랑 하고 으 로 써 부터 까지 도 만 보다 처럼 마다 "
    "조차 밖 나 든지 라고 라는 란 다 입니다 었다 였다 인 들 씩"
)
_ENDS = regex.compile(
    rf"{_EDGE}|(?=(?:{_PARTICLES.replace(' ', '|')}){{1,5}}\b|\p{{Join_Control}})", regex.VERSION1
)
# These characters count as the same, since keyboards differ in which of them they type.
SAME_LETTER = str.maketrans("’ʼکی", "''كي")


class Occurrence(NamedTuple):
    term: str
    span: Span
    senses: tuple[str, ...]

    def sense_in(self, translation: str) -> str:
        """Return a sense that the translation has, or else the first one."""
        found = (x for x in self.senses if places_of([x], translation, in_compounds=True))
        return next(found, self.senses[0])


class TermsOfLine(NamedTuple):
    """These are the source terms in `text`, which begins with any tags up to `start`."""

    text: str = ""
    start: int = 0
    occurrences: Sequence[Occurrence] = ()

    @property
    def senses(self) -> list[str]:
        return list(dict.fromkeys(sense for each in self.occurrences for sense in each.senses))

    def recased(self, text: str) -> "TermsOfLine":
        """Return the same terms in the line as the model gets it, unless their places differ."""
        return self._replace(text=plain) if len(plain := _plain(text)) == len(self.text) else self

    def in_doubt(self, translation: str) -> list[Occurrence]:
        """Return the occurrences of terms that the source has more often than the translation."""
        counts = Counter(each.term for each in self.occurrences)
        return [
            x for x in self.occurrences if len(places_of(x.senses, translation)) < counts[x.term]
        ]

    def are_all_in(self, translation: str) -> bool:
        return all(places_of(x.senses, translation, in_compounds=True) for x in self.occurrences)


def places_of(senses: Sequence[str], translation: str, in_compounds: bool = False) -> list[Span]:
    """Return where the senses start a word, or with `in_compounds` where they stand at all.

    A sense in lower case may start the text with a capital, and a noun loses its capital within a
    compound.
    """
    starts = {match.start() for match in _STARTS.finditer(translation)}
    found: dict[int, Span] = {}
    for sense in senses:
        if sense.islower() and translation.startswith(sense[0].title() + sense[1:]):
            found[0] = Span(0, len(sense))
        for form in {sense, sense[0].lower() + sense[1:]}:
            for match in regex.finditer(regex.escape(form), translation):
                if form == sense if match.start() in starts else in_compounds:
                    found[match.start()] = Span(*match.span())
    return sorted(found.values())


class Glossary:
    def __init__(self, entries: Iterable[tuple[str, str, str]]) -> None:
        """Index the entries. Each is a source term, one of its senses, and where it was found."""
        self.targets: dict[str, list[str]] = {}
        for source, target, place in entries:
            source, target = _plain(source).translate(SAME_LETTER), _plain(target)
            if not (source and target):
                raise NmtError(f"{place}: expected a source term and a target term.")
            if max(len(source), len(target)) > limits.TERM_CHARACTERS:
                raise NmtError(
                    f"{place}: a term has over {limits.TERM_CHARACTERS:,} characters. Shorten it."
                )
            if target not in (senses := self.targets.setdefault(source, [])):
                senses.append(target)
            if len(senses) > limits.SENSES:
                raise NmtError(f"{place}: {source!r} has over {limits.SENSES} senses. Keep fewer.")
        self._by_capitals = {term.upper(): term for term in reversed(self.targets)}
        self.lengths = sorted(set(map(len, self.targets)), reverse=True)

    @classmethod
    def of(
        cls,
        terms: Terms,
        languages: ChosenLanguages,
        reporter: Reporter,
        encoding: str | None = None,
    ) -> Self:
        """Build a glossary from a mapping, or from a table whose header may name the languages."""
        if isinstance(terms, Mapping):
            senses: list[Any] = [v if isinstance(v, list | tuple) else [v] for v in terms.values()]
            return cls(
                (source, target, "The glossary")
                for source, own in zip(checked_lines(terms), senses, strict=True)
                for target in checked_lines(own) or [""]
            )
        if not isinstance(terms, str | os.PathLike):
            raise NmtError("The glossary must map source terms to target terms, or name a file.")
        try:
            wanted = CorpusConfig(None, languages.source or "src", languages.target or "tgt")
        except NmtError:  # An imported model may list several languages for a side.
            wanted = CorpusConfig(None, "src", "tgt")
        if not any(languages.leading):
            return cls(read_terms(Path(terms), encoding, wanted, reporter))
        try:
            entries = list(read_terms(Path(terms), encoding, wanted, reporter))
        except NmtError as error:
            if languages.source:
                raise
            raise NmtError(f"{error} If it has more languages, give `source_lang`.") from None
        # With a column for each language, a term may be missing in some.
        complete = [entry for entry in entries if entry[0].strip() and entry[1].strip()]
        if gaps := len(entries) - len(complete):
            reporter.note(f"{terms}: leaving out {counted(gaps, 'row')} without both terms.")
        return cls(complete)

    def find(self, line: str, vocabulary: Vocabulary | None = None) -> TermsOfLine:
        """Find the source terms in `line`. Among overlapping ones, the first and longest wins.

        With a model's `vocabulary`, the line's tags are passed over, and the senses come in the
        form in which the model writes them.
        """
        plain = _plain(line)
        text, found = plain.translate(SAME_LETTER), []
        reached = first = len(vocabulary.source.split_tag(plain)[0]) if vocabulary else 0
        ends = {match.start() for match in _ENDS.finditer(text)}
        for start in (match.start() for match in _STARTS.finditer(text)):
            if start < reached:
                continue
            for end in (start + length for length in self.lengths if start + length in ends):
                if term := self._term(text[start:end]):
                    senses = self.targets[term]
                    if vocabulary:
                        senses = list(map(vocabulary.target.in_own_form, senses))
                    found.append(Occurrence(term, Span(start, end), tuple(filter(None, senses))))
                    reached = end
                    break
        return TermsOfLine(plain, first, [each for each in found if each.senses])

    def matches(self, line: str) -> list[str]:
        return list(dict.fromkeys(each.term for each in self.find(line).occurrences))

    def terms_for(self, line: str) -> list[str]:
        return self.find(line).senses

    def describe_use(self, used: set[str]) -> str:
        unused = [term for term in self.targets if term not in used]
        count = (
            f"The text has {len(used):,} of the glossary's {counted(len(self.targets), 'term')}."
        )
        if not unused:
            return count
        more = f" and {len(unused) - 5:,} more" if len(unused) > 5 else ""
        has_capitals = any(term != term.lower() for term in unused)
        hint = " Only a term in lower case matches any case." if has_capitals else ""
        return f"{count} It lacks {', '.join(map(repr, unused[:5]))}{more}.{hint}"

    def _term(self, words: str) -> str | None:
        """Return the source term that `words` spell, or None.

        A term in lower case matches any case, whether or not I has a dot, as in Turkish. Text in
        capitals shows no case, so it matches a term of any case.
        """
        dotted = words.replace("İ", "i")
        forms = (words, dotted.lower(), dotted.replace("I", "ı").lower())
        return next((form for form in forms if form in self.targets), self._by_capitals.get(words))


def _plain(text: str) -> str:
    return unicodedata.normalize("NFC", " ".join(text.split()))
