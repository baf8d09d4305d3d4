"""Begin the paper's long runs, and read the speed of their first updates from their logs."""

import contextlib
import importlib.util
import subprocess
import time
from collections.abc import Callable, Iterator
from typing import Any
from unittest import mock

import torch
import torch._dynamo
import torch._functorch.config

import nmt
from benchmarks import common
from benchmarks.gpu_check.bench import Bench, SkippedError, against_target
from benchmarks.gpu_check.inputs import CORPUS
from benchmarks.gpu_check.profiles import Profile
from nmt.runtime.precision import has_bf16
from nmt.training import update
from nmt.training.execution.autotuning import Tuner
from nmt.training.execution.plan import Plan, has_fp8

BASE, BIG = "Training base", "Training big"
_BASE_TARGET, _BIG_TARGET, _RDROP_TARGET = 860_000, 315_000, 0.45
_PROFILED_UPDATES = 3

Remark = Callable[[float], str]  # It compares so many tokens a second with something.


def base(bench: Bench) -> None:
    _measure(bench, "base", BASE, {}, lambda rate: against_target(rate, _BASE_TARGET))


def big(bench: Bench) -> None:
    settings = {"model": "transformer_big"}
    _measure(bench, "big", BIG, settings, lambda rate: against_target(rate, _BIG_TARGET))


def rdrop(bench: Bench) -> None:
    def remark(rate: float) -> str:
        return f"{_against_base(bench, rate)} The target is {_RDROP_TARGET} of base's speed."

    _measure(bench, "rdrop", f"{BASE} with R-Drop", {"train.criterion": "rdrop"}, remark)


def half_residuals(bench: Bench) -> None:
    _measure_option(bench, "train.half_residuals")


def fp8(bench: Bench) -> None:
    _measure_option(bench, "train.fp8")


def why_unavailable(bench: Bench, option: str) -> str | None:
    """Say why this machine cannot train with `train.half_residuals` or `train.fp8`."""
    if bench.is_on_gpu and not has_bf16(bench.device):
        return "This card lacks bf16."
    if option != "train.fp8":
        return None
    if bench.is_on_gpu and not has_fp8(bench.device):
        return "This card lacks fp8."
    return None if importlib.util.find_spec("torchao") else "It needs torchao: pip install torchao"


def _measure_option(bench: Bench, option: str) -> None:
    if reason := why_unavailable(bench, option):
        raise SkippedError(reason)
    settings, work = {option: True, "train.precision": "bf16"}, f"{BASE} with {option}"
    _measure(bench, option, work, settings, lambda rate: _against_base(bench, rate))


def _against_base(bench: Bench, rate: float) -> str:
    plain = bench.rate_of(BASE)
    return f"This is {rate / plain:.2f} of base's speed." if plain else ""


def _settings(bench: Bench, own: dict[str, Any]) -> dict[str, Any]:
    """Return a run's settings. It keeps its full length, which decides what routes nmt tries."""
    settings = {
        "model": "transformer_base",
        "recipe": "paper",
        "train.devices": 1,
        "train.tokens_per_update": bench.scale.tokens_per_update,
        "train.log_every": bench.scale.steps // 4,
    }
    shape = {f"model.{key}": size for key, size in bench.scale.shape.items()}
    return settings | shape | own | bench.settings


def by_the_command(bench: Bench) -> None:
    """Time `nmt train` itself. Without compilation, this gives a first figure within seconds."""
    words = common.as_words(_settings(bench, {"train.compile": False}))
    command = [*common.NMT, "train", "--corpus", CORPUS, "--run", "command", *words]
    run = nmt.Run(bench.work / "runs/command")
    bench.wait_until_alone()
    with subprocess.Popen(command, cwd=bench.work, env=common.environment()) as process:
        try:
            while not any(entry["step"] >= bench.scale.steps for entry in run.history):
                if process.poll() is not None:
                    raise RuntimeError(f"nmt train ended with the code {process.returncode}.")
                time.sleep(0.2)
        finally:
            process.kill()
    _report_speed(bench, f"{BASE}, by `nmt train train.compile=false`", run, lambda _: "")


class _EnoughError(Exception):
    """This ends a run without the wait for a checkpoint."""


