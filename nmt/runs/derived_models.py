"""Recognise a model that nmt has made from others, such as an average, by its weights' notes."""

from collections.abc import Mapping
from pathlib import Path

from nmt.errors import NmtError
from nmt.model.folder import WEIGHTS, ModelFolder
from nmt.storage.outputs import is_unused
from nmt.storage.tensors import read_notes


def has_notes(folder: Path, notes: Mapping[str, object]) -> bool:
    """Tell whether the folder holds a model with these notes, which need not be made again."""
    try:
        return notes.items() <= read_notes(folder / WEIGHTS).items()
    except (NmtError, OSError):  # The model is missing or damaged.
        return False


def replaceable_files(folder: Path, note: str, refusal: str) -> set[str]:
    """List the files of an earlier model that has `note`. Refuse a folder with anything else."""
    if is_unused(folder):
        return set()
    if not (folder / WEIGHTS).exists() or note not in read_notes(folder / WEIGHTS):
        raise NmtError(refusal)
    return ModelFolder(folder).own_files()
