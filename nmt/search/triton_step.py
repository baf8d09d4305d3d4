"""Take a decoding step, and choose its best tokens, with nmt's Triton kernels.

Importing this module imports Triton.
"""

import functools
import weakref
from collections.abc import Callable
from typing import Any

from torch import Tensor, nn

from nmt.kernels.cuda.cache_attention import attend
from nmt.kernels.cuda.residual_norm import add_and_norm
from nmt.kernels.cuda.top_k import banned_mask, top_k_log_probs
from nmt.model.layout import Layout, to_device
from nmt.model.packing import is_exactly
from nmt.model.transformer import Transformer
from nmt.search.beams import Beams
from nmt.search.bookkeeping import Live
from nmt.search.logits_processors import LogitsProcessors
from nmt.search.step import StepInputs, Tables, target_score_bias

# This maps the residual stream and a sublayer's output to the new stream and the next input.
Connection = Callable[[Tensor, Tensor], tuple[Tensor, Tensor]]


class TritonStep:
    """This step runs models with standard layers, and copies nothing out of the KV caches."""

    def __init__(self, model: Transformer) -> None:
        self.model, shape, layers = model, model.config.architecture, model.decoder.layers
        self.heads = shape.heads
        norms = [
            each.norm
            for own in layers
            for each in (
                own.around_self_attention,
                own.around_cross_attention,
                own.around_feed_forward,
            )
        ]
        self.first_norm: nn.Module = nn.Identity()
        if shape.pre_norm:  # Then each sum is followed by the next sublayer's norm.
            self.first_norm, *norms = *norms, model.decoder.final_norm
        self.connections = [_connection(norm, shape.pre_norm) for norm in norms]

    def __call__(self, inputs: StepInputs, tables: Tables) -> Tensor:
        model, connections = self.model, iter(self.connections)
        of_target = inputs.target_entries, inputs.positions, self.heads
        of_source = inputs.source_entries, inputs.source_lengths, self.heads
        bias = target_score_bias(model, inputs) if model.decoder.has_score_bias else None
        stream, layout = model.embed_target(inputs.tokens, Layout.one_token_a_row(inputs.positions))
        x = self.first_norm(stream)
        for layer, target, source in zip(
            model.decoder.layers, tables.target, tables.source, strict=True
        ):
            own, cross = layer.self_attention, layer.cross_attention
            projected = own.query_key_value(x)
            if layout.rotate is not None:
                projected = own.apply_rotary(projected, layout)
            attended = attend(projected, target, *of_target, bias)
            stream, x = next(connections)(stream, own.output(attended))
            attended = attend(cross.query(x), source, *of_source)
            stream, x = next(connections)(stream, cross.output(attended))
            stream, x = next(connections)(stream, layer.feed_forward(x))
        return model.scaled(x)


def _connection(norm: Any, pre_norm: bool) -> Connection:
    if is_exactly(norm, nn.LayerNorm) or is_exactly(norm, nn.RMSNorm):
        bias = getattr(norm, "bias", None)
        return functools.partial(
            add_and_norm, gain=norm.weight, bias=bias, eps=norm.eps, pre_norm=pre_norm
        )
    raise TypeError(f"there is no kernel for {type(norm).__name__}.")


_MASKS = weakref.WeakKeyDictionary[LogitsProcessors, Tensor]()


def fused_top_k(
    logits: Tensor, processors: LogitsProcessors, beams: Beams, live: Live, k: int
) -> tuple[Tensor, Tensor]:
    """Give what log-softmax, the processors and top-k give, without storing log-probabilities."""
    if processors not in _MASKS:
        _MASKS[processors] = banned_mask(processors.banned, logits.size(1))
    rules = to_device(processors.as_rules(beams, live), logits.device)
    how = processors.eos, processors.tokens.renormalise
    return top_k_log_probs(logits, _MASKS[processors], rules, k, *how)
