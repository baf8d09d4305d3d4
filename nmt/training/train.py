"""Train a run to its end: in this process, in one process a device, or within a torchrun job."""

import contextlib
import functools
import os
from collections.abc import Callable, Iterator

import torch

from nmt.config import Config
from nmt.devices import is_out_of_memory
from nmt.errors import NmtError, explain_os_error
from nmt.progress import Reporter, Silent
from nmt.runs.run import Run
from nmt.training.cluster import Cluster, device_for, joined, started_by_torchrun
from nmt.training.job import Job, set_up
from nmt.training.loop import Outcome, Trainer
from nmt.training.processes import run_in_processes
from nmt.training.signals import stop_requests
from nmt.workspace import Workspace

ALREADY_FINISHED = Outcome("it was finished before", finished=True)


def train(
    workspace: Workspace,
    run: Run,
    config: Config,
    mirror: str | None,
    reporter: Reporter,
    tune_process: Callable[[], None] | None = None,
) -> Outcome:
    """Start or continue `run`. `tune_process` is called first in each process that trains.

    With several devices, `reporter` and `tune_process` are pickled.
    """
    with contextlib.ExitStack() as held:

        def lock_and_set_up() -> Job | None:
            held.enter_context(run.locked())
            return set_up(workspace, run, config, mirror, reporter)

        work: Callable[[Job], Outcome]
        if started_by_torchrun():
            rank, size = int(os.environ["RANK"]), int(os.environ["WORLD_SIZE"])
            local_rank, timeout = int(os.environ.get("LOCAL_RANK", 0)), config.train.timeout_seconds
            cluster = held.enter_context(joined(rank, size, local_rank, timeout))
            job = cluster.from_main(lock_and_set_up, patiently=True)
            work = functools.partial(_work, reporter, tune_process, cluster=cluster)
            if job and not cluster.is_main:
                return work(job)
        else:
            work = functools.partial(_work_here, _count_processes(config), reporter, tune_process)
            job = lock_and_set_up()
        if job is None:
            return ALREADY_FINISHED
        held.enter_context(stop_requests())  # Until the reason for stopping is on disk.
        with _recording_failure(run):
            outcome = work(job)
        _record_stop(run, outcome)
        verb = "Finished" if outcome.finished else "Stopped and saved"
        reporter.note(f"{verb} at step {run.last_step():,}: {outcome.reason}.")
        return outcome


def _count_processes(config: Config) -> int:
    gpus, wanted = torch.cuda.device_count(), config.train.devices
    if wanted and 0 < gpus < wanted:
        raise NmtError(
            f"train.devices is {wanted}, but {gpus} GPUs are visible. Pass --devices {gpus}, or "
            "check CUDA_VISIBLE_DEVICES."
        )
    return wanted or max(1, gpus)


def _work_here(
    processes: int, reporter: Reporter, tune_process: Callable[[], None] | None, job: Job
) -> Outcome:
    work = functools.partial(_work, reporter, tune_process, job)
    if processes == 1:
        return work(Cluster(device_for(0)))
    return run_in_processes(work, processes, job.config.train.timeout_seconds)


def _work(
    reporter: Reporter, tune_process: Callable[[], None] | None, job: Job, cluster: Cluster
) -> Outcome:
    if tune_process:
        tune_process()
    try:
        with stop_requests() as request:
            trainer = Trainer(job, cluster, reporter if cluster.is_main else Silent())
            with contextlib.closing(trainer):
                return trainer.train(request)
    except (RuntimeError, MemoryError) as error:
        if not is_out_of_memory(error):
            raise
        raise NmtError(
            f"Rank {cluster.rank} ran out of memory for the model, its optimizer or validation. "
            "Free the device, lower --max-tokens, or start a run with a smaller model."
        ) from None


def _record_stop(run: Run, outcome: Outcome) -> None:
    run.write_record(run.read_record() | {"finished": outcome.finished, "stopped": outcome.reason})


@contextlib.contextmanager
def _recording_failure(run: Run) -> Iterator[None]:
    try:
        yield
    except BaseException as error:
        reason = explain_os_error(error) if isinstance(error, OSError) else str(error)
        with contextlib.suppress(OSError):  # The failure may well be a full disk.
            _record_stop(run, Outcome(f"it failed: {reason or type(error).__name__}", False))
        raise
