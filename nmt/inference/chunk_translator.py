"""Translate a chunk of lines: cut them into segments, search, and join the results."""

import dataclasses
import functools
import itertools
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

from nmt.config.sections.search import SearchConfig
from nmt.data.factors import Factors, with_factors
from nmt.errors import NmtError
from nmt.inference.alignment import word_links
from nmt.inference.candidates import Candidate, best_of, candidates_of
from nmt.inference.capitals import Capitals, Recased
from nmt.inference.forced_decoding import token_log_probs
from nmt.inference.glossary import TermsOfLine
from nmt.inference.options import Options
from nmt.inference.plugin_processors import Processors
from nmt.inference.quality_flags import CANNOT_READ
from nmt.inference.reranking import Reranker
from nmt.inference.segments import (
    CANNOT_WRITE_TERM,
    HIT_LIMIT,
    WROTE_UNK,
    Chunk,
    LineCutter,
    Segment,
    Translation,
    join_segments,
)
from nmt.inference.term_placement import TermPlacer
from nmt.model.languages import ModelLanguages
from nmt.model.shortlist import HOW_TO_LEARN, Shortlists
from nmt.model.transformer import Transformer
from nmt.progress import Advance, Reporter, counted, name_lines
from nmt.runtime.backend_flags import without_cudnn_attention
from nmt.search.beams import Hypothesis, Request, TreeRequest
from nmt.search.decoder import Decoder
from nmt.search.engine import longest_sentence
from nmt.search.scheduling import search
from nmt.search.shortlist import ShortlistedOutput
from nmt.storage.files import hash_text
from nmt.text.directions import listed
from nmt.text.sentences import sentence_ends
from nmt.tokenizers.base import Vocabulary
from nmt.tokenizers.language_tokens import LeadingIds

_LINES_WITHOUT_TERMS = 20  # A glossary that matches none of this many lines earns a warning.


class _Task(NamedTuple):
    """A task holds one segment to translate, with its request for the search."""

    line: int  # This is the index of the segment's line in the chunk.
    segment: Segment
    terms: TermsOfLine
    request: Request
    recased: Recased | None  # The model gets this in place of a text in capitals.
    prefix: str


