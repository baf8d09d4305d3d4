"""Clean training pairs a block at a time: in workers, then against all that came before."""

import itertools
import unicodedata
from collections import Counter
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from nmt.config.settings import CleaningConfig
from nmt.corpus.cleaning import PairFilter, tidying_steps
from nmt.corpus.diagnosis import Sample
from nmt.corpus.formats.reader import Block, Unparsed
from nmt.storage.files import hash_text
from nmt.text.words import count_words

Hashes = NDArray[np.uint64]

# What later steps need to know about each pair.
FACTS = np.dtype([("pair", "<u8"), ("source", "<u8"), ("words", "<f4", 2)])


@dataclass
class FilteredBlock:
    block: Block  # With its text tidied.
    facts: NDArray[np.void]
    dropped: dict[int, str]  # Index -> reason.
    changes: Counter[str]
    sample: Sample

    @property
    def kept(self) -> NDArray[np.bool_]:
        kept = np.ones(len(self.facts), bool)
        kept[list(self.dropped)] = False
        return kept

    def kept_sides(self) -> list[list[str]]:
        kept = self.kept.tolist()
        return [list(itertools.compress(s, kept)) for s in (self.block.sources, self.block.targets)]


def filter_block(
    config: CleaningConfig, languages: tuple[str, str], unparsed: Unparsed
) -> FilteredBlock:
    block, changes, sides = unparsed.parsed(), Counter[str](), []
    for lines, language in zip((block.sources, block.targets), languages, strict=True):
        lines = list(map(str.strip, lines))
        for name, step in tidying_steps(config, language).items():
            if (tidied := step(lines)) != lines:
                changes[name] += sum(map(str.__ne__, lines, tidied))
                lines = list(map(str.strip, tidied))
        sides.append(lines)
    sources, targets = sides
    words = list(zip(map(count_words, sources), map(count_words, targets), strict=True))
    reasons = map(PairFilter(config, languages).reason_to_drop, sources, targets, words)
    dropped = {index: reason for index, reason in enumerate(reasons) if reason}

    facts = np.zeros(len(sources), FACTS)
    facts["words"] = words
    facts["source"] = np.fromiter(map(hash_source, sources), np.uint64)
    pairs = map("\n".join, zip(sources, targets, strict=True))
    facts["pair"] = np.fromiter(map(hash_text, pairs), np.uint64)
    block = block._replace(sources=sources, targets=targets)
    return FilteredBlock(block, facts, dropped | dict(block.skipped), changes, Sample.of(block))


class Repeats:
    """Drops pairs that came earlier, and sources that are held out."""

    def __init__(self, config: CleaningConfig) -> None:
        self.config = config
        self.held_out, self.seen = HashSet(), HashSet()

    def hold_out(self, sources: list[str]) -> None:
        self.held_out.add(np.fromiter(map(hash_source, sources), np.uint64))

    def drop_from(self, filtered: FilteredBlock) -> None:
        if self.config.drop_overlap:
            overlap = filtered.kept & self.held_out.contains(filtered.facts["source"])
            filtered.dropped |= dict.fromkeys(np.flatnonzero(overlap).tolist(), "overlap")
        if self.config.drop_duplicates:
            kept = np.flatnonzero(filtered.kept)
            repeated = kept[self.seen.add(filtered.facts["pair"][kept])]
            filtered.dropped |= dict.fromkeys(repeated.tolist(), "duplicate")


def hash_source(text: str) -> int:
    """The same for sources that differ in spacing or in the form of their accents."""
    if "  " in text or not text.isprintable():
        text = " ".join(text.split())
    return hash_text(unicodedata.normalize("NFC", text.strip()))


class HashSet:
    """Remembers millions of texts in 8 bytes each.

    It holds sorted arrays, each at most half as long as the one before, so that there are few.
    """

    def __init__(self) -> None:
        self._runs: list[Hashes] = []

    def contains(self, hashes: Hashes) -> NDArray[np.bool_]:
        found = np.zeros(len(hashes), bool)
        for run in self._runs:
            found |= run.take(run.searchsorted(hashes), mode="clip") == hashes
        return found

    def add(self, hashes: Hashes) -> NDArray[np.bool_]:
        """Return which of them were known already, or came earlier in `hashes`."""
        unique, first = np.unique(hashes, return_index=True)
        new = ~self.contains(unique)
        if len(run := unique[new]):
            while self._runs and len(self._runs[-1]) < 2 * len(run):
                run = np.concatenate([self._runs.pop(), run])
                run.sort(kind="stable")
            self._runs.append(run)
        repeated = np.ones(len(hashes), bool)
        repeated[first[new]] = False
        return repeated
