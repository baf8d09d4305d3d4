"""Run the models for all requests, whose sentences share the decoder's batches.

A sentence joins the running batch at its next step, and leaves as soon as it is complete.
"""

import collections
import contextlib
import functools
import itertools
import queue
import threading
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future
from contextvars import ContextVar
from typing import Any, TypeVar

import torch

from nmt.config.sections.search import SearchConfig
from nmt.runtime.backend_flags import with_tf32, without_cudnn_attention
from nmt.runtime.threads import can_share_cores, use_cores
from nmt.search.beams import Hypothesis, Request
from nmt.search.decoder import Decoder
from nmt.search.engine import Engine
from nmt.search.logits_processors import Processor
from nmt.search.scheduling import batch_size_for, engines_for
from nmt.search.shortlist import ShortlistedOutput
from nmt.serving.request_lock import out_of_turn

Result = TypeVar("Result")

# Each HTTP request's work has this event, which is set once nobody waits for its answer.
ABANDONED = ContextVar[threading.Event]("abandoned")
# A lane takes this many sentences before another one starts. A small model's lane takes more, since
# the next core is better spent on the requests' work in Python.
_LEAST_FOR_A_LANE, _LEAST_WITH_A_SMALL_MODEL = 4, 16
# One call fills only this share of a large model's batch, so that a long file does not slow others.
_SHARE_OF_ONE_CALL = 0.25


class AbandonedError(Exception):
    """The client has gone, or the server is closing."""


def _still_wanted() -> threading.Event:
    """Return the event that marks this request as abandoned. Raise if it is already set."""
    if (abandoned := ABANDONED.get(None) or threading.Event()).is_set():
        raise AbandonedError
    return abandoned


class _Call:
    """A call holds the sentences of one search that run on one lane, and their results so far."""

    def __init__(self, requests: Sequence[Request], abandoned: threading.Event) -> None:
        self.requests, self.abandoned = requests, abandoned
        # These index `requests`. The last one is the longest, and runs next.
        self.waiting = sorted(range(len(requests)), key=lambda index: len(requests[index].source))
        self.found: dict[int, list[Hypothesis]] = {}
        self.result = Future[list[list[Hypothesis]]]()

    @property
    def running(self) -> int:
        return len(self.requests) - len(self.waiting) - len(self.found)


class _Batch:
    """A batch runs the calls that have the same model and the same settings on one engine."""

    def __init__(self, engine: Engine, share: float, release: Callable[[], None]) -> None:
        self.engine, self.share, self.release = engine, share, release
        self.calls = collections.deque[_Call]()
        self.running: dict[int, tuple[_Call, int]] = {}  # This maps a ticket to a call and index.
        self.tickets = itertools.count()

    def step(self) -> int:
        """Take one step of the engine, and return how many sentences took part."""
        for call in [each for each in self.calls if each.abandoned.is_set()]:
            self.calls.remove(call)
            call.result.set_exception(AbandonedError())
        self._fill()
        sentences = len(self.running)
        for ticket, hypotheses in self.engine.step():
            call, index = self.running.pop(ticket)
            call.found[index] = hypotheses
            if len(call.found) == len(call.requests) and not call.result.done():
                self.calls.remove(call)
                call.result.set_result([call.found[n] for n in range(len(call.requests))])
        return sentences

    def _fill(self) -> None:
        """Fill the engine's batch with one sentence from each call in turn."""
        size, passed_over = self.engine.size.sentences, 0
        while len(self.running) < size and passed_over < len(self.calls):
            self.calls.rotate(-1)
            call = self.calls[-1]
            passed_over += 1
            if call.waiting and call.running < self.share * size:
                index, ticket, passed_over = call.waiting.pop(), next(self.tickets), 0
                self.running[ticket] = call, index
                self.engine.add(call.requests[index], ticket)


