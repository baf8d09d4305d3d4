"""Write a model for transformers: as its Marian class if post-norm, and Pegasus if pre-norm."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import torch
from safetensors.torch import save_file
from torch import Tensor
from torch.nn import functional as F

from nmt.errors import NmtError
from nmt.interop.names import SOURCE, TARGET, their_names
from nmt.interop.scripts import distinct_pieces, splitter_of, write_json, write_script
from nmt.model.languages import ModelLanguages
from nmt.model.transformer import Transformer
from nmt.tokenizers.base import Vocabulary


def write(folder: Path, model: Transformer, vocabulary: Vocabulary, quantization: str) -> None:
    shape, search = model.config.architecture, model.config.search
    obstacles = {
        "a norm on the embeddings": shape.embedding_norm,
        f"model.norm={shape.norm}": shape.norm != "layer_norm",
        f"model.norm_eps={shape.norm_eps}": shape.norm_eps != 1e-5,
        f"model.feed_forward={shape.feed_forward}": shape.feed_forward != "standard",
        f"model.positions={shape.positions}": shape.positions == "rotary",
        "a zero vector as the first decoder input": model.config.tokens.start_id is None,
        f"`quantization={quantization}`": quantization != "float32",
    }
    if found := [what for what, is_there in obstacles.items() if is_there]:
        raise NmtError(
            f"transformers' Marian and Pegasus cannot have {', '.join(found)}. CTranslate2 can."
        )
    weights = _weights(model)
    save_file(weights, folder / "model.safetensors", {"format": "pt"})
    (folder / "model.safetensors").chmod(folder.stat().st_mode & 0o666)
    _write_settings(folder, model, vocabulary, weights)

    script, splitter = "for_transformers", splitter_of(vocabulary.source)
    if splitter.style != "sentencepiece" or splitter.moses:
        script = "for_transformers_without_tokenizer"
        (folder / "tokenizer_config.json").unlink()
    languages = ModelLanguages(model.config, vocabulary)
    max_length = min(256, shape.max_positions - 2 - (languages.placement == "both_sides"))
    write_script(folder, script, languages, beam=search.beam, max_length=max_length)


@torch.no_grad()
def log_probs(
    script: dict[str, Any],
    text: str,
    tag: Sequence[int],
    vocabulary: Vocabulary,
    ids: Sequence[int],
) -> list[float]:
    """Of the target `ids` and the end after them, by the export. `tag` starts the source."""
    source, target = torch.tensor([[*tag, *script["encode"](text)]]), vocabulary.target
    previous = torch.tensor([[target.start_id, *ids]])
    logits = script["model"](source, decoder_input_ids=previous).logits[0]
    return (
        -F.cross_entropy(logits, torch.tensor([*ids, target.eos_id]), reduction="none")
    ).tolist()


@torch.no_grad()
def _weights(model: Transformer) -> dict[str, Tensor]:
    shape, weights = model.config.architecture, dict[str, Tensor]()
    for ours, tensor in model.state_dict().items():
        if ours.startswith(("encoder.", "decoder.")):
            names = their_names(ours)
            weights |= dict(zip(names, tensor.chunk(len(names)), strict=True))
    for name in [name for name in weights if name.endswith("_proj.weight")]:
        weights.setdefault(name.replace(".weight", ".bias"), torch.zeros(shape.d_model))
    for name, stack in (("encoder", model.encoder), ("decoder", model.decoder)):
        weights[f"{name}.embed_positions.weight"] = stack.positions.table[shape.position_offset :]

    source, target, output = model.source_weight, model.target_weight, model.output_weight
    bias = torch.zeros(len(output)) if model.output_bias is None else model.output_bias
    if shape.pre_norm:  # Pegasus has one vocabulary size, so the smaller side gets unused rows.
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
    return {
        n: t.detach().clone().contiguous()
        for n, t in (named | {"final_logits_bias": bias[None]}).items()
    }


def _sines_first(name: str, tensor: Tensor) -> Tensor:
    """Reorder the model's width, so that the paper's table is the one that transformers builds.

    Marian does not save its table, so another table would be lost when the user saves the model.
    """
    writes_to_width = any(part in name for part in ("out_proj", "fc2", "layer_norm"))
    if not writes_to_width and tensor.ndim == 1:
        return tensor
    axis = 0 if writes_to_width else 1
    width = tensor.size(axis)
    return tensor.index_select(axis, torch.arange(width).view(-1, 2).T.flatten())


def _write_settings(
    folder: Path, model: Transformer, vocabulary: Vocabulary, weights: dict[str, Tensor]
) -> None:
    config = model.config
    shape, tokens = config.architecture, config.tokens
    joint = shape.tie_embeddings == "all"
    ids = {
        "pad_token_id": tokens.pad_id,
        "eos_token_id": tokens.eos_id,
        "decoder_start_token_id": tokens.start_id,
    }
    settings = ids | {
        "model_type": "pegasus" if shape.pre_norm else "marian",
        "architectures": ["PegasusForConditionalGeneration" if shape.pre_norm else "MarianMTModel"],
        "vocab_size": len(weights["model.shared.weight" if joint else f"model.{SOURCE}"]),
        "decoder_vocab_size": weights["final_logits_bias"].numel(),
        "share_encoder_decoder_embeddings": joint,
        "tie_word_embeddings": joint,
        "d_model": shape.d_model,
        "encoder_layers": shape.encoder_layers,
        "decoder_layers": shape.decoder_layers,
        "encoder_attention_heads": shape.heads,
        "decoder_attention_heads": shape.heads,
        "encoder_ffn_dim": shape.d_ff,
        "decoder_ffn_dim": shape.decoder_d_ff or shape.d_ff,
        "activation_function": shape.activation,
        "scale_embedding": shape.scale_embeddings,
        "max_position_embeddings": shape.max_positions,
        "dropout": shape.dropout,
        "attention_dropout": shape.attention_dropout,
        "activation_dropout": shape.activation_dropout,
    }
    # transformers would suppress a language's token even where `forced_bos_token_id` asks for it.
    forced = (
        vocabulary.target.language_ids.values() if tokens.language_tokens == "both_sides" else ()
    )
    generation = ids | {
        "forced_eos_token_id": tokens.eos_id,
        "num_beams": config.search.beam,
        "length_penalty": config.search.lenpen,
        "renormalize_logits": tokens.renormalise,
        "max_length": min(258, shape.max_positions),
        "suppress_tokens": [index for index in vocabulary.target.banned_ids if index not in forced],
        "begin_suppress_tokens": [tokens.eos_id],
    }
    source, target = ({p: i for i, p in enumerate(distinct_pieces(c))} for c in vocabulary)
    tokeniser = {
        "tokenizer_class": "MarianTokenizer",
        "source_lang": config.source_lang,
        "target_lang": config.target_lang,
        "separate_vocabs": source != target,
        "model_max_length": shape.max_positions,
        "clean_up_tokenization_spaces": False,
        **({"bos_token": "<s>"} if "<s>" in target else {}),
    }
    files = {"config": settings, "generation_config": generation, "tokenizer_config": tokeniser}
    for name, value in (files | {"vocab": source, "target_vocab": target}).items():
        write_json(folder / f"{name}.json", value)
