"""Load one model, or an ensemble, ready for search."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import torch

from nmt.decoding.combinations import changed_search
from nmt.decoding.lines import LineTranslator
from nmt.decoding.tuning import tune_for_search
from nmt.devices import pick_device
from nmt.errors import NmtError
from nmt.model.folder import load_model, read_vocabulary
from nmt.progress import Reporter


def load_line_translator(
    folders: Sequence[Path],
    device: str | torch.device | None,
    search: Mapping[str, Any],
    reporter: Reporter,
    precision: str = "float32",
) -> LineTranslator:
    """`search` holds the settings that should differ from the first model's own defaults."""
    models = [load_model(folder) for folder in folders]
    vocabulary, *others = map(read_vocabulary, folders)
    for folder, other in zip(folders[1:], others, strict=True):
        if other.hash != vocabulary.hash:
            raise NmtError(
                f"{folder} has another vocabulary than {folders[0]}, so they cannot be an "
                "ensemble. Train its members on one prepared corpus, with different seeds."
            )
    settings = changed_search(models[0].config.search, search, "search.")
    tuned = [tune_for_search(model, pick_device(device), precision, reporter) for model in models]
    return LineTranslator(tuned, vocabulary, settings, reporter, tuned[0].device.type == "cpu")