def _measure(bench: Bench, name: str, work: str, settings: dict[str, Any], remark: Remark) -> None:
    """Do in this process what `nmt train` does, so that compilation can wait for its turn."""
    run, steps = nmt.Run(bench.work / "runs" / name), bench.scale.steps
    tuners, reported = list[Tuner](), dict[str, float | str]()
    profile, seconds = None, 0.0

    def new_tuner(*arguments: Any) -> Tuner:
        tuners.append(Tuner(*arguments))
        return tuners[-1]

    def report_race() -> None:
        race = {plan: ms for tuner in tuners for plan, ms in tuner.race.items()}
        if new := {plan: ms for plan, ms in race.items() if reported.get(plan) != ms}:
            _report_race(bench, work, new)
            reported.update(new)

    def after_update(step: int) -> None:
        nonlocal profile, seconds
        if step == steps:
            report_race()
            seconds = _report_speed(bench, work, run, remark, *reporter.warnings)
            profile = Profile(bench)
        elif profile and step == steps + _PROFILED_UPDATES:
            profile.report(f"{work}: an update's profile", seconds, _PROFILED_UPDATES)
            raise _EnoughError

    reporter = common.Follower(after_update)
    bench.wait_until_alone()
    with (
        contextlib.ExitStack() as at_the_end,
        mock.patch.object(update, "Tuner", new_tuner),
        compiling_together(bench, before=report_race),
        contextlib.suppress(_EnoughError),
    ):
        at_the_end.callback(report_race)  # A run that crashes or is stopped shows its race so far.
        nmt.train(
            CORPUS,
            run=name,
            overrides=_settings(bench, settings),
            workdir=bench.work,
            reporter=reporter,
            tune_allocator=True,
        )
        raise RuntimeError(f"the run ended before its {steps + _PROFILED_UPDATES} updates.")


@contextlib.contextmanager
def compiling_together(bench: Bench, before: Callable[[], None]) -> Iterator[None]:
    """Give the card back during the first compilation, which keeps one core busy for minutes.

    Inductor times and picks its kernels when they first run, and by then the part is alone again.
    """
    has_compiled = False

    def start(*_: object) -> None:
        if not has_compiled:
            before()
            bench.wait_until_together()

    def end(*_: object) -> None:
        nonlocal has_compiled
        if not has_compiled:
            has_compiled = True
            bench.wait_until_alone()

    handler, config = torch._dynamo.callback_handler, torch._functorch.config
    with contextlib.ExitStack() as stack:
        # The backward pass would otherwise be compiled when it first runs.
        if hasattr(config, "force_non_lazy_backward_lowering"):
            stack.enter_context(config.patch(force_non_lazy_backward_lowering=True))
        stack.callback(handler.remove_start_callback, handler.register_start_callback(start))
        stack.callback(handler.remove_end_callback, handler.register_end_callback(end))
        yield


def _report_race(bench: Bench, work: str, race: dict[str, float | str]) -> None:
    times = [each for each in race.values() if not isinstance(each, str)]
    listed = "; ".join(f"{plan}: {str(each)[:150]}" for plan, each in race.items())
    best = f"{min(times):.1f} ms at best" if times else "no route worked"
    bench.report(f"{work}: a race of passes", best, listed, milliseconds=race)
    bench.report_faults(work, {plan: why for plan, why in race.items() if isinstance(why, str)})


def _report_speed(bench: Bench, work: str, run: nmt.Run, remark: Remark, *warnings: str) -> float:
    """Return the seconds of an update. The log's time includes the host's share."""
    steps = bench.scale.steps
    first, *_, last = [entry for entry in run.history if steps // 4 <= entry["step"] <= steps]
    updates, tokens, flops, seconds = (
        last[key] - first[key] for key in ("step", "target_tokens", "flops", "wall_seconds")
    )
    (start,) = run.read_record()["starts"]
    if last["skipped_updates"] and start["precision"] != "fp16":
        bench.report_failure(work, f"{last['skipped_updates']} gradients were not finite.")
    share = flops / seconds / start["peak_flops"] if start["peak_flops"] else None
    bench.report_rate(
        work,
        tokens / seconds,
        f"It uses {share:.0%} of the peak." if share else "",
        remark(tokens / seconds),
        f"It runs in {start['precision']}, with {Plan(**start['plan'])}.",
        *warnings,
        share_of_peak=share,
        seconds_an_update=seconds / updates,
        loss=last["loss"],
        start=start,
    )
    return seconds / updates
