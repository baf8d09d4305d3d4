"""Take the sentences out of a file, in any format that `translate` reads."""

import io
import itertools
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from nmt.config.sections.corpus import CorpusConfig
from nmt.documents.line_wrapping import End, within_sentences
from nmt.errors import NmtError
from nmt.formats.detect import BY_SUFFIX
from nmt.formats.keyed import key_pattern
from nmt.formats.reader import TextFile, suffix_of
from nmt.formats.segments import SAMPLE_LINES, document_by_name, kind_of_document
from nmt.mining.sides import Document, join
from nmt.progress import Reporter, Silent
from nmt.text.compression import open_bytes, read_document, without_compression
from nmt.text.lines import beginning_of, read_blocks
from nmt.text.sentences import split_sentences

Paragraph = tuple[str, Sequence[str]]  # A paragraph has a place, such as "line 3", and sentences.
_FEWEST_KEYS = 3


@dataclass(frozen=True)
class Text:
    """A text holds the sentences of one file, and where each of them stands."""

    path: Path
    document: Document
    places: Sequence[str]
    numbers: Sequence[int]  # These count from 0. In presplit text, a blank line has a number too.


def read_text(
    path: Path,
    languages: tuple[str, str],
    side: int,
    presplit: bool,
    encoding: str | None,
    reporter: Reporter,
) -> Text:
    """Read the text in `languages[side]`. With `presplit`, each line is one sentence."""
    with open_bytes(path) as stream:
        data = read_document(stream, path)
    if not (kind := _kind_of(path, data, languages)):
        blocks = read_blocks(io.BytesIO(data), str(path), encoding)
        lines = list(map(_single_spaced, _without_keys([line for b in blocks for line in b])))
        return _of_lines(path, lines) if presplit else _of(path, _unwrapped(lines, languages[side]))
    if presplit:
        raise NmtError(f"{path} is {kind}, and `presplit` is for plain text. Leave it out.")
    if kind in ("a PO catalogue", "an XLIFF file"):
        suffix = ".po" if kind == "a PO catalogue" else ".xlf"
        return _of(path, _messages(TextFile(path, encoding=encoding), suffix, languages, side))

    from nmt.mining.marked_up import paragraphs_of  # Plain text is spared the import of torch.

    name = without_compression(str(path))
    return _of(path, paragraphs_of(name, data, languages[side], encoding, reporter))


def _kind_of(path: Path, data: bytes, languages: tuple[str, str]) -> str | None:
    """Describe the file's format, or return None for plain text."""
    if suffix_of(path.name) == ".docx":
        return "a Word document"
    if suffix_of(path.name) in (".json", ".arb", ".xml"):
        return "a resource file"
    if data.startswith((b"PK\x03\x04", b"%PDF-", b"\xd0\xcf\x11\xe0")):
        raise NmtError(f"{path} is in a format that nmt does not read. Save it as .docx or .txt.")
    beginning = beginning_of(io.BytesIO(data), str(path)).replace("\r", "")
    return document_by_name(path.name, languages) or kind_of_document(beginning + "\n")


def _without_keys(lines: list[str]) -> list[str]:
    """Take the verse's number or the id off each line, if the lines have such keys."""
    if len(lines) < _FEWEST_KEYS or not (pattern := key_pattern(lines[:SAMPLE_LINES])):
        return lines
    return [found["text"] if (found := pattern.match(line.lstrip(" "))) else line for line in lines]


def _single_spaced(text: str) -> str:
    return " ".join(text.split())


def _of_lines(path: Path, lines: Sequence[str]) -> Text:
    numbers = [number for number, line in enumerate(lines) if line]
    starts = {index for index, number in enumerate(numbers) if number and not lines[number - 1]}
    document = Document([lines[number] for number in numbers], starts)
    return Text(path, document, [f"line {number + 1}" for number in numbers], numbers)


def _of(path: Path, paragraphs: Iterable[Paragraph]) -> Text:
    sentences, starts, places = list[str](), set[int](), list[str]()
    for place, own in paragraphs:
        if own := list(filter(None, map(_single_spaced, own))):
            starts.add(len(sentences))
            sentences += own
            places += [place] * len(own)
    return Text(path, Document(sentences, starts), places, range(len(sentences)))


def _unwrapped(lines: Sequence[str], language: str) -> Iterator[Paragraph]:
    """Yield the paragraphs of plain text. A line's end closes one, unless the text is wrapped."""
    for is_text, run in itertools.groupby(enumerate(lines, 1), lambda each: bool(each[1])):
        if not is_text:
            continue
        numbers, block = zip(*run, strict=True)
        goes_on = within_sentences(block, [End.HARD] * (len(block) - 1), language)
        starts = [0, *(n for n, is_within in enumerate(goes_on, 1) if not is_within), len(block)]
        for start, end in itertools.pairwise(starts):
            paragraph = join(block[start:end])
            yield f"line {numbers[start]}", split_sentences(paragraph, language)


def _messages(
    file: TextFile, suffix: str, languages: tuple[str, str], side: int
) -> Iterator[Paragraph]:
    """Yield a catalogue's texts in one language. A template has only its originals to give."""
    entries = list(BY_SUFFIX[suffix](file, CorpusConfig(None, *languages), Silent()))
    entries = [entry for entry in entries if entry.skipped in (None, "untranslated")]
    columns = [entry.source for entry in entries], [entry.target for entry in entries]
    texts = columns[side] if any(columns[side]) else columns[1 - side]
    for entry, text in zip(entries, texts, strict=True):
        yield f"line {entry.line}", split_sentences(_single_spaced(text), languages[side])
