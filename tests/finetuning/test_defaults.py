"""Test what `--init-from` does when no setting is given."""

import shutil

import pytest
import torch
import yaml
from safetensors.torch import load_file
from torch.testing import assert_close

from nmt.training.optimizers import make_optimizers
from tests.helpers import demo_lines, write_demo, write_lines
from tests.training.updates import an_update, an_updater

TUNE = "train --run tuned --init-from runs/mine/best"


def write_other_style(cli):
    """In `new`, each translation starts with a word that the model must learn. `old` has none."""
    write_demo(cli.root / "old", skip=30, train=60, valid=12)
    shutil.copytree(cli.root / "old", cli.root / "new")
    for split in ("train", "valid"):
        lines = (cli.root / f"old/{split}.de").read_text("utf-8").splitlines()
        write_lines(cli.root / f"new/{split}.de", [f"Also: {line}" for line in lines])
    cli("prepare new -s en -t de --train new/train --valid new=new/valid --valid old=old/valid")


def test_it_validates_the_start_and_ends_with_before_and_after_on_each_set(trained):
    write_other_style(trained)
    errors = trained(f"{TUNE} train.best_set=new optim.relative_lr=0.05").stderr
    first, *_, last = trained.log("tuned")
    assert (first["step"], first["loss"], first["target_tokens"]) == (0, None, 0)
    trained("generate --model runs/mine/best --split valid-old --beam 1 --output start.de")
    before = trained("score --hyp start.de --ref old/valid.de --metric bleu").stdout
    assert f"{first['valid_bleu/old']:.2f}" in before
    assert last["step"] > 25 and last["valid_loss/new"] < first["valid_loss/new"]
    table = errors.partition("Before fine-tuning")[2].splitlines()
    for name, row in zip(("new", "old"), table[2:], strict=False):
        assert row.split()[0] == name and f"{first[f'valid_bleu/{name}']:.2f} ->" in row
    assert "Next: nmt generate --run tuned" in errors


def test_best_is_the_start_if_training_only_harms_and_the_run_stops_early(trained):
    errors = trained(f"{TUNE} optim.relative_lr=50 train.validate_every=2").stderr
    assert "No step was better" in errors and "train.patience=4" in errors
    assert trained.log("tuned")[-1]["step"] == 8
    start, best = (
        load_file(trained.run(run) / "best/model.safetensors") for run in ("mine", "tuned")
    )
    assert_close(best, start, atol=0, rtol=0)


def test_a_run_that_has_only_its_start_goes_on_like_an_unbroken_one(trained):
    settings = "train.max_steps=3 train.ema_decay=0.9 optim.relative_lr=5"
    trained(f"{TUNE} {settings}")
    whole, log = trained.weights("tuned"), [each["step"] for each in trained.log("tuned")]
    shutil.rmtree(trained.run("tuned") / "checkpoints/step-0000003")
    assert "from step 0" in trained(f"{TUNE} {settings}").stderr
    assert trained.weights("tuned") == whole
    assert [each["step"] for each in trained.log("tuned")] == log


def test_updates_follow_the_size_of_the_corpus_and_a_given_rate_is_an_absolute_one(trained):
    def settings(corpus, given=""):
        return yaml.safe_load(trained(f"{TUNE} --corpus {corpus} {given} --print-config").stdout)

    write_other_style(trained)
    small, large = settings("new")["train"], settings("demo")["train"]
    assert small["tokens_per_update"] < large["tokens_per_update"]
    assert small["max_epochs"] > large["max_epochs"]
    assert settings("new")["optim"]["relative_lr"]
    assert settings("new", "optim.lr=0.0001")["optim"]["relative_lr"] is None


def test_it_needs_no_validation_set(trained):
    write_lines(
        trained.root / "few.tsv",
        map("\t".join, zip(demo_lines("test.en")[:9], demo_lines("test.de"), strict=False)),
    )
    trained("prepare few -s en -t de --train few.tsv holdout.valid=0 holdout.test=0")
    assert "train.patience cannot stop it" in trained(TUNE).stderr


@pytest.mark.parametrize("factor", [1, 64])
def test_a_relative_rate_moves_each_parameter_by_the_same_share_of_its_size(factor):
    """Adam's first step is the rate itself, whatever the gradient."""
    updater = an_updater({"optim.relative_lr": 0.01})
    matrix = updater.model.encoder.layers[0].feed_forward.inner.weight
    before = matrix.data.mul_(factor / matrix.data.square().mean().sqrt() / 4).clone()
    updater.optimizers = make_optimizers(updater.model, updater.config.optim)
    updater.update(an_update(), step=1, rate_factor=1.0)
    moved = (matrix.detach() - before).abs()
    assert_close(moved.max(), torch.tensor(0.01 * factor / 4), rtol=1e-3, atol=0)


def test_a_named_recipe_brings_its_optimizer(trained):
    assert "parameters with muon" in trained(f"{TUNE} recipe=fast train.max_steps=1").stderr
