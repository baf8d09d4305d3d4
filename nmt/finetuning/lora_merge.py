"""Make model folders from the checkpoints of a LoRA run, which hold only its adapters."""

import dataclasses
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from nmt.config.sections.search import SearchConfig
from nmt.model.folder import ADAPTER, ModelFolder
from nmt.model.lora import merge
from nmt.model.weights import in_float32, read_weights, write_model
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
    """Write the run's base model, with the mean of these adapters merged in, to an empty folder."""
    release_freed_memory()  # Give back the activations' memory before a second model is read.
    base = ModelFolder(run.start)
    weights = read_weights(base, in_float32)
    merge(weights, [read_tensors(checkpoint / ADAPTER) for checkpoint in checkpoints])
    config = dataclasses.replace(base.config, search=search)
    config = with_current_settings(config, run.read_config())
    write_model(folder, config, base.vocabulary, weights, origin)


def origin_of(checkpoint: Path) -> dict[str, Any]:
    """Return the notes that identify a merged model as made from this checkpoint."""
    adapter = checkpoint / ADAPTER
    return {"step": read_notes(adapter)["step"], "adapter": file_hash(adapter)}
