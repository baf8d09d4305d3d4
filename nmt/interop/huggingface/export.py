"""Write a model for transformers, as the class of its family."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional as F

from nmt.config.sections.model import Architecture
from nmt.errors import NmtError
from nmt.interop.huggingface import bart, t5
from nmt.interop.huggingface.added_tokens import for_transformers
from nmt.interop.huggingface.generation import generation_of
from nmt.interop.huggingface.importer import OWN_FOLDER
from nmt.interop.huggingface.vocabularies import write_published_tokenizer
from nmt.interop.scripts import distinct_pieces, splitter_of, write_json, write_script
from nmt.interop.weight_names import DROPOUTS, SOURCE, TARGET, their_names
from nmt.model.config import ModelConfig
from nmt.model.languages import ModelLanguages
from nmt.model.transformer import Transformer
from nmt.model.weights import write_description
from nmt.storage.tensors import save_safetensors
from nmt.tokenizers.base import Tokenizer, Vocabulary
from nmt.tokenizers.imported import ImportedTokenizer

_CLASSES = {
    "marian": "MarianMTModel",
    "pegasus": "PegasusForConditionalGeneration",
    "m2m_100": "M2M100ForConditionalGeneration",
    "mbart": "MBartForConditionalGeneration",
}
# Every family but T5 requires these values.
_LIKE_BART = {
    "norm": "layer_norm",
    "norm_eps": 1e-5,
    "feed_forward": "standard",
    "feed_forward_bias": True,
    "scale_output": False,
}


def write(folder: Path, model: Transformer, vocabulary: Vocabulary, quantization: str) -> None:
    config, shape = model.config, model.config.architecture
    source = vocabulary.source
    family = _family(config)
    _refuse_what_it_cannot_hold(family, config, quantization)
    if family == "t5":
        weights, settings = t5.to_theirs(model.state_dict(), shape)
    else:
        weights = _weights(model, family)
        settings = _settings(shape, family, weights)
    save_safetensors(folder / "model.safetensors", weights, {"format": "pt"})
    _write_settings(folder, config, vocabulary, settings)
    (folder / OWN_FOLDER).mkdir()
    write_description(folder / OWN_FOLDER, config, vocabulary)

    splitter, is_published = splitter_of(source), _is_published(source)
    has_models = all(side.is_sentencepiece for side in vocabulary)
    is_marian = has_models and not (splitter.moses or is_published)
    # A published family's tokenizer fits only a model that marks languages as that family does.
    marks_languages = config.tokens.prompt or config.tokens.language_tokens == "both_sides"
    if is_marian:
        _write_marian_tokenizer(folder, config, vocabulary)
    elif isinstance(source, ImportedTokenizer) and is_published and marks_languages:
        write_published_tokenizer(folder, source, config)
    languages, banned = ModelLanguages(config, vocabulary), vocabulary.target.banned_ids
    write_script(folder, "for_transformers", languages, banned=banned, marian_tokenizer=is_marian)


def _is_published(tokenizer: Tokenizer) -> bool:
    """Return whether the tokenizer is from a family that Marian's tokenizer cannot represent."""
    table = tokenizer.table if isinstance(tokenizer, ImportedTokenizer) else None
    return bool(table and not table.language_tags and (table.languages or table.reserved))


def _family(config: ModelConfig) -> str:
    shape = config.architecture
    if shape.positions == "relative":
        return "t5"
    for family in ("m2m_100", "mbart"):
        fits = all(getattr(shape, key) == value for key, value in bart.FIXED[family].items())
        # M2M100's positions depend on the pad id.
        is_padded_so = family == "mbart" or config.tokens.pad_id == 1
        if fits and is_padded_so and shape.tie_embeddings == "all":
            return family
    return "pegasus" if shape.pre_norm else "marian"


def _refuse_what_it_cannot_hold(family: str, config: ModelConfig, quantization: str) -> None:
    shape = config.architecture
    fixed = t5.FIXED if family == "t5" else _LIKE_BART
    found = [f"model.{k}={getattr(shape, k)}" for k, v in fixed.items() if getattr(shape, k) != v]
    obstacles = {
        "a zero vector as the first decoder input": config.tokens.start_id is None,
        f"`quantization={quantization}`": quantization != "float32",
    }
    if family == "t5":
        obstacles |= {
            f"model.tie_embeddings={shape.tie_embeddings}": shape.tie_embeddings
            not in ("all", "inputs"),
            "a model.decoder_d_ff": shape.decoder_d_ff not in (None, shape.d_ff),
        }
    else:
        obstacles |= {
            "a norm on the embeddings": shape.embedding_norm and family != "mbart",
            f"model.positions={shape.positions}": shape.positions == "rotary",
            "a d_k other than d_model / heads": shape.key_width * shape.heads != shape.d_model,
        }
    if found := found + [what for what, is_there in obstacles.items() if is_there]:
        name = "T5" if family == "t5" else "Marian and Pegasus"
        raise NmtError(f"transformers' {name} cannot have {', '.join(found)}. CTranslate2 can.")


@torch.no_grad()
def log_probs(
    script: dict[str, Any],
    text: str,
    tag: Sequence[int],
    vocabulary: Vocabulary,
    ids: Sequence[int],
) -> list[float]:
    """Return the export's log-probabilities of `ids` and the end token. `tag` starts the source."""
    source, target = torch.tensor([[*tag, *script["encode"](text)]]), vocabulary.target
    previous = torch.tensor([[target.start_id, *ids]])
    logits = script["model"](source, decoder_input_ids=previous).logits[0]
    losses = F.cross_entropy(logits, torch.tensor([*ids, target.eos_id]), reduction="none")
    return (-losses).tolist()


