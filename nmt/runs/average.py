"""Choose which of a run's checkpoints to average."""

from pathlib import Path

from nmt.errors import NmtError
from nmt.model.average import average_models
from nmt.model.config import WEIGHTS
from nmt.model.tensors import read_notes
from nmt.progress import Reporter, counted
from nmt.runs.checkpoints import Checkpoint, best_first, list_checkpoints, scheduled_checkpoints
from nmt.runs.run import Run


def average_run(run: Run, count: int, best: bool, output: Path | None, reporter: Reporter) -> None:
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

    output = output or run.average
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
        raise NmtError(f"No checkpoint of {run.name} has a validation score. Use --last instead.")
    top, kept = checkpoints[-1].progress().ranking(metric)[:count], {c.step for c in chosen}
    if gone := [str(validation.step) for validation in top if validation.step not in kept]:
        reporter.warn(
            f"The run kept no checkpoint of step {', '.join(gone)}, which scored among the best "
            f"{count}. To keep them all, train with train.keep_best={count}."
        )
    return sorted(chosen, key=lambda checkpoint: checkpoint.step)
