"""A model folder: weights, config and subword model. Copied alone, it translates."""

import dataclasses
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from nmt.data.codec import Vocabulary
from nmt.data.vocabulary import load_vocabulary, write_vocabulary
from nmt.errors import NmtError
from nmt.model.config import CONFIG, WEIGHTS, ModelConfig, read_description, read_model_config
from nmt.model.tensors import read_notes, read_tensors, write_tensors
from nmt.model.transformer import Transformer
from nmt.storage import write_record


def write_model(
    folder: Path,
    config: ModelConfig,
    vocabulary: Vocabulary,
    weights: Mapping[str, Tensor],
    origin: Mapping[str, Any],
) -> None:
    """Fill an empty folder. `origin` says where the weights came from, such as their step.

    It is stored with the weights, so the other files are the same at every step of a run, and
    replacing one file turns a folder into another step's model.
    """
    description = write_vocabulary(vocabulary, folder)
    write_record(folder / CONFIG, {"model": dataclasses.asdict(config), "vocabulary": description})
    write_tensors(folder / WEIGHTS, weights, {**origin, "vocabulary": vocabulary.hash})


def read_vocabulary(folder: Path) -> Vocabulary:
    vocabulary = load_vocabulary(read_description(folder)["vocabulary"], folder / CONFIG)
    trained_with = read_notes(folder / WEIGHTS).get("vocabulary", vocabulary.hash)
    if trained_with != vocabulary.hash:
        raise NmtError(
            f"{folder / WEIGHTS} was trained with the vocabulary {trained_with}, but the folder "
            f"holds {vocabulary.hash}. Copy all files of a model folder together."
        )
    return vocabulary


def load_model(folder: Path) -> Transformer:
    """On CPU, ready to translate."""
    config = read_model_config(folder)
    with torch.device("meta"):  # Skips drawing random weights that would be overwritten.
        model = Transformer(config)
    weights = read_tensors(folder / WEIGHTS)
    expected = {name: tuple(tensor.shape) for name, tensor in model.state_dict().items()}
    found = {name: tuple(tensor.shape) for name, tensor in weights.items()}
    for name in sorted(expected.keys() | found.keys()):
        if expected.get(name) != found.get(name):
            raise NmtError(
                f"{folder / WEIGHTS} does not fit {CONFIG}: {name} is "
                f"{found.get(name, 'missing')} but should be {expected.get(name, 'absent')}. "
                "Copy all files of a model folder together."
            )
    model.load_state_dict({name: tensor.float() for name, tensor in weights.items()}, assign=True)
    return model.eval()
