"""The folder that holds a user's corpora and runs, and its memory of what was used last."""

from pathlib import Path
from typing import Literal

from nmt.errors import NmtError
from nmt.storage.records import read_record, write_record

Kind = Literal["corpus", "run"]


class Workspace:
    def __init__(self, root: Path) -> None:
        self.root, self.data, self.runs = root, root / "data", root / "runs"

    def corpus_folder(self, name: str) -> Path:
        return self.data / _checked(name, "corpus")

    def run_folder(self, name: str) -> Path:
        return self.runs / _checked(name, "run")

    def last_used(self, kind: Kind) -> str | None:
        path = self._memory(kind)
        return read_record(path)["name"] if path.exists() else None

    def mark_used(self, kind: Kind, name: str) -> None:
        if self.last_used(kind) != name:
            write_record(self._memory(kind), {"name": name})

    def _memory(self, kind: Kind) -> Path:
        return self.root / ".nmt" / f"last-{kind}.json"


def _checked(name: str, kind: Kind) -> str:
    if not name or name.startswith(".") or "/" in name or "\\" in name:
        raise NmtError(
            f"{name!r} cannot name a {kind}. Give a name, not a path: no slash, no leading dot."
        )
    return name
