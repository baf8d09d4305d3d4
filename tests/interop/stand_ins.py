"""Make small random models and token files in other toolkits' layouts."""

import argparse
import json

import numpy as np
import torch
import transformers

from tests.interop.common import learn_pieces, pieces_of, shake

SHAPE = {
    "vocab_size": 20, "d_model": 16, "encoder_layers": 2, "decoder_layers": 1,
    "encoder_ffn_dim": 24,
    "decoder_ffn_dim": 20, "encoder_attention_heads": 2, "decoder_attention_heads": 2,
    "max_position_embeddings": 30,
}  # fmt: skip


def stand_in(pre_norm=True, **shape):
    """Return a model, and a checkpoint of it in fairseq's layout."""
    settings = {"arch": "transformer", "share_all_embeddings": True}
    settings["activation_fn"] = "relu" if pre_norm else "gelu"
    settings["no_scale_embedding"] = not pre_norm
    for stack in ("encoder", "decoder"):
        own = {"attention_heads": 2, "normalize_before": pre_norm, "learned_pos": not pre_norm}
        settings |= {f"{stack}_{key}": value for key, value in own.items()}
    family = "M2M100" if pre_norm else "Bart"
    config = getattr(transformers, f"{family}Config")(**SHAPE | shape)
    model = shake(
        getattr(transformers, f"{family}ForConditionalGeneration")(config).requires_grad_()
    )
    vars(model).get("_buffers", {}).get("final_logits_bias", torch.zeros(1)).zero_()
    weights = {k: v for k, v in model.model.state_dict().items() if k != "shared.weight"}
    weights |= {f"{stack}.version": torch.tensor([3.0]) for stack in ("encoder", "decoder")}
    return model, {"cfg": {"model": argparse.Namespace(**settings)}, "model": weights}


def write_token_files(folder, name, sentences):
    ids = np.array([token for sentence in sentences for token in sentence], "<u2")
    lengths = np.array(list(map(len, sentences)), "<i4")
    header = (
        b"MMIDIDX\0\0" + (1).to_bytes(8, "little") + b"\x08" + len(lengths).to_bytes(8, "little")
    )
    starts = 2 * (lengths.cumsum(dtype="<i8") - lengths)
    (folder / f"{name}.idx").write_bytes(header + lengths.tobytes() + starts.tobytes())
    (folder / f"{name}.bin").write_bytes(ids.tobytes())


def make_marian(folder, separate=False, tags=(), **changes):
    folder.mkdir()
    sides = [
        pieces_of(learn_pieces(folder / f"{side}.spm", lang))
        for side, lang in (("source", "en"), ("target", "de"))
    ]
    if not separate:
        sides = [sorted({*sides[0], *sides[1]})] * 2
    else:  # The special ids are the same on both sides.
        sides = [[*side[:60], "<pad>", *side[60:]] for side in sides]
    source, target = (dict.fromkeys(["</s>", "<unk>", *tags, *side, "<pad>"]) for side in sides)
    for name, pieces in (("vocab", source), ("target_vocab", target)):
        (folder / f"{name}.json").write_text(json.dumps({p: i for i, p in enumerate(pieces)}))
    files = [
        str(folder / name)
        for name in ("source.spm", "target.spm", "vocab.json", "target_vocab.json")
    ]
    tokenizer = transformers.MarianTokenizer(*files, "en", "de", separate_vocabs=separate)
    pad = list(source).index("<pad>")
    settings = {
        "vocab_size": len(source), "decoder_vocab_size": len(target), "d_model": 16,
        "encoder_layers": 2, "decoder_layers": 1, "encoder_ffn_dim": 24, "decoder_ffn_dim": 20,
        "encoder_attention_heads": 2, "decoder_attention_heads": 2, "max_position_embeddings": 128,
        "activation_function": "swish", "scale_embedding": True, "pad_token_id": pad,
        "decoder_start_token_id": pad, "share_encoder_decoder_embeddings": not separate,
    }  # fmt: skip
    shake(
        transformers.MarianMTModel(transformers.MarianConfig(**settings | changes))
    ).save_pretrained(folder)
    tokenizer.save_pretrained(folder)
    return transformers.MarianMTModel.from_pretrained(folder), tokenizer
