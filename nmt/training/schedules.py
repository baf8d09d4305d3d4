"""Compute the length of a run, and the learning rate of each step.

A schedule gives the share of the peak rate that update `step` uses, counting from 1.
"""

import math
from collections.abc import Callable
from typing import Annotated

from annotated_types import Ge, Le

from nmt.config.sections.optim import OptimConfig
from nmt.config.sections.train import TrainConfig
from nmt.errors import NmtError
from nmt.registry import bind, explaining_failure_of, find, register


def total_steps(config: TrainConfig, updates_per_epoch: int) -> int:
    by_epochs = config.max_epochs and config.max_epochs * updates_per_epoch
    return min(limit for limit in (config.max_steps, by_epochs) if limit)


def peak_rate(config: OptimConfig, d_model: int) -> float:
    return config.lr or (d_model * config.warmup_steps) ** -0.5


def rate_setting(config: OptimConfig) -> str:
    """Name the setting that a user must lower if training overshoots."""
    if config.name == "muon":
        return "optim.muon_lr and optim.lr"
    return "optim.relative_lr" if config.name == "adam" and config.relative_lr else "optim.lr"


def make_schedule(config: OptimConfig, last_step: int) -> Callable[[int], float]:
    part = find("schedule", config.schedule)
    schedule = bind("schedule", config.schedule, config.parts)

    def rate_factor(step: int) -> float:
        with explaining_failure_of([part]):
            share = float(schedule(step, last_step, config))
        if not 0 <= share < math.inf:
            raise NmtError(f"At step {step:,}, {part} gives {share}. It must give 0 or more.")
        return share

    return rate_factor


@register("schedule", "inverse_sqrt")
def inverse_sqrt(step: int, last_step: int, config: OptimConfig) -> float:
    """Follow equation 3 of Vaswani et al. (2017), if the peak rate is the default one."""
    return min(step / config.warmup_steps, math.sqrt(config.warmup_steps / step))


@register("schedule", "linear")
def linear(step: int, last_step: int, config: OptimConfig) -> float:
    """Warm up, stay flat until `decay_from`, and fall linearly to zero after the last step."""
    warmup = _warmup_steps(config, last_step)
    decay_start = max(warmup, config.decay_from * last_step)
    return min(step / warmup, 1.0, (last_step + 1 - step) / (last_step + 1 - decay_start))


@register("schedule", "cosine")
def cosine(
    step: int, last_step: int, config: OptimConfig, floor: Annotated[float, Ge(0), Le(1)] = 0.0
) -> float:
    """Follow `linear`, but fall along half a cosine, to `floor` times the peak."""
    straight = linear(step, last_step, config)
    if step <= _warmup_steps(config, last_step):
        return straight
    return floor + (1 - floor) * (1 - math.cos(math.pi * straight)) / 2


def _warmup_steps(config: OptimConfig, last_step: int) -> int:
    # Warm-up is capped at a quarter of the run, or a short run would spend all its steps on it.
    return min(config.warmup_steps, math.ceil(last_step / 4))
