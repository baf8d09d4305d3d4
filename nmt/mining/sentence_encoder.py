"""Run a sentence encoder in transformers' layout, with its pooling and dense layers.

Those layers are described by the files of sentence-transformers, which are only read as data.
"""

import json
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional as F

from nmt.data.batching import cut_sorted
from nmt.errors import NmtError, first_line, import_extra
from nmt.interop.huggingface.hub_files import read_json
from nmt.lexicon.rows import Floats
from nmt.progress import Reporter
from nmt.runtime.precision import cpu_has_bf16, has_bf16
from nmt.storage.pickled_checkpoint import read_checkpoint
from nmt.storage.records import DamagedFileError
from nmt.storage.tensors import read_tensors

_BATCH_TOKENS = 2048
_MOST_TOKENS = 512
_MANY_TEXTS = 100_000  # Texts are tokenised this many at a time.
_ACTIVATIONS = ("Identity", "Tanh", "ReLU", "GELU", "Sigmoid")
# Each function takes the states [texts, tokens, d] and a mask [texts, tokens, 1] of the real ones.
_POOLINGS: dict[str, Callable[[Tensor, Tensor], Tensor]] = {
    "cls": lambda states, mask: states[:, 0],
    "max": lambda states, mask: states.masked_fill(~mask, -torch.inf).amax(1),
    "mean": lambda states, mask: (states * mask).sum(1) / mask.sum(1),
    "mean_sqrt_len_tokens": lambda states, mask: (states * mask).sum(1) / mask.sum(1).sqrt(),
    "lasttoken": lambda states, mask: states[range(len(states)), mask.sum((1, 2)) - 1],
}
_POOLING_FLAGS = {"cls_token": "cls", "max_tokens": "max", "mean_tokens": "mean"}


class SentenceEncoder:
    """This is an `Encoder` that treats both languages alike."""

    def __init__(self, folder: Path, device: torch.device, reporter: Reporter) -> None:
        transformers = import_extra("transformers", "A sentence encoder")
        if read_json(folder / "config.json").get("is_encoder_decoder"):
            raise NmtError(
                f"{folder} is a translation model in transformers' layout. Import it with "
                "nmt import, and give the resulting folder."
            )
        self.device, self.reporter = device, reporter
        self.poolings, self.layers = _read_modules(folder, device)
        settings = read_json(folder / "sentence_bert_config.json", optional=True)
        is_fast = has_bf16(device) if device.type == "cuda" else cpu_has_bf16()
        try:
            self.tokenizer = transformers.AutoTokenizer.from_pretrained(
                folder, trust_remote_code=False, padding_side="right"
            )
            self.model = transformers.AutoModel.from_pretrained(
                folder,
                trust_remote_code=False,
                weights_only=True,
                dtype=torch.bfloat16 if is_fast else torch.float32,
            ).to(device)
        except Exception as error:  # A damaged or foreign folder can raise any kind.
            raise NmtError(
                f"transformers cannot load {folder} as an encoder: {first_line(error)} "
                "Give a whole model that needs no code of its own."
            ) from None
        self.is_lower_case = settings.get("do_lower_case", False)
        positions = getattr(self.model.config, "max_position_embeddings", _MOST_TOKENS)
        stated = settings.get("max_seq_length") or self.tokenizer.model_max_length
        self.most_tokens = min(stated, positions, _MOST_TOKENS)

    @torch.inference_mode()
    def __call__(self, texts: Sequence[str], side: int = 0) -> Floats:
        numbers = {text: number for number, text in enumerate(dict.fromkeys(texts))}
        distinct = [
            text.strip().lower() if self.is_lower_case else text.strip() for text in numbers
        ]
        order, vectors = [], []
        with self.reporter.task("Encoding", "texts", len(distinct)) as advance:
            for start in range(0, len(distinct), _MANY_TEXTS):
                some = distinct[start : start + _MANY_TEXTS]
                ids = self.tokenizer(some, truncation=True, max_length=self.most_tokens).input_ids
                widths = np.array(list(map(len, ids)))
                by_width = widths.argsort(kind="stable")
                for rows in cut_sorted(widths[by_width], _BATCH_TOKENS):
                    vectors.append(self._encode([ids[index] for index in by_width[rows]]))
                    order.append(start + by_width[rows])
                    advance(len(order[-1]))
        places = np.concatenate(order).argsort()
        return np.concatenate(vectors)[places[[numbers[text] for text in texts]]]

    def _encode(self, ids: list[list[int]]) -> Floats:
        batch = self.tokenizer.pad({"input_ids": ids}, return_tensors="pt").to(self.device)
        states, mask = self.model(**batch).last_hidden_state.float(), batch.attention_mask.bool()
        vectors = torch.cat([_POOLINGS[name](states, mask[..., None]) for name in self.poolings], 1)
        for layer in self.layers:
            vectors = layer(vectors)
        return F.normalize(vectors).cpu().numpy()


