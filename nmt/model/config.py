"""All that defines a model besides its weights: `config.json` in a model folder."""

from dataclasses import dataclass
from pathlib import Path
from typing import Self

from nmt.config import Architecture, SearchConfig
from nmt.data.codec import Vocabulary
from nmt.errors import NmtError
from nmt.schema import build
from nmt.storage import DamagedFileError, Record, read_record

CONFIG = "config.json"
WEIGHTS = "model.safetensors"


@dataclass(frozen=True)
class TokenConfig:
    source_vocab_size: int
    target_vocab_size: int
    pad_id: int
    unk_id: int
    eos_id: int
    start_id: int | None  # The decoder's first input. None is a vector of zeros.

    @classmethod
    def of(cls, vocabulary: Vocabulary) -> Self:
        source, target = vocabulary
        return cls(
            source.size, target.size, target.pad_id, target.unk_id, target.eos_id, target.start_id
        )


@dataclass(frozen=True)
class ModelConfig:
    architecture: Architecture
    tokens: TokenConfig
    search: SearchConfig  # The defaults for translating with this model.
    source_lang: str | None = None
    target_lang: str | None = None

    def __post_init__(self) -> None:
        tied = self.architecture.tie_embeddings == "all"
        if tied and self.tokens.source_vocab_size != self.tokens.target_vocab_size:
            raise NmtError("model.tie_embeddings=all needs a joint vocabulary. Use target or none.")


def read_description(folder: Path) -> Record:
    if not folder.is_dir():
        raise NmtError(f"There is no model folder {folder}. Name one like runs/NAME/best.")
    for name in (CONFIG, WEIGHTS):
        if not (folder / name).exists():
            inner = [path.parent for path in sorted(folder.glob(f"*/{WEIGHTS}"))]
            remedy = f"Did you mean {inner[0]}?" if inner else "Name one like runs/NAME/best."
            raise NmtError(f"{folder} is not a model folder: it has no {name}. {remedy}")
    return read_record(folder / CONFIG)


def read_model_config(folder: Path) -> ModelConfig:
    values = read_description(folder)["model"]
    try:
        return build(ModelConfig, values)
    except NmtError as error:
        remedy = "Restore it, or upgrade nmt if a newer release wrote it."
        raise DamagedFileError(folder / CONFIG, str(error).rstrip("."), remedy) from None
