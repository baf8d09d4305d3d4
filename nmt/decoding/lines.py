"""Raw text in, raw text out, line n for line n."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from nmt.config import SearchConfig
from nmt.data.batching import cut_sorted
from nmt.data.codec import Vocabulary
from nmt.data.tokens import Sentences
from nmt.decoding.parts import split_to_fit
from nmt.decoding.search import Hypothesis, beam_search
from nmt.devices import is_out_of_memory
from nmt.errors import NmtError
from nmt.model.layout import pack
from nmt.model.transformer import Transformer
from nmt.progress import Advance, Reporter

_LINES_NAMED = 10


@dataclass(frozen=True)
class LineTranslator:
    model: Transformer
    vocabulary: Vocabulary
    search: SearchConfig
    reporter: Reporter

    @property
    def longest_input(self) -> int:
        """In tokens, without the end-of-sentence token."""
        return min(self.search.max_input_tokens, self.model.config.architecture.max_positions - 1)

    def translate(self, lines: Sequence[str]) -> list[str]:
        (translations,) = self.stream([lines], len(lines))
        return translations

    def stream(
        self, blocks: Iterable[Sequence[str]], total: int | None = None
    ) -> Iterator[list[str]]:
        """Translate each block of lines before reading the next."""
        first_line = 1
        with self.reporter.task("Translating", "lines", total) as advance:
            for lines in blocks:
                yield self._translate_block(lines, first_line, advance)
                first_line += len(lines)

    def _translate_block(
        self, lines: Sequence[str], first_line: int, advance: Advance
    ) -> list[str]:
        source, target = self.vocabulary
        longest = self.longest_input
        parts: list[list[int]] = []
        owners: list[int] = []
        divided = []
        plain = [source.in_own_form(line.strip()) for line in lines]
        for index, ids in enumerate(source.encode(plain)):
            own = [ids] if ids else []
            if len(ids) > longest:
                own = split_to_fit(plain[index], source, longest)
                divided.append(first_line + index)
            parts += own
            owners += [index] * len(own)
        self._warn(divided, f"over {longest} tokens, so translated in parts")

        hypotheses = self.search_all(parts, advance)
        advance(len(lines) - len(parts))  # Blank lines were not counted, and divided ones twice.

        texts: list[list[str]] = [[] for _ in lines]
        for owner, hypothesis in zip(owners, hypotheses, strict=True):
            # Search emits no line break as such, but byte pieces can still spell U+2028.
            texts[owner] += target.decode(hypothesis.ids).strip().splitlines()
        cut = {first_line + o for o, h in zip(owners, hypotheses, strict=True) if h.hit_limit}
        self._warn(sorted(cut), "the output reached its length limit (search.max_len_b)")
        return [target.finish(" ".join(t), line) for t, line in zip(texts, lines, strict=True)]

    def search_all(
        self, parts: list[list[int]], advance: Advance | None = None
    ) -> list[Hypothesis]:
        """Search in batches of similar length, and return the results in the given order."""
        sentences = Sentences.from_lists(parts, self.vocabulary.source.eos_id)
        lengths = sentences.lengths()
        order = np.argsort(lengths, kind="stable")
        found: dict[int, Hypothesis] = {}
        for rows in cut_sorted(lengths[order], self.search.max_tokens, self.search.batch_size):
            batch = order[rows]
            found.update(zip(batch.tolist(), self._search_batch(sentences, batch), strict=True))
            if advance:
                advance(len(batch))
        return [found[index] for index in range(len(parts))]

    def _search_batch(self, sentences: Sentences, batch: np.ndarray) -> list[Hypothesis]:
        ids, lengths = sentences.gather(batch)
        device, banned = self.model.device, self.vocabulary.target.banned_ids
        try:
            source, layout = pack(ids, lengths, device)
            return beam_search(self.model, source, layout, banned, self.search)
        except (RuntimeError, MemoryError) as error:
            if not is_out_of_memory(error):
                raise
        if len(batch) == 1:
            raise NmtError(
                f"Out of memory on one sentence at beam {self.search.beam}. Use a smaller beam."
            )
        return [h for half in np.array_split(batch, 2) for h in self._search_batch(sentences, half)]

    def _warn(self, line_numbers: list[int], problem: str) -> None:
        if line_numbers:
            named = ", ".join(map(str, line_numbers[:_LINES_NAMED]))
            if (more := len(line_numbers) - _LINES_NAMED) > 0:
                named += f" and {more:,} more"
            self.reporter.warn(f"Line{'s' if len(line_numbers) > 1 else ''} {named}: {problem}.")
