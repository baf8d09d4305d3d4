"""Write files so that a crash or a full disk never leaves half of one; lock and hash them."""

import contextlib
import functools
import hashlib
import itertools
import json
import os
import shutil
import time
import uuid
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any, BinaryIO, cast

import xxhash
from filelock import FileLock, Timeout

from nmt.errors import NmtError
from nmt.progress import Reporter

Location = str | os.PathLike[str]  # A Python caller may give a path in either form.
Paths = Location | Iterable[Location]  # A caller may give one path or several.

_HEX = "[0-9a-f]" * 8


def as_paths(paths: Paths | None) -> list[Path]:
    return list(map(Path, [paths] if isinstance(paths, str | os.PathLike) else paths or []))


def bundled(relative: str) -> Path:
    """Locate data that ships with nmt: inside the installed package, or beside it in a checkout."""
    package = Path(__file__).parents[1]
    installed = package / "bundled"
    return (installed if installed.is_dir() else package.parent) / relative


def private_cache(name: str) -> Path:
    """Return a folder of the cache for users' text. A new one is open only to its owner."""
    folder = cache_folder() / name
    with contextlib.suppress(OSError):  # Whoever writes there reports this.
        folder.mkdir(0o700, parents=True, exist_ok=True)
    return folder


def cache_folder() -> Path:
    if chosen := os.environ.get("NMT_CACHE"):
        return Path(chosen)
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "nmt"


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
def staged(path: Path, beside: Path | None = None) -> Iterator[Path]:
    """Yield a temporary path beside `path` or `beside`, and then delete it. Errors name `path`."""
    place = beside or path
    temporary = place.with_name(f".{place.name}.{uuid.uuid4().hex[:8]}.tmp")
    temporary.parent.mkdir(parents=True, exist_ok=True)
    try:
        yield temporary
    except OSError as error:
        if error.errno and (not error.filename or temporary.name in str(error.filename)):
            error.filename = str(path)
        raise
    finally:
        with contextlib.suppress(OSError):  # On a read-only disk, this would hide the real error.
            _delete(temporary)


def move_into_place(finished: Path, path: Path) -> None:
    """Rename a file or folder atomically and durably. It keeps the mode of what it replaces."""
    if path.exists():
        shutil.copymode(path, finished)
    for written in [*finished.glob("*"), finished]:
        _sync(written)
    finished.replace(path)
    _sync(path.parent)


@contextlib.contextmanager
def new_path(path: Path) -> Iterator[Path]:
    """Yield a temporary path to write to. The file appears at `path` only once it is complete."""
    with staged(path) as temporary:
        yield temporary
        move_into_place(temporary, path)


@contextlib.contextmanager
def new_file(path: Path) -> Iterator[BinaryIO]:
    """Yield a stream to write to. The file appears at `path` only once it is complete."""
    with new_path(path) as temporary, temporary.open("wb") as stream:
        yield stream


@contextlib.contextmanager
def new_folder(path: Path) -> Iterator[Path]:
    """Fill a folder that appears under `path`, which must be free, only once it is complete."""
    with new_path(path) as temporary:
        temporary.mkdir()
        yield temporary


def write_file(path: Path, data: bytes) -> None:
    with new_file(path) as stream:
        stream.write(data)


def refuse_lfs_pointer(path: Path) -> None:
    """Refuse the few lines of text that a clone without Git LFS has in place of a large file."""
    is_small = path.is_file() and path.stat().st_size < 1024
    if is_small and path.read_bytes().startswith(b"version https://git-lfs."):
        raise NmtError(
            f"{path} is only a Git LFS pointer to the real file. Install Git LFS, and run "
            "`git lfs pull` in that repository."
        )


def link_file(source: Path, path: Path) -> None:
    """Give `path` the contents of `source` in one step, sharing disk space where links exist."""
    if path.exists() and file_hash(path) == file_hash(source):
        return
    with new_path(path) as temporary:
        try:
            temporary.hardlink_to(source)
        except OSError:
            shutil.copyfile(source, temporary)


