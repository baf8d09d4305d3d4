"""Take validation and test sets out of the training pairs, with no source in two splits."""

import contextlib
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from nmt.config.settings import HoldoutConfig
from nmt.corpus.cleaning import hash_source
from nmt.corpus.prepared import Corpus
from nmt.errors import NmtError
from nmt.storage.files import hash_text
from nmt.text.lines import read_lines
from nmt.text.overlap import Hashes, SentenceSet

Rows = NDArray[np.intp]

SPLITS = ("train", "valid", "test")
DROPPED_PAIR = len(SPLITS)  # This marks a pair that shares a sentence with a held-out one.
FEWEST_PAIRS = 40
_SHARE, _MOST_PAIRS = 20, 2000  # A set takes one pair in 20, up to a usual test set's size.
_MOST_TRANSLATIONS = 10  # A source with more would weigh too much in a small set.
_NONE = np.zeros(0, np.uint64)


class Earlier(NamedTuple):
    """This holds the hashed sources of each split as last prepared, and the hold-out's seed."""

    sources: dict[str, Hashes]
    seed: int

    @classmethod
    def of(cls, corpus: Corpus, language: str | None = None) -> "Earlier":
        """Hash the sentences in `language`, or else in the first direction's source language."""
        tag, sources = f"{corpus.source_tag} " if corpus.source_tag else "", {}
        for split in SPLITS:
            if split not in corpus.splits or (split != "train" and split in corpus.inputs):
                continue
            paths = corpus.files_in(split, language or corpus.directions[0].source)
            if all(map(Path.exists, paths)) and not set(paths) & set(corpus.edited_files(split)):
                lines = (line.removeprefix(tag) for path in paths for line in read_lines(path))
                sources[split] = np.fromiter(map(hash_source, lines), np.uint64)
        return cls(sources, seed_of(corpus))

    def and_also(self, more: dict[str, Hashes]) -> "Earlier":
        joined = {s: np.append(self.sources.get(s, _NONE), more.get(s, _NONE)) for s in SPLITS}
        return Earlier(joined, self.seed)

    def had_in(self, split: str, sources: Hashes) -> NDArray[np.bool_]:
        return np.isin(sources, self.sources.get(split, _NONE))

    def warnings_about(self, now_held_out: Hashes) -> list[str]:
        if not (moved := self.had_in("train", now_held_out).sum()):
            return []
        return [
            f"{moved:,} of the held-out pairs were training text until now, so they cannot "
            "test a model that was trained before."
        ]


def seed_of(corpus: Corpus) -> int:
    return corpus.cleaning.get("holdout.seed", 1)


def trained_on_so_far(corpus: Corpus | None, tags: Sequence[str]) -> SentenceSet:
    """Read the training text as it was last prepared, which earlier models may have seen."""
    if not corpus or "train" not in corpus.splits:
        return SentenceSet()
    edited = corpus.edited_files("train")
    paths = [path for path in corpus.text_files("train") if path.exists() and path not in edited]
    return SentenceSet.in_files(paths, [*tags, *filter(None, [corpus.source_tag])])


def with_validation_as_one(splits: Iterable[str], validation_sets: Sequence[str]) -> list[str]:
    """Call every validation set "valid", since any given one means that none is held out."""
    return ["valid" if split in validation_sets else split for split in splits]


def _wanted_sizes(config: HoldoutConfig, pairs: int, given: list[str]) -> dict[str, int]:
    usual = min(_MOST_PAIRS, pairs // _SHARE) if pairs >= FEWEST_PAIRS else 0
    has_named_test = bool(set(given) - set(SPLITS))
    sizes = {
        "valid": usual if config.valid is None else config.valid,
        "test": (0 if has_named_test else usual) if config.test is None else config.test,
    }
    sizes = {split: size for split, size in sizes.items() if size and split not in given}
    if sum(sizes.values()) >= pairs:
        raise NmtError(
            f"Holding out {sum(sizes.values()):,} of {pairs:,} pairs leaves none to train on. "
            "Lower holdout.valid and holdout.test."
        )
    return sizes


def assign(
    sources: Hashes, given: list[str], config: HoldoutConfig, earlier: Earlier | None = None
) -> NDArray[np.uint8]:
    """Return each pair's index in `SPLITS`. Only the splits that are not `given` receive pairs.

    Sources are ranked by a seeded hash, and the two sets come from opposite ends of the ranking, so
    the order of the input does not matter. What was held out `earlier` stays so, and a set grows
    from new sources. It takes earlier training text only if the set is new or its size was given.
    """
    assigned = np.zeros(len(sources), np.uint8)
    ranks = (sources ^ np.uint64(hash_text(str(config.seed)))) * np.uint64(0x9E3779B97F4A7C15)
    if not earlier or earlier.seed != config.seed:
        earlier = Earlier({}, config.seed)
    was_in = {split: earlier.had_in(split, sources) for split in SPLITS}
    is_new = ~np.any(list(was_in.values()), axis=0)
    for split, size in _wanted_sizes(config, len(sources), given).items():
        keys, index = ranks if split == "valid" else ~ranks, SPLITS.index(split)
        is_asked = getattr(config, split) is not None
        # By default a set never shrinks. Neither here nor below may it take the last free pair.
        if not is_asked and np.count_nonzero(was_in[split]) < np.count_nonzero(assigned == 0):
            assigned[was_in[split]] = index
        pools = [was_in[split], is_new]
        if is_asked or not was_in[split].any():
            pools.append(was_in["train"])
        for pool in pools:
            lacking = size - int(np.count_nonzero(assigned == index))
            chosen = _lowest(keys, np.flatnonzero(pool & (assigned == 0)), lacking)
            if len(chosen) < np.count_nonzero(assigned == 0):
                assigned[chosen] = index
    return assigned


def _lowest(keys: Hashes, rows: Rows, size: int) -> Rows:
    """Return about `size` of `rows`, by lowest key. Rows that share a key stay together."""
    if size <= 0 or not len(rows):
        return rows[:0]
    nearest = min(len(rows), 100 * size) - 1
    rows = rows[keys[rows] <= np.partition(keys[rows], nearest)[nearest]]
    values, counts = np.unique(keys[rows], return_counts=True)
    usable = counts <= _MOST_TRANSLATIONS
    values, counts = values[usable], counts[usable]
    return rows[np.isin(keys[rows], values[counts.cumsum() - counts < size])]


def count(assigned: NDArray[np.uint8]) -> dict[str, int]:
    """Return the number of pairs in each split that was held out."""
    counts = np.bincount(assigned, minlength=len(SPLITS)).tolist()
    return {split: n for split, n in zip(SPLITS[1:], counts[1:], strict=False) if n}


def deal_out(folder: Path, language: str, assigned: NDArray[np.uint8]) -> None:
    """Move lines from the training file to the files of their splits."""
    pool = (folder / f"train.{language}").rename(folder / "pool")
    with contextlib.ExitStack() as stack, pool.open("rb") as lines:
        streams = {
            index: stack.enter_context((folder / f"{SPLITS[index]}.{language}").open("wb"))
            for index in np.unique(assigned).tolist()
            if index != DROPPED_PAIR
        }
        for line, index in zip(lines, assigned.tobytes(), strict=True):
            if index != DROPPED_PAIR:
                streams[index].write(line)
    pool.unlink()
