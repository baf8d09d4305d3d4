"""Convert a fairseq Transformer checkpoint, old or new."""

import contextlib
import re
from pathlib import Path
from typing import Any

from torch import Tensor

from nmt.config.sections.model import Architecture
from nmt.config.sections.search import SearchConfig
from nmt.config.validation import build
from nmt.errors import NmtError
from nmt.formats.fairseq import dictionary_file, find_languages
from nmt.interop.fairseq.preprocessing import TextHandling, make_tokenizer, with_moses_settled
from nmt.interop.weight_names import (
    ACTIVATIONS,
    OUTPUT,
    SOURCE,
    TARGET,
    Imported,
    cannot_represent,
    to_ours,
    tying_of,
)
from nmt.model.config import ModelConfig, Provenance, TokenConfig
from nmt.progress import Reporter
from nmt.storage.pickled_checkpoint import as_plain, read_checkpoint
from nmt.tokenizers.base import Vocabulary

Settings = dict[str, Any]

_STACKS = ("encoder", "decoder")
_FIRST_POSITION = 2
_UNSUPPORTED = (
    "adaptive_input",
    "adaptive_softmax_cutoff",
    "cross_self_attention",
    "no_cross_attention",
    "no_token_positional_embeddings",
    "encoder_langtok",
    "decoder_langtok",
    "prepend_bos",
)
# Besides markers, fairseq 0.12 stores copies of the encoder's weights for a fused kernel.
_NOT_WEIGHTS = re.compile(
    r"\.(version|_float_tensor|weights)$|^encoder\.layers\.\d+\.\w+_(weight|bias)$"
)
_OLD_NORMS = {
    "encoder": ("self_attn_layer_norm", "final_layer_norm"),
    "decoder": ("self_attn_layer_norm", "encoder_attn_layer_norm", "final_layer_norm"),
}


def import_fairseq(
    path: Path,
    dictionaries: Path,
    languages: tuple[str | None, str | None],
    text: TextHandling,
    reporter: Reporter,
) -> Imported:
    checkpoint = read_checkpoint(path)
    settings = _settings(checkpoint, path)
    _refuse_other_models(settings, path)
    weights = _with_current_names(checkpoint["model"], settings, path)
    architecture = _architecture(settings, weights, checkpoint["model"], path)
    for name in [name for name in weights if name.endswith("embed_positions.weight")]:
        weights[name] = weights[name][: _FIRST_POSITION + architecture.max_positions]

    stated = settings.get("source_lang"), settings.get("target_lang")
    pair = find_languages(dictionaries, *(languages if any(languages) else stated))
    with contextlib.suppress(NmtError):  # The files need not show a direction at all.
        if find_languages(dictionaries, *stated) == pair[::-1]:
            reporter.warn(f"The files say {pair[1]} to {pair[0]}. Check the languages.")
    text = with_moses_settled(
        text, [dictionary_file(dictionaries, each) for each in pair], reporter
    )
    tokenizers = []
    for side, (language, name) in enumerate(zip(pair, (SOURCE, TARGET), strict=True)):
        file = dictionary_file(dictionaries, language)
        tokenizers.append(tokenizer := make_tokenizer(file, language, side, text, reporter))
        if tokenizer.size != len(weights[name]):
            raise NmtError(
                f"{file} gives {tokenizer.size:,} symbols, the four special ones included, but "
                f"{path} has {len(weights[name]):,}. Use the dictionaries that it was trained "
                "with, and check the languages."
            )
    vocabulary = Vocabulary(*tokenizers)
    search = SearchConfig(
        beam=5,
        lenpen=1.0,
        length_penalty="power",
        stop="first",
        max_len_a=0.0,
        max_len_b=200,
        max_input_tokens=architecture.max_positions - 1,
    )
    config = ModelConfig(
        architecture, TokenConfig.of(vocabulary), search, *pair, provenance=Provenance(path.name)
    )
    ours = {name: tensor.float() for name, tensor in to_ours(weights, config, path).items()}
    return Imported(config, vocabulary, ours)


def _settings(checkpoint: dict[str, Any], path: Path) -> Settings:
    """Return the checkpoint's settings under the flat names of fairseq's options."""
    config, settings = as_plain(checkpoint.get("cfg")), as_plain(checkpoint.get("args"))
    if isinstance(config, dict) and isinstance(config.get("model"), dict):
        task = config["task"] if isinstance(config.get("task"), dict) else {}
        given = {key: value for key, value in config["model"].items() if value is not None}
        settings = task | {"task": task.get("_name"), "arch": given.get("_name")} | given
    if not isinstance(settings, dict) or not isinstance(checkpoint.get("model"), dict):
        raise NmtError(
            f"{path} is no fairseq checkpoint: it lacks `model`, or both `cfg` and `args`. "
            "For an OPUS-MT model, give its folder."
        )
    for stack in _STACKS:
        if isinstance(nested := settings.get(stack), dict):
            settings = {f"{stack}_{key}": value for key, value in nested.items()} | settings
    return settings


