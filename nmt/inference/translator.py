"""`nmt.Translator` translates raw text into raw text, with one output line for each input line."""

import dataclasses
import functools
import itertools
import sys
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import nullcontext
from typing import NamedTuple, Self, Unpack

import torch

from nmt.config.settings import SearchConfig
from nmt.errors import NmtError
from nmt.formats.segments import Segments
from nmt.inference.alignment import word_links
from nmt.inference.capitals import Capitals, Recased
from nmt.inference.forced_decoding import token_log_probs
from nmt.inference.glossary import Glossary
from nmt.inference.mbr import rank_by_consensus
from nmt.inference.options import Options, Precision, SearchOptions
from nmt.inference.quality_flags import CANNOT_READ
from nmt.inference.segments import (
    CANNOT_WRITE_TERM,
    HIT_LIMIT,
    WROTE_UNK,
    Chunk,
    LineCutter,
    Segment,
    Translation,
    cut_into_chunks,
    join_segments,
)
from nmt.model.folder import ModelFolder
from nmt.model.languages import ModelLanguages
from nmt.model.quantisation import default_precision, load_for_search
from nmt.model.shortlist import HOW_TO_LEARN, Shortlists
from nmt.model.transformer import Transformer
from nmt.progress import Advance, Reporter, name_lines
from nmt.registry import load_user_dir
from nmt.runtime.allocator import without_garbage_collection
from nmt.runtime.backend_flags import without_cudnn_attention
from nmt.runtime.devices import pick_device
from nmt.search.beams import Hypothesis, Request, TreeRequest
from nmt.search.decoder import Decoder
from nmt.search.engine import longest_sentence
from nmt.search.scheduling import search
from nmt.search.shortlist import ShortlistedOutput
from nmt.storage.files import Location, Paths, as_paths, hash_text
from nmt.text.lines import checked_lines
from nmt.text.sentences import sentence_ends
from nmt.tokenizers.base import Vocabulary
from nmt.tokenizers.language_tokens import LeadingIds

_MANY_LINES = 100
_LINES_WITHOUT_TERMS = 20  # A glossary that matches none of this many lines earns a warning.


