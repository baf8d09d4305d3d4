"""A job holds all that a process needs to train a run. One process makes it for all of them."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

from nmt.config.settings import Config
from nmt.data.flow import Flow
from nmt.data.order import Segment
from nmt.finetuning.directions import RunDirections
from nmt.model.config import ModelConfig
from nmt.runs.run import Run
from nmt.text.directions import Direction
from nmt.training.checkpoints import Checkpoint, Progress
from nmt.training.run_data import open_shards
from nmt.training.schedules import total_steps


@dataclass(frozen=True)
class Job:
    run: Run
    config: Config
    model_config: ModelConfig
    checkpoint: Checkpoint | None
    record: dict[str, Any]  # This is run.json, which names the run's shards.
    directions: RunDirections
    updates_per_epoch: int
    new_rows: list[int]  # Fine-tuning added so many rows to the source and target embeddings.
    segments: list[Segment]  # A run of nmt 0.10 or earlier has none until it continues.
    both_ways_epochs: int  # It is settled when the run begins, so a higher limit does not move it.

    @classmethod
    def read(
        cls, run: Run, config: Config, model_config: ModelConfig, checkpoint: Checkpoint | None
    ) -> Self:
        """Make the job from the run's record."""
        record = run.read_record()
        return cls(
            run,
            config,
            model_config,
            checkpoint,
            dict(record),
            [[Direction(*each) for each in own] for own in record["directions"]],
            record["updates_per_epoch"],
            record["new_rows"],
            [Segment(**each) for each in record["segments"]],
            config.train.both_ways_epochs or record["both_ways_epochs"],
        )

    def open_flow(self) -> Flow:
        shards = open_shards(self.run, self.record, self.model_config, self.config)
        reversed_steps = self.both_ways_epochs * self.updates_per_epoch
        is_told, labels = bool(self.directions), self.model_config.tokens.factors
        return Flow(shards, self.segments, self.config, reversed_steps, is_told, labels)

    @property
    def trained_directions(self) -> list[Direction]:
        """List the directions of translation, if the model is told them."""
        own = zip(self.record["corpora"], self.directions, strict=False)
        found = [each for entry, told in own if not entry["monolingual"] for each in told]
        return list(dict.fromkeys(found))

    @property
    def start(self) -> Path:
        """Return the folder of the model to fine-tune."""
        is_own = self.config.train.lora_rank or self.run.start.exists()
        return self.run.start if is_own else Path(self.config.train.init_from or "")

    @property
    def last_step(self) -> int:
        return total_steps(self.config.train, self.updates_per_epoch)

    def why_finished(self, progress: Progress, has_new_mix: bool = False) -> str | None:
        train = self.config.train
        if progress.step >= self.last_step:
            key = "max_steps" if self.last_step == train.max_steps else "max_epochs"
            return f"it reached train.{key}={getattr(train, key)}"
        # Only the last mix can use up the patience, so that every stage gets its turn.
        began = self.segments[-1].step if self.segments else 1
        in_last_mix = sum(each.step >= began for each in progress.validations)
        # A new mix gets a patience of its own.
        patience = None if has_new_mix else train.patience
        if patience and min(in_last_mix, progress.validations_since_best(train)) >= patience:
            metric = progress.deciding_metric(train)
            return f"the {metric} did not improve for train.patience={train.patience}"
        return None
