"""A file of text, on its own or inside an archive. Archives are streamed, and never unpacked."""

import io
import itertools
import posixpath
from collections.abc import Iterator
from contextlib import AbstractContextManager
from dataclasses import dataclass
from pathlib import Path

from nmt.compression import open_bytes, without_compression
from nmt.text import evident_encoding, read_blocks


@dataclass(frozen=True)
class TextFile:
    path: Path
    member: str | None = None  # Its path in the archive `path`.
    encoding: str | None = None  # These two are `decode_blocks`'s.
    strict: bool = True

    def __str__(self) -> str:
        return f"{self.path}/{self.member}" if self.member else str(self.path)

    @property
    def name(self) -> str:
        return posixpath.basename(self.member) if self.member else self.path.name

    @property
    def suffix(self) -> str:
        """Of what it holds: `.tsv` for A.TSV.gz."""
        return posixpath.splitext(without_compression(self.name))[1].lower()

    def open(self) -> AbstractContextManager[io.BufferedIOBase]:
        return open_bytes(self.path, self.member)

    def beginning(self) -> str:
        """Enough to tell its format by. Only the ASCII in it is sure to be right."""
        with self.open() as stream:
            data = stream.read(1 << 16)
        return data.decode(evident_encoding(data) or "utf-8", "replace").lstrip("\ufeff \t\r\n")

    def lines(self) -> Iterator[str]:
        return itertools.chain.from_iterable(self._blocks())

    def _blocks(self) -> Iterator[list[str]]:
        with self.open() as stream:
            yield from read_blocks(stream, str(self), self.encoding, self.strict)
