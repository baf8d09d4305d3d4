"""A prepared corpus: `data/<name>/`, with its splits as plain text and a manifest."""

import dataclasses
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from nmt.config.settings import DATA_SECTIONS
from nmt.config.validation import Flat
from nmt.errors import NmtError, suggest
from nmt.progress import Reporter
from nmt.storage.files import content_hash, file_hash
from nmt.storage.records import read_record, write_record
from nmt.storage.workspace import Workspace

MANIFEST = "corpus.json"
REPORT = "report.json"
READABLE_REPORT = "report.txt"
REVERSED = "-reversed"  # Ends the name of a corpus's reverse direction.
DROPPED = "dropped.jsonl"
REMEMBERED = "settings.json"
INCOMING = ".incoming"  # A complete new version of the files, on its way into the folder.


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
    characters: int  # About how many distinct ones it has.
    kept_settings: Flat  # The behaviour of the release that first prepared it, where that differs.
    reports: list[str]  # The names of the report files that nmt wrote here.
    checksums: dict[str, str]  # Of the splits' files, by name. Formats 1 and 2 have none.
    cleaning: Flat  # The settings that decided what the splits hold, where they are not format 1's.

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
        stored = dataclasses.fields(cls)[1:]
        return cls(folder, **{field.name: manifest[field.name] for field in stored})

    @property
    def name(self) -> str:
        return self.folder.name

    @property
    def first_test_set(self) -> str:
        return next((split for split in self.splits if split not in ("train", "valid")), "test")

    @property
    def source_tag(self) -> str | None:
        return self.cleaning.get("corpus.source_tag")

    def edited_files(self, *splits: str) -> list[Path]:
        """Those of `splits`, or of all, that are there but are not as `prepare` wrote them."""
        paths = [path for split in splits or self.splits for path in self.files(split)]
        known = [path for path in paths if path.name in self.checksums and path.exists()]
        return [path for path in known if file_hash(path) != self.checksums[path.name]]

    def refuse_edits(self, *splits: str) -> None:
        if edited := self.edited_files(*splits):
            raise NmtError(
                f"{edited[0]} has changed since it was prepared. `nmt prepare {self.name}` makes "
                "it again. To use text that you edited, prepare it as a corpus of another name."
            )

    def require(self, split: str) -> None:
        if split not in self.splits:
            raise NmtError(
                f"The corpus {self.name} has no {split} split, only {', '.join(self.splits)}. "
                "Prepare it with `train`, `valid` or `test` to add one."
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
        """Changes when the text of one of `splits` does."""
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

    def check(self, split: str, reporter: Reporter) -> None:
        """Before a split is used: it must be as it was prepared, and should be up to date."""
        self.refuse_edits(split)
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


class CorpusMemory:
    """What was given for a corpus earlier: its files, cleaning, subwords and preset folders."""

    def __init__(self, workspace: Workspace, name: str) -> None:
        folder = workspace.corpus_folder(name)
        self.path = folder / REMEMBERED
        self.corpus = Corpus.open(workspace, name) if is_prepared(folder) else None
        record = read_record(self.path) if self.path.exists() else None
        self.config_dirs = list(map(Path, record["config_dirs"])) if record else []
        self.settings: Flat = self.corpus.kept_settings if self.corpus else {}
        if record:
            self.settings = self.settings | record["settings"]

    def with_folders(self, given: Sequence[Path]) -> list[Path]:
        return list(dict.fromkeys([*(folder.resolve() for folder in given), *self.config_dirs]))

    def still_valid(self, given: Flat) -> Flat:
        """New training files describe the corpus afresh: an earlier test set must not linger."""
        if not names_files(given):
            return self.settings
        lasting = (
            [] if given.get("corpus.treebank") else ["corpus.source_lang", "corpus.target_lang"]
        )
        return {
            k: v for k, v in self.settings.items() if k in lasting or not k.startswith("corpus.")
        }

    def store(self, given: Flat, folders: Sequence[Path]) -> None:
        added = {key: value for key, value in given.items() if key.startswith(DATA_SECTIONS)}
        settings, config_dirs = self.still_valid(given) | added, self.with_folders(folders)
        if (settings, config_dirs) != (self.settings, self.config_dirs):
            record = {"settings": settings, "config_dirs": list(map(str, config_dirs))}
            write_record(self.path, record)


def names_files(given: Flat) -> bool:
    return any(f"corpus.{key}" in given for key in ("train", "train_source", "wsj", "fairseq"))
