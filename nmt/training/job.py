"""A job holds all that a process needs to train a run. One process makes it for all of them."""

from dataclasses import dataclass
from pathlib import Path
from typing import Self

from nmt.config.settings import Config
from nmt.data.binarize import TokenFolder
from nmt.data.bpe import open_vocabulary
from nmt.data.token_files import Ints
from nmt.finetuning.directions import RunDirections
from nmt.model.config import ModelConfig
from nmt.model.languages import ModelLanguages
from nmt.runs.run import Run
from nmt.runs.seen_sentences import read_left_out
from nmt.text.directions import Direction
from nmt.tokenizers.base import Vocabulary
from nmt.training.batches import RunCorpus
from nmt.training.checkpoints import Checkpoint, Progress
from nmt.training.data_checks import corpus_weights
from nmt.training.schedules import total_steps


@dataclass(frozen=True)
class Job:
    run: Run
    config: Config
    model_config: ModelConfig
    checkpoint: Checkpoint | None
    token_folders: list[Path]  # The main corpus's folder comes first.
    directions: RunDirections
    updates_per_epoch: int
    new_rows: list[int]  # Fine-tuning added so many rows to the source and target embeddings.
    left_out: Ints  # These pairs, numbered through all corpora, have a held-out sentence.
    both_ways_epochs: int  # It is settled when the run begins, so a higher limit does not move it.

    @classmethod
    def read(
        cls, run: Run, config: Config, model_config: ModelConfig, checkpoint: Checkpoint | None
    ) -> Self:
        """Make the job from what the run's record has held since the run began."""
        record = run.read_record()
        return cls(
            run,
            config,
            model_config,
            checkpoint,
            [run.folder.parents[1] / path for path in record["tokens"]],
            [[Direction(*each) for each in own] for own in record["directions"]],
            record["updates_per_epoch"],
            record["new_rows"],
            read_left_out(run),
            config.train.both_ways_epochs or record["both_ways_epochs"],
        )

    @property
    def start(self) -> Path:
        """Return the folder of the model to fine-tune."""
        is_own = self.config.train.lora_rank or self.run.start.exists()
        return self.run.start if is_own else Path(self.config.train.init_from or "")

    @property
    def last_step(self) -> int:
        return total_steps(self.config.train, self.updates_per_epoch)

    def why_finished(self, progress: Progress) -> str | None:
        train = self.config.train
        if progress.step >= self.last_step:
            key = "max_steps" if self.last_step == train.max_steps else "max_epochs"
            return f"it reached train.{key}={getattr(train, key)}"
        if train.patience and progress.validations_since_best(train) >= train.patience:
            metric = progress.deciding_metric(train)
            return f"the {metric} did not improve for train.patience={train.patience}"
        return None


def open_data(
    folders: list[Path], directions: RunDirections, model_config: ModelConfig, config: Config
) -> tuple[Vocabulary, list[RunCorpus]]:
    """Open a run's token folders, and the vocabulary that they lie in."""
    vocabulary = open_vocabulary(folders[0].parent)
    languages, corpora = ModelLanguages(model_config, vocabulary), []
    weights = corpus_weights(config).values()
    for number, (path, weight) in enumerate(zip(folders, weights, strict=True)):
        own = directions[number] if directions else []
        leading = list(map(languages.leading_ids, own))
        corpora.append(RunCorpus(TokenFolder.open(path, vocabulary), weight, own, leading))
    return vocabulary, corpora
