"""A workspace is the folder of a user's corpora and runs. It remembers which were used last."""

import contextlib
from pathlib import Path
from typing import Literal

from nmt.errors import NmtError
from nmt.storage.records import read_disposable, write_record

Kind = Literal["corpus", "run"]


class Workspace:
    def __init__(self, root: Path) -> None:
        self.root, self.data, self.runs = root, root / "data", root / "runs"
        self.models = root / "models"  # `train` keeps the models that it imports here.
        self.translations = root / ".nmt" / "translations"  # These translations belong to no run.

    def corpus_folder(self, name: str) -> Path:
        return self.data / _checked(name, "corpus")

    def run_folder(self, name: str) -> Path:
        return self.runs / _checked(name, "run")

    def last_used(self, kind: Kind) -> str | None:
        """Name the corpus or run used last. If the note is damaged, name the one written last."""
        if note := read_disposable(self._memory(kind)):
            return note.get("name")
        if not self._memory(kind).exists():
            return None
        records = self.runs.glob("*/run.json") if kind == "run" else self.data.glob("*/*.json")
        newest = max(records, key=lambda path: path.stat().st_mtime, default=None)
        return newest.parent.name if newest else None

    def mark_used(self, kind: Kind, name: str) -> None:
        if read_disposable(self._memory(kind)) != {"name": name}:
            with contextlib.suppress(OSError):  # The workspace may be read-only.
                write_record(self._memory(kind), {"name": name})

    def _memory(self, kind: Kind) -> Path:
        return self.root / ".nmt" / f"last-{kind}.json"


def _checked(name: str, kind: Kind) -> str:
    if not name or name.startswith(".") or "/" in name or "\\" in name:
        raise NmtError(
            f"{name!r} cannot name a {kind}. Give a name, not a path: no slash, no leading dot."
        )
    return name
