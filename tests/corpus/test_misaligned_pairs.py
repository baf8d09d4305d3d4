import json
import re
import shutil

import numpy as np
import pytest

import nmt as api
from benchmarks.mining import shuffled
from nmt.api.corpus_mining import LazyMining
from tests.corpus.common import DEMO, dropped, pairs_of, prepare, write_pairs
from tests.helpers import ROOT, snapshot, write_lines

CLEAN = list(dict(DEMO).items())[:1600]
_TARGETS, IS_MOVED = shuffled([target for _, target in CLEAN])
NOISY = [(source, target) for (source, _), target in zip(CLEAN, _TARGETS, strict=True)]


def misaligned_lines(nmt):
    return [line for reason, line in dropped(nmt) if reason == "misaligned"]


def test_they_go_with_their_places_before_any_set_is_held_out(nmt):
    notes = prepare(nmt, [("", "Leer."), *NOISY], "--source-tag <bt>")
    is_dropped = np.isin(np.arange(2, len(NOISY) + 2), misaligned_lines(nmt))
    assert is_dropped[IS_MOVED].mean() > 0.9 and is_dropped[~IS_MOVED].mean() < 0.015
    assert f"Dropped {is_dropped.sum()} training pairs: the sides do not translate" in notes
    sets = [(s.removeprefix("<bt> "), t) for n in ("valid", "test") for s, t in pairs_of(nmt, n)]
    assert len(sets) > 100 and len(set(sets) - set(CLEAN)) < 5
    report = json.loads((nmt.root / "data/x/report.json").read_text())
    example = report["dropped"]["misaligned"]["examples"][0]
    assert (example["source"], example["target"]) == NOISY[example["line"] - 2]


def test_a_shifted_run_is_named_by_its_lines(nmt):
    sources, targets = map(list, zip(*CLEAN, strict=True))
    targets[300:400] = targets[301:401]
    notes = prepare(nmt, zip(sources, targets, strict=True))
    lines = misaligned_lines(nmt)
    assert set(range(302, 400)) <= set(lines) and len(lines) < 105
    assert re.search(r"from line 30[12] to line 400, the targets are one line off", notes)


def test_a_small_corpus_loses_nothing_and_is_told_so(nmt):
    assert "No pair was dropped as misaligned: it takes 1,000 pairs" in prepare(nmt, NOISY[:200])
    assert not misaligned_lines(nmt)
    assert "misaligned" not in prepare(nmt, NOISY[:200], "cleaning.drop_misaligned=false")


@pytest.mark.parametrize("text", ["! {}", "w{}x", "", "!"])
def test_text_without_words_to_learn_is_left_as_it_is(nmt, text):
    pairs = [(text.format(n), text.format(n + 5000)) for n in range(1000)]
    off = " ".join(f"cleaning.drop_{name}=false" for name in ("empty", "duplicates", "copies"))
    assert "No pair was dropped" in prepare(nmt, pairs, f"{off} holdout.valid=0 holdout.test=0")
    assert pairs_of(nmt) == pairs


def test_each_pair_of_languages_is_judged_by_itself(nmt):
    write_pairs(nmt.root / "x", NOISY)
    write_lines(nmt.root / "x.fr", [target.translate({97: 111, 101: 105}) for _, target in CLEAN])
    nmt("prepare x -s en -t de,fr --train x")
    reports = json.loads((nmt.root / "data/x/report.json").read_text())["pairs"]
    counts = [reports[pair]["dropped"]["misaligned"]["count"] for pair in ("en-de", "en-fr")]
    assert counts[0] > 0.9 * IS_MOVED.sum() and counts[1] < 5


def test_the_sets_outlast_added_pairs_until_the_user_asks_for_another_check(nmt):
    prepare(nmt, NOISY[:800])
    test = pairs_of(nmt, "test")
    assert "now look misaligned" in prepare(nmt, NOISY)
    assert set(test) <= set(pairs_of(nmt, "test")) and set(test) - set(CLEAN)
    nmt("prepare x cleaning.drop_misaligned=false")
    nmt("prepare x cleaning.drop_misaligned=true")
    assert set(test) & set(CLEAN) <= set(pairs_of(nmt, "test"))
    assert len(set(pairs_of(nmt, "test")) - set(CLEAN)) < 3


@pytest.mark.parametrize("release", ["format-2", "format-3", "format-4"])
def test_a_stored_corpus_and_its_run_stay_without_the_check(nmt, release):
    shutil.copytree(ROOT / "tests/fixtures" / release, nmt.root, dirs_exist_ok=True)
    assert "drop_misaligned: false" in nmt("prepare old --print-config").stdout
    assert not api.Run(nmt.root / "runs/old").read_config().cleaning.drop_misaligned


def test_named_benchmarks_and_text_that_was_checked_are_left_alone(nmt):
    for name in ("multi30k", "wmt14-en-de", "kftt-en-ja", "iwslt14-de-en", "demo-en-de"):
        assert "drop_misaligned: false" in nmt(f"prepare {name} --print-config").stdout
    prepare(nmt, NOISY[:100])
    for command in ("x --reverse", "j --join x --both-ways", "m -t de --mono x.de"):
        assert "misaligned" not in nmt(f"prepare {command}").stderr


def test_a_model_is_loaded_once_and_only_to_prepare(nmt, monkeypatch):
    loaded, right, random = [], set(CLEAN), np.random.default_rng(0)

    def load(_self, *request):
        loaded.append(request)
        return lambda *sides: random.normal([p in right for p in zip(*sides, strict=True)], 0.05)

    monkeypatch.setattr(LazyMining, "load_scorer", load)
    (nmt.root / "judge").mkdir()
    prepare(nmt, NOISY[:100], "--filter-with judge")
    assert misaligned_lines(nmt) == (np.flatnonzero(IS_MOVED[:100]) + 1).tolist()
    before = snapshot(nmt.root / "data/x")
    nmt("prepare x --filter-with judge --reverse")
    assert "up to date" in nmt("prepare x").stderr and snapshot(nmt.root / "data/x") == before
    assert loaded == [(str(nmt.root / "judge"), ("en", "de"))]


def test_a_folder_that_is_no_model_is_refused(nmt):
    write_pairs(nmt.root / "x", NOISY[:50])
    assert "is no model folder" in nmt.fails("prepare x -s en -t de --train x --filter-with .")
