"""A glossary: source terms, and what their translations must contain."""

import os
import unicodedata
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Self

from nmt.errors import NmtError
from nmt.storage.files import Location
from nmt.text.lines import checked_lines, read_lines
from nmt.text.sentences import is_unspaced
from nmt.text.tsv import tsv_rows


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
    def of(cls, terms: Mapping[str, str] | Location, encoding: str | None = None) -> Self:
        """From a mapping, or from a file with a source term, a tab and a target term a line."""
        if isinstance(terms, Mapping):
            pairs = zip(checked_lines(terms), checked_lines(terms.values()), strict=True)
            return cls((source, target, "The glossary") for source, target in pairs)
        if not isinstance(terms, str | os.PathLike):
            raise NmtError("The glossary must map source terms to target terms, or name a file.")
        rows = tsv_rows(enumerate(read_lines(Path(terms), encoding), 1), "\t", width=2)
        return cls(
            (row[0], "".join(row[1:2]), f"{terms}, line {number}")
            for number, row in rows
            if any(map(str.strip, row))
        )

    def terms_for(self, line: str) -> list[str]:
        """Of overlapping source terms the first and longest counts. Lower case matches any case."""
        text, found, reached = _plain(line), [], 0
        edges = [i for i in range(len(text) + 1) if not _is_within_word(text, i)]
        for index, start in enumerate(edges):
            if start < reached:
                continue
            for end in reversed(edges[index + 1 : index + 1 + self.longest]):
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
