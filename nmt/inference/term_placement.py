"""Put a glossary's terms into translations, each in the place of the model's own word for it.

A search that only has to contain a term pays about as much for it anywhere, while the source still
asks for the model's own word. So it tends to write both. Here the model first translates freely.
Where that draft lacks a term, the model's own words are found and replaced.

The source is also translated again with the terms written into it, by a search that must contain
them. That gives the forms of the words around a term. It gives the whole translation if the draft
has no words to replace.
"""

import dataclasses
import itertools
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

import numpy as np
from rapidfuzz.distance import Levenshtein

from nmt.inference.alignment import SentencePair, soft_alignments, words_of_tokens
from nmt.inference.forced_decoding import token_log_probs
from nmt.inference.glossary import Occurrence, TermsOfLine, places_of
from nmt.inference.options import Options
from nmt.inference.own_words import OwnWords, overlap, own_words
from nmt.search.beams import Hypothesis, Request
from nmt.search.engine import beam_width, longest_sentence
from nmt.text.words import Span, word_spans

if TYPE_CHECKING:
    from nmt.inference.chunk_translator import ChunkTranslator

_FEWEST_RETRIES = 4  # The second search gives at least this many translations to choose from.
_AGREEING = 3  # This many words on each side of a term may change their form.
_ENDING = 2  # Two forms of a word differ in at most this many letters.


@dataclass
class _Gap:
    """A gap is an occurrence of a source term for which a draft has none of the senses."""

    occurrence: Occurrence
    own: OwnWords | None
    sense: str


@dataclass
class _Draft:
    sentence: int
    rank: int
    request: Request
    terms: TermsOfLine
    hypothesis: Hypothesis
    text: str
    gaps: list[_Gap] = field(default_factory=list)

    def with_terms(self, gaps: Iterable[_Gap]) -> str:
        edits = [(gap.own.span, gap.sense) for gap in gaps if gap.own]
        for number, (span, sense) in enumerate(edits):
            if not span.start and self.text[0].isupper() and sense.islower():
                edits[number] = span, sense[0].title() + sense[1:]
        return _edited(self.text, edits)

    def is_rid_of_own_words(self, text: str) -> bool:
        """Say whether `text` has the model's own words less often than the draft has."""
        found = [self.text[slice(*gap.own.span)] for gap in self.gaps if gap.own]
        expected = self.with_terms(self.gaps)
        return all(text.count(each) <= expected.count(each) for each in found)


