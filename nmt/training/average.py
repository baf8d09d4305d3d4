"""Average the weights of a run's checkpoints, or of any model folders (section 6.1)."""

import contextlib
import dataclasses
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import torch

from nmt.config.sections.search import SearchConfig
from nmt.errors import NmtError
from nmt.finetuning.lora_merge import has_adapter, write_merged
from nmt.model.folder import WEIGHTS, ModelFolder
from nmt.model.weights import load_model, write_model
from nmt.progress import Reporter, counted
from nmt.runs.derived_models import has_notes, replaceable_files
from nmt.runs.run import Run
from nmt.storage.outputs import output_folder
from nmt.storage.tensors import open_tensors, read_tensors
from nmt.training.checkpoints import Checkpoint, best_first, list_checkpoints, scheduled_checkpoints


def average_run(run: Run, count: int, best: bool, output: Path, reporter: Reporter) -> None:
    """Average the last `count` scheduled checkpoints, or the `count` with the best scores."""
    as_of = run.weights_hash()
    read_tensors(run.last / WEIGHTS)  # This refuses damaged weights, whose hash names no step.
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
    notes = {"as_of": as_of, "averaged": [folder.name for folder in folders]}
    if output == run.average and has_notes(output, notes) and _is_whole(output):
        reporter.note(f"{output} is up to date: {', '.join(notes['averaged'])}.")
        return
    search = ModelFolder(run.last).config.search  # It has any length penalty that was picked.
    if has_adapter(folders[0]):
        with _averaging(folders, output, reporter) as staging:
            write_merged(staging, run, folders, search, notes)
    else:
        average_models(folders, output, notes, reporter, search)


def _is_whole(folder: Path) -> bool:
    try:
        _identity(ModelFolder(folder))
    except NmtError:
        return False
    return True


def _best(run: Run, count: int, reporter: Reporter) -> list[Checkpoint]:
    checkpoints, config = list_checkpoints(run), run.read_config().train
    if not (chosen := best_first(checkpoints, config)[:count]):
        raise NmtError(f"No checkpoint of {run.name} has a validation score. Use `last` instead.")
    top, kept = checkpoints[-1].progress().ranking(config)[:count], {c.step for c in chosen}
    if gone := [str(validation.step) for validation in top if validation.step not in kept]:
        reporter.warn(
            f"The run kept no checkpoint of step {', '.join(gone)}, which scored among the best "
            f"{count}. To keep them all, train with train.keep_best={count}."
        )
    return sorted(chosen, key=lambda checkpoint: checkpoint.step)


def average_models(
    folders: Sequence[Path],
    output: Path,
    origin: Mapping[str, Any],
    reporter: Reporter,
    search: SearchConfig | None = None,
) -> None:
    """Average model folders. Without `search`, the result gets the last one's search settings."""
    _check_alike(models := list(map(ModelFolder, folders)))
    with _averaging(folders, output, reporter) as staging:
        config, vocabulary = models[-1].config, models[-1].vocabulary
        config = dataclasses.replace(config, search=search or config.search)
        notes = {**origin, "averaged": [folder.name for folder in folders]}
        write_model(staging, config, vocabulary, _mean_weights(folders), notes)


@contextlib.contextmanager
def _averaging(folders: Sequence[Path], output: Path, reporter: Reporter) -> Iterator[Path]:
    refusal = f"{output} exists and is not an average. Choose another `output`."
    with output_folder(output, folders, replaceable_files(output, "averaged", refusal)) as staging:
        reporter.note(f"Averaging {counted(len(folders), 'model')}:")
        for folder in folders:
            reporter.note(f"  {folder}")
        yield staging
    reporter.note(f"Wrote {output}.")


def _mean_weights(folders: Sequence[Path]) -> dict[str, torch.Tensor]:
    """Average tensor by tensor, so that memory does not grow with the number of models."""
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
    return weights


def _identity(folder: ModelFolder) -> dict[str, object]:
    """Return what models must have in common to be averaged."""
    config = load_model(folder).config  # This maps the weights, and checks their shapes.
    vocabulary = {"vocabulary": folder.vocabulary.hash}
    return vocabulary | config.architecture.structure() | dataclasses.asdict(config.tokens)


def _check_alike(folders: Sequence[ModelFolder]) -> None:
    first = _identity(folders[0])
    for folder in folders:
        if folder.is_in_int8:
            raise NmtError(f"{folder} is stored in int8. Average the models that it was made from.")
    for folder in folders[1:]:
        for key, value in _identity(folder).items():
            if value != first.get(key):
                raise NmtError(
                    f"{folder} cannot be averaged with {folders[0]}: its {key} is {value}, not "
                    f"{first.get(key)}. Average checkpoints of one run."
                )
