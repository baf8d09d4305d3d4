"""Translate units with their codes, for every format and for the server.

A unit's plurals are expanded (`icu.py`), its placeholders are found (`placeholder_detection.py`),
and it is divided into sentences (`segmentation.py`). The model gets each sentence whole, without
tags and with stand-ins for its placeholders (`placeholder_masking.py`). Word alignment then says
where the tags go (`tag_projection.py`).
"""

import dataclasses
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import NamedTuple, Protocol

import numpy as np

from nmt.documents.hidden_text import Asides
from nmt.documents.icu import IcuMessage, Reading
from nmt.documents.inline_codes import Piece, Unit, has_letters
from nmt.documents.placeholder_detection import Message
from nmt.documents.placeholder_masking import ATTEMPTS, GAP, UNK, Draft, MaskedSentence
from nmt.documents.segmentation import Passage, Word, as_text
from nmt.documents.tag_projection import Projection, TranslatedSentence
from nmt.inference.alignment import SentencePair
from nmt.inference.quality_flags import flags_of, in_order, probability_of
from nmt.inference.segments import Translation


class Model(Protocol):
    """A model is a translator whose languages and settings are already chosen."""

    @property
    def languages(self) -> tuple[str | None, str | None]: ...

    def translate(self, sentences: Sequence[str]) -> list[list[Translation]]:
        """Return the best translation of each sentence, followed by any alternatives."""

    def align(self, pairs: Sequence[SentencePair]) -> list[np.ndarray]:
        """Return each pair's word alignment, [target words, source words]. Each row sums to 1."""


class Checked(NamedTuple):
    """A reviewer sees these facts about each translated sentence."""

    place: str
    source: str
    translation: str
    flags: list[str]
    probability: float


class Links(NamedTuple):
    source_words: list[str]
    target_words: list[str]
    sources: list[int]  # Each target word comes mostly from the source word with this index.


@dataclass
class TranslatedUnit:
    pieces: list[Piece]
    checked: list[Checked]
    alternatives: list[list[Piece]] = field(default_factory=list)
    links: Links | None = None


@dataclass(eq=False)
class _Sentence:
    words: list[Word]
    needs_alignment: bool
    masked: MaskedSentence
    translations: list[Translation] = field(default_factory=list)  # Without letters, it gets none.
    drafts: list[Draft] = field(default_factory=list)  # Each non-empty translation has a draft.
    finished: list[TranslatedSentence] = field(default_factory=list)


class _Text:
    """This class holds one reading of a unit on its way through the model."""

    def __init__(self, unit: Unit, reading: Reading, language: str, with_links: bool) -> None:
        self.place, self.reading, self.message = unit.place, reading, Message(unit, reading.pieces)
        self.asides = Asides(self.message.pieces)
        self.passage = Passage(self.asides.pieces, language, unit.place)
        self.sentences = []
        for each in self.passage.sentences:
            words = self.passage.words[each.start : each.stop]
            needs_alignment = with_links or self.passage.has_codes_within(each)
            self.sentences.append(_Sentence(words, needs_alignment, MaskedSentence(words, 0)))

    def projected(self, rank: int) -> Projection:
        """Project the codes onto each sentence's alternative `rank`, or else onto its best one."""
        chosen = [
            each.finished[rank if rank < len(each.finished) else 0] for each in self.sentences
        ]
        return Projection(self.passage, chosen)


def translate_units(
    units: Sequence[Unit], model: Model, with_links: bool = False
) -> list[TranslatedUnit]:
    language = model.languages[0] or "en"
    messages = [IcuMessage(unit.pieces, model.languages, unit.place) for unit in units]
    texts = [
        [_Text(unit, reading, language, with_links) for reading in message.readings]
        for unit, message in zip(units, messages, strict=True)
    ]
    sentences = [sentence for own in texts for text in own for sentence in text.sentences]
    _translate(sentences, model)
    _align(sentences, model)
    return [_assembled(*each, with_links) for each in zip(messages, texts, strict=True)]


