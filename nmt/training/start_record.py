"""Record and announce each start of a run, and find the plan that a resumed run repeats."""

import datetime
import importlib.metadata
import platform
from typing import Any

import torch

from nmt import __version__
from nmt.progress import counted
from nmt.training.execution.plan import Plan
from nmt.training.job import Job
from nmt.training.update import Updater

_LIBRARIES = ("torch", "numpy", "sentencepiece", "sacrebleu", "safetensors")


def _circumstances(job: Job, updater: Updater) -> dict[str, Any]:
    """List what decides which plan is the fastest."""
    device = updater.device
    return {
        "processes": updater.distributed.size,
        "device": torch.cuda.get_device_name(device) if device.type == "cuda" else "CPU",
        "precision": updater.precision,
        "last_step": job.last_step,
        "versions": {"nmt": __version__, "python": platform.python_version()}
        | {name: importlib.metadata.version(name) for name in _LIBRARIES},
    }


def earlier_plan(job: Job, updater: Updater) -> Plan | None:
    """Find the plan of the last start, if the run continues under the same circumstances."""
    if not (starts := job.run.read_record()["starts"]):
        return None
    now, plan = _circumstances(job, updater), Plan(**starts[-1]["plan"])
    if now.items() <= starts[-1].items():
        return plan
    # The CPU's kernels draw other dropout masks, so a run begun without them stays that way.
    is_on_cpu = starts[-1]["device"] == now["device"] == "CPU"
    return Plan() if is_on_cpu and not plan.cpu_kernels else None


def record_start(job: Job, updater: Updater, step: int, tokens: int, peak_flops: float) -> None:
    """Add this start to run.json, and tell the user of it. An update has about `tokens` tokens."""
    start = {
        "time": datetime.datetime.now().astimezone().isoformat(timespec="seconds"),
        "step": step,
        **_circumstances(job, updater),
        "max_tokens": updater.runner.max_tokens,
        "plan": updater.plan._asdict(),
        "race": updater.race,
        "peak_flops": peak_flops or None,
    }
    earlier, reporter = job.run.read_record()["starts"], updater.reporter
    job.run.update_record(starts=[*earlier, start], finished=False, stopped=None)
    if earlier and (before := earlier[-1]["precision"]) != updater.precision:
        reporter.note(f"Until now, this run trained in {before}.")
    if updater.device.type == "cpu" and updater.precision == "fp16":
        reporter.warn(
            "Most CPUs are many times slower in fp16 than in float32. Give "
            "train.precision=fastest, unless you know that this one is not."
        )
    trained = sum(p.numel() for p in updater.parameters)
    total = updater.with_terms.count_parameters()
    of_total = f" of {total:,}" if trained < total else ""
    reporter.note(
        f"Training {trained:,}{of_total} parameters with {job.config.optim.name} on "
        f"{start['processes']} x {start['device']} in {updater.precision}: "
        f"{counted(job.last_step, 'update')} of about {tokens:,} target tokens, "
        f"{job.updates_per_epoch:,} to an epoch."
    )
