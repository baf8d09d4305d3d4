"""Convert a MarianMT (OPUS-MT) model in the layout of Hugging Face's transformers."""

import dataclasses
import json
import re
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from nmt.config.settings import Architecture, SearchConfig
from nmt.config.validation import build
from nmt.errors import NmtError, import_extra
from nmt.interop.checkpoint import read_checkpoint
from nmt.interop.names import (
    ACTIVATIONS,
    OUTPUT,
    OUTPUT_BIAS,
    SOURCE,
    TARGET,
    Imported,
    cannot_represent,
    to_ours,
    tying_of,
)
from nmt.model.config import ModelConfig, TokenConfig
from nmt.model.positions import sinusoids
from nmt.progress import Reporter
from nmt.storage.records import DamagedFileError, Record
from nmt.storage.tensors import read_tensors
from nmt.tokenizers.base import Vocabulary
from nmt.tokenizers.imported import ImportedTokenizer, PieceTable
from nmt.tokenizers.subwords import read_foreign_model

_NOT_FOLLOWED = {"repetition_penalty": 1, "min_length": 0, "do_sample": False}
_WEIGHT_FILES = ("model.safetensors", "pytorch_model.bin")
_STOPS = {False: "estimate", True: "first", "never": "bound"}  # By their `early_stopping`.
_TABLES = ("encoder.embed_positions.weight", "decoder.embed_positions.weight")


def fetch_from_hub(name: str) -> Path:
    """Its settings come first, so that a model of another kind costs no large download."""
    hub = import_extra("huggingface_hub", "Importing a model by name")
    try:
        folder = Path(hub.snapshot_download(name, allow_patterns=["config.json"]))
        _read_settings(folder, name)
        for weights in _WEIGHT_FILES:
            hub.snapshot_download(name, allow_patterns=["*.json", "*.spm", weights])
            if (folder / weights).exists():
                break
    except NmtError:
        raise
    except Exception as error:  # Which kinds depends on the HTTP client of the installed release.
        reason = str(error).partition("\n")[0]
        raise NmtError(
            f"{name} is no file or folder, and the Hugging Face Hub did not give it: {reason} "
            "Check the name, or download the model and give its folder."
        ) from None
    return folder


def import_marian(
    folder: Path, languages: tuple[str | None, str | None], reporter: Reporter
) -> Imported:
    settings = _read_settings(folder, str(folder))
    weights = _read_weights(folder, settings)
    architecture = _architecture(settings, weights, folder)
    if architecture.positions != "learned":
        weights = {name: tensor for name, tensor in weights.items() if name not in _TABLES}

    tokeniser = _read_json(folder / "tokenizer_config.json", optional=True)
    target_ids = "target_vocab.json" if tokeniser.get("separate_vocabs") else "vocab.json"
    source = _tokenizer(
        folder / "vocab.json", folder / "source.spm", len(weights[SOURCE]), settings
    )
    target = _tokenizer(folder / target_ids, folder / "target.spm", len(weights[TARGET]), settings)
    if codes := list(source.language_ids):
        shown = ", ".join(codes[:12]) + (" and more" if len(codes) > 12 else "")
        reporter.note(f"Choose the language to translate into with -t: {shown}.")
    vocabulary = Vocabulary(source, target)

    generation = settings | _read_json(folder / "generation_config.json", optional=True)
    for key, neutral in _NOT_FOLLOWED.items():
        if generation.get(key) not in (None, neutral):
            reporter.warn(
                f"{folder} sets {key}={generation[key]}, which nmt's search does not follow."
            )
    search = {
        "beam": generation.get("num_beams") or 1,
        "lenpen": 1.0 if generation.get("length_penalty") is None else generation["length_penalty"],
        "length_penalty": "power",
        "stop": _STOPS.get(generation.get("early_stopping") or False, "estimate"),
        "no_repeat_ngram": generation.get("no_repeat_ngram_size") or None,
        "max_len_a": 0.0,
        "max_len_b": (generation.get("max_length") or 512) - 2,  # Theirs counts start and end.
        "max_input_tokens": architecture.max_positions - 1,
    }
    stated = [tokeniser.get(key) for key in ("source_lang", "target_lang")]
    pair = languages[0] or stated[0], languages[1] or stated[1]
    tokens = dataclasses.replace(
        TokenConfig.of(vocabulary),
        renormalise=bool(generation.get("renormalize_logits")),
        forced_end_is_free=generation.get("forced_eos_token_id", 0) is not None,
    )
    config = ModelConfig(architecture, tokens, build(SearchConfig, search, f"{folder}: "), *pair)
    return Imported(config, vocabulary, to_ours(weights, config, folder))


def _read_json(path: Path, optional: bool = False) -> Record:
    if not path.exists() and not optional:
        raise NmtError(f"{path} is missing. Give a whole MarianMT folder, or a fairseq checkpoint.")
    try:
        return Record(json.loads(path.read_bytes()) if path.exists() else {}, path)
    except (ValueError, TypeError) as error:
        raise DamagedFileError(path, error) from None


