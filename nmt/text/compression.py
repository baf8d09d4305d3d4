"""Open a file's bytes, whether it is plain or compressed."""

import bz2
import contextlib
import gzip
import io
import lzma
import posixpath
import tarfile
import zipfile
import zlib
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import IO, Any, cast

from nmt import limits
from nmt.errors import NmtError
from nmt.storage.files import refuse_lfs_pointer

_OPENERS: dict[str, Callable[..., Any]] = {".gz": gzip.open, ".bz2": bz2.open, ".xz": lzma.open}
SUFFIXES = (*_OPENERS, ".zip")
_DAMAGE = (tarfile.TarError, zipfile.BadZipFile, zlib.error, lzma.LZMAError, EOFError, OSError)


def without_compression(name: str) -> str:
    stem, suffix = posixpath.splitext(name)
    return stem if suffix.lower() in SUFFIXES else name


def zip_members(path: Path) -> list[str]:
    """Return the names in a zip file, without folders and the hidden files that macOS adds."""
    with _explaining_damage(path), _open_zip(path) as archive:
        names = [posixpath.normpath(e.filename) for e in archive.infolist() if not e.is_dir()]
    return sorted(name for name in names if not posixpath.basename(name).startswith("."))


def read_document(stream: io.BufferedIOBase, path: Path, remedy: str = "Divide it.") -> bytes:
    """Read a whole document, unless it is too large to hold in memory."""
    data = stream.read(limits.DOCUMENT_BYTES + 1)
    if len(data) > limits.DOCUMENT_BYTES:
        raise NmtError(f"{path} has over {limits.DOCUMENT_BYTES / 1e6:,.0f} MB. {remedy}")
    return data


@contextlib.contextmanager
def open_bytes(path: Path, member: str | None = None) -> Iterator[io.BufferedIOBase]:
    """Stream a file, or a member of a zip or tar archive, whose name there may add `.gz`."""
    if not path.exists() or path.is_dir():
        problem = "is a folder" if path.is_dir() else "does not exist"
        raise NmtError(f"{path} {problem}. Give the path of a text file.")
    refuse_lfs_pointer(path)
    if member is None and path.suffix.lower() == ".zip":
        if len(members := zip_members(path)) != 1:
            raise NmtError(f"{path} holds {len(members)} files. Unpack it, and name one.")
        (member,) = members
    with contextlib.ExitStack() as stack:
        if member or path.suffix.lower() in SUFFIXES:
            stack.enter_context(_explaining_damage(path))
        name, stream = _find_member(path, member, stack) if member else (path.name, path.open("rb"))
        stack.enter_context(stream)
        if opener := _OPENERS.get(posixpath.splitext(name)[1].lower()):
            stream = stack.enter_context(opener(stream))
        yield cast(io.BufferedIOBase, stream)


@contextlib.contextmanager
def _explaining_damage(path: Path) -> Iterator[None]:
    try:
        yield
    except _DAMAGE as error:
        if isinstance(error, OSError) and error.errno:  # An errno comes from the OS, not a decoder.
            raise
        kinds = {".gz": "gzip file", ".bz2": "bzip2 file", ".xz": "xz file"}
        kind, reason = kinds.get(path.suffix.lower(), "archive"), str(error).partition("\n")[0]
        raise NmtError(f"{path} is not a whole {kind} ({reason}). Fetch it again.") from None


def _open_zip(path: Path) -> zipfile.ZipFile:
    refuse_lfs_pointer(path)
    try:
        return zipfile.ZipFile(path)
    except (ValueError, NotImplementedError) as error:
        raise zipfile.BadZipFile(error) from None


def _find_member(archive: Path, member: str, stack: contextlib.ExitStack) -> tuple[str, IO[bytes]]:
    names = (member, f"{member}.gz")
    if archive.suffix.lower() == ".zip":
        zipped = stack.enter_context(_open_zip(archive))
        for name in sorted(zipped.namelist()):
            if posixpath.normpath(name) in names:
                try:
                    return name, zipped.open(name)
                except (RuntimeError, ValueError, OSError) as error:  # It may need a password.
                    raise NmtError(f"{archive}: {error}. Unpack it yourself.") from None
    else:
        tar = stack.enter_context(tarfile.open(archive))  # noqa: SIM115
        for entry in tar:  # Iterate lazily, since listing a compressed tar reads all of it.
            if entry.isfile() and posixpath.normpath(entry.name) in names:
                return entry.name, cast(IO[bytes], tar.extractfile(entry))
    raise NmtError(f"{archive} has no member {member}. Check the path in the corpus's preset.")
