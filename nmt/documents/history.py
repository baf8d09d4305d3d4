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
import time
import zlib
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Self

from nmt.documents.known import Drafts, StoredDraft
from nmt.storage.files import cache_folder, content_hash, new_file, restrict_like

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
                stored, alignments, matches = values.pop("drafts")
                translations = {text: StoredDraft(*draft) for text, draft in stored.items()}
                return cls(**values, drafts=Drafts(translations, alignments, matches), output=rest)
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
        header = {"layout": _LAYOUT, "output": str(output.resolve()), "checksum": checksum}
        with new_file(_path_of(output)) as stream:
            if self.source:  # Whoever may not read the source may not read its history.
                restrict_like(Path(stream.name), [Path(self.source)])
            stream.writelines([json.dumps(header).encode(), b"\n", line, self.output])


def sample_of_lines(data: bytes) -> list[int]:
    return heapq.nsmallest(_SAMPLE_LINES, _line_hashes(data))


def _line_hashes(data: bytes) -> set[int]:
    return {zlib.crc32(line) for line in map(bytes.strip, data.splitlines()) if b" " in line}


def has_history(output: Path) -> bool:
    return _path_of(output).exists()


class Histories:
    """This class finds the histories of outputs that have moved, and of pages that were renamed."""

    def of(self, output: Path, source: Path, data: bytes) -> History:
        """Return the history of this output and source. It is empty if there is none."""
        if has_history(output):
            places = [output]
        else:  # The project may have moved. The place that ends most alike is the likeliest.
            gone = (
                each for each in self._outputs if each.name == output.name and not each.exists()
            )
            places = sorted(gone, key=lambda each: -_shared_ending(each, output.resolve()))
        found = filter(None, map(History.of, places))
        return next((each for each in found if each.is_of(source, data)), History())

    def without_a_source(self, folder: Path) -> dict[Path, History]:
        """Return the outputs in a folder whose sources are gone."""
        root = folder.resolve()
        within = (each for each in self._outputs if each.is_relative_to(root) and each.is_file())
        found = ((folder / each.relative_to(root), History.of(each)) for each in within)
        return {path: own for path, own in found if own and not Path(own.source).exists()}

    @functools.cached_property
    def _outputs(self) -> list[Path]:
        return sorted(filter(None, map(_output_of, _all_histories())))


def _shared_ending(one: Path, other: Path) -> int:
    are_same = map(operator.eq, reversed(one.parts), reversed(other.parts))
    return sum(itertools.takewhile(bool, are_same))


def _all_histories() -> Iterator[Path]:
    return (cache_folder() / "documents").glob("*.history")


def _output_of(history: Path) -> Path | None:
    with contextlib.suppress(OSError, ValueError, KeyError), history.open("rb") as stream:
        return Path(json.loads(stream.readline())["output"])
    return None


def remove_old_histories() -> None:
    """Remove the histories of outputs that are gone, and that nmt has not written for a month."""
    for path in _all_histories():
        with contextlib.suppress(OSError):
            is_old = time.time() - path.stat().st_mtime > _SECONDS_WITHOUT_OUTPUT
            if is_old and (output := _output_of(path)) and not output.exists():
                path.unlink()


def _path_of(output: Path) -> Path:
    return cache_folder() / "documents" / f"{content_hash(str(output.resolve()))}.history"
