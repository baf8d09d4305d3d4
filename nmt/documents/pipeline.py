"""Translate units with their codes, for every format and for the server.

A unit's plurals are expanded (`icu.py`), its placeholders are found (`placeholder_detection.py`),
and it is divided into sentences (`segmentation.py`). The model gets each sentence whole, without
tags and with stand-ins for its placeholders (`placeholder_masking.py`). Word alignment then says
where the tags go (`tag_projection.py`). A match in a memory, or the draft of an earlier run, takes
the place of the model's translation (`known.py`).
"""

import dataclasses
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Literal, NamedTuple, Protocol

import numpy as np

from nmt.documents.hidden_text import Asides
from nmt.documents.icu import IcuMessage, Reading
from nmt.documents.inline_codes import Code, Piece, Unit, has_letters, joined
from nmt.documents.known import Known
from nmt.documents.memory_matches import Match, match_for, verbatim
from nmt.documents.placeholder_detection import Message
from nmt.documents.placeholder_masking import ATTEMPTS, GAP, UNK, Draft, MaskedSentence
from nmt.documents.plurals import has_over_two_forms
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
    origin: Literal["model", "memory"] = "model"
    is_new: bool = True  # The last run did not have this translation.

    def flagged(self, flag: str) -> "Checked":
        return self._replace(flags=in_order([flag, *self.flags]))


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
    known: Known
    match: Match | None = None
    translations: list[Translation] = field(default_factory=list)  # Without letters, it gets none.
    drafts: list[Draft] = field(default_factory=list)  # Each non-empty translation has a draft.
    finished: list[TranslatedSentence] = field(default_factory=list)


class _Text:
    """This class holds one reading of a unit on its way through the model."""

    def __init__(self, unit: Unit, reading: Reading, language: str) -> None:
        self.place, self.reading, self.message = unit.place, reading, Message(unit, reading.pieces)
        self.context, self.asides = unit.context, Asides(self.message.pieces)
        self.passage = Passage(self.asides.pieces, language, unit.place)
        self.sentences: list[_Sentence] = []

    def divide(self, known: Known, may_match: bool, with_links: bool) -> None:
        """Make the sentences. A text that a memory has as a whole stays one."""

        def sentence(span: range) -> _Sentence:
            words = passage.words[span.start : span.stop]
            masked = MaskedSentence(words, 0)
            has_prose = any(has_letters(word.text) for word in words)
            is_free = may_match and has_prose and masked.text not in known.pinned
            match = match_for(known.memories, masked, self.context) if is_free else None
            needs_alignment = with_links or passage.has_codes_within(span)
            return _Sentence(words, needs_alignment, masked, known, match)

        passage = self.passage
        self.sentences = list(map(sentence, passage.sentences))
        is_pinned = any(each.masked.text in known.pinned for each in self.sentences)
        if may_match and self.sentences[1:] and not (self.asides or is_pinned):
            whole = range(len(passage.words))
            if (one := sentence(whole)).match:
                passage.sentences, self.sentences = [whole], [one]

    def projected(self, rank: int) -> Projection:
        """Project the codes onto each sentence's alternative `rank`, or else onto its best one."""
        chosen = [
            each.finished[rank if rank < len(each.finished) else 0] for each in self.sentences
        ]
        return Projection(self.passage, chosen)


def translate_units(
    units: Sequence[Unit], model: Model, with_links: bool = False, known: Sequence[Known] = ()
) -> list[TranslatedUnit]:
    """Translate the units. `known` holds what is known already for each of them."""
    language, has_few_forms = model.languages[0] or "en", not has_over_two_forms(model.languages[1])
    results: dict[Unit, TranslatedUnit] = {}
    readings: dict[Unit, tuple[IcuMessage, list[_Text]]] = {}
    for unit, own in zip(units, known or [Known()] * len(units), strict=True):
        # A pair of texts does not say which of a language's many plural forms it has.
        may_match = bool(own.memories) and (has_few_forms or unit.count is None)
        if may_match and not with_links and (found := _verbatim(unit, own)):
            results[unit] = found
            continue
        message = IcuMessage(unit, model.languages)
        readings[unit] = message, [_Text(unit, each, language) for each in message.readings]
        for text in readings[unit][1]:
            text.divide(own, may_match and (has_few_forms or not message.readings[1:]), with_links)
    sentences = [each for _, texts in readings.values() for t in texts for each in t.sentences]
    _translate(sentences, model)
    _align(sentences, model)
    results |= {unit: _assembled(unit, *own, with_links) for unit, own in readings.items()}
    return [results[unit] for unit in units]


