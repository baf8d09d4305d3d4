"""Run the tests that need a card, several at a time, and report each failure as it comes."""

import collections
import os

import pytest

from benchmarks.common import ROOT
from benchmarks.gpu_check.bench import Bench
from nmt.runtime.processes import usable_cores


class _Listener:
    """This plug-in for pytest counts the outcomes, and reports each failure at once."""

    def __init__(self, bench: Bench) -> None:
        self.bench, self.outcomes = bench, collections.Counter[str]()
        self.seconds, self.skips = collections.Counter[str](), set[str]()

    def pytest_collectreport(self, report: pytest.CollectReport) -> None:
        if report.failed:
            self._fail(report)

    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        self.seconds[report.nodeid] += report.duration
        if report.failed:
            self._fail(report)
        elif report.skipped or report.when == "call":
            self.outcomes[report.outcome] += 1
        if report.skipped and isinstance(report.longrepr, tuple):
            self.skips.add(report.longrepr[2].removeprefix("Skipped: "))

    def pytest_keyboard_interrupt(self) -> None:
        """Report at once when time runs out, since pytest may be slow to end its workers."""
        self.sum_up("CUDA tests, until they were stopped")

    def sum_up(self, work: str) -> None:
        counts = ", ".join(f"{count} {outcome}" for outcome, count in sorted(self.outcomes.items()))
        skips = f"Skipped because {'; '.join(sorted(self.skips))}." if self.skips else ""
        self.bench.report(work, counts or "none ran", skips, seconds=dict(self.seconds))

    def _fail(self, report: pytest.CollectReport | pytest.TestReport) -> None:
        self.outcomes["failed"] += 1
        # pytest would only print it at its end, which a time-out may cut off.
        print(f"\n{report.nodeid}\n{report.longreprtext}\n{report.capstderr[-3000:]}")
        errors = [line[1:] for line in report.longreprtext.splitlines() if line.startswith("E ")]
        self.bench.report_failure(report.nodeid, (errors or [report.longreprtext])[0][:200])


def run(bench: Bench) -> None:
    bench.wait_until_together()
    os.chdir(ROOT)
    # The other files would take long to collect, and may need libraries that this machine lacks.
    files = [p for p in ROOT.glob("tests/**/test_*.py") if b"pytest.mark.cuda" in p.read_bytes()]
    os.environ["PYTEST_DISABLE_PLUGIN_AUTOLOAD"] = "1"  # Other packages' plug-ins may be broken.
    options = (
        f"-m cuda -p xdist.plugin -n {min(6, usable_cores() // 2)} --dist worksteal -v --tb=short "
        "--no-summary --continue-on-collection-errors"
    )
    listener = _Listener(bench)
    code = pytest.main([*options.split(), *map(str, sorted(files))], plugins=[listener])
    if code != pytest.ExitCode.INTERRUPTED:
        listener.sum_up("CUDA tests")
    if code not in (pytest.ExitCode.OK, pytest.ExitCode.TESTS_FAILED):
        raise RuntimeError(f"pytest ended with {code!r}.")
