"""Remember millions of texts in 8 bytes each."""

import unicodedata

import numpy as np
import xxhash
from numpy.typing import NDArray

Hashes = NDArray[np.uint64]


def hash_text(text: str) -> int:
    return xxhash.xxh3_64_intdigest(text.encode(errors="surrogatepass"))


def hash_source(text: str) -> int:
    """The same for sources that differ in spacing or in the form of their accents."""
    if "  " in text or not text.isprintable():
        text = " ".join(text.split())
    return hash_text(unicodedata.normalize("NFC", text.strip()))


class HashSet:
    """Sorted arrays, each at most half as long as the one before, so that there are few."""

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
