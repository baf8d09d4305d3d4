"""Show notes and progress on stderr, and results on stdout."""

import contextlib
import os
import re
import sys
from collections.abc import Iterable, Iterator
from typing import TYPE_CHECKING

from nmt.config.settings import Config
from nmt.config.validation import settings_of
from nmt.progress import Advance, Meter, Reporter

if TYPE_CHECKING:
    from rich.progress import Progress


# This matches a name in backticks, with or without a value. It matches quoted text only to skip it.
_NAME = re.compile(r"""(?<!\w)'[^']*'|"[^"]*"|`(?P<name>[a-z_.]+)(=(?P<value>[^`]*))?`""")


class PlainDisplay(Reporter):
    """This display suits a log file or a pipe: it writes whole lines, and progress at intervals."""

    def __init__(self, flags: dict[str, str], quiet: bool) -> None:
        """`flags` maps the settings and arguments in the library's messages to options."""
        super().__init__(quiet)
        self.flags = flags

    def with_options(self, message: str, keys_only: bool = False) -> str:
        """Replace names with options. Notes set `keys_only`, as they may show users' text as is."""

        def as_option(match: re.Match[str]) -> str:
            name, value = match["name"], match["value"]
            if keys_only and name not in settings_of(Config):
                return match[0]
            if flag := self.flags.get(name):
                return flag if value is None else f"{flag} {value}"
            return match[0].strip("`") if name and "." in name else match[0]

        return _NAME.sub(as_option, message)

    def note(self, message: str) -> None:
        super().note(self.with_options(message, keys_only=True))

    def warn(self, message: str) -> None:
        tell = Reporter().note if self.quiet else self.note
        tell(f"Warning: {self.with_options(message)}")

    def write(self, data: bytes) -> None:
        """Write a result to stdout as bytes, so that the output is UTF-8 with LF in any locale."""
        sys.stdout.buffer.write(data)
        sys.stdout.buffer.flush()

    def write_lines(self, lines: Iterable[str]) -> None:
        for line in lines:
            self.write(f"{line}\n".encode(errors="replace"))


class TerminalDisplay(PlainDisplay):
    """This display shows a live progress bar below the notes."""

    _bar: "Progress | None" = None

    def note(self, message: str) -> None:
        with self._bar_hidden():
            super().note(message)

    def write(self, data: bytes) -> None:
        with self._bar_hidden():
            super().write(data)

    @contextlib.contextmanager
    def task(
        self, name: str, unit: str, total: int | None = None, done: int = 0
    ) -> Iterator[Advance]:
        from rich.console import Console
        from rich.progress import BarColumn, Progress, TextColumn

        meter = Meter(unit, total, done)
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
            with contextlib.suppress(OSError):  # The terminal may be gone.
                (self._bar.start if visible else self._bar.stop)()


def make_display(flags: dict[str, str]) -> PlainDisplay:
    """Return the display that suits stderr. Under torchrun, only rank 0 gives notes."""
    is_other_rank = "TORCHELASTIC_RUN_ID" in os.environ and os.environ.get("RANK") != "0"
    kind = TerminalDisplay if sys.stderr.isatty() and not is_other_rank else PlainDisplay
    return kind(flags, quiet=is_other_rank)
