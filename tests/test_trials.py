"""The trials of defaults, on a look-alike of their text."""

import functools
import signal

import pytest

from benchmarks import trials
from nmt.config.overrides import parse_overrides
from nmt.config.sections.optim import OptimConfig
from tests.corpus.test_cited_benchmarks import write_kftt
from tests.helpers import MICRO, finish
from tests.test_benchmarks import output_of, write_europarl


def test_the_rate_follows_the_clock_whatever_the_speed(monkeypatch):
    config, now = OptimConfig(warmup_steps=10, decay_from=0.5), 1.0
    monkeypatch.setattr(trials.TIMER, "clock", lambda: now)
    for seconds_a_step in (0.1, 0.5):
        trials.TIMER.reset(100, "linear")
        trials.TIMER.after_update(1)
        rates = {}
        for step in range(2, round(100 / seconds_a_step) + 2):
            rates[round((step - 1) * seconds_a_step, 1)] = trials.by_the_clock(step, 0, config)
            now += seconds_a_step
        assert [rates[40], rates[75], rates[100]] == pytest.approx([1, 0.5, 0], abs=0.02)


def test_every_candidate_is_valid_and_a_cards_trials_fit_its_time():
    for changes in trials.CANDIDATES.values():
        assert all(parse_overrides(change.split()) for change in changes)
    count = sum(len(trials.CANDIDATES["cuda", name]) for name in trials.CORPORA)
    assert count * trials.SECONDS["cuda"] < 10 * 60


@pytest.mark.slow
def test_the_trials_continue_and_build_on_the_best(nmt):
    write_europarl(nmt.root, [2])
    write_kftt(nmt.root / "kftt")
    # These leave the optimizer, its rates and the dropout to the candidates.
    arguments = f". --seconds 0.5 {MICRO} subwords.vocab_size=500 search.max_len_b=2"
    hear_sigint = functools.partial(signal.signal, signal.SIGINT, signal.SIG_DFL)
    first = nmt.start(arguments, "benchmarks.trials", preexec_fn=hear_sigint)
    for _ in range(2):
        assert any("Settings for" in line for line in first.stderr)
    first.send_signal(signal.SIGINT)
    assert "The same command continues" in finish(first)[1]
    table = nmt.root / "tables/trials.md"
    begun = table.read_text()
    assert len(begun.splitlines()) == 3

    summary = output_of(nmt, "benchmarks.trials", arguments)
    whole = table.read_text()
    assert whole.startswith(begun)
    rows = [
        dict(zip(trials.COLUMNS, line[2:-2].split(" | "), strict=True))
        for line in whole.splitlines()[2:]
    ]
    for corpus in trials.CORPORA.values():
        own = [row for row in rows if row["Corpus"] == corpus]
        best = min(own, key=lambda row: float(row["Bits a character"]))
        assert len(own) == 4 and f"The best on {corpus}: {best['Settings']}\n" in summary
    assert output_of(nmt, "benchmarks.trials", arguments) == summary
    assert table.read_text() == whole and not list((nmt.root / "runs").glob("trial-*"))