def _verbatim(unit: Unit, known: Known) -> TranslatedUnit | None:
    """Return the memory's translation of a unit that is one string, if it has the very same."""
    source, *others = joined(unit.pieces) or [""]
    if others or not isinstance(source, str) or not has_letters(text := source.strip()):
        return None
    match = None if text in known.pinned else verbatim(known.memories, text, unit.context)
    if not match or not Message(unit, [text]).has_the_codes_of(match.text):
        return None
    flags, is_new = ["ambiguous"] * match.has_rivals, known.keep_match(match.pair, match.has_rivals)
    row = Checked(unit.place, text, match.text, flags, 1.0, "memory", is_new)
    return TranslatedUnit([source.replace(text, match.text)], [row])


def _translate(sentences: list[_Sentence], model: Model) -> None:
    waiting = []
    for sentence in sentences:
        if sentence.match:
            sentence.translations = [Translation(sentence.match.text, 0.0, [], [])]
        elif any(has_letters(word.text) for word in sentence.words):
            waiting.append(sentence)
    for attempt in range(ATTEMPTS):
        masked = [
            MaskedSentence(each.words, attempt) if attempt else each.masked for each in waiting
        ]
        tries = [(s, m, s.known.translation(m.text)) for s, m in zip(waiting, masked, strict=True)]
        distinct = list(dict.fromkeys(tried.text for _, tried, draft in tries if not draft))
        found = dict(zip(distinct, model.translate(distinct) if distinct else [], strict=True))
        for sentence, tried, draft in tries:
            translations = [draft] if draft else found[tried.text]
            if not draft:
                sentence.known.keep_translation(tried.text, translations[0])
            if not attempt or tried.count_lost(translations[0].text) < _count_lost(sentence):
                sentence.masked, sentence.translations = tried, translations
        waiting = list(filter(_count_lost, waiting))


def _count_lost(sentence: _Sentence) -> int:
    return sentence.masked.count_lost(sentence.translations[0].text)


def _align(sentences: list[_Sentence], model: Model) -> None:
    for sentence in sentences:
        texts = (each.text for each in sentence.translations)
        sentence.drafts = [Draft(sentence.masked, text) for text in texts if text.strip()]
    to_align = {
        draft: sentence
        for sentence in sentences
        for draft in sentence.drafts
        if (sentence.needs_alignment or draft.lost) and draft.text != sentence.masked.text
    }
    stored = {draft: sentence.known.alignment(draft.pair) for draft, sentence in to_align.items()}
    weights = {draft: each for draft, each in stored.items() if each is not None}
    if new := [draft for draft in to_align if draft not in weights]:
        for draft, each in zip(new, model.align([draft.pair for draft in new]), strict=True):
            weights[draft] = to_align[draft].known.keep_alignment(draft.pair, each)
    for draft, sentence in to_align.items():
        if sentence.match:
            weights[draft] = sentence.match.steered(weights[draft], draft)
    for sentence in sentences:
        as_it_is = sentence.masked.untranslated
        sentence.finished = [
            as_it_is() if draft.text == sentence.masked.text else draft.finished(weights.get(draft))
            for draft in sentence.drafts
        ] or [as_it_is()]


def _assembled(
    unit: Unit, message: IcuMessage, texts: list[_Text], with_links: bool
) -> TranslatedUnit:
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
        if not any(text.message.is_broken(text.reading.pieces) for text in texts):
            versions.append(message.assembled())
        elif not rank:
            rows = [row.flagged("structure") for row in checked]
            return TranslatedUnit(list(unit.pieces), rows)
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
        codes = [word.code for word in sentence.words if word.code and not word.code.is_text]
        source, target = (_shown(each, "{…}", codes) for each in (sentence.words, words))
        row = Checked(text.place, source, target, in_order(flags), probability_of(best))
        if sentence.match:  # A person wrote it, so only what nmt did to it is checked.
            own = [flag for flag in row.flags if flag in ("placeholders", "markup")]
            own += ["ambiguous"] * sentence.match.has_rivals
            is_new = sentence.known.keep_match(sentence.match.pair, sentence.match.has_rivals)
            result.append(row._replace(flags=own, origin="memory", is_new=is_new))
        else:
            is_new = sentence.masked.text not in sentence.known.earlier.translations
            result.append(row._replace(is_new=is_new))
    return result


def _shown(words: Sequence[Word], for_a_code: str, numbered: Sequence[Code] = ()) -> str:
    """Join the words. Non-text placeholders show as `for_a_code`; if it is empty, all vanish.

    Several such placeholders get numbers, so that a reviewer can change their order.
    """

    def spelling(code: Code) -> str:
        if numbered[1:] and code in numbered:
            return f"{{…{numbered.index(code) + 1}}}"
        return code.native if code.is_text and for_a_code else for_a_code

    return as_text(words, spelling)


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
