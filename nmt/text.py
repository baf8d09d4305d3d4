"""The one way that nmt reads and writes lines of text.

A line ends at LF, or at CR in a file that has no LF. Python's own text files break at every CR,
and `splitlines` at U+2028 and more, which silently shifts one side of a parallel corpus.
"""

import codecs
import io
import itertools
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

from nmt.compression import open_bytes
from nmt.errors import NmtError

BLOCK_BYTES = 1 << 18
MAX_LINE = 10_000_000  # Characters.
_BOM = "\ufeff"
_MARKED = {  # UTF-32 comes first, since its mark starts with UTF-16's.
    "utf-32": (codecs.BOM_UTF32_LE, codecs.BOM_UTF32_BE),
    "utf-16": (codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE),
    "utf-8": (codecs.BOM_UTF8,),
}


def check_encoding(name: str) -> None:
    try:
        "a".encode(name)
    except (LookupError, ValueError):
        raise NmtError(f"{name!r} is no text encoding. Give one like cp1252 or gb18030.") from None


def evident_encoding(start: bytes) -> str | None:
    """What a byte order mark says, or the zero bytes that UTF-16 has without one."""
    for encoding, marks in _MARKED.items():
        if start.startswith(marks):
            return encoding
    even, odd = start[0:4096:2].count(0), start[1:4096:2].count(0)
    if max(even, odd) >= max(2, len(start[:4096]) // 40, 4 * min(even, odd)):
        return "utf-16-le" if odd > even else "utf-16-be"
    return None


def decode_blocks(
    stream: io.BufferedIOBase, name: str, encoding: str | None = None, strict: bool = True
) -> Iterator[str]:
    """Yield text as it arrives. `encoding` is for a stream that is neither UTF-8 nor UTF-16.

    So one --encoding serves a mix of files. Unless `strict`, bad bytes become lone surrogates.
    """
    errors = "strict" if strict else "surrogateescape"
    block = stream.read1(BLOCK_BYTES)
    evident = evident_encoding(block)
    may_be_utf8 = bool(encoding and not evident)
    encoding = evident or encoding or "utf-8"
    check_encoding(encoding)
    decoder, line = codecs.getincrementaldecoder(encoding)(errors), 1
    while True:
        if may_be_utf8 and not block.isascii():
            may_be_utf8 = False
            if _is_utf8(block):
                encoding, decoder = "utf-8", codecs.getincrementaldecoder("utf-8")(errors)
        try:
            text = decoder.decode(block, final=not block)
        except UnicodeError as error:
            raise NmtError(_explain_bad_bytes(error, name, line, encoding)) from None
        line += text.count("\n")
        yield text
        if not block:
            return
        block = stream.read1(BLOCK_BYTES)


def _is_utf8(block: bytes) -> bool:
    try:
        return not codecs.getincrementaldecoder("utf-8")().decode(block).isascii()
    except UnicodeError:
        return False


def _explain_bad_bytes(error: UnicodeError, name: str, line: int, encoding: str) -> str:
    import charset_normalizer

    if not isinstance(error, UnicodeDecodeError):
        return f"{name} is not {encoding} ({error}). Name its encoding with --encoding."
    data = bytes(error.object)
    before = data[: error.start].decode(encoding, errors="replace")
    line += before.count("\n" if b"\n" in data or line > 1 else "\r")
    problem = (
        f"{name}, line {line}: byte 0x{data[error.start]:02x} is not valid {encoding.upper()}."
    )
    if error.end == len(data) and "end of data" in error.reason and len(data) - error.start > 1:
        return f"{problem} The file ends within a character: fetch it again."
    if not before.isascii() or encoding != "utf-8":
        return f"{problem} Mend that line, or name the file's encoding with --encoding."
    if not (guesses := charset_normalizer.from_bytes(data)):
        return f"{problem} If it is text at all, name its encoding with --encoding."
    # Code pages often tie, and then the commonest one is the best bet.
    tied = [g for g in guesses if g.chaos <= guesses[0].chaos + 0.01]
    western = any("cp1252" in guess.could_be_from_charset for guess in tied)
    guess = "cp1252" if western else guesses[0].encoding
    return f"{problem} It is probably {guess}: pass --encoding {guess}, or save it as UTF-8."


def read_blocks(
    stream: io.BufferedIOBase, name: str, encoding: str | None = None, strict: bool = True
) -> Iterator[list[str]]:
    """Yield lines in lists, as they arrive: thousands from a file, one from a keyboard."""
    unfinished, line_end, lines_read = "", "\n", 0
    for text in decode_blocks(stream, name, encoding, strict):
        if line_end == "\r" and "\n" in text:
            raise _too_long(name, 1)
        if not lines_read and len(unfinished) + len(text) > MAX_LINE and "\n" not in text:
            line_end, unfinished, text = "\r", "", unfinished + text
        if len(unfinished) + len(text.partition(line_end)[0]) > MAX_LINE:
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
        f"{name}, line {line}: over {MAX_LINE:,} characters. Put each sentence on its own line."
    )


def _split(text: str, line_end: str) -> list[str]:
    lines = text.split(line_end)
    # Files that were joined with `cat` have a BOM at the start of inner lines too.
    if "\r" in text or _BOM in text:
        return [line.rstrip("\r").lstrip(_BOM) for line in lines]
    return lines


def read_file_blocks(path: Path, encoding: str | None = None) -> Iterator[list[str]]:
    with open_bytes(path) as stream:
        yield from read_blocks(stream, str(path), encoding)


def read_lines(path: Path, encoding: str | None = None) -> Iterator[str]:
    return itertools.chain.from_iterable(read_file_blocks(path, encoding))


def encode_lines(lines: Iterable[str]) -> bytes:
    return "\n".join([*lines, ""]).encode()


def looks_split(lines: Sequence[str]) -> bool:
    """Whether text was cut into subwords, as opposed to raw."""
    return sum("▁" in line or "@@ " in line for line in lines) > len(lines) / 100


def looks_tokenised(lines: Sequence[str]) -> bool:
    return sum(line.endswith(" .") for line in lines) > len(lines) / 2
