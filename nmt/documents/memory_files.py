"""Read translation memories from any file of pairs that `prepare` reads."""

import contextlib
import dataclasses
import itertools
import sqlite3
from collections import Counter
from collections.abc import Iterator, Sequence
from pathlib import Path

import nmt
from nmt.config.sections.corpus import CorpusConfig
from nmt.corpus.filters import REASONS
from nmt.corpus.places import readers_at
from nmt.documents.memory import TABLES, Memory, Pair
from nmt.errors import NmtError, without_advice_on
from nmt.formats.detect import join_aligned
from nmt.formats.reader import BilingualFile, Reader, parsed
from nmt.progress import Reporter, Silent, counted
from nmt.storage.files import content_hash, file_hash, private_cache
from nmt.text.directions import Languages

_FEWEST_STORED = 20_000  # Fewer pairs are read again in a moment.


class MemoryFiles:
    """This class holds the memories that a user names, for one pair of languages."""

    def __init__(self, places: Sequence[Path], languages: Languages, encoding: str | None) -> None:
        source, target = languages
        if not (source and target):
            raise NmtError("`memory` needs the languages. Give `source_lang` and `target_lang`.")
        self._config = CorpusConfig(None, source, target, encoding=encoding)
        with _as_a_memory():
            self._readers = {
                place: readers_at([place], "memory", self._config, {})
                for place in join_aligned(list(map(str, places)), (source, target))
            }

    def first_pair(self) -> Pair | None:
        pairs = (_pairs(place, own, Silent()) for place, own in self._readers.items())
        return next(itertools.chain.from_iterable(pairs), None)

    def opened(self, reporter: Reporter) -> list[Memory]:
        return [self._open(place, own, reporter) for place, own in self._readers.items()]

    def _open(self, place: str, readers: list[Reader], reporter: Reporter) -> Memory:
        reading = self._config.languages, self._config.encoding
        files = [file_hash(each) for each in _paths_of(readers)]
        fingerprint = content_hash(nmt.__version__, TABLES, reading, files)
        name = content_hash(str(Path(place).resolve()), reading)
        path = private_cache("memories") / f"{name}.sqlite"
        if not (memory := Memory.stored_at(path, fingerprint)):
            with _as_a_memory():
                memory = Memory.of(_pairs(place, readers, reporter), fingerprint)
            if memory.size >= _FEWEST_STORED:
                with contextlib.suppress(OSError, sqlite3.Error):  # The cache only saves time.
                    memory.store(path)
        say = reporter.note if memory.size else reporter.warn
        say(f"The memory {place} has {counted(memory.size, 'pair')}.")
        return memory


def _paths_of(readers: Sequence[Reader]) -> list[Path]:
    return [file.path for reader in readers for file in reader.files]


def _pairs(place: str, readers: Sequence[Reader], reporter: Reporter) -> Iterator[Pair]:
    skipped = Counter[str]()
    with reporter.task(f"Reading {place}", "pairs") as advance:
        for reader in readers:
            if isinstance(reader, BilingualFile):
                file = dataclasses.replace(reader.files[0], keeps_codes=True)
                reader = dataclasses.replace(reader, files=(file,))
            for block in map(parsed, reader.blocks(reporter)):
                skipped.update(block.skipped.values())
                for index, pair in enumerate(zip(block.sources, block.targets, strict=True)):
                    source, target = (each.replace("\0", "").strip() for each in pair)
                    if source and target and index not in block.skipped:
                        yield Pair(source, target, block.contexts[index] if block.contexts else "")
                advance(len(block.sources))
    for reason, count in skipped.items():
        reporter.note(f"{place}: leaving out {counted(count, 'pair')}, where {REASONS[reason]}.")


@contextlib.contextmanager
def _as_a_memory() -> Iterator[None]:
    try:
        yield
    except NmtError as error:
        fault = without_advice_on("corpus", str(error))
        advice = (
            "A memory is a file of pairs, such as TMX, or a table with languages in its header."
        )
        raise type(error)(fault if fault == str(error) else f"{fault} {advice}") from None
