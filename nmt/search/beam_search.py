"""This module has beam search's strategy, and the settings that say when a sentence is complete."""

import numpy as np
from torch import Tensor

from nmt.config.sections.search import SearchConfig
from nmt.data.token_files import Ints
from nmt.kernels.jit import EntryPoint
from nmt.search.beams import Beams
from nmt.search.bookkeeping import STOPS, Floats, Live, Moves, Stopping, best_moves
from nmt.search.top_k import top_k

_best_moves = EntryPoint(best_moves)


def stopping_for(config: SearchConfig) -> Stopping:
    stop = STOPS.index("never" if config.draws_samples else config.stop)
    return Stopping(float(config.lenpen), config.length_penalty == "gnmt", config.nbest, stop)


class BeamStrategy:
    """This strategy extends the beams by the most probable tokens."""

    def __init__(self, width: int, eos: int) -> None:
        self.width, self.eos = width, eos
        # Only one token ends a beam, so width + 1 proposals leave enough that continue it.
        self.proposals = width + 1

    def propose(self, log_probs: Tensor, beams: Beams, live: Live) -> tuple[Tensor, Tensor]:
        return top_k(log_probs, self.proposals)

    def choose(self, gains: Floats, tokens: Ints, beams: Beams, live: Live) -> Moves:
        proposals = np.ascontiguousarray(gains, np.float32), np.ascontiguousarray(tokens, np.int64)
        return _best_moves(beams.arrays, live, *proposals, self.eos)