def set_aside(path: Path, label: str) -> Path:
    """Rename a file that is in the way, but that may hold something of value."""
    names = (f"{path.name}.{label}{f'-{n}' if n > 1 else ''}" for n in itertools.count(1))
    return path.rename(next(each for each in map(path.with_name, names) if not each.exists()))


def remove_folder(path: Path) -> None:
    """Delete a folder after renaming it, so that an interruption leaves no part of it at `path`."""
    with staged(path) as doomed:
        path.rename(doomed)
        _sync(path.parent)


def temporaries(folder: Path, name: str = "*") -> list[Path]:
    """Return the paths that `staged` has made in `folder`, for one name or for all."""
    return list(folder.glob(f".{name}.{_HEX}.tmp"))


def remove_leftovers(folder: Path, name: str = "*") -> None:
    """Delete what killed writers left in `folder`, but no temporary folder that is locked.

    Only outputs lock theirs, so a caller that removes other names must hold the lock of `folder`.
    """
    for path in temporaries(folder, name):
        if not is_locked(path):
            _delete(path)


@contextlib.contextmanager
def locked(folder: Path, when_busy: Callable[[], None]) -> Iterator[None]:
    """Lock `folder` against other writers. The system frees the lock however this process ends.

    If another process has the lock, call `when_busy`, and then wait for the lock unless it raises.
    """
    folder.mkdir(parents=True, exist_ok=True)
    lock = FileLock(folder / ".lock")
    try:
        lock.acquire(timeout=1)
    except Timeout:
        when_busy()
        lock.acquire()
    try:
        remove_leftovers(folder)
        yield
    finally:
        lock.release()


def is_locked(folder: Path) -> bool:
    """Test the folder's lock by taking it for an instant, which `locked` waits out."""
    try:
        if not (folder / ".lock").exists():
            return False
        with FileLock(folder / ".lock", timeout=0):
            return False
    except Timeout:
        return True
    except OSError:  # The folder belongs to another user.
        return False


def taking_turns(folder: Path, reporter: Reporter) -> contextlib.AbstractContextManager[None]:
    waiting = f"Waiting for another nmt process that is writing to {folder}."
    return locked(folder, lambda: reporter.note(waiting))


def content_hash(*parts: object) -> str:
    """Return a short hash of bytes and of values that JSON can store."""
    digest = xxhash.xxh3_64()
    for part in parts:
        digest.update(
            part if isinstance(part, bytes) else json.dumps(part, sort_keys=True).encode()
        )
    return digest.hexdigest()


def hash_text(text: str) -> int:
    """Return a 64-bit hash of the text."""
    return xxhash.xxh3_64_intdigest(text.encode(errors="surrogatepass"))


def file_hash(path: Path) -> str:
    status = path.stat()
    # Timestamps are coarse, so a file that has just changed could change unseen: skip the cache.
    if time.time() - status.st_ctime < 2:
        return _hash_file.__wrapped__(path)
    return _hash_file(path, status.st_ino, status.st_size, status.st_ctime_ns)


@functools.lru_cache(maxsize=4096)
def _hash_file(path: Path, *_identity: int) -> str:
    with path.open("rb") as stream:
        return hashlib.file_digest(stream, cast(Any, xxhash.xxh3_64)).hexdigest()


def check_free_space(needs: Sequence[tuple[Path, float]]) -> None:
    """Refuse `needs` (folders and bytes) that together overfill a disk. Folders need not exist."""
    by_disk: dict[int, list[tuple[Path, Path, float]]] = {}
    for folder, size in needs:
        existing = next(path for path in (folder, *folder.absolute().parents) if path.exists())
        by_disk.setdefault(existing.stat().st_dev, []).append((folder, existing, size))
    for users in by_disk.values():
        needed, free = sum(size for *_, size in users), shutil.disk_usage(users[0][1]).free
        if needed > free:
            places = " and ".join(str(folder) for folder, _, size in users if size)
            raise NmtError(
                f"This needs about {needed / 1e9:,.1f} GB in {places}, but {free / 1e9:,.1f} GB is "
                "free. Make room, or choose other disks with `workdir` and NMT_CACHE."
            )
