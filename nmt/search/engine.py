"""The engine runs the search loop. Sentences join at any time, and leave once they are complete."""

import collections
import itertools
import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from nmt.config.sections.search import SearchConfig
from nmt.data.token_files import Ints
from nmt.model.transformer import Transformer
from nmt.search.beam_search import BeamStrategy, stopping_for
from nmt.search.beams import COLUMNS, Beams, Hypothesis, Request, Sentence, Strategy
from nmt.search.bookkeeping import Endings, Live
from nmt.search.constraints import ConstrainedStrategy
from nmt.search.cpu_state import WIDEST_BEAM, CpuState
from nmt.search.decoder_state import DecoderState
from nmt.search.diverse_beam_search import DiverseStrategy
from nmt.search.logits_processors import LogitsProcessors, Processor
from nmt.search.sampling import SamplingStrategy
from nmt.search.shortlist import ShortlistedOutput
from nmt.search.top_k import send_to_host

# Waiting sentences join once they would make up this share of the batch, or once all of them fit.
# One at a time, they would each cost a pass of the encoder.
_REFILL_AT = 0.5
_FEW = 8  # At the end of a job, stragglers rejoin the batch once only this many sentences are left.
_TURN_OF_THE_SMALLER = 4  # The smaller of the batch and the stragglers runs every fourth step.
_BEAMS_FOR_TWO_BATCHES = 512  # With fewer beams, a second batch costs a GPU more than it gains.


class BatchSize(NamedTuple):
    """A batch holds at most this many sentences and source tokens."""

    sentences: int
    source_tokens: int  # Padding counts too.


class Finished(NamedTuple):
    ticket: int
    hypotheses: list[Hypothesis]  # The best comes first. Samples keep the order of their beams.


class _Begun(NamedTuple):
    """This tuple holds a step that the device has begun, and whose result the host has not read."""

    beams: Beams
    are_stragglers: bool
    conclude: Callable[[], Endings]  # This waits for the device, and then extends the beams.


def longest_sentence(models: Sequence[Transformer]) -> int:
    """Return the most tokens that the models allow a sentence, not counting the end token."""
    return min(model.config.architecture.max_positions for model in models) - 1


def beam_width(config: SearchConfig, has_terms: bool) -> int:
    if config.draws_samples:
        return config.mbr or config.nbest
    if has_terms:
        return max(config.beam, config.glossary_beam)
    # A beam that nmt chose, as for validation, need not be a multiple of the groups.
    return config.beam + -config.beam % config.diverse_beam_groups


