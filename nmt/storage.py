"""Writing files so that a crash or a full disk never leaves half of one under its real name."""

import contextlib
import functools
import json
import os
import re
import shutil
import time
import uuid
from collections.abc import Iterator
from pathlib import Path
from typing import Any, BinaryIO

import xxhash
from filelock import FileLock, Timeout

from nmt.errors import NmtError
from nmt.progress import Reporter

FORMAT_VERSION = 2

_TEMPORARY = re.compile(r"\..*\.[0-9a-f]{8}\.tmp")


def bundled(relative: str) -> Path:
    """A folder that ships with nmt: inside the package once installed, beside it in a checkout."""
    package = Path(__file__).parent
    installed = package / "bundled"
    return (installed if installed.is_dir() else package.parent) / relative


def _temporary_name(path: Path) -> Path:
    return path.with_name(f".{path.name}.{uuid.uuid4().hex[:8]}.tmp")


def _sync(path: Path) -> None:
    # Windows opens no folders, and syncs only what is open for writing.
    if os.name == "posix" or path.is_file():
        descriptor = os.open(path, os.O_RDONLY if os.name == "posix" else os.O_RDWR)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)


def _delete(path: Path) -> None:
    if path.is_dir() and not path.is_symlink():
        shutil.rmtree(path, ignore_errors=True)
    else:
        path.unlink(missing_ok=True)


@contextlib.contextmanager
def _staged(path: Path) -> Iterator[Path]:
    """A temporary name beside `path`. It is cleaned up, and never shows in an error."""
    path.parent.mkdir(parents=True, exist_ok=True)
    temporary = _temporary_name(path)
    try:
        yield temporary
        _sync(path.parent)
    except OSError as error:
        if error.errno and (not error.filename or temporary.name in str(error.filename)):
            error.filename = str(path)
        raise
    finally:
        _delete(temporary)


@contextlib.contextmanager
def new_file(path: Path) -> Iterator[BinaryIO]:
    """Write a file that appears under `path` only once it is complete."""
    with _staged(path) as temporary:
        with temporary.open("wb") as stream:
            yield stream
        _sync(temporary)
        temporary.replace(path)


@contextlib.contextmanager
def new_folder(path: Path) -> Iterator[Path]:
    """Fill a folder that appears under `path`, in place of any other, only once it is complete."""
    with _staged(path) as temporary, _staged(path) as replaced:
        temporary.mkdir()
        yield temporary
        for written in [*temporary.iterdir(), temporary]:
            _sync(written)
        if path.exists():
            path.rename(replaced)
        temporary.rename(path)


def link_file(source: Path, path: Path) -> None:
    """Give `path` the contents of `source` in one step, sharing disk space where links exist."""
    if path.exists() and file_hash(path) == file_hash(source):
        return
    with _staged(path) as temporary:
        try:
            temporary.hardlink_to(source)
        except OSError:
            shutil.copyfile(source, temporary)
            _sync(temporary)
        temporary.replace(path)


def remove_folder(path: Path) -> None:
    """Rename first, so that an interruption leaves no partial folder under the real name."""
    with _staged(path) as doomed:
        path.rename(doomed)


def remove_leftovers(folder: Path) -> None:
    """Delete what killed writers left in `folder`. Call it only while holding the folder's lock."""
    for path in folder.glob(".*.tmp"):
        if _TEMPORARY.fullmatch(path.name):
            _delete(path)


@contextlib.contextmanager
def taking_turns(folder: Path, reporter: Reporter) -> Iterator[None]:
    """Be the only process that writes to `folder`, waiting for any other to finish."""
    folder.mkdir(parents=True, exist_ok=True)
    lock = FileLock(folder / ".lock")
    try:
        lock.acquire(timeout=1)
    except Timeout:
        reporter.note(f"Waiting for another nmt process that is writing to {folder}.")
        lock.acquire()
    try:
        remove_leftovers(folder)
        yield
    finally:
        lock.release()


def write_record(path: Path, record: dict[str, Any]) -> None:
    """Store plain values as JSON, marked with the format version."""
    text = json.dumps({"format_version": FORMAT_VERSION, **record}, indent=2, ensure_ascii=False)
    with new_file(path) as stream:
        stream.write(f"{text}\n".encode(errors="surrogateescape"))


class DamagedFileError(NmtError):
    def __init__(self, path: Path, reason: object, remedy: str = "Restore it from a copy.") -> None:
        super().__init__(f"{path} is damaged ({reason}). {remedy}")
        self.path, self.reason = path, reason


class Record(dict[str, Any]):
    """A stored JSON object. A missing key means a damaged file, not a bug."""

    path: Path

    def __missing__(self, key: str) -> Any:
        raise DamagedFileError(self.path, f"it has no {key!r}")


def as_record(values: object, path: Path) -> Record:
    """Check the format version of what was read from `path`, and take it off."""
    if not isinstance(values, dict) or not isinstance(values.get("format_version"), int):
        raise DamagedFileError(path, "it has no format_version, or nmt did not write it")
    record = Record(values)
    record.path = path
    if (version := record.pop("format_version")) > FORMAT_VERSION:
        raise NmtError(
            f"{path} has format_version {version}, but this nmt reads up to {FORMAT_VERSION}. "
            "Upgrade nmt to open it."
        )
    return record


def read_record(path: Path) -> Record:
    try:
        values = json.loads(path.read_bytes().decode("utf-8-sig", errors="surrogateescape"))
    except ValueError as error:
        raise DamagedFileError(path, error) from None
    return as_record(values, path)


def content_hash(*parts: object) -> str:
    """A short name for bytes and plain values."""
    digest = xxhash.xxh3_64()
    for part in parts:
        digest.update(
            part if isinstance(part, bytes) else json.dumps(part, sort_keys=True).encode()
        )
    return digest.hexdigest()


def file_hash(path: Path) -> str:
    status = path.stat()
    # Timestamps are coarse: a file that changed a moment ago could change again unseen.
    if time.time() - status.st_ctime < 2:
        return _hash_file.__wrapped__(path)
    return _hash_file(path, status.st_ino, status.st_size, status.st_ctime_ns)


@functools.lru_cache(maxsize=4096)
def _hash_file(path: Path, *_identity: int) -> str:
    digest = xxhash.xxh3_64()
    with path.open("rb") as stream:
        while block := stream.read(1 << 20):
            digest.update(block)
    return digest.hexdigest()
