"""Test stages, a mix that changes within a run, text of one language, and the data's workers."""

import json
import multiprocessing
import os
import re
import shutil
import signal
from unittest import mock

import pytest

from nmt.data.flow import Flow
from nmt.model.folder import ModelFolder
from nmt.runs.run import Run
from nmt.training.update import Updater
from tests.helpers import MICRO, ROOT, UNK, Cli, demo_lines, snapshot, write_demo, write_lines

BEGIN = f"train --corpus toy {MICRO} recipe=paper search.max_len_b=1 search.max_len_a=0"
STAGES = "train.mix={web:1} train.stages=[{share:0.75},{share:0.25,mix:{web:0}}]"
NO_SETS = "holdout.valid=0 holdout.test=0"


@pytest.fixture
def two(toy):
    write_demo(toy.root / "web", skip=200, train=150)
    toy(f"prepare web -s en -t de --train web/train {NO_SETS}")
    return toy


@pytest.fixture
def seen(monkeypatch):
    """This maps each step to its pairs, as their corpus and their two texts."""
    found, update = {}, Flow.update

    def watched(flow, step):
        pairs, decode = update(flow, step), flow.vocabulary.source.decode
        found[step] = [
            (flow.shards[corpus].name, pairs.source[row], decode(pairs.target[row]))
            for row, corpus in enumerate(pairs.origins["corpus"])
        ]
        return pairs

    monkeypatch.setattr(Flow, "update", watched)
    return found


def corpora_of(seen):
    return [sorted({name for name, *_ in seen[step]}) for step in sorted(seen)]


def test_each_stage_has_its_mix_under_one_schedule_and_the_log_shows_the_shares(two, seen):
    told = two(f"{BEGIN} --run a train.max_steps=8 {STAGES} train.log_every=4").stderr
    assert "Steps 7 to 8 get their target tokens from toy 100%." in told
    assert corpora_of(seen) == 6 * [["toy", "web"]] + 2 * [["toy"]]
    log = two.log("a")
    assert [entry["step"] for entry in log] == [1, 4, 6, 8]
    assert [e["share/web"] for e in log[1:]] == pytest.approx([0.5, 0.5, 0], abs=0.1)
    assert [e["lr"] / log[0]["lr"] for e in log] == pytest.approx([1, 4, 6, 8])
    two("train --run a train.max_steps=12")  # A higher limit lengthens the last stage.
    assert corpora_of(seen)[6:] == 6 * [["toy"]]


def test_a_lower_limit_still_leaves_the_last_stage_its_share(two, seen):
    two(f"{BEGIN} --run a train.max_steps=40 {STAGES} train.max_hours=1e-9")
    two("train --run a train.max_steps=8 train.max_hours=null")
    assert corpora_of(seen) == 6 * [["toy", "web"]] + 2 * [["toy"]]


def test_a_small_stage_makes_no_more_passes_than_the_epochs(toy, seen):
    write_lines(toy.root / "news.txt", demo_lines("train.de")[200:1500])
    toy("prepare news -t de --mono news.txt")
    stages = "train.stages=[{share:0.5,mix:{news:1,toy:0}},{share:0.5}]"
    told = toy(f"{BEGIN} --run a train.max_epochs=1 {stages}").stderr
    pairs = toy.record("a")["pairs"]
    assert f"Settings for {pairs} training pairs" in told and "less than its share" in told
    assert sum(name == "toy" for update in seen.values() for name, *_ in update) == pairs
    weight = re.search(r"news has \d times as much text .* the weight ([\d.]+),", told)[1]
    told = toy(f"{BEGIN} --run b train.max_epochs=1 train.mix={{news:{weight}}}").stderr
    assert re.search(r"from toy (49|50|51)%", told) and "as much text" not in told


def test_a_member_of_a_joined_corpus_is_staged_by_the_remedy_that_is_named(three, seen):
    for code in ("de", "fr"):
        three(f"prepare {code} -s en -t {code} --train raw/train {NO_SETS}")
    begin = BEGIN.replace("toy", "de --corpus fr") + " train.max_steps=2 train.stages="
    errors = three.fails(begin + "[{share:0.5},{share:0.5,mix:{fr:0}}]")
    three(begin + f"[{{share:0.5}},{{share:0.5,mix:{errors.split()[-1][:-1]}}}]")
    assert corpora_of(seen) == [["de+fr"], ["de"]]


