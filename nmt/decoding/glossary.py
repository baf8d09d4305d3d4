"""A glossary: source terms, and what their translations must contain."""

import unicodedata
from collections.abc import Iterable
from pathlib import Path
from typing import Self

from nmt.corpus.cleaning import is_unspaced
from nmt.corpus.formats.delimited import tsv_rows
from nmt.errors import NmtError
from nmt.text import read_lines


class Glossary:
    def __init__(self, entries: Iterable[tuple[str, str, str]]) -> None:
        """Each entry is a source term, its target term, and where it was found."""
        self.targets: dict[str, str] = {}
        for source, target, place in entries:
            source, target = _plain(source), _plain(target)
            if not (source and target):
                raise NmtError(f"{place}: expected a source term, a tab and a target term.")
            if self.targets.setdefault(source, target) != target:
                raise NmtError(
                    f"{place}: {source!r} already has the translation {self.targets[source]!r}. "
                    "Keep one."
                )
        self.longest = max(map(len, self.targets), default=0)

    @classmethod
    def read(cls, path: Path, encoding: str | None = None) -> Self:
        rows = tsv_rows(enumerate(read_lines(path, encoding), 1), "\t", width=2)
        return cls(
            (row[0], "".join(row[1:2]), f"{path}, line {number}")
            for number, row in rows
            if any(map(str.strip, row))
        )

    def terms_for(self, line: str) -> list[str]:
        """Of overlapping source terms the first and longest counts. Lower case matches any case."""
        text, found, reached = _plain(line), [], 0
        edges = [i for i in range(len(text) + 1) if not _is_within_word(text, i)]
        for index, start in enumerate(edges):
            ends = [end for end in edges[index + 1 : index + 1 + self.longest] if start >= reached]
            for end in reversed(ends):
                words = text[start:end]
                if target := self.targets.get(words) or self.targets.get(words.lower()):
                    found.append(target)
                    reached = end
                    break
        return list(dict.fromkeys(found))


def _plain(text: str) -> str:
    return unicodedata.normalize("NFC", " ".join(text.split()))


def _is_within_word(text: str, index: int) -> bool:
    sides = text[index - 1 : index + 1] if index else ""
    letters = [unicodedata.category(c)[0] in "LMN" and not is_unspaced(c) for c in sides]
    return len(letters) == 2 and all(letters)
