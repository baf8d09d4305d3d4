"""Run tasks in processes of their own, pass signals on to them, and learn how each one ended."""

import contextlib
import os
import signal
import traceback
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from multiprocessing.connection import Connection, wait
from multiprocessing.process import BaseProcess
from typing import Any

from nmt.errors import NmtError, explain_os_error
from nmt.runtime.processes import worker_context
from nmt.runtime.signals import StopRequest, stop_requests


class CrashError(NmtError):
    """A task raised an error that nmt did not expect. The message is its traceback."""


class DeathError(NmtError):
    """A process ended without a result. The message says how, as in "was killed by SIGKILL"."""


@dataclass(eq=False)
class Task:
    process: BaseProcess
    inbox: Connection
    outcome: Any = None  # Once the task has ended, this is its result or an `NmtError`.


class Supervisor:
    def __init__(self, request: StopRequest, context: Any, join: Callable[[], None]) -> None:
        self.request, self._context, self._join = request, context, join
        self.started: list[Task] = []
        self.running: list[Task] = []
        self._has_passed_on = False

    def start(self, work: Callable[[], object], env: dict[str, str] | None = None) -> Task:
        """Call `work`, which must pickle, in a new process with `env` added to its environment."""
        inbox, outbox = self._context.Pipe(duplex=False)
        process = self._context.Process(target=_run, args=(self._join, work, outbox), env=env)
        self.started.append(task := Task(process, inbox))
        self.running.append(task)
        process.start()
        outbox.close()
        return task

    def collect(self) -> list[Task]:
        """Pass a signal on, wait briefly, and return the tasks that have ended."""
        if self.request.signal and not self._has_passed_on:
            self._has_passed_on = True
            self.send(self.request.signal)
        ready = wait([task.inbox for task in self.running], timeout=0.1)
        ended = [task for task in self.running if task.inbox in ready]
        for task in ended:
            self.running.remove(task)
            try:
                task.outcome = task.inbox.recv()
            except EOFError:
                task.process.join()
                task.outcome = DeathError(_how_it_ended(task.process))
        return ended

    def send(self, number: int) -> None:
        for process in (task.process for task in self.started):
            if process.pid and process.is_alive():
                os.kill(process.pid, number)


@contextlib.contextmanager
def supervising() -> Iterator[Supervisor]:
    """Yield a supervisor, and at the end kill any of its processes that are still alive."""
    with stop_requests() as request, worker_context() as (context, join):
        supervisor = Supervisor(request, context, join)
        try:
            yield supervisor
        finally:
            supervisor.send(getattr(signal, "SIGKILL", signal.SIGTERM))
            for task in supervisor.started:
                if task.process.pid:
                    task.process.join()


def outcome_of(work: Callable[[], object]) -> Any:
    """Return the result of `work`, or its failure as an `NmtError`."""
    try:
        return work()
    except NmtError as error:
        return error
    except OSError as error:
        return NmtError(explain_os_error(error))
    except Exception:
        return CrashError(traceback.format_exc())


def _run(join: Callable[[], None], work: Callable[[], object], outbox: Connection) -> None:
    with stop_requests(in_worker=True):
        outbox.send(outcome_of(join) or outcome_of(work))


def _how_it_ended(process: BaseProcess) -> str:
    code = process.exitcode or 0
    how = f"was killed by {signal.Signals(-code).name}" if code < 0 else f"exited with code {code}"
    if how.endswith("SIGKILL"):
        how += ", which is often the system running out of memory"
    elif how.endswith("SIGBUS"):
        how += ", which is often a full /dev/shm"
    return how
