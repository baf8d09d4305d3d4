"""Create, rank, verify and prune a run's checkpoints, and publish its `last` and `best` models.

A checkpoint is a model folder with two more files: the trainer's tensors, and a record of the
run's progress and of every file's checksum. With LoRA, the adapters take the model's place.
"""

import contextlib
import dataclasses
import itertools
import math
import re
import statistics
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path

from nmt.config.sections.search import SearchConfig
from nmt.config.sections.train import TrainConfig
from nmt.config.validation import build
from nmt.errors import NmtError
from nmt.finetuning.lora_merge import has_adapter, origin_of, write_merged
from nmt.model.folder import CONFIG, ModelFolder
from nmt.progress import Reporter
from nmt.runs.derived_models import has_notes
from nmt.runs.run import Run, is_meant
from nmt.storage.files import file_hash, link_file, new_folder, remove_folder
from nmt.storage.records import DamagedFileError, read_disposable, read_record, write_record

RECORD = "checkpoint.json"
TRAINER_STATE = "trainer.safetensors"
# Only the newest checkpoint and a fallback keep the trainer's state, which is twice a model's size.
RESUMABLE = 2

# On fewer validation lines than these, chance would decide between two models' scores.
FEWEST_LINES_FOR_BLEU, FEWEST_LINES_FOR_ANY_SCORE = 200, 30
# Output in the wrong language can score this much, from names, numbers and punctuation.
NEGLIGIBLE_SCORE = 3.0


@dataclass(frozen=True)
class Validation:
    step: int
    # The next two are means over the validation sets.
    loss: float  # This is in nats per token, without label smoothing.
    score: float  # This is BLEU, or a parser's F1.
    # Each set, such as en-de or news/en-de, has its loss, score and chrf here.
    sets: dict[str, dict[str, float]]
    signatures: dict[str, dict[str, str]] = field(default_factory=dict)  # Each set has its own.
    lines: dict[str, int] = field(default_factory=dict)  # Each set maps to its size, if counted.
    is_candidate: bool = True  # A pretrained model that lacks a direction cannot be `best`.
    lower_is_better: list[str] = field(default_factory=list)  # These metrics count errors.

    def mean(self, figure: str, chosen: str | None = None) -> float | None:
        """Average a figure over the `chosen` sets, or over all. Return None if none has it."""
        sets = [own for name, own in self.sets.items() if is_meant(name, chosen)]
        values = [own[figure] for own in sets if figure in own]
        return statistics.fmean(values) if values else None


@dataclass
class Progress:
    """The progress says how far a run has come.

    The step alone locates the data and seeds dropout, so no random state is stored.
    """

    step: int = 0
    target_tokens: int = 0
    flops: float = 0.0
    seconds: float = 0.0  # This counts only the time of the updates.
    wall_seconds: float = 0.0  # This includes validation and saving.
    validations: list[Validation] = field(default_factory=list)
    lenpen: float | None = None  # The run picked this length penalty at its end.

    def search(self, configured: SearchConfig) -> SearchConfig:
        """Return the default search settings that the run's models get."""
        if self.lenpen is None:
            return configured
        return dataclasses.replace(configured, lenpen=self.lenpen)

    @property
    def candidates(self) -> list[Validation]:
        return [validation for validation in self.validations if validation.is_candidate]

    def deciding_metric(self, config: TrainConfig) -> str:
        """Return the user's metric, or else the score, unless that cannot tell models apart."""
        # A run that did not count its lines keeps the best model that its score chose.
        if config.best_metric != "score" or not self.validations or not self.validations[-1].lines:
            return config.best_metric
        newest, chosen = self.validations[-1], config.best_set
        lines = sum(count for name, count in newest.lines.items() if is_meant(name, chosen))
        top = max((each.mean("score", chosen) or 0 for each in self.candidates), default=0)
        if top < NEGLIGIBLE_SCORE or lines < FEWEST_LINES_FOR_ANY_SCORE:
            return "loss"
        has_chrf = newest.mean("chrf") is not None  # A parser has none.
        return "chrf" if lines < FEWEST_LINES_FOR_BLEU and has_chrf else "score"

    def ranking(self, config: TrainConfig) -> list[Validation]:
        """Sort the candidates, best first. The loss breaks ties, and then the earlier step does."""
        metric = self.deciding_metric(config)
        figure = "score" if metric in ("bleu", "brackets") else metric

        def rank(validation: Validation) -> tuple[float, float]:
            score, loss = (validation.mean(name, config.best_set) for name in (figure, "loss"))
            if score is None or loss is None:
                return math.inf, validation.loss
            return score if figure in ("loss", *validation.lower_is_better) else -score, loss

        return sorted(self.candidates, key=rank)

    def validations_since_best(self, config: TrainConfig) -> int:
        ranking = self.ranking(config)
        return sum(validation.step > ranking[0].step for validation in ranking)


