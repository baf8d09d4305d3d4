"""Tell a document that stands as nmt wrote it from one that holds somebody's work.

The cache has a small record for each document, named by the hash of its contents. So a document
is recognised from any folder and under any name. Without its record, it counts as somebody's work.
"""

import contextlib
import itertools
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Self

from nmt.errors import NmtError, explain_os_error
from nmt.progress import Reporter
from nmt.storage.files import file_hash, private_cache
from nmt.storage.outputs import Inputs, check_output, is_ordinary_file, output_file
from nmt.storage.records import read_disposable, write_record


@dataclass(frozen=True)
class DocumentOutput:
    """This class holds a document's output path, and what was there before the work began."""

    path: Path
    inputs: Inputs
    found: str | None  # This is the hash of the earlier file, or None if it was missing or empty.

    @classmethod
    def at(cls, path: Path, inputs: Inputs) -> Self:
        check_output(path, inputs)
        return cls(path, inputs, _hash_of(path))

    @property
    def made_with(self) -> str | None:
        """Return the `made_with` that was recorded for the earlier file, if it is unedited."""
        return read_disposable(_record_of(self.found)).get("made_with") if self.found else None

    @property
    def is_replaceable(self) -> bool:
        return not (self.found and self.made_with is None)

    def check_replaceable(self) -> None:
        if not self.is_replaceable:
            raise NmtError(
                f"{self.path} was edited, or nmt has no record of writing it, so it is kept. "
                "Choose another name, or replace it with `force`."
            )

    def write(self, data: bytes, made_with: str | None, reporter: Reporter) -> None:
        """Write the document, and record it unless `made_with` is None, as for somebody's work."""
        present = _hash_of(self.path)
        if present and present == self.found and self.path.read_bytes() == data:
            # The file keeps its time, so that nothing is built again from it.
            if made_with is not None:
                note_written(self.path, made_with, reporter)
            reporter.note(f"{self.path} is up to date.")
            return
        has_changed = present not in (None, self.found)
        path = next(self._free_names()) if has_changed else self.path
        with output_file(path, self.inputs) as stream:
            stream.write(data)
        if made_with is not None:
            note_written(path, made_with, reporter)
        if has_changed:
            raise NmtError(
                f"{self.path} was changed while nmt was translating, so it is kept. The new "
                f"version is in {path}."
            )
        reporter.note(f"Wrote {path}.")

    def back_up(self) -> Path:
        """Copy the earlier file to a free name such as page.md.~1~, as GNU's tools do."""
        names = (self.path.with_name(f"{self.path.name}.~{n}~") for n in itertools.count(1))
        path = next(each for each in names if not each.exists())
        with output_file(path, self.inputs) as stream:
            stream.write(self.path.read_bytes())
        return path

    def _free_names(self) -> Iterator[Path]:
        stems = (f"{self.path.stem}.new{f'-{n}' if n > 1 else ''}" for n in itertools.count(1))
        return (each for each in map(self.path.with_stem, stems) if not each.exists())


def note_written(path: Path, made_with: str, reporter: Reporter) -> None:
    """Record that nmt wrote the file as it stands."""
    try:
        if digest := _hash_of(path):
            write_record(_record_of(digest), {"made_with": made_with})
    except OSError as error:
        reporter.warn(
            f"nmt cannot note that it wrote {path}, and will take it for an edited file. "
            f"{explain_os_error(error)} NMT_CACHE names the folder for such notes."
        )


def holds_work(path: Path) -> bool:
    return not DocumentOutput(path, (), _hash_of(path)).is_replaceable


def refuse_to_replace_work(path: Path, what: str) -> None:
    """Refuse an output that exists, unless nmt wrote it as it stands."""
    if holds_work(path):
        raise NmtError(f"{path} would overwrite {what}. Choose another name, or delete it first.")


def _hash_of(path: Path) -> str | None:
    with contextlib.suppress(FileNotFoundError):
        if is_ordinary_file(path) and path.stat().st_size:
            return file_hash(path)
    return None


def _record_of(digest: str) -> Path:
    return private_cache("documents") / f"{digest}.json"
