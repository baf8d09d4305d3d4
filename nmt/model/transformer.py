"""The Transformer: embeddings, the encoder and decoder stacks, and the output layer."""

import math
from collections.abc import Sequence
from typing import Generic, TypeVar, cast

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from nmt.config import Architecture
from nmt.model.config import ModelConfig
from nmt.model.dropout import Dropout
from nmt.model.layers import Cache, DecoderLayer, EncoderLayer, Memory
from nmt.model.layout import Layout
from nmt.model.positions import Positions

Layer = TypeVar("Layer", EncoderLayer, DecoderLayer)

# For each kind of tying, the stored matrix that serves as source, target and output embedding.
_EMBEDDING_NAMES = {
    "all": ("shared", "shared", "shared"),
    "target": ("source", "target", "target"),
    "none": ("source", "target", "output"),
}


class Stack(nn.Module, Generic[Layer]):
    """N identical layers, and what lies below and above them."""

    def __init__(self, config: Architecture, layers: list[Layer]) -> None:
        super().__init__()

        def norm_if(wanted: bool) -> nn.Module:
            return nn.LayerNorm(config.d_model, config.norm_eps) if wanted else nn.Identity()

        self.scale = math.sqrt(config.d_model) if config.scale_embeddings else 1.0
        self.positions = Positions(config)
        self.embedding_norm = norm_if(config.embedding_norm)
        self.dropout = Dropout(config.dropout)
        self.layers: Sequence[Layer] = cast(Sequence[Layer], nn.ModuleList(layers))
        self.final_norm = norm_if(config.pre_norm)

    def add_positions(self, embedded: Tensor, layout: Layout) -> Tensor:
        x = torch.add(self.positions(layout.positions), embedded, alpha=self.scale)
        return self.dropout(self.embedding_norm(x))


class Transformer(nn.Module):
    """Its weights are undefined until `initialise` is called or stored ones are loaded."""

    def __init__(self, config: ModelConfig) -> None:
        super().__init__()
        self.config = config
        shape, tokens = config.architecture, config.tokens
        names = _EMBEDDING_NAMES[shape.tie_embeddings]
        self._source, self._target, self._output = names
        sizes = (tokens.source_vocab_size, tokens.target_vocab_size, tokens.target_vocab_size)
        self.embeddings = nn.ParameterDict(
            {
                name: torch.empty(size, shape.d_model)
                for name, size in zip(names, sizes, strict=True)
            }
        )
        self.encoder = Stack(shape, [EncoderLayer(shape) for _ in range(shape.encoder_layers)])
        self.decoder = Stack(shape, [DecoderLayer(shape) for _ in range(shape.decoder_layers)])
        self.output_bias = nn.Parameter(torch.zeros(sizes[2])) if shape.output_bias else None

    @property
    def source_weight(self) -> Tensor:
        return self.embeddings[self._source]

    @property
    def target_weight(self) -> Tensor:
        return self.embeddings[self._target]

    @property
    def output_weight(self) -> Tensor:
        """[target vocabulary, d_model]"""
        return self.embeddings[self._output]

    @property
    def device(self) -> torch.device:
        return self.output_weight.device

    def count_parameters(self) -> int:
        return sum(parameter.numel() for parameter in self.parameters())

    def initialise(self) -> "Transformer":
        """The paper gives no rule. Scaled embeddings get unit variance, and matrices Glorot's."""
        for module in self.modules():
            if isinstance(module, nn.Linear):
                nn.init.xavier_uniform_(module.weight)
                if module.bias is not None:
                    nn.init.zeros_(module.bias)
        tables = [*self.encoder.positions.parameters(), *self.decoder.positions.parameters()]
        for table in [*self.embeddings.values(), *tables]:
            nn.init.normal_(table, std=self.config.architecture.d_model**-0.5)
        return self

    def encode(self, source: Tensor, layout: Layout) -> list[Memory]:
        """Source ids [tokens] -> what each decoder layer attends to."""
        x = self.encoder.add_positions(F.embedding(source, self.source_weight), layout)
        for layer in self.encoder.layers:
            x = layer(x, layout)
        x = self.encoder.final_norm(x)
        return [layer.cross_attention.memorise(x, layout) for layer in self.decoder.layers]

    def decode(
        self,
        previous: Tensor,
        layout: Layout,
        source: Sequence[Memory],
        caches: Sequence[Cache] | None = None,
    ) -> Tensor:
        """The id before each target token [tokens] -> the state that predicts it [tokens, d].

        A sentence's first token has none before it, so `previous` is ignored there.
        """
        start_id = self.config.tokens.start_id
        first = layout.positions == 0
        x = F.embedding(previous.masked_fill(first, start_id or 0), self.target_weight)
        if start_id is None:
            x = x.masked_fill(first[:, None], 0.0)
        x = self.decoder.add_positions(x, layout)
        for index, layer in enumerate(self.decoder.layers):
            x = layer(x, layout, source[index], caches[index] if caches else None)
        return self.decoder.final_norm(x)

    def forward(
        self, source: Tensor, source_layout: Layout, target: Tensor, target_layout: Layout
    ) -> Tensor:
        """The states [target tokens, d] that predict `target`, each from the tokens before it."""
        return self.decode(target.roll(1), target_layout, self.encode(source, source_layout))

    def logits(self, states: Tensor) -> Tensor:
        """[tokens, d] -> [tokens, target vocabulary]"""
        return F.linear(states, self.output_weight, self.output_bias)