class Scheduler:
    """A scheduler has a lane (a search thread) for each CPU core. Busy lanes share all cores."""

    def __init__(self) -> None:
        self.lanes: list[_Lane] = []
        self._choosing, cores = threading.Lock(), torch.get_num_threads()
        for _ in range(cores if can_share_cores() else 1):
            self.lanes.append(_Lane(lambda: max(1, cores // max(1, self._busy_lanes()))))

    def search(
        self,
        decoder: Decoder,
        requests: Sequence[Request],
        banned_ids: Sequence[int],
        config: SearchConfig,
        advance: Callable[[int], None] | None,
        shortlist: ShortlistedOutput | None,
        processors: Sequence[Processor] = (),
    ) -> list[list[Hypothesis]]:
        """Search as `nmt.search.scheduling.search` does, for any number of threads at once."""
        abandoned = _still_wanted()

        def join(lane: _Lane, call: _Call) -> None:
            has_terms = bool(call.requests[0].terms)
            if (key := (decoder, repr(config), shortlist, has_terms)) not in lane.batches:
                size = batch_size_for(decoder, config, has_terms)
                stack = contextlib.ExitStack()
                state = stack.enter_context(decoder.state())
                engine = Engine(state, config, banned_ids, size, has_terms, shortlist, processors)
                share = 1 if decoder.is_small else _SHARE_OF_ONE_CALL
                lane.batches[key] = _Batch(engine, share, stack.close)
            lane.batches[key].calls.append(call)

        # Sentences with terms need an engine of their own. Many are dealt out to several lanes.
        groups: list[list[int]] = []
        for has_terms in (False, True):
            if own := [n for n, each in enumerate(requests) if bool(each.terms) == has_terms]:
                batch = batch_size_for(decoder, config, has_terms).sentences
                parts = min(len(self.lanes), engines_for(decoder, len(own), batch))
                groups += [own[first::parts] for first in range(parts)]
        calls = [_Call([requests[index] for index in group], abandoned) for group in groups]
        with contextlib.ExitStack() as stack:
            for call in calls:
                lane = stack.enter_context(self._lane_for(decoder, len(call.requests)))
                lane.submit(functools.partial(join, lane, call), call.result)
            with out_of_turn():
                results = [each for call in calls for each in call.result.result()]
        found = dict(zip(itertools.chain(*groups), results, strict=True))
        return [found[index] for index in range(len(requests))]

    def run(self, work: Callable[[], Result]) -> Result:
        """Run `work` on the first lane, since in its own thread it would compete for cores."""
        _still_wanted()
        result = Future[Result]()
        self.lanes[0].submit(lambda: result.set_result(work()), result)
        with out_of_turn():
            return result.result()

    def close(self) -> None:
        """Stop the lanes. Call this only once no thread is within `search` or `run`."""
        for lane in self.lanes:
            lane.close()

    @contextlib.contextmanager
    def _lane_for(self, decoder: Decoder, sentences: int) -> Iterator["_Lane"]:
        """Lend a lane to `sentences`. A few share one lane, which is quicker with all cores."""
        # PyTorch's own step spends so long in Python that more than two lanes would only wait.
        most = len(self.lanes) if decoder.kernels else 2 if decoder.runs_side_by_side else 1
        least = _LEAST_WITH_A_SMALL_MODEL if decoder.is_small else _LEAST_FOR_A_LANE
        with self._choosing:
            lanes = self.lanes[:most]
            with_room = (each for each in lanes if each.load < least)
            lane = next(with_room, None) or min(lanes, key=lambda each: each.load)
            lane.load += sentences
        try:
            yield lane
        finally:
            with self._choosing:
                lane.load -= sentences

    def _busy_lanes(self) -> int:
        return sum(bool(lane.batches) for lane in self.lanes)


class _Lane:
    """A lane is a thread that takes steps for its batches in turn."""

    def __init__(self, share_of_cores: Callable[[], int]) -> None:
        self.share_of_cores = share_of_cores
        self.load = self.steps = self.sentences_in_steps = 0
        self.batches: dict[object, _Batch] = {}
        self._inbox = queue.SimpleQueue[Callable[[], None] | None]()
        self._thread = threading.Thread(target=self._run, name="nmt-scheduler", daemon=True)
        self._thread.start()

    def submit(self, work: Callable[[], None], result: Future[Any]) -> None:
        """Have `work` done between two steps. `result` gets any error that it raises."""

        def guarded() -> None:
            try:
                work()
            except Exception as error:
                result.set_exception(error)

        self._inbox.put(guarded)

    def close(self) -> None:
        self._inbox.put(None)
        self._thread.join()

    @with_tf32()
    @without_cudnn_attention()
    def _run(self) -> None:
        while True:
            # Only work that has already arrived is run, so new arrivals cannot hold up the steps.
            for _ in range(max(self._inbox.qsize(), not self.batches)):
                if (work := self._inbox.get()) is None:
                    return
                work()
            use_cores(self.share_of_cores())
            for key, batch in list(self.batches.items()):
                self._step(key, batch)

    def _step(self, key: object, batch: _Batch) -> None:
        try:
            sentences = batch.step()
        except Exception as error:  # Memory may have run out. The next call gets a new engine.
            del self.batches[key]
            for call in batch.calls:
                call.result.set_exception(error)
            return
        self.steps += 1
        self.sentences_in_steps += sentences
        if not batch.calls:
            self.batches.pop(key).release()
