"""The length of a run, and its learning rate at each step."""

import math

from nmt.config import OptimConfig, TrainConfig


def total_steps(config: TrainConfig, updates_per_epoch: int) -> int:
    by_epochs = config.max_epochs and config.max_epochs * updates_per_epoch
    return min(limit for limit in (config.max_steps, by_epochs) if limit)


def peak_rate(config: OptimConfig, d_model: int) -> float:
    return config.lr or (d_model * config.warmup_steps) ** -0.5


def rate_factor(config: OptimConfig, step: int, last_step: int) -> float:
    """The share of the peak rate that update `step` uses, counting from 1.

    With the default peak, `inverse_sqrt` is the paper's equation 3.
    """
    if config.schedule == "inverse_sqrt":
        return min(step / config.warmup_steps, math.sqrt(config.warmup_steps / step))
    # A short run would otherwise spend all its steps warming up.
    warmup = min(config.warmup_steps, math.ceil(last_step / 4))
    decay_start = max(warmup, config.decay_from * last_step)
    return min(step / warmup, 1.0, (last_step + 1 - step) / (last_step + 1 - decay_start))
