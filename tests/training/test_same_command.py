"""The same command continues its run, in every form that the manual shows."""

import functools
import json
import shutil
import signal
from dataclasses import replace
from unittest import mock

import pytest

from nmt.api import import_export
from nmt.errors import NmtError
from nmt.runs.run import Run
from nmt.training.trainer import Trainer
from nmt.training.update import Updater
from tests.helpers import MICRO, Cli, demo_lines, write_demo, write_lines
from tests.interop.published import make_published

SHORT = "train.max_steps=3 search.max_len_a=0 search.max_len_b=2"
FILES = "corpus.train=[raw/train] corpus.source_lang=en corpus.target_lang=de holdout.test=4"
FAIRSEQ = (
    "--save-dir checkpoints/pasted --arch transformer_iwslt_de_en --share-all-embeddings "
    "--optimizer adam --adam-betas '(0.9, 0.98)' --lr 5e-4 --warmup-updates 4000 --max-tokens 200"
)
slow = functools.partial(pytest.param, marks=pytest.mark.slow)
FROM_NOTHING = [
    "",
    "--reverse",
    slow("--corpus toy --reverse"),
    slow("--corpus toy --reverse --run b"),
    "--corpus toy --reverse --run b subwords.vocab_size=380 cleaning.max_words=90",
    "--corpus toy --corpus back",
    slow("--corpus toy --corpus back --run b"),
    "--corpus toy train.mix={more:0.5,toy:2}",
    slow("--corpus toy --reverse --run b train.mix={back:0.5}"),
    slow(f"--corpus new {FILES}"),
    f"--corpus new {FILES} --reverse --run b",
    slow(f"--corpus new {FILES} corpus.both_ways=true --run b"),
    f"--corpus toy {FAIRSEQ}",
    slow("--corpus toy +model=transformer_small recipe=paper model.dropout=0.2"),
    slow("--corpus toy model.positions=rotary train.criterion=rdrop train.parts.rdrop.alpha=2"),
    slow("--corpus toy --vocabulary-from hub train.trim_vocabulary=text"),
    "--corpus toy --config-dir own recipe=mine optim.lr=0.002",
]
FINE_TUNING = [
    slow("--init-from hub"),
    "--corpus toy --init-from hub --lora 2",
    slow("--corpus toy --init-from hub --reverse"),
    "--corpus toy --init-from owner/name --run b 'train.freeze=[encoder]'",
]


@pytest.fixture(scope="module")
def original(tmp_path_factory):
    cli = Cli(tmp_path_factory.mktemp("same"))
    write_demo(cli.root / "raw", train=60, valid=4)
    write_demo(cli.root / "other", skip=60, train=30)
    for name, languages in (("more", "-s en -t de"), ("back", "-s de -t en")):
        cli(f"prepare {name} {languages} --train other/train holdout.valid=2 holdout.test=0")
    cli("prepare toy -s en -t de --train raw/train --valid raw/valid subwords.vocab_size=400")
    make_published(cli.root / "hub", "flan")
    write_lines(cli.root / "own/recipe/mine.yaml", ["{defaults: [fast, _self_], optim: {lr: 0.1}}"])
    return cli.root


@pytest.fixture
def cli(original, tmp_path, monkeypatch):
    monkeypatch.setattr(import_export, "fetch_from_hub", lambda _name: original / "hub")
    return Cli(shutil.copytree(original, tmp_path / "work"))


def interrupted(cli, command):
    """Send a signal during the first step, and return the run's name."""
    update = Updater.update

    def with_signal(*arguments):
        signal.raise_signal(signal.SIGTERM)
        update(*arguments)

    with mock.patch.object(Updater, "update", with_signal):
        result = cli.invoke(command)
    assert result.exit_code == 128 + signal.SIGTERM, result.stderr
    (run,) = (path.name for path in (cli.root / "runs").iterdir())
    assert cli.checkpoints(run)[-1] == 1
    return run


def assert_it_continues(cli, command, run):
    told = cli(command).stderr
    assert f"Continuing runs/{run} from step 1." in told and "Changed" not in told
    assert f"runs/{run} is finished at step 3" in cli(command).stderr
    assert [path.name for path in (cli.root / "runs").iterdir()] == [run]


@pytest.mark.parametrize("form", FROM_NOTHING + FINE_TUNING)
def test_an_interrupted_run_goes_on_and_a_finished_one_says_so(cli, form):
    command = f"train {SHORT} {'' if '--init-from' in form else MICRO} {form}"
    assert_it_continues(cli, command, interrupted(cli, command))


