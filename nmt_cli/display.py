"""Notes and progress on stderr, results on stdout."""

import contextlib
import datetime
import os
import sys
import time
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

from nmt.progress import Advance, Reporter

if TYPE_CHECKING:
    from rich.progress import Progress

SECONDS_BETWEEN_LINES = 20


@dataclass
class _Meter:
    unit: str
    total: int | None
    done: int
    status: str | None = None
    began: float = field(default_factory=time.monotonic)
    advanced: int = 0

    def advance(self, amount: int, status: str | None) -> None:
        self.done += amount
        self.advanced += amount
        self.status = status or self.status

    def __str__(self) -> str:
        rate = self.advanced / max(time.monotonic() - self.began, 1e-6)
        divisor, unit = (1e6, "MB") if self.unit == "bytes" else (1, self.unit)
        of_total = f"/{self.total / divisor:,.0f}" if self.total else ""
        parts = [f"{self.done / divisor:,.0f}{of_total} {unit}"]
        parts.append(self.status or f"{rate / divisor:,.1f} {unit}/s")
        if self.total and rate:
            left = datetime.timedelta(seconds=round(max(0, self.total - self.done) / rate))
            parts.append(f"{left} left")
        return ", ".join(parts)


class PlainDisplay(Reporter):
    """For a log file or a pipe: whole lines, and progress now and then."""

    def note(self, message: str) -> None:
        # A closed terminal or a full log must not end a week of training.
        with contextlib.suppress(OSError):
            print(message, file=sys.stderr, flush=True)

    def warn(self, message: str) -> None:
        self.note(f"Warning: {message}")

    def result(self, data: bytes) -> None:
        """Bytes, so that the output is UTF-8 with LF in any locale."""
        sys.stdout.buffer.write(data)
        sys.stdout.buffer.flush()

    @contextlib.contextmanager
    def task(
        self, name: str, unit: str, total: int | None = None, done: int = 0
    ) -> Iterator[Advance]:
        meter, printed = _Meter(unit, total, done), time.monotonic()

        def advance(amount: int, status: str | None = None) -> None:
            nonlocal printed
            meter.advance(amount, status)
            if time.monotonic() - printed >= SECONDS_BETWEEN_LINES:
                printed = time.monotonic()
                self.note(f"{name}: {meter}")

        yield advance


class TerminalDisplay(PlainDisplay):
    """A live bar below the notes."""

    _bar: "Progress | None" = None

    def note(self, message: str) -> None:
        with self._bar_hidden():
            super().note(message)

    def result(self, data: bytes) -> None:
        with self._bar_hidden():
            super().result(data)

    @contextlib.contextmanager
    def task(
        self, name: str, unit: str, total: int | None = None, done: int = 0
    ) -> Iterator[Advance]:
        from rich.console import Console
        from rich.progress import BarColumn, Progress, TextColumn

        meter = _Meter(unit, total, done)
        bar = Progress(
            TextColumn("{task.description}", markup=False),
            BarColumn(bar_width=None),
            TextColumn("{task.fields[meter]}", markup=False),
            console=Console(stderr=True),
            transient=True,
            redirect_stdout=False,
            refresh_per_second=2,
        )
        task = bar.add_task(name, total=total, completed=done, meter=meter)

        def advance(amount: int, status: str | None = None) -> None:
            meter.advance(amount, status)
            bar.update(task, completed=meter.done)

        self._bar = bar
        self._show_bar(True)
        try:
            yield advance
        finally:
            self._show_bar(False)
            self._bar = None

    @contextlib.contextmanager
    def _bar_hidden(self) -> Iterator[None]:
        self._show_bar(False)
        yield
        self._show_bar(True)

    def _show_bar(self, visible: bool) -> None:
        if self._bar:
            with contextlib.suppress(OSError):  # The terminal may be gone: see `note`.
                (self._bar.start if visible else self._bar.stop)()


class QuietDisplay(PlainDisplay):
    """For a process that should only speak of trouble."""

    def note(self, message: str) -> None:
        pass

    def warn(self, message: str) -> None:
        super().note(f"Warning: {message}")


def make_display() -> PlainDisplay:
    if "TORCHELASTIC_RUN_ID" in os.environ and os.environ.get("RANK") != "0":
        return QuietDisplay()
    return TerminalDisplay() if sys.stderr.isatty() else PlainDisplay()