class Engine:
    """An engine searches with one set of options. Call `add` at any time, and `step` until idle.

    Requests with terms need an engine of their own, since they have another beam width. Only one
    thread may call `step`, but any may call `add`.

    A GPU with many sentences has two batches, which take turns. The device works on one while the
    host reads the other's result, and prepares its next step.
    """

    def __init__(
        self,
        state: DecoderState,
        config: SearchConfig,
        banned_ids: Sequence[int],
        size: BatchSize,
        has_terms: bool = False,
        shortlist: ShortlistedOutput | None = None,
        processors: Sequence[Processor] = (),
    ) -> None:
        self.state, self.config, self.size, self.has_terms = state, config, size, has_terms
        tokens, self.longest = state.models[0].config.tokens, longest_sentence(state.models)
        self.shortlist, eos = shortlist, tokens.eos_id
        if shortlist:
            eos, banned_ids = shortlist.eos, shortlist.banned
        self.strategy = _strategy(config, has_terms, eos, tokens.target_vocab_size)
        self.processors = LogitsProcessors(
            banned_ids, eos, config, tokens, state.device, processors
        )
        self.stopping = stopping_for(config)
        self.waiting = collections.deque[Sentence]()
        self.batch: Beams | None = None
        # Every row of a step pays for the step's longest path. So stragglers, whose outputs have
        # run far past their sources' lengths, are kept apart from new sentences.
        self.stragglers: Beams | None = None
        # While their step is under way, beams are here, and not in `batch` or `stragglers`.
        self._begun = collections.deque[_Begun]()
        self._turns = itertools.count(1)
        self._steps_taken = self._tokens_read = 0  # These count only the completed sentences.

    def add(self, request: Request, ticket: int) -> None:
        """Queue a request. Its result will carry `ticket`."""
        assert self.has_terms or not request.terms
        assert len(request.source) <= self.longest
        self.waiting.append(Sentence(ticket, request))

    @property
    def is_idle(self) -> bool:
        return not (self.waiting or self.batch or self.stragglers or self._begun)

    @torch.inference_mode()
    def step(self) -> list[Finished]:
        """Begin a step of one batch, and return the sentences that are complete by now.

        The CPU's kernels take several steps of beam search in one call.
        """
        self._refill()
        wants_the_smaller = next(self._turns) % _TURN_OF_THE_SMALLER == 0
        are_stragglers_fewer = len(self.stragglers or ()) <= len(self.batch or ())
        stays_under_way = bool(self.batch or self.stragglers) and self._has_work_for_two()
        if self.stragglers and (not self.batch or wants_the_smaller == are_stragglers_fewer):
            self._begun.append(self._begin(self.stragglers, are_stragglers=True))
            self.stragglers = None
        elif self.batch:
            self._begun.append(self._begin(self.batch, are_stragglers=False))
            self.batch = None

        finished: list[Finished] = []
        while len(self._begun) > int(stays_under_way):
            if stays_under_way and self.batch and not self._begun[0].are_stragglers:
                break  # The other batch has not begun its step, and the two must stay apart.
            finished += self._end(self._begun.popleft())
        return finished

    def _has_work_for_two(self) -> bool:
        if not self.state.is_asynchronous:
            return False
        sentences = min(self.size.sentences, sum(map(len, self._running())))
        return sentences * self.strategy.width >= _BEAMS_FOR_TWO_BATCHES

    def _begin(self, beams: Beams, are_stragglers: bool) -> _Begun:
        state, strategy = self.state, self.strategy
        # A kernel can find the best tokens if its rules say all that the logits processors do.
        needs_scores = beams.sentences[0].request.tree or self.processors.extra
        plain = strategy if isinstance(strategy, BeamStrategy) and not needs_scores else None
        is_narrow = strategy.width <= WIDEST_BEAM
        has_loop = type(plain) is BeamStrategy and is_narrow and len(state.models) == 1
        if isinstance(state, CpuState) and plain and has_loop:
            output = self.shortlist.output if self.shortlist else None
            how = plain, self.processors, self.stopping, output
            endings = state.take_steps(beams, self._target_entries(), *how)
            return _Begun(beams, are_stragglers, lambda: endings)

        live = beams.live()
        arrival = send_to_host(*self._proposals(beams, live, plain))

        def conclude() -> Endings:
            return beams.make_moves(self.strategy.choose(*arrival(), beams, live), self.stopping)

        return _Begun(beams, are_stragglers, conclude)

    def _end(self, begun: _Begun) -> list[Finished]:
        beams = begun.beams
        beams.add_hypotheses(begun.conclude())
        # A damaged model's NaN also ends a sentence.
        done, finished = ~(beams.sums.max(1) > -math.inf), []
        going_on: Beams | None = beams
        if np.count_nonzero(done):
            self._steps_taken += int(beams.step[done].sum())
            self._tokens_read += int(beams.source_length[done].sum())
            finished = list(map(self._result, beams.sentences[done]))
            going_on = beams.select(~done)
        if begun.are_stragglers:
            self.stragglers = Beams.join(self.stragglers, going_on)
        else:
            self.batch = Beams.join(self.batch, going_on)
        return finished

    def _proposals(
        self, beams: Beams, live: Live, plain: BeamStrategy | None
    ) -> tuple[Tensor, Tensor]:
        """Run the decoder, the logits processors and the strategy's work on the device."""
        entries = self.state.new_entries(len(live.step), self._target_entries())
        inputs, fused = beams.step_inputs(live, entries), self.state.fused_top_k
        if self.shortlist:
            log_probs = self.shortlist.log_probs(self.state.logits(inputs), beams, live)
        elif fused and plain:
            (logits,) = self.state.logits(inputs)
            return fused(logits, self.processors, beams, live, plain.proposals)
        else:
            log_probs = self.state.step(inputs)
        self.processors(log_probs, beams, live)
        return self.strategy.propose(log_probs, beams, live)

    def _result(self, sentence: Sentence) -> Finished:
        found = sentence.hypotheses
        if self.config.draws_samples:
            found.sort(key=lambda hypothesis: hypothesis.slot)
        elif len(found) > 1:
            found.sort(key=lambda hypothesis: -hypothesis.score)
        return Finished(sentence.ticket, found)

    def _running(self) -> list[Beams]:
        at_rest = [beams for beams in (self.batch, self.stragglers) if beams]
        return at_rest + [each.beams for each in self._begun]

    def _target_entries(self) -> list[Ints]:
        return [beams.entries for beams in self._running()]

    def _source_entries(self) -> list[Ints]:
        return [beams.source_entries for beams in self._running()]

    def _refill(self) -> None:
        if not self.waiting:
            # At the end of a job, a separate step for stragglers costs more than their long paths.
            if self.stragglers and sum(map(len, self._running())) <= _FEW:
                self.batch, self.stragglers = Beams.join(self.batch, self.stragglers), None
            return
        if self.batch:
            is_long = self.batch.step > self._longest_usual(self.batch.source_length)
            if is_long.any():
                self.stragglers = Beams.join(self.stragglers, self.batch.select(is_long))
                self.batch = self.batch.select(~is_long)
        if count := self._room():
            self._admit([self.waiting[index] for index in range(count)])
            for _ in range(count):  # They are removed last, so running out of memory loses none.
                self.waiting.popleft()

    def _longest_usual(self, source_lengths: Ints) -> np.ndarray:
        """Return the step past which an output is a straggler, judging by the finished outputs.

        The ratio of output to source length depends on the languages, so it is measured here.
        """
        ratio = self._steps_taken / self._tokens_read if self._tokens_read else 2
        return np.maximum(COLUMNS, 1.25 * ratio * source_lengths)

    def _room(self) -> int:
        """Return how many of the waiting sentences should join the batch at this step."""
        running, waiting = len(self.batch or ()), len(self.waiting)
        free = self.size.sentences - running - len(self.stragglers or ())
        free -= sum(len(each.beams) for each in self._begun if each.are_stragglers)

        def is_worth_it(count: int) -> bool:
            return count == waiting or count >= _REFILL_AT * (running + count)

        if not is_worth_it(min(free, waiting)):
            return 0
        count, longest = 0, int(self.batch.source_length.max()) if self.batch else 0
        while count < min(free, waiting):
            longest = max(longest, len(self.waiting[count].request.source) + 1)
            if running + count and (running + count + 1) * longest > self.size.source_tokens:
                break
            count += 1
        return count if is_worth_it(count) else 0

    def _admit(self, sentences: list[Sentence]) -> None:
        requests = [sentence.request for sentence in sentences]
        encoded = self.state.encode([r.encoder_input for r in requests], self._source_entries())
        limits = np.array([min(self._limit(each), self.longest) for each in requests], np.int64)
        vocabularies = None
        if self.shortlist:
            vocabularies = self.shortlist.vocabularies(requests)
            in_columns = map(self.shortlist.in_columns, requests, vocabularies.ids)
            sentences = list(map(Sentence, [each.ticket for each in sentences], in_columns))
        newcomers = Beams.start(sentences, limits, encoded, self.strategy.width, vocabularies)
        self.batch = Beams.join(self.batch, newcomers)

    def _limit(self, request: Request) -> int:
        imposed = len(request.prefix) + sum(map(len, request.terms))
        limit = int(self.config.max_len_a * len(request.source) + self.config.max_len_b) + imposed
        words = request.tree.words if request.tree else 0
        return max(limit, words, self.processors.restrictions.first_end)


def _strategy(config: SearchConfig, has_terms: bool, eos: int, pieces: int) -> Strategy:
    width = beam_width(config, has_terms)
    if config.draws_samples:
        return SamplingStrategy(config, width, eos, pieces)
    if has_terms:
        return ConstrainedStrategy(width, eos)
    if config.diverse_beam_groups > 1:
        return DiverseStrategy(config, width, eos)
    return BeamStrategy(width, eos)