@dataclass(frozen=True)
class TermPlacer:
    translator: "ChunkTranslator"
    options: Options

    def place(
        self,
        sentences: Sequence[tuple[Request, TermsOfLine]],
        found: Sequence[list[Hypothesis]],
    ) -> list[list[Hypothesis]]:
        """Return the hypotheses with their terms. Each keeps its draft's rank and score."""
        config = self.options.search
        wanted = config.mbr or (config.beam if config.is_reranked else config.nbest)
        results, drafts = list(found), []
        for number, (request, terms) in enumerate(sentences):
            if terms.occurrences:
                results[number] = found[number][:wanted]
                for rank, each in enumerate(results[number]):
                    drafts.append(_Draft(number, rank, request, terms, each, self._text(each.ids)))
        drafts = [each for each in drafts if each.terms.in_doubt(each.text)]
        self._find_gaps(drafts)
        drafts = [each for each in drafts if each.gaps]
        self._choose_senses(drafts)
        mended = list(map(self._mended, drafts, self._retries(drafts)))
        scores = self._log_probs([each.request.source for each in drafts], mended)
        for draft, ids, own in zip(drafts, mended, scores, strict=True):
            hypothesis = draft.hypothesis._replace(ids=ids, token_scores=own)
            results[draft.sentence][draft.rank] = hypothesis
        return results

    def _find_gaps(self, drafts: Sequence[_Draft]) -> None:
        translator, leading = self.translator, self.options.languages.leading
        pairs = [_pair(each) for each in drafts]
        ids = [each.request.source for each in drafts], [each.hypothesis.ids for each in drafts]
        aligned = soft_alignments(translator.models[0], translator.vocabulary, leading, pairs, ids)
        sources, targets = [], []
        for draft in drafts:
            doubted = draft.terms.in_doubt(draft.text)
            without = (self._source(draft, [(each.span, "")]) for each in doubted)
            sources += [draft.request.source, *without]
            targets += [draft.hypothesis.ids] * (1 + len(doubted))
        scores = (np.array(each[:-1]) for each in self._log_probs(sources, targets))

        for draft, pair, weights in zip(drafts, pairs, aligned, strict=True):
            words, whole = pair.target_words, next(scores)
            tokens = words_of_tokens(
                translator.vocabulary.target, draft.hypothesis.ids, draft.text, words
            )
            # Neither the user's prefix nor another term may be replaced.
            taken = [Span(0, len(self._text(draft.request.prefix)))]
            doubted = draft.terms.in_doubt(draft.text)
            for each in set(draft.terms.occurrences) - set(doubted):
                taken += places_of(each.senses, draft.text)
            for each in doubted:
                free = np.array([not any(overlap(w, t) for t in taken) for w in words], bool)
                own = own_words(pair, each.span, weights, (whole - next(scores)) @ tokens, free)
                places = places_of(each.senses, draft.text, in_compounds=True)
                if own:
                    taken.append(own.span)
                    is_met = any(overlap(own.span, place) for place in places)
                else:  # The model may have written one word for two occurrences.
                    is_met = bool(places)
                if not is_met:
                    draft.gaps.append(_Gap(each, own, each.senses[0]))
            # A repeated term needs no place of its own if another occurrence gives it one.
            placed = {gap.occurrence.term for gap in draft.gaps if gap.own}
            draft.gaps = [g for g in draft.gaps if g.own or g.occurrence.term not in placed]

    def _choose_senses(self, drafts: Sequence[_Draft]) -> None:
        """Give each gap the sense with which the model finds its draft most probable."""
        choices = [(d, gap) for d in drafts for gap in d.gaps if len(gap.occurrence.senses) > 1]
        sources, targets = [], []
        for draft, gap in choices:
            for sense in gap.occurrence.senses:
                text = draft.with_terms([dataclasses.replace(gap, sense=sense)])
                sources.append(draft.request.source)
                targets.append(self._ids(text if gap.own else sense)[: self._room])
        totals = map(sum, self._log_probs(sources, targets))
        for _, gap in choices:
            senses = gap.occurrence.senses
            gap.sense = senses[np.argmax(list(itertools.islice(totals, len(senses))))]

    def _retries(self, drafts: Sequence[_Draft]) -> list[list[Hypothesis]]:
        """Translate each source again, with its gaps' terms in it and all its terms required."""
        target, config = self.translator.vocabulary.target, self.options.search
        requests, keys = {}, []
        for draft in drafts:
            chosen = {gap.occurrence: gap.sense for gap in draft.gaps}
            senses = (chosen.get(x) or x.sense_in(draft.text) for x in draft.terms.occurrences)
            terms = tuple(
                filter(None, (tuple(target.encode_term(x)) for x in dict.fromkeys(senses)))
            )
            source = self._source(draft, [(each.span, sense) for each, sense in chosen.items()])
            keys.append(key := (draft.sentence, tuple(source), terms))
            requests[key] = dataclasses.replace(draft.request, source=source, terms=terms)
        nbest = min(max(_FEWEST_RETRIES, config.nbest), beam_width(config, has_terms=True))
        options = dataclasses.replace(self.options, search=dataclasses.replace(config, nbest=nbest))
        found = self.translator.search_all(list(requests.values()), options) if requests else []
        by_key = dict(zip(requests, found, strict=True))
        return [by_key[key][:nbest] for key in keys]

    def _mended(self, draft: _Draft, retries: Sequence[Hypothesis]) -> list[int]:
        """Return the ids of the draft with its terms, or else those of a second translation."""
        texts = [self._text(each.ids) for each in retries]
        clean = [n for n, text in enumerate(texts) if draft.is_rid_of_own_words(text)]
        has_compound = any(gap.own and gap.own.is_compound for gap in draft.gaps)
        if self._may_edit and all(gap.own for gap in draft.gaps) and not (has_compound and clean):
            text = draft.with_terms(draft.gaps)
            for sense in dict.fromkeys(gap.sense for gap in draft.gaps) if clean else ():
                text = _agreeing(text, texts[clean[0]], sense)
            ids, prefix = self._ids(text), list(draft.request.prefix)
            if len(ids) <= self._room and ids[: len(prefix)] == prefix:
                return ids
        choices = [retries[n] for n in clean] or retries or [draft.hypothesis]
        return choices[min(draft.rank, len(choices) - 1)].ids

    @property
    def _may_edit(self) -> bool:
        """Say whether an edit is safe. Only a search can keep the rules that span several words."""
        config = self.options.search
        has_phrases = any(len(word_spans(each)) > 1 for each in config.banned_words)
        has_rules = config.no_repeat_ngram or config.min_len > 1 or config.processors
        return not (has_phrases or has_rules) and self.translator.vocabulary.target.brackets is None

    @property
    def _room(self) -> int:
        leading = self.options.languages.leading
        return longest_sentence(self.translator.models) - max(map(len, leading))

    def _source(self, draft: _Draft, edits: Iterable[tuple[Span, str]]) -> Sequence[int]:
        """Return the ids of the edited source, or of the source itself if those are too many."""
        text = " ".join(_edited(draft.terms.text, edits).split())
        (ids,) = self.translator.vocabulary.source.encode([text])
        return ids if len(ids) <= self._room else draft.request.source

    def _text(self, ids: Sequence[int]) -> str:
        return self.translator.vocabulary.target.decode(ids).strip()

    def _ids(self, text: str) -> list[int]:
        target = self.translator.vocabulary.target
        return target.encode([target.in_own_form(text)])[0]

    def _log_probs(
        self, sources: Sequence[Sequence[int]], targets: Sequence[Sequence[int]]
    ) -> list[list[float]]:
        leading = self.options.languages.leading
        found = token_log_probs(
            self.translator.models,
            [self.translator.with_leading(ids, leading) for ids in sources],
            [[*leading.target, *ids] for ids in targets],
        )
        return [each[len(leading.target) :] for each in found]


