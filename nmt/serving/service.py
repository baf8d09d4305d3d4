"""What the server does, apart from HTTP: its language pairs, and translating for one request."""

import dataclasses
import functools
import itertools
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from nmt.documents.html import translate_fragments
from nmt.documents.inline import Unit, written
from nmt.documents.job import Job
from nmt.documents.kinds import KINDS, SUFFIXES, format_by_name
from nmt.documents.model import TranslatorModel
from nmt.documents.units import Links, translate_units
from nmt.errors import NmtError
from nmt.inference.alignment import SentencePair, along_the_diagonal
from nmt.inference.options import Options
from nmt.inference.segments import Translation
from nmt.inference.translator import Translator
from nmt.model.languages import ModelLanguages
from nmt.progress import Silent
from nmt.serving.scheduler import Scheduler
from nmt.text.directions import Direction
from nmt.text.languages import english_name, likely_languages, short_code, spellings_of

_ALIASES = {"zt": "zh-Hant", "pb": "pt-BR"}  # LibreTranslate's own codes.
_LONGEST_CODE = 40
_PAIRS_ALIGNED_AT_ONCE = 32  # Meanwhile no step is taken for anyone.
_SURE = 0.999
_ENOUGH_TO_BE_SURE = 25  # Characters.


class TranslatedText(NamedTuple):
    text: str
    alternatives: list[str]
    # For each word of `text`: where its source word starts and ends, and then where it does.
    alignment: list[tuple[int, int, int, int]]


def directions_of(
    folder: Path, sources: Sequence[str], targets: Sequence[str]
) -> dict[Direction, Direction]:
    """For each pair as clients write it, the pair as the model does.

    `sources` and `targets` narrow the choice, or name the languages of a model that does not.
    """
    trained = ModelLanguages.read(folder)
    config, codes = trained.config, trained.codes
    if not (own := trained.directions):
        stated = (config.source_lang, config.target_lang)
        theirs = codes if trained.takes_any_direction else list(filter(None, stated[:1]))
        ours = codes or list(filter(None, stated[1:]))
        pairs = itertools.product(
            theirs or sources or filter(None, [config.default_source]),
            ours or targets or filter(None, [config.default_target]),
        )
        own = [Direction(*pair) for pair in pairs if pair[0] != pair[1]]
    if not own:
        raise NmtError(
            f"{folder} does not name its languages. Give `source_lang` and `target_lang`."
        )
    for side, wanted in enumerate((sources, targets)):
        present = {each[side] for each in own}
        kept = {code for each in wanted for code in spellings_of(each, present)}
        own = [each for each in own if each[side] in kept or not wanted]
    short = functools.cache(short_code)
    return {Direction(*map(short, each)): each for each in reversed(own)}


@dataclass(frozen=True)
class _SharedModel(TranslatorModel):
    scheduler: Scheduler | None = None

    def align(self, pairs: Sequence[SentencePair]) -> list[np.ndarray]:
        assert self.scheduler
        found = []
        for start in range(0, len(pairs), _PAIRS_ALIGNED_AT_ONCE):
            some = pairs[start : start + _PAIRS_ALIGNED_AT_ONCE]
            found += self.scheduler.run(functools.partial(super().align, some))
        return found


