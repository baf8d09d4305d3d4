"""The logits processors forbid the tokens that may not come next.

A forbidden token's probability is not shared out among the others, unless the model asks for that.
"""

import functools
import math
from collections.abc import Sequence

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from nmt import limits
from nmt.config.settings import SearchConfig
from nmt.data.token_files import Ints
from nmt.kernels.jit import EntryPoint
from nmt.model.config import TokenConfig
from nmt.model.layout import to_device
from nmt.search.beams import Beams
from nmt.search.bookkeeping import Live, Restrictions, rules_for
from nmt.search.tree_grammar import allowed_symbols

_rules_for = EntryPoint(rules_for)


class LogitsProcessors:
    def __init__(
        self,
        banned_ids: Sequence[int],
        eos: int,
        config: SearchConfig,
        tokens: TokenConfig,
        device: torch.device,
    ) -> None:
        self.tokens, self.device, self.eos = tokens, device, eos
        first_step = int(tokens.language_tokens == "both_sides")
        ngram = min(config.no_repeat_ngram or 0, limits.POSITIONS)
        self.restrictions = Restrictions(
            eos, first_step, tokens.forced_end_is_free, tokens.renormalise, ngram
        )
        if not all(0 <= each < tokens.target_vocab_size for each in banned_ids):
            raise IndexError("A banned token lies outside the vocabulary.")
        self.banned_ids = np.array([each for each in banned_ids if each != eos], np.int64)

    @functools.cached_property
    def banned(self) -> Tensor:
        return to_device(self.banned_ids, self.device)

    def __call__(self, log_probs: Tensor, beams: Beams, live: Live) -> None:
        """Set entries of `log_probs` [live beams, vocabulary] to -inf."""
        rules = self.as_rules(beams, live).astype(np.int64)
        if len(forced := np.flatnonzero(rules[:, 0] >= 0)):
            rows, tokens, is_free = to_device(np.stack([forced, *rules[forced, :2].T]), self.device)
            # The forced tokens' scores are saved here, since no ban applies to them.
            forced_log_probs = log_probs[rows, tokens].masked_fill_(is_free > 0, 0.0)

        log_probs.index_fill_(1, self.banned, -math.inf)
        if rules.shape[1] > 3:
            is_repeat = rules[:, 3:] >= 0
            self._forbid(log_probs, is_repeat.nonzero()[0], rules[:, 3:][is_repeat])
        if beams.sentences[0].request.tree:
            self._forbid_broken_trees(log_probs, beams, live)
        if self.tokens.renormalise:
            log_probs -= log_probs.logsumexp(1, keepdim=True)
        if rules[:, 2].any():
            self._forbid(log_probs, np.flatnonzero(rules[:, 2]), self.eos)

        if len(forced):
            log_probs.index_fill_(0, rows, -math.inf)
            log_probs[rows, tokens] = forced_log_probs

    def as_rules(self, beams: Beams, live: Live) -> NDArray[np.int32]:
        """Return the rules for a top-k kernel. They cover neither `banned` nor the tree grammar."""
        return _rules_for(beams.arrays, live, self.restrictions)

    def _forbid_broken_trees(self, log_probs: Tensor, beams: Beams, live: Live) -> None:
        trees = [sentence.request.tree for sentence in beams.sentences]
        paths, words = beams.paths[live.sentence, live.slot, 1:], np.array([t.words for t in trees])
        of_rows = words[live.sentence], beams.limit[live.sentence]
        allowed = allowed_symbols(trees[0].brackets, paths, live.step, *of_rows, self.eos)
        log_probs.masked_fill_(to_device(~allowed, self.device), -math.inf)

    def _forbid(self, log_probs: Tensor, rows: Ints, tokens: Ints | int) -> None:
        places = to_device(rows * log_probs.size(1) + tokens, self.device)
        log_probs.view(-1).index_fill_(0, places, -math.inf)
