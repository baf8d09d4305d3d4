"""Average the weights of several model folders (section 6.1 of the paper)."""

import contextlib
import dataclasses
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import torch

from nmt.errors import NmtError
from nmt.model.config import WEIGHTS, read_model_config
from nmt.model.folder import load_model, read_vocabulary, write_model
from nmt.model.tensors import open_tensors, read_notes
from nmt.progress import Reporter, counted
from nmt.storage import new_folder


def average_models(
    folders: Sequence[Path], output: Path, origin: Mapping[str, Any], reporter: Reporter
) -> None:
    """Memory holds the result and one tensor more, however many models there are."""
    _check_alike(folders)
    _check_replaceable(output, folders)
    reporter.note(f"Averaging {counted(len(folders), 'model')}:")
    for folder in folders:
        reporter.note(f"  {folder}")
    with contextlib.ExitStack() as stack:
        files = [stack.enter_context(open_tensors(folder / WEIGHTS)) for folder in folders]
        weights = {}
        for name in files[0].keys():  # noqa: SIM118
            total = files[0].get_tensor(name).to(torch.float64, copy=True)
            for file in files[1:]:
                total += file.get_tensor(name)
            weights[name] = (total / len(files)).float()
    config, vocabulary = read_model_config(folders[-1]), read_vocabulary(folders[-1])
    with new_folder(output) as staging:
        averaged = [folder.name for folder in folders]
        write_model(staging, config, vocabulary, weights, {**origin, "averaged": averaged})
    reporter.note(f"Wrote {output}.")


def _identity(folder: Path) -> dict[str, object]:
    config = load_model(folder).config  # Maps the weights, and checks their shapes.
    structure = {f"model.{key}": value for key, value in config.architecture.structure().items()}
    vocabulary = {"vocabulary": read_vocabulary(folder).hash}
    return vocabulary | structure | dataclasses.asdict(config.tokens)


def _check_alike(folders: Sequence[Path]) -> None:
    first = _identity(folders[0])
    for folder in folders[1:]:
        for key, value in _identity(folder).items():
            if value != first[key]:
                raise NmtError(
                    f"{folder} cannot be averaged with {folders[0]}: its {key} is {value}, not "
                    f"{first[key]}. Average checkpoints of one run."
                )


def _check_replaceable(output: Path, inputs: Sequence[Path]) -> None:
    """Only an earlier average may be replaced, since it can be made again."""
    if output.resolve() in {folder.resolve() for folder in inputs}:
        raise NmtError(f"{output} is one of the inputs. Choose another --output.")
    if not output.exists() or (output.is_dir() and not any(output.iterdir())):
        return
    if not (output / WEIGHTS).exists() or "averaged" not in read_notes(output / WEIGHTS):
        raise NmtError(f"{output} exists and is not an average. Choose another --output.")
