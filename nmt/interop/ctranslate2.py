"""Write a model in CTranslate2's format."""

import copy
import itertools
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
from torch import Tensor

from nmt.errors import import_extra
from nmt.interop.scripts import distinct_pieces, write_script
from nmt.model.languages import ModelLanguages
from nmt.model.layers import GatedFeedForward
from nmt.model.positions import RelativePositions
from nmt.model.shortlist import Shortlists
from nmt.model.transformer import Transformer
from nmt.registry import with_part_settings
from nmt.text.lines import encode_lines
from nmt.tokenizers.base import Vocabulary

_ACTIVATIONS = {"relu": "RELU", "gelu": "GELU", "gelu_tanh": "GELUTanh", "swish": "SWISH"}


def write_vocabulary_map(folder: Path, shortlists: Shortlists, vocabulary: Vocabulary) -> None:
    """Write a shortlist as vmap.txt. A line has a source piece, a tab, and the targets it allows.

    The line without a source piece applies to every source. All target languages share one map.
    """
    source, target = map(distinct_pieces, vocabulary)
    lists, ids = shortlists.by_target.values(), {piece: index for index, piece in enumerate(target)}
    common = {int(index) for own in lists for index in own.common}
    allowed = {"": common | set(vocabulary.target.banned_ids)}
    for index, piece in enumerate(source):
        likely = (own.by_source.gather(np.array([index]))[0].tolist() for own in lists)
        itself = [ids[piece]] if piece in ids else []
        allowed[piece] = set(itertools.chain(itself, *likely)) - allowed[""]

    def is_writable(piece: str) -> bool:
        return not set(piece) & set(" \t\r\n")

    lines = (
        f"{piece}\t" + " ".join(filter(is_writable, (target[index] for index in sorted(own))))
        for piece, own in allowed.items()
        if own and is_writable(piece)
    )
    (folder / "vmap.txt").write_bytes(encode_lines(lines))


def write(folder: Path, model: Transformer, vocabulary: Vocabulary, quantization: str) -> None:
    specs = import_extra("ctranslate2", "This export").specs
    if quantization == "int8":  # CTranslate2 scales the arrays in place, and they are views.
        model = copy.deepcopy(model)
    shape, tokens, search = model.config.architecture, model.config.tokens, model.config.search
    feed_forward = model.encoder.layers[0].feed_forward
    options = {
        "num_heads": shape.heads,
        "pre_norm": shape.pre_norm,
        "activation": getattr(specs.Activation, _ACTIVATIONS[feed_forward.activation.__name__]),
        "layernorm_embedding": shape.embedding_norm,
        "ffn_glu": isinstance(feed_forward, GatedFeedForward),
        "rms_norm": shape.norm == "rms_norm",
        "relative_attention_bias": shape.positions == "relative",
    }
    if shape.key_width * shape.heads != shape.d_model:
        options["head_dim"] = shape.key_width
    if shape.positions == "rotary":
        base = with_part_settings(shape).parts["rotary"]["base"]
        # A `rotary_dim` of 0 rotates all dimensions.
        options |= {"rotary_dim": 0, "rotary_interleave": False, "rotary_base": base}
    spec = specs.TransformerSpec(
        specs.TransformerEncoderSpec(shape.encoder_layers, **options),
        specs.TransformerDecoderSpec(shape.decoder_layers, **options),
    )
    _fill_stack(spec.encoder, model.encoder)
    _fill_stack(spec.decoder, model.decoder)
    spec.encoder.embeddings[0].weight = _array(model.source_weight)
    spec.decoder.embeddings.weight = _array(model.target_weight)
    _fill_linear(spec.decoder.projection, model.output_weight, model.output_bias)
    spec.decoder.start_from_zero_embedding = tokens.start_id is None
    if shape.scale_output:
        spec.decoder.scale_outputs = shape.d_model**-0.5

    source, target = map(distinct_pieces, vocabulary)
    spec.register_source_vocabulary(source)
    spec.register_target_vocabulary(target)
    spec.config.add_source_eos = True
    spec.config.unk_token, spec.config.eos_token = target[tokens.unk_id], target[tokens.eos_id]
    spec.config.decoder_start_token = target[tokens.start_id or 0]
    spec.config.layer_norm_epsilon = shape.norm_eps
    spec.validate()
    spec.optimize(quantization=quantization)
    spec.save(str(folder))

    write_script(
        folder,
        "for_ctranslate2",
        ModelLanguages(model.config, vocabulary),
        lenpen=search.lenpen,
        shortlist=search.shortlist and (folder / "vmap.txt").exists(),
        banned=[target[index] for index in vocabulary.target.banned_ids],
    )


def log_probs(
    script: dict[str, Any],
    text: str,
    tag: Sequence[int],
    vocabulary: Vocabulary,
    ids: Sequence[int],
) -> list[float]:
    """Return the export's log-probabilities of `ids` and the end token. `tag` starts the source."""
    source = vocabulary.source.pieces(tag) + script["split"](text)
    target = vocabulary.target.pieces(ids)
    return script["translator"].score_batch([source], [target])[0].log_probs


def _array(tensor: Tensor) -> np.ndarray:
    return tensor.detach().numpy()


def _fill_linear(spec: Any, weight: Tensor, bias: Tensor | None) -> None:
    spec.weight = _array(weight)
    if bias is not None:
        spec.bias = _array(bias)


def _fill_norm(spec: Any, norm: Any) -> None:
    spec.gamma = _array(norm.weight)
    if hasattr(spec, "beta"):
        spec.beta = _array(norm.bias)


def _fill_stack(spec: Any, stack: Any) -> None:
    spec.scale_embeddings = stack.scale != 1.0
    if isinstance(stack.positions, RelativePositions):
        for layer in spec.layer:
            attention, farthest = layer.self_attention, stack.positions.max_distance
            attention.relative_attention_bias = _array(stack.positions.table)
            attention.relative_attention_max_distance = np.int32(farthest)
    elif not stack.has_rotation:  # Store nmt's table, as CTranslate2's starts at position 1.
        spec.position_encodings.encodings = _array(stack.positions.table[stack.positions.offset :])
    if hasattr(spec, "layer_norm"):
        _fill_norm(spec.layer_norm, stack.final_norm)
    if hasattr(spec, "layernorm_embedding"):
        _fill_norm(spec.layernorm_embedding, stack.embedding_norm)
    for theirs, ours in zip(spec.layer, stack.layers, strict=True):
        _fill_norm(theirs.self_attention.layer_norm, ours.around_self_attention.norm)
        _fill_norm(theirs.ffn.layer_norm, ours.around_feed_forward.norm)
        specs = [*theirs.self_attention.linear, theirs.ffn.linear_0, theirs.ffn.linear_1]
        linears = [ours.self_attention.query_key_value, ours.self_attention.output]
        linears += [ours.feed_forward.inner, ours.feed_forward.output]
        if isinstance(ours.feed_forward, GatedFeedForward):
            specs.append(theirs.ffn.linear_0_noact)
            linears.append(ours.feed_forward.gated)
        if cross := getattr(ours, "cross_attention", None):
            _fill_norm(theirs.attention.layer_norm, ours.around_cross_attention.norm)
            specs += theirs.attention.linear
            linears += [cross.query, cross.key_value, cross.output]
        for linear_spec, linear in zip(specs, linears, strict=True):
            _fill_linear(linear_spec, linear.weight, linear.bias)
