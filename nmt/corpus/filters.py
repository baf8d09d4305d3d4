"""Filter training pairs: check each alone in a worker, and then against all the earlier pairs."""

import functools
import itertools
import re
import unicodedata
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from nmt.config.sections.corpus import CleaningConfig
from nmt.corpus.diagnosis import Sample
from nmt.formats.reader import Block, Unparsed, parsed
from nmt.registry import bind
from nmt.storage.files import hash_text
from nmt.text.languages import are_distinct_languages, is_other_language, language_of
from nmt.text.lines import is_encodable
from nmt.text.overlap import Hashes, SentenceSet, among_sorted, pair_hashes
from nmt.text.scripts import count_words

REASONS = {
    "untranslated": "the file has no translation for it",
    "fuzzy": "the file marks it as fuzzy or as a draft",
    "uncorrected": "a review has it as the model wrote it",
    "obsolete": "the file marks it as obsolete",
    "credits": "it names the translators, and translates nothing",
    "other_languages": "the file has it in other languages",
    "malformed": "its row has too few or too many cells",
    "empty": "a side is empty",
    "not_utf8": "a side is not valid UTF-8",
    "too_long": "a side is longer than cleaning.max_words",
    "length_ratio": "the lengths differ by more than cleaning.max_ratio",
    "control_characters": "a side has control characters",
    "copy": "the target is a copy of the source",
    "wrong_language": "a side looks like another language",
    "overlap": "a side is also in a validation or test set",
    "misaligned": "the sides do not translate each other",
    "doubtful": "its link is doubtful, and its document is held out",
    "held_out": "a side is in a set that nmt held out, or in another direction's",
    "duplicate": "the same pair came earlier",
}
CHANGES = {
    "control_characters": "had control characters, which were removed",
    "accents": "had decomposed accents, which were composed",
    "punctuation": "had their punctuation normalised",
}

# This pattern also matches a terminal's colour codes. It spares ZWJ, ZWNJ, the zero-width space and
# direction marks, because many scripts spell with those.
_CONTROLS = re.compile("\x1b\\[[0-9;]*m|[\x00-\x1f\x7f-\x9f\u2028\u2029\ufeff]")
_SPACING_CONTROLS = re.compile(" ?[\t-\r\x85\u2028\u2029]+ ?")
_PINNED_UNSPACED = re.compile("[\u0e00-\u17ff\u3040-\ufaff]")
_PINNED_SCRIPTS = [
    (re.compile("[\u3040-\u30ff\u3400-\u9fff\uf900-\ufaff]"), 2),  # These are Chinese and Japanese.
    # These are Thai, Lao, Tibetan, Burmese and Khmer.
    (re.compile("[\u0e00-\u109f\u1780-\u17ff]"), 4),
]
# Later steps need these facts about each pair: its hash, its source's hash and its word counts.
FACTS = np.dtype([("pair", "<u8"), ("source", "<u8"), ("words", "<f4", 2)])


def explain(reason: str) -> str:
    return REASONS.get(reason, "a filter rejected it")


def compose(lines: Sequence[str]) -> list[str]:
    return [unicodedata.normalize("NFC", line) for line in lines]


def _remove_controls(lines: Sequence[str]) -> list[str]:
    return [
        line if line.isprintable() else _CONTROLS.sub("", _SPACING_CONTROLS.sub(" ", line))
        for line in lines
    ]


def _normalise_punctuation(language: str, lines: Sequence[str]) -> list[str]:
    from sacremoses import MosesPunctNormalizer  # It loads slowly.

    return list(map(MosesPunctNormalizer(language_of(language)).normalize, lines))


def tidying_steps(
    config: CleaningConfig, language: str
) -> dict[str, Callable[[Sequence[str]], list[str]]]:
    """Return the functions that tidy text, by their keys in `CHANGES`, in the order to apply."""
    steps: dict[str, Callable[[Sequence[str]], list[str]]] = {}
    if config.control_characters == "remove":
        steps["control_characters"] = _remove_controls
    if config.compose_accents:
        steps["accents"] = compose
    if config.normalise_punctuation:
        steps["punctuation"] = functools.partial(_normalise_punctuation, language)
    return steps


def _count_words_as_pinned(text: str) -> float:
    """Count words by a fixed rule. A change would make a published corpus lose or gain pairs."""
    if text.isascii() or not _PINNED_UNSPACED.search(text):
        return len(text.split())
    return max(len(text.split()), sum(len(each.findall(text)) / n for each, n in _PINNED_SCRIPTS))


