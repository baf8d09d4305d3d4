"""Train a run to its end: in this process, in one process a device, or under a launcher."""

import contextlib
import functools
import os
import time
from collections.abc import Callable
from typing import Any

import torch

from nmt.config.settings import Config
from nmt.errors import Interrupted, NmtError, explain_os_error
from nmt.progress import Reporter, Silent, counted
from nmt.runs.run import PlannedRun, Run
from nmt.runtime.allocator import keep_freed_memory
from nmt.runtime.backend_flags import with_tf32
from nmt.runtime.devices import count_gpus, why_gpus_are_unusable
from nmt.runtime.fair_share import fair_share_of_cores
from nmt.runtime.out_of_memory import explaining_out_of_memory
from nmt.runtime.precision import pick_precision
from nmt.runtime.signals import stop_requests
from nmt.storage.files import remove_leftovers
from nmt.storage.workspace import Workspace
from nmt.training.distributed.context import DistributedContext, joined, using_device
from nmt.training.distributed.launchers import Placement, placement
from nmt.training.distributed.workers import Ranks, run_in_processes
from nmt.training.initial_model import with_settled_precision
from nmt.training.job import Job
from nmt.training.new_run import begin_run
from nmt.training.resume import resume_run
from nmt.training.trainer import Outcome, Trainer

_CPU = torch.device("cpu")


def launch(
    workspace: Workspace,
    run: Run,
    config: Config,
    record: dict[str, Any],
    reporter: Reporter,
    tune_allocator: bool,
    began: float | None = None,
) -> None:
    """Start or continue `run`. With several devices, each process gets a copy of `reporter`.

    The entries of `record` go into the run's run.json. `train.max_hours` counts from the time
    `began`, or else from now.
    """
    began = began or time.time()
    with contextlib.ExitStack() as held:

        def lock_and_set_up() -> Job | None:
            held.enter_context(run.locked())
            for folder in (run.checkpoints, run.last, run.best):
                remove_leftovers(folder)
            set_up = resume_run if run.has_weights else begin_run
            if job := set_up(workspace, run, config, reporter):
                run.update_record(**record)
            workspace.mark_used("corpus", str(config.corpus.name))
            workspace.mark_used("run", run.name)
            return job

        group, ranks, timeout = None, None, config.train.timeout_seconds
        placed = placement()
        processes = _count_processes(config, placed, reporter)
        if placed:
            rank, size, local_rank = placed
            # With several processes to start here, this one only represents its machine.
            device = held.enter_context(using_device(local_rank or 0)) if processes == 1 else _CPU
            group = held.enter_context(joined(rank, size, device, timeout))
            counts = group.gather(processes)
            if min(counts) == 1 < max(counts):
                raise NmtError(
                    f"The machines have {', '.join(map(str, counts))} devices. If any has only "
                    "one, start a process for each device with torchrun."
                )
            ranks = Ranks(sum(counts[:rank]), sum(counts))
            job = group.from_main(lock_and_set_up, is_slow=True)
        else:
            job = lock_and_set_up()
        if job is None:
            return
        if tune_allocator:  # This follows set-up, so that subword learning's memory is given back.
            keep_freed_memory()

        # Signals are caught until the reason for stopping is on disk.
        request = held.enter_context(stop_requests())

        def work() -> Outcome:
            train = functools.partial(_train, job, began, reporter)
            if processes > 1:
                if outcome := run_in_processes(train, processes, timeout, ranks):
                    return outcome
                raise Interrupted(request.signal, run.name)
            if group:
                return train(group)
            with using_device(0) as device:
                return train(DistributedContext(device))

        outcome = work() if group and not group.is_main else _recording_stop(run, work, reporter)
    if outcome.signal:
        raise Interrupted(outcome.signal, run.name)


def launch_in_sweep(
    workspace: Workspace, planned: PlannedRun, reporter: Reporter, began: float
) -> None:
    launch(workspace, *planned, reporter, tune_allocator=True, began=began)