def _translate(sentences: list[_Sentence], model: Model) -> None:
    waiting = [s for s in sentences if any(has_letters(word.text) for word in s.words)]
    for attempt in range(ATTEMPTS):
        masked = [
            MaskedSentence(each.words, attempt) if attempt else each.masked for each in waiting
        ]
        distinct = list(dict.fromkeys(each.text for each in masked))
        found = dict(zip(distinct, model.translate(distinct) if distinct else [], strict=True))
        for sentence, tried in zip(waiting, masked, strict=True):
            translations = found[tried.text]
            if not attempt or tried.count_lost(translations[0].text) < _count_lost(sentence):
                sentence.masked, sentence.translations = tried, translations
        waiting = list(filter(_count_lost, waiting))


def _count_lost(sentence: _Sentence) -> int:
    return sentence.masked.count_lost(sentence.translations[0].text)


def _align(sentences: list[_Sentence], model: Model) -> None:
    for sentence in sentences:
        texts = (each.text for each in sentence.translations)
        sentence.drafts = [Draft(sentence.masked, text) for text in texts if text.strip()]
    to_align = [
        draft
        for sentence in sentences
        for draft in sentence.drafts
        if (sentence.needs_alignment or draft.lost) and draft.text != sentence.masked.text
    ]
    found = model.align([draft.pair for draft in to_align]) if to_align else []
    weights = dict(zip(to_align, found, strict=True))
    for sentence in sentences:
        as_it_is = sentence.masked.untranslated
        sentence.finished = [
            as_it_is() if draft.text == sentence.masked.text else draft.finished(weights.get(draft))
            for draft in sentence.drafts
        ] or [as_it_is()]


def _assembled(message: IcuMessage, texts: list[_Text], with_links: bool) -> TranslatedUnit:
    ranks = max((len(each.finished) for text in texts for each in text.sentences), default=1)
    versions, checked, links = [], [], None
    for rank in range(ranks):
        for text in texts:
            projection = text.projected(rank)
            text.reading.pieces = text.message.restored(text.asides.restored(projection.pieces()))
            if not rank:
                checked += _checked(text, projection)
                is_in_order = len(texts) == 1 and not text.asides
                links = _links(projection) if with_links and is_in_order else None
        versions.append(message.assembled())
    return TranslatedUnit(versions[0], checked, versions[1:], links)


def _checked(text: _Text, projection: Projection) -> list[Checked]:
    result, has_lost_any = [], text.message.has_lost_any(text.reading.pieces)
    for index, sentence in enumerate(text.sentences):
        if not sentence.translations:
            continue
        best, words = sentence.translations[0], sentence.finished[0].words
        # The checks compare the two texts without their placeholders.
        source, target = (_shown(each, "") for each in (sentence.words, words))
        flags = flags_of(source, dataclasses.replace(best, text=target if sentence.drafts else ""))
        if UNK in best.text and GAP not in target:
            flags = [flag for flag in flags if flag != "unknown"]
        if target.count(GAP) > source.count(GAP):
            flags.append("unknown")
        if has_lost_any or (sentence.drafts and sentence.drafts[0].is_doubtful):
            flags.append("placeholders")
        if index in projection.crowded:
            flags.append("markup")
        source, target = (_shown(each, "{…}") for each in (sentence.words, words))
        result.append(Checked(text.place, source, target, in_order(flags), probability_of(best)))
    return result


def _shown(words: Sequence[Word], for_a_code: str) -> str:
    """Join the words. Non-text placeholders show as `for_a_code`; if it is empty, all vanish."""
    return as_text(words, lambda code: code.native if code.is_text and for_a_code else for_a_code)


def _links(projection: Projection) -> Links:
    sources = []
    for start, (_, weights) in zip(projection.source_edges, projection.sentences, strict=False):
        assert weights is not None
        sources += (start + weights.argmax(1)).tolist()
    source_words, target_words = (
        [_shown([word], "{…}") for word in words]
        for words in (projection.passage.words, projection.words)
    )
    return Links(source_words, target_words, sources)
