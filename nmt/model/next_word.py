"""A parser's decoder is shown the word that it has reached, so it need not count words itself.

That word is the first for which the decoder has written no tag yet, or the source's end after the
last word. The mean of the encoder's output over its pieces is added to the decoder's input.
"""

import torch
from torch import Tensor, nn

from nmt.model.attention import initialise_linear_layers
from nmt.model.attention_backends import KeysValues
from nmt.model.config import ModelConfig
from nmt.model.kv_cache import KVCache
from nmt.model.layout import Layout
from nmt.text.pieces import SPACE_MARK
from nmt.tokenizers.base import Vocabulary


def word_marks(vocabulary: Vocabulary) -> dict[str, Tensor]:
    """Return the buffers of `NextWord`, under the names that they have among a model's weights."""
    source, target = vocabulary
    starts_word = torch.tensor(
        [p.startswith(SPACE_MARK) for p in source.pieces(range(source.size))]
    )
    starts_word[source.eos_id] = True
    is_word = torch.from_numpy(target.brackets == 0)
    is_word[[*target.banned_ids, target.eos_id]] = False
    return {"next_word.starts_word": starts_word, "next_word.is_word": is_word}


class NextWord(nn.Module):
    """This module keeps its state in the KV caches, so search treats it as one more layer."""

    starts_word: Tensor  # [source vocabulary]
    is_word: Tensor  # [target vocabulary] is True for a tag, and False for a bracket.

    def __init__(self, config: ModelConfig) -> None:
        super().__init__()
        width, tokens = config.architecture.d_model, config.tokens
        self.projection = nn.Linear(width, width, bias=False)
        self.register_buffer("starts_word", torch.zeros(tokens.source_vocab_size, dtype=torch.bool))
        self.register_buffer("is_word", torch.zeros(tokens.target_vocab_size, dtype=torch.bool))

    def initialise(self) -> None:
        initialise_linear_layers(self.projection)

    def project_source(self, source: Tensor, encoded: Tensor, layout: Layout) -> KeysValues:
        """Return one head's keys and values. A key is 1 if its piece starts a word, and else 0."""
        values = self.projection(encoded)
        starts = self.starts_word[source, None].to(values.dtype)
        return KeysValues(layout.pad(starts)[:, None], layout.pad(values)[:, None], layout.mask)

    def forward(
        self, previous: Tensor, layout: Layout, source: KeysValues, cache: KVCache | None
    ) -> Tensor:
        """Map the id before each target token [tokens] to its word's vector [tokens, d_model]."""
        starts, values, mask = source
        assert mask is not None
        is_piece = mask[:, 0] if mask.dtype == torch.bool else mask[:, 0].isfinite()
        word_of_piece = starts[:, 0].mT.long().cumsum(2) - 1  # [rows, 1, source width]
        written = self._words_written(previous, layout, cache)  # [rows, target width, 1]
        chosen = ((word_of_piece == written) & is_piece).to(values.dtype)
        weights = chosen / chosen.sum(2, keepdim=True).clamp(min=1)
        return layout.unpad(weights @ values[:, 0])

    def _words_written(self, previous: Tensor, layout: Layout, cache: KVCache | None) -> Tensor:
        follows_word = (self.is_word[previous] & (layout.positions > 0))[:, None]  # [tokens, 1]
        if cache is None:
            return layout.pad(follows_word.long()).cumsum(1)
        cache.table.index_copy_(0, cache.new_entries, follows_word.to(cache.table.dtype))
        so_far = cache.table[cache.seen.entries, 0].long()  # [rows, width]
        return (so_far * cache.seen.bias[:, 0].isfinite()).sum(1)[:, None, None]
