"""Average the weights of a run's checkpoints, or of any model folders (section 6.1)."""

import contextlib
import dataclasses
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import torch

from nmt.errors import NmtError
from nmt.model.config import WEIGHTS, read_model_config
from nmt.model.folder import load_model, read_vocabulary, write_model
from nmt.progress import Reporter, counted
from nmt.storage.files import is_unused, new_folder
from nmt.storage.tensors import open_tensors, read_notes
from nmt.training.checkpoints import Checkpoint, best_first, list_checkpoints, scheduled_checkpoints
from nmt.training.run import Run


def average_run(run: Run, count: int, best: bool, output: Path, reporter: Reporter) -> None:
    """Average the last `count` scheduled checkpoints, or the `count` with the best scores."""
    as_of = run.weights_hash()
    if not list_checkpoints(run):
        raise NmtError(f"{run.checkpoints} is empty. Name the model folders to average instead.")
    if best:
        chosen = _best(run, count, reporter)
    else:
        chosen = (scheduled_checkpoints(run) or list_checkpoints(run))[-count:]
    if len(chosen) < count:
        reporter.note(
            f"The run has only {counted(len(chosen), 'such checkpoint')}, not {count}. "
            f"See train.save_every and train.keep_{'best' if best else 'last'}."
        )
    for checkpoint in chosen:
        if problem := checkpoint.damage(resumable=False):
            raise NmtError(f"{checkpoint.folder} is damaged: {problem}. Move it away and retry.")

    folders = [checkpoint.folder for checkpoint in chosen]
    if output == run.average and (output / WEIGHTS).exists():
        notes = read_notes(output / WEIGHTS)
        if (notes.get("as_of"), notes.get("averaged")) == (as_of, [f.name for f in folders]):
            reporter.note(f"{output} is up to date: {', '.join(notes['averaged'])}.")
            return
    average_models(folders, output, {"as_of": as_of}, reporter)


def _best(run: Run, count: int, reporter: Reporter) -> list[Checkpoint]:
    checkpoints, metric = list_checkpoints(run), run.read_config().train.best_metric
    if not (chosen := best_first(checkpoints, metric)[:count]):
        raise NmtError(f"No checkpoint of {run.name} has a validation score. Use `last` instead.")
    top, kept = checkpoints[-1].progress().ranking(metric)[:count], {c.step for c in chosen}
    if gone := [str(validation.step) for validation in top if validation.step not in kept]:
        reporter.warn(
            f"The run kept no checkpoint of step {', '.join(gone)}, which scored among the best "
            f"{count}. To keep them all, train with train.keep_best={count}."
        )
    return sorted(chosen, key=lambda checkpoint: checkpoint.step)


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
            first = files[0].get_tensor(name)
            total = first.to(torch.float64, copy=True)
            for file in files[1:]:
                total += file.get_tensor(name)
            weights[name] = (total / len(files)).to(
                torch.float32 if first.is_floating_point() else first.dtype
            )
    config, vocabulary = read_model_config(folders[-1]), read_vocabulary(folders[-1])
    with new_folder(output) as staging:
        averaged = [folder.name for folder in folders]
        write_model(staging, config, vocabulary, weights, {**origin, "averaged": averaged})
    reporter.note(f"Wrote {output}.")


def _identity(folder: Path) -> dict[str, object]:
    config = load_model(folder).config  # Maps the weights, and checks their shapes.
    vocabulary = {"vocabulary": read_vocabulary(folder).hash}
    return vocabulary | config.architecture.structure() | dataclasses.asdict(config.tokens)


def _check_alike(folders: Sequence[Path]) -> None:
    first = _identity(folders[0])
    for folder in folders[1:]:
        for key, value in _identity(folder).items():
            if value != first.get(key):
                raise NmtError(
                    f"{folder} cannot be averaged with {folders[0]}: its {key} is {value}, not "
                    f"{first.get(key)}. Average checkpoints of one run."
                )


def _check_replaceable(output: Path, inputs: Sequence[Path]) -> None:
    """Only an earlier average may be replaced, since it can be made again."""
    if output.resolve() in {folder.resolve() for folder in inputs}:
        raise NmtError(f"{output} is one of the inputs. Choose another `output`.")
    if is_unused(output):
        return
    if not (output / WEIGHTS).exists() or "averaged" not in read_notes(output / WEIGHTS):
        raise NmtError(f"{output} exists and is not an average. Choose another `output`.")