@dataclass(frozen=True)
class Checkpoint:
    folder: Path

    @property
    def step(self) -> int:
        return int(self.folder.name.removeprefix("step-"))

    def progress(self) -> Progress:
        return build(Progress, read_record(self.folder / RECORD)["progress"])

    def is_scheduled(self) -> bool:
        """Return False if it was saved only for a stop or a good score. Averages skip those."""
        try:
            return read_record(self.folder / RECORD)["scheduled"]
        except (FileNotFoundError, DamagedFileError):
            return True  # It is pruned in its turn. Whoever uses it reports the damage.

    def model_files(self) -> list[Path]:
        names = read_record(self.folder / RECORD)["checksums"]
        return [self.folder / name for name in names if name != TRAINER_STATE]

    def holds_other_files(self) -> bool:
        """Tell whether a user has put something into the checkpoint, such as an export."""
        record = read_disposable(self.folder / RECORD)
        names = {path.name for path in self.folder.iterdir()}
        return bool(record and names - {RECORD, *record["checksums"]})

    def damage(self, resumable: bool) -> str | None:
        """Describe any damage to the model, and with `resumable` also to the trainer's state."""
        try:
            checksums = read_record(self.folder / RECORD)["checksums"]
            for name, checksum in checksums.items():
                needed = resumable or name != TRAINER_STATE
                if needed and file_hash(self.folder / name) != checksum:
                    return f"{name} does not match its checksum"
        except FileNotFoundError as error:
            return f"{Path(error.filename).name} is missing"
        except DamagedFileError:
            return f"{RECORD} is unreadable"
        return None


def list_checkpoints(run: Run) -> list[Checkpoint]:
    """List the run's checkpoints, oldest first."""
    folders = (p for p in run.checkpoints.glob("step-*") if re.fullmatch(r"step-\d+", p.name))
    return sorted(map(Checkpoint, folders), key=lambda checkpoint: checkpoint.step)


def scheduled_checkpoints(run: Run) -> list[Checkpoint]:
    return [checkpoint for checkpoint in list_checkpoints(run) if checkpoint.is_scheduled()]


def best_first(checkpoints: list[Checkpoint], config: TrainConfig) -> list[Checkpoint]:
    """Rank the validated checkpoints by the scores that the newest of `checkpoints` records."""
    by_step = {checkpoint.step: checkpoint for checkpoint in checkpoints}
    ranking = checkpoints[-1].progress().ranking(config)
    return [by_step[validation.step] for validation in ranking if validation.step in by_step]


@contextlib.contextmanager
def new_checkpoint(run: Run, progress: Progress, scheduled: bool) -> Iterator[Path]:
    """Yield a folder to fill. It then gets a record with checksums, and its final name."""
    with new_folder(run.checkpoints / f"step-{progress.step:07d}") as folder:
        yield folder
        checksums = {path.name: file_hash(path) for path in sorted(folder.iterdir())}
        record = {"scheduled": scheduled, "progress": dataclasses.asdict(progress)}
        write_record(folder / RECORD, record | {"checksums": checksums})


