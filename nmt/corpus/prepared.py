"""A prepared corpus: `data/<name>/`, with its splits as plain text and a manifest."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

from nmt.errors import NmtError, suggest
from nmt.progress import Reporter
from nmt.storage import content_hash, file_hash, read_record
from nmt.workspace import Workspace

MANIFEST = "corpus.json"
REPORT = "report.json"
READABLE_REPORT = "report.txt"
REVERSED = "-reversed"  # Ends the name of a corpus's reverse direction.
DROPPED = "dropped.jsonl"
INCOMING = ".incoming"  # A complete new version of the files, on its way into the folder.

# How format 1 behaved, in settings that it did not have. Its corpora keep these, and settings at
# these values stay out of a fingerprint, so that an upgrade never prepares a corpus again.
FORMAT_1_SETTINGS: dict[str, Any] = {
    "cleaning.drop_empty": True,
    "cleaning.drop_duplicates": False,
    "cleaning.drop_copies": False,
    "cleaning.drop_overlap": False,
    "cleaning.drop_wrong_language": False,
    "cleaning.control_characters": "keep",
    "cleaning.compose_accents": False,
    "cleaning.normalise_punctuation": False,
    "holdout.valid": 0,
    "holdout.test": 0,
    "holdout.seed": 1,
    "corpus.encoding": None,
    "corpus.separator": None,
    "corpus.moses": False,
    "corpus.source_tag": None,
    "corpus.sheet": None,
    "corpus.source_column": None,
    "corpus.target_column": None,
}


def is_prepared(folder: Path) -> bool:
    return (folder / MANIFEST).exists() or (folder / INCOMING).exists()


def prepared_names(workspace: Workspace) -> list[str]:
    return sorted(path.parent.name for path in workspace.data.glob(f"*/{MANIFEST}"))


def finish_moving_in(folder: Path) -> None:
    """Move a new version into place. After a kill half-way, the next caller completes it."""
    incoming = folder / INCOMING
    if incoming.exists():
        for path in incoming.iterdir():
            path.replace(folder / path.name)
        incoming.rmdir()


@dataclass(frozen=True)
class Corpus:
    folder: Path
    source_lang: str
    target_lang: str
    splits: dict[str, int]  # Name -> pairs.
    treebank: bool  # Its target side holds parse trees.
    inputs: dict[str, dict[str, str]]  # By split: the user's files that it came from, with hashes.
    characters: int | None  # About how many distinct ones it has. None in format 1.
    began_in_format_1: bool  # Then it keeps `FORMAT_1_SETTINGS`, even if it is prepared again.

    @classmethod
    def open(cls, workspace: Workspace, name: str) -> "Corpus":
        folder = workspace.corpus_folder(name)
        finish_moving_in(folder)
        if not is_prepared(folder):
            known = prepared_names(workspace)
            raise NmtError(
                f"There is no prepared corpus {name} in {workspace.data}. "
                f"{suggest(name, known) if known else 'Make it with `nmt prepare`.'}"
            )
        manifest = read_record(folder / MANIFEST)
        keys = ("source_lang", "target_lang", "splits", "treebank", "inputs")
        values = {key: manifest[key] for key in keys}
        later = manifest.get("characters"), manifest.get("began_in_format_1", True)
        return cls(folder, **values, characters=later[0], began_in_format_1=later[1])

    @property
    def name(self) -> str:
        return self.folder.name

    @property
    def test_sets(self) -> list[str]:
        return [split for split in self.splits if split not in ("train", "valid")]

    @property
    def first_test_set(self) -> str:
        return next(iter(self.test_sets), "test")

    def reports(self) -> list[Path]:
        names = [REPORT] if self.characters is None else [REPORT, READABLE_REPORT, DROPPED]
        return [self.folder / name for name in names]

    def require(self, split: str) -> None:
        if split not in self.splits:
            raise NmtError(
                f"The corpus {self.name} has no {split} split, only {', '.join(self.splits)}. "
                "`nmt prepare` adds splits with --train, --valid and --test."
            )

    def files(self, split: str) -> tuple[Path, Path]:
        """The source and target files of a split."""
        self.require(split)
        return (
            self.folder / f"{split}.{self.source_lang}",
            self.folder / f"{split}.{self.target_lang}",
        )

    def all_files(self) -> list[Path]:
        return [path for split in self.splits for path in self.files(split)]

    def fingerprint(self, *splits: str) -> str:
        """Changes when the text of one of `splits` does, even by an edit in place."""
        present = [split for split in splits if split in self.splits]
        return content_hash(*(file_hash(path) for split in present for path in self.files(split)))

    def changed_inputs(self, *splits: str) -> list[str]:
        """The user's files behind `splits` that are still there, and have changed since."""
        return [
            path
            for split in splits
            for path, known in self.inputs.get(split, {}).items()
            if Path(path).is_file() and file_hash(Path(path)) != known
        ]

    def warn_if_stale(self, split: str, reporter: Reporter) -> None:
        if changed := self.changed_inputs(split):
            reporter.warn(
                f"{changed[0]} has changed since {self.name} was prepared, and the old text is "
                f"used. `nmt prepare {self.name}` brings it up to date."
            )

    def described_backwards(self) -> dict[str, Any]:
        """The settings for a corpus of these same splits, with the languages swapped."""
        self.require("train")
        if self.treebank:
            raise NmtError(f"{self.name} is a treebank, which has no reverse direction.")
        prefixes = {split: str(self.folder.absolute() / split) for split in self.splits}
        return {
            "corpus.name": self.name + REVERSED,
            "corpus.source_lang": self.target_lang,
            "corpus.target_lang": self.source_lang,
            "corpus.train": [prefixes.pop("train")],
            "corpus.valid": prefixes.pop("valid", None),
            "corpus.test": prefixes.pop("test", None),
            "corpus.tests": prefixes,
            "holdout.valid": 0,
            "holdout.test": 0,
        }

    def original_files(self) -> list[Path]:
        return [Path(path) for files in self.inputs.values() for path in files]

    def mismatch(self, place: Path, source_lang: str | None, target_lang: str | None) -> str | None:
        """A sentence, if what lies at `place` is known to be for other languages than this is."""
        if not source_lang or (source_lang, target_lang) == (self.source_lang, self.target_lang):
            return None
        ours = f"{self.source_lang}-{self.target_lang}"
        return f"{place} is {source_lang}-{target_lang}, but the corpus {self.name} is {ours}."
