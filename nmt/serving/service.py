"""Translate the texts or the file of one request. This part of the server knows no HTTP."""

import dataclasses
import functools
import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Generic, TypeVar

import numpy as np

from nmt.documents.copier import Copier, sentences_in
from nmt.documents.document import Document, translate_documents
from nmt.documents.file_formats import KINDS, SUFFIXES, format_by_name, format_of
from nmt.documents.formats.html import read_fragment
from nmt.documents.inline_codes import Unit, written
from nmt.documents.known import Known
from nmt.documents.memory import Memory
from nmt.documents.pipeline import Checked, Links, Model, translate_units
from nmt.documents.translation_job import Job, Untranslated
from nmt.documents.translator_adapter import TranslatorModel
from nmt.errors import NmtError
from nmt.inference.alignment import SentencePair
from nmt.inference.glossary import Glossary
from nmt.inference.options import Options
from nmt.inference.translator import Translator
from nmt.progress import Reporter, Silent
from nmt.serving.batch_scheduler import Scheduler
from nmt.serving.language_detection import Guess
from nmt.serving.language_pairs import Pairs, name_of
from nmt.text.directions import Direction
from nmt.text.languages import are_distinct_languages

Content = TypeVar("Content", str, bytes)

_PAIRS_ALIGNED_AT_ONCE = 32  # This number is small, since aligning holds up a lane's search.
_LINE_BREAK = r"\r\n|[\n\r\v\f\x85\u2028\u2029]"
_REMEDIES = {"encoding": "Save the file as UTF-8.", "format": "Give the file its usual suffix."}
_ADVICE = re.compile(rf"(?<=[.] )[A-Z][^.]*`({'|'.join(_REMEDIES)})\b[^`]*`[^.]*[.]$")


@dataclass
class Translated(Generic[Content]):
    content: Content
    checked: list[Checked] = field(default_factory=list)
    untranslated: list[Untranslated] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)
    alternatives: list[str] = field(default_factory=list)
    # Each link has the start and end of a source word, then those of the word that translates it.
    alignment: list[tuple[int, int, int, int]] = field(default_factory=list)
    detected: Guess | None = None


@dataclass(frozen=True)
class _SharedModel(TranslatorModel):
    """This model runs its alignments on the scheduler's thread, between the steps of a search."""

    scheduler: Scheduler = field(kw_only=True)

    def align(self, pairs: Sequence[SentencePair]) -> list[np.ndarray]:
        found = []
        for start in range(0, len(pairs), _PAIRS_ALIGNED_AT_ONCE):
            some = pairs[start : start + _PAIRS_ALIGNED_AT_ONCE]
            found += self.scheduler.run(functools.partial(super().align, some))
        return found


