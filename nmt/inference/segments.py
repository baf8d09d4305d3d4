"""Divide text for translation, and join the translations again.

Input comes in chunks of lines, which can be translated apart: by another process, or after an
interruption. A segment is a sentence, a whole line, or a part of one that is too long.
"""

import dataclasses
import itertools
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, BinaryIO, NamedTuple

import numpy as np

from nmt.errors import NmtError
from nmt.formats.segments import Segments, read_one_text
from nmt.progress import Reporter, Silent
from nmt.storage.files import hash_text
from nmt.text.directions import listed
from nmt.text.lines import name_of, read_file_blocks, read_lines
from nmt.text.scripts import space_between
from nmt.text.sentences import best_cut, split_sentences
from nmt.tokenizers.base import Tokenizer

HIT_LIMIT = "the output reached its length limit (search.max_len_b)"
WROTE_UNK = "the model wrote <unk> for a character that it cannot spell"
CANNOT_WRITE_TERM = "the model cannot write a glossary term as it is given"
BY_LINE = ("lines", "repeats", "prefixes", "references", "factors")  # A `Chunk` has these fields.
_COUNTERS = 1 << 22


@dataclass(frozen=True)
class Chunk:
    first_line: int  # Lines are numbered from 1.
    lines: Sequence[str]
    repeats: Sequence[int]  # This counts each line's earlier copies, so that their samples differ.
    prefixes: Sequence[str] | None = None
    references: Sequence[str] | None = None
    is_test_set: bool = False  # The model gets a test set's lines unchanged, as in other toolkits.
    factors: Sequence[Sequence[str]] | None = None  # A line has a cell for each source factor.

    def without_first(self, count: int) -> "Chunk":
        rest: dict[str, Any] = {n: own[count:] for n in BY_LINE if (own := getattr(self, n))}
        return dataclasses.replace(self, first_line=self.first_line + count, **rest)


@dataclass(frozen=True)
class Input:
    """An input names the text to translate, and the files that go with it line for line."""

    source: Path | BinaryIO
    encoding: str | None = None
    prefixes: Path | None = None
    references: Path | None = None  # Only a corpus's split, always in plain lines, has references.
    factors: Sequence[Path] = ()  # These are in the order of the model's source factors.

    @property
    def name(self) -> str:
        return name_of(self.source)

    @property
    def is_typed(self) -> bool:
        return not isinstance(self.source, Path) and self.source.isatty()

    @property
    def files(self) -> list[Path]:
        given = self.source, self.prefixes, *self.factors
        return [each for each in given if isinstance(each, Path)]

    @property
    def is_on_disk(self) -> bool:
        """Return whether all that is read is in regular files, which can be read twice."""
        return isinstance(self.source, Path) and all(path.is_file() for path in self.files)

    def chunks(self, most_lines: int, reporter: Reporter) -> Iterator[Chunk]:
        if (self.prefixes or self.factors) and self.is_on_disk:
            for _ in self._read(most_lines, Silent()):  # This finds a wrong count before any work.
                pass
        return self._read(most_lines, reporter)

    def _read(self, most_lines: int, reporter: Reporter) -> Iterator[Chunk]:
        beside = (
            read_lines(p, self.encoding) if p else None for p in (self.prefixes, self.references)
        )
        blocks: Iterable[list[str]]
        if self.references:
            blocks = map(Segments, read_file_blocks(self.source))
        else:
            blocks = read_one_text(self.source, self.encoding, "source", reporter)
        columns = [read_lines(path, self.encoding) for path in self.factors]
        factors = itertools.zip_longest(*columns, fillvalue="") if columns else None
        return cut_into_chunks(blocks, most_lines, *beside, factors=factors)


def cut_into_chunks(
    blocks: Iterable[Sequence[str]],
    most_lines: int,
    prefixes: Iterable[str] | None = None,
    references: Iterable[str] | None = None,
    *,
    factors: Iterable[Sequence[str]] | None = None,
    is_sampling: bool = True,
) -> Iterator[Chunk]:
    """Cut each block into chunks as it arrives, so that a typed line is answered at once."""
    beside: dict[str, Any] = {"prefixes": prefixes, "references": references, "factors": factors}
    remaining = {name: iter(lines) for name, lines in beside.items() if lines is not None}
    # Lines may share a counter. That keeps memory fixed, and only gives one of them another sample.
    counters, first_line = np.zeros(_COUNTERS if is_sampling else 0, np.uint32), 1
    for block in blocks:
        for start in range(0, len(block), most_lines):
            lines = block[start : start + most_lines]
            repeats = [0] * len(lines)
            for index, line in enumerate(lines if is_sampling else ()):
                place = hash_text(line) % len(counters)
                repeats[index] = int(counters[place])
                counters[place] += 1
            taken = {
                name: list(itertools.islice(rest, len(lines))) for name, rest in remaining.items()
            }
            for name, own in taken.items():
                if any(map(str.strip, lines[len(own) :])):  # Blank lines at the end need none.
                    raise NmtError(
                        f"There are fewer {name} than lines of input. Give one for each."
                    )
                own += [""] * (len(lines) - len(own))
            yield Chunk(
                first_line, lines, repeats, **taken, is_test_set=isinstance(block, Segments)
            )
            first_line += len(lines)
    for name, rest in remaining.items():
        if any("".join(each).strip() for each in rest):
            raise NmtError(f"There are more {name} than lines of input. Give one for each.")


