"""Fetch and read the settings, weights and licence of a model in transformers' layout."""

import json
from collections.abc import Iterator
from pathlib import Path

import yaml
from torch import Tensor

from nmt.errors import NmtError, first_line, import_extra
from nmt.interop.weight_names import OUTPUT, SOURCE, TARGET, cannot_represent
from nmt.storage.pickled_checkpoint import read_checkpoint
from nmt.storage.records import DamagedFileError, Record
from nmt.storage.tensors import read_tensors

# The keys are values of `model_type`. Pegasus is there for nmt's own exports.
FAMILIES = {
    "marian": "OPUS-MT",
    "pegasus": "nmt's own exports",
    "m2m_100": "NLLB-200 and M2M100",
    "mbart": "mBART-50",
    "t5": "T5 and MADLAD-400",
    "mt5": "mT5",
}
_WEIGHT_FILES = ("model.safetensors", "pytorch_model.bin")
_SMALL_FILES = ["*.json", "*.spm", "*.model", "*.codes", "README.md"]
_SHARED, _HEAD = "shared.weight", "lm_head.weight"


def fetch_from_hub(name: str) -> Path:
    """Download a model, settings first, so that an unsupported one costs no large download."""
    hub = import_extra("huggingface_hub", "Importing a model by name")
    try:
        folder = Path(hub.snapshot_download(name, allow_patterns=["config.json"]))
        read_settings(folder, name)
        hub.snapshot_download(name, allow_patterns=_SMALL_FILES)
        for weights in _WEIGHT_FILES:
            hub.snapshot_download(name, allow_patterns=(files := _shards(folder, weights)))
            if (folder / files[0]).exists():
                break
    except NmtError:
        raise
    except Exception as error:  # The error's type depends on the installed release's HTTP client.
        raise NmtError(
            f"{name} is no file or folder, and the Hugging Face Hub did not give it: "
            f"{first_line(error)} Check the name, or download the model and give its folder."
        ) from None
    return folder


def read_json(path: Path, optional: bool = False) -> Record:
    if not path.exists() and not optional:
        raise NmtError(
            f"{path} is missing. Give a whole folder of a transformers model, or a fairseq "
            "checkpoint."
        )
    try:
        return Record(json.loads(path.read_bytes()) if path.exists() else {}, path)
    except (ValueError, TypeError) as error:
        raise DamagedFileError(path, error) from None


def read_settings(folder: Path, name: str) -> Record:
    if (folder / "adapter_config.json").exists() and not (folder / "config.json").exists():
        raise NmtError(
            f"{name} holds only a PEFT adapter. Merge it into its base model with "
            "merge_and_unload(), save that with its tokenizer, and import the result."
        )
    settings = read_json(folder / "config.json")
    if (kind := settings.get("model_type")) not in FAMILIES:
        raise NmtError(
            f"{name} is a model of type {kind}, which nmt cannot import. It takes "
            f"{', '.join(FAMILIES.values())}."
        )
    return settings


def read_licence(folder: Path) -> str | None:
    """Return the licence that the model card's YAML header names, if any."""
    card = folder / "README.md"
    text = card.read_text("utf-8-sig", errors="replace") if card.exists() else ""
    try:
        head = next(yaml.safe_load_all(text)) if text.startswith("---") else None
    except yaml.YAMLError:
        return None
    if not isinstance(head, dict) or not (named := head.get("license_name") or head.get("license")):
        return None
    return ", ".join(map(str, named)) if isinstance(named, list) else str(named)


def read_weights(folder: Path, settings: Record) -> dict[str, Tensor]:
    """Read the weights. A tied matrix may be stored under any name, and is returned under all."""
    weights: dict[str, Tensor] = {}
    for name, tensor in _stored_weights(folder):
        name = name.removeprefix("model.")
        if name in (embeddings := (_SHARED, _HEAD, SOURCE, TARGET)):  # Equal ones are shared.
            others = (weights[each] for each in embeddings if each in weights)
            tensor = next((other for other in others if other.equal(tensor)), tensor)
        weights[name] = tensor

    shared, head = weights.pop(_SHARED, None), weights.pop(_HEAD, None)
    # `is_tied` says whether the output layer shares the target's embeddings.
    is_tied = settings.get("tie_word_embeddings", True)
    is_joint = settings.get("share_encoder_decoder_embeddings", True)
    # Each matrix has a list of the stored ones that may stand for it, the likeliest first.
    for_target = [weights.get(TARGET), shared]
    if is_joint:
        for_target.append(weights.get(SOURCE))
    if is_tied:
        for_target.append(head)
    candidates = {
        SOURCE: [weights.get(SOURCE), *(for_target if is_joint else [])],
        TARGET: for_target,
        OUTPUT: [head, *(for_target if is_tied else [])],
    }
    for name, tensors in candidates.items():
        stored = [tensor for tensor in tensors if tensor is not None]
        if not stored:
            raise cannot_represent(folder, f"no {name}")
        weights[name] = stored[0]
    return weights


def _stored_weights(folder: Path) -> Iterator[tuple[str, Tensor]]:
    for whole in _WEIGHT_FILES:
        paths = [folder / name for name in _shards(folder, whole)]
        if any(path.exists() for path in paths):
            break
    else:
        raise NmtError(f"{folder} has neither {' nor '.join(_WEIGHT_FILES)}. Download one of them.")
    if missing := [path for path in paths if not path.exists()]:
        raise NmtError(f"{missing[0]} is missing. Download all {len(paths)} parts of the weights.")
    for path in paths:
        # Tensors are read, not memory-mapped, so that each one's memory is freed once converted.
        is_pickle = path.suffix != ".safetensors"
        shard = read_checkpoint(path) if is_pickle else read_tensors(path, lambda tensor: tensor)
        while shard:
            yield shard.popitem()


def _shards(folder: Path, whole: str) -> list[str]:
    """Name the files that hold the weights: `whole` itself, or the shards in its index."""
    index = folder / f"{whole}.index.json"
    if (folder / whole).exists() or not index.exists():
        return [whole]
    return sorted({Path(name).name for name in read_json(index)["weight_map"].values()}) or [whole]
