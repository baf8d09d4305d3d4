"""Decide whether two lines are the same sentence, and whether a pair holds a held-out one.

`prepare`, `train` and `score` all ask here, so that they agree on what a leak is.
"""

import html
import itertools
import re
import unicodedata
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import NamedTuple, Self

import numpy as np
import xxhash
from numpy.typing import NDArray

from nmt.text.lines import read_file_blocks

Hashes = NDArray[np.uint64]

BLANK = 0  # A blank line gets this hash, and never counts as the same as another line.
_LINES_AT_ONCE, _PAIRS_AT_ONCE = 1 << 13, 1 << 20
_MARKUP = re.compile(rb"</?[a-z0-9][^<>\n]{0,200}>|>>[\w-]+<<|__[a-z]{2,3}(_[a-z]{4})?__")
_ASCII = bytes(range(128))
_ASCII_NOISE = bytes(code for code in _ASCII if not chr(code).isalnum() and chr(code) != "\n")
# Turkish changes the case of its i in another way, and Unicode does not count these two
# apostrophes as punctuation. The first of them is the acute accent, as NFKC writes it.
_RESPELT = {"ı": "i", "i\u0307": "i", " \u0301": "", "\u02bc": ""}
# This is cruder and far quicker than `sentence_ends`. It passes over a title or an initial.
_INNER_END = re.compile(r"""[.!?](?<!\b[A-Z]\.)(?<!\b[A-Z][a-z]\.)["'”“’»)\]]*\s+(?=\S)""")
_OTHER_STOPS = "。！？؟۔।։።။។"
_FEWEST_WORDS, _FEWEST_BYTES = 4, 30  # A shorter sentence within a line is too common to count.


def sentence_hashes(lines: Sequence[str], tags: Sequence[str] = ()) -> Hashes:
    """Hash each line by its letters and digits alone.

    Case, punctuation, spacing, markup and the form of accents make no new sentence, and neither do
    `tags` at the start of a line. A line without letters or digits counts by its other characters.
    """
    if not lines:
        return np.zeros(0, np.uint64)
    if alternatives := "|".join(map(re.escape, sorted(tags, key=len, reverse=True))):
        leading = re.compile(rf"\A(\s*({alternatives}))+")
        lines = [leading.sub("", line) for line in lines]
    # The lines are joined, because one pass over a block is much faster than one for each line.
    text = "\n".join(
        unicodedata.normalize("NFKC", html.unescape(line)).casefold().replace("\n", " ")
        for line in lines
    )
    for old, new in _RESPELT.items():
        text = text.replace(old, new)
    data = text.encode(errors="replace")
    if b"<" in data or b"__" in data:
        data = _MARKUP.sub(b"", data)
    data = data.translate(None, _ASCII_NOISE)
    for character in set(data.translate(None, _ASCII).decode()):
        if unicodedata.category(character)[0] not in "LMN":
            data = data.replace(character.encode(), b"")
    keys = data.split(b"\n")
    hashes = np.fromiter(map(xxhash.xxh3_64_intdigest, keys), np.uint64, len(lines))
    for index in np.flatnonzero(hashes == xxhash.xxh3_64_intdigest(b"")).tolist():
        rest = "".join(lines[index].split()).encode(errors="replace")
        hashes[index] = xxhash.xxh3_64_intdigest(rest) if rest else BLANK
    return hashes


def pair_hashes(sources: Sequence[str], targets: Sequence[str], tags: Sequence[str] = ()) -> Hashes:
    """Return the hashes of both sides, in the shape [pairs, 2]."""
    return np.stack([sentence_hashes(side, tags) for side in (sources, targets)], axis=1)


class Fingerprints(NamedTuple):
    """Fingerprints hash each line, and add its sentences' inverted hashes if it has several.

    Two lines overlap if they are the same, or if one is a sentence of the other. Two paragraphs
    that only share a sentence do not, or else one recurring notice would remove a whole corpus.
    """

    hashes: Hashes
    lines: NDArray[np.intp]  # This gives the number of the line that each hash belongs to.

    @classmethod
    def of(cls, lines: Sequence[str], tags: Sequence[str] = ()) -> Self:
        text, marked, owners, parts = "".join(lines), lines, [], []
        for stop in filter(text.__contains__, _OTHER_STOPS):
            marked = [line.replace(stop, " . ") for line in marked]
        for number, line in enumerate(marked):
            # These tests are much quicker than the pattern, and most lines fail them.
            if line.find(".", 0, -1) >= 0 or "!" in line or "?" in line:
                first, *others = _INNER_END.split(line)
                found = list(filter(_is_long_enough, [first, *others])) if others else []
                owners += [number] * len(found)
                parts += found
        hashes = np.concatenate([sentence_hashes(lines, tags), ~sentence_hashes(parts, tags)])
        numbers = np.concatenate([np.arange(len(lines)), np.array(owners, np.intp)])
        order = numbers.argsort(kind="stable")
        return cls(hashes[order], numbers[order])

    def matching(self) -> Self:
        """Return hashes of which any line that overlaps with these lines has at least one."""
        is_whole = np.diff(self.lines, prepend=-1) > 0
        hashes = np.concatenate([self.hashes[is_whole], ~self.hashes])
        return type(self)(hashes, np.concatenate([self.lines[is_whole], self.lines]))


def _is_long_enough(sentence: str) -> bool:
    is_wordy = len(sentence.split()) >= _FEWEST_WORDS
    return is_wordy or len(sentence.encode(errors="replace")) >= _FEWEST_BYTES


def among_sorted(hashes: Hashes, known: Hashes) -> NDArray[np.bool_]:
    """Say for each of `hashes` whether it is in `known`, which is sorted."""
    if not len(known):
        return np.zeros(hashes.shape, bool)
    return known.take(known.searchsorted(hashes), mode="clip") == hashes


class SentenceSet:
    """This set holds the hashes of sentences in any language, such as all held-out ones."""

    def __init__(self, hashes: Iterable[Hashes] = ()) -> None:
        found = np.concatenate([np.zeros(0, np.uint64), *hashes], axis=None)
        self.hashes = np.unique(found[found != BLANK])

    @classmethod
    def in_files(cls, paths: Iterable[Path], tags: Sequence[str] = ()) -> Self:
        blocks = (lines for path in paths for lines in read_file_blocks(path))
        return cls(sentence_hashes(lines, tags) for lines in blocks)

    @classmethod
    def overlapping(cls, paths: Iterable[Path], tags: Sequence[str] = ()) -> Self:
        """Return a set that has one of a line's `Fingerprints` if the line overlaps the files."""
        blocks = (lines for path in paths for lines in read_file_blocks(path))
        return cls(Fingerprints.of(lines, tags).matching().hashes for lines in blocks)

    def without(self, lines: Sequence[str], tags: Sequence[str] = ()) -> Iterator[str]:
        """Yield the lines that are none of these sentences."""
        for start in range(0, len(lines), _LINES_AT_ONCE):
            block = lines[start : start + _LINES_AT_ONCE]
            is_new = ~among_sorted(sentence_hashes(block, tags), self.hashes)
            yield from itertools.compress(block, is_new)

    def touches(self, pairs: Hashes) -> NDArray[np.bool_]:
        """Say which pairs have one of these sentences on either side.

        `pairs` has the shape [pairs, 2]. It is read in blocks, since it may lie on disk.
        """
        blocks = np.split(pairs, range(_PAIRS_AT_ONCE, len(pairs), _PAIRS_AT_ONCE))
        return np.concatenate([among_sorted(block, self.hashes).any(1) for block in blocks])
