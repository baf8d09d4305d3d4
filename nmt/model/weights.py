"""Write a model folder, and load its weights into a model."""

import dataclasses
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from nmt.errors import NmtError
from nmt.model.config import ModelConfig
from nmt.model.folder import CONFIG, WEIGHTS, ModelFolder
from nmt.model.transformer import Transformer
from nmt.registry import plugins_in
from nmt.storage.records import write_record
from nmt.storage.tensors import open_tensors, read_tensors, write_tensors
from nmt.tokenizers.base import Vocabulary
from nmt.tokenizers.vocabulary import write_vocabulary

_SCALES = ".int8_scales"


def write_model(
    folder: Path,
    config: ModelConfig,
    vocabulary: Vocabulary,
    weights: Mapping[str, Tensor],
    origin: Mapping[str, Any],
) -> None:
    """Fill an empty folder. `origin` says where the weights came from, such as their step.

    `origin` is stored with the weights, so the other files suit every step of a run, and replacing
    one file turns a folder into another step's model.
    """
    write_description(folder, config, vocabulary)
    write_tensors(folder / WEIGHTS, weights, {**origin, "vocabulary": vocabulary.hash})


def write_description(folder: Path, config: ModelConfig, vocabulary: Vocabulary) -> None:
    """Write every file of a model folder except the weights."""
    description = write_vocabulary(vocabulary, folder)
    record = {"model": dataclasses.asdict(config), "vocabulary": description}
    write_record(folder / CONFIG, record, editable=True)


def in_int8(weights: Mapping[str, Tensor]) -> dict[str, Tensor]:
    """Quantise each matrix to int8 for storage, and add its rows' scales under their own name."""
    stored = dict(weights)
    for name, weight in weights.items():
        if weight.dim() == 2 and weight.is_floating_point():
            scales = weight.float().abs().amax(1, keepdim=True).clamp_min(1e-8) / 127
            stored[name], stored[name + _SCALES] = (weight / scales).round().to(torch.int8), scales
    return stored


def read_weights(
    folder: ModelFolder, place: Callable[[Tensor], Tensor] | None = None
) -> dict[str, Tensor]:
    """Read the weights, and pass each through `place`. Matrices in int8 are read as float32."""
    if not folder.is_in_int8:
        return read_tensors(folder.path / WEIGHTS, place)
    stored, weights = read_tensors(folder.path / WEIGHTS), {}
    for name in [name for name in stored if not name.endswith(_SCALES)]:
        weight = stored[name] * stored[name + _SCALES] if name + _SCALES in stored else stored[name]
        weights[name] = place(weight) if place else weight
    return weights


def read_weight(folder: Path, name: str) -> Tensor:
    """Memory-map one weight from a file whose checksum `read_weights` has already checked."""
    with open_tensors(folder / WEIGHTS) as stored:
        weight, is_scaled = stored.get_tensor(name), name + _SCALES in stored.keys()  # noqa: SIM118
        return weight * stored.get_tensor(name + _SCALES) if is_scaled else weight


def in_float32(weight: Tensor) -> Tensor:
    return weight.float() if weight.is_floating_point() else weight


def has_plugins(folder: ModelFolder, config: ModelConfig) -> bool:
    try:
        return bool(plugins_in(config.architecture))
    except NmtError as error:
        raise NmtError(f"{folder} needs a plug-in. {error}") from None


def load_model(
    folder: ModelFolder,
    place: Callable[[Tensor], Tensor] | None = None,
    config: ModelConfig | None = None,
    kind: type[Transformer] = Transformer,
) -> Transformer:
    """Load a model in eval mode, in float32 on the CPU unless `place` converts each weight.

    A run gives its own `config`, since it may have other dropout rates than the folder.
    """
    config = config or folder.config
    uses_plugins = has_plugins(folder, config)
    weights, tokens = read_weights(folder, place), config.tokens
    # Even on the meta device, a wrong size here could take all memory for the table of positions.
    shapes = {tuple(t.shape) for name, t in weights.items() if name.startswith("embeddings.")}
    sizes = {tokens.source_vocab_size, tokens.target_vocab_size}
    if shapes != {(size, config.architecture.d_model) for size in sizes}:
        raise _misfit(folder.path, "the embeddings have another size")
    # The meta device skips initialising weights that would be overwritten. A model with plug-ins
    # cannot use it, since a plug-in would lose the constants that it computes.
    with torch.random.fork_rng([]), torch.device("cpu" if uses_plugins else "meta"):
        model = kind(config)
    expected = {name: tuple(tensor.shape) for name, tensor in model.state_dict().items()}
    found = {name: tuple(tensor.shape) for name, tensor in weights.items()}
    for name in sorted(expected.keys() | found.keys()):
        if expected.get(name) != found.get(name):
            is_now, should_be = found.get(name, "missing"), expected.get(name, "absent")
            raise _misfit(folder.path, f"{name} is {is_now} but should be {should_be}")
    if not place:
        weights = {name: in_float32(weight) for name, weight in weights.items()}
    model.load_state_dict(weights, assign=not uses_plugins)  # Assigning would untie shared weights.
    return model.eval()


def _misfit(folder: Path, how: str) -> NmtError:
    return NmtError(
        f"{folder / WEIGHTS} does not fit {folder / CONFIG}: {how}. Copy all files of a model "
        "folder together, and use its plug-ins as they were."
    )
