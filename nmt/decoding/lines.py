"""Raw text in, raw text out, line n for line n."""

import dataclasses
import sys
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from nmt.config import SearchConfig
from nmt.corpus.hashes import hash_text
from nmt.data.batching import cut_sorted
from nmt.data.codec import Vocabulary
from nmt.decoding.beams import Hypothesis, Request
from nmt.decoding.chunks import Chunk, cut_into_chunks
from nmt.decoding.combinations import check_inputs
from nmt.decoding.forced import word_alignments
from nmt.decoding.glossary import Glossary
from nmt.decoding.parts import looks_like_paragraph, split_sentences, split_to_fit
from nmt.decoding.result import Translation, join_parts
from nmt.decoding.search import longest_sentence, search
from nmt.devices import is_out_of_memory, map_on_shared_cores
from nmt.errors import NmtError
from nmt.model.transformer import Transformer
from nmt.progress import Advance, Reporter, name_lines
from nmt.scoring.consensus import rank_by_consensus

_LINES_WITHOUT_TERMS = 20  # With so many, a glossary that matches nothing is worth a warning.


@dataclass(frozen=True)
class _Part:
    """A line, or as much of it as the model takes at once."""

    line: int  # Its index in the chunk.
    text: str
    terms: list[str]
    request: Request


