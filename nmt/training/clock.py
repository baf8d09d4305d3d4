"""The trainer's sense of time: throughput, timed checkpoints, and the time limit."""

import contextlib
import time
from collections.abc import Iterator

from nmt.config import TrainConfig


class Clock:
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

    def lap(self) -> float:
        """Seconds of training since the last call, without validation and saving."""
        now = time.monotonic()
        seconds = now - self._lap - self._paused
        self._lap, self._paused = now, 0.0
        return seconds

    def save_is_due(self) -> bool:
        minutes = self.config.save_minutes
        return minutes is not None and time.monotonic() - self._saved >= 60 * minutes

    def is_running_out(self) -> bool:
        """Whether one more update, with a validation and a save, might pass `train.max_hours`."""
        hours, needed = self.config.max_hours, sum(self._longest.values())
        return hours is not None and time.time() - self.began + needed >= 3600 * hours
