"""These helpers run a command, measure its time and memory, and collect a table's rows."""

import contextlib
import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path

from nmt.progress import Advance, Reporter
from nmt.runtime.processes import usable_cores

ROOT = Path(__file__).parents[1]
NMT = [sys.executable, "-m", "nmt_cli"]


@dataclass(frozen=True)
class Finished:
    seconds: float
    gigabytes: float  # This is the peak resident size of all its processes, sampled on Linux.
    output: str

    def __str__(self) -> str:
        return f"{self.seconds:.1f} s, {self.gigabytes:.2f} GB"


def environment() -> dict[str, str]:
    """Return variables that make a command use this checkout, its own folder, and all cores."""
    search_path = os.pathsep.join(filter(None, [str(ROOT), os.environ.get("PYTHONPATH")]))
    own = {"PYTHONPATH": search_path, "NMT_WORKDIR": ".", "OMP_NUM_THREADS": str(usable_cores())}
    return os.environ | own


def run(folder: Path, *command: object) -> Finished:
    with tempfile.TemporaryFile("w+", errors="replace") as log:
        start, peak, sampled = time.perf_counter(), 0, 0.0
        words = list(map(str, command))
        process = subprocess.Popen(words, cwd=folder, env=environment(), stdout=log, stderr=log)
        while process.poll() is None:
            if (seconds := time.perf_counter() - start) > sampled + 0.1:
                peak, sampled = max(peak, _resident_bytes(process.pid)), seconds
            time.sleep(0.003 if seconds < 5 else 0.05)
        seconds = time.perf_counter() - start
        log.seek(0)
        output = log.read()
    if process.returncode:
        sys.exit(f"{' '.join(words)} failed:\n{output[-3000:]}")
    return Finished(seconds, peak / 1e9, output)


def nmt(folder: Path, command: str, *more: object) -> Finished:
    return run(folder, *NMT, *command.split(), *more)


def as_words(settings: Mapping[str, object]) -> list[str]:
    """Write settings as the command line takes them."""
    return [f"{k}={v if isinstance(v, str) else json.dumps(v)}" for k, v in settings.items()]


class Follower(Reporter):
    """This reporter keeps the warnings and each task's time, and calls back after each update."""

    def __init__(self, after_update: Callable[[int], None] | None = None) -> None:
        super().__init__()
        self.after_update, self.warnings, self.seconds = after_update, [], {}

    def warn(self, message: str) -> None:
        self.warnings.append(message)
        self.note(f"Warning: {message}")

    @contextlib.contextmanager
    def task(
        self, name: str, unit: str, total: int | None = None, done: int = 0
    ) -> Iterator[Advance]:
        began = time.perf_counter()
        with super().task(name, unit, total, done) as show:

            def advance(amount: int, status: str | None = None) -> None:
                nonlocal done
                show(amount, status)
                done += amount
                if name == "Training" and self.after_update:
                    self.after_update(done)

            yield advance
        self.seconds[name] = time.perf_counter() - began


def _resident_bytes(pid: int) -> int:
    try:
        own = int(Path(f"/proc/{pid}/statm").read_text().split()[1]) * os.sysconf("SC_PAGE_SIZE")
        children = Path(f"/proc/{pid}/task/{pid}/children").read_text().split()
    except OSError:
        return 0
    return own + sum(_resident_bytes(int(child)) for child in children)


def read_log(run_folder: Path) -> list[dict[str, float]]:
    return [json.loads(line) for line in (run_folder / "log.jsonl").read_text().splitlines()]


def training_rate(run_folder: Path, after_step: int, of: str = "target_tokens") -> float:
    """Return how much the logged figure `of` grows in a second, from a step to the run's end."""
    log = read_log(run_folder)
    start, end = next(entry for entry in log if entry["step"] == after_step), log[-1]
    return (end[of] - start[of]) / (end["seconds"] - start["seconds"])


@dataclass
class Row:
    """A row holds each system's measurements of one kind of work. nmt comes first."""

    work: str
    unit: str  # With "/s", more is better.
    values: dict[str, list[float]] = field(default_factory=dict)
    gigabytes: dict[str, float] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)

    def add(self, system: str, value: float, finished: Finished) -> None:
        self.values.setdefault(system, []).append(value)
        self.gigabytes[system] = max(self.gigabytes.get(system, 0), finished.gigabytes)
        print(f"{self.work}, {system}: {value:,.2f} {self.unit} ({finished})", file=sys.stderr)

    def in_turns(
        self, systems: dict[str, Callable[[], tuple[float, Finished]]], rounds: int
    ) -> "Row":
        for _ in range(rounds):
            for system, measure in systems.items():
                self.add(system, *measure())
        return self

    def median(self, system: str) -> float:
        return statistics.median(self.values[system])

    def advantage(self, system: str) -> float:
        """Return how many times as fast as `system` the first system is."""
        ratio = self.median(next(iter(self.values))) / self.median(system)
        return ratio if "/s" in self.unit else 1 / ratio
