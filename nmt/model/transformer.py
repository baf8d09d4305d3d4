"""Define the Transformer's two stacks (section 3.1), embeddings and output layer (section 3.4)."""

import dataclasses
import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from nmt.config.sections.model import Architecture
from nmt.model.attention_backends import KeysValues
from nmt.model.config import ModelConfig
from nmt.model.factors import FactorEmbeddings
from nmt.model.kv_cache import KVCache
from nmt.model.layers import Dropout, make_norm
from nmt.model.layout import Layout
from nmt.model.next_word import NextWord
from nmt.model.output import Output, collected_terms
from nmt.model.positions import PositionTable
from nmt.registry import bind, plugins_in

# This hook changes either side's token embeddings [tokens, d_model] before positions are added.
EditEmbeddings = Callable[[Tensor], Tensor]


class TableNames(NamedTuple):
    source: str
    target: str
    output: str


# Each kind of tying names the stored matrices that serve as source, target and output embedding.
EMBEDDING_NAMES = {
    "all": ("shared", "shared", "shared"),
    "target": ("source", "target", "target"),
    "inputs": ("shared", "shared", "output"),
    "none": ("source", "target", "output"),
}


class Stack(nn.Module):
    """A stack holds N identical layers, the positions and dropout before them, and any norms."""

    def __init__(self, config: Architecture, layers: list[nn.Module]) -> None:
        super().__init__()
        self.scale = math.sqrt(config.d_model) if config.scale_embeddings else 1.0
        self.positions = bind("positions", config.positions, config.parts)(config)
        self.has_rotation = hasattr(self.positions, "rotate")
        self.has_score_bias = hasattr(self.positions, "score_bias")
        self.embedding_norm = make_norm(config) if config.embedding_norm else nn.Identity()
        self.dropout = Dropout(config.dropout)
        self.layers: Any = nn.ModuleList(layers)
        self.final_norm = make_norm(config) if config.pre_norm else nn.Identity()

    def add_positions(self, embedded: Tensor, layout: Layout) -> tuple[Tensor, Layout]:
        """Return the first layer's input, and the layout for all layers."""
        encodings = self.positions(layout.positions)
        if encodings is None:
            x = embedded * self.scale
        else:
            x = torch.add(encodings, embedded, alpha=self.scale)
        if self.has_rotation:
            layout = dataclasses.replace(layout, rotate=self.positions.rotate)
        x = self.dropout(self.embedding_norm(x))
        return x.to(layout.residual_dtype) if layout.residual_dtype else x, layout

    def with_score_bias(self, layout: Layout, causal: bool) -> Layout:
        """Add any score bias to a layout of whole sentences. In search, the KV cache holds it."""
        if not self.has_score_bias:
            return layout
        bias = layout.backend.score_bias(self.positions.score_bias, layout, causal)
        return dataclasses.replace(layout, score_bias=bias)


def aligned_rows(tensor: Tensor, value: float = 0.0) -> Tensor:
    """Pad the rows to a multiple of 64, since a GPU's fast products need such a vocabulary size."""
    if not (missing := -len(tensor) % 64):
        return tensor
    return torch.cat([tensor, tensor.new_full((missing, *tensor.shape[1:]), value)])


def initialise_modules(root: nn.Module, leave_out: nn.Module | None = None) -> None:
    """Call each module's own `initialise`, the inner ones first."""

    def visit(module: Any) -> None:
        if module is not leave_out and hasattr(module, "initialise"):
            module.initialise()

    root.apply(visit)


