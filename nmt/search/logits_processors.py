"""The logits processors change a step's scores, and forbid the tokens that may not come next.

Simple rules, such as the minimum length, also have a form that the top-k kernels read. A
`Processor` may do anything, so search then computes all the log-probabilities for it.

A forbidden token's probability is not shared out among the others, unless the model asks for that.
"""

import functools
import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from nmt import limits
from nmt.config.sections.search import SearchConfig
from nmt.data.token_files import Ints
from nmt.kernels.jit import EntryPoint
from nmt.model.config import TokenConfig
from nmt.model.layout import to_device
from nmt.search.beams import Beams
from nmt.search.bookkeeping import Live, Restrictions, rules_for
from nmt.search.tree_grammar import allowed_symbols

_rules_for = EntryPoint(rules_for)


class Rows(NamedTuple):
    """These lists describe the live beams, with an entry for each row of a step's scores."""

    outputs: list[list[int]]  # These are the ids so far, without a language token.
    sources: list[Sequence[int]]
    is_last: list[bool]  # After this step's token, the length limit ends the output.


# A processor edits the log-probabilities [rows, target vocabulary] in place.
Processor = Callable[[Tensor, Rows], None]


class LogitsProcessors:
    def __init__(
        self,
        banned_ids: Sequence[int],
        eos: int,
        config: SearchConfig,
        tokens: TokenConfig,
        device: torch.device,
        extra: Sequence[Processor] = (),
    ) -> None:
        self.tokens, self.device, self.eos, self.extra = tokens, device, eos, extra
        first_step = int(tokens.language_tokens == "both_sides")
        ngram = min(config.no_repeat_ngram or 0, limits.POSITIONS)
        first_end = first_step + config.min_len
        self.restrictions = Restrictions(
            eos, first_step, tokens.forced_end_is_free, tokens.renormalise, ngram, first_end
        )
        if not all(0 <= each < tokens.target_vocab_size for each in banned_ids):
            raise IndexError("A banned token lies outside the vocabulary.")
        self.banned_ids = np.array([each for each in banned_ids if each != eos], np.int64)

    @functools.cached_property
    def banned(self) -> Tensor:
        return to_device(self.banned_ids, self.device)

    def __call__(self, log_probs: Tensor, beams: Beams, live: Live) -> None:
        """Edit `log_probs` [live beams, vocabulary]. The rules come last, so they always hold."""
        rules = self.as_rules(beams, live).astype(np.int64)
        if len(forced := np.flatnonzero(rules[:, 0] >= 0)):
            rows, tokens, is_free = to_device(np.stack([forced, *rules[forced, :2].T]), self.device)
            # The forced tokens' scores are saved here, since no ban applies to them.
            forced_log_probs = log_probs[rows, tokens].masked_fill_(is_free > 0, 0.0)

        if self.extra:
            self._apply_extra(log_probs, beams, live)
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
        """Return the rules for a top-k kernel. They leave out `banned`, `extra` and trees."""
        return _rules_for(beams.arrays, live, self.restrictions)

    def _apply_extra(self, log_probs: Tensor, beams: Beams, live: Live) -> None:
        """Run the extra processors. They see ids, even where a shortlist has columns."""
        paths = beams.paths[live.sentence, live.slot, 1 : live.step.max() + 1]
        scores, columns = log_probs, None
        if beams.vocabulary.size:
            ids, size = beams.vocabulary[live.sentence], self.tokens.target_vocab_size
            # The columns past a vocabulary's end hold -inf, and go to a spare last one.
            is_used = np.arange(ids.shape[1]) < beams.vocabulary_size[live.sentence, None]
            columns = to_device(np.where(is_used, ids, size), self.device)
            whole = log_probs.new_full((len(ids), size + 1), -math.inf)
            scores = whole.scatter_(1, columns, log_probs)[:, :size].contiguous()
            paths = np.take_along_axis(ids, paths, 1)

        first = self.restrictions.first_step
        outputs = [own[first:n] for own, n in zip(paths.tolist(), live.step.tolist(), strict=True)]
        sources = [each.request.source for each in beams.sentences[live.sentence]]
        rows = Rows(outputs, sources, (live.step + 1 == beams.limit[live.sentence]).tolist())
        for processor in self.extra:
            processor(scores, rows)
        if columns is not None:
            whole[:, :size] = scores
            torch.gather(whole, 1, columns, out=log_probs)

    def _forbid_broken_trees(self, log_probs: Tensor, beams: Beams, live: Live) -> None:
        trees = [sentence.request.tree for sentence in beams.sentences]
        paths, words = beams.paths[live.sentence, live.slot, 1:], np.array([t.words for t in trees])
        of_rows = words[live.sentence], beams.limit[live.sentence]
        allowed = allowed_symbols(trees[0].brackets, paths, live.step, *of_rows, self.eos)
        log_probs.masked_fill_(to_device(~allowed, self.device), -math.inf)

    def _forbid(self, log_probs: Tensor, rows: Ints, tokens: Ints | int) -> None:
        places = to_device(rows * log_probs.size(1) + tokens, self.device)
        log_probs.view(-1).index_fill_(0, places, -math.inf)
