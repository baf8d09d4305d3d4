"""Validate on directions or domains that a run does not train on, so that forgetting shows.

The run keeps its own copy of their text, and their scores do not choose the best model.
"""

import shutil
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from nmt.config.sections.corpus import VALID_PREFIX
from nmt.config.settings import Config
from nmt.corpus.prepared import Corpus
from nmt.data.pairs import Pairs
from nmt.data.shards import length_limit, with_language_tokens
from nmt.data.token_files import Sentences
from nmt.errors import NmtError
from nmt.model.languages import ChosenLanguages, ModelLanguages
from nmt.progress import Reporter
from nmt.runs.run import WATCHED, Run
from nmt.storage.workspace import Workspace
from nmt.text.lines import read_lines
from nmt.tokenizers.base import Vocabulary
from nmt.tokenizers.language_tokens import LeadingIds
from nmt.training.batches import GlobalBatch
from nmt.training.validation import ValidationSet

Entry = dict[str, Any]


def files_of(run: Run, number: int) -> list[Path]:
    return [run.folder / "watched" / f"{number}.{side}.txt" for side in ("source", "target")]


def all_files(run: Run, entries: Sequence[Entry]) -> list[Path]:
    return [path for number in range(len(entries)) for path in files_of(run, number)]


def store_watched(
    workspace: Workspace,
    run: Run,
    main: Corpus,
    config: Config,
    languages: ModelLanguages,
    reporter: Reporter,
) -> list[Entry]:
    """Copy the validation sets of `train.watch` into the run, and describe each for its record."""
    if config.train.watch and (config.model.source_factors or not main.validation_sets):
        raise NmtError("`train.watch` needs a run with a validation set and no source factors.")
    entries: list[Entry] = []
    for name in dict.fromkeys(config.train.watch):
        corpus = Corpus.open(workspace, name)
        if name == main.name or not corpus.validation_sets:
            raise NmtError(f"Give `train.watch` another corpus than {name}, with a validation set.")
        for split in corpus.validation_sets:
            corpus.check(split, reporter)
            for direction in corpus.directions_of(split):
                chosen = languages.choose(*direction, reporter)
                copies = files_of(run, len(entries))
                copies[0].parent.mkdir(exist_ok=True)
                for path, copy in zip(corpus.files(split, *direction), copies, strict=True):
                    shutil.copyfile(path, copy)
                parts = [name, *([split.removeprefix(VALID_PREFIX)] if split != "valid" else [])]
                label = WATCHED + "/".join([*parts, str(direction)])
                entries.append({"name": label, "languages": direction, "leading": chosen.leading})
    return entries


def watched_sets(
    run: Run, entries: Sequence[Entry], vocabulary: Vocabulary, config: Config
) -> list[ValidationSet]:
    sets = []
    for number, entry in enumerate(entries):
        sources, targets = (list(read_lines(path)) for path in files_of(run, number))
        leading = LeadingIds(*map(tuple, entry["leading"]))
        sides = (
            Sentences.from_lists(own.encode(list(map(own.in_own_form, lines))), own.eos_id)
            for own, lines in zip(vocabulary, (sources, targets), strict=True)
        )
        pairs = with_language_tokens(Pairs.of(*sides), [leading])
        fitting = np.flatnonzero(np.maximum(*pairs.lengths) <= length_limit(config))
        if not len(fitting):
            raise NmtError(f"Every pair of {entry['name']} is too long. Raise train.max_length.")
        source, target = entry["languages"]
        batch, languages = GlobalBatch(pairs, fitting), ChosenLanguages(source, target, leading)
        sets.append(ValidationSet(entry["name"], batch, sources, targets, languages, None))
    return sets
