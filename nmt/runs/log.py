"""Write a run's `log.jsonl` and TensorBoard events, one entry a step at most, and keep its time."""

import contextlib
import json
import math
import os
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from torch.utils.tensorboard import SummaryWriter

from nmt.config.sections.train import TrainConfig
from nmt.runs.run import LOG, Run
from nmt.storage.migrations import FORMAT_VERSION

Entry = dict[str, float | None]

_OWN_KEYS = (
    *("step", "epoch", "loss", "nll", "lr", "gradient_norm", "loss_scale", "skipped_updates"),
    *("target_tokens", "tokens_per_second", "flops", "seconds", "format_version"),
    *("wall_seconds", "share_of_peak", "best_step"),
)


def is_own_key(name: str) -> bool:
    """Tell whether the log has a figure of this name, which no plug-in's may replace."""
    return name in _OWN_KEYS or name.startswith(("valid_", "share/"))


class TrainingLog:
    def __init__(self, run: Run, resumed_step: int) -> None:
        """Drop the entries after `resumed_step`, since those steps were lost and will be redone."""
        self.path = run.folder / LOG
        _truncate(self.path, resumed_step)
        self.board = SummaryWriter(str(run.folder / "tensorboard"), purge_step=resumed_step + 1)

    def write(self, step: int, entry: Entry, samples: str | None) -> dict[str, Any]:
        """Log an entry, and return the record that `log.jsonl` now ends with."""
        # JSON has no NaN or infinity.
        entry = {k: v if v is not None and math.isfinite(v) else None for k, v in entry.items()}
        record = {"step": step, **entry, "format_version": FORMAT_VERSION}
        with self.path.open("ab") as stream:
            stream.write(f"{json.dumps(record)}\n".encode())
        for key, value in entry.items():
            if value is not None:
                tag = key.replace("_", "/", 1) if key.startswith("valid_") else f"train/{key}"
                self.board.add_scalar(tag, value, step)
        if samples:
            self.board.add_text("valid/samples", f"```\n{samples}\n```", step)
        return record

    def close(self) -> None:
        self.board.close()


def _truncate(path: Path, last_step: int) -> None:
    if not path.exists():
        return
    size = 0
    with path.open("rb") as stream:
        for line in stream:
            try:
                if not line.endswith(b"\n") or json.loads(line)["step"] > last_step:
                    break
            except (ValueError, KeyError, TypeError):
                pass  # An unreadable line stays, since the lines after it may be sound.
            size += len(line)
    os.truncate(path, size)


class Clock:
    """The clock keeps time for the throughput, for timed checkpoints and for the time limit."""

    def __init__(self, config: TrainConfig, began: float) -> None:
        self.config, self.began = config, began
        self._saved = self._lap = time.monotonic()
        self._paused = 0.0
        self._longest: dict[str, float] = {}

    @contextlib.contextmanager
    def timing(self, activity: str) -> Iterator[None]:
        start = time.monotonic()
        yield
        end = time.monotonic()
        self._longest[activity] = max(self._longest.get(activity, 0.0), end - start)
        if activity != "update":
            self._paused += end - start
        if activity == "save":
            self._saved = end

    def lap(self) -> tuple[float, float]:
        """Return the seconds since the last call: without validation and saving, and with them."""
        now = time.monotonic()
        wall, paused = now - self._lap, self._paused
        self._lap, self._paused = now, 0.0
        return wall - paused, wall

    def minutes_unsaved(self) -> float:
        return (time.monotonic() - self._saved) / 60

    def is_running_out(self, write_seconds: float) -> bool:
        """Tell whether one more update, a validation and a save might pass `train.max_hours`."""
        # The last checkpoint may have to wait for one that is still being written.
        hours, needed = self.config.max_hours, sum(self._longest.values()) + 2 * write_seconds
        return hours is not None and time.time() - self.began + needed >= 3600 * hours
