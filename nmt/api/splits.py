"""Choose the split and the direction of a corpus that a model is to translate or be scored on."""

import functools
from dataclasses import dataclass
from pathlib import Path

from nmt.api.call import Call
from nmt.corpus.prepared import Corpus
from nmt.model.folder import ModelFolder
from nmt.model.languages import ChosenLanguages
from nmt.progress import Reporter
from nmt.runs.run import Run
from nmt.runs.seen_sentences import count_trained_on
from nmt.storage.files import file_hash
from nmt.text.directions import Direction, Languages
from nmt.text.languages import spellings_of
from nmt.text.lines import read_lines


@dataclass(frozen=True)
class Split:
    """A `Split` is one direction of a corpus's training, validation or test set."""

    corpus: Corpus
    name: str
    direction: Direction

    @property
    def files(self) -> tuple[Path, Path]:
        return self.corpus.files(self.name, *self.direction)

    @functools.cached_property
    def hashes(self) -> tuple[str, ...]:
        return tuple(map(file_hash, self.files))

    def factors(self, model: ModelFolder) -> list[Path]:
        """List the files of the columns that the model takes as source factors."""
        return [self.corpus.column_file(self.name, name) for name in model.config.tokens.factors]

    def count_trained_on(self, run: Run | None, reporter: Reporter) -> int:
        """Count the pairs of which `run` saw a side in training, and warn of any."""
        if run is None:
            return 0
        sources, targets = (list(read_lines(path)) for path in self.files)
        tags = [*run.read_config().tags, *filter(None, [self.corpus.source_tag])]
        count = count_trained_on(run, sources, targets, tags)
        label = f"{self.direction} {self.name}" if self.corpus.is_multilingual else self.name
        if count is None:
            reporter.warn(
                f"The token files of {run.name} are gone or damaged, so it is not known whether it "
                f"was trained on any of the {label} split."
            )
        elif count:
            reporter.warn(
                f"{run.name} was trained on {count:,} of the {len(sources):,} pairs of "
                f"the {label} split, or on one of their sides, so its score there is too high."
            )
        return count or 0


def choose_corpus(call: Call, run: Run | None) -> tuple[Run | None, Corpus]:
    """Open the given corpus, or else the run's. The run is returned only if that is its own."""
    own = run.read_config().corpus.name if run else None
    if run and call.given.get("corpus.name", own) == own:
        return run, call.corpus_of(run)
    return None, call.open_corpus()


def choose_split(
    corpus: Corpus, name: str | None, model: ModelFolder, given: Languages, reporter: Reporter
) -> tuple[Split, ChosenLanguages]:
    """Return the split that `model` is to work on, and the model's own codes for its languages."""
    name, languages = name or corpus.first_test_set, model.languages
    corpus.check(name, reporter)
    if corpus.is_multilingual:  # What the model can do may leave only one choice.
        possible = list(filter(languages.translates, corpus.directions_with(name, *given)))
        given = possible[0] if len(possible) == 1 else given
    split = Split(corpus, name, corpus.choose_direction(name, *given))
    if corpus.is_multilingual or languages.directions or languages.takes_any_direction:
        corpus.require_languages(split.direction, *given)
        return split, languages.choose(*split.direction, reporter)

    # The corpus has one direction here, and the model is bilingual or has OPUS-MT's tags.
    source, target = given
    if languages.placement and spellings_of(split.direction.target, languages.codes):
        if corpus.source_tag not in model.vocabulary.source.tags:
            target = target or split.direction.target
    elif mismatch := corpus.mismatch(
        model.path, model.config.source_lang, model.config.target_lang
    ):
        reporter.warn(mismatch)
    return split, languages.choose(source, target, reporter)
