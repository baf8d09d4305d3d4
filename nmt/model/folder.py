"""Open a model folder, which holds all that translation needs. Nothing here imports torch."""

import functools
import re
from pathlib import Path
from typing import Any

from nmt.config.validation import build
from nmt.errors import NmtError
from nmt.model.config import ModelConfig
from nmt.model.languages import ModelLanguages
from nmt.storage.files import cache_folder, content_hash
from nmt.storage.records import DamagedFileError, read_disposable, read_record
from nmt.storage.tensors import read_notes
from nmt.tokenizers.base import Vocabulary
from nmt.tokenizers.vocabulary import load_vocabulary

CONFIG = "config.json"
WEIGHTS = "model.safetensors"
SHORTLIST = "shortlist.safetensors"
ADAPTER = "adapter.safetensors"  # A LoRA checkpoint has this file in place of the weights.


class ModelFolder:
    """An opened folder reads each of its parts once, when that part is first needed."""

    def __init__(self, path: Path) -> None:
        _check_is_model_folder(path)
        self.path, self._description = path, read_record(path / CONFIG)

    def __str__(self) -> str:
        return str(self.path)

    def __reduce__(self) -> tuple[type, tuple[Path]]:
        return ModelFolder, (self.path,)  # Another process opens the folder for itself.

    @functools.cached_property
    def config(self) -> ModelConfig:
        try:
            return build(ModelConfig, self._description["model"])
        except NmtError as error:
            remedy = "Restore it, or upgrade nmt if a newer release wrote it."
            raise DamagedFileError(self.path / CONFIG, str(error).rstrip("."), remedy) from None

    @functools.cached_property
    def notes(self) -> dict[str, Any]:
        """Return what is stored with the weights, such as their step."""
        return read_notes(self.path / WEIGHTS)

    @functools.cached_property
    def vocabulary(self) -> Vocabulary:
        vocabulary = load_vocabulary(self._description["vocabulary"], self.path / CONFIG)
        if (trained_with := self.notes.get("vocabulary", vocabulary.hash)) != vocabulary.hash:
            raise NmtError(
                f"{self.path / WEIGHTS} was trained with the vocabulary {trained_with}, but the "
                f"folder holds {vocabulary.hash}. Copy all files of a model folder together."
            )
        return vocabulary

    @functools.cached_property
    def languages(self) -> ModelLanguages:
        return ModelLanguages(self.config, self.vocabulary)

    @property
    def is_in_int8(self) -> bool:
        return bool(self.notes.get("int8"))

    @property
    def cached_shortlist(self) -> Path:
        """Return where a learned shortlist is cached, since the folder itself must not change."""
        return cache_folder() / "shortlists" / f"{content_hash(self.notes)}.safetensors"

    @property
    def shortlist(self) -> Path | None:
        """Find the model's own shortlist, or else the one that was last learned for it."""
        return next(filter(Path.exists, [self.path / SHORTLIST, self.cached_shortlist]), None)

    def own_files(self) -> set[str]:
        """Return the names of the files that make up the model, without any that a user added."""
        vocabulary = self._description["vocabulary"]
        subwords = [name for side in ("source", "target") for name in vocabulary[side]["files"]]
        learned = [SHORTLIST] if (self.path / SHORTLIST).exists() else []
        return {CONFIG, WEIGHTS, *(Path(name).name for name in subwords), *learned}


def looks_like_hub_name(text: str) -> bool:
    is_checkpoint = text.endswith((".pt", ".pth", ".ckpt", ".bin"))
    return bool(re.fullmatch(r"\w[\w.-]*/[\w.-]+", text)) and not is_checkpoint


def is_of_transformers(folder: Path) -> bool:
    config = folder / CONFIG
    return (
        config.is_file() and b'"model_type"' in config.read_bytes() and not read_disposable(config)
    )


def _check_is_model_folder(folder: Path) -> None:
    if folder.is_file() and folder.with_name(WEIGHTS).exists():
        raise NmtError(f"{folder} is a file. Name its folder, {folder.parent}.")
    if folder.is_file() or is_of_transformers(folder):
        raise NmtError(
            f"{folder} is not one of nmt's model folders. If it is a fairseq checkpoint or a "
            f"transformers model, convert it first: run `nmt import {folder}` with an `output`."
        )
    if not folder.is_dir():
        raise NmtError(f"There is no model folder {folder}. Name one like runs/NAME/best.")
    if (folder / ADAPTER).exists():
        raise NmtError(f"{folder} holds only LoRA adapters. Name its run's best or last model.")
    for name in (CONFIG, WEIGHTS):
        if not (folder / name).exists():
            inner = [path.parent for path in sorted(folder.glob(f"*/{WEIGHTS}"))]
            remedy = f"Did you mean {inner[0]}?" if inner else "Name one like runs/NAME/best."
            raise NmtError(f"{folder} is not a model folder: it has no {name}. {remedy}")
