"""Every format reads a `TextFile`, and yields blocks of pairs with their line numbers."""

import contextlib
import io
import itertools
import posixpath
import re
import shutil
import tempfile
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import IO, NamedTuple, Protocol

from nmt import limits
from nmt.config.sections.corpus import CorpusConfig
from nmt.errors import NmtError
from nmt.progress import Reporter
from nmt.text.compression import open_bytes, without_compression
from nmt.text.languages import closeness
from nmt.text.lines import beginning_of, read_blocks

BLOCK_PAIRS = 5000
_BLOCK_CHARACTERS = 1 << 21  # This limit ends a block early, so long texts do not fill memory.
# A placeholder is written as {…} or {…id} where its own text is not known.
UNKNOWN_CODE = re.compile(r"\{…\w*\}")
_LINE_BREAK = re.compile(r"[\r\n]")


class MissingLanguageError(NmtError):
    """An input lacks one of the two languages. A multilingual corpus may find it in another."""


def suffix_of(name: str) -> str:
    """Return a name's lower-case suffix, ignoring compression: `.tsv` for A.TSV.gz."""
    return posixpath.splitext(without_compression(name))[1].lower()


@dataclass(frozen=True)
class TextFile:
    """A text file lies on its own or inside an archive. Archives are streamed, never unpacked."""

    path: Path
    member: str | None = None  # If `path` is an archive, this is the file's path inside it.
    encoding: str | None = None
    strict: bool = True  # False turns undecodable bytes into lone surrogates.
    keeps_codes: bool = False  # True turns the inline codes of TMX and XLIFF into text.

    def __str__(self) -> str:
        return f"{self.path}/{self.member}" if self.member else str(self.path)

    @property
    def name(self) -> str:
        return posixpath.basename(self.member) if self.member else self.path.name

    @property
    def suffix(self) -> str:
        return suffix_of(self.name)

    def open(self) -> contextlib.AbstractContextManager[io.BufferedIOBase]:
        return open_bytes(self.path, self.member)

    @contextlib.contextmanager
    def seekable(self) -> Iterator[IO[bytes]]:
        """Open the file for random access. A compressed or archived file is copied first."""
        with self.open() as stream:
            if isinstance(stream, io.BufferedReader):
                yield stream
                return
            with tempfile.TemporaryFile() as copy:
                shutil.copyfileobj(stream, copy)
                yield copy

    def beginning(self) -> str:
        with self.open() as stream:
            return beginning_of(stream, str(self))

    def lines(self) -> Iterator[str]:
        return itertools.chain.from_iterable(self._blocks())

    def _blocks(self) -> Iterator[list[str]]:
        with self.open() as stream:
            yield from read_blocks(stream, str(self), self.encoding, self.strict)


class Link(NamedTuple):
    """A link says what is known of a pair that was found by aligning documents."""

    document: str = ""
    is_doubtful: bool = False


class Block(NamedTuple):
    file: str
    lines: Sequence[int]
    sources: Sequence[str]
    targets: Sequence[str]
    skipped: Mapping[int, str] = {}  # This maps an index to why the file says that it is no pair.
    links: Sequence[Link] = ()  # If any pair has a document, there is one for each pair.
    extra: Sequence[tuple[str, ...]] = ()  # A table gives each pair its `corpus.extra_columns`.
    contexts: Sequence[str] = ()  # If any pair has a context, there is one for each pair.


# A reader with slow work to do yields a function in place of a block, for a worker to call.
Unparsed = Block | Callable[[], Block]


def parsed(block: Unparsed) -> Block:
    return block if isinstance(block, Block) else block()


class Reader(Protocol):
    @property
    def files(self) -> Sequence[TextFile]: ...

    def blocks(self, reporter: Reporter) -> Iterator[Unparsed]: ...


class Entry(NamedTuple):
    line: int
    source: str
    target: str
    skipped: str | None = None  # The reason for skipping is a key of `cleaning.REASONS`.
    part: str = ""  # In a workbook, this is the sheet's name.
    link: Link = Link()
    extra: tuple[str, ...] = ()
    context: str = ""  # gettext's msgctxt tells the meanings of one source apart.

    def directed(self, backwards: bool | None) -> "Entry":
        """Return the entry swapped, skipped or unchanged, given the result of `runs_backwards`."""
        if backwards is None:
            return self._replace(skipped="other_languages")
        return self._replace(source=self.target, target=self.source) if backwards else self


Format = Callable[[TextFile, CorpusConfig, Reporter], Iterator[Entry]]


@dataclass(frozen=True)
class BilingualFile:
    """This reader reads one file that holds both languages."""

    files: tuple[TextFile]
    entries: Format
    config: CorpusConfig

    def blocks(self, reporter: Reporter) -> Iterator[Block]:
        (file,) = self.files
        entries = self.entries(file, self.config, reporter)
        for part, of_part in itertools.groupby(entries, lambda entry: entry.part):
            yield from in_blocks(of_part, f"{file}[{part}]" if part else str(file))


def in_blocks(entries: Iterator[Entry], origin: str) -> Iterator[Block]:
    while taken := _take_block(entries, origin):
        lines, sources, targets, reasons, _, links, extra, contexts = zip(*taken, strict=True)
        skipped = {index: reason for index, reason in enumerate(reasons) if reason}
        sides = list(map(one_line, sources)), list(map(one_line, targets))
        links = links if any(link.document for link in links) else ()
        yield Block(origin, lines, *sides, skipped, links, extra, contexts if any(contexts) else ())


def _take_block(entries: Iterator[Entry], origin: str) -> list[Entry]:
    taken, size = [], 0
    for entry in itertools.islice(entries, BLOCK_PAIRS):
        taken.append(entry)
        if (size := size + len(entry.source) + len(entry.target)) > _BLOCK_CHARACTERS:
            if max(len(entry.source), len(entry.target)) > limits.LINE_CHARACTERS:
                raise NmtError(
                    f"{origin}, line {entry.line}: a text has over {limits.LINE_CHARACTERS:,} "
                    "characters. Split it into sentences."
                )
            break
    return taken


def one_line(text: str) -> str:
    """Replace each line break, and the indentation around it, with one space."""
    if "\n" not in text and "\r" not in text:
        return text
    return " ".join(filter(None, map(str.strip, _LINE_BREAK.split(text))))


def translated(line: int, source: str, target: str, doubt: str | None = None) -> Entry:
    """Return an entry of a translation tool's file, marked untranslated if a side is blank."""
    return Entry(
        line, source, target, doubt if source.strip() and target.strip() else "untranslated"
    )


def runs_backwards(source: str, target: str, config: CorpusConfig) -> bool | None:
    """Return whether a file's languages are the corpus's in reverse, or None if they are others.

    The file may leave either language blank.
    """
    fits = []
    for wanted in (config.languages, config.languages[::-1]):
        stated = [(ours, code) for ours, code in zip(wanted, (source, target), strict=True) if code]
        ranks = [closeness(ours, code) for ours, code in stated]
        fits.append(1 + sum(ranks) if all(ranks) else 0)
    return fits[1] > fits[0] if any(fits) else None
