"""Hand each record of the log to the run's callbacks, which can neither hold it up nor crash it.

Each callback has a thread of its own. Training waits a moment for its answer, so that a run stops
at the record that asked for it. A slow callback gets its records later, and in their order.
"""

import queue
import threading
import time
import traceback
from collections.abc import Callable, Mapping
from typing import Any, Literal

import numpy as np

from nmt.config.sections.train import TrainConfig
from nmt.errors import NmtError, first_line
from nmt.progress import Reporter
from nmt.registry import Part, bind, explaining_failure_of, find
from nmt.runs.run import ASKED_TO_STOP, Run
from nmt.training.distributed.context import DistributedContext

Ending = Literal["finished", "stopped", "failed"]

# Training waits for answers at most this long at a time, and over a run this share of its time.
LONGEST_WAIT, _SHARE_OF_TIME = 2.0, 0.01
# Callbacks get this long to end. A run that was stopped may have little time before it is killed.
SECONDS_TO_END: dict[Ending, float] = {"finished": 60, "stopped": 10, "failed": 3}


class Callbacks:
    """Every process has this object, but only the first one makes and calls the callbacks."""

    def __init__(
        self, config: TrainConfig, distributed: DistributedContext, reporter: Reporter
    ) -> None:
        self.distributed, self.reporter = distributed, reporter
        self.are_chosen, self._workers = bool(config.callbacks), list[_Worker]()
        self._patience, self._waited_at = LONGEST_WAIT, time.monotonic()

        def make() -> None:
            for part in (find("callback", name) for name in dict.fromkeys(config.callbacks)):
                with explaining_failure_of([part]):
                    self._workers.append(_Worker(part, bind("callback", part.name, config.parts)))

        if self.are_chosen:
            distributed.from_main(make)

    def start(self, run: Run) -> None:
        for worker in self._workers:
            worker.start(run)

    def send(self, record: Mapping[str, Any]) -> None:
        answers = [worker.submit(worker.callback, dict(record)) for worker in self._workers]
        began = time.monotonic()
        earned = _SHARE_OF_TIME * (began - self._waited_at)
        deadline = began + min(LONGEST_WAIT, self._patience + earned)
        for answer in answers:
            answer.wait(max(0, deadline - time.monotonic()))
        self._waited_at = time.monotonic()
        self._patience = max(0, deadline - self._waited_at)
        self._warn_of_failures()

    def reason_to_stop(self) -> str | None:
        """Tell every process whether a callback has asked to stop. All must call this together."""
        if not self.are_chosen:
            return None
        asking = (each.part for each in self._workers if each.wants_to_stop)
        return self.distributed.from_main(
            lambda: next((f"{p} {ASKED_TO_STOP}" for p in asking), None)
        )

    def close(self, ending: Ending) -> None:
        """Let the callbacks finish their work. Only the first call does anything."""
        deadline = time.monotonic() + SECONDS_TO_END[ending]
        for worker in self._workers:
            worker.close(ending)
        for worker in self._workers:
            if not worker.has_ended_by(deadline):
                self.reporter.warn(
                    f"The callback {worker.part.name} is still busy after "
                    f"{SECONDS_TO_END[ending]:g} seconds, so it may lack some records. The run's "
                    "own log is whole."
                )
        self._warn_of_failures()
        self._workers = []

    def _warn_of_failures(self) -> None:
        for worker in self._workers:
            if worker.failure and not worker.was_reported:
                worker.was_reported = True
                self.reporter.warn(
                    f"The callback {worker.part.name} failed, which does not harm the run. "
                    f"{worker.failure}"
                )


class _Worker:
    """A worker makes one callback's calls in order. It keeps the first failure, and goes on."""

    def __init__(self, part: Part, callback: Callable[..., object]) -> None:
        self.part, self.callback = part, callback
        self.wants_to_stop = self.was_reported = False
        self.failure: str | None = None
        self._calls = queue.SimpleQueue[Callable[[], None] | None]()
        # A daemon thread does not keep the program from ending, even if the callback hangs.
        self._thread = threading.Thread(target=self._run, name=f"nmt-{part.name}", daemon=True)

    def start(self, run: Run) -> None:
        self._thread.start()
        if start := getattr(self.callback, "start", None):
            self.submit(start, run)

    def submit(self, function: Callable[..., object], argument: object) -> threading.Event:
        """Queue a call, and return an event that is set once it is over."""
        is_over = threading.Event()

        def call() -> None:
            try:
                answer = function(argument)
                # Only True counts, since a callback may pass on the result of its last call.
                if function is self.callback and (answer is True or answer is np.True_):
                    self.wants_to_stop = True
            except BaseException as error:  # The user's code can raise anything, even SystemExit.
                self.failure = self.failure or self._described(error)
            is_over.set()

        self._calls.put(call)
        return is_over

    def close(self, ending: Ending) -> None:
        if close := getattr(self.callback, "close", None):
            self.submit(close, ending)
        self._calls.put(None)

    def has_ended_by(self, deadline: float) -> bool:
        if self._thread.is_alive():
            self._thread.join(max(0, deadline - time.monotonic()))
        return not self._thread.is_alive()

    def _run(self) -> None:
        for call in iter(self._calls.get, None):
            call()

    def _described(self, error: Any) -> str:
        if isinstance(error, NmtError):
            return str(error)
        frames = traceback.extract_tb(error.__traceback__)
        own = [frame for frame in frames if frame.filename == self.part.file] or frames
        place = f"{own[-1].filename}, line {own[-1].lineno}"
        return f"{place}: {type(error).__name__}: {first_line(error)}"
