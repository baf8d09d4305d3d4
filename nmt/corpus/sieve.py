"""Clean training pairs a block at a time: in workers, then against all that came before."""

import itertools
from collections import Counter
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from nmt.config import CleaningConfig
from nmt.corpus.cleaning import PairFilter, count_words, tidying_steps
from nmt.corpus.diagnosis import Glimpse
from nmt.corpus.formats.reader import Block, Unparsed
from nmt.corpus.hashes import HashSet, hash_source, hash_text

# What later steps need to know about each pair.
FACTS = np.dtype([("pair", "<u8"), ("source", "<u8"), ("words", "<f4", 2)])


@dataclass
class Sifted:
    block: Block  # With its text tidied.
    facts: NDArray[np.void]
    dropped: dict[int, str]  # Index -> reason.
    changes: Counter[str]
    glimpse: Glimpse

    @property
    def kept(self) -> NDArray[np.bool_]:
        kept = np.ones(len(self.facts), bool)
        kept[list(self.dropped)] = False
        return kept

    def kept_sides(self) -> list[list[str]]:
        kept = self.kept.tolist()
        return [list(itertools.compress(s, kept)) for s in (self.block.sources, self.block.targets)]


def sift(config: CleaningConfig, languages: tuple[str, str], unparsed: Unparsed) -> Sifted:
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
    return Sifted(block, facts, dropped | dict(block.skipped), changes, Glimpse.of(block))


class Repeats:
    """Drops pairs that came earlier, and sources that are held out."""

    def __init__(self, config: CleaningConfig) -> None:
        self.config = config
        self.held_out, self.seen = HashSet(), HashSet()

    def hold_out(self, sources: list[str]) -> None:
        self.held_out.add(np.fromiter(map(hash_source, sources), np.uint64))

    def drop_from(self, sifted: Sifted) -> None:
        if self.config.drop_overlap:
            overlap = sifted.kept & self.held_out.contains(sifted.facts["source"])
            sifted.dropped |= dict.fromkeys(np.flatnonzero(overlap).tolist(), "overlap")
        if self.config.drop_duplicates:
            kept = np.flatnonzero(sifted.kept)
            repeated = kept[self.seen.add(sifted.facts["pair"][kept])]
            sifted.dropped |= dict.fromkeys(repeated.tolist(), "duplicate")
