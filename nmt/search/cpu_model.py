"""Describe a model's encoder and its decoding step as programs of the CPU's kernels.

The description follows the model's own modules. It fails with `NoKernelError` for a plug-in, a
subclass or a module with a hook, and such a model then takes the plain step.
"""

from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from nmt.kernels.cpu import program as op
from nmt.kernels.cpu.packed_linear import Matrix, PackedMatrices, padded, room_to_quantise
from nmt.kernels.cpu.program import APART, SOURCE, TARGET, Program
from nmt.kernels.cpu.rowwise import ACTIVATIONS
from nmt.kernels.cpu.running import as_instructions
from nmt.kernels.cpu.tiles import ADD, RELU, STORE
from nmt.kernels.cpu.vectors import LANES
from nmt.model import layers
from nmt.model.layers import GatedFeedForward
from nmt.model.packing import PackedEmbeddings, PackedLinear, has_hooks, room_for
from nmt.model.positions import PositionTable
from nmt.model.transformer import Stack, Transformer

_NONE = -1
_LARGE_MODEL = 1 << 23  # With fewer multiplications per row, threads cannot share a step.


class NoKernelError(Exception):
    """The CPU's kernels cannot run this model."""


class CpuModel:
    """This class holds a model's programs. It packs a copy of unpacked weights, as in training."""

    @torch.no_grad()
    def __init__(self, model: Transformer) -> None:
        _require_built_in_parts(model)
        shape = model.config.architecture
        if isinstance(model.embed, PackedEmbeddings):
            tables = model.embed
        else:
            tables = PackedEmbeddings.of(model, room_for(model, is_int8=False))
        self.output = tables[model.table_names.output]

        encoder, decoder = (_Writer(model, self.output.matrices) for _ in range(2))
        # One entry of a cache has the keys and values of all layers, and then what `next_word`
        # needs. An odd number of cache lines spreads the entries over the processor's cache.
        for_next_word = shape.d_model + 1 if model.next_word else 0
        self.entry_width = padded(decoder.word_column + for_next_word) + LANES
        self.encoder = encoder.encoder(tables[model.table_names.source])
        self.decoder = decoder.decoder(tables[model.table_names.target])
        self.states = decoder.y  # The step leaves its result in these columns.
        decoder.calls.append((op.LINEAR, decoder.y, *self.output.matrix, APART, STORE))
        self.with_logits = self.decoder._replace(instructions=as_instructions(decoder.calls))
        self.multiplications = decoder.multiplications + shape.d_model * self.output.out_features

    @property
    def is_large(self) -> bool:
        return self.multiplications >= _LARGE_MODEL


def _require_built_in_parts(model: Transformer) -> None:
    def is_built_in(module: nn.Module) -> bool:
        return type(module).__module__.startswith(
            ("torch.nn.modules.", "nmt.model.")
        ) and not has_hooks(module)

    is_plain = type(model) is Transformer and not (model.has_plugins or model.factors)
    is_in_float32 = model.source_weight.is_cpu and model.source_weight.dtype == torch.float32
    if not (is_plain and is_in_float32 and all(map(is_built_in, model.modules()))):
        raise NoKernelError