def newest_sound_checkpoint(run: Run, reporter: Reporter) -> Checkpoint:
    """Return the checkpoint to continue from. Damaged ones after it are renamed, not deleted."""
    damaged: list[tuple[Path, str]] = []
    for checkpoint in reversed(list_checkpoints(run)):
        if problem := checkpoint.damage(resumable=True):
            damaged.append((checkpoint.folder, problem))
            continue
        for folder, problem in damaged:
            names = (folder.with_name(f"damaged-{folder.name}-{n}") for n in itertools.count(1))
            aside = folder.rename(next(name for name in names if not name.exists()))
            reporter.warn(
                f"{folder} is damaged: {problem}. It is now {aside.name}, and the run "
                f"continues from {checkpoint.folder.name}."
            )
        return checkpoint
    found = "".join(f" {folder.name}: {problem}." for folder, problem in damaged[:RESUMABLE])
    raise NmtError(
        f"{run.checkpoints} has no checkpoint to continue from.{found} Restore one from a copy, "
        "or start another `run` with weights that are left, as in `train.init_from=FOLDER`."
    )


def publish(run: Run, config: TrainConfig) -> None:
    """Make `last` and `best` agree with the checkpoints. It is safe to repeat."""
    checkpoints = list_checkpoints(run)
    ranked = best_first(checkpoints, config)
    if best := next((c for c in ranked if not c.damage(resumable=False)), None):
        _publish_as(run.best, best, run)
    _publish_as(run.last, checkpoints[-1], run)
    if best and checkpoints[-1].progress().lenpen is not None:
        link_file(run.last / CONFIG, run.best / CONFIG)


def _publish_as(folder: Path, checkpoint: Checkpoint, run: Run) -> None:
    if not has_adapter(checkpoint.folder):
        _mirror(checkpoint.model_files(), folder)
        return
    staging, origin = run.checkpoints / "merged", origin_of(checkpoint.folder)
    if staging.exists():  # A killed process left it behind.
        remove_folder(staging)
    merged = next((m for m in (folder, run.best, run.last) if has_notes(m, origin)), staging)
    if merged == staging:
        with new_folder(staging) as empty:
            search = checkpoint.progress().search(run.read_config().search)
            write_merged(empty, run, [checkpoint.folder], search, origin)
    if merged != folder:
        _mirror([merged / name for name in sorted(ModelFolder(merged).own_files())], folder)
    if merged == staging:
        remove_folder(staging)


def _mirror(files: list[Path], folder: Path) -> None:
    # A symbolic link is avoided, so that `cp -r runs/x/best` copies a model. Only the weights and
    # the picked length penalty differ between steps, so an existing folder is a whole model after
    # each rename.
    with contextlib.nullcontext(folder) if folder.exists() else new_folder(folder) as target:
        for path in files:
            link_file(path, target / path.name)


def prune(run: Run, config: TrainConfig) -> None:
    checkpoints = list_checkpoints(run)
    resumable = checkpoints[-RESUMABLE:]
    keep = {checkpoint.step for checkpoint in resumable}
    keep |= {checkpoint.step for checkpoint in scheduled_checkpoints(run)[-config.keep_last :]}
    # Keep what was best at the fallback's step too, since a run that falls back needs its `best`.
    ranked = [checkpoint.step for checkpoint in best_first(checkpoints, config)]
    for checkpoint in resumable:
        keep.update([step for step in ranked if step <= checkpoint.step][: config.keep_best])
    for checkpoint in checkpoints[:-RESUMABLE]:
        (checkpoint.folder / TRAINER_STATE).unlink(missing_ok=True)
        if checkpoint.step not in keep and not checkpoint.holds_other_files():
            remove_folder(checkpoint.folder)