def download(name: str) -> Path:
    """Fetch an encoder from the Hub, without the copies of its weights for other frameworks."""
    hub = import_extra("huggingface_hub", "Fetching an encoder by name")
    try:
        small = ["*.json", "*.txt", "*.model"]
        folder = Path(hub.snapshot_download(name, allow_patterns=[*small, "*.safetensors"]))
        if not any(folder.glob("*.safetensors")):
            hub.snapshot_download(name, allow_patterns=["pytorch_model*.bin"])
        for layer in folder.glob("*_Dense"):
            if not any(layer.glob("*.safetensors")):
                hub.snapshot_download(name, allow_patterns=[f"{layer.name}/pytorch_model.bin"])
    except Exception as error:  # The error's type depends on the installed release's HTTP client.
        raise NmtError(
            f"{name} is no folder, and the Hugging Face Hub did not give it: {first_line(error)} "
            "Check the name, or download the model and give its folder."
        ) from None
    return folder


def _read_modules(folder: Path, device: torch.device) -> tuple[list[str], list[Any]]:
    """Return the names of the poolings, and the layers after them. A plain model gets the mean."""
    poolings, layers = ["mean"], list[Any]()
    for kind, place in _list_modules(folder):
        if kind == "Pooling":
            poolings = _read_poolings(place / "config.json")
        elif kind == "Dense":
            layers.append(_read_dense(place).to(device))
        elif kind == "Normalize":
            layers.append(F.normalize)
        elif (kind, place) != ("Transformer", folder):
            raise NmtError(
                f"{folder} has a module of the type {kind}, which nmt cannot run. Choose another "
                "encoder, such as sentence-transformers/LaBSE."
            )
    return poolings, layers


def _list_modules(folder: Path) -> list[tuple[str, Path]]:
    path = folder / "modules.json"
    try:
        modules = json.loads(path.read_bytes()) if path.exists() else []
        return [(each["type"].rpartition(".")[2], folder / each["path"]) for each in modules]
    except (ValueError, TypeError, KeyError, AttributeError) as error:
        raise DamagedFileError(path, error) from None


def _read_poolings(path: Path) -> list[str]:
    """Read the name or names under `pooling_mode`, or else the older flag of each kind."""
    settings = read_json(path)
    named = settings.get("pooling_mode")
    flags = [
        key.removeprefix("pooling_mode_")
        for key, on in settings.items()
        if on is True and key.startswith("pooling_mode_")
    ]
    names = [named] if isinstance(named, str) else named
    if not names:
        names = [_POOLING_FLAGS.get(flag, flag) for flag in flags]
        names.sort(key=lambda name: [*_POOLINGS, name].index(name))
    if not names or not set(names) <= set(_POOLINGS):
        raise NmtError(f"{path} must ask for one of these poolings: {', '.join(_POOLINGS)}.")
    return names


def _read_dense(folder: Path) -> nn.Module:
    settings, safe = read_json(folder / "config.json"), folder / "model.safetensors"
    activation = settings.get("activation_function", "Tanh").rpartition(".")[2]
    if activation not in _ACTIVATIONS:
        raise NmtError(f"{folder} needs {activation}, and nmt has only {', '.join(_ACTIVATIONS)}.")
    weights = read_tensors(safe) if safe.exists() else read_checkpoint(folder / "pytorch_model.bin")
    linear = nn.Linear(
        settings["in_features"], settings["out_features"], settings.get("bias", True)
    )
    try:
        nn.ModuleDict({"linear": linear}).load_state_dict(weights)
    except RuntimeError as error:
        raise DamagedFileError(folder, error) from None
    return nn.Sequential(linear, getattr(nn, activation)())
