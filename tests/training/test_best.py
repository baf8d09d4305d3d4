"""`best` is a model for the task, and is chosen by a figure that can tell models apart."""

import json
import shutil

import pytest

import nmt as library
from nmt.config.sections.train import TrainConfig
from nmt.model.folder import WEIGHTS, ModelFolder
from nmt.storage.tensors import read_notes
from nmt.training.checkpoints import Progress, Validation
from tests.helpers import MICRO, demo_lines, write_demo, write_lines


def progress_of(lines, bleus):
    """The loss is best at step 3, and chrF at step 2."""
    figures = zip((1, 2, 3), (3.0, 2.5, 2.0), bleus, (40, 50, 45), strict=True)
    return Progress(
        validations=[
            Validation(
                step,
                loss,
                bleu,
                {"valid": {"loss": loss, "score": bleu, "chrf": chrf}},
                lines={"valid": lines} if lines else {},
            )
            for step, loss, bleu, chrf in figures
        ]
    )


@pytest.mark.parametrize(
    ("lines", "bleus", "named", "best"),
    [
        (1000, (25, 20, 22), "score", 1),
        (200, (25, 20, 22), "score", 1),
        (199, (25, 20, 22), "score", 2),
        (12, (25, 20, 22), "score", 3),
        (1000, (0.9, 0.2, 0.4), "score", 3),
        (12, (0.9, 0.2, 0.4), "bleu", 1),
        (12, (25, 20, 22), "chrf", 2),
        (None, (0.9, 0.2, 0.4), "score", 1),  # This stored run did not count its lines.
    ],
)
def test_what_decides_the_best_step_and_patience(lines, bleus, named, best):
    progress, config = progress_of(lines, bleus), TrainConfig(best_metric=named)
    assert progress.ranking(config)[0].step == best
    assert progress.validations_since_best(config) == 3 - best


def best_step(cli, run):
    return read_notes(cli.run(run) / "best" / WEIGHTS)["step"]


def prepare_as(cli, language):
    """The text is German, so the start does better than any step at a ruinous rate."""
    for split, size in (("train", 60), ("valid", 12)):
        for ours, theirs in (("en", "en"), ("de", language)):
            write_lines(cli.root / f"new/{split}.{theirs}", demo_lines(f"{split}.{ours}")[:size])
    cli(f"prepare new -s en -t {language} --train new/train --valid new/valid")


RUINOUS = (
    "train --run tuned --init-from runs/mine/best optim.relative_lr=1 train.validate_every=2 "
    "train.save_every=2 train.patience=1 train.max_steps=4 search.max_len_b=3"
)


@pytest.mark.parametrize("how", ["", "--lora 2"])
def test_a_start_that_lacks_the_direction_is_never_the_best(trained, how):
    prepare_as(trained, "fr")
    told = trained(f"{RUINOUS} {how}").stderr
    losses = {e["step"]: e["valid_loss"] for e in trained.log("tuned") if "valid_loss" in e}
    assert list(losses) == [0, 2, 4] and losses[0] < min(losses[2], losses[4])
    best = min(2, 4, key=losses.get)
    assert best_step(trained, "tuned") == best and "does not know en-fr" in told
    assert json.loads(trained("runs tuned --json").stdout)["runs"][0]["best_step"] == best
    trained("average --best 3")
    averaged = read_notes(trained.run("tuned") / "average" / WEIGHTS)["averaged"]
    assert averaged == ["step-0000002", "step-0000004"]


def test_a_run_that_stops_before_its_first_validation_has_no_best_model_for_a_new_direction(
    trained,
):
    prepare_as(trained, "fr")
    trained(f"{RUINOUS} train.max_hours=1e-9")
    assert trained.checkpoints("tuned") == [1] and not (trained.run("tuned") / "best").exists()
    assert library.list_runs("tuned", workdir=trained.root).runs[0].best_step is None
    trained(f"{RUINOUS} train.max_hours=null")
    assert best_step(trained, "tuned") in (2, 4)


@pytest.mark.parametrize("language", ["deu", "tgt"])
def test_another_code_for_the_same_direction_keeps_the_start_as_a_candidate(trained, language):
    prepare_as(trained, language)
    assert "No step was better" in trained(RUINOUS).stderr
    assert best_step(trained, "tuned") == 0


def test_a_run_from_nothing_goes_by_its_loss_while_bleu_is_near_zero(toy):
    write_demo(toy.root / "more", test=200)
    toy("prepare toy --valid more/test")
    short = "train.max_steps=3 train.validate_every=1 search.max_len_a=0 search.max_len_b=3"
    told = toy(f"train --run a {MICRO} {short}").stderr
    log = toy.log("a")
    assert max(entry["valid_bleu"] for entry in log) < 1 and "the best so far by loss" in told
    assert best_step(toy, "a") == min(log, key=lambda entry: entry["valid_loss"])["step"]
    assert "near zero" in told and ModelFolder(toy.run("a") / "best").config.search.lenpen == 0.6
    (listed,) = library.list_runs(workdir=toy.root).runs
    assert listed.best_step == best_step(toy, "a")
    shutil.rmtree(toy.run("a") / "best")
    assert library.list_runs(workdir=toy.root).runs == [listed]