class _Task(NamedTuple):
    """A task holds one segment to translate, with its request for the search."""

    line: int  # This is the index of the segment's line in the chunk.
    segment: Segment
    terms: list[str]
    request: Request
    recased: Recased | None  # The model gets this in place of a text in capitals.
    prefix: str


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class Translator:
    """A translator turns raw sentences into raw sentences with a model. Make one with `load`.

    A translator never changes, so several threads may use it at once.
    """

    decoder: Decoder
    vocabulary: Vocabulary
    reporter: Reporter
    shortlists: Shortlists | None = None
    searcher: Callable[..., list[list[Hypothesis]]] | None = None  # A server passes its own search.

    @classmethod
    def load(
        cls,
        folder: Paths,
        *,
        device: str | torch.device | None = None,
        precision: Precision | None = None,
        compile: bool = False,
        user_dir: Paths = (),
        reporter: Reporter | None = None,
    ) -> Self:
        """Open a model folder, or a list of them as an ensemble.

        The model runs on CUDA where that is present, unless `device` says otherwise. `precision`
        may be int8 on a CPU, and bf16 or fp16 on a GPU. By default it is that of the stored
        weights, but a GPU computes in half precision. `compile` is for a model with plug-ins on a
        GPU, and takes about a minute. `user_dir` holds the plug-ins that the model needs.
        """
        if not as_paths(folder):
            raise NmtError("Give at least one model folder.")
        for plugins in as_paths(user_dir):
            load_user_dir(plugins)
        folders = list(map(ModelFolder, as_paths(folder)))
        return cls.of(folders, reporter or Reporter(), device, precision, compile)

    @classmethod
    def of(
        cls,
        folders: Sequence[ModelFolder],
        reporter: Reporter,
        device: str | torch.device | None = None,
        precision: str | None = None,
        compile: bool = False,
    ) -> Self:
        """Load folders that are open already."""
        place = pick_device(device)
        chosen = precision or default_precision(folders, place)
        if not precision and chosen in ("bf16", "fp16") and place.type == "cpu":
            reporter.note(
                f"The weights stay in {chosen}. Most CPUs are faster with int8 or float32."
            )
        models = [load_for_search(each, place, chosen, reporter) for each in folders]
        vocabulary = folders[0].vocabulary
        for other in folders[1:]:
            if other.vocabulary.hash != vocabulary.hash:
                raise NmtError(
                    f"{other} has another vocabulary than {folders[0]}, so they cannot be an "
                    "ensemble. Train its members on one prepared corpus, with different seeds."
                )
        if len({model.config.tokens.language_tokens for model in models}) > 1:
            raise NmtError(
                f"{folders[0]} and another of the models differ in train.language_tokens, so they "
                "cannot be an ensemble."
            )
        stored = next(filter(None, (each.shortlist for each in folders)), None)
        shortlists = Shortlists.read(stored, vocabulary) if stored else None
        return cls(Decoder.fastest(models, reporter, compile), vocabulary, reporter, shortlists)

    def translate(
        self,
        sentences: Iterable[str],
        *,
        source_lang: str | None = None,
        target_lang: str | None = None,
        glossary: Mapping[str, str] | Location | None = None,
        prefixes: Iterable[str] | None = None,
        alignments: bool = False,
        **search: Unpack[SearchOptions],
    ) -> list[str]:
        """Return one translation for each sentence, in order. A blank one gives an empty string.

        The keywords are those of `alternatives`, such as `beam=4` and `lenpen=0.6`.
        """
        if search.get("nbest", 1) != 1 or alignments:
            raise NmtError(
                "translate() gives one text each. For nbest or alignments, call alternatives()."
            )
        found = self.alternatives(
            sentences,
            source_lang=source_lang,
            target_lang=target_lang,
            glossary=glossary,
            prefixes=prefixes,
            **search,
        )
        return [alternatives[0].text for alternatives in found]

    def alternatives(
        self,
        sentences: Iterable[str],
        *,
        source_lang: str | None = None,
        target_lang: str | None = None,
        glossary: Mapping[str, str] | Location | None = None,
        prefixes: Iterable[str] | None = None,
        alignments: bool = False,
        **search: Unpack[SearchOptions],
    ) -> list[list[Translation]]:
        """Return up to `nbest` translations of each sentence, each with its scores and warnings.

        A multilingual model needs `target_lang`, and may need `source_lang`. `glossary` maps source
        terms to target terms, or names a file of them. `prefixes` holds the start of each
        sentence's translation. The other keywords are the `search.*` settings, and those left out
        keep the model's defaults.
        """
        languages = self.languages.choose(source_lang, target_lang, self.reporter)
        terms = None if glossary is None else Glossary.of(glossary, languages, self.reporter)
        starts = None if prefixes is None else checked_lines(prefixes)
        options = Options.checked(
            self.search, search, languages, terms, alignments, "prefixes" if starts else None
        )
        lines, is_sampling = checked_lines(sentences), options.search.draws_samples
        lines = Segments(lines) if isinstance(sentences, Segments) else lines
        chunks = list(cut_into_chunks([lines], sys.maxsize, starts, is_sampling=is_sampling))
        if not chunks:
            return []
        with without_garbage_collection() if len(lines) >= _MANY_LINES else nullcontext():
            results = self.translate_chunk(chunks[0], options)
        for warning in summarise_warnings(chunks[0], options, results):
            self.reporter.warn(warning)
        return results

    def log_probs(
        self,
        sources: Iterable[str],
        targets: Iterable[str],
        *,
        source_lang: str | None = None,
        target_lang: str | None = None,
    ) -> list[list[float]]:
        """Return, for each pair, the natural log-probability of each target token and the end.

        A pair that is too long for the model gets an empty list.
        """
        sources, targets = checked_lines(sources), checked_lines(targets)
        if len(sources) != len(targets):
            raise NmtError(f"There are {len(sources)} sources but {len(targets)} targets.")
        languages = self.languages.choose(source_lang, target_lang, self.reporter)
        return self.score_chunk(Chunk(1, sources, [], references=targets), languages.leading)

    @property
    def directions(self) -> list[tuple[str, str]]:
        """Return the (source, target) languages of the model's training, as its folder says."""
        config = self.models[0].config
        if config.default_source and config.default_target and not config.directions:
            return [(config.default_source, config.default_target)]
        if self.languages.is_multilingual or not (config.source_lang and config.target_lang):
            return [(source, target) for source, target in self.languages.directions]
        return [(config.source_lang, config.target_lang)]

    # What follows is for nmt's own use.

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
        needed_tags = self.models[0].config.source_tags
        if source.needs_tag and not languages.leading.source:
            needed_tags = needed_tags or source.tags
        language = languages.source or "en"
        cutter = LineCutter(source, language, self.longest_input(options), needed_tags)
        lines = [source.in_own_form(target.as_source(line)) for line in chunk.lines]
        tasks, warnings = [], []
        for index, whole in enumerate(map(Segment, lines, source.encode(lines))):
            segments, about_input = cutter.cut(whole, self._splits(chunk, index, options))
            if (typed := self._typed_language(whole.ids)) and languages.target not in (None, typed):
                about_input.append(f"its own tag asks for {typed}, which overrides `target_lang`")
            warnings.append(about_input)
            tasks += [self._task(chunk, index, n, each, options) for n, each in enumerate(segments)]

        found = self.search_all([task.request for task in tasks], options, advance)
        if advance:  # The search counted no blank line, and counted a divided line several times.
            advance(len(lines) - len(tasks))
        by_line: list[list[tuple[list[Translation], Segment]]] = [[] for _ in lines]
        for task, translations in zip(tasks, self._describe(tasks, found, options), strict=True):
            by_line[task.line].append((translations, task.segment))

        results = []
        by_score = not (config.sampling or config.mbr)
        for line, own, about_input in zip(chunk.lines, by_line, warnings, strict=True):
            if own:
                joined = join_segments(own, config.nbest, by_score)
            else:
                joined = [Translation("", 0.0, [], [], [] if options.alignments else None)]
            results.append(
                [each.amended(target.finish(each.text, line), about_input) for each in joined]
            )
        return results

    @without_cudnn_attention()
    def score_chunk(self, chunk: Chunk, leading: LeadingIds) -> list[list[float]]:
        """Return what `log_probs` returns, for the chunk's lines and their references."""
        longest = longest_sentence(self.models) - max(map(len, leading))
        sides = zip(self.vocabulary, (chunk.lines, chunk.references or []), strict=True)
        sources, targets = (t.encode([t.in_own_form(x.strip()) for x in text]) for t, text in sides)
        fits = [max(map(len, pair)) <= longest for pair in zip(sources, targets, strict=True)]
        if too_long := [number for number, fit in enumerate(fits, chunk.first_line) if not fit]:
            self.reporter.warn(f"{name_lines(too_long)}: over {longest} tokens, so not scored.")
        sources, targets = (list(itertools.compress(side, fits)) for side in (sources, targets))
        sources = [self.with_leading(ids, leading) for ids in sources]
        found = iter(
            token_log_probs(self.models, sources, [[*leading.target, *t] for t in targets])
        )
        return [next(found)[len(leading.target) :] if fit else [] for fit in fits]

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
        shortlist = self._shortlist(options)
        searcher = self.searcher or search
        found = searcher(self.decoder, requests, banned, config, advance, shortlist)
        if forced := len(leading.target):
            return [[each.without_first(forced) for each in own] for own in found]
        return found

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
    def capitals(self) -> Capitals:
        return Capitals(self.models[0], self.vocabulary)

    def with_leading(self, source: Sequence[int], leading: LeadingIds) -> list[int]:
        """Put the leading ids before a source, unless it has its own language tag (OPUS-MT)."""
        return list(source) if self._typed_language(source) else [*leading.source, *source]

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
        terms = options.glossary.terms_for(segment.text) if options.glossary else []
        start = prefix = prefix.strip()
        if recased := None if chunk.is_test_set else self._recased(segment, options):
            (ids,) = self.vocabulary.source.encode([recased.text])
            segment = segment._replace(text=recased.text, ids=ids)
            start = self.capitals.prefix_for(prefix, options.languages)
        prefix_ids: Sequence[int] = ()
        term_ids: Sequence[tuple[int, ...]] = ()
        seed = 0
        if start or terms:
            terms = [target.in_own_form(each.strip()) for each in terms]
            prefix_ids, term_ids = self._imposed(start, terms, options, chunk.first_line + line)
        if options.search.draws_samples:
            seed = hash_text(f"{options.search.seed} {chunk.repeats[line]} {number} {segment.text}")
        tree = self._tree_request(chunk, segment, options)
        copies = segment.ids if options.search.shortlist else []
        if copies and target.hash != self.vocabulary.source.hash:
            (copies,) = target.encode([segment.text])
        request = Request(segment.ids, prefix_ids, term_ids, seed, tree, copies)
        return _Task(line, segment, terms, request, recased, prefix)

    def _imposed(
        self, prefix: str, terms: list[str], options: Options, line_number: int
    ) -> tuple[list[int], list[tuple[int, ...]]]:
        """Encode what the output must start with, and what it must contain."""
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
        return prefix_ids, term_ids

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
        if chunk.prefixes or config.prefix or options.glossary or config.no_repeat_ngram:
            return None  # With any of these constraints, no well-formed tree might be possible.
        return TreeRequest(brackets, len(segment.text.split()))

    def _describe(
        self, tasks: list[_Task], found: list[list[Hypothesis]], options: Options
    ) -> list[list[Translation]]:
        """Turn each task's hypotheses into the translations to report."""
        target = self.vocabulary.target
        chosen = [self._choose(hypotheses, options.search) for hypotheses in found]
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
            if task.terms and any(term not in text for term in task.terms):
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
        details = task.recased, options.languages, task.prefix, task.terms
        found = [self.capitals.restored(each, *details) for each in found]
        texts, are_samples = [each.text for each in found], options.search.sampling
        return [each for n, each in enumerate(found) if are_samples or each.text not in texts[:n]]

    def _choose(
        self, hypotheses: list[Hypothesis], config: SearchConfig
    ) -> list[tuple[str, Hypothesis]]:
        """Return the hypotheses to report, each with its text."""
        if not hypotheses:
            raise NmtError(
                "The model gives no translation a finite score: its weights are damaged, "
                "or the precision is too low. Try `precision=float32`."
            )

        def text_of(hypothesis: Hypothesis) -> str:
            # Search emits no line break as such, but byte pieces can still spell U+2028.
            return " ".join(self.vocabulary.target.decode(hypothesis.ids).strip().splitlines())

        if config.mbr:
            hypotheses = hypotheses[: config.mbr]
        elif config.nbest == 1:  # A weak model may write a space and stop.
            written = ((text, each) for each in hypotheses if (text := text_of(each)))
            return [next(written, ("", hypotheses[0]))]
        texts = list(map(text_of, hypotheses))
        if config.sampling and not config.mbr:
            return list(zip(texts, hypotheses, strict=True))
        distinct: dict[str, Hypothesis] = {}  # Two segmentations of a text are one translation.
        for index in rank_by_consensus(texts, config.mbr_beta) if config.mbr else range(len(texts)):
            distinct.setdefault(texts[index], hypotheses[index])
        return sorted(distinct.items(), key=lambda each: not each[0])[: config.nbest]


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
