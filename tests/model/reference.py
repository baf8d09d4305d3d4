"""Run our model's weights through `torch.nn.Transformer`, as a plain and padded reference."""

import math
import warnings

import torch
from torch import nn
from torch.nn import functional as F
from torch.nn.utils.rnn import pad_sequence

from tests.helpers import PAD, START


def paper_positions(length, d_model):
    def entry(position, column):
        angle = position / 10000 ** (2 * (column // 2) / d_model)
        return math.cos(angle) if column % 2 else math.sin(angle)

    return torch.tensor([[entry(p, c) for c in range(d_model)] for p in range(length)])


def _torch_weights(ours, shape):
    """Return our parameters under PyTorch's names. Gradients flow back to ours."""
    weights = {}

    def copy(theirs, *names):
        for kind in ("weight", "bias"):
            parts = [
                ours.get(f"{name}.{kind}", torch.zeros(len(ours[f"{name}.weight"])))
                for name in names
            ]
            weights[theirs + kind] = torch.cat(parts)

    for stack, depth in (("encoder", shape.encoder_layers), ("decoder", shape.decoder_layers)):
        if shape.pre_norm:
            copy(f"{stack}.norm.", f"{stack}.final_norm")
        for layer in (f"{stack}.layers.{index}" for index in range(depth)):
            copy(f"{layer}.self_attn.in_proj_", f"{layer}.self_attention.query_key_value")
            copy(f"{layer}.self_attn.out_proj.", f"{layer}.self_attention.output")
            copy(f"{layer}.linear1.", f"{layer}.feed_forward.inner")
            copy(f"{layer}.linear2.", f"{layer}.feed_forward.output")
            sublayers = ["self_attention", "feed_forward"]
            if stack == "decoder":
                sublayers.insert(1, "cross_attention")
                cross = f"{layer}.cross_attention"
                copy(f"{layer}.multihead_attn.in_proj_", f"{cross}.query", f"{cross}.key_value")
                copy(f"{layer}.multihead_attn.out_proj.", f"{cross}.output")
            for number, sublayer in enumerate(sublayers, start=1):
                copy(f"{layer}.norm{number}.", f"{layer}.around_{sublayer}.norm")
    return weights


def reference_logits(model, sources, targets):
    """Return the logits [target tokens, vocabulary], sentence after sentence."""
    shape, ours = model.config.architecture, dict(model.named_parameters())
    with warnings.catch_warnings(action="ignore"):  # PyTorch warns of an unused fast path.
        reference = nn.Transformer(
            *(shape.d_model, shape.heads, shape.encoder_layers, shape.decoder_layers, shape.d_ff),
            dropout=0.0,
            activation={"relu": F.relu, "gelu": F.gelu, "swish": F.silu}[shape.activation],
            batch_first=True,
            norm_first=shape.pre_norm,
        )
    if not shape.pre_norm:
        reference.encoder.norm = reference.decoder.norm = None

    def matrix(*names):
        return next(ours[key] for name in names if (key := f"embeddings.{name}") in ours)

    def embed(sentences, table, stack):
        ids = pad_sequence(list(map(torch.tensor, sentences)), True, PAD)
        positions = ours.get(
            f"{stack}.positions.table", paper_positions(ids.size(1), shape.d_model)
        )
        return table[ids] * math.sqrt(shape.d_model) + positions[: ids.size(1)], ids == PAD

    source, source_padding = embed(sources, matrix("source", "shared"), "encoder")
    shifted = [[START, *target[:-1]] for target in targets]
    target, target_padding = embed(shifted, matrix("target", "shared"), "decoder")
    masks = {
        "tgt_mask": torch.ones(target.size(1), target.size(1), dtype=torch.bool).triu(1),
        "src_key_padding_mask": source_padding,
        "memory_key_padding_mask": source_padding,
        "tgt_key_padding_mask": target_padding,
    }
    weights = _torch_weights(ours, shape)
    states = torch.func.functional_call(reference, weights, (source, target), masks, strict=True)
    output = matrix("output", "target", "shared")
    return F.linear(states, output, ours.get("output_bias"))[~target_padding]
