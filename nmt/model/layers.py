"""Define the encoder and decoder layers (section 3.1) and the feed-forward networks (section 3.3).

Activations are [tokens, d_model] throughout: see `Layout`. The paper's choices come first, and
the other built-in parts after them.
"""

import dataclasses
from collections.abc import Callable

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from nmt.config.sections.model import Architecture
from nmt.errors import NmtError
from nmt.model.attention import CrossAttention, SelfAttention, initialise_linear_layers
from nmt.model.attention_backends import KeysValues
from nmt.model.kv_cache import KVCache
from nmt.model.layout import Layout
from nmt.registry import bind, register

_DROPOUT_LEVELS = 1 << 16


@register("encoder_layer", "standard")
class EncoderLayer(nn.Module):
    def __init__(self, config: Architecture) -> None:
        super().__init__()
        self.self_attention = SelfAttention(config, causal=False)
        self.around_self_attention = Residual(config)
        self.feed_forward = make_feed_forward(config, config.d_ff)
        self.around_feed_forward = Residual(config)

    def forward(self, x: Tensor, layout: Layout) -> Tensor:
        x = self.around_self_attention(self.self_attention, x, layout)
        return self.around_feed_forward(self.feed_forward, x)


@register("decoder_layer", "standard")
class DecoderLayer(nn.Module):
    def __init__(self, config: Architecture) -> None:
        super().__init__()
        self.self_attention = SelfAttention(config, causal=True)
        self.around_self_attention = Residual(config)
        self.cross_attention = CrossAttention(config)
        self.around_cross_attention = Residual(config)
        self.feed_forward = make_feed_forward(config, config.decoder_d_ff or config.d_ff)
        self.around_feed_forward = Residual(config)

    def project_source(self, encoded: Tensor, layout: Layout) -> KeysValues:
        """Turn the encoder's output into the `source` that `forward` takes."""
        return self.cross_attention.project_source(encoded, layout)

    def forward(
        self, x: Tensor, layout: Layout, source: KeysValues, cache: KVCache | None
    ) -> Tensor:
        x = self.around_self_attention(self.self_attention, x, layout, cache)
        x = self.around_cross_attention(self.cross_attention, x, layout, source)
        return self.around_feed_forward(self.feed_forward, x)


class Residual(nn.Module):
    """Compute Norm(x + Dropout(Sublayer(x))), or in pre-norm x + Dropout(Sublayer(Norm(x)))."""

    def __init__(self, config: Architecture) -> None:
        super().__init__()
        self.pre_norm = config.pre_norm
        self.norm = make_norm(config)
        self.dropout = Dropout(config.dropout)

    def forward(self, sublayer: Callable[..., Tensor], x: Tensor, *context: object) -> Tensor:
        if self.pre_norm:
            return x + self.dropout(sublayer(self.norm(x), *context))
        # Autocast on a GPU gives a norm's output in float32, whatever the residual stream's type.
        return self.norm(x + self.dropout(sublayer(x, *context))).to(x.dtype)


@register("feed_forward", "standard")
class FeedForward(nn.Module):
    """Compute FFN(x) = max(0, x W_1 + b_1) W_2 + b_2, or the same with another activation."""

    def __init__(self, config: Architecture, d_ff: int) -> None:
        super().__init__()
        self.inner = nn.Linear(config.d_model, d_ff, config.feed_forward_bias)
        self.activation = make_activation(config)
        self.dropout = Dropout(config.activation_dropout)
        self.output = nn.Linear(d_ff, config.d_model, config.feed_forward_bias)

    def initialise(self) -> None:
        initialise_linear_layers(self.inner, self.output)

    def forward(self, x: Tensor) -> Tensor:
        return self.output(self.dropout(self.activation(self.inner(x))))


@register("activation", "relu")
def relu(x: Tensor) -> Tensor:
    return x.relu()


@register("norm", "layer_norm")
def layer_norm(config: Architecture) -> nn.Module:
    return nn.LayerNorm(config.d_model, config.norm_eps)


class Dropout(nn.Module):
    """This dropout draws fewer random numbers on a CPU, where drawing takes most of the time."""

    def __init__(self, rate: float) -> None:
        super().__init__()
        self.rate = rate

    def forward(self, x: Tensor) -> Tensor:
        if not self.training or self.rate == 0:
            return x
        if x.device.type != "cpu" or torch.compiler.is_compiling():
            return F.dropout(x, self.rate)
        # One 64-bit draw gives four 16-bit numbers, so the rate is exact to 1 part in 65,536.
        draws = torch.empty((x.numel() + 3) // 4, dtype=torch.int64).random_(-(1 << 63), None)
        levels = draws.view(torch.int16)[: x.numel()].view(x.shape)
        dropped = min(round(self.rate * _DROPOUT_LEVELS), _DROPOUT_LEVELS - 1)
        kept = torch.ge(levels, dropped - _DROPOUT_LEVELS // 2, out=torch.empty_like(x))
        return x * kept.mul_(_DROPOUT_LEVELS / (_DROPOUT_LEVELS - dropped))


def make_feed_forward(config: Architecture, d_ff: int) -> nn.Module:
    return bind("feed_forward", config.feed_forward, config.parts)(config, d_ff)


def make_activation(config: Architecture) -> Callable[[Tensor], Tensor]:
    return bind("activation", config.activation, config.parts)


def make_norm(config: Architecture) -> nn.Module:
    return bind("norm", config.norm, config.parts)(config)


@register("activation", "gelu")
def gelu(x: Tensor) -> Tensor:
    return F.gelu(x)


@register("activation", "gelu_tanh")
def gelu_tanh(x: Tensor) -> Tensor:
    return F.gelu(x, approximate="tanh")


@register("activation", "swish")
def swish(x: Tensor) -> Tensor:
    return F.silu(x)


@register("norm", "rms_norm")
def rms_norm(config: Architecture) -> nn.Module:
    """Return RMSNorm, which computes x / sqrt(mean(x^2)) times a gain (Zhang and Sennrich, 2019).

    Unlike LayerNorm, it does not centre and has no bias.
    """
    return nn.RMSNorm(config.d_model, config.norm_eps)


@register("feed_forward", "gated")
class GatedFeedForward(FeedForward):
    """Compute (activation(x W + b) * (x V + c)) W_2 + b_2 (Shazeer, 2020)."""

    def __init__(self, config: Architecture, d_ff: int) -> None:
        super().__init__(config, d_ff)
        self.gated = nn.Linear(config.d_model, d_ff, config.feed_forward_bias)

    def initialise(self) -> None:
        initialise_linear_layers(self.inner, self.output, self.gated)

    def forward(self, x: Tensor) -> Tensor:
        return self.output(self.dropout(self.activation(self.inner(x)) * self.gated(x)))


@register("feed_forward", "swiglu")
def swiglu(config: Architecture, d_ff: int) -> nn.Module:
    return _gated_by("swish", config, d_ff)


@register("feed_forward", "geglu")
def geglu(config: Architecture, d_ff: int) -> nn.Module:
    return _gated_by("gelu", config, d_ff)


def _gated_by(activation: str, config: Architecture, d_ff: int) -> nn.Module:
    if config.activation not in (activation, Architecture.activation):
        raise NmtError(
            f"model.feed_forward={config.feed_forward} always uses {activation}. For "
            f"model.activation={config.activation}, set model.feed_forward=gated."
        )
    return GatedFeedForward(dataclasses.replace(config, activation=activation), d_ff)