def _read_settings(folder: Path, name: str) -> Record:
    settings = _read_json(folder / "config.json")
    if (kind := settings.get("model_type")) != "marian":
        raise NmtError(
            f"{name} is a model of type {kind}. Of transformers' models, nmt imports MarianMT "
            "(OPUS-MT) only; M2M100 and NLLB are not imported yet."
        )
    return settings


def _read_weights(folder: Path, settings: Record) -> dict[str, Tensor]:
    """A tied matrix is stored under any of its names, and comes back under all of them."""
    path = next((folder / name for name in _WEIGHT_FILES if (folder / name).exists()), None)
    if path is None:
        raise NmtError(f"{folder} has neither {' nor '.join(_WEIGHT_FILES)}. Download one of them.")
    stored = read_tensors(path) if path.suffix == ".safetensors" else read_checkpoint(path)
    weights = {name.removeprefix("model."): tensor for name, tensor in stored.items()}
    shared, head = weights.pop("shared.weight", None), weights.pop("lm_head.weight", None)
    tied, joint = (
        settings.get(key, True)
        for key in ("tie_word_embeddings", "share_encoder_decoder_embeddings")
    )
    target = [
        weights.get(TARGET),
        shared,
        head if tied else None,
        weights.get(SOURCE) if joint else None,
    ]
    candidates = {
        SOURCE: [weights.get(SOURCE), *(target if joint else [])],
        TARGET: target,
        OUTPUT: [head, *(target if tied else [])],
    }
    for name, tensors in candidates.items():
        if (found := next((tensor for tensor in tensors if tensor is not None), None)) is None:
            raise cannot_represent(path, f"no {name}")
        weights[name] = found
    weights[OUTPUT_BIAS] = weights.get(OUTPUT_BIAS, torch.zeros(len(weights[OUTPUT]))).flatten()
    return weights


def _architecture(settings: Record, weights: dict[str, Tensor], folder: Path) -> Architecture:
    if (activation := settings.get("activation_function", "gelu")) not in ACTIVATIONS:
        raise cannot_represent(folder, f"the activation {activation}")
    if settings["encoder_attention_heads"] != settings["decoder_attention_heads"]:
        raise cannot_represent(folder, "encoder_attention_heads unlike decoder_attention_heads")
    encoder_ff, decoder_ff = settings["encoder_ffn_dim"], settings["decoder_ffn_dim"]
    copied = ("encoder_layers", "decoder_layers", "d_model")
    rates = ("dropout", "attention_dropout", "activation_dropout")
    values: dict[str, Any] = {key: settings[key] for key in copied} | {
        **{key: settings[key] for key in rates if key in settings},
        "d_ff": encoder_ff,
        "decoder_d_ff": None if decoder_ff == encoder_ff else decoder_ff,
        "heads": settings["encoder_attention_heads"],
        "activation": ACTIVATIONS[activation],
        "attention_bias": True,
        "output_bias": True,
        "tie_embeddings": tying_of(weights),
        "scale_embeddings": settings.get("scale_embedding", False),
        "positions": "halves",
        "max_positions": settings.get("max_position_embeddings", 1024),
    }
    shape = build(Architecture, values, f"{folder}: ")
    usual = sinusoids(shape.max_positions, shape.d_model, "halves")
    # transformers uses a stored table even if it is not the usual one, as after rounding to fp16.
    tables = [weights[name].float() for name in _TABLES if name in weights]
    if any(t.shape != usual.shape or not t.allclose(usual, atol=1e-5) for t in tables):
        return build(Architecture, values | {"positions": "learned"})
    return shape


def _tokenizer(ids_file: Path, subwords: Path, size: int, settings: Record) -> ImportedTokenizer:
    """Ids come from the JSON file. SentencePiece's own are not the model's."""
    ids = _read_json(ids_file)
    by_id = {index: piece for piece, index in ids.items() if isinstance(index, int)}
    if not by_id or min(by_id) < 0 or max(by_id) != size - 1:
        raise NmtError(
            f"{ids_file} has {len(ids):,} pieces, but the weights have {size:,}. "
            "Use the files of one model together."
        )
    pieces = [by_id.get(index, f"<unused{index}>") for index in range(size)]
    table = PieceTable(
        pieces,
        "sentencepiece",
        pad_id=ids["<pad>"],
        unk_id=ids["<unk>"],
        start_id=settings.get("decoder_start_token_id", ids["<pad>"]),
        eos_id=ids["</s>"],
        language_tags=True,
    )
    return ImportedTokenizer(table, read_foreign_model(subwords)[0])


def looks_like_hub_name(text: str) -> bool:
    return bool(re.fullmatch(r"\w[\w.-]*/[\w.-]+", text)) and not text.endswith(
        (".pt", ".pth", ".ckpt", ".bin")
    )