def _pair(draft: _Draft) -> SentencePair:
    source = draft.terms.text
    words = [word for word in word_spans(source) if word.start >= draft.terms.start]
    return SentencePair(source, words, draft.text, word_spans(draft.text))


def _edited(text: str, edits: Iterable[tuple[Span, str]]) -> str:
    for span, new in sorted(edits, reverse=True):
        text = text[: span.start] + new + text[span.end :]
    return text


def _agreeing(text: str, example: str, term: str) -> str:
    """Give the term and the words around it the forms that they have in `example`.

    Articles and adjectives that agreed with the model's own word may not agree with the term.
    """
    edits: dict[Span, str] = {}
    places = (places_of([term], each) for each in (text, example))
    for ours, theirs in zip(*places, strict=False):
        for side, own_side in zip(_around(text, ours), _around(example, theirs), strict=True):
            for word, other in zip(side, own_side, strict=False):
                old, new = text[slice(*word)], example[slice(*other)]
                if old[0] != new[0] or Levenshtein.distance(old, new) > _ENDING:
                    break
                if old.isalpha() and new.isalpha():
                    edits[word] = new
    return _edited(text, edits.items())


def _around(text: str, place: Span) -> tuple[list[Span], list[Span]]:
    """Return the words before `place` and those from its last word on, the nearest first."""
    words = word_spans(text)
    before = [word for word in reversed(words) if word.end <= place.start]
    return before[:_AGREEING], [word for word in words if word.end >= place.end][: 1 + _AGREEING]
