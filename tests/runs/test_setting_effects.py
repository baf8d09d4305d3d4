"""What a setting affects decides where it is recorded, and whether a finished run refuses it."""

import nmt as library
from nmt.model.folder import ModelFolder
from tests.helpers import MICRO

BEGIN = f"train {MICRO} train.max_steps=1 search.max_len_b=2"
OTHERS = "optim.beta1=0.8 train.patience=3 train.checkpoint_activations=true train.log_every=7"


def test_the_table_the_model_and_a_finished_run_follow_what_each_setting_affects(toy):
    toy(f"{BEGIN} --run a")
    toy(f"{BEGIN} --run b {OTHERS}")
    compared = library.list_runs(workdir=toy.root).runs[0].settings
    assert set(compared) == {"optim.beta1", "train.patience", "train.checkpoint_activations"}

    (recorded,) = ModelFolder(toy.run("b") / "last").config.provenance.training
    given = {word.partition("=")[0] for word in OTHERS.split()}
    assert given & recorded["settings"].keys() == {"optim.beta1", "train.patience"}

    told = toy("train --run a train.min_save_minutes=3 train.compile=false").stderr
    assert "not applied: train.min_save_minutes" in told and "not applied: train.compile" in told
    assert "optim.beta1: 0.9 -> 0.8" in toy.fails("train --run a optim.beta1=0.8")


def test_a_model_does_not_record_the_path_of_its_start(trained):
    trained("train --run tuned --init-from runs/mine/best train.max_steps=1 search.max_len_b=2")
    settings = ModelFolder(trained.run("tuned") / "last").config.provenance.training[-1]["settings"]
    assert settings["train.max_steps"] == 1 and "train.init_from" not in settings
