"""The library sends its notes, warnings and progress to its caller through a `Reporter`."""

import datetime
import sys
import time
import warnings
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from typing import Protocol

SECONDS_BETWEEN_LINES = 20


class Advance(Protocol):
    def __call__(self, amount: int, status: str | None = None) -> None:
        """Count `amount` more units as done, and optionally replace the task's status text."""


@dataclass
class Meter:
    """A meter tracks a task's progress, and prints as "12/40 steps, 3.1 steps/s, 0:00:09 left"."""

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


class Reporter:
    """A reporter prints notes and progress to stderr, unless `quiet`, and warns with `warnings`.

    Subclass it to send them elsewhere.
    """

    def __init__(self, quiet: bool = False) -> None:
        self.quiet = quiet

    def note(self, message: str) -> None:
        if not self.quiet:
            # A closed terminal or a full log must not end a week of training.
            with suppress(OSError):
                print(message, file=sys.stderr, flush=True)

    def warn(self, message: str) -> None:
        warnings.warn(message, stacklevel=2)

    @contextmanager
    def task(
        self, name: str, unit: str, total: int | None = None, done: int = 0
    ) -> Iterator[Advance]:
        """Track a long piece of work, and print its progress at intervals."""
        meter, printed = Meter(unit, total, done), time.monotonic()

        def advance(amount: int, status: str | None = None) -> None:
            nonlocal printed
            meter.advance(amount, status)
            if time.monotonic() - printed >= SECONDS_BETWEEN_LINES:
                printed = time.monotonic()
                self.note(f"{name}: {meter}")

        yield advance


class Silent(Reporter):
    """This reporter prints nothing. It suits work whose warnings are given somewhere else."""

    def note(self, message: str) -> None:
        pass

    def warn(self, message: str) -> None:
        pass


def counted(number: int, noun: str) -> str:
    """Return the number with its noun, as in '1 line' or '29,000 lines'."""
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def name_lines(numbers: Iterable[int], most: int = 10) -> str:
    """List line numbers for a message, as in 'Line 3' or 'Lines 1, 2 and 5 more'."""
    distinct = sorted(set(numbers))
    more = f" and {len(distinct) - most:,} more" if len(distinct) > most else ""
    noun = "Line" if len(distinct) == 1 else "Lines"
    return f"{noun} {', '.join(map(str, distinct[:most]))}{more}"
