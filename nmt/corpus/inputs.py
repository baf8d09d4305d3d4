"""Find a corpus's inputs: a reader of each file, for each pair of languages and each split."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, NamedTuple

from nmt.config.sections.corpus import CorpusConfig
from nmt.corpus.multilingual_inputs import RowsOfPair, inputs_by_pair
from nmt.corpus.places import Inputs, existing, files_of, inputs_of_one_pair
from nmt.corpus.prepared import Corpus
from nmt.corpus.public import PublicPairs
from nmt.errors import NmtError
from nmt.formats.reader import BilingualFile, Block, Reader, TextFile
from nmt.formats.terms import read_dictionary
from nmt.progress import Reporter
from nmt.text.directions import Direction, with_reverses
from nmt.text.languages import closeness

_NO_TABLE_SETTINGS: dict[str, Any] = {
    **dict.fromkeys(["source_column", "target_column", "separator", "sheet"]),
    "extra_columns": [],
}


class CorpusInputs(NamedTuple):
    directions: list[Direction]
    # A pair of languages also serves its reverse direction, unless that has inputs of its own.
    by_pair: dict[Direction, Inputs]
    validation_sets: list[str]

    def all_together(self) -> Inputs:
        joined: Inputs = {}
        for inputs in self.by_pair.values():
            for split, readers in inputs.items():
                joined.setdefault(split, []).extend(readers)
        return joined


def find_inputs(config: CorpusConfig, downloaded: Mapping[str, Path]) -> CorpusInputs:
    if config.join:
        return _of_prepared_corpora([Corpus.at(Path(each)) for each in config.join], config)
    if config.is_multilingual:
        by_pair = inputs_by_pair(config, downloaded)
    else:
        by_pair = {config.directions[0]: inputs_of_one_pair(config, downloaded)}
    for name, download in config.downloads.items():
        if download.pair:
            pair = Direction(*download.pair)
            reader = PublicPairs(downloaded[name], pair, name)
            by_pair[pair].setdefault("train", []).append(reader)
    _add_dictionaries(by_pair, config)
    return CorpusInputs(config.directions, by_pair, config.validation_sets)


def _add_dictionaries(by_pair: dict[Direction, Inputs], config: CorpusConfig) -> None:
    """Put them last, so that a pair that the text has too counts as part of the text."""
    first_texts: dict[tuple[TextFile, str], str] = {}
    for place in config.dictionary:
        file = TextFile(existing(place), encoding=config.encoding)
        for pair, inputs in by_pair.items():
            if any(file.path == other.path for other in files_of(inputs)):
                raise NmtError(f"{place} is given twice. A dictionary is trained on by itself.")
            # The settings for tables describe the corpus's other files.
            own = replace(config.of_pair(pair), **_NO_TABLE_SETTINGS)
            reader: Reader = BilingualFile((file,), read_dictionary, own)
            if config.is_multilingual:
                reader = RowsOfPair(reader, place, pair, first_texts)
            inputs.setdefault("train", []).append(reader)


@dataclass(frozen=True)
class PreparedPairs:
    """This reader yields one direction of a prepared corpus."""

    corpus: Corpus
    split: str
    direction: Direction

    @property
    def files(self) -> Sequence[TextFile]:
        return list(map(TextFile, self.corpus.bitext(self.split, self.direction).paths))

    def blocks(self, reporter: Reporter) -> Iterator[Block]:
        self.corpus.refuse_edits(self.split)
        done = 0
        for sources, targets in self.corpus.bitext(self.split, self.direction).blocks():
            numbers = range(done + 1, done + 1 + len(sources))
            yield Block(str(self.files[0]), numbers, sources, targets)
            done += len(sources)


def _of_prepared_corpora(members: Sequence[Corpus], config: CorpusConfig) -> CorpusInputs:
    spellings: list[str] = []

    def as_first_spelt(code: str) -> str:
        spellings.append(code)
        return next(known for known in spellings if closeness(known, code) == 2)

    by_pair: dict[Direction, Inputs] = {}
    validation_sets: list[str] = []
    for member in members:
        if member.treebank or member.source_tag:
            raise NmtError(
                f"{member.name} {'is a treebank' if member.treebank else 'has a source tag'}, so "
                "it cannot be joined. Add it to a run with train.mix."
            )
        validation_sets += member.validation_sets
        for split in member.splits:
            for direction in member.directions_of(split):
                inputs = by_pair.setdefault(Direction(*map(as_first_spelt, direction)), {})
                inputs.setdefault(split, []).append(PreparedPairs(member, split, direction))
    directions = with_reverses(by_pair) if config.both_ways else list(by_pair)
    if len(directions) < 2:
        raise NmtError(
            f"All of these corpora are {directions[0]}. Joining is for different directions: to "
            "train on several corpora of one direction, give train.mix."
        )
    return CorpusInputs(directions, by_pair, list(dict.fromkeys(validation_sets)))
