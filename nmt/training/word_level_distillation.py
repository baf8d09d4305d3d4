"""Run the models of `train.teachers`, so that a criterion can compare the student with them."""

from collections.abc import Sequence
from pathlib import Path

import torch
from torch import Tensor

from nmt.config.settings import Config
from nmt.data.shards import length_limit
from nmt.errors import NmtError
from nmt.model.config import TokenConfig
from nmt.model.folder import ModelFolder
from nmt.model.weights import load_model
from nmt.search.decoder_state import mean_probability
from nmt.tokenizers.base import Vocabulary
from nmt.training.batches import Batch, Route


def check_teachers(config: Config, vocabulary: Vocabulary, tokens: TokenConfig) -> None:
    """Check that each teacher reads the student's ids, since it gets the student's own batches."""
    train = config.train
    if train.criterion == "distillation" and not train.teachers:
        raise NmtError("train.criterion=distillation needs train.teachers=[FOLDER].")
    if train.teachers and (train.both_ways_epochs or train.both_ways_share):
        raise NmtError(
            "A teacher cannot judge reversed pairs. With train.teachers, give "
            "train.both_ways_share=0 and no train.both_ways_epochs."
        )
    for folder in map(Path, train.teachers):
        teacher = ModelFolder(folder).languages
        if teacher.vocabulary.hash != vocabulary.hash:
            raise NmtError(
                f"The teacher {folder} has another vocabulary than the run. Give "
                f"train.vocabulary_from={folder} and train.add_characters=false."
            )
        if teacher.config.tokens.factors != tokens.factors:
            raise NmtError(f"The teacher {folder} must have the same source factors as the run.")
        placement = "prompt" if tokens.prompt else tokens.language_tokens
        if (teacher.placement, teacher.config.tokens.prompt) != (placement, tokens.prompt):
            raise NmtError(told_differently(folder))
        if (most := teacher.config.architecture.max_positions) < length_limit(config):
            raise NmtError(f"The teacher {folder} takes {most} tokens. Lower train.max_length.")


def told_differently(teacher: Path) -> str:
    return (
        f"The teacher {teacher} is told its languages in another way than the student, so it "
        "cannot teach word by word. Distil from its translations alone."
    )


class Teachers:
    """The teachers are held outside any `nn.Module`, so optimizers and checkpoints ignore them."""

    def __init__(self, folders: Sequence[str], device: torch.device) -> None:
        self.models = [load_model(ModelFolder(Path(each))).to(device) for each in folders]

    @torch.no_grad()
    def log_probs(self, batch: Batch, temperature: float) -> Tensor:
        """Return the log of the teachers' mean probabilities, as [tokens, vocabulary]."""
        if not self.models:
            raise NmtError("The criterion asks for a teacher. Name one in train.teachers.")
        plain = batch.along(Route())
        logits = (model.logits(plain.through(model)).float() for model in self.models)
        return mean_probability([(each / temperature).log_softmax(1) for each in logits])
