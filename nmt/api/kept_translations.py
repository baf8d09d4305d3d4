"""A run's translations of its corpus's splits, kept so that `score` can find them."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

from nmt.corpus.prepared import Corpus
from nmt.model.config import WEIGHTS
from nmt.storage.files import file_hash, write_file
from nmt.storage.records import read_record, write_record
from nmt.text.lines import encode_lines
from nmt.training.run import Run


def read_index(run: Run) -> dict[str, Any]:
    """By split, how its translation was made. The newest comes last."""
    path = run.folder / "translations" / "index.json"
    return read_record(path)["splits"] if path.exists() else {}


@dataclass(frozen=True)
class KeptTranslations:
    run: Run
    corpus: Corpus
    split: str

    @property
    def path(self) -> Path:
        return self.run.folder / "translations" / f"{self.split}.{self.corpus.target_lang}"

    def made_from(self, model: Path) -> dict[str, str]:
        source = self.corpus.files(self.split)[0]
        return {"weights": file_hash(model / WEIGHTS), "text": file_hash(source)}

    def store(self, translations: list[str], entry: dict[str, Any]) -> None:
        write_file(self.path, encode_lines(translations))
        others = {name: own for name, own in read_index(self.run).items() if name != self.split}
        write_record(self.path.with_name("index.json"), {"splits": others | {self.split: entry}})
