"""Read training pairs from documents, whose sentences have yet to be aligned."""

import itertools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Protocol

from nmt.config.settings import Config
from nmt.corpus.inputs import CorpusInputs
from nmt.errors import NmtError
from nmt.formats.prefixes import LANG
from nmt.formats.reader import Block, Entry, Reader, TextFile, in_blocks, parsed
from nmt.lexicon.misalignment import PairScorer
from nmt.progress import Reporter, Silent


class Mining(Protocol):
    """The caller of `prepare` supplies these functions, since they need the packages above."""

    def load_scorer(self, model: str, languages: tuple[str, str]) -> PairScorer: ...

    def files_of(self, source: Path, target: Path, languages: tuple[str, str]) -> list[Path]: ...

    def align(
        self, documents: "Documents", dictionary: Sequence[tuple[str, str]], reporter: Reporter
    ) -> Iterator[Entry]: ...


@dataclass(frozen=True)
class Documents:
    """This reader aligns two files or two folders. A pair's line is its source's number."""

    source: Path
    target: Path
    languages: tuple[str, str]
    files: Sequence[TextFile]
    dictionaries: Sequence[Reader]
    config: Config
    mining: Mining

    def blocks(self, reporter: Reporter) -> Iterator[Block]:
        blocks = (parsed(block) for each in self.dictionaries for block in each.blocks(Silent()))
        dictionary = [pair for b in blocks for pair in zip(b.sources, b.targets, strict=True)]
        entries = self.mining.align(self, dictionary, reporter)
        for name, own in itertools.groupby(entries, lambda entry: entry.link.document):
            yield from in_blocks(
                own, str(self.source / name if self.source.is_dir() else self.source)
            )


def add_documents(inputs: CorpusInputs, config: Config, mining: Mining) -> None:
    """Put the documents of each pair of languages before its other training text."""
    corpus = config.corpus
    for places in reversed(corpus.document_pairs):
        sides = {
            pair: [
                Path(place.replace(LANG, code)) for place, code in zip(places, pair, strict=True)
            ]
            for pair in inputs.by_pair
        }
        missing = {
            pair: path for pair, paths in sides.items() for path in paths if not path.exists()
        }
        if missing.keys() == sides.keys():
            raise NmtError(f"{next(iter(missing.values()))} does not exist. Check the path.")
        for pair in (pair for pair in sides if pair not in missing):
            (source, target), readers = sides[pair], inputs.by_pair[pair].setdefault("train", [])
            if not (files := list(map(TextFile, mining.files_of(source, target, pair)))):
                raise NmtError(f"{source} and {target} hold no documents. Check the paths.")
            dictionaries = [each for each in readers if corpus.is_dictionary(each.files[0].path)]
            readers.insert(0, Documents(source, target, pair, files, dictionaries, config, mining))
