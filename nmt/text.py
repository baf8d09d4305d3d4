"""The one way that nmt reads and writes lines of text.

A line ends at LF and nowhere else. Python's own text files also break at a bare CR, and
`splitlines` at U+2028 and more, which silently shifts one side of a parallel corpus.
"""

import codecs
import contextlib
import gzip
import io
import itertools
import zlib
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import cast

from nmt.errors import NmtError

BLOCK_BYTES = 1 << 18
_BOM = "\ufeff"
_UTF16_BOMS = (codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)


def read_blocks(stream: io.BufferedIOBase, name: str, strict: bool = True) -> Iterator[list[str]]:
    """Yield lines in lists, as they arrive: thousands from a file, one from a keyboard.

    Unless `strict`, bytes that are not UTF-8 come through as lone surrogates.
    """
    unfinished: list[bytes] = []
    lines_read = 0
    while block := stream.read1(BLOCK_BYTES):
        if not lines_read and not unfinished:
            _refuse_utf16(block, name)
        complete, line_end, rest = block.rpartition(b"\n")
        if line_end:
            lines = _decode(b"".join([*unfinished, complete]), name, lines_read, strict)
            unfinished = []
            lines_read += len(lines)
            yield lines
        unfinished.append(rest)
    if last := b"".join(unfinished):
        if not lines_read and b"\r" in last.rstrip(b"\r"):
            raise NmtError(f"{name} ends its lines with CR alone. Save it with LF line ends.")
        if last != codecs.BOM_UTF8:
            yield _decode(last, name, lines_read, strict)


def _refuse_utf16(start: bytes, name: str) -> None:
    # Without its BOM, UTF-16 can pass for UTF-8 in which every other character is NUL.
    if start.startswith(_UTF16_BOMS) or b"\0\0\0" in (start[0:6:2], start[1:6:2]):
        raise NmtError(f"{name} looks like UTF-16 or a binary file. Save it as UTF-8 text.")


def _decode(data: bytes, name: str, lines_before: int, strict: bool) -> list[str]:
    try:
        text = data.decode(errors="strict" if strict else "surrogateescape")
    except UnicodeDecodeError as error:
        line = lines_before + data.count(b"\n", 0, error.start) + 1
        raise NmtError(
            f"{name}, line {line}: byte 0x{data[error.start]:02x} is not valid UTF-8. "
            "Save the file as UTF-8, or convert it with iconv."
        ) from None
    lines = text.split("\n")
    # Files that were joined with `cat` have a BOM at the start of inner lines too.
    if "\r" in text or _BOM in text:
        return [line.rstrip("\r").lstrip(_BOM) for line in lines]
    return lines


@contextlib.contextmanager
def open_text(path: Path) -> Iterator[io.BufferedIOBase]:
    """Open a plain or gzipped file for `read_blocks`."""
    if not path.exists() or path.is_dir():
        problem = "is a folder" if path.is_dir() else "does not exist"
        raise NmtError(f"{path} {problem}. Give the path of a text file.")
    try:
        with gzip.open(path) if path.suffix == ".gz" else path.open("rb") as stream:
            yield cast(io.BufferedIOBase, stream)
    except (gzip.BadGzipFile, zlib.error, EOFError) as error:
        raise NmtError(f"{path} is not a whole gzip file ({error}). Fetch it again.") from None


def read_file_blocks(path: Path) -> Iterator[list[str]]:
    with open_text(path) as stream:
        yield from read_blocks(stream, str(path))


def read_lines(path: Path) -> Iterator[str]:
    return itertools.chain.from_iterable(read_file_blocks(path))


def encode_lines(lines: Iterable[str]) -> bytes:
    return "\n".join([*lines, ""]).encode()
