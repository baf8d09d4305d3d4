"""JSON records with a format version, and the journal that lets a long job continue."""

import json
import os
import shutil
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from nmt.errors import NmtError
from nmt.storage.files import write_file
from nmt.storage.migrations import FORMAT_VERSION, upgrade


def write_record(path: Path, record: dict[str, Any]) -> None:
    """Store plain values as JSON, marked with the format version."""
    text = json.dumps({"format_version": FORMAT_VERSION, **record}, indent=2, ensure_ascii=False)
    write_file(path, f"{text}\n".encode(errors="surrogateescape"))


class DamagedFileError(NmtError):
    def __init__(self, path: Path, reason: object, remedy: str = "Restore it from a copy.") -> None:
        super().__init__(f"{path} is damaged ({reason}). {remedy}")
        self.path, self.reason = path, reason


class Record(dict[str, Any]):
    """A stored JSON object. A missing key means a damaged file, not a bug."""

    def __init__(self, values: Mapping[str, Any], path: Path) -> None:
        super().__init__(values)
        self.path = path

    def __missing__(self, key: str) -> Any:
        raise DamagedFileError(self.path, f"it has no {key!r}")


def as_record(values: object, path: Path) -> Record:
    """What was read from `path`, in the current format and without its version."""
    if not isinstance(values, dict) or not isinstance(values.get("format_version"), int):
        raise DamagedFileError(path, "it has no format_version, or nmt did not write it")
    record = Record(values, path)
    if (version := record.pop("format_version")) > FORMAT_VERSION:
        raise NmtError(
            f"{path} has format_version {version}, but this nmt reads up to {FORMAT_VERSION}. "
            "Upgrade nmt to open it."
        )
    upgrade(record, path.name, version)
    return record


def read_record(path: Path) -> Record:
    try:
        values = json.loads(path.read_bytes().decode("utf-8-sig", errors="surrogateescape"))
    except ValueError as error:
        raise DamagedFileError(path, error) from None
    return as_record(values, path)


class Journal:
    """Files in a folder that grow by appending, and how far they had come at the last `commit`.

    A job with the same `fingerprint` continues from there. Any other starts again, but nothing
    is deleted before its first `append`, so that a mistyped command costs no earlier work.
    """

    NAME = "journal.json"

    def __init__(self, folder: Path, fingerprint: str) -> None:
        self.folder, self.fingerprint = folder, fingerprint
        self.state: dict[str, Any] = {}  # The job's own notes. Empty unless it continues.
        self.sizes: dict[str, int] = {}  # Bytes, by file name.
        self._is_rewound = False
        if not self.exists():
            return
        stored = read_record(folder / self.NAME)
        if stored["fingerprint"] == fingerprint and "sizes" in stored:
            found = {path.name: path.stat().st_size for path in folder.iterdir()}
            if all(found.get(name, -1) >= size for name, size in stored["sizes"].items()):
                self.state, self.sizes = stored["state"], stored["sizes"]

    def exists(self) -> bool:
        return (self.folder / self.NAME).exists()

    def append(self, additions: Mapping[str, bytes]) -> None:
        """Add bytes to the end of each named file."""
        if not self._is_rewound:
            self.rewind()
        for name, data in additions.items():
            with (self.folder / name).open("ab") as stream:
                stream.write(data)
            self.sizes[name] = self.sizes.get(name, 0) + len(data)

    def commit(self) -> None:
        for name in self.sizes:
            with (self.folder / name).open("ab") as stream:
                os.fsync(stream.fileno())
        record = {"fingerprint": self.fingerprint, "state": self.state, "sizes": self.sizes}
        write_record(self.folder / self.NAME, record)

    def discard(self) -> None:
        shutil.rmtree(self.folder, ignore_errors=True)

    def rewind(self) -> None:
        """Remove what was written after the last commit, or by another job."""
        self.folder.mkdir(exist_ok=True)
        if not self.sizes:
            (self.folder / self.NAME).unlink(missing_ok=True)
        for path in self.folder.iterdir():
            if path.name in self.sizes:
                os.truncate(path, self.sizes[path.name])
            elif path.name not in (self.NAME, ".lock"):
                path.unlink()
        self._is_rewound = True
