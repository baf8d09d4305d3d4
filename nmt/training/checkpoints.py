"""A run's checkpoints: sealing, finding a sound one, publishing `last` and `best`, pruning.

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

from nmt.config.settings import SearchConfig, TrainConfig
from nmt.config.validation import build
from nmt.errors import NmtError
from nmt.finetuning.lora_merge import find_merged, has_adapter, origin_of, write_merged
from nmt.model.config import CONFIG
from nmt.model.folder import own_files
from nmt.progress import Reporter
from nmt.runs.run import Run, is_meant
from nmt.storage.files import file_hash, link_file, new_folder, remove_folder
from nmt.storage.records import DamagedFileError, read_disposable, read_record, write_record

RECORD = "checkpoint.json"
TRAINER_STATE = "trainer.safetensors"
RESUMABLE = 2  # The newest, and one to fall back on. The trainer's state is twice the model's size.

# On fewer validation lines than these, chance would decide between two models' scores.
FEWEST_LINES_FOR_BLEU, FEWEST_LINES_FOR_ANY_SCORE = 200, 30
# Output in the wrong language can score this much, from names, numbers and punctuation.
NEGLIGIBLE_SCORE = 3.0


@dataclass(frozen=True)
class Validation:
    step: int
    # Both are means over the validation sets.
    loss: float  # Nats a token, without label smoothing.
    score: float  # BLEU, or a parser's F1.
    # Each set, such as en-de or news/en-de, has its loss, score and chrf here.
    sets: dict[str, dict[str, float]]
    signatures: dict[str, dict[str, str]] = field(default_factory=dict)  # By set, and by metric.
    lines: dict[str, int] = field(default_factory=dict)  # By set, if they were counted.
    is_candidate: bool = True  # For `best`. A start that lacks one of the run's directions is not.

    def mean(self, figure: str, chosen: str | None = None) -> float | None:
        """Over all sets, or those that `chosen` names. None if it was not measured then."""
        sets = [own for name, own in self.sets.items() if is_meant(name, chosen)]
        values = [own[figure] for own in sets if figure in own]
        return statistics.fmean(values) if values else None


@dataclass
class Progress:
    """How far a run has come.

    The step alone locates the data and seeds dropout, so no random state is stored.
    """

    step: int = 0
    target_tokens: int = 0
    flops: float = 0.0
    seconds: float = 0.0  # Of updates alone.
    wall_seconds: float = 0.0  # With validation and saving.
    validations: list[Validation] = field(default_factory=list)
    lenpen: float | None = None  # The length penalty that the run picked at its end.

    def search(self, configured: SearchConfig) -> SearchConfig:
        """The defaults that the run's models get."""
        if self.lenpen is None:
            return configured
        return dataclasses.replace(configured, lenpen=self.lenpen)

    @property
    def candidates(self) -> list[Validation]:
        return [validation for validation in self.validations if validation.is_candidate]

    def deciding_metric(self, config: TrainConfig) -> str:
        """The one that the user named, or else the score, unless it cannot tell models apart."""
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
        """Best first. Loss breaks ties in the score, and the earlier step those in both."""
        metric = self.deciding_metric(config)
        figure = "score" if metric == "bleu" else metric

        def rank(validation: Validation) -> tuple[float, float]:
            score, loss = (validation.mean(name, config.best_set) for name in (figure, "loss"))
            if score is None or loss is None:
                return math.inf, validation.loss
            return 0 if figure == "loss" else -score, loss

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
        """False if it exists only for an interruption or a good score. Averages skip those."""
        try:
            return read_record(self.folder / RECORD)["scheduled"]
        except (FileNotFoundError, DamagedFileError):
            return True  # It is pruned in its turn. Whoever uses it reports the damage.

    def model_files(self) -> list[Path]:
        names = read_record(self.folder / RECORD)["checksums"]
        return [self.folder / name for name in names if name != TRAINER_STATE]

    def holds_other_files(self) -> bool:
        """Whether a user has put something into it, such as an export."""
        record = read_disposable(self.folder / RECORD)
        names = {path.name for path in self.folder.iterdir()}
        return bool(record and names - {RECORD, *record["checksums"]})

    def damage(self, resumable: bool) -> str | None:
        """What is wrong with its model, and with its trainer state if it should be `resumable`."""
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
    """Oldest first."""
    folders = (p for p in run.checkpoints.glob("step-*") if re.fullmatch(r"step-\d+", p.name))
    return sorted(map(Checkpoint, folders), key=lambda checkpoint: checkpoint.step)


def scheduled_checkpoints(run: Run) -> list[Checkpoint]:
    return [checkpoint for checkpoint in list_checkpoints(run) if checkpoint.is_scheduled()]


def best_first(checkpoints: list[Checkpoint], config: TrainConfig) -> list[Checkpoint]:
    """Those that were validated, by the scores that the newest of `checkpoints` records."""
    by_step = {checkpoint.step: checkpoint for checkpoint in checkpoints}
    ranking = checkpoints[-1].progress().ranking(config)
    return [by_step[validation.step] for validation in ranking if validation.step in by_step]


@contextlib.contextmanager
def new_checkpoint(run: Run, progress: Progress, scheduled: bool) -> Iterator[Path]:
    """Fill the folder that this yields. It is then sealed, and gets its real name."""
    with new_folder(run.checkpoints / f"step-{progress.step:07d}") as folder:
        yield folder
        checksums = {path.name: file_hash(path) for path in sorted(folder.iterdir())}
        record = {"scheduled": scheduled, "progress": dataclasses.asdict(progress)}
        write_record(folder / RECORD, record | {"checksums": checksums})


def newest_sound_checkpoint(run: Run, reporter: Reporter) -> Checkpoint:
    """The checkpoint to continue from. Damaged ones after it are set aside, not deleted."""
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
    staging = run.checkpoints / "merged"
    if staging.exists():  # A kill left it.
        remove_folder(staging)
    if not (merged := find_merged(checkpoint.folder, [folder, run.best, run.last])):
        with new_folder(merged := staging) as empty:
            search = checkpoint.progress().search(run.read_config().search)
            write_merged(empty, run, [checkpoint.folder], search, origin_of(checkpoint.folder))
    if merged != folder:
        _mirror([merged / name for name in sorted(own_files(merged))], folder)
    if merged == staging:
        remove_folder(staging)


def _mirror(files: list[Path], folder: Path) -> None:
    # Real files and not a symbolic link, so that `cp -r runs/x/best` copies a model. Only the
    # weights and the picked length penalty differ between steps, so an existing folder is a whole
    # model after each rename.
    with contextlib.nullcontext(folder) if folder.exists() else new_folder(folder) as target:
        for path in files:
            link_file(path, target / path.name)


def prune(run: Run, config: TrainConfig) -> None:
    checkpoints = list_checkpoints(run)
    resumable = checkpoints[-RESUMABLE:]
    keep = {checkpoint.step for checkpoint in resumable}
    keep |= {checkpoint.step for checkpoint in scheduled_checkpoints(run)[-config.keep_last :]}
    # Also what was best as of the fallback, since a run that falls back needs its `best`.
    ranked = [checkpoint.step for checkpoint in best_first(checkpoints, config)]
    for checkpoint in resumable:
        keep.update([step for step in ranked if step <= checkpoint.step][: config.keep_best])
    for checkpoint in checkpoints[:-RESUMABLE]:
        (checkpoint.folder / TRAINER_STATE).unlink(missing_ok=True)
        if checkpoint.step not in keep and not checkpoint.holds_other_files():
            remove_folder(checkpoint.folder)
