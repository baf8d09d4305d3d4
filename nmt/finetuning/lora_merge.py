"""Model folders from the checkpoints of a LoRA run, which hold only its adapters."""

import dataclasses
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

from nmt.config.settings import SearchConfig
from nmt.errors import NmtError
from nmt.model.config import ADAPTER, WEIGHTS, read_model_config
from nmt.model.folder import in_float32, read_vocabulary, read_weights, write_model
from nmt.model.lora import merge
from nmt.runs.provenance import with_current_settings
from nmt.runs.run import Run
from nmt.runtime.allocator import release_freed_memory
from nmt.storage.files import file_hash
from nmt.storage.tensors import read_notes, read_tensors


def has_adapter(checkpoint: Path) -> bool:
    return (checkpoint / ADAPTER).exists()


def write_merged(
    folder: Path,
    run: Run,
    checkpoints: Sequence[Path],
    search: SearchConfig,
    origin: Mapping[str, Any],
) -> None:
    """Fill an empty folder with the run's start, changed by the mean of these adapters."""
    release_freed_memory()  # What training's activations took, before a second model is read.
    weights = read_weights(run.start, in_float32)
    merge(weights, [read_tensors(checkpoint / ADAPTER) for checkpoint in checkpoints])
    config = dataclasses.replace(read_model_config(run.start), search=search)
    config = with_current_settings(config, run.read_config())
    write_model(folder, config, read_vocabulary(run.start), weights, origin)


def origin_of(checkpoint: Path) -> dict[str, Any]:
    """The notes by which a merged model shows that it is this checkpoint's."""
    adapter = checkpoint / ADAPTER
    return {"step": read_notes(adapter)["step"], "adapter": file_hash(adapter)}


def find_merged(checkpoint: Path, folders: Iterable[Path]) -> Path | None:
    wanted = origin_of(checkpoint).items()
    for folder in folders:
        try:
            if wanted <= read_notes(folder / WEIGHTS).items():
                return folder
        except (NmtError, OSError):  # It is missing or damaged, and will be written anew.
            continue
    return None
