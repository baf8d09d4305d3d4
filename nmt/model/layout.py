"""Describe how a batch's tokens are arranged.

The model keeps tokens in one flat [tokens, d] matrix, so its linear layers do no work on
padding. Only attention needs sentences in rows, and a `Layout` converts to and from them.
"""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor

from nmt.data.token_files import Ints, Sentences, positions_within
from nmt.model.attention_backends import FusedAttention, KeysValues

_CPU = torch.device("cpu")


RunLayer = Callable[..., Tensor]  # (layer, *its arguments) -> its output


def call_layer(layer: Callable[..., Tensor], *arguments: object) -> Tensor:
    return layer(*arguments)


def project_each(layers: Iterable[Any], encoded: Tensor, layout: "Layout") -> list[KeysValues]:
    """Turn the encoder's output into what each of the decoder's layers attends to."""
    return [layer.project_source(encoded, layout) for layer in layers]


def to_device(array: np.ndarray, device: torch.device) -> Tensor:
    """Copy an array to `device` without making the host wait for the device."""
    tensor = torch.from_numpy(array)
    if device == _CPU:
        return tensor
    return (tensor.pin_memory() if device.type == "cuda" else tensor).to(device, non_blocking=True)


@dataclass(frozen=True)
class Layout:
    positions: Tensor  # [tokens] holds each token's place in its sentence.
    slots: Tensor | None  # [tokens] indexes the flattened rows. It is None if no padding is needed.
    mask: Tensor  # [rows, 1, 1, width] is True where there is a token.
    offsets: Tensor | None  # [rows + 1] holds each sentence's start, and the last one's end.
    # A factory is used, since PyTorch 2.11's compiler cannot trace an object as a default.
    backend: FusedAttention = field(default_factory=FusedAttention)
    run_layer: RunLayer = call_layer  # Training may compile the layers, or recompute them.
    # Training may project the source for all decoder layers in one matrix product.
    project_sources: Callable[..., list[KeysValues]] = project_each
    residual_dtype: torch.dtype | None = None  # Training may lower the residual stream's precision.
    # With rotary positions, this rotates queries or keys [tokens, heads, d_k] by their positions.
    rotate: Callable[[Tensor, Tensor], Tensor] | None = None
    # With relative positions, self-attention adds this to its scores. It is -inf where a query
    # may not look. For padded attention it is [rows or 1, heads, width, width].
    score_bias: Tensor | None = None

    @classmethod
    def of(cls, lengths: Ints, device: torch.device) -> Self:
        width = int(lengths.max())
        mask = np.arange(width) < lengths[:, None]
        return cls(
            to_device(positions_within(lengths), device),
            to_device(np.flatnonzero(mask), device),
            to_device(mask[:, None, None, :], device),
            to_device(np.append(0, lengths.cumsum()).astype(np.int32), device),
        )

    @classmethod
    def one_token_a_row(cls, positions: Tensor) -> Self:
        """Return the layout of one search step, where each row is a beam at its own position."""
        mask = positions.new_ones((positions.size(0), 1, 1, 1), dtype=torch.bool)
        return cls(positions, None, mask, None, FusedAttention(), call_layer)

    def with_backend(self, backend: FusedAttention) -> Self:
        return replace(self, backend=backend)

    @property
    def sentences(self) -> Tensor:
        """Return the number of each token's sentence, from 0, as [tokens]."""
        return (self.positions == 0).cumsum(0) - 1

    @property
    def lengths(self) -> Tensor:
        """Return the number of tokens in each sentence, as [sentences]."""
        assert self.offsets is not None, "A step of search has no whole sentences."
        return self.offsets.diff().long()

    def mean(self, flat: Tensor) -> Tensor:
        """Average [tokens, d] over each sentence, and return [sentences, d]."""
        sums = flat.new_zeros(len(self.mask), flat.size(1)).index_add(0, self.sentences, flat)
        return sums / self.lengths[:, None]

    def pad(self, flat: Tensor) -> Tensor:
        """Arrange [tokens, d] as [rows, width, d], with zeros as padding."""
        rows, _, _, width = self.mask.shape
        if self.slots is not None:
            flat = flat.new_zeros(rows * width, flat.size(1)).index_copy_(0, self.slots, flat)
        return flat.view(rows, width, -1)

    def unpad(self, padded: Tensor) -> Tensor:
        """Turn [rows, width, ...] into [tokens, d], where d takes in all further dimensions."""
        rows, width, *_ = padded.shape
        flat = padded.reshape(rows * width, -1)
        return flat if self.slots is None else flat.index_select(0, self.slots)


def pack(ids: Ints, lengths: Ints, device: torch.device) -> tuple[Tensor, Layout]:
    """Return the model's ids and layout for sentences that lie end to end in `ids`."""
    return to_device(ids, device), Layout.of(lengths, device)


def pack_sentences(
    sentences: Sequence[Sequence[int]], eos_id: int, device: torch.device
) -> tuple[Tensor, Layout]:
    """Return the model's ids and layout for lists of ids, with `eos_id` added to each list."""
    flat = Sentences.from_lists(sentences, eos_id)
    return pack(flat.ids.astype(np.int64), flat.lengths(), device)
