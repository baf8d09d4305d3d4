"""The cache holds the history of each output: what nmt last wrote there, and how it came about.

A later run finds in it which sentences it has translated before, and what people have changed
since. A history is a file with a line of JSON that says whose it is, a second line with the
drafts, and then the output's bytes as they were before any correction.
"""

import contextlib
import functools
import heapq
import itertools
import json
import operator
import os
import time
import zlib
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple, Self

from nmt.documents.known import Drafts, StoredDraft
from nmt.storage.files import content_hash, new_file, private_cache

_LAYOUT = 1
_SAMPLE_LINES = 100
_SECONDS_WITHOUT_OUTPUT = 30 * 24 * 3600  # A branch that lacks the output may be checked out.


@dataclass
class History:
    source: str = ""  # This is the source's whole path.
    source_hash: str = ""
    source_lines: list[int] = field(default_factory=list)  # This is a sample of their hashes.
    anchors: list[str] = field(default_factory=list)  # Other pages link to these.
    languages: list[str | None] = field(default_factory=list)
    made_with: str = ""  # This is a hash of the model and of all that decides its translations.
    notes: dict[str, list[str]] = field(default_factory=dict)  # A catalogue's format keeps these.
    # For Word, these hold each unit's place and text, its sentences with their translations, and
    # the pairs that people have corrected so far.
    paragraphs: list[list[str]] = field(default_factory=list)
    units: list[list[list[str]]] = field(default_factory=list)
    corrected: list[list[str]] = field(default_factory=list)
    # These were the outputs of earlier sources, the latest first. A translator may still have one.
    older: list[str] = field(default_factory=list)
    drafts: Drafts = field(default_factory=Drafts)
    output: bytes = b""  # A Word document has only its hash here.

    @classmethod
    def of(cls, output: Path) -> Self | None:
        with contextlib.suppress(OSError, ValueError, KeyError, TypeError):
            with _path_of(output).open("rb") as stream:
                header, line, rest = json.loads(stream.readline()), stream.readline(), stream.read()
            if header["layout"] == _LAYOUT and header["checksum"] == content_hash(line, rest):
                values = json.loads(line)
                stored, *others = values.pop("drafts")
                translations = {text: StoredDraft(*draft) for text, draft in stored.items()}
                return cls(**values, drafts=Drafts(translations, *others), output=rest)
        return None

    def is_of(self, source: Path, data: bytes) -> bool:
        """Tell whether this is the source's history, even if that file has been renamed."""
        if self.source == str(source.resolve()) or self.source_hash == content_hash(data):
            return True
        return 2 * len(_line_hashes(data).intersection(self.source_lines)) > len(self.source_lines)

    def store(self, output: Path) -> None:
        values = vars(self) | {"drafts": list(vars(self.drafts).values())}
        del values["output"]
        line = json.dumps(values).encode() + b"\n"
        checksum = content_hash(line, self.output)
        header = {
            "layout": _LAYOUT,
            "output": str(output.resolve()),
            "lines": sample_of_lines(output.read_bytes()) if output.is_file() else [],
            "checksum": checksum,
        }
        with new_file(_path_of(output)) as stream:
            stream.writelines([json.dumps(header).encode(), b"\n", line, self.output])


def sample_of_lines(data: bytes) -> list[int]:
    return heapq.nsmallest(_SAMPLE_LINES, _line_hashes(data))


def _line_hashes(data: bytes) -> set[int]:
    return {zlib.crc32(line) for line in map(bytes.strip, data.splitlines()) if b" " in line}


def has_history(output: Path) -> bool:
    return _path_of(output).exists()


class _Header(NamedTuple):
    time: float
    output: Path
    lines: list[int]  # This is a sample of the hashes of the output's lines, with its corrections.


class Histories:
    """This class finds the histories of outputs that were moved, copied or renamed."""

    def of(self, output: Path, source: Path, data: bytes) -> History:
        """Return the history of this output and source. It is empty if there is none."""
        places = [output] if has_history(output) else self._origins_of(output.resolve())
        found = filter(None, map(History.of, places))
        return next((each for each in found if each.is_of(source, data)), History())

    def without_a_source(self, folder: Path) -> dict[Path, History]:
        """Return the outputs in a folder whose sources are gone, the latest first."""
        root, outputs = folder.resolve(), (each.output for each in self._headers)
        within = (each for each in outputs if each.is_relative_to(root) and each.is_file())
        found = ((folder / each.relative_to(root), History.of(each)) for each in within)
        return {path: own for path, own in found if own and not Path(own.source).exists()}

    def _origins_of(self, output: Path) -> list[Path]:
        """Return the outputs that have most lines in this file, and its namesakes that are gone.

        The likeliest comes first.
        """
        lines = _line_hashes(output.read_bytes())
        shared = Counter(number for line in lines for number in self._holders.get(line, ()))
        ranks = {}
        for number in sorted({*shared, *self._holders.get(output.name, ())}):
            _, other, sample = self._headers[number]
            share, is_gone = shared[number] / max(len(sample), 1), not os.path.lexists(other)
            if share > 0.5 or (is_gone and other.name == output.name):
                ranks[other] = share > 0.5, is_gone, _shared_ending(other, output), share
        return sorted(ranks, key=ranks.__getitem__, reverse=True)

    @functools.cached_property
    def _headers(self) -> list[_Header]:
        return sorted(filter(None, map(_header_of, _all_histories())), reverse=True)

    @functools.cached_property
    def _holders(self) -> dict[int | str, list[int]]:
        """Map each line's hash, and each file's name, to the numbers of the headers with it."""
        holders: dict[int | str, list[int]] = {}
        for number, header in enumerate(self._headers):
            holders.setdefault(header.output.name, []).append(number)
            for line in header.lines:
                holders.setdefault(line, []).append(number)
        return holders


def _shared_ending(one: Path, other: Path) -> int:
    are_same = map(operator.eq, reversed(one.parts), reversed(other.parts))
    return sum(itertools.takewhile(bool, are_same))


def _all_histories() -> Iterator[Path]:
    return private_cache("documents").glob("*.history")


def _header_of(history: Path) -> _Header | None:
    with contextlib.suppress(OSError, ValueError, KeyError), history.open("rb") as stream:
        header = json.loads(stream.readline())
        return _Header(history.stat().st_mtime, Path(header["output"]), header.get("lines", []))
    return None


def remove_old_histories() -> None:
    """Remove the histories of outputs that are gone, and that nmt has not written for a month."""
    for path in _all_histories():
        with contextlib.suppress(OSError):
            is_old = time.time() - path.stat().st_mtime > _SECONDS_WITHOUT_OUTPUT
            if is_old and (header := _header_of(path)) and not header.output.exists():
                path.unlink()


def _path_of(output: Path) -> Path:
    return private_cache("documents") / f"{content_hash(str(output.resolve()))}.history"
