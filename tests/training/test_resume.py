import os
import random
import shutil
import signal
import time

import pytest
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from tests.helpers import MICRO, finish, snapshot, wait_until, write_demo
from tests.interop.published import make_published

slow = pytest.mark.slow
EXTRAS = "train.ema_decay=0.9 train.subword_sampling=0.1 train.precision=fp16 optim.clip_norm=1"
MULTILINGUAL = "--corpus toy --corpus few subwords.vocab_size=400 train.direction_temperature=3"
STAGED = (
    "--corpus toy train.mix={web:2} train.stages=[{share:0.3},{share:0.7,mix:{web:0.5}}] "
    "train.transforms=[upper_case,typos,join_sentences]"
)
LORA = "--init-from hub --lora 2 train.tokens_per_update=900 train.add_subwords=9 train.patience=99"


def timeless(log):
    return [{key: value for key, value in e.items() if "second" not in key} for e in log]


def kill_at_a_random_moment(cli, command, chance, during_a_save):
    reached = max(cli.checkpoints("broken"), default=0)
    folder = cli.run("broken") / "checkpoints"
    leftovers = set(folder.glob(".*"))
    goal = reached + chance.randint(1, 8)
    logged = time.time()
    process = cli.start(command)

    def has_come_far_enough():
        log = cli.run("broken") / "log.jsonl"
        fresh = log.exists() and log.stat().st_mtime > logged
        return fresh and any(entry["step"] >= goal for entry in cli.log("broken")[-1:])

    assert wait_until(has_come_far_enough, process), finish(process)
    if during_a_save:
        assert wait_until(lambda: set(folder.glob(".*")) - leftovers, process)
    time.sleep(chance.uniform(0, 0.004 if during_a_save else 0.05))
    # Kill the whole job as a scheduler would, or only its first process as the OOM killer would.
    (os.killpg if chance.random() < 0.5 else os.kill)(process.pid, signal.SIGKILL)
    assert finish(process)[0] == -signal.SIGKILL


@pytest.mark.parametrize(
    ("settings", "kills"),
    [
        (STAGED, 1),
        pytest.param(f"{STAGED} train.data_workers=2", 4, marks=slow),
        pytest.param(f"{STAGED} --devices 2", 4, marks=slow),
        pytest.param(f"{STAGED} --devices 2 train.data_workers=1", 2, marks=slow),
        pytest.param(MULTILINGUAL, 1, marks=slow),
        pytest.param(LORA, 4, marks=slow),
        pytest.param(f"{LORA} --devices 2", 4, marks=slow),
        pytest.param(LORA.replace("--lora 2", ""), 3, marks=slow),
        pytest.param("recipe=fast", 6, marks=slow),
        pytest.param("recipe=paper", 6, marks=slow),
        pytest.param("recipe=fast --devices 2", 5, marks=slow),
        pytest.param("recipe=paper --devices 2", 5, marks=slow),
        pytest.param("recipe=fast --devices 3", 2, marks=slow),
        pytest.param(f"recipe=fast {EXTRAS}", 4, marks=slow),
        pytest.param(f"{MULTILINGUAL} {EXTRAS}", 4, marks=slow),
        pytest.param(f"{MULTILINGUAL} --devices 2", 4, marks=slow),
        pytest.param(f"{MULTILINGUAL} --devices 2 train.language_tokens=both_sides", 1, marks=slow),
    ],
)
def test_a_killed_run_ends_byte_identical_to_an_unbroken_one(toy, settings, kills):
    if MULTILINGUAL in settings:
        write_demo(toy.root / "few", skip=200, train=25)
        toy("prepare few -s de -t en --train few/train holdout.valid=3 holdout.test=0")
    if STAGED in settings:
        write_demo(toy.root / "web", skip=200, train=20)
        toy("prepare web -s en -t de --train web/train")
    if is_fine_tuning := "--init-from" in settings:
        make_published(toy.root / "hub", "flan")
    steps, shape = 24 + 16 * kills, "" if is_fine_tuning else MICRO
    command = (
        f"train {shape} {settings} model.dropout=0.2 optim.warmup_steps=10 train.max_steps={steps} "
        "train.max_tokens=200 train.log_every=1 train.save_every=3 train.validate_every=10 "
        "search.max_len_b=2 --run"
    )
    toy(f"{command} whole")
    chance = random.Random(settings)
    for kill in range(kills):
        kill_at_a_random_moment(toy, f"{command} broken", chance, during_a_save=kill % 2 == 0)
    toy(f"{command} broken")

    assert toy.log("whole")[-1]["epoch"] > 2
    assert toy.weights("broken") == toy.weights("whole")
    assert toy.weights("broken", "best") == toy.weights("whole", "best")
    assert timeless(toy.log("broken")) == timeless(toy.log("whole"))
    assert toy.checkpoints("broken") == toy.checkpoints("whole")
    assert not list(toy.run("broken").rglob("*.tmp"))
    events = EventAccumulator(str(toy.run("broken") / "tensorboard")).Reload()
    logged = [event.step for event in events.Scalars("train/loss")]
    assert logged == sorted(set(logged))