def _count_processes(config: Config, placed: Placement | None, reporter: Reporter) -> int:
    """Return how many processes to start on this machine, or 1 to train in the current one."""
    gpus, wanted = count_gpus(), config.train.devices
    if problem := why_gpus_are_unusable():
        if wanted and wanted > 1:
            raise NmtError(f"{problem} To use the CPU, hide it with CUDA_VISIBLE_DEVICES=.")
        reporter.warn(f"{problem} Training on the CPU.")
    if placed and placed.local_rank is not None:
        _check_devices_under_launcher(placed, wanted, gpus, reporter)
        return 1
    if placed and wanted == placed.size and gpus < 2:
        return 1  # `train.devices` counts the launcher's own processes here.
    if wanted and 0 < gpus < wanted:
        raise NmtError(
            f"train.devices is {wanted}, but PyTorch sees only {counted(gpus, 'GPU')}. Give "
            f"`train.devices={gpus}`, or check CUDA_VISIBLE_DEVICES."
        )
    return wanted or max(1, gpus)


def _check_devices_under_launcher(
    placed: Placement, wanted: int | None, gpus: int, reporter: Reporter
) -> None:
    here = os.environ.get("LOCAL_WORLD_SIZE")
    if wanted and str(wanted) not in (str(placed.size), here):
        reporter.warn(
            "`train.devices` has no effect, since the launcher gives each process one device. "
            "Have it start one process for each device, or one for each machine without LOCAL_RANK."
        )
    elif not wanted and here and int(here) < gpus and placed.local_rank == 0:
        reporter.warn(f"The launcher started {counted(int(here), 'rank')} here, for {gpus} GPUs.")


def _train(job: Job, began: float, reporter: Reporter, distributed: DistributedContext) -> Outcome:
    reporter = reporter if distributed.is_main else Silent()
    if distributed.shares_a_gpu:
        reporter.warn(
            "Some ranks share a GPU, which is slower than one rank on it, and makes all of them "
            "sum their gradients through gloo. Start one process for each GPU."
        )
    with contextlib.ExitStack() as stack:
        request = stack.enter_context(stop_requests())
        # PyTorch's global state belongs to the caller, so it is restored afterwards.
        device = distributed.device
        stack.enter_context(torch.random.fork_rng([device] if device.type == "cuda" else []))
        stack.enter_context(torch.enable_grad())
        if device.type == "cpu":
            stack.enter_context(fair_share_of_cores())
        if distributed.hosts is None:  # Ranks skip this: it waits for NCCL if a peer has died.
            stack.callback(torch.cuda.empty_cache)
        with explaining_out_of_memory(
            f"Rank {distributed.rank} ran out of memory for the model, its optimizer or "
            "validation. Free the device, lower `train.max_tokens`, or train a smaller model."
        ):
            job = with_settled_precision(job, distributed, reporter)
            if pick_precision(job.config.train.precision, device) != "float32":
                stack.enter_context(with_tf32())  # TF32 is finer than the updates' own precision.
            trainer = Trainer(job, began, distributed, reporter)
            with contextlib.closing(trainer):
                return trainer.train(request)


def _recording_stop(run: Run, work: Callable[[], Outcome], reporter: Reporter) -> Outcome:
    """Do `work`, and note in the run's record how it ended."""
    try:
        outcome = work()
    except BaseException as error:
        reason = explain_os_error(error) if isinstance(error, OSError) else str(error)
        with contextlib.suppress(OSError):  # The failure may well be a full disk.
            run.update_record(
                finished=False, stopped=f"it failed: {reason or type(error).__name__}"
            )
        raise
    run.update_record(finished=outcome.finished, stopped=outcome.reason)
    verb = "Finished" if outcome.finished else "Stopped and saved"
    reporter.note(f"{verb} at step {run.last_step():,}: {outcome.reason}.")
    return outcome
