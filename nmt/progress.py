"""How the library tells its caller what is going on."""

import warnings
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import Protocol


class Advance(Protocol):
    def __call__(self, amount: int, status: str | None = None) -> None:
        """Count `amount` more units as done, and optionally replace the task's status text."""


class Reporter:
    """Callbacks for notes and progress. This base class keeps quiet about all but warnings."""

    def note(self, message: str) -> None:
        pass

    def warn(self, message: str) -> None:
        warnings.warn(message, stacklevel=2)

    @contextmanager
    def task(
        self, name: str, unit: str, total: int | None = None, done: int = 0
    ) -> Iterator[Advance]:
        yield lambda amount, status=None: None


class Silent(Reporter):
    """For work whose warnings were, or will be, given by someone else."""

    def warn(self, message: str) -> None:
        pass


def counted(number: int, noun: str) -> str:
    """'1 line', '29,000 lines'."""
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def name_lines(numbers: Iterable[int], most: int = 10) -> str:
    """'Line 3', 'Lines 1, 2 and 5 more'."""
    distinct = sorted(set(numbers))
    more = f" and {len(distinct) - most:,} more" if distinct[most:] else ""
    return f"Line{'s' if distinct[1:] else ''} {', '.join(map(str, distinct[:most]))}{more}"