class OutputLayer(nn.Module):
    """The output layer has no weights of its own, since they are usually an embedding's."""

    def forward(self, states: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
        return F.linear(states, weight, bias)


class Transformer(nn.Module):
    """The model's weights are undefined until `initialise` is called or stored ones are loaded."""

    def __init__(self, config: ModelConfig) -> None:
        super().__init__()
        self.config = config
        shape, tokens = config.architecture, config.tokens
        self.table_names = TableNames(*EMBEDDING_NAMES[shape.tie_embeddings])
        sizes = (tokens.source_vocab_size, tokens.target_vocab_size, tokens.target_vocab_size)
        self.embeddings = nn.ParameterDict(
            {
                name: torch.empty(size, shape.d_model)
                for name, size in zip(self.table_names, sizes, strict=True)
            }
        )
        encoder_layer = bind("encoder_layer", shape.encoder_layer, shape.parts)
        decoder_layer = bind("decoder_layer", shape.decoder_layer, shape.parts)
        self.encoder = Stack(shape, [encoder_layer(shape) for _ in range(shape.encoder_layers)])
        self.decoder = Stack(shape, [decoder_layer(shape) for _ in range(shape.decoder_layers)])
        self.factors = FactorEmbeddings(config) if tokens.factors else None
        self.next_word = NextWord(config) if shape.next_word else None
        self.output_layer: nn.Module = OutputLayer()
        self.output_bias = nn.Parameter(torch.zeros(sizes[2])) if shape.output_bias else None
        self.has_plugins = bool(plugins_in(shape))

    def forward(
        self,
        source: Tensor,
        source_layout: Layout,
        target: Tensor,
        target_layout: Layout,
        edit_embeddings: EditEmbeddings | None = None,
    ) -> Output:
        """Run both stacks over whole sentences, with the true target as the decoder's input."""

        def states() -> tuple[Tensor, Tensor]:
            encoded, layout = self.run_encoder(source, source_layout, edit_embeddings)
            projected = self.project_source(source, encoded, layout)
            shifted_right = target.roll(1)
            decoded = self.decode(shifted_right, target_layout, projected, None, edit_embeddings)
            return encoded, decoded

        if not self.has_plugins:  # No built-in part adds a term, and collecting cannot be compiled.
            return Output(*states(), {})
        with collected_terms() as terms:
            return Output(*states(), terms)

    def encode(self, source: Tensor, layout: Layout) -> list[KeysValues]:
        """Turn ids [tokens] into all that `decode` needs of the source."""
        return self.project_source(source, *self.run_encoder(source, layout))

    def run_encoder(
        self, source: Tensor, layout: Layout, edit_embeddings: EditEmbeddings | None = None
    ) -> tuple[Tensor, Layout]:
        """Map ids [tokens] to the encoder's states [tokens, d], and return its layout too."""
        if self.factors:
            pieces = self.embed(self.factors.pieces(source), self.table_names.source)
            x = self.factors(source, pieces)
        else:
            x = self.embed(source, self.table_names.source)
        if edit_embeddings:
            x = edit_embeddings(x)
        x, layout = self.encoder.add_positions(x, layout)
        layout = self.encoder.with_score_bias(layout, causal=False)
        for layer in self.encoder.layers:
            x = layout.run_layer(layer, x, layout)
        return self.encoder.final_norm(x), layout

    def project_source(self, source: Tensor, encoded: Tensor, layout: Layout) -> list[KeysValues]:
        """Return the keys and values for each decoder layer, and then for any `next_word`."""
        projected = layout.project_sources(self.decoder.layers, encoded, layout)
        if self.next_word:
            projected.append(self.next_word.project_source(source, encoded, layout))
        return projected

    def decode(
        self,
        previous: Tensor,
        layout: Layout,
        source: Sequence[KeysValues],
        caches: Sequence[KVCache] | None = None,
        edit_embeddings: EditEmbeddings | None = None,
    ) -> Tensor:
        """Map the id before each target token [tokens] to the state [tokens, d] predicting it."""
        x, layout = self.embed_target(previous, layout, edit_embeddings)
        if self.next_word:
            word = self.next_word(previous, layout, source[-1], caches[-1] if caches else None)
            x = x + self.decoder.dropout(word)
        if not caches:
            layout = self.decoder.with_score_bias(layout, causal=True)
        for index, layer in enumerate(self.decoder.layers):
            x = layout.run_layer(layer, x, layout, source[index], caches[index] if caches else None)
        return self.scaled(self.decoder.final_norm(x))

    def scaled(self, states: Tensor) -> Tensor:
        shape = self.config.architecture
        return states * shape.d_model**-0.5 if shape.scale_output else states

    def embed(self, ids: Tensor, table: str) -> Tensor:
        """Look up ids [tokens] in the named table, and return [tokens, d]."""
        return F.embedding(ids, self.embeddings[table])

    def embed_target(
        self, previous: Tensor, layout: Layout, edit_embeddings: EditEmbeddings | None = None
    ) -> tuple[Tensor, Layout]:
        """Return the decoder's input and layout. `previous` is ignored at each sentence's start."""
        start_id, first = self.config.tokens.start_id, layout.positions == 0
        x = self.embed(previous.masked_fill(first, start_id or 0), self.table_names.target)
        if start_id is None:
            x = x.masked_fill(first[:, None], 0.0)
        if edit_embeddings:
            x = edit_embeddings(x)
        return self.decoder.add_positions(x, layout)

    def logits(self, decoded: Output | Tensor) -> Tensor:
        """Map a pass's output, or its decoder's states, to logits [tokens, target vocabulary]."""
        states = decoded.decoder_states if isinstance(decoded, Output) else decoded
        return self.logits_of_states(states)

    def logits_of_states(self, states: Tensor) -> Tensor:
        return self.output_layer(states, self.output_weight, self.output_bias)

    def initialise(self) -> "Transformer":
        """Let the modules draw their first weights, and then draw the embeddings."""
        initialise_modules(self, leave_out=self)
        tables = list(self.embeddings.values())
        for stack in (self.encoder, self.decoder):
            if isinstance(stack.positions, PositionTable):
                tables += stack.positions.parameters()
        for table in tables:  # Once they are scaled, embeddings have unit variance.
            nn.init.normal_(table, std=self.config.architecture.d_model**-0.5)
        return self

    @property
    def source_weight(self) -> Tensor:
        return self.embeddings[self.table_names.source]

    @property
    def target_weight(self) -> Tensor:
        return self.embeddings[self.table_names.target]

    @property
    def output_weight(self) -> Tensor:
        """Return the output layer's matrix [target vocabulary, d_model]."""
        return self.embeddings[self.table_names.output]

    @property
    def trained_output_rows(self) -> Tensor:
        """Return the last rows of `output_weight` that get a gradient, which here are all rows."""
        return self.output_weight

    @property
    def device(self) -> torch.device:
        return self.output_weight.device

    def count_parameters(self) -> int:
        return sum(parameter.numel() for parameter in self.parameters())