class Service:
    """The service translates for any number of threads at once. It detects a `source` of None."""

    def __init__(
        self,
        models: Sequence[tuple[Translator, Mapping[Direction, Direction]]],
        search: Mapping[str, Any],
        glossaries: Mapping[Direction, Glossary],
        memories: Mapping[Direction, Sequence[Memory]],
    ) -> None:
        """Index the models by language pair. If two have the same pair, the first serves it."""
        self.scheduler, self.search, self.glossaries = Scheduler(), search, glossaries
        self.memories = memories
        self._models: dict[Direction, tuple[Translator, Direction]] = {}
        for translator, directions in models:
            shared = dataclasses.replace(translator, searcher=self.scheduler.search)
            for public, own in sorted(directions.items()):
                self._models.setdefault(public, (shared, own))
        self.pairs = Pairs([(public, own) for public, (_, own) in self._models.items()])
        self._options = functools.lru_cache(256)(self._options_for)

    @property
    def first_pair(self) -> Direction:
        first = next(iter(self._models))
        trained = self._models[first][0].languages
        codes = trained.config.default_source, trained.config.default_target
        default = Direction(*(trained.locale_of(code or "") for code in codes))
        return default if default in self._models else first

    def translate_texts(
        self,
        texts: Sequence[str],
        source: str | None,
        target: str,
        is_html: bool,
        alternatives: int,
        with_alignment: bool,
    ) -> list[Translated[str]]:
        """Translate the texts of each language together. Those in `target` stay as they are."""
        results = [Translated(text) for text in texts]
        by_source: dict[str, list[int]] = {}
        for index, text in enumerate(texts):
            language = source
            if not language:
                name = f"Text {index + 1}" if texts[1:] else "The text"
                if is_html:
                    guess = self._source_of(read_fragment, target, name, text.encode())
                else:
                    guess = self.pairs.source_of(text, target, name)
                results[index].detected, language = guess, guess.language
            if language != target:
                by_source.setdefault(language, []).append(index)
        for language, indices in by_source.items():
            own, pair = [texts[index] for index in indices], Direction(language, target)
            model, known = self._model(pair, 0 if is_html else alternatives), self._known(pair)
            if is_html:
                found = _translate_fragments(own, model, known)
            else:
                found = _translate_lines(own, model, known, with_alignment)
            for index, each in zip(indices, found, strict=True):
                results[index] = dataclasses.replace(each, detected=results[index].detected)
        return results

    def translate_file(
        self, name: str, data: bytes, source: str | None, target: str, most_bytes: int
    ) -> Translated[bytes]:
        """Translate a file from `source`, or else from its stated or its detected language."""
        if not format_by_name(name):
            raise NmtError(f"{name} is not in a supported format: {', '.join(SUFFIXES)}")
        read, detected = KINDS[format_of(name, data)].read, None
        if not source:
            detected = self._source_of(read, target, name, data, most_bytes)
            source = detected.language
        if source == target:
            warning = f"{name} is in {name_of(target)} already, so it was left as it is."
            return Translated(data, warnings=[warning], detected=detected)
        model, reporter = self._model(Direction(source, target), 0), _Warnings()

        def choose_model(stated: str | None, _: str | None) -> Model:
            if stated and are_distinct_languages(stated, source):
                reporter.warn(
                    f"{name} says that it is in {stated}, but was translated from {source}."
                )
            return model

        job = Job(name, data, choose_model, reporter, most_bytes=most_bytes)
        job.known = self._known(Direction(source, target))
        translate_documents([document := read(job)])
        content = document.finished()
        if not job.checked:
            reporter.warn(f"{name} has no text that needs a translation.")
        return Translated(
            content, job.checked, job.untranslated, reporter.warnings, detected=detected
        )

    def _source_of(
        self,
        read: Callable[[Job], Document],
        target: str,
        name: str,
        data: bytes,
        most_bytes: int = 0,
    ) -> Guess:
        """Return the language that a document states, or else the one its prose seems to be in."""
        copier = Copier((None, target))
        rows = sentences_in(Job(name, data, copier.choose, Silent(), most_bytes=most_bytes), read)
        if stated := copier.stated and self.pairs.stated_source(copier.stated, target, name):
            return Guess(stated, 1.0)
        return self.pairs.source_of(" ".join(each.source for each in rows), target, name)

    def _known(self, pair: Direction) -> Known:
        return Known(self.memories.get(pair, ()))

    def _model(self, pair: Direction, alternatives: int) -> _SharedModel:
        self.pairs.check(pair)
        translator, options = self._models[pair][0], self._options(pair)
        return _SharedModel(
            lambda: translator, options, Silent(), alternatives, scheduler=self.scheduler
        )

    def _options_for(self, pair: Direction) -> Options:
        translator, own = self._models[pair]
        languages = translator.languages.choose(*own, Silent())
        return Options.checked(translator.search, self.search, languages, self.glossaries.get(pair))


class _Warnings(Reporter):
    """This reporter keeps a job's warnings for the client, whose text they may quote."""

    def __init__(self) -> None:
        super().__init__(quiet=True)
        self.warnings: list[str] = []

    def warn(self, message: str) -> None:
        self.warnings.append(for_a_client(message))


def for_a_client(message: str) -> str:
    """Reword a message's advice about an argument, which a client has no way to give."""
    return _ADVICE.sub(lambda found: _REMEDIES[found[1]], message).replace("`", "")


def _translate_lines(
    texts: Sequence[str], model: Model, known: Known, with_alignment: bool
) -> list[Translated[str]]:
    """Translate plain texts, and keep every line break.

    No sentence goes on across a tab, so one is put after each break, and taken out again. A text
    cannot just be cut into its lines, because a tag or an ICU plural may span several.
    """
    units = [Unit([re.sub(f"({_LINE_BREAK})", "\\1\t", text)], "q") for text in texts]
    results, found = [], translate_units(units, model, with_alignment, [known] * len(units))
    for source, each in zip(texts, found, strict=True):
        text, *others = dict.fromkeys(
            re.sub(f"({_LINE_BREAK})\t", r"\1", written(pieces))
            for pieces in (each.pieces, *each.alternatives)
        )
        alignment = _offsets(source, text, each.links) if each.links else []
        results.append(Translated(text, each.checked, alternatives=others, alignment=alignment))
    return results


def _translate_fragments(texts: Sequence[str], model: Model, known: Known) -> list[Translated[str]]:
    """Translate HTML fragments, each in a job of its own, so that each has its own flags."""
    jobs = [Job("q", text.encode(), lambda *_: model, Silent(), known=known) for text in texts]
    translate_documents(documents := list(map(read_fragment, jobs)))
    found = zip((each.finished_texts()[0] for each in documents), jobs, strict=True)
    return [Translated(text, job.checked, job.untranslated) for text, job in found]


def _offsets(source: str, text: str, links: Links) -> list[tuple[int, int, int, int]]:
    theirs = _find_in_turn(links.source_words, source)
    ours = _find_in_turn(links.target_words, text)
    pairs = zip((theirs[index] for index in links.sources), ours, strict=True)
    return [(*first, *second) for first, second in pairs if first and second]


def _find_in_turn(words: Sequence[str], text: str) -> list[tuple[int, int] | None]:
    spans: list[tuple[int, int] | None] = []
    reached = 0
    for word in words:
        start = text.find(word, reached)
        reached = reached if start < 0 else start + len(word)
        spans.append(None if start < 0 else (start, reached))
    return spans
