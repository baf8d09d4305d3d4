"""A search on the CPU's kernels keeps its KV caches and its working memory here."""

from collections.abc import Sequence
from contextlib import AbstractContextManager, nullcontext

import numpy as np
import torch
from torch import Tensor

from nmt.data.token_files import Ints
from nmt.kernels.cpu.cache_attention import room_for_scores
from nmt.kernels.cpu.packed_linear import Floats, aligned_floats, padded
from nmt.kernels.cpu.program import Memory, Program, Rows, run_program
from nmt.kernels.cpu.running import with_helpers
from nmt.kernels.cpu.softmax import add_log_probs
from nmt.kernels.cpu.team import new_board
from nmt.kernels.cpu.tiles import PANEL
from nmt.model.transformer import Transformer
from nmt.search.beam_search import BeamStrategy
from nmt.search.beams import Beams
from nmt.search.bookkeeping import Endings, Stopping
from nmt.search.cpu_loop import Job, LogitsPlace, Output, take_steps
from nmt.search.cpu_model import CpuModel
from nmt.search.decoder_state import DecoderState
from nmt.search.logits_processors import LogitsProcessors

WIDEST_BEAM = PANEL - 1  # The top-k kernel is slow for more tokens than a panel has columns.
# The encoder takes about this many tokens at once, so their activations stay in the CPU's cache.
_TOKENS_AT_ONCE = 192
# One call takes as many steps as these multiplications allow, which is some tens of milliseconds.
# Between calls, sentences join and leave, and Python handles Ctrl-C.
_WORK_OF_A_CALL, _MOST_STEPS = 1 << 31, 24
# A small output layer is read again for every few rows, so that their logits stay in the cache.
_SMALL_OUTPUT, _FEW_LOGITS, _MANY_LOGITS = 1 << 21, 12, 192


def _new_table(_model: int, rows: int, width: int) -> Tensor:
    """Allocate a table with NumPy, which asks for huge pages, unlike PyTorch.

    With small pages, each entry would lie on another page.
    """
    return torch.from_numpy(aligned_floats(rows * width).reshape(rows, width))


class CpuState(DecoderState):
    def __init__(self, models: Sequence[Transformer], kernels: Sequence[CpuModel]) -> None:
        widths = [[each.entry_width] for each in kernels]
        super().__init__(models, widths, widths, _new_table)
        self.kernels, self.output = kernels, Output.whole(kernels[0].output)
        self._work = [aligned_floats(0) for _ in kernels]
        self._is_cancelled = np.zeros(1, np.int64)
        self._own_board = new_board(is_open=False)
        self._scores = aligned_floats(room_for_scores(max(k.decoder.positions for k in kernels)))

    def cancel(self) -> None:
        self._is_cancelled[0] = 1

    def _fill_source_cache(self, sources: Sequence[Sequence[int]], entries: Ints) -> None:
        eos, entries = self.models[0].config.tokens.eos_id, entries.astype(np.int32)
        tokens = np.array([each for source in sources for each in (*source, eos)], np.int64)
        lengths = np.array([len(source) + 1 for source in sources])
        starts, owners = lengths.cumsum() - lengths, np.arange(len(sources)).repeat(lengths)
        positions, first = np.arange(len(tokens)) - starts[owners], 0
        for end in [*starts[1:].tolist(), len(tokens)]:
            if end - first >= _TOKENS_AT_ONCE or end == len(tokens):
                part, first = slice(first, end), end
                seen = entries[owners[part]]
                rows = Rows(tokens[part], positions[part], seen, lengths[owners[part]], seen)
                for number, each in enumerate(self.kernels):
                    self._run(number, each.encoder, len(seen) * each.encoder.stride, rows)

    def step(self, inputs: Sequence[Ints]) -> Tensor:
        size, members = self.output.size, self._padded_logits(inputs)
        log_probs = np.empty((len(members[0]), size), np.float32)
        for member, logits in enumerate(members):
            add_log_probs(logits, size, member, len(members), log_probs)
        return torch.from_numpy(log_probs)

    def logits(self, inputs: Sequence[Ints]) -> Sequence[Tensor]:
        return [
            torch.from_numpy(each[:, : self.output.size]) for each in self._padded_logits(inputs)
        ]

    def _padded_logits(self, inputs: Sequence[Ints]) -> list[Floats]:
        types = np.int64, np.int64, np.int32, np.int64, np.int32
        rows, results = Rows(*map(np.ascontiguousarray, inputs, types)), []
        for number, each in enumerate(self.kernels):
            count, width = len(rows.tokens), padded(each.output.out_features)
            start = count * each.decoder.stride
            work = self._run(number, each.with_logits, start + count * width, rows)
            results.append(work[start:].reshape(count, width))
        return results

    def take_steps(
        self,
        beams: Beams,
        in_use: Sequence[Ints],
        strategy: BeamStrategy,
        processors: LogitsProcessors,
        stopping: Stopping,
        output: Output | None,
    ) -> Endings:
        """Take several steps of beam search with one model. A shortlist passes its `output`."""
        (model,), rows, output = self.kernels, beams.sums.size, output or self.output
        steps = min(max(1, _WORK_OF_A_CALL // (rows * model.multiplications)), _MOST_STEPS)
        beams.make_room(steps)
        if len(self.target.free) < steps * rows:
            self.target.sweep(in_use, max(steps, 4) * rows)
        is_small = output.size * output.matrix.depth <= _SMALL_OUTPUT
        at_once = min(rows, _FEW_LOGITS if is_small else _MANY_LOGITS)
        width = padded(max(output.size, beams.vocabulary.shape[1])) + PANEL
        place = LogitsPlace(model.states, rows * model.decoder.stride, at_once, width)
        rules = processors.banned_ids, processors.restrictions, stopping
        job = Job(model.decoder, output, place, *rules, strategy.proposals, steps, self._own_board)
        endings, free = beams.room_for_endings(steps), self.target.free[: steps * rows]
        with self._memory(0, place.start + at_once * width, steps * rows) as memory:
            self.target.take(take_steps(job, memory, beams.arrays, free, endings))
        return endings

    def _run(self, number: int, program: Program, floats: int, rows: Rows) -> Floats:
        """Run a program of the model with this `number`, and return its working memory."""
        with self._memory(number, floats, len(rows.tokens)) as memory:
            is_encoder = program is self.kernels[number].encoder
            run_program(
                program, memory._replace(target=memory.source) if is_encoder else memory, rows
            )
        return memory.work

    def _memory(self, number: int, floats: int, rows: int) -> AbstractContextManager[Memory]:
        """Yield a program's memory. Within the block, helper threads share a large model's work."""
        model = self.kernels[number]
        if len(self._work[number]) < floats:
            self._work[number] = aligned_floats(floats)
        work = self._work[number][:floats]
        caches = self.target.tables[number][0].numpy(), self.source.tables[number][0].numpy()
        memory = Memory(work, self._scores, *caches, self._own_board, self._is_cancelled)
        if not model.is_large:
            return nullcontext(memory)
        return with_helpers(model.decoder.weights, memory, rows * model.multiplications)