class _Writer:
    """A writer builds one program. `x` locates the residual stream, and `y` a sub-layer's input."""

    def __init__(self, model: Transformer, matrices: PackedMatrices) -> None:
        self.model, self.matrices, self.shape = model, matrices, model.config.architecture
        self.calls: list[tuple[int, ...]] = []
        self.values: list[Tensor] = []
        self.multiplications = 0
        shape = self.shape
        self.keys, self.width = shape.heads * shape.key_width, shape.d_model
        d_ff, attended = max(shape.d_ff, shape.decoder_d_ff or 0), shape.heads * shape.value_width
        # Memory bandwidth limits attention, so an int8 model keeps its keys and values in bf16.
        self.is_paired = int(matrices.is_int8 and attended == self.keys)
        self.entry = self.keys if self.is_paired else self.keys + attended
        self.word_column = shape.decoder_layers * self.entry
        inner = max(d_ff, 2 * self.keys + attended, self.width + 1)
        is_gated = any(isinstance(each, GatedFeedForward) for each in model.modules())
        widths = self.width, max(self.width, attended), inner, d_ff * is_gated
        ends = np.cumsum([0, *map(padded, widths)]).tolist()
        self.x, self.y, self.inner, self.gate, self.spare = ends
        room = room_to_quantise(max(self.width, attended, d_ff)) * matrices.is_int8
        self.stride = padded(self.spare + room) + LANES

    def encoder(self, table: PackedLinear) -> Program:
        """Build the encoder. Its layers borrow the source's KV cache, which is filled last."""
        model = self.model
        self.calls.append((op.EMBED, self.x, *table.matrix))
        self._stack_input(model.encoder)
        for layer in model.encoder.layers:
            self._self_attention(layer, model.encoder, SOURCE, column=0)
            self._feed_forward(layer)
        self._stack_output(model.encoder)
        for number, layer in enumerate(model.decoder.layers):
            self._linear(layer.cross_attention.key_value, self.y, self.inner)
            self._remember(self.inner, SOURCE, number * self.entry)
        if model.next_word:
            self._linear(model.next_word.projection, self.y, self.inner)
            self.calls.append((op.REMEMBER, self.inner, SOURCE, self.word_column + 1, self.width))
            self._remember_mark(model.next_word.starts_word, SOURCE)
        return self._program(table)

    def decoder(self, table: PackedLinear) -> Program:
        model, start = self.model, self.model.config.tokens.start_id
        self.calls.append((op.EMBED, self.x, *table.matrix, 1, _NONE if start is None else start))
        self._stack_input(model.decoder)
        if model.next_word:
            self._remember_mark(model.next_word.is_word, TARGET)
            self.calls.append((op.NEXT_WORD, self.x, self.word_column, self.width))
        for number, layer in enumerate(model.decoder.layers):
            self._self_attention(layer, model.decoder, TARGET, number * self.entry)
            self._cross_attention(layer, number * self.entry)
            self._feed_forward(layer)
        self._stack_output(model.decoder)
        if self.shape.scale_output:
            self._scale(self.y, self.width**-0.5)
        return self._program(table)

    def _program(self, table: PackedLinear) -> Program:
        values, calls = torch.cat(self.values).numpy(), as_instructions(self.calls)
        limits = table.out_features, self.shape.max_positions
        return Program(calls, self.matrices.values, values, self.stride, self.spare, *limits)

    def _place_of(self, *tensors: Tensor) -> int:
        """Add constants to the program, and say where they start."""
        start = sum(map(len, self.values))
        self.values += [each.detach().float().flatten() for each in tensors]
        return start

    def _scale(self, x: int, factor: float, positions: int = _NONE) -> None:
        self.calls.append(
            (op.SCALE, x, self.width, self._place_of(torch.tensor(factor)), positions)
        )

    def _remember(self, x: int, cache: int, column: int) -> None:
        self.calls.append((op.REMEMBER, x, cache, column, self.entry, self.is_paired))

    def _remember_mark(self, marks: Tensor, cache: int) -> None:
        self.calls.append((op.LOOK_UP, self.inner, self._place_of(marks)))
        self.calls.append((op.REMEMBER, self.inner, cache, self.word_column, 1))

    def _stack_input(self, stack: Stack) -> None:
        positions: Any = stack.positions
        has_table = isinstance(positions, PositionTable)
        table = self._place_of(positions.table[positions.offset :]) if has_table else _NONE
        self._scale(self.x, stack.scale, table)
        if not isinstance(stack.embedding_norm, nn.Identity):
            self._norm(stack.embedding_norm, self.x, self.x)
        self.angles, self.score_bias = _NONE, (0, 0)
        if stack.has_rotation:
            self.angles = self._place_of(torch.cat([positions.cos, positions.sin], dim=2))
        if stack.has_score_bias:
            reach, is_causal = positions.max_distance, stack is self.model.decoder
            biases = positions.score_bias(torch.arange(-reach, reach + 1), is_causal)
            self.score_bias = self._place_of(biases), reach

    def _stack_output(self, stack: Stack) -> None:
        if isinstance(stack.final_norm, nn.Identity):
            self.y = self.x
        else:
            self._norm(stack.final_norm, self.x, self.y)

    def _norm(self, norm: Any, x: int, out: int) -> None:
        centres = isinstance(norm, nn.LayerNorm)
        bias = norm.bias if centres else torch.zeros(self.width)
        place = self._place_of(norm.weight, bias, torch.tensor(norm.eps))
        self.calls.append((op.NORM, x, out, self.width, centres, place))

    def _linear(self, layer: Any, x: int, out: int, mode: int = STORE) -> None:
        is_packed = isinstance(layer, PackedLinear)
        matrix: Matrix = layer.matrix if is_packed else self.matrices.add(layer.weight, layer.bias)
        self.calls.append((op.LINEAR, x, *matrix, out, mode))
        self.multiplications += layer.in_features * layer.out_features

    def _residual(self, around: Any, sublayer: Callable[[int], int], output: nn.Module) -> None:
        """Write a residual block. `sublayer` maps its input's place to that of `output`'s input."""
        if around.pre_norm:
            self._norm(around.norm, self.x, self.y)
        self._linear(output, sublayer(self.y if around.pre_norm else self.x), self.x, ADD)
        if not around.pre_norm:
            self._norm(around.norm, self.x, self.x)

    def _attend(self, cache: int, column: int, score_bias: tuple[int, int] = (0, 0)) -> int:
        heads = self.shape.heads, self.shape.key_width, self.shape.value_width
        form = *heads, *score_bias, self.is_paired
        self.calls.append((op.ATTEND, self.inner, cache, column, self.y, *form))
        return self.y

    def _self_attention(self, layer: Any, stack: Stack, cache: int, column: int) -> None:
        def sublayer(x: int) -> int:
            self._linear(layer.self_attention.query_key_value, x, self.inner)
            if stack.has_rotation:
                turned = 2 * self.shape.heads, self.shape.key_width // 2
                self.calls.append((op.ROTATE, self.inner, *turned, self.angles))
            self._remember(self.inner + self.keys, cache, column)
            return self._attend(cache, column, self.score_bias)

        self._residual(layer.around_self_attention, sublayer, layer.self_attention.output)

    def _cross_attention(self, layer: Any, column: int) -> None:
        def sublayer(x: int) -> int:
            self._linear(layer.cross_attention.query, x, self.inner)
            return self._attend(SOURCE, column)

        self._residual(layer.around_cross_attention, sublayer, layer.cross_attention.output)

    def _feed_forward(self, layer: Any) -> None:
        block = layer.feed_forward
        functions = [getattr(layers, name) for name in ACTIVATIONS]
        kind, gate = functions.index(block.activation), _NONE

        def sublayer(x: int) -> int:
            nonlocal gate
            if isinstance(block, GatedFeedForward):
                self._linear(block.gated, x, gate := self.gate)
            is_fused = block.activation is layers.relu and gate == _NONE
            self._linear(block.inner, x, self.inner, RELU if is_fused else STORE)
            if not is_fused:
                self.calls.append((op.ACTIVATE, self.inner, block.inner.out_features, kind, gate))
            return self.inner

        self._residual(layer.around_feed_forward, sublayer, block.output)
