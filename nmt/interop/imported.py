"""A converted model, on its way into a model folder."""

from dataclasses import dataclass
from pathlib import Path

from torch import Tensor

from nmt.data.codec import Vocabulary
from nmt.errors import NmtError
from nmt.model.config import ModelConfig
from nmt.model.folder import write_model
from nmt.storage import new_folder


@dataclass(frozen=True)
class Imported:
    config: ModelConfig
    vocabulary: Vocabulary
    weights: dict[str, Tensor]

    def write(self, folder: Path, origin: str) -> None:
        with new_folder(folder) as staging:
            write_model(staging, self.config, self.vocabulary, self.weights, {"imported": origin})


def check_unused(folder: Path) -> None:
    if folder.exists() and not (folder.is_dir() and not any(folder.iterdir())):
        raise NmtError(f"{folder} exists already. Delete it, or choose another --output.")
