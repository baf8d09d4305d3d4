"""Find the inputs of a multilingual corpus, as one bilingual corpus for each pair of languages.

A file that holds several pairs is read once for each. So every format's reader, and all of the
cleaning, know two languages only.
"""

import re
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from nmt.config.sections.corpus import CorpusConfig
from nmt.corpus.places import Inputs, readers_at
from nmt.errors import NmtError
from nmt.formats.detect import is_one_side, join_aligned
from nmt.formats.reader import Block, MissingLanguageError, Reader, TextFile, parsed
from nmt.progress import Reporter, counted
from nmt.storage.files import content_hash
from nmt.text.directions import Direction, with_reverses

_PAIR = "{pair}"  # In a place, it stands for each pair of languages, as en-de or as de-en.


def inputs_by_pair(config: CorpusConfig, downloaded: Mapping[str, Path]) -> dict[Direction, Inputs]:
    pairs = config.pairs
    by_pair: dict[Direction, Inputs] = {pair: {} for pair in pairs}
    first_texts: dict[tuple[TextFile, str], str] = {}
    lacking: dict[tuple[str, Direction], NmtError] = {}  # These say why a split lacks a pair.
    for split, places in config.places.items():
        for place in join_aligned(places, *pairs):
            found, complaints = _readers_by_pair(place, split, pairs, config, downloaded)
            lacking |= {(split, pair): complaint for pair, complaint in complaints.items()}
            for pair, readers in found.items():
                own = by_pair[pair].setdefault(split, [])
                own += [RowsOfPair(reader, place, pair, first_texts) for reader in readers]
    has_other_text = config.opus or config.source_documents
    for pair, inputs in by_pair.items():
        if "train" not in inputs and ("train", pair) in lacking and not has_other_text:
            raise NmtError(f"There are no {pair} training pairs. {lacking['train', pair]}")
    return by_pair


def join_pairs(places: Sequence[str], directions: Sequence[Direction]) -> list[str]:
    """Merge test.en-de and test.en-fr into the pattern test.{pair}, and keep other places."""
    if len(directions) < 2:
        return list(places)
    names = sorted(map(str, with_reverses(directions)), key=len, reverse=True)
    any_pair = rf"(?<![^\W_])({'|'.join(map(re.escape, names))})(?![^\W_])"
    patterns = {place: re.sub(any_pair, _PAIR, place) for place in places}
    uses = Counter(patterns.values())
    return list(dict.fromkeys(own if uses[own] > 1 else place for place, own in patterns.items()))


def _readers_by_pair(
    place: str,
    split: str,
    pairs: Sequence[Direction],
    config: CorpusConfig,
    downloaded: Mapping[str, Path],
) -> tuple[dict[Direction, list[Reader]], dict[Direction, NmtError]]:
    """Return a place's readers by pair, and why it lacks other pairs. It must have at least one."""
    found: dict[Direction, list[Reader]] = {}
    complaints: dict[Direction, NmtError] = {}
    for pair in pairs:
        for own in dict.fromkeys(place.replace(_PAIR, str(way)) for way in (pair, pair.reversed)):
            try:
                readers = readers_at([own], split, config.of_pair(pair), downloaded)
            except MissingLanguageError as missing:
                complaints.setdefault(pair, missing)
                continue
            # In a folder that lacks this pair, the files of other pairs are left over.
            if readers := [r for r in readers if r.files[1:] or not is_one_side(r.files[0], pairs)]:
                found[pair] = readers
                break
    if not found:
        raise next(iter(complaints.values()), None) or NmtError(
            f"{place} holds one language. Give the path without its language code, or a table "
            "with a column for each language."
        )
    return found, complaints


@dataclass
class RowsOfPair:
    """This reader yields the rows of a multi-way input that have both languages of a pair."""

    reader: Reader
    place: str  # This is the place as the user gave it.
    pair: Direction
    # All pairs share this record of the language that each file's first block was taken for.
    first_texts: dict[tuple[TextFile, str], str]
    complaint: NmtError | None = None  # This is set if the input lacks a language altogether.

    @property
    def files(self) -> Sequence[TextFile]:
        return self.reader.files

    def blocks(self, reporter: Reporter) -> Iterator[Block]:
        left_out = 0
        try:
            for number, block in enumerate(map(parsed, self.reader.blocks(reporter))):
                complete = self._complete_rows(block)
                left_out += len(block.sources) - len(complete.sources)
                if complete.sources and not number:
                    self._refuse_one_text_as_two_languages(complete)
                if complete.sources:
                    yield complete
        except MissingLanguageError as missing:
            self.complaint = missing
        if left_out and not self.complaint:
            reporter.note(
                f"{self.files[0]}: {self.pair} leaves out {counted(left_out, 'row')} without one "
                "of the two languages."
            )

    def _complete_rows(self, block: Block) -> Block:
        def is_complete(row: int) -> bool:
            reason = block.skipped.get(row)
            has_both = block.sources[row].strip() and block.targets[row].strip()
            # Of two files that are joined by key, a line without a partner is listed as dropped.
            is_listed = reason == "malformed" or (reason and len(self.files) == 2)
            return bool(is_listed or (has_both and reason != "other_languages"))

        rows = list(filter(is_complete, range(len(block.sources))))
        return Block(
            block.file,
            [block.lines[row] for row in rows],
            [block.sources[row] for row in rows],
            [block.targets[row] for row in rows],
            {new: block.skipped[row] for new, row in enumerate(rows) if row in block.skipped},
            [block.links[row] for row in rows if block.links],
        )

    def _refuse_one_text_as_two_languages(self, block: Block) -> None:
        """Refuse a file that names no languages, which a reader would accept for every pair."""
        files = self.files[0], self.files[-1]
        sides = zip(files, self.pair, (block.sources, block.targets), strict=True)
        keys = {(file, content_hash(list(lines))): language for file, language, lines in sides}
        for key, language in keys.items():
            if (other := self.first_texts.setdefault(key, language)) != language:
                raise NmtError(
                    f"{key[0]} does not say which languages it holds, so the same text would be "
                    f"both {other} and {language}. Put each language's code in the header, or "
                    "list the columns, as in `corpus.target_column=2,3`. Or prepare each pair of "
                    "languages by itself, and `join` them."
                )