def test_a_new_mix_gets_a_patience_of_its_own(two, seen):
    stuck = "optim.lr=1e-30 train.validate_every=1 train.patience=1 train.max_steps=8"
    assert "at step 2: the loss did not" in two(f"{BEGIN} --run a {stuck}").stderr
    two("train --run a train.mix={web:1}")
    assert corpora_of(seen) == 2 * [["toy"]] + [["toy", "web"]]


def test_patience_waits_for_the_last_stage(two):
    stuck = "optim.lr=1e-30 train.validate_every=1 train.patience=1 train.max_steps=8"
    assert "at step 7: the loss did not" in two(f"{BEGIN} --run a {stuck} {STAGES}").stderr


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ("train.stages=[{share:0.5},{share:0.2}]", "add up to 0.7"),
        ("train.stages=[{share:1,mixx:{a:1}}]", "train.stages.mixx"),
        ("train.stages=[{share:1,mix:{tyo:1}}]", "There is no corpus tyo"),
        ("train.mix={toy:0}", "every corpus has the weight 0"),
        ("train.transforms=[uppercase]", "Did you mean upper_case?"),
        ("train.transforms=[typos] train.parts.typos.rate=2", "train.parts.typos.rate should be"),
    ],
)
def test_a_mistake_is_named(toy, settings, message):
    assert message in toy.fails(f"{BEGIN} {settings}")


def test_a_run_takes_a_new_shard_without_its_held_out_pairs(toy, seen):
    toy(f"{BEGIN} --run a train.max_steps=3")
    for code in ("en", "de"):
        new = [*demo_lines(f"train.{code}")[200:220], *demo_lines(f"test.{code}")[:3]]
        write_lines(toy.root / f"new.{code}", new)
    toy(f"prepare new -s en -t de --train new --source-tag <bt> {NO_SETS}")
    assert "is finished" in toy.fails("train --run a train.mix={new:1}")
    before = snapshot(toy.root / "data/toy")
    told = toy("train --run a train.max_steps=7 train.mix={new:2,toy:0}").stderr
    assert "Leaving out 3 pairs of new" in told and "no piece for <bt>" in told
    assert "Learning" not in told and snapshot(toy.root / "data/toy") == before
    assert corpora_of(seen) == 3 * [["toy"]] + 4 * [["new"]]
    targets = {target for step in range(4, 8) for *_, target in seen[step]}
    assert targets == set(demo_lines("train.de")[200:220])

    record = toy.record("a")
    segments = [(each["step"], each["weights"]) for each in record["segments"]]
    assert segments == [(1, {"toy": 1}), (4, {"new": 2})]
    (change,) = record["changes"]
    assert change["step"] == 4 and "train.mix: {} ->" in change["settings"][1]
    (trained,) = ModelFolder(toy.run("a") / "last").config.provenance.training
    assert [each["name"] for each in trained["corpora"]] == ["toy", "new"]
    toy("prepare toy --test later=new")
    assert "(trained_on 20)" in toy("score --run a --split later").stdout


@pytest.mark.parametrize("event", ["write_config", "update_record", "the checkpoint is damaged"])
def test_a_change_of_mix_ends_the_same_whatever_interrupts_it(two, event):
    change = "train.max_steps=8 train.mix={web:3}"
    two(f"{BEGIN} --run whole train.max_steps=4 train.save_every=2")
    shutil.copytree(two.run("whole"), two.run("broken"))
    two(f"train --run whole {change}")
    if hasattr(Run, event):
        with mock.patch.object(Run, event, side_effect=KeyboardInterrupt):
            two.fails(f"train --run broken {change}")
    else:  # The run falls back to step 2, which lies before the change.
        with mock.patch.object(Updater, "update", side_effect=KeyboardInterrupt):
            two.fails(f"train --run broken {change}")
        (two.run("broken") / "checkpoints/step-0000004/trainer.safetensors").write_bytes(b"")
    two(f"train --run broken {change}")
    assert two.weights("broken") == two.weights("whole")
    for key in ("segments", "changes", "corpora"):
        assert two.record("broken")[key] == two.record("whole")[key]


def test_a_shard_that_does_not_fit_the_run_changes_nothing(three):
    three(f"train --run a {MICRO} train.max_steps=1 search.max_len_b=1")
    three(f"prepare back -s de -t en --train raw/train {NO_SETS}")
    before = snapshot(three.run("a"))
    assert "back has de-en" in three.fails("train --run a train.max_steps=2 train.mix={back:1}")
    assert snapshot(three.run("a")) == before


