"""Check and time a GPU's decoding routes with one step on a made-up batch."""

import math
import timeit

import numpy as np
import torch
from torch import Tensor

from nmt.config.sections.search import SearchConfig
from nmt.search.beams import Beams, Request, Sentence
from nmt.search.decoder_state import DecoderState
from nmt.search.logits_processors import LogitsProcessors
from nmt.search.top_k import top_k

_LENGTH = 27  # A usual sentence has this many tokens, on either side.
_BEAM = 4
_REPEATS = 5


class TrialStep:
    """A trial runs one step of a made-up search, from the host's inputs to each row's best tokens.

    The step is the same for every state of the same models. Its rows differ in their lengths, and
    the logits processors have a prefix, a length limit and banned tokens to apply.
    """

    def __init__(self, state: DecoderState, rows: int) -> None:
        self.state, tokens, random = state, state.models[0].config.tokens, np.random.default_rng(0)
        positions_known = (model.config.architecture.max_positions for model in state.models)
        length, sentences = min(_LENGTH + 1, *positions_known) - 1, -(-rows // _BEAM)
        words = random.integers(tokens.source_vocab_size, size=(min(8, sentences), length))
        sources = [ids[index % length :] for index, ids in enumerate(words.tolist())]
        source_of_row = np.arange(rows) // _BEAM % len(sources)
        lengths = np.array([len(each) + 1 for each in sources])[source_of_row]
        source = lengths, state.encode(sources, in_use=[])[source_of_row]

        # Two steps fill some entries, which then serve as all rows' past.
        start, past, new = state.new_entries(3 * rows, in_use=[]).reshape(3, rows)
        first, second = random.integers(tokens.target_vocab_size, size=(2, rows))
        entries = start[:, None].repeat(length + 1, axis=1)
        for position, own in enumerate([start, past]):
            entries[:, position:] = own[:, None]
            state.logits([first, np.full(rows, position), entries, *source])
        positions = np.maximum(1, length - 3 * (np.arange(rows) % _BEAM))
        is_past = np.arange(length + 1) < positions[:, None]
        entries = np.where(is_past, random.choice(past, entries.shape), new[:, None])
        self.inputs = [second, positions, entries, *source]

        requests = [Request([], prefix=[tokens.unk_id] if row == 1 else []) for row in range(rows)]
        limits = np.where(np.arange(rows) == 2, 0, length)
        self.beams = Beams.start([Sentence(0, each) for each in requests], limits, entries, 1)
        self.live, self.k = self.beams.live(), min(_BEAM + 1, tokens.target_vocab_size)
        banned = [tokens.pad_id, *range(0, tokens.target_vocab_size, 7)]
        self.processors = LogitsProcessors(
            banned, tokens.eos_id, SearchConfig(), tokens, state.device
        )

    def log_probs(self) -> Tensor:
        log_probs = self.state.step(self.inputs)
        self.processors(log_probs, self.beams, self.live)
        return log_probs

    def best(self) -> tuple[Tensor, Tensor]:
        if not self.state.fused_top_k:
            return top_k(self.log_probs(), self.k)
        (logits,) = self.state.logits(self.inputs)
        return self.state.fused_top_k(logits, self.processors, self.beams, self.live, self.k)

    def error(self, expected: Tensor) -> float:
        """Compare `best` with another route's `log_probs`, relative to their spread."""
        gains, tokens = self.best()
        best = top_k(expected, self.k)[0]
        if not gains.isfinite().equal(exists := best.isfinite()):
            return math.inf
        errors = torch.stack([gains - best, gains - expected.gather(1, tokens.long())])[:, exists]
        spread = expected[0][expected[0].isfinite()].std().nan_to_num().clamp(min=1e-3)
        return float((errors.square().mean().sqrt() / spread).nan_to_num(math.inf))

    def seconds(self) -> float:
        """Return the best of several timings, so that compiling and capturing do not count."""
        return min(timeit.repeat(lambda: self.best()[0].cpu(), repeat=_REPEATS, number=1))