class Service:
    """Any number of threads may use it at once."""

    def __init__(
        self,
        models: Sequence[tuple[Translator, Mapping[Direction, Direction]]],
        search: Mapping[str, Any],
    ) -> None:
        """Of two models with the same pair, the first gets it."""
        self.scheduler, self.search = Scheduler(), search
        self._pairs: dict[Direction, tuple[Translator, Direction]] = {}
        for translator, directions in models:
            shared = dataclasses.replace(translator, searcher=self.scheduler.search)
            for public, own in sorted(directions.items()):
                self._pairs.setdefault(public, (shared, own))
        self.targets: dict[str, list[str]] = {code: [] for code in itertools.chain(*self._pairs)}
        for source, target in self._pairs:
            self.targets[source].append(target)
        self.find = functools.lru_cache(256)(self._find)
        self._options = functools.lru_cache(256)(self._options_for)

    @property
    def first_pair(self) -> Direction:
        first = next(iter(self._pairs))
        config = self._pairs[first][0].models[0].config
        default = Direction(
            *(short_code(x or "") for x in (config.default_source, config.default_target))
        )
        return default if default in self._pairs else first

    def name_of(self, code: str) -> str:
        variety = code.partition("-")[2]
        return f"{english_name(code)} ({variety})" if variety else english_name(code)

    def detect(self, text: str) -> list[tuple[str, float]]:
        """The served languages that it may be in, the likeliest first, with their chances."""
        return likely_languages(text, self.targets) or [(self.first_pair.source, 0.0)]

    def source_of(self, text: str, target: str) -> tuple[str, float]:
        """The likeliest that can be translated into `target`. Any other counts only if sure."""
        ranked = self.detect(text)
        if len(text) >= _ENOUGH_TO_BE_SURE and ranked[0][1] > _SURE:
            return ranked[0]
        usable = (each for each in ranked if target in self.targets[each[0]])
        fallback = next((code for code, own in self.targets.items() if target in own), target)
        return next(usable, (fallback, 0.0))

    def translate_texts(
        self, texts: Sequence[str], pair: Direction, alternatives: int, with_alignment: bool
    ) -> list[TranslatedText]:
        if pair.source == pair.target:
            return [TranslatedText(text, [], []) for text in texts]
        units = [Unit([text], f"Text {number}") for number, text in enumerate(texts, 1)]
        found = translate_units(units, self._model(pair, alternatives), with_alignment)
        results = []
        for source, each in zip(texts, found, strict=True):
            text, *others = dict.fromkeys(map(written, [each.pieces, *each.alternatives]))
            alignment = _offsets(source, text, each.links) if each.links else []
            results.append(TranslatedText(text, others, alignment))
        return results

    def translate_html(self, texts: Sequence[str], pair: Direction) -> list[TranslatedText]:
        if pair.source != pair.target:
            texts = translate_fragments(texts, self._job("q", b"", pair, 0))
        return [TranslatedText(text, [], []) for text in texts]

    def translate_file(
        self, name: str, data: bytes, source: str | None, target: str, most_bytes: int
    ) -> bytes:
        """Without `source`, the language is told from the file's text."""
        if not (format := format_by_name(name)):
            raise NmtError(f"{name} is not in a supported format: {', '.join(SUFFIXES)}")
        translate = KINDS[format].translate
        if not source:
            reader = _Reader(Direction(self.source_of("", target)[0], target))
            translate(Job(name, data, lambda *_: reader, Silent(), most_bytes=most_bytes))
            source, _ = self.source_of(" ".join(reader.sentences), target)
        if source == target:
            return data
        return translate(self._job(name, data, Direction(source, target), most_bytes))

    def _job(self, name: str, data: bytes, pair: Direction, most_bytes: int) -> Job:
        model = self._model(pair, 0)
        return Job(name, data, lambda *_: model, Silent(), most_bytes=most_bytes)

    def _model(self, pair: Direction, alternatives: int) -> _SharedModel:
        if pair not in self._pairs:
            names = [f"{self.name_of(code)} ({code})" for code in pair]
            raise NmtError(f"{names[1]} is not available as a target language from {names[0]}")
        translator = self._pairs[pair][0]
        options = self._options(pair)
        return _SharedModel(lambda: translator, options, Silent(), alternatives, self.scheduler)

    def _options_for(self, pair: Direction) -> Options:
        translator, own = self._pairs[pair]
        languages = translator.languages.choose(*own, Silent())
        return Options.checked(translator.search, self.search, None, False, None, languages)

    def _find(self, code: str) -> str:
        wanted = _ALIASES.get(code.lower(), code)
        found = spellings_of(wanted, self.targets) if len(code) <= _LONGEST_CODE else []
        if not found:
            raise NmtError(f"{code[:_LONGEST_CODE]} is not supported. See /languages")
        return found[0]


class _Reader:
    """A model that only takes note of a file's sentences."""

    def __init__(self, languages: Direction) -> None:
        self.languages, self.sentences = languages, list[str]()

    def translate(self, sentences: Sequence[str]) -> list[list[Translation]]:
        self.sentences += sentences
        return [[Translation(text, 0.0, [], [])] for text in sentences]

    def align(self, pairs: Sequence[SentencePair]) -> list[np.ndarray]:
        return list(map(along_the_diagonal, pairs))


def _offsets(source: str, text: str, links: Links) -> list[tuple[int, int, int, int]]:
    theirs, ours = (
        _find_in_turn(links.source_words, source),
        _find_in_turn(links.target_words, text),
    )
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