def _refuse_other_models(settings: Settings, path: Path) -> None:
    name, task = str(settings.get("arch")), settings.get("task") or "translation"
    if not name.startswith("transformer") or name.startswith("transformer_lm"):
        raise cannot_represent(path, f"the architecture {name}")
    if task not in ("translation", "translation_from_pretrained_xlm"):
        raise cannot_represent(path, f"the task {task}")
    for option in _UNSUPPORTED:
        if settings.get(option):
            raise cannot_represent(path, f"--{option.replace('_', '-')}")
    for option in ("embed_dim", "attention_heads", "normalize_before", "learned_pos"):
        encoder, decoder = (settings.get(f"{stack}_{option}") or False for stack in _STACKS)
        if encoder != decoder:
            raise cannot_represent(
                path, f"encoder_{option} {encoder} but decoder_{option} {decoder}"
            )
    if (activation := settings.get("activation_fn", "relu")) not in ACTIVATIONS:
        raise cannot_represent(path, f"the activation {activation}")


def _with_current_names(
    stored: dict[str, Any], settings: Settings, path: Path
) -> dict[str, Tensor]:
    weights = {}
    for name, tensor in stored.items():
        if not isinstance(tensor, Tensor) or _NOT_WEIGHTS.search(name):
            continue
        if fused := re.fullmatch(r"(.*\.)in_proj_(weight|bias)", name):
            for part, third in zip("qkv", tensor.chunk(3), strict=False):
                weights[f"{fused[1]}{part}_proj.{fused[2]}"] = third
        elif old := re.fullmatch(r"(encoder|decoder)(\..*\.)layer_norms\.([012])(\..*)", name):
            norms = _OLD_NORMS[old[1]]
            weights[old[1] + old[2] + norms[min(int(old[3]), len(norms) - 1)] + old[4]] = tensor
        else:
            weights[OUTPUT if name == "decoder.embed_out" else name] = tensor
    tying = ("share_all_embeddings", "share_decoder_input_output_embed")
    if any(map(settings.get, tying)) and TARGET in weights:
        weights[OUTPUT] = weights[TARGET]
    for name in (SOURCE, TARGET, *(f"{stack}.layers.0.fc1.weight" for stack in _STACKS), OUTPUT):
        if name not in weights:
            raise cannot_represent(path, f"no {name}")
    return weights


def _architecture(
    settings: Settings, weights: dict[str, Tensor], stored: dict[str, Any], path: Path
) -> Architecture:
    pre_norm = bool(settings.get("encoder_normalize_before"))
    for stack, first_version in zip(_STACKS, (2, 3), strict=True):
        # fairseq ignores the top norm of an older stack, even where its weights are there.
        if pre_norm and float(stored.get(f"{stack}.version", 1)) < first_version:
            raise cannot_represent(path, f"a pre-norm {stack} without a norm at its top")
    if not settings.get("encoder_attention_heads"):
        raise NmtError(f"{path} lacks encoder_attention_heads, which its weights do not reveal.")
    learned = bool(settings.get("encoder_learned_pos"))
    limits = [settings.get(f"max_{side}_positions") for side in ("source", "target")]
    limits += [len(t) - _FIRST_POSITION for n, t in weights.items() if "embed_positions" in n]
    encoder_ff, decoder_ff = (len(weights[f"{stack}.layers.0.fc1.weight"]) for stack in _STACKS)
    values = {
        f"{stack}_layers": sum(n.startswith(stack) and n.endswith("fc1.weight") for n in weights)
        for stack in _STACKS
    } | {
        "d_model": weights[SOURCE].size(-1),
        "d_ff": encoder_ff,
        "decoder_d_ff": None if decoder_ff == encoder_ff else decoder_ff,
        "heads": settings["encoder_attention_heads"],
        "dropout": settings.get("dropout", 0.1),
        "attention_dropout": settings.get("attention_dropout") or 0.0,
        "activation_dropout": settings.get("activation_dropout")
        or settings.get("relu_dropout")
        or 0,
        "activation": ACTIVATIONS[settings.get("activation_fn", "relu")],
        "pre_norm": pre_norm,
        "attention_bias": True,
        "tie_embeddings": tying_of(weights),
        "scale_embeddings": not settings.get("no_scale_embedding"),
        "embedding_norm": "encoder.layernorm_embedding.weight" in weights,
        "positions": "learned" if learned else "halves_inclusive",
        "position_offset": _FIRST_POSITION,
        "max_positions": min(
            [n for n in limits if isinstance(n, int) and n <= 1 << 16], default=1024
        ),
    }
    return build(Architecture, values, f"{path}: ")
