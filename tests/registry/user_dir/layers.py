"""These plug-ins do the awkward things that real ones do."""

import torch
from torch import nn
from torch.nn import functional as F

import nmt
from nmt.parts import DecoderLayer, EncoderLayer, FeedForward, Residual


@nmt.register("activation", "squared_relu")
def squared_relu(x):
    return x.relu().square()


@nmt.register("norm", "scale_norm")
class ScaleNorm(nn.Module):
    def __init__(self, config):
        super().__init__()
        self.gain = nn.Parameter(torch.tensor(config.d_model**0.5))

    def forward(self, x):
        return self.gain * F.normalize(x, dim=-1)


@nmt.register("feed_forward", "experts")
class Experts(nn.Module):
    """It leaves parameters unused, reads a layer's weight itself, and keeps an integer count."""

    def __init__(self, config, d_ff, experts: int = 2):
        super().__init__()
        self.router = nn.Linear(config.d_model, experts, bias=False)
        self.experts = nn.ModuleList(FeedForward(config, d_ff) for _ in range(experts))
        self.never_used = nn.Linear(2, 2)
        self.register_buffer("tokens_seen", torch.tensor(0))

    def forward(self, x):
        if self.training:
            self.tokens_seen += len(x)
        shares = F.linear(x, self.router.weight).softmax(-1)
        return sum(shares[:, [n]] * expert(x) for n, expert in enumerate(self.experts))


@nmt.register("positions", "ramp")
class Ramp(nn.Module):
    """Its table is a constant that the weights file does not hold."""

    def __init__(self, config):
        super().__init__()
        angles = torch.arange(config.max_positions)[:, None] / torch.arange(1, config.d_model + 1)
        self.register_buffer("table", angles.sin(), persistent=False)

    def forward(self, positions):
        return self.table[positions]


@nmt.register("encoder_layer", "twice")
class FeedForwardTwice(EncoderLayer):
    """Two names share one block's weights."""

    def __init__(self, config):
        super().__init__(config)
        self.first, self.around_first = self.feed_forward, Residual(config)

    def forward(self, x, layout):
        return super().forward(self.around_first(self.first, x), layout)


@nmt.register("decoder_layer", "source_first")
class SourceFirst(DecoderLayer):
    def forward(self, x, layout, source, cache):
        x = self.around_cross_attention(self.cross_attention, x, layout, source)
        x = self.around_self_attention(self.self_attention, x, layout, cache)
        return self.around_feed_forward(self.feed_forward, x)
