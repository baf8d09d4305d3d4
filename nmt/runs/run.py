"""A run is the folder `runs/<name>/`, with its settings, its log and its models."""

import contextlib
import dataclasses
import json
import re
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal, NamedTuple, Self

import yaml

from nmt.config.resolve import as_yaml
from nmt.config.sections.corpus import VALID_PREFIX
from nmt.config.settings import Config
from nmt.config.validation import build
from nmt.errors import NmtError, suggest
from nmt.model.folder import WEIGHTS
from nmt.storage.files import file_hash, is_locked, locked, write_file
from nmt.storage.migrations import FORMAT_VERSION, upgrade_log_entry
from nmt.storage.records import (
    DamagedFileError,
    Record,
    as_record,
    read_record,
    write_record,
)
from nmt.storage.tensors import read_notes, read_tensors
from nmt.storage.workspace import Workspace

CONFIG = "config.yaml"
RECORD = "run.json"
LOG = "log.jsonl"

ASKED_TO_STOP = "asked to stop"  # The reason ends like this if a callback stopped the run.

# A run that was killed had no time to say why it ended.
State = Literal["waiting", "training", "finished", "stopped", "killed", "failed", "damaged"]

WATCHED = "watched:"  # This starts the name of a set of `train.watch`, which never chooses `best`.


def is_meant(name: str, chosen: str | None) -> bool:
    """Return whether `train.best_set` includes a set. Both news and en-de include news/en-de."""
    if name.startswith(WATCHED):
        return False
    return chosen is None or chosen.removeprefix(VALID_PREFIX) in (name, *name.split("/"))


@dataclass
class Run:
    """`last`, `best` and `average` are the paths of its model folders."""

    folder: Path

    def __post_init__(self) -> None:
        self.name = self.folder.name
        self.checkpoints = self.folder / "checkpoints"
        self.last, self.best = self.folder / "last", self.folder / "best"
        self.average = self.folder / "average"
        self.student = self.folder / "student"  # `distill` makes this model of the average.
        self.start = self.folder / "start"  # A run may keep its pretrained model here.

    @classmethod
    def open(cls, workspace: Workspace, name: str) -> Self:
        run = cls(workspace.run_folder(name))
        if not (run.folder / CONFIG).exists():
            known = [path.parent.name for path in workspace.runs.glob(f"*/{CONFIG}")]
            remedy = suggest(name, known) if known else "Make one with `nmt train`."
            raise NmtError(f"There is no run {name} in {workspace.runs}. {remedy}")
        return run

    @property
    def history(self) -> list[dict[str, Any]]:
        """Return the log's records so far, oldest first."""
        path, records = self.folder / LOG, []
        for line in path.read_bytes().splitlines() if path.exists() else []:
            with contextlib.suppress(ValueError):  # The last line may be half written.
                records.append(upgrade_log_entry(json.loads(line)))
        return records

    @property
    def finished(self) -> bool:
        """Return false if the run stopped before its end, and would train on."""
        return bool(self.read_record().get("finished"))

    @property
    def was_ended_early(self) -> bool:
        """Tell whether a callback stopped the run, which is then as done as its user wants it."""
        return str(self.read_record().get("stopped")).endswith(ASKED_TO_STOP)

    @property
    def state(self) -> State:
        if is_locked(self.folder):
            return "training"
        if not (self.folder / RECORD).exists():
            return "waiting"
        if self.finished:
            return "finished"
        reason = self.read_record().get("stopped")
        return "killed" if not reason else "failed" if reason.startswith("it failed") else "stopped"

    @property
    def has_weights(self) -> bool:
        """Return whether anything was saved. Until then, a run may start over with any settings."""
        return any(self.checkpoints.glob("step-*")) or self.last.exists() or self.best.exists()

    def read_config(self) -> Config:
        path = self.folder / CONFIG
        try:
            values = yaml.safe_load(text := path.read_bytes())
        except yaml.YAMLError as error:
            raise DamagedFileError(path, " ".join(str(error).split())) from None
        record = as_record(values, path)
        # What is missing would silently get its default. This key is the last in every format,
        # and a cut inside its usual value, null, would still parse.
        score = record.get("score")
        has_last_key = isinstance(score, dict) and "evalb_params" in score
        if not has_last_key or re.search(rb"evalb_params: ?(n|nu|nul)?\Z", text):
            raise DamagedFileError(path, "it is cut short")
        try:
            return build(Config, record)
        except NmtError as error:
            raise NmtError(f"{path}: {error}") from None

    def write_config(self, config: Config) -> None:
        values = {"format_version": FORMAT_VERSION, **dataclasses.asdict(config)}
        write_file(self.folder / CONFIG, as_yaml(values).encode())

    def read_record(self) -> Record:
        """Read what the run trains on, each of its starts, and why it last stopped."""
        return read_record(self.folder / RECORD)

    def update_record(self, **changes: Any) -> None:
        write_record(self.folder / RECORD, self.read_record() | changes)

    def last_step(self) -> int:
        return read_notes(self._last_weights())["step"]

    def weights_hash(self) -> str:
        """Return a hash that changes whenever the run trains on."""
        return file_hash(self._last_weights())

    def model(self) -> Path:
        """Pick the student or the average if nothing was trained since, or else best or last."""
        for folder in (self.student, self.average):
            weights = folder / WEIGHTS
            made_at = read_notes(weights).get("as_of") if weights.exists() else None
            if made_at and made_at == self.weights_hash():
                return folder
            if made_at:  # The last weights differ. That must come from training, not from damage.
                read_tensors(self._last_weights())
        return self.best if self.best.exists() else self._last_weights().parent

    def _last_weights(self) -> Path:
        if not self.last.exists():
            raise NmtError(
                f"The run {self.name} has no checkpoint yet. "
                f"Wait for one, or train again with `run={self.name}`."
            )
        return self.last / WEIGHTS

    def locked(self) -> contextlib.AbstractContextManager[None]:
        """Lock the run, so that no other process can train it."""

        def refuse() -> None:
            raise NmtError(
                f"Another process is training {self.folder} right now. "
                "Stop it first, or choose another name with `run`."
            )

        return locked(self.folder, refuse)


def run_around(model: Path) -> Run | None:
    """Find the run that a model folder lies in, as its `best` or a checkpoint does."""
    places = model.resolve().parents[:2]
    return next((Run(place) for place in places if (place / RECORD).exists()), None)


class PlannedRun(NamedTuple):
    run: Run
    config: Config
    record: dict[str, Any]  # run.json keeps this account of how the settings came about.