@torch.no_grad()
def _weights(model: Transformer, family: str) -> dict[str, Tensor]:
    shape, weights = model.config.architecture, dict[str, Tensor]()
    for ours, tensor in model.state_dict().items():
        if ours.startswith(("encoder.", "decoder.")):
            names = their_names(ours)
            weights |= dict(zip(names, tensor.chunk(len(names)), strict=True))
    for name in [name for name in weights if name.endswith("_proj.weight")]:
        weights.setdefault(name.replace(".weight", ".bias"), torch.zeros(shape.d_model))
    if family in ("marian", "pegasus"):  # M2M100 computes its table, and mBART's is set above.
        for name, stack in zip(bart.TABLES, (model.encoder, model.decoder), strict=True):
            weights[name] = stack.positions.table[shape.position_offset :]

    source, target, output = model.source_weight, model.target_weight, model.output_weight
    bias = torch.zeros(len(output)) if model.output_bias is None else model.output_bias
    if shape.pre_norm and len(source) != len(target):
        # Pegasus has one vocabulary size, so the smaller side gets unused rows.
        size = max(len(source), len(target))
        source, target, output = (
            F.pad(m, (0, 0, 0, size - len(m))) for m in (source, target, output)
        )
        bias = F.pad(bias, (0, size - len(bias)), value=-1e4)
    if shape.tie_embeddings == "all" or shape.pre_norm:
        weights["shared.weight"] = source
    if shape.tie_embeddings != "all":
        weights |= {SOURCE: source, TARGET: target, "lm_head.weight": output}
    if shape.positions == "sinusoidal":
        weights = {name: _sines_first(name, tensor) for name, tensor in weights.items()}
    named = {(n if n.startswith("lm_head") else f"model.{n}"): t for n, t in weights.items()}
    return named if family == "m2m_100" else named | {"final_logits_bias": bias[None]}


def _sines_first(name: str, tensor: Tensor) -> Tensor:
    """Permute d_model, so that the paper's position table becomes the one that transformers builds.

    Marian does not save its table, so another table would be lost when the user saves the model.
    """
    writes_to_width = any(part in name for part in ("out_proj", "fc2", "layer_norm"))
    if not writes_to_width and tensor.ndim == 1:
        return tensor
    axis = 0 if writes_to_width else 1
    width = tensor.size(axis)
    return tensor.index_select(axis, torch.arange(width).view(-1, 2).T.flatten())


def _settings(shape: Architecture, family: str, weights: dict[str, Tensor]) -> dict[str, Any]:
    joint = shape.tie_embeddings == "all"
    return {
        "model_type": family,
        "architectures": [_CLASSES[family]],
        "vocab_size": len(weights["model.shared.weight" if joint else f"model.{SOURCE}"]),
        "decoder_vocab_size": len(weights["model.shared.weight" if joint else f"model.{TARGET}"]),
        "share_encoder_decoder_embeddings": joint,
        "tie_word_embeddings": joint,
        "encoder_layerdrop": 0.0,
        "decoder_layerdrop": 0.0,
        **{key: getattr(shape, key) for key in (*bart.SIZES, *DROPOUTS)},
        "encoder_attention_heads": shape.heads,
        "decoder_attention_heads": shape.heads,
        "encoder_ffn_dim": shape.d_ff,
        "decoder_ffn_dim": shape.decoder_d_ff or shape.d_ff,
        "activation_function": shape.activation.replace("gelu_tanh", "gelu_new"),
        "scale_embedding": shape.scale_embeddings,
        "max_position_embeddings": shape.max_positions,
    }


def _write_settings(
    folder: Path, config: ModelConfig, vocabulary: Vocabulary, settings: dict[str, Any]
) -> None:
    generation = generation_of(config, vocabulary)
    names = ("pad_token_id", "eos_token_id", "decoder_start_token_id")
    ids = {name: generation[name] for name in names}
    source, target = ({p: i for i, p in enumerate(distinct_pieces(c))} for c in vocabulary)
    files = {"config": ids | settings, "generation_config": generation}
    for name, value in (files | {"vocab": source, "target_vocab": target}).items():
        write_json(folder / f"{name}.json", value)


def _write_marian_tokenizer(folder: Path, config: ModelConfig, vocabulary: Vocabulary) -> None:
    """Write the settings of a MarianTokenizer, which shares the script's vocabulary files."""
    source, target = map(distinct_pieces, vocabulary)
    settings: dict[str, Any] = {
        "tokenizer_class": "MarianTokenizer",
        "source_lang": config.source_lang,
        "target_lang": config.target_lang,
        "separate_vocabs": source != target,
        "model_max_length": config.architecture.max_positions,
        "clean_up_tokenization_spaces": False,
        **({"bos_token": "<s>"} if "<s>" in target else {}),
    }
    if added := splitter_of(vocabulary.source).added:
        tokens = zip(added, for_transformers(added), strict=True)
        settings["added_tokens_decoder"] = {
            source.index(text): token.__getstate__() for text, token in tokens
        }
    write_json(folder / "tokenizer_config.json", settings)
