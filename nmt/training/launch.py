"""Train a run to its end: in this process, in one process a device, or within a torchrun job."""

import contextlib
import functools
import os
from collections.abc import Callable

import torch

from nmt.config.settings import Config
from nmt.errors import Interrupted, NmtError, explain_os_error
from nmt.model.devices import explaining_out_of_memory
from nmt.parallel import keep_freed_memory
from nmt.progress import Reporter, Silent
from nmt.storage.workspace import Workspace
from nmt.training.distributed import (
    DistributedContext,
    joined,
    run_in_processes,
    started_by_torchrun,
    stop_requests,
    using_device,
)
from nmt.training.job import Job, set_up
from nmt.training.run import Run
from nmt.training.trainer import Outcome, Trainer
from nmt.training.update import independent_sizes


def launch(
    workspace: Workspace,
    run: Run,
    config: Config,
    mirror: str | None,
    reporter: Reporter,
    tune_allocator: bool,
) -> None:
    """Start or continue `run`. With several devices, each process gets a copy of `reporter`."""
    with contextlib.ExitStack() as held:

        def lock_and_set_up() -> Job | None:
            held.enter_context(run.locked())
            return set_up(workspace, run, config, mirror, reporter)

        group, processes = None, 1
        if started_by_torchrun():
            _check_devices_under_torchrun(config.train.devices, reporter)
            device = held.enter_context(using_device(int(os.environ.get("LOCAL_RANK", 0))))
            rank, size = int(os.environ["RANK"]), int(os.environ["WORLD_SIZE"])
            group = held.enter_context(joined(rank, size, device, config.train.timeout_seconds))
            job = group.from_main(lock_and_set_up, is_slow=True)
        else:
            processes = _count_processes(config)
            job = lock_and_set_up()
        if job is None:
            return
        if tune_allocator:  # Only now, so that what learning subwords took is given back.
            keep_freed_memory()

        request = held.enter_context(stop_requests())  # Until the reason for stopping is on disk.

        def work() -> Outcome:
            if processes > 1:
                each = functools.partial(_train, job, reporter)
                if outcome := run_in_processes(each, processes, config.train.timeout_seconds):
                    return outcome
                raise Interrupted(request.signal, run.name)
            if group:
                return _train(job, reporter, group)
            with using_device(0) as device:
                return _train(job, reporter, DistributedContext(device))

        outcome = work() if group and not group.is_main else _recording_stop(run, work, reporter)
    if outcome.signal:
        raise Interrupted(outcome.signal, run.name)


def _check_devices_under_torchrun(wanted: int | None, reporter: Reporter) -> None:
    started = {os.environ.get(name) for name in ("WORLD_SIZE", "LOCAL_WORLD_SIZE")}
    if wanted and str(wanted) not in started:
        reporter.warn(
            "`train.devices` has no effect, since a launcher has set RANK and WORLD_SIZE. Have it "
            "start one process for each device, or unset those."
        )


def _count_processes(config: Config) -> int:
    gpus, wanted = torch.cuda.device_count(), config.train.devices
    if wanted and 0 < gpus < wanted:
        raise NmtError(
            f"train.devices is {wanted}, but {gpus} GPUs are visible. Give "
            f"`train.devices={gpus}`, or check CUDA_VISIBLE_DEVICES."
        )
    return wanted or max(1, gpus)


def _train(job: Job, reporter: Reporter, distributed: DistributedContext) -> Outcome:
    with contextlib.ExitStack() as stack:
        request = stack.enter_context(stop_requests())
        # PyTorch's global state is the caller's, and goes back to what it was.
        device = distributed.device
        stack.enter_context(torch.random.fork_rng([device] if device.type == "cuda" else []))
        stack.enter_context(torch.enable_grad())
        if job.config.train.compile:
            stack.enter_context(independent_sizes())
        stack.callback(torch.cuda.empty_cache)
        with explaining_out_of_memory(
            f"Rank {distributed.rank} ran out of memory for the model, its optimizer or "
            "validation. Free the device, lower `train.max_tokens`, or train a smaller model."
        ):
            trainer = Trainer(job, distributed, reporter if distributed.is_main else Silent())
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