class _Pairs(NamedTuple):
    """These lists hold the ids of those sentence pairs that are short enough for the model."""

    sources: list[list[int]]
    targets: list[list[int]]
    fits: list[bool]  # This says for each of the chunk's pairs whether it is among them.
    too_long: str | None  # This names the others.


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class ChunkTranslator:
    """This class is the part of a `Translator` that nmt's own commands call."""

    decoder: Decoder
    vocabulary: Vocabulary
    reporter: Reporter
    shortlists: Shortlists | None = None
    searcher: Callable[..., list[list[Hypothesis]]] | None = None  # A server passes its own search.
    reranker: Reranker = dataclasses.field(default_factory=Reranker)

    @functools.cached_property
    def languages(self) -> ModelLanguages:
        return ModelLanguages(self.models[0].config, self.vocabulary)

    @property
    def models(self) -> Sequence[Transformer]:
        """Return the one model, or the members of an ensemble."""
        return self.decoder.models

    @property
    def search(self) -> SearchConfig:
        """Return the first model's default search settings."""
        return self.models[0].config.search

    def longest_input(self, options: Options) -> int:
        """Return the most tokens of text that one segment may have."""
        room = longest_sentence(self.models) - len(options.languages.leading.source)
        return min(options.search.max_input_tokens, room)

    @without_cudnn_attention()
    def translate_chunk(
        self, chunk: Chunk, options: Options, advance: Advance | None = None
    ) -> list[list[Translation]]:
        """Return up to `nbest` translations of each line. A blank line gets one blank one."""
        config, (source, target) = options.search, self.vocabulary
        languages = options.languages
        self._check_factors(chunk)
        needed_tags = self.models[0].config.source_tags
        if source.needs_tag and not languages.leading.source:
            needed_tags = needed_tags or source.tags
        language = languages.source or "en"
        cutter = LineCutter(source, language, self.longest_input(options), needed_tags)
        lines = [source.in_own_form(target.as_source(line)) for line in chunk.lines]
        tasks, warnings = list[_Task](), []
        for index, whole in enumerate(map(Segment, lines, source.encode(lines))):
            segments, about_input = cutter.cut(whole, self._splits(chunk, index, options))
            if (typed := self._typed_language(whole.ids)) and languages.target not in (None, typed):
                about_input.append(f"its own tag asks for {typed}, which overrides `target_lang`")
            warnings.append(about_input)
            own = [self._task(chunk, index, n, each, options) for n, each in enumerate(segments)]
            tasks += self._with_factors(chunk, index, own) if self.factors.labels else own

        found = self._search_tasks(tasks, options, advance)
        if advance:  # The search counted no blank line, and counted a divided line several times.
            advance(len(lines) - len(tasks))
        by_line: list[list[tuple[list[Translation], Segment]]] = [[] for _ in lines]
        for task, translations in zip(tasks, self._describe(tasks, found, options), strict=True):
            by_line[task.line].append((translations, task.segment))

        results = []
        by_score = not (config.reports_samples or config.mbr)
        for line, parts, about_input in zip(chunk.lines, by_line, warnings, strict=True):
            if parts:
                joined = join_segments(parts, config.nbest, by_score)
            else:
                joined = [Translation("", 0.0, [], [], [] if options.alignments else None)]
            results.append(
                [each.amended(target.finish(each.text, line), about_input) for each in joined]
            )
        return results

    @without_cudnn_attention()
    def score_chunk(self, chunk: Chunk, leading: LeadingIds) -> list[list[float]]:
        """Return what `log_probs` returns, for the chunk's lines and their references."""
        sources, targets, fits, too_long = self.encode_pairs(chunk, leading)
        if too_long:
            self.reporter.warn(f"{too_long}, so not scored.")
        found = iter(token_log_probs(self.models, sources, targets))
        return [next(found)[len(leading.target) :] if fit else [] for fit in fits]

    def encode_pairs(self, chunk: Chunk, leading: LeadingIds) -> _Pairs:
        """Encode the chunk's lines and their references, with any language tokens."""
        longest = longest_sentence(self.models) - max(map(len, leading))
        sides = zip(self.vocabulary, (chunk.lines, chunk.references or []), strict=True)
        sources, targets = (t.encode([t.in_own_form(x.strip()) for x in text]) for t, text in sides)
        fits = [max(map(len, pair)) <= longest for pair in zip(sources, targets, strict=True)]
        self._check_factors(chunk)
        for number, cells in enumerate(chunk.factors or ()):
            added = self.factors.of_one(sources[number], cells) if sources[number] else []
            sources[number] = with_factors(sources[number], added)
        too_long = [number for number, fit in enumerate(fits, chunk.first_line) if not fit]
        return _Pairs(
            [self.with_leading(ids, leading) for ids in itertools.compress(sources, fits)],
            [[*leading.target, *ids] for ids in itertools.compress(targets, fits)],
            fits,
            f"{name_lines(too_long)}: over {longest} tokens" if too_long else None,
        )

    def search_all(
        self, requests: Sequence[Request], options: Options, advance: Advance | None = None
    ) -> list[list[Hypothesis]]:
        """Search for each request. Neither requests nor hypotheses include language tokens."""
        banned, leading = self.vocabulary.target.banned_ids, options.languages.leading
        if any(leading):
            requests = [
                dataclasses.replace(
                    each,
                    source=self.with_leading(each.source, leading),
                    prefix=[*leading.target, *each.prefix],
                )
                for each in requests
            ]
        config = options.search
        if config.mbr and not config.draws_samples:
            config = dataclasses.replace(config, beam=config.mbr, nbest=config.mbr)
        elif config.is_reranked and not config.mbr:
            config = dataclasses.replace(config, nbest=config.beam)
        if config.min_len > (most := longest_sentence(self.models) - len(leading.target)):
            raise NmtError(f"The model writes at most {most:,} tokens. Lower `search.min_len`.")
        shortlist, processors = self._shortlist(options), self._processors.chosen_by(config)
        searcher = self.searcher or search
        found = searcher(self.decoder, requests, banned, config, advance, shortlist, processors)
        if processors and not all(found):
            key = "processors" if config.processors else "banned_words"
            raise NmtError(
                f"With `search.{key}`, no translation of a sentence has a finite score. At each "
                "step some token must stay allowed, and no score may be NaN."
            )
        if forced := len(leading.target):
            return [[each.without_first(forced) for each in own] for own in found]
        return found

    @functools.cached_property
    def factors(self) -> Factors:
        return Factors(self.models[0].config.tokens.factors, self.vocabulary.source)

    def _check_factors(self, chunk: Chunk) -> None:
        names = list(self.factors.labels)
        if names and chunk.factors is None:
            raise NmtError(
                f"The model needs its source factors, {listed(names)}. Give them to `nmt generate` "
                "or to a Translator, as `factors`."
            )
        lines = zip(chunk.lines, chunk.factors or (), strict=False)
        for number, (line, cells) in enumerate(lines, chunk.first_line):
            words = len(self.vocabulary.source.split_tag(line.strip())[1].split())
            for name, cell in itertools.zip_longest(names, cells, fillvalue=""):
                if (labels := len(cell.split())) != words:
                    raise NmtError(
                        f"Line {number:,} has {counted(words, 'word')}, but its factor {name} has "
                        f"{counted(labels, 'label')}. Give one for each word between spaces."
                    )

    def _with_factors(self, chunk: Chunk, line: int, tasks: list[_Task]) -> Iterator[_Task]:
        """Share a line's labels among its segments."""
        labels = [iter(cell.split()) for cell in chunk.factors[line]] if chunk.factors else []
        for task in tasks:
            words = len(self.vocabulary.source.split_tag(task.segment.text)[1].split())
            cells = [" ".join(itertools.islice(own, words)) for own in labels]
            added = self.factors.of_one(task.request.source, cells)
            yield task._replace(request=dataclasses.replace(task.request, factors=added))

    def _splits(self, chunk: Chunk, line: int, options: Options) -> bool:
        """Decide whether a line is translated sentence by sentence.

        A model that learned from single sentences tends to leave out all but one of several.
        """
        if options.search.split_sentences is not None:
            return options.search.split_sentences
        is_parser = self.vocabulary.target.brackets is not None
        if chunk.is_test_set or is_parser or self.models[0].config.reads_paragraphs:
            return False
        # A prefix that reaches into the second sentence can only continue the whole line.
        prefix = chunk.prefixes[line] if chunk.prefixes else options.search.prefix
        return not (prefix and sentence_ends(prefix, options.languages.target or "en"))

    def _shortlist(self, options: Options) -> ShortlistedOutput | None:
        """Return the shortlist to use, if any. Its lack is an error only if the caller asked."""
        if not options.search.shortlist:
            return None
        if not self.shortlists:
            if options.needs_shortlist:
                raise NmtError(f"The model has no shortlist. {HOW_TO_LEARN}")
            return None
        target = self.shortlists.target_for(options.languages, self.languages.is_multilingual)
        if target not in self._outputs:
            own, banned = self.shortlists.by_target[target], self.vocabulary.target.banned_ids
            self._outputs[target] = ShortlistedOutput(self.decoder, own, banned)
        return self._outputs[target]

    @functools.cached_property
    def _outputs(self) -> dict[str, ShortlistedOutput]:
        """Keep the shortlisted output of each target language that has been asked for."""
        return {}

    @functools.cached_property
    def _processors(self) -> Processors:
        return Processors(self.vocabulary)

    @functools.cached_property
    def capitals(self) -> Capitals:
        return Capitals(self.models[0], self.vocabulary)

    def with_leading(self, source: Sequence[int], leading: LeadingIds) -> list[int]:
        """Put the leading ids before a source, unless it has its own language tag (OPUS-MT)."""
        return list(source) if self._typed_language(source) else [*leading.source, *source]

    def _search_tasks(
        self, tasks: list[_Task], options: Options, advance: Advance | None
    ) -> list[list[Hypothesis]]:
        """Search with the glossary. A text that will be in capitals has its bans in any case."""
        words = options.search.banned_words
        in_any_case = [word.lower() for word in words]
        has_own_bans = [bool(task.recased) and words != in_any_case for task in tasks]
        found = {}
        for is_recased in dict.fromkeys(has_own_bans):
            group = [t for t, own in zip(tasks, has_own_bans, strict=True) if own == is_recased]
            config = dataclasses.replace(options.search, banned_words=in_any_case)
            chosen = dataclasses.replace(options, search=config) if is_recased else options
            best = self.search_all([task.request for task in group], chosen, advance)
            if options.glossary:
                best = TermPlacer(self, chosen).place([(t.request, t.terms) for t in group], best)
            found[is_recased] = iter(best)
        return [next(found[each]) for each in has_own_bans]

    def _typed_language(self, source: Sequence[int]) -> str | None:
        ids = self.vocabulary.source.language_ids if self.vocabulary.source.tags else {}
        return next((code for code in ids if source and ids[code] == source[0]), None)

    def _task(
        self, chunk: Chunk, line: int, number: int, segment: Segment, options: Options
    ) -> _Task:
        """Build the task for segment `number` of a line. Only the first segment gets the prefix."""
        target, prefix = self.vocabulary.target, ""
        if number == 0:
            prefix = chunk.prefixes[line] if chunk.prefixes else options.search.prefix or ""
        glossary = options.glossary
        terms = glossary.find(segment.text, self.vocabulary) if glossary else TermsOfLine()
        start = prefix = prefix.strip()
        if recased := None if chunk.is_test_set else self._recased(segment, options):
            (ids,) = self.vocabulary.source.encode([recased.text])
            segment = segment._replace(text=recased.text, ids=ids)
            terms = terms.recased(recased.text)
            start = self.capitals.prefix_for(prefix, options.languages)
        prefix_ids: Sequence[int] = ()
        seed = 0
        if start or terms.occurrences:
            prefix_ids = self._imposed(start, terms.senses, options, chunk.first_line + line)
        if options.search.draws_samples:
            seed = hash_text(f"{options.search.seed} {chunk.repeats[line]} {number} {segment.text}")
        tree = self._tree_request(chunk, segment, options)
        copies = segment.ids if options.search.shortlist else []
        if copies and target.hash != self.vocabulary.source.hash:
            (copies,) = target.encode([segment.text])
        request = Request(segment.ids, prefix_ids, (), seed, tree, copies)
        return _Task(line, segment, terms, request, recased, prefix)

    def _imposed(
        self, prefix: str, terms: list[str], options: Options, line_number: int
    ) -> list[int]:
        """Encode what the output must start with, and check that the terms can follow."""
        target = self.vocabulary.target
        prefix = target.in_own_form(prefix.strip())
        prefix_ids = target.encode([prefix])[0] if prefix else []
        term_ids = [tuple(ids) for ids in map(target.encode_term, terms) if ids]
        forced = [options.languages.leading.target, prefix_ids, *term_ids]
        if sum(map(len, forced)) > longest_sentence(self.models):
            raise NmtError(
                f"Line {line_number}: its prefix and terms have more tokens than the model can "
                "write. Shorten them."
            )
        if words := options.search.banned_words:
            banned = self._processors.banning(tuple(words))
            if word := next(filter(None, map(banned.word_in, [prefix, *terms])), None):
                raise NmtError(
                    f"Line {line_number}: its prefix or a glossary term has {word!r}, which is "
                    "among `search.banned_words`. Leave one of the two out."
                )
        return prefix_ids

    def _recased(self, segment: Segment, options: Options) -> Recased | None:
        recased = self.capitals.recased(segment.text, options.languages)
        ids = self.vocabulary.source.encode([recased.text])[0] if recased else []
        return recased if len(ids) <= self.longest_input(options) else None

    def _tree_request(self, chunk: Chunk, segment: Segment, options: Options) -> TreeRequest | None:
        config, brackets = options.search, self.vocabulary.target.brackets
        if not config.well_formed:
            return None
        if brackets is None:
            raise NmtError("search.well_formed is only for a parser. Leave it out.")
        forbids = config.no_repeat_ngram or config.banned_words or config.min_len > 1
        if chunk.prefixes or config.prefix or options.glossary or forbids:
            return None  # With any of these constraints, no well-formed tree might be possible.
        return TreeRequest(brackets, len(segment.text.split()))

    def _describe(
        self, tasks: list[_Task], found: list[list[Hypothesis]], options: Options
    ) -> list[list[Translation]]:
        """Turn each task's hypotheses into the translations to report."""
        target, chosen = self.vocabulary.target, self._choose(tasks, found, options)
        alignments: Iterator[list[tuple[int, int]]] = iter([])
        if options.alignments:
            pairs = [(task, *each) for task, own in zip(tasks, chosen, strict=True) for each in own]
            texts = [(task.segment.text, text) for task, text, _ in pairs]
            ids = [task.request.source for task, *_ in pairs], [each.ids for *_, each in pairs]
            model, leading = self.models[0], options.languages.leading
            alignments = iter(word_links(model, self.vocabulary, leading, texts, ids))

        def describe(task: _Task, text: str, hypothesis: Hypothesis) -> Translation:
            warnings = []
            if hypothesis.hit_limit:
                warnings.append(HIT_LIMIT)
            if not text:
                warnings.append("the model wrote nothing but spaces")
            if target.unk_id in hypothesis.ids:
                warnings.append(WROTE_UNK)
            elif self.vocabulary.source.unk_id in task.request.source and target.brackets is None:
                warnings.append(CANNOT_READ)
            if not task.terms.are_all_in(text):
                warnings.append(CANNOT_WRITE_TERM)
            tokens = target.pieces([*hypothesis.ids, target.eos_id])
            scores, alignment = hypothesis.token_scores, next(alignments, None)
            if alignment and (added := task.segment.added_words):
                alignment = [(max(0, ours - added), theirs) for ours, theirs in alignment]
            return Translation(text, hypothesis.score, tokens, scores, alignment, warnings)

        return [
            self._in_capitals(task, [describe(task, *each) for each in own], options)
            for task, own in zip(tasks, chosen, strict=True)
        ]

    def _in_capitals(
        self, task: _Task, found: list[Translation], options: Options
    ) -> list[Translation]:
        """Restore the capitals, and drop alternatives that then repeat, unless they are samples."""
        if not task.recased:
            return found
        details = task.recased, options.languages, task.prefix, task.terms.senses
        found = [self.capitals.restored(each, *details) for each in found]
        texts, are_samples = [each.text for each in found], options.search.reports_samples
        return [each for n, each in enumerate(found) if are_samples or each.text not in texts[:n]]

    def _choose(
        self, tasks: list[_Task], found: list[list[Hypothesis]], options: Options
    ) -> list[list[Candidate]]:
        """Return each task's hypotheses to report, with their texts."""
        config = options.search
        lists = [candidates_of(each, self.vocabulary.target, config) for each in found]
        if config.is_reranked and tasks:
            sources, device = [task.segment.text for task in tasks], str(self.models[0].device)
            lists = self.reranker.ordered(sources, lists, config, options.languages, device)
        return [best_of(each, config) for each in lists]


def summarise_warnings(
    chunk: Chunk, options: Options, results: list[list[Translation]]
) -> list[str]:
    """Return one message per kind of warning, naming the lines whose best translation has it."""
    lines: dict[str, list[int]] = {}
    for number, alternatives in enumerate(results, chunk.first_line):
        for warning in alternatives[0].warnings:
            lines.setdefault(warning, []).append(number)
    messages = [f"{name_lines(numbers)}: {warning}." for warning, numbers in lines.items()]
    is_telling = chunk.first_line == 1 and len(chunk.lines) >= _LINES_WITHOUT_TERMS
    if options.glossary and is_telling and not any(map(options.glossary.terms_for, chunk.lines)):
        messages.append(
            f"No glossary term is in the first {len(chunk.lines):,} lines. "
            "Is the source term first, and in lower case if it is to match any case?"
        )
    return messages
