import shutil

import numpy as np
import pytest
from safetensors.numpy import load_file

from tests.helpers import MICRO, snapshot


def assert_is_mean(average, folders):
    inputs = [load_file(folder / "model.safetensors") for folder in folders]
    result = load_file(average / "model.safetensors")
    assert result.keys() == inputs[0].keys()
    for name, weights in result.items():
        np.testing.assert_allclose(weights, np.mean([i[name] for i in inputs], 0), atol=1e-6)


@pytest.mark.parametrize(
    ("options", "steps"),
    [("", [260, 280, 300]), ("--last 2", [280, 300]), ("--best 2", [200, 300])],
)
def test_the_chosen_checkpoints_are_listed_and_averaged(trained, options, steps):
    result, run = trained(f"average {options}"), trained.run("mine")
    folders = [run / f"checkpoints/step-{step:07d}" for step in steps]
    assert all(folder.name in result.stderr for folder in folders)
    assert_is_mean(run / "average", folders)
    assert "up to date" in trained(f"average {options}").stderr


def test_listed_folders(trained):
    folders = sorted((trained.run("mine") / "checkpoints").iterdir())[:2]
    trained(["average", *folders, "--output", "mean"])
    assert_is_mean(trained.root / "mean", folders)


def test_asking_for_more_than_there_is_gets_a_notice(trained):
    assert "only 5 such checkpoints, not 20" in trained("average --last 20").stderr
    shutil.rmtree(trained.run("mine") / "checkpoints/step-0000100")
    assert "no checkpoint of step 100" in trained("average --best 3").stderr


@pytest.mark.parametrize(
    ("setting", "message"),
    [("model.heads=4", "its model.heads is 4"), ("subwords.vocab_size=390", "its vocabulary")],
)
def test_models_that_do_not_match_are_refused(toy, setting, message):
    toy(f"train --run a {MICRO} train.max_steps=1")
    toy(f"train --run b {MICRO} train.max_steps=1 {setting}")
    assert message in toy.fails("average runs/a/last runs/b/last --output mean")
    assert not (toy.root / "mean").exists()


@pytest.mark.parametrize("output", ["raw", "runs/mine/best", "raw/test.en", "."])
def test_nothing_but_an_average_is_replaced(trained, output):
    before = snapshot(trained.root)
    assert "another --output" in trained.fails(f"average --output {output}")
    assert snapshot(trained.root) == before


def test_the_average_is_used_only_while_it_is_current(trained):
    assert "runs/mine/best" in trained("generate -i -", "A dog.").stderr
    trained("average")
    assert "runs/mine/average" in trained("generate -i -", "A dog.").stderr
    trained("train --run mine train.max_steps=301")
    assert "runs/mine/best" in trained("generate -i -", "A dog.").stderr


def test_an_average_of_other_weights_at_the_same_step_is_stale(toy):
    toy(f"train --run a {MICRO} train.max_steps=2")
    toy("average")
    for name in ("checkpoints", "last", "best"):
        shutil.rmtree(toy.run("a") / name)
    toy(f"train --run a {MICRO} train.max_steps=2 seed=7")
    assert "runs/a/best" in toy("generate -i -", "").stderr
    assert "Wrote" in toy("average").stderr
