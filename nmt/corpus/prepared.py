"""A prepared corpus: `data/<name>/`, with its splits as plain text and a manifest."""

from dataclasses import dataclass
from pathlib import Path

from nmt.errors import NmtError, suggest
from nmt.storage import content_hash, file_hash, read_record
from nmt.workspace import Workspace

MANIFEST = "corpus.json"
REPORT = "report.json"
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
        return cls(folder, manifest["source_lang"], manifest["target_lang"], manifest["splits"])

    @property
    def name(self) -> str:
        return self.folder.name

    def files(self, split: str) -> tuple[Path, Path]:
        """The source and target files of a split."""
        if split not in self.splits:
            raise NmtError(
                f"The corpus {self.name} has no {split} split, only {', '.join(self.splits)}. "
                "`nmt prepare` adds splits with --valid and --test."
            )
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