def test_text_of_one_language_is_denoised(toy, seen):
    lines = demo_lines("train.de")[200:300]
    write_lines(toy.root / "news.txt", [*lines, demo_lines("valid.de")[0]])
    assert "`mono`" not in toy.fails("prepare news -s en -t de --mono news.txt")
    toy("prepare news -t de --mono news.txt")
    assert "text of one language" in toy.fails(f"train --corpus news {MICRO}")
    told = toy(f"{BEGIN} --run a train.max_epochs=1 train.mix={{news:1}}").stderr
    assert "Leaving out 1 pair of news" in told and "Warning" not in told.partition("Training ")[0]
    pairs = [pair for update in seen.values() for pair in update]
    assert sorted(target for name, _, target in pairs if name == "news") == sorted(set(lines))
    assert {name for name, source, _ in pairs if UNK in source} == {"news"}
    toy("prepare english -t en --mono raw/train.en")
    assert "the model writes de" in toy.fails(
        "train --run a train.max_epochs=2 train.mix={english:1}"
    )


def test_a_multilingual_run_denoises_with_the_languages_token_and_gains_no_direction(three, seen):
    three("prepare news -t fr --mono raw/train.fr")
    three(f"{BEGIN} --run a train.max_steps=2 train.mix={{news:1}}".replace("toy", "x"))
    model = ModelFolder(three.run("a") / "last")
    tokens = model.vocabulary.source.language_ids
    assert {source[0] for name, source, _ in seen[1] if name == "news"} == {tokens["fr"]}
    assert set(tokens) == {"en", "de", "fr"}
    assert model.config.directions == [["en", "de"], ["en", "fr"]]


def test_the_vocabulary_gets_capitals_and_updates_keep_their_size(toy):
    shouting = "train.transforms=[upper_case] train.parts.upper_case.rate=0.5"
    toy(f"{BEGIN} --run a train.max_steps=10 {shouting} train.subword_sampling=0.3")
    tokenizer = ModelFolder(toy.run("a") / "last").vocabulary.source
    assert "▁THE" in tokenizer.pieces(range(tokenizer.size))
    assert toy.log("a")[-1]["target_tokens"] == pytest.approx(10 * 400, rel=0.08)


def test_workers_make_the_same_updates_and_may_die(two):
    plug_in = "nmt.register('transform', 'a')(lambda s, t, r: (s + 'a' * r.integers(2), t))"
    write_lines(two.root / "own/plug.py", ["import nmt", plug_in])
    command = f"{BEGIN} train.max_steps=12 {STAGES} --user-dir own train.transforms=[a,typos]"
    two(f"{command} --run alone")
    others, update = set(multiprocessing.active_children()), Updater.update

    def killing(updater, batch, step, rate):
        if step == 5:
            (worker,) = set(multiprocessing.active_children()) - others
            os.kill(worker.pid, signal.SIGTERM)
            worker.join()
        update(updater, batch, step, rate)

    with mock.patch.object(Updater, "update", killing):
        told = two(f"{command} --run helped train.data_workers=1").stderr
    assert "A data worker has ended" in told and two.weights("helped") == two.weights("alone")


def test_a_stored_run_keeps_its_old_order_until_its_mix_changes(tmp_path):
    """The expected counts are those of nmt 0.10, for the same edit of the stored run."""
    cli = Cli(shutil.copytree(ROOT / "tests/fixtures/format-4", tmp_path / "stored"))
    config = cli.run("old") / "config.yaml"
    text = config.read_text().replace("subword_sampling: null", "subword_sampling: 0.2")
    config.write_text(text.replace("both_ways_epochs: 0", "both_ways_epochs: 1"))
    cli("train --run old train.max_steps=9 train.log_every=1")
    assert [entry["target_tokens"] for entry in cli.log("old")[-3:]] == [2683, 3075, 3496]
    cli("train --run old train.max_steps=10 train.mix={}")
    segments = json.loads((cli.run("old") / "run.json").read_text())["segments"]
    assert [(each["step"], each["in_old_order"]) for each in segments] == [(1, True), (10, False)]
    assert cli.log("old")[-1]["share/more"] == 0