@dataclass(frozen=True)
class LineTranslator:
    models: Sequence[Transformer]  # Several are an ensemble.
    vocabulary: Vocabulary
    search: SearchConfig
    reporter: Reporter
    side_by_side: bool = False  # Search several batches at once, each on its share of the cores.
    glossary: Glossary | None = None
    aligning: bool = False

    @property
    def longest_input(self) -> int:
        """In tokens, without the end-of-sentence token."""
        return min(self.search.max_input_tokens, longest_sentence(self.models))

    def translate(self, lines: Sequence[str]) -> list[str]:
        return [alternatives[0].text for alternatives in self.alternatives(lines)]

    def alternatives(
        self, lines: Sequence[str], prefixes: Sequence[str] | None = None
    ) -> list[list[Translation]]:
        chunks = list(cut_into_chunks([lines], sys.maxsize, prefixes))
        return self.translate_chunk(chunks[0]) if chunks else []

    def translate_chunk(
        self, chunk: Chunk, advance: Advance | None = None
    ) -> list[list[Translation]]:
        """For each line, up to `nbest` translations. A blank line has one, which is blank."""
        check_inputs(self.search, self.glossary is not None, chunk.prefixes is not None)
        parts = self._parts(chunk)
        found = self.search_all([part.request for part in parts], advance)
        if advance:  # Blank lines were not counted, and divided ones several times.
            advance(len(chunk.lines) - len(parts))
        chosen = [self._choose(hypotheses) for hypotheses in found]
        self._warn_of_outputs(chunk, parts, chosen)

        by_line: list[list[tuple[list[Translation], int]]] = [[] for _ in chunk.lines]
        for part, translations in zip(parts, self._describe(parts, chosen), strict=True):
            by_line[part.line].append((translations, len(part.text.split())))
        results, blank = [], Translation("", 0.0, [], [], [] if self.aligning else None)
        for line, own in zip(chunk.lines, by_line, strict=True):
            pieces, words = zip(*own, strict=True) if own else ([[blank]], [0])
            whole = join_parts(pieces, words, self.search.nbest, not self.search.draws_samples)
            finish = self.vocabulary.target.finish
            results.append([dataclasses.replace(t, text=finish(t.text, line)) for t in whole])
        return results

    def search_all(
        self, requests: Sequence[Request], advance: Advance | None = None
    ) -> list[list[Hypothesis]]:
        """Search in batches of similar length, and return the results in the given order."""
        config, found = self.search, dict[int, list[Hypothesis]]()
        lengths = np.array([len(request.source) + 1 for request in requests])
        constrained = np.array([bool(request.terms) for request in requests], bool)
        batches = []
        for group in (np.flatnonzero(~constrained), np.flatnonzero(constrained)):
            order = group[np.argsort(lengths[group], kind="stable")]
            cuts = cut_sorted(lengths[order], config.max_tokens, config.batch_size)
            batches += [order[rows].tolist() for rows in reversed(cuts)]  # The slowest first.
        work = [[requests[index] for index in batch] for batch in batches]
        results = (map_on_shared_cores if self.side_by_side else map)(self._search, work)
        for batch, hypotheses in zip(batches, results, strict=True):
            found.update(zip(batch, hypotheses, strict=True))
            if advance:
                advance(len(batch))
        return [found[index] for index in range(len(requests))]

    def _search(self, batch: Sequence[Request]) -> list[list[Hypothesis]]:
        try:
            return search(self.models, batch, self.vocabulary.target.banned_ids, self.search)
        except (RuntimeError, MemoryError) as error:
            if not is_out_of_memory(error):
                raise
        if len(batch) == 1:
            raise NmtError(
                f"Out of memory on one sentence at beam {self.search.beam}. Use a smaller beam."
            )
        return self._search(batch[: len(batch) // 2]) + self._search(batch[len(batch) // 2 :])

    def _parts(self, chunk: Chunk) -> list[_Part]:
        source, longest = self.vocabulary.source, self.longest_input
        lines = [source.in_own_form(line.strip()) for line in chunk.lines]
        parts, divided, paragraphs = [], [], []
        for index, (line, ids) in enumerate(zip(lines, source.encode(lines), strict=True)):
            own = [(line, ids)] if ids else []
            tag, text = source.split_tag(line)
            if self.search.split_sentences:
                sentences = split_sentences(text, self.models[0].config.source_lang)
                own = [
                    part for each in sentences for part in split_to_fit(each, source, longest, tag)
                ]
                divided += [index] * (len(own) > len(sentences))
            elif len(ids) > longest:
                own = split_to_fit(text, source, longest, tag)
                divided.append(index)
            elif looks_like_paragraph(line):
                paragraphs.append(index)
            parts += [self._part(chunk, index, number, *part) for number, part in enumerate(own)]
        self._warn(chunk, divided, f"over {longest} tokens, so translated in parts")
        self._warn(
            chunk,
            paragraphs,
            "several sentences, of which some may be left out. Try --split-sentences",
        )
        is_telling = chunk.first_line == 1 and len(lines) >= _LINES_WITHOUT_TERMS
        if self.glossary and is_telling and not any(part.terms for part in parts):
            self.reporter.warn(
                f"No glossary term is in the first {len(lines):,} lines. Is the source term first?"
            )
        if tags := source.tags:
            untagged = [i for i, line in enumerate(lines) if line and not source.split_tag(line)[0]]
            self._warn(
                chunk, untagged, f"no known tag, such as {tags[0]}, names the target language"
            )
        return parts

    def _part(self, chunk: Chunk, line: int, number: int, text: str, ids: list[int]) -> _Part:
        target = self.vocabulary.target
        prefix = "" if number else chunk.prefixes[line] if chunk.prefixes else self.search.prefix
        terms = self.glossary.terms_for(text) if self.glossary else []
        imposed = [target.in_own_form(each.strip()) for each in (prefix or "", *terms)]
        prefix_ids, *term_ids = target.encode(imposed) if any(imposed) else [[]]
        if len(prefix_ids) + sum(map(len, term_ids)) > longest_sentence(self.models):
            raise NmtError(
                f"Line {chunk.first_line + line}: its prefix and terms have more tokens than the "
                "model can write. Shorten them."
            )
        seed = hash_text(f"{self.search.seed} {chunk.repeats[line]} {number} {text}")
        return _Part(
            line,
            text,
            imposed[1:],
            Request(ids, prefix_ids, [tuple(t) for t in term_ids if t], seed),
        )

    def _choose(self, hypotheses: list[Hypothesis]) -> list[tuple[str, Hypothesis]]:
        """Those to report, each with its text."""
        config, decode = self.search, self.vocabulary.target.decode
        if not hypotheses:
            raise NmtError(
                "The model gives no translation a finite score: its weights are damaged, "
                "or the precision is too low."
            )
        if config.nbest == 1 and not config.mbr:
            hypotheses = hypotheses[:1]
        # Search emits no line break as such, but byte pieces can still spell U+2028.
        texts = [" ".join(decode(each.ids).strip().splitlines()) for each in hypotheses]
        order = rank_by_consensus(texts) if config.mbr else range(len(texts))
        if config.mbr or not config.sampling:  # Two ways to cut one text are one translation.
            order = [
                i for n, i in enumerate(order) if texts[i] not in {texts[j] for j in order[:n]}
            ]
        return [(texts[index], hypotheses[index]) for index in order[: config.nbest]]

    def _describe(
        self, parts: list[_Part], chosen: list[list[tuple[str, Hypothesis]]]
    ) -> list[list[Translation]]:
        target = self.vocabulary.target
        pairs = [
            (p.request.source, h.ids) for p, own in zip(parts, chosen, strict=True) for _, h in own
        ]
        sources, targets = [pair[0] for pair in pairs], [pair[1] for pair in pairs]
        alignments = iter(
            word_alignments(self.models[0], sources, targets, self.vocabulary)
            if self.aligning
            else []
        )
        return [
            [
                Translation(
                    text,
                    h.score,
                    target.pieces([*h.ids, target.eos_id]),
                    h.token_scores,
                    next(alignments, None),
                )
                for text, h in own
            ]
            for own in chosen
        ]

    def _warn_of_outputs(
        self, chunk: Chunk, parts: list[_Part], chosen: list[list[tuple[str, Hypothesis]]]
    ) -> None:
        best = [(part, *own[0]) for part, own in zip(parts, chosen, strict=True)]
        cut = [part.line for part, _, hypothesis in best if hypothesis.hit_limit]
        self._warn(chunk, cut, "the output reached its length limit (search.max_len_b)")
        lacking = [part.line for part, text, _ in best if any(t not in text for t in part.terms)]
        self._warn(chunk, lacking, "the model cannot write a glossary term as it is given")

    def _warn(self, chunk: Chunk, indices: list[int], problem: str) -> None:
        if indices:
            self.reporter.warn(f"{name_lines(chunk.first_line + i for i in indices)}: {problem}.")
