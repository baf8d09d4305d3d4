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
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Self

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
        header = {"layout": _LAYOUT, "output": str(output.resolve()), "checksum": checksum}
        with new_file(_path_of(output)) as stream:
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
            own = output.resolve()
            places = sorted(self._gone.get(own.name, []), key=lambda x: -_shared_ending(x, own))
        found = filter(None, map(History.of, places))
        return next((each for each in found if each.is_of(source, data)), History())

    def without_a_source(self, folder: Path) -> dict[Path, History]:
        """Return the outputs in a folder whose sources are gone, the latest first."""
        root = folder.resolve()
        within = (each for each in self._outputs if each.is_relative_to(root) and each.is_file())
        found = ((folder / each.relative_to(root), History.of(each)) for each in within)
        return {path: own for path, own in found if own and not Path(own.source).exists()}

    @functools.cached_property
    def _outputs(self) -> list[Path]:
        found = sorted(filter(None, map(_time_and_output, _all_histories())), reverse=True)
        return [output for _, output in found]

    @functools.cached_property
    def _gone(self) -> dict[str, list[Path]]:
        by_name: dict[str, list[Path]] = {}
        for output in (each for each in self._outputs if not os.path.lexists(each)):
            by_name.setdefault(output.name, []).append(output)
        return by_name


def _shared_ending(one: Path, other: Path) -> int:
    are_same = map(operator.eq, reversed(one.parts), reversed(other.parts))
    return sum(itertools.takewhile(bool, are_same))


def _all_histories() -> Iterator[Path]:
    return private_cache("documents").glob("*.history")


def _time_and_output(history: Path) -> tuple[float, Path] | None:
    with contextlib.suppress(OSError, ValueError, KeyError), history.open("rb") as stream:
        return history.stat().st_mtime, Path(json.loads(stream.readline())["output"])
    return None


def remove_old_histories() -> None:
    """Remove the histories of outputs that are gone, and that nmt has not written for a month."""
    for path in _all_histories():
        with contextlib.suppress(OSError):
            is_old = time.time() - path.stat().st_mtime > _SECONDS_WITHOUT_OUTPUT
            if is_old and (found := _time_and_output(path)) and not found[1].exists():
                path.unlink()


def _path_of(output: Path) -> Path:
    return private_cache("documents") / f"{content_hash(str(output.resolve()))}.history"