def test_all_optional_state_is_restored(toy):
    command = f"train {MICRO} recipe=paper optim.warmup_steps=5 {EXTRAS}"
    toy(f"{command} --run whole train.max_steps=20")
    toy(f"{command} --run parts train.max_steps=7")
    result = toy(f"{command} --run parts train.max_steps=20")
    assert "Changed train.max_steps: 7 -> 20" in result.stderr
    assert toy.weights("parts") == toy.weights("whole")


def test_a_finished_run_says_so_and_does_nothing(trained):
    before = snapshot(trained.root)
    for command in ("train --run mine", "train --run mine train.max_steps=10"):
        assert "is finished at step 300" in trained(command).stderr
    assert snapshot(trained.root) == before


def test_a_kill_just_after_the_last_checkpoint_is_made_good(trained):
    final = trained.weights("mine")
    shutil.rmtree(trained.run("mine") / "last")
    trained("train --run mine")
    assert trained.weights("mine") == final


@pytest.mark.parametrize(
    ("setting", "named"),
    [
        ("model.d_ff=8", "model.d_ff: 96 -> 8"),
        ("+model=transformer_big", "transformer_big"),
        ("recipe=paper", '"fast" -> "paper"'),
        ("subwords.vocab_size=500", "subwords.vocab_size: 700 -> 500"),
        ("seed=2", "seed: 1 -> 2"),
        ("train.tokens_per_update=9", "train.tokens_per_update"),
        ("--corpus demo-en-de", "corpus.name"),
    ],
)
def test_a_change_that_would_make_it_another_run_is_refused(trained, setting, named):
    before = snapshot(trained.root)
    assert named in trained.fails(f"train --run mine train.max_steps=301 {setting}")
    assert snapshot(trained.root) == before


def test_a_run_keeps_the_vocabulary_and_text_that_it_began_with(toy):
    command = f"train {MICRO} recipe=paper"
    toy(f"{command} --run whole train.max_steps=6")
    toy(f"{command} --run parts train.max_steps=3")
    write_demo(toy.root / "raw", skip=50, train=40, valid=3)
    toy("bpe --vocab-size 350")
    notes = toy(f"{command} --run parts train.max_steps=6").stderr
    assert "keeps the text" in notes and "keeps its vocabulary" in notes
    assert toy.weights("parts") == toy.weights("whole")
    assert toy.log("parts")[-1]["valid_loss"] == toy.log("whole")[-1]["valid_loss"]


def test_lost_token_files_are_made_again_from_the_same_text_only(toy):
    toy(f"train --run a {MICRO} train.max_steps=1")
    vocabulary = toy.root / "data/toy" / toy.record("a")["vocabulary"]
    shutil.rmtree(vocabulary)
    toy("train --run a train.max_steps=2")
    shutil.rmtree(vocabulary)
    write_demo(toy.root / "raw", train=40)
    toy("prepare toy")
    assert "are gone" in toy.fails("train --run a train.max_steps=3")


def test_a_second_trainer_on_a_live_run_is_refused(toy):
    command = f"train --run a {MICRO} train.max_steps=100000"
    first = toy.start(command)
    try:
        assert wait_until(lambda: toy.log("a"), first)
        assert "Another process is training" in toy.fails(command)
        assert first.poll() is None
    finally:
        first.terminate()
        assert finish(first)[0] == 128 + signal.SIGTERM
