"""All of nmt reads and writes lines of text through this module.

A line ends at LF, or at CR in a file that has no LF. Python's own text files break at every CR,
and `splitlines` at U+2028 and more, which silently shifts one side of a parallel corpus.
"""

import codecs
import contextlib
import io
import itertools
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import BinaryIO, Self, cast

from nmt import limits
from nmt.errors import NmtError
from nmt.text.compression import open_bytes

BLOCK_BYTES = 1 << 18
_BOM = "\ufeff"
# Zip files such as docx and xlsx, PDF, Parquet and Office's older formats begin with these bytes.
_NOT_TEXT = (b"PK\x03\x04", b"%PDF-", b"PAR1\x15", b"\xd0\xcf\x11\xe0")
_UNICODE = ("utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32")


def check_encoding(name: str) -> None:
    try:
        "a".encode(name)
    except (LookupError, ValueError):
        raise NmtError(f"{name!r} is no text encoding. Give one like cp1252 or gb18030.") from None


def decode_blocks(
    stream: io.BufferedIOBase, name: str, encoding: str | None = None, strict: bool = True
) -> Iterator[str]:
    """Yield text as it arrives. Unless `strict`, bad bytes become lone surrogates.

    `encoding` applies only to a stream that is not Unicode, so one setting serves a mix of files.
    """
    check_encoding(encoding or "utf-8")
    read = stream.read if stream.seekable() else stream.read1  # Never wait for a pipe to fill.
    block = sample = read(BLOCK_BYTES)
    if strict and block.startswith(_NOT_TEXT):
        raise NmtError(
            f"{name} is a document, a workbook or an archive, and not line-by-line text. Save "
            "its sentences in a text file, one a line. `nmt translate` takes a Word document."
        )
    if encoding and block.isascii() and stream.seekable():
        sample = _next_beyond_ascii(stream) or block
    codec = _unicode_form(sample) or encoding or "utf-8"
    decoder = codecs.getincrementaldecoder(codec)("strict" if strict else "surrogateescape")
    line = 1
    while True:
        try:
            text = decoder.decode(block, final=not block)
        except UnicodeError as error:
            raise NmtError(_explain_bad_bytes(error, name, line, codec)) from None
        line += text.count("\n")
        yield text
        if not block:
            return
        block = read(BLOCK_BYTES)


def beginning_of(stream: io.BufferedIOBase, name: str) -> str:
    """Return enough text to tell the format by. Only the ASCII in it is sure to be right."""
    start = io.BytesIO(stream.read(1 << 16))
    return next(decode_blocks(start, name, strict=False)).lstrip(f"{_BOM} \t\r\n")


def _next_beyond_ascii(stream: io.BufferedIOBase) -> bytes:
    """Peek at the next block that is not all ASCII, since ASCII tells nothing of the encoding."""
    position = stream.tell()
    while (block := stream.read(BLOCK_BYTES)) and block.isascii():
        pass
    stream.seek(position)
    return block


def _unicode_form(sample: bytes) -> str | None:
    """Return the sample's Unicode encoding, or None for ASCII and for what is not Unicode."""
    import chardet  # The import is late, so that --help stays quick.

    found = chardet.detect(
        sample,
        max_bytes=BLOCK_BYTES,
        include_encodings=("ascii", *_UNICODE),
        no_match_encoding=None,
        compat_names=False,
    )["encoding"]
    return found if found in _UNICODE else None


def _explain_bad_bytes(error: UnicodeError, name: str, line: int, encoding: str) -> str:
    import chardet

    if not isinstance(error, UnicodeDecodeError):
        return f"{name} is not {encoding} ({error}). Name the right one with `encoding`."
    data = bytes(error.object)
    before = data[: error.start].decode(encoding, errors="replace")
    line += before.count("\n" if b"\n" in data or line > 1 else "\r")
    problem = (
        f"{name}, line {line}: byte 0x{data[error.start]:02x} is not valid {encoding.upper()}."
    )
    if error.end == len(data) and "end of data" in error.reason and len(data) - error.start > 1:
        return f"{problem} The file ends within a character: fetch it again."
    guess = chardet.detect(data, prefer_superset=True, compat_names=False)["encoding"]
    if not guess or not before.isascii() or encoding != "utf-8":
        return f"{problem} Mend that line, or name the file's encoding with `encoding`."
    return f"{problem} It is probably {guess}: give `encoding={guess}`, or save it as UTF-8."


