"""Logits processors: which tokens may not come next.

A forbidden token's probability is not shared out among the others, unless the model asks for that.
"""

import math
from collections.abc import Sequence

import numpy as np
import torch
from numpy.lib.stride_tricks import sliding_window_view
from torch import Tensor

from nmt.config.settings import SearchConfig
from nmt.data.token_files import Ints
from nmt.model.config import TokenConfig
from nmt.model.layout import to_device
from nmt.search.beams import Beams, Request


class LogitsProcessors:
    def __init__(
        self,
        requests: Sequence[Request],
        banned_ids: Sequence[int],
        config: SearchConfig,
        tokens: TokenConfig,
        device: torch.device,
    ) -> None:
        self.tokens, self.device, self.ngram = tokens, device, config.no_repeat_ngram
        self.eos = eos = tokens.eos_id
        self.banned = to_device(np.array([i for i in banned_ids if i != eos], np.int64), device)
        self.prefixes = np.full((len(requests), max(len(r.prefix) for r in requests)), -1)
        for row, request in zip(self.prefixes, requests, strict=True):
            row[: len(request.prefix)] = request.prefix

    def __call__(self, log_probs: Tensor, beams: Beams) -> None:
        """Set entries of `log_probs` [rows, beams, vocabulary] to -inf."""
        if is_forcing := beams.step < self.prefixes.shape[1] or beams.step in beams.limit.tolist():
            forced = self._forced_tokens(beams)
            rows = to_device(np.flatnonzero(forced >= 0), self.device)
            tokens = to_device(forced[forced >= 0], self.device)
            forced_log_probs = log_probs[rows, :, tokens]  # Kept, since no ban applies to these.
            if self.tokens.forced_end_is_free:
                forced_log_probs.masked_fill_((tokens == self.eos)[:, None], 0.0)

        log_probs.index_fill_(2, self.banned, -math.inf)
        if self.ngram and beams.step >= self.ngram:
            self._forbid_repeats(log_probs, beams, self.ngram)
        if self.tokens.renormalise:
            log_probs -= log_probs.logsumexp(2, keepdim=True)
        if not beams.step:  # With a wide beam, an empty line would often win.
            log_probs[:, :, self.eos] = -math.inf

        if is_forcing:
            log_probs.index_fill_(0, rows, -math.inf)
            log_probs[rows, :, tokens] = forced_log_probs

    def _forced_tokens(self, beams: Beams) -> Ints:
        """[rows]: the end at the length limit, the next token of a prefix, or else -1."""
        forced = np.where(beams.limit == beams.step, self.eos, -1)
        if beams.step < self.prefixes.shape[1]:
            forced = np.where(forced < 0, self.prefixes[beams.sentence, beams.step], forced)
        return forced

    def _forbid_repeats(self, log_probs: Tensor, beams: Beams, n: int) -> None:
        ngrams = sliding_window_view(beams.paths[:, :, 1:], n, axis=2)  # [rows, beams, count, n]
        rows, slots, which = np.nonzero((ngrams[..., :-1] == ngrams[:, :, -1:, 1:]).all(3))
        places = np.ravel_multi_index(
            (rows, slots, ngrams[rows, slots, which, -1]), log_probs.shape
        )
        log_probs.view(-1).index_fill_(0, to_device(np.asarray(places), self.device), -math.inf)
