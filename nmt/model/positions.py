"""These parts are the positional encodings (section 3.5 of Vaswani et al., 2017).

A part of this kind maps positions [tokens] to what is added to the embeddings [tokens, d_model],
or to None. If it has a method `rotate`, self-attention applies that to its queries and keys.
If it has a method `score_bias`, self-attention adds that to its scores.
"""

import math
from typing import Annotated

import torch
from annotated_types import Ge, Gt, Le
from torch import Tensor, nn
from torch.nn import functional as F

from nmt import limits
from nmt.config.sections.model import Architecture
from nmt.errors import NmtError
from nmt.registry import register


def _angles(rows: int, pairs: int, steps: int, base: float = 10000.0) -> Tensor:
    """Return position / base^(i / steps) for each pair of dimensions i, as [rows, pairs]."""
    i = torch.arange(pairs, dtype=torch.float64, device="cpu")
    return torch.arange(rows, dtype=torch.float64, device="cpu")[:, None] * base ** (-i / steps)


def sinusoids(rows: int, d_model: int, kind: str) -> Tensor:
    """Return [rows, d_model]. The paper has sin(pos / 10000^(2i/d)) at 2i, and cos at 2i + 1."""
    if d_model % 2:
        raise NmtError(f"model.d_model must be even for sinusoids, not {d_model}.")
    half = d_model // 2
    angles = _angles(rows, half, half - 1 if kind == "halves_inclusive" else half)
    interleaved = kind == "sinusoidal"
    return torch.stack([angles.sin(), angles.cos()], dim=2 if interleaved else 1).flatten(1).float()


@register("positions", "learned")
@register("positions", "halves_inclusive")
@register("positions", "halves")
@register("positions", "sinusoidal")
class PositionTable(nn.Module):
    table: Tensor  # [position_offset + max_positions, d_model]

    def __init__(self, config: Architecture) -> None:
        super().__init__()
        self.offset = config.position_offset
        rows = config.position_offset + config.max_positions
        if config.positions == "learned":
            self.table = nn.Parameter(torch.empty(rows, config.d_model))
        else:
            table = sinusoids(rows, config.d_model, config.positions)
            self.register_buffer("table", table, persistent=False)

    def forward(self, positions: Tensor) -> Tensor:
        return F.embedding(positions, self.table[self.offset :])


@register("positions", "rotary")
class RotaryPositions(nn.Module):
    """Queries and keys are rotated by an angle that grows with their position (Su et al., 2021).

    Their product then depends on their distance alone. Dimension i is paired with i + d_k / 2.
    """

    cos: Tensor  # [max_positions, 1, d_k / 2]
    sin: Tensor

    def __init__(self, config: Architecture, base: Annotated[float, Gt(1)] = 10000.0) -> None:
        super().__init__()
        if config.key_width % 2:
            raise NmtError(
                f"Rotary positions need keys of even width, not {config.key_width}. Set model.d_k."
            )
        half = config.key_width // 2
        angles = _angles(config.max_positions, half, half, base)[:, None]
        self.register_buffer("cos", angles.cos().float(), persistent=False)
        self.register_buffer("sin", angles.sin().float(), persistent=False)

    def forward(self, positions: Tensor) -> None:
        return None

    def rotate(self, x: Tensor, positions: Tensor) -> Tensor:
        """Apply the rotary encoding to queries or keys [tokens, heads, d_k]."""
        cos, sin = self.cos[positions], self.sin[positions]
        first, second = x.chunk(2, dim=-1)
        return torch.cat([first * cos - second * sin, second * cos + first * sin], -1).to(x.dtype)


@register("positions", "relative")
class RelativePositions(nn.Module):
    """Each head learns a bias for how far a key lies from its query (Raffel et al., 2020).

    Near distances have a bucket each, and far ones share buckets that widen towards
    `max_distance`. All layers of a stack use the one table.
    """

    both_ways: Tensor  # [2 * max_distance + 1] has each distance's bucket, from -max_distance.
    backwards: Tensor  # A decoder uses these buckets, since its keys never lie ahead.

    def __init__(
        self,
        config: Architecture,
        buckets: Annotated[int, Ge(4), Le(limits.POSITIONS)] = 32,
        max_distance: Annotated[int, Le(limits.POSITIONS)] = 128,
    ) -> None:
        super().__init__()
        if max_distance <= buckets // 2:
            raise NmtError(
                f"model.parts.relative.max_distance must be over {buckets // 2}, half the buckets."
            )
        self.max_distance = max_distance
        self.table = nn.Parameter(torch.empty(buckets, config.heads))
        distances, half = torch.arange(-max_distance, max_distance + 1, device="cpu"), buckets // 2
        both_ways = self._bucket(distances.abs(), half) + half * (distances > 0)
        backwards = self._bucket((-distances).clamp(min=0), buckets)
        self.register_buffer("both_ways", both_ways, persistent=False)
        self.register_buffer("backwards", backwards, persistent=False)

    def _bucket(self, distances: Tensor, buckets: int) -> Tensor:
        exact = buckets // 2
        share = (distances.clamp(min=exact) / exact).log() / math.log(self.max_distance / exact)
        far = exact + (share * (buckets - exact)).long()
        return torch.where(distances < exact, distances, far.clamp(max=buckets - 1))

    def initialise(self) -> None:
        nn.init.normal_(self.table)

    def forward(self, positions: Tensor) -> None:
        return None

    def score_bias(self, distances: Tensor, causal: bool) -> Tensor:
        """Map each key's position minus its query's [queries, keys] to [queries, keys, heads]."""
        buckets = self.backwards if causal else self.both_ways
        places = distances.clamp(-self.max_distance, self.max_distance) + self.max_distance
        return F.embedding(buckets[places], self.table)
