"""Train many runs, several at a time, each in a process of its own with a share of the devices."""

import contextlib
import dataclasses
import functools
import os
import time
from collections.abc import Callable, Sequence
from pathlib import Path

from nmt.errors import Interrupted, NmtError
from nmt.progress import Reporter, counted
from nmt.runs.run import RECORD, PlannedRun, Run
from nmt.runtime.devices import count_gpus
from nmt.runtime.processes import usable_cores
from nmt.runtime.supervisor import DeathError, Supervisor, Task, outcome_of, supervising

OUTPUT = "output.txt"  # A run writes to this file what it would have shown on the terminal.

_MOST_ON_A_CPU = 4  # This limits the default number of runs at once, as each holds a whole model.


# This trains a planned run, given a reporter and the time from which `train.max_hours` counts.
Train = Callable[[PlannedRun, Reporter, float], None]


def train_all(
    planned: Sequence[PlannedRun], train: Train, jobs: int | None, reporter: Reporter
) -> dict[str, str]:
    """Return why each run that failed did so. A signal saves all, and raises `Interrupted`."""
    waiting = [each for each in planned if not _is_done(each)]
    if done := len(planned) - len(waiting):
        reporter.note(f"Already finished: {counted(done, 'run')}.")
    if not waiting:
        return {}
    slots = _share_devices(waiting, jobs)
    reporter.note(f"Training {counted(len(waiting), 'run')}, {len(slots)} at a time.")
    with supervising() as supervisor, reporter.task("Sweep", "runs", len(planned), done) as advance:
        sweep = _Sweep(supervisor, train, slots, reporter)
        while sweep.active or (waiting and sweep.may_start(waiting[0])):
            while waiting and sweep.free_slots and sweep.may_start(waiting[0]):
                sweep.start(waiting.pop(0))
            for task in (ended := supervisor.collect()):
                sweep.end(task)
            advance(len(ended), ", ".join(run.name for run, _ in sweep.active.values()))
    if supervisor.request.signal:
        raise Interrupted(supervisor.request.signal, sweep.last_started or planned[0].run.name)
    return sweep.failures


def _is_done(planned: PlannedRun) -> bool:
    """Tell whether the run has finished with these settings. With others, `launch` decides."""
    run, config, _ = planned
    if not (run.has_weights and run.finished):
        return False
    stored = run.read_config()
    own = {key: getattr(config.train, key) for key in ("max_hours", "devices")}
    return config == dataclasses.replace(stored, train=dataclasses.replace(stored.train, **own))


def _share_devices(waiting: Sequence[PlannedRun], jobs: int | None) -> list[dict[str, str]]:
    """Return the environment variables for each of the runs that can train at the same time."""
    gpus, devices = count_gpus(), max(each.config.train.devices or 1 for each in waiting)
    by_default = gpus // devices if gpus else min(usable_cores() // devices, _MOST_ON_A_CPU)
    count = min(jobs or max(1, by_default), len(waiting))
    threads = os.environ.get("OMP_NUM_THREADS") or str(max(1, usable_cores() // count))
    slots = [{"OMP_NUM_THREADS": threads} for _ in range(count)]
    if gpus >= devices:
        listed = os.environ.get("CUDA_VISIBLE_DEVICES")
        names = listed.split(",") if listed else list(map(str, range(gpus)))
        for number, slot in enumerate(slots):  # With more jobs than cards, they go round again.
            own = (names[(number * devices + rank) % gpus] for rank in range(devices))
            slot["CUDA_VISIBLE_DEVICES"] = ",".join(own)
    return slots


class _Sweep:
    def __init__(
        self, supervisor: Supervisor, train: Train, slots: list[dict[str, str]], reporter: Reporter
    ) -> None:
        self.supervisor, self.train, self.reporter = supervisor, train, reporter
        self.free_slots, self.began = slots.copy(), time.time()
        self.active: dict[Task, tuple[Run, dict[str, str]]] = {}  # Each run has one of the slots.
        self.failures: dict[str, str] = {}
        self.last_started: str | None = None
        self._warnings: set[str] = set()  # Each is shown once, since most runs give the same.
        self._is_out_of_time = False

    def may_start(self, planned: PlannedRun) -> bool:
        """Tell whether a run may start. `train.max_hours` limits the whole sweep, not each run."""
        hours = planned.config.train.max_hours
        is_late = hours is not None and time.time() - self.began >= 3600 * hours
        return not (self.supervisor.request.signal or self._is_out_of_time or is_late)

    def start(self, planned: PlannedRun) -> None:
        slot, run = self.free_slots.pop(0), planned.run
        work = functools.partial(_train, self.train, planned, self.began)
        self.active[self.supervisor.start(work, slot)] = run, slot
        self.last_started = run.name
        self.reporter.note(f"Training {run.name}. Its output goes to {run.folder / OUTPUT}.")

    def end(self, task: Task) -> None:
        run, slot = self.active.pop(task)
        task.process.join()  # Only then is its device free.
        self.free_slots.append(slot)
        if isinstance(task.outcome, DeathError):
            if self.supervisor.request.signal:  # The signal came before it could handle one.
                return
            failure, warnings = f"Its process {task.outcome}.", list[str]()
            if (run.folder / RECORD).exists():
                run.update_record(finished=False, stopped=f"it failed: {failure}")
        elif isinstance(task.outcome, NmtError):  # The process could not load the plug-ins.
            failure, warnings = str(task.outcome), []
        else:
            failure, warnings = task.outcome
        for warning in warnings:
            if warning not in self._warnings:
                self._warnings.add(warning)
                self.reporter.warn(f"{run.name}: {warning}")
        if failure:
            self.failures[run.name] = failure
            self.reporter.warn(f"{run.name} failed, and the others go on. {failure}")
        elif run.has_weights:
            verb = "Finished" if run.finished else "Stopped and saved"
            self.reporter.note(f"{verb} {run.name}: {run.read_record()['stopped']}.")
            self._is_out_of_time |= not (run.finished or run.was_ended_early)


class _ToFile(Reporter):
    """This reporter writes to a file, and also keeps the warnings for the sweep to show."""

    def __init__(self, path: Path) -> None:
        super().__init__()
        self.path, self.warnings = path, list[str]()

    def note(self, message: str) -> None:
        with contextlib.suppress(OSError), self.path.open("ab") as stream:
            stream.write(f"{message}\n".encode(errors="backslashreplace"))

    def warn(self, message: str) -> None:
        self.warnings.append(message)
        self.note(f"Warning: {message}")


def _train(train: Train, planned: PlannedRun, began: float) -> tuple[str, list[str]]:
    """Return why the run failed, if it did, and its warnings."""
    reporter, failure = _ToFile(planned.run.folder / OUTPUT), ""
    with contextlib.suppress(Interrupted):
        failure = str(outcome_of(functools.partial(train, planned, reporter, began)) or "")
    if failure:
        reporter.note(f"Error: {failure}")
    return failure, reporter.warnings