class Segment(NamedTuple):
    text: str
    ids: list[int]
    added_words: int = 0  # This counts the tags at its start that the line does not have there.

    @property
    def own_words(self) -> int:
        return len(self.text.split()) - self.added_words


@dataclass(frozen=True)
class LineCutter:
    tokenizer: Tokenizer
    language: str
    max_tokens: int
    needed_tags: Sequence[str]  # A line needs one of these. A sole tag is added if it is missing.

    def cut(self, whole: Segment, by_sentence: bool) -> tuple[list[Segment], list[str]]:
        """Return a line's segments and its warnings. Each segment starts with the line's tags."""
        tag, text = self.tokenizer.split_tag(whole.text)
        segments, warnings = [whole] if whole.ids else [], []
        units = split_sentences(text, self.language) if by_sentence else [text]
        gets_tag = not tag and len(self.needed_tags) == 1
        if gets_tag:
            (tag,) = self.needed_tags
        if gets_tag or len(units) > 1 or len(whole.ids) > self.max_tokens:
            parts = (each for unit in units for each in self.split_to_fit(unit, tag))
            segments = [
                each._replace(added_words=len(tag.split()) if number or gets_tag else 0)
                for number, each in enumerate(parts)
            ]
            if len(segments) > len(units):
                warnings.append(f"over {self.max_tokens} tokens, so translated in parts")
        if self.needed_tags and whole.text and not tag:
            warning = f"no known tag, such as {self.needed_tags[0]}, is at the start"
            if self.tokenizer.needs_tag:
                warning += f". Give `target_lang`, one of {listed(self.tokenizer.language_ids)}"
            warnings.append(warning)
        return segments, warnings

    def split_to_fit(self, text: str, tag: str = "") -> list[Segment]:
        """Split `text` into parts that have at most `max_tokens` with `tag` before each."""
        text = text.strip()
        tagged = f"{tag} {text}".lstrip()
        (ids,) = self.tokenizer.encode([tagged])
        if len(ids) <= self.max_tokens or len(text) <= 1:
            return [Segment(tagged, ids)] if ids and text else []
        cut = best_cut(text, self.language)
        return [each for half in (text[:cut], text[cut:]) for each in self.split_to_fit(half, tag)]


@dataclass(frozen=True)
class Translation:
    """A translation holds one output text for a line, with its tokens, scores and warnings.

    A line that was translated in parts has their scores summed, and an end token for each.
    """

    text: str
    score: float  # Search ranks by this score: the log-probability over the length penalty.
    tokens: list[str]  # These are the subwords and the end-of-sentence token.
    token_scores: list[float]  # These are the tokens' natural log-probabilities.
    # Each link is (source word, target word), counting from 0.
    alignment: list[tuple[int, int]] | None = None
    warnings: list[str] = field(default_factory=list)  # These say why the text may be wrong.

    def amended(self, text: str, warnings: list[str]) -> "Translation":
        """Return the translation with this text, and with these warnings before its own."""
        if text == self.text and not warnings:
            return self
        return dataclasses.replace(self, text=text, warnings=warnings + self.warnings)


def join_segments(
    parts: Sequence[tuple[list[Translation], Segment]], keep: int, by_score: bool
) -> list[Translation]:
    """Join the segments' alternatives into lines: the best combinations, or else rank by rank.

    A combination that leaves a segment out comes after the whole ones, whatever its score.
    """
    if len(parts) == 1:
        return parts[0][0]
    first, *others = ([(int(not each.text), each) for each in own] for own, _ in parts)
    lines, words_before = first, 0
    for (_, previous), alternatives in zip(parts, others, strict=False):
        words_before += previous.own_words
        pairs = (
            itertools.product(lines, alternatives)
            if by_score
            else zip(lines, alternatives, strict=False)
        )
        lines = [
            (gaps + is_gap, _joined(start, end, words_before))
            for (gaps, start), (is_gap, end) in pairs
        ]
        if by_score:
            lines.sort(key=lambda line: (line[0], -line[1].score))
        lines = lines[:keep]
    return [line for _, line in lines]


def _joined(first: Translation, second: Translation, source_words: int) -> Translation:
    space = space_between(first.text, second.text)
    alignment = first.alignment
    if alignment is not None and second.alignment:
        # Without a space, the second's first word continues the first's last one.
        target_words = len(first.text.split()) - (0 if space else 1)
        alignment = alignment + [(s + source_words, t + target_words) for s, t in second.alignment]
    return dataclasses.replace(
        first,
        text=f"{first.text}{space}{second.text}".strip(),
        score=first.score + second.score,
        tokens=first.tokens + second.tokens,
        token_scores=first.token_scores + second.token_scores,
        alignment=alignment,
        warnings=list(dict.fromkeys(first.warnings + second.warnings)),
    )