def read_blocks(
    stream: io.BufferedIOBase, name: str, encoding: str | None = None, strict: bool = True
) -> Iterator[list[str]]:
    """Yield lines in lists, as they arrive: thousands from a file, one from a keyboard."""
    unfinished, line_end, lines_read = "", "\n", 0
    for text in decode_blocks(stream, name, encoding, strict):
        if line_end == "\r" and "\n" in text:
            raise _too_long(name, 1)
        if (
            not lines_read
            and len(unfinished) + len(text) > limits.LINE_CHARACTERS
            and "\n" not in text
        ):
            line_end, unfinished, text = "\r", "", unfinished + text
        if len(unfinished) + len(text.partition(line_end)[0]) > limits.LINE_CHARACTERS:
            raise _too_long(name, lines_read + 1)
        complete, found, rest = text.rpartition(line_end)
        if found:
            lines, unfinished = _split(unfinished + complete, line_end), ""
            lines_read += len(lines)
            yield lines
        unfinished += rest
    if unfinished.lstrip(_BOM):
        yield _split(unfinished.removesuffix("\r"), line_end if lines_read else "\r")


def _too_long(name: str, line: int) -> NmtError:
    return NmtError(
        f"{name}, line {line} has over {limits.LINE_CHARACTERS:,} characters. Put each sentence "
        "on its own line."
    )


def _split(text: str, line_end: str) -> list[str]:
    lines = text.split(line_end)
    # Files that were joined with `cat` have a BOM at the start of inner lines too.
    if "\r" in text or _BOM in text:
        return [line.rstrip("\r").lstrip(_BOM) for line in lines]
    return lines


def name_of(file: Path | BinaryIO) -> str:
    """Return a file's name for a message. Python's <stdin> loses its angle brackets."""
    return str(file) if isinstance(file, Path) else str(getattr(file, "name", "stdin")).strip("<>")


def read_file_blocks(file: Path | BinaryIO, encoding: str | None = None) -> Iterator[list[str]]:
    with open_bytes(file) if isinstance(file, Path) else contextlib.nullcontext(file) as stream:
        yield from read_blocks(cast(io.BufferedIOBase, stream), name_of(file), encoding)


def read_lines(file: Path | BinaryIO, encoding: str | None = None) -> Iterator[str]:
    return itertools.chain.from_iterable(read_file_blocks(file, encoding))


def encode_lines(lines: Iterable[str]) -> bytes:
    return "\n".join([*lines, ""]).encode()


class Text(list[str]):
    """A text is a list of lines, with a name to call it by in a message."""

    def __init__(self, name: str, lines: Iterable[str]) -> None:
        super().__init__(lines)
        self.name = name

    @classmethod
    def read(cls, file: Path | BinaryIO, encoding: str | None = None) -> Self:
        return cls(name_of(file), read_lines(file, encoding))


def is_encodable(text: str) -> bool:
    try:
        text.encode()
    except UnicodeEncodeError:
        return False
    return True


def checked_lines(sentences: Iterable[str]) -> list[str]:
    """Return a Python caller's sentences as a list, and refuse anything that is not valid text."""
    if isinstance(sentences, str):
        raise NmtError("This takes a list of sentences. For one, pass [sentence].")
    lines = list(sentences)
    for index, line in enumerate(lines):
        if not isinstance(line, str) or not is_encodable(line):
            raise NmtError(f"Sentence {index + 1} is not valid text: {line!r}. Pass a str.")
    return lines