@pytest.mark.parametrize("event", [slow("written to"), "deleted", "moved with the workspace"])
def test_it_goes_on_whatever_became_of_the_model_that_it_began_from(cli, event):
    command = f"train {SHORT} --corpus toy --init-from hub"
    run = interrupted(cli, command)
    if event == "written to":
        (cli.root / "hub/README.md").write_text("Mine.")
    elif event == "deleted":
        shutil.rmtree(cli.root / "hub")
    else:
        cli = Cli(cli.root.rename(cli.root.with_name("elsewhere")))
    assert_it_continues(cli, command, run)


def test_another_command_is_still_refused(cli):
    run = interrupted(cli, f"train {SHORT} --corpus new {FILES} --reverse --init-from hub")
    shutil.copytree(cli.root / "hub", cli.root / "copy")
    for words, named in [
        ("--corpus new", "corpus.name"),
        ("--corpus toy --reverse", "corpus.name"),
        ("--corpus new --reverse corpus.train=[other/train]", "corpus.train"),
        ("--init-from copy", "exists already"),
    ]:
        assert named in cli.fails(f"train --run {run} {words}")


def test_a_reverse_of_an_earlier_release_goes_on(cli):
    command = f"train {SHORT} {MICRO} --corpus toy --reverse --run b"
    interrupted(cli, command)
    record = {k: v for k, v in cli.record("b").items() if k not in ("typed", "presets", "checksum")}
    (cli.run("b") / "run.json").write_text(json.dumps(record))
    assert_it_continues(cli, command, "b")


def test_a_treebank_goes_on(cli):
    trees = [
        f"(S (NP (NN {line.split()[1]})) (VP (VB {line.split()[2]})))"
        for line in demo_lines("train.en")[:40]
    ]
    write_lines(cli.root / "trees.mrg", trees)
    command = f"train {SHORT} {MICRO} --corpus trees corpus.treebank=true corpus.train=[trees.mrg]"
    assert_it_continues(cli, command, interrupted(cli, command))


@pytest.mark.parametrize(
    ("form", "name"),
    [
        ("--reverse", "toy-reversed-seed_1"),
        slow("--corpus toy --reverse --run b", "b-seed_1"),
        slow("--corpus toy --corpus back", "toy+back-seed_1"),
        slow("--init-from hub --lora 2", "toy-seed_1"),
    ],
)
def test_a_sweep_finds_its_runs_again(cli, form, name):
    shape = "" if "--init-from" in form else MICRO
    command = f"train -m 'seed=range(1,2)' {SHORT} {shape} {form}"
    cli(command)
    assert "Already finished: 1 run." in cli(command).stderr
    assert [path.name for path in (cli.root / "runs").iterdir()] == [name]


@pytest.mark.parametrize(
    "form",
    [
        f"{MICRO} --corpus toy --reverse --config-dir own recipe=mine seed=4",
        "--corpus more --init-from hub",
    ],
)
def test_a_run_that_died_before_its_first_checkpoint_keeps_what_it_was_given(cli, form):
    with mock.patch.object(Trainer, "train", side_effect=NmtError("It died.")):
        cli.fails(f"train --run a {SHORT} {form}")
    run = Run(cli.run("a"))
    first = run.read_config()
    cli("prepare back")
    assert "starts over" in cli("train --run a --max-tokens 99").stderr
    assert run.read_config() == replace(first, train=replace(first.train, max_tokens=99))


def test_a_command_that_describes_another_run_replaces_one_without_a_checkpoint(cli):
    with mock.patch.object(Trainer, "train", side_effect=NmtError("It died.")):
        cli.fails(f"train --run a {SHORT} {MICRO} seed=4")
    cli(f"train --run a {SHORT} {MICRO}")
    assert Run(cli.run("a")).read_config().seed == 1


def test_a_preset_may_name_the_model_to_start_from(cli):
    tuning = "{defaults: [finetune, _self_], train: {init_from: owner/name}}"
    write_lines(cli.root / "own/recipe/tuning.yaml", [tuning])
    command = f"train {SHORT} --config-dir own recipe=tuning"
    run = interrupted(cli, command)
    assert Run(cli.run(run)).read_config().train.init_from == str(cli.root / "models/owner--name")
    assert_it_continues(cli, command, run)


def test_it_says_that_it_keeps_its_text_when_the_files_have_changed(cli):
    command = f"train {SHORT} {MICRO} --corpus new {FILES}"
    interrupted(cli, command)
    write_demo(cli.root / "raw", train=50)
    assert "has changed, but the run keeps the text" in cli(command).stderr
