"""Refuse the names of validation and test sets that could not be told from something else."""

from collections.abc import Sequence

from nmt.config.sections.corpus import VALID_PREFIX, CorpusConfig
from nmt.corpus.prepared import ALL, MANIFEST, REMEMBERED, REPORTS, Corpus
from nmt.errors import NmtError
from nmt.storage.records import Journal
from nmt.text.directions import Direction, languages_of, with_reverses

_OWN_FILES = {MANIFEST, *REPORTS, REMEMBERED, Journal.NAME}
_LONGEST = 100  # A set's name may have this many bytes, since file names are made from it.


def check_split_names(
    config: CorpusConfig,
    splits: Sequence[str],
    directions: Sequence[Direction],
    earlier: Corpus | None,
) -> None:
    """Refuse an unusable name for a split, unless the corpus had that split `earlier`."""
    for split in reversed(splits):
        if earlier and split in earlier.splits:
            continue
        is_test = split in config.tests or not split.startswith(VALID_PREFIX)
        name = split if is_test else split.removeprefix(VALID_PREFIX)
        if problem := _problem_with(split, name, is_test, splits, directions):
            kind = "test" if is_test else "validation"
            raise NmtError(
                f"{name!r} cannot name a {kind} set: {problem}. "
                "Give it another name, as in news=PATH."
            )


def _problem_with(
    split: str, name: str, is_test: bool, splits: Sequence[str], directions: Sequence[Direction]
) -> str | None:
    files = {f"{split}.{language}".lower() for language in languages_of(directions)}
    if is_test and name.lower() == ALL:
        return f"{ALL} stands for every test set"
    if twin := next((s for s in splits if s != split and s.lower() == split.lower()), None):
        return f"on many disks, its files would be those of {twin}"
    if taken := files & _OWN_FILES:
        return f"nmt needs the file {taken.pop()} for itself"
    if len(name.encode()) > _LONGEST:
        return "it is too long for the names of its files"
    if is_test:
        return None
    # The log and train.best_set call a validation set by its name alone.
    if name == "valid" or name.startswith(VALID_PREFIX):
        return f"it would be taken for the split {name}"
    if len(directions) > 1 and name in map(str, with_reverses(directions)):
        return "it would be taken for the direction"
    return None
