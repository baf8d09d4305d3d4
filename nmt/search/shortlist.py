"""Search with a lexical shortlist, where each sentence has a small vocabulary of its own.

That vocabulary starts with the pieces that all sentences share, and goes on with those that the
sentence's source makes likely. It never depends on the batch, so neither does a translation.
Beams, strategies and logits processors know a piece only by its place there, its column. Columns
become ids again where a token goes into the decoder, and where a hypothesis leaves the search.
"""

import dataclasses
import itertools
import math
from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from nmt.data.token_files import Ints
from nmt.model.layout import to_device
from nmt.model.shortlist import Shortlist
from nmt.search.beams import Beams, Request, SmallVocabularies
from nmt.search.bookkeeping import Live
from nmt.search.cpu_loop import Output
from nmt.search.decoder import Decoder
from nmt.search.decoder_state import mean_probability


class ShortlistedOutput:
    """This class limits the models' output to a shortlist. Several threads may use it at once."""

    def __init__(self, decoder: Decoder, shortlist: Shortlist, banned_ids: Sequence[int]) -> None:
        tokens = decoder.models[0].config.tokens
        self.by_source, self.size = shortlist.by_source, tokens.target_vocab_size
        # A prefix may hold a banned piece. Sharing those pieces gives each a fixed column to ban.
        self.shared = np.union1d(shortlist.common, [tokens.eos_id, *banned_ids])
        self.is_shared = np.zeros(self.size, bool)
        self.is_shared[self.shared] = True
        self.eos = int(self.shared.searchsorted(tokens.eos_id))
        self.banned = self.shared.searchsorted(banned_ids).tolist()
        # Only beam search with one model on the CPU's kernels skips computing the other logits.
        is_fused = len(decoder.kernels) == 1
        self.output = (
            Output.shortlisted(decoder.kernels[0].output, self.shared) if is_fused else None
        )

    def vocabularies(self, requests: Sequence[Request]) -> SmallVocabularies:
        sources, of_sources = _with_owners([each.source for each in requests])
        likely, counts = self.by_source.gather(sources)
        wanted, of_wanted = _with_owners(
            [[*each.copies, *each.prefix, *itertools.chain(*each.terms)] for each in requests]
        )
        ids = np.concatenate([likely, wanted])
        owners = np.concatenate([of_sources.repeat(counts), of_wanted])
        # Sorting the pairs of a sentence and an id as one number groups them by sentence.
        pairs = np.sort((owners * self.size + ids)[~self.is_shared[ids]])
        owners, ids = np.divmod(pairs[np.diff(pairs, prepend=-1) > 0], self.size)

        own_sizes = np.bincount(owners, minlength=len(requests))
        table = np.zeros((len(requests), len(self.shared) + own_sizes.max()), np.int64)
        table[:, : len(self.shared)] = self.shared
        table[:, len(self.shared) :][np.arange(own_sizes.max()) < own_sizes[:, None]] = ids
        return SmallVocabularies(table, len(self.shared) + own_sizes)

    def in_columns(self, request: Request, vocabulary: Ints) -> Request:
        if not (request.prefix or request.terms):
            return request

        def columns(ids: Sequence[int]) -> tuple[int, ...]:
            return tuple(int((vocabulary == each).argmax()) for each in ids)

        terms = list(map(columns, request.terms))
        return dataclasses.replace(request, prefix=columns(request.prefix), terms=terms)

    def log_probs(self, logits: Sequence[Tensor], beams: Beams, live: Live) -> Tensor:
        """Map each model's logits to [rows, columns], with -inf past a vocabulary's end."""
        ids, sizes = beams.vocabulary[live.sentence], beams.vocabulary_size[live.sentence]
        is_past_end = to_device(np.arange(ids.shape[1]) >= sizes[:, None], logits[0].device)
        columns = to_device(ids, logits[0].device)
        chosen = (each.gather(1, columns).masked_fill_(is_past_end, -math.inf) for each in logits)
        return mean_probability([each.log_softmax(1, dtype=torch.float32) for each in chosen])


def _with_owners(lists: Sequence[Sequence[int]]) -> tuple[Ints, Ints]:
    """Return all the ids end to end, and for each one the number of its list."""
    ids = np.fromiter(itertools.chain(*lists), np.int64)
    return ids, np.arange(len(lists)).repeat(list(map(len, lists)))
