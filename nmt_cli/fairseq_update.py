"""Work out the size of fairseq's update: --max-tokens, times --update-freq, times the devices."""

import itertools
from collections.abc import Callable
from typing import Any, NoReturn

import click

from nmt.api.devices import count_devices
from nmt.progress import Reporter, Silent

KEY = "train.tokens_per_update"
PER_DEVICE = "nmt.tokens_per_device"  # A click context keeps `tokens_per_device` under this name.


def tokens_per_device(update_freq: str | None, ours: list[str]) -> int | None:
    """Return --max-tokens times --update-freq, or None if they do not set the size of an update.

    In fairseq --max-tokens affects what is learned, while in nmt it only limits memory.
    """
    joined = " ".join(ours).replace("--max-tokens=", "--max-tokens ").split()
    factors = [dict(itertools.pairwise(joined)).get("--max-tokens", ""), update_freq or "1"]
    is_given = any(word.lstrip("+").startswith(f"{KEY}=") for word in ours)
    if all(map(str.isdecimal, factors)) and not is_given:
        return int(factors[0]) * int(factors[1])
    if update_freq is not None:
        raise click.UsageError(
            "--update-freq must be one number, beside --max-tokens. Or give their product with "
            f"the number of devices as {KEY}, in place of both."
        )
    return None


class _Planned(Exception):
    """This exception carries a command's settings out before the command has done anything."""


def size_of_update(
    per_device: int, is_sweep: bool, command: Callable[[Reporter], None], reporter: Reporter
) -> int:
    """Return the tokens per update. A run keeps its size, so it can continue on other devices."""
    settings = _settings_of(command)
    train = settings.config.train
    # A sweep shares out the GPUs, and gives each run one unless it is told otherwise.
    devices = (train.devices or 1) if is_sweep else count_devices(train.devices)
    size, stored = per_device * devices, train.tokens_per_update
    if (
        settings.origins[KEY] == "stored with the run"
        and stored != size
        and not stored % per_device
    ):
        reporter.warn(
            f"The run keeps its updates of {stored:,} tokens. For fairseq's {size:,} with these "
            "options and devices, start another run."
        )
        return stored
    reporter.note(f"As in fairseq, an update is {devices} x {per_device:,} tokens: {KEY}={size}")
    return size


def _settings_of(command: Callable[[Reporter], None]) -> Any:
    """Return what --print-config would show."""

    def stop(settings: Any) -> NoReturn:
        raise _Planned(settings)

    listener = Silent()
    listener.show_settings = stop
    try:
        command(listener)
    except _Planned as planned:
        return planned.args[0]
    raise AssertionError("The command did not show its settings.")