class PairFilter:
    def __init__(self, config: CleaningConfig, languages: tuple[str, str]) -> None:
        self.config, self.languages = config, languages
        self.drop_copies = config.drop_copies
        if self.drop_copies is None:
            self.drop_copies = are_distinct_languages(*languages)
        self.filters = {name: bind("filter", name, config.parts) for name in config.filters}

    def reason_to_drop(self, source: str, target: str, words: tuple[float, float]) -> str | None:
        """Return a key of `REASONS` or "filter:NAME" for a pair to drop, and None for any other."""
        config, shorter, longer = self.config, min(words), max(words)
        if not shorter and config.drop_empty:
            return "empty"
        if not is_encodable(source + target):
            return "not_utf8"
        if config.max_words and longer > config.max_words:
            return "too_long"
        if config.max_ratio and shorter and longer > config.max_ratio * shorter:
            # One word of Turkish or Inuktitut can be a whole sentence of English.
            fewer, more = sorted([len(source), len(target)])
            if config.lengths == "words" or more > config.max_ratio * fewer:
                return "length_ratio"
        if config.control_characters == "drop" and _CONTROLS.search(source + target):
            return "control_characters"
        if self.drop_copies and shorter == longer > 0 and source.casefold() == target.casefold():
            return "copy"
        if config.drop_wrong_language and any(
            map(is_other_language, (source, target), self.languages, self.languages[::-1])
        ):
            return "wrong_language"
        for name, keeps in self.filters.items():
            if not keeps(source, target):
                return f"filter:{name}"
        return None


@dataclass
class FilteredBlock:
    block: Block  # The block's text has been tidied.
    facts: NDArray[np.void]
    sentences: Hashes  # [pairs, 2]
    dropped: dict[int, str]  # This maps a dropped pair's index to the reason.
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
    config: CleaningConfig, languages: tuple[str, str], tags: Sequence[str], unparsed: Unparsed
) -> FilteredBlock:
    block, changes, sides = parsed(unparsed), Counter[str](), []
    for lines, language in zip((block.sources, block.targets), languages, strict=True):
        lines = list(map(str.strip, lines))
        for name, step in tidying_steps(config, language).items():
            if (tidied := step(lines)) != lines:
                changes[name] += sum(map(str.__ne__, lines, tidied))
                lines = list(map(str.strip, tidied))
        sides.append(lines)
    sources, targets = sides
    count = _count_words_as_pinned if config.lengths == "words" else count_words
    words = list(zip(map(count, sources), map(count, targets), strict=True))
    reasons = map(PairFilter(config, languages).reason_to_drop, sources, targets, words)
    dropped = {index: reason for index, reason in enumerate(reasons) if reason}

    facts = np.zeros(len(sources), FACTS)
    facts["words"] = words
    facts["source"] = np.fromiter(map(hash_source, sources), np.uint64)
    pairs = map("\n".join, zip(sources, targets, strict=True))
    facts["pair"] = np.fromiter(map(hash_text, pairs), np.uint64)
    block = block._replace(sources=sources, targets=targets)
    sentences, dropped = pair_hashes(sources, targets, tags), dropped | dict(block.skipped)
    return FilteredBlock(block, facts, sentences, dropped, changes, Sample.of(block))


def drop_repeats(
    filtered: FilteredBlock, config: CleaningConfig, held_out: SentenceSet, earlier: "HashSet"
) -> None:
    """Drop the pairs that have a held-out sentence, and those that repeat an earlier pair."""
    if config.drop_overlap:
        overlap = filtered.kept & held_out.touches(filtered.sentences)
        filtered.dropped |= dict.fromkeys(np.flatnonzero(overlap).tolist(), "overlap")
    if config.drop_duplicates:
        kept = np.flatnonzero(filtered.kept)
        repeated = kept[earlier.add(filtered.facts["pair"][kept])]
        filtered.dropped |= dict.fromkeys(repeated.tolist(), "duplicate")


def hash_source(text: str) -> int:
    """Hash a source to rank it for the hold-out. Any change makes a seed hold out other pairs."""
    if "  " in text or not text.isprintable():
        text = " ".join(text.split())
    return hash_text(unicodedata.normalize("NFC", text.strip()))


class HashSet:
    """This set remembers millions of texts by their hashes, in 8 bytes each.

    It holds sorted arrays, each at most half as long as the one before, so that there are few.
    """

    def __init__(self) -> None:
        self._runs: list[Hashes] = []

    def add(self, hashes: Hashes) -> NDArray[np.bool_]:
        """Add the hashes. Return a mask of those that were known, or came earlier in `hashes`."""
        unique, first = np.unique(hashes, return_index=True)
        new = np.ones(len(unique), bool)
        for run in self._runs:
            new &= ~among_sorted(unique, run)
        if len(run := unique[new]):
            while self._runs and len(self._runs[-1]) < 2 * len(run):
                run = np.concatenate([self._runs.pop(), run])
                run.sort(kind="stable")
            self._runs.append(run)
        repeated = np.ones(len(hashes), bool)
        repeated[first[new]] = False
        return repeated
