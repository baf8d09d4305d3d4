"""Take validation and test sets out of the training pairs, with no source in two splits."""

import contextlib
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from nmt.config.settings import HoldoutConfig
from nmt.corpus.cleaning import Hashes
from nmt.errors import NmtError
from nmt.storage.files import hash_text

SPLITS = ("train", "valid", "test")
FEWEST_PAIRS = 40
_SHARE, _MOST_PAIRS = 20, 2000  # One pair in 20, up to a usual test set's size.
_MOST_TRANSLATIONS = 10  # A source with more would weigh too much in a small set.


def _wanted_sizes(config: HoldoutConfig, pairs: int, given: list[str]) -> dict[str, int]:
    missing = set(SPLITS) - {split if split in SPLITS else "test" for split in given}
    usual = min(_MOST_PAIRS, pairs // _SHARE) if pairs >= FEWEST_PAIRS else 0
    asked = {"valid": config.valid, "test": config.test}
    sizes = {split: usual if n is None else n for split, n in asked.items() if split in missing}
    if sum(sizes.values()) >= pairs:
        raise NmtError(
            f"Holding out {sum(sizes.values()):,} of {pairs:,} pairs leaves none to train on. "
            "Lower holdout.valid and holdout.test."
        )
    return {split: size for split, size in sizes.items() if size}


def assign(sources: Hashes, given: list[str], config: HoldoutConfig) -> NDArray[np.uint8]:
    """Each pair's index in `SPLITS`. Only the kinds of split that are not `given` get any.

    Sources are ranked by a seeded hash, and the two sets come from its opposite ends. So the order
    of the input does not matter, and a corpus that grows keeps most of its held-out sources.
    """
    assigned = np.zeros(len(sources), np.uint8)
    ranks = (sources ^ np.uint64(hash_text(str(config.seed)))) * np.uint64(0x9E3779B97F4A7C15)
    for split, size in _wanted_sizes(config, len(sources), given).items():
        keys = ranks if split == "valid" else ~ranks
        nearest = min(len(keys), 100 * size) - 1
        rows = np.flatnonzero((keys <= np.partition(keys, nearest)[nearest]) & (assigned == 0))
        values, counts = np.unique(keys[rows], return_counts=True)
        usable = counts <= _MOST_TRANSLATIONS
        values, counts = values[usable], counts[usable]
        chosen = rows[np.isin(keys[rows], values[counts.cumsum() - counts < size])]
        if len(chosen) < np.count_nonzero(assigned == 0):
            assigned[chosen] = SPLITS.index(split)
    return assigned


def count(assigned: NDArray[np.uint8]) -> dict[str, int]:
    """The pairs of each split that was held out."""
    counts = np.bincount(assigned, minlength=len(SPLITS)).tolist()
    return {split: n for split, n in zip(SPLITS[1:], counts[1:], strict=True) if n}


def deal_out(folder: Path, language: str, assigned: NDArray[np.uint8]) -> None:
    """Move lines from the training file to the files of their splits."""
    pool = (folder / f"train.{language}").rename(folder / "pool")
    with contextlib.ExitStack() as stack, pool.open("rb") as lines:
        streams = {
            index: stack.enter_context((folder / f"{SPLITS[index]}.{language}").open("wb"))
            for index in np.unique(assigned).tolist()
        }
        for line, index in zip(lines, assigned.tobytes(), strict=True):
            streams[index].write(line)
    pool.unlink()
