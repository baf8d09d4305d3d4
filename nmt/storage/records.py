"""Store JSON records with a format version, and the journal that lets a long job resume."""

import collections
import contextlib
import json
import os
import shutil
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import xxhash

from nmt.errors import NmtError
from nmt.storage.files import content_hash, refuse_lfs_pointer, write_file
from nmt.storage.migrations import FORMAT_VERSION, upgrade


def write_record(path: Path, record: dict[str, Any], *, editable: bool = False) -> None:
    """Store plain values as JSON, with the format version and, unless `editable`, a checksum."""
    record = json.loads(json.dumps(record))
    checksum = {} if editable else {"checksum": content_hash(record)}
    values = {"format_version": FORMAT_VERSION, **record, **checksum}
    text = json.dumps(values, indent=2, ensure_ascii=False)
    write_file(path, f"{text}\n".encode(errors="surrogateescape"))


class DamagedFileError(NmtError):
    def __init__(self, path: Path, reason: object, remedy: str = "Restore it from a copy.") -> None:
        refuse_lfs_pointer(path)
        super().__init__(f"{path} is damaged ({reason}). {remedy}")
        self.path, self.reason = path, reason

    def __reduce__(self) -> tuple[type[NmtError], tuple[str]]:
        return NmtError, (str(self),)  # A worker's parent receives the error as a plain `NmtError`.


class Record(dict[str, Any]):
    """A record is a stored JSON object. A missing key means a damaged file, not a bug."""

    def __init__(self, values: Mapping[str, Any], path: Path) -> None:
        super().__init__(values)
        self.path = path

    def __missing__(self, key: str) -> Any:
        raise DamagedFileError(self.path, f"it has no {key!r}")


def as_record(values: object, path: Path) -> Record:
    """Check the values read from `path`, and return them upgraded and without their version."""
    if not isinstance(values, dict) or not isinstance(values.get("format_version"), int):
        raise DamagedFileError(path, "it has no format_version, or nmt did not write it")
    record = Record(values, path)
    if (version := record.pop("format_version")) > FORMAT_VERSION:
        raise NmtError(
            f"{path} has format_version {version}, but this nmt reads up to {FORMAT_VERSION}. "
            "Upgrade nmt to open it."
        )
    checksum = record.pop("checksum", None)
    if checksum and version >= 3 and checksum != content_hash(record):
        remedy = "Restore it from a copy. If you edited it on purpose, remove its checksum."
        raise DamagedFileError(path, "it does not match its checksum", remedy)
    upgrade(record, path.name, version)
    return record


def read_record(path: Path) -> Record:
    try:
        values = json.loads(path.read_bytes().decode("utf-8-sig", errors="surrogateescape"))
    except (ValueError, RecursionError) as error:
        raise DamagedFileError(path, error) from None
    return as_record(values, path)


def read_disposable(path: Path) -> dict[str, Any]:
    """Read a record that only saves work or typing. Return {} if it is missing or damaged."""
    try:
        return read_record(path)
    except (NmtError, OSError):
        return {}


class Journal:
    """A journal appends to the files in a folder, and records their sizes at each `commit`.

    A job with the same `fingerprint` resumes from the last commit. Any other starts again, but
    nothing is deleted before its first `append`, so that a mistyped command costs no earlier work.
    """

    NAME = "journal.json"

    def __init__(self, folder: Path, fingerprint: str) -> None:
        self.folder, self.fingerprint = folder, fingerprint
        self.state: dict[str, Any] = {}  # These are the job's notes, empty unless it resumes.
        self.sizes: dict[str, int] = {}  # This maps each file's name to its size in bytes.
        self._is_rewound = False
        self._digests: dict[str, Any] = collections.defaultdict(xxhash.xxh3_64)
        stored = read_disposable(folder / self.NAME)
        if stored.get("fingerprint") == fingerprint and "checksums" in stored:
            digests = {name: _digest(folder / name, size) for name, size in stored["sizes"].items()}
            if {name: each.hexdigest() for name, each in digests.items()} == stored["checksums"]:
                self.state, self.sizes = stored["state"], stored["sizes"]
                self._digests.update(digests)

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
            self._digests[name].update(data)

    def commit(self) -> None:
        for name in self.sizes:
            with (self.folder / name).open("ab") as stream:
                os.fsync(stream.fileno())
        record = {"fingerprint": self.fingerprint, "state": self.state, "sizes": self.sizes}
        checksums = {name: digest.hexdigest() for name, digest in self._digests.items()}
        write_record(self.folder / self.NAME, record | {"checksums": checksums})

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


def _digest(path: Path, size: int) -> Any:
    digest = xxhash.xxh3_64()
    with contextlib.suppress(FileNotFoundError), path.open("rb") as stream:
        while block := stream.read(min(size - stream.tell(), 1 << 24)):
            digest.update(block)
    return digest
