"""A file of text, on its own or inside an archive. Archives are streamed, and never unpacked."""

import contextlib
import gzip
import io
import itertools
import posixpath
import tarfile
import zipfile
import zlib
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import IO, cast

from nmt.errors import NmtError
from nmt.text import open_text, read_blocks

_ARCHIVE_ERRORS = (tarfile.TarError, zipfile.BadZipFile, gzip.BadGzipFile, zlib.error, EOFError)


@dataclass(frozen=True)
class TextFile:
    path: Path
    member: str | None = None  # Its path in the archive `path`, where it may have `.gz` added.
    strict: bool = True  # See `read_blocks`.

    def __str__(self) -> str:
        return f"{self.path}/{self.member}" if self.member else str(self.path)

    @property
    def name(self) -> str:
        return posixpath.basename(self.member) if self.member else self.path.name

    def lines(self) -> Iterator[str]:
        return itertools.chain.from_iterable(self._blocks())

    def _blocks(self) -> Iterator[list[str]]:
        with (
            _open_member(self.path, self.member) if self.member else open_text(self.path) as stream
        ):
            yield from read_blocks(stream, str(self), self.strict)


@contextlib.contextmanager
def _open_member(archive: Path, member: str) -> Iterator[io.BufferedIOBase]:
    try:
        with contextlib.ExitStack() as stack:
            name, stream = _find_member(archive, (member, f"{member}.gz"), stack)
            stack.enter_context(stream)
            unzipped = stack.enter_context(gzip.open(stream)) if name.endswith(".gz") else stream
            yield cast(io.BufferedIOBase, unzipped)
    except _ARCHIVE_ERRORS as error:
        reason = str(error).splitlines()[0]
        raise NmtError(f"{archive} is not a whole archive ({reason}). Fetch it again.") from None


def _find_member(
    archive: Path, names: tuple[str, ...], stack: contextlib.ExitStack
) -> tuple[str, IO[bytes]]:
    if archive.suffix == ".zip":
        zipped = stack.enter_context(zipfile.ZipFile(archive))
        for name in zipped.namelist():
            if posixpath.normpath(name) in names:
                return name, zipped.open(name)
    else:
        tar = stack.enter_context(tarfile.open(archive))  # noqa: SIM115
        for entry in tar:  # Lazily: listing a compressed tar means reading all of it.
            if entry.isfile() and posixpath.normpath(entry.name) in names:
                return entry.name, cast(IO[bytes], tar.extractfile(entry))
    raise NmtError(f"{archive} has no member {names[0]}. Check the path in the corpus's preset.")
