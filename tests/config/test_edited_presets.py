"""An edit to one of the user's presets applies to a run that goes on, or is named."""

import json
import shutil

import pytest
import yaml

from tests.helpers import MICRO, write_lines

BEGIN = f"train --run a --config-dir own recipe=mine {MICRO} search.max_len_b=2"
STOP = "train.max_hours=1e-9"


def write_recipe(cli, values, parent="fast"):
    write_lines(cli.root / "own/recipe/mine.yaml", [f"{{defaults: [{parent}, _self_], {values}}}"])


def stored(cli):
    return yaml.safe_load((cli.run("a") / "config.yaml").read_text())


@pytest.mark.parametrize("again", ["", "--config-dir own"])
def test_an_edit_applies_and_what_a_command_had_replaced_stays(toy, again):
    write_recipe(toy, "optim: {lr: 0.004, beta1: 0.8, weight_decay: 0.2}")
    toy(f"{BEGIN} {STOP} optim.beta1=0.7 optim.beta2=0.9")
    write_recipe(toy, "optim: {lr: 0.005, beta1: 0.8, beta2: 0.98}")
    assert "Changed optim.lr: 0.004 -> 0.005" in toy(f"train --run a {again}").stderr
    optim = stored(toy)["optim"]
    assert (optim["lr"], optim["beta1"], optim["weight_decay"]) == (0.005, 0.7, 0.05)
    assert optim["beta2"] == 0.98  # The edit states what is also the default.

    toy("train --run a optim.lr=0.006")
    assert "Changed" not in toy(f"train --run a {again}").stderr
    assert stored(toy)["optim"]["lr"] == 0.006


def test_an_edit_to_a_corpus_preset_applies_from_any_folder(toy, tmp_path_factory):
    preset = toy.root / "own/corpus/toy.yaml"
    write_lines(preset, ["train: {max_steps: 1}"])
    toy("prepare toy --config-dir own")
    toy(f"train --run a {MICRO} search.max_len_b=2")
    write_lines(preset, ["train: {max_steps: 2}"])
    elsewhere = type(toy)(tmp_path_factory.mktemp("elsewhere"))
    assert "Finished at step 2" in elsewhere(["train", "--run", "a", "--workdir", toy.root]).stderr


@pytest.mark.parametrize(
    ("values", "parent", "key"),
    [
        ("seed: 5", "fast", "seed"),
        ("seed: 2, subwords: {algorithm: unigram}", "fast", "subwords.algorithm"),
        ("seed: 2", "quality", "model.dropout"),
    ],
)
def test_an_edit_that_would_make_it_another_run_is_named_and_the_run_goes_on(
    toy, values, parent, key
):
    write_recipe(toy, "seed: 2")
    toy(f"{BEGIN} {STOP}")
    write_recipe(toy, values, parent)
    assert f"Your edit of {key} in {toy.root}/own/recipe/mine.yaml" in toy("train --run a").stderr
    assert toy.checkpoints("a")[-1] == 2
    assert (stored(toy)["seed"], stored(toy)["model"]["dropout"]) == (2, 0.3)


def test_a_finished_run_names_an_edit_until_its_limit_is_raised(toy):
    write_recipe(toy, "optim: {lr: 0.004}")
    toy(f"{BEGIN} train.max_steps=1")
    write_recipe(toy, "optim: {lr: 0.005}")
    assert "Your edit of optim.lr" in toy("train --run a").stderr
    assert stored(toy)["optim"]["lr"] == 0.004
    toy("train --run a train.max_steps=2")
    assert stored(toy)["optim"]["lr"] == 0.005


def test_a_run_goes_on_without_its_presets_and_finds_them_where_they_have_moved(toy):
    write_recipe(toy, "optim: {lr: 0.004}")
    toy(f"{BEGIN} {STOP}")
    write_recipe(toy, "optim: {lr: 0.005}")
    shutil.move(toy.root / "own", toy.root / "moved")
    assert "mine.yaml is gone" in toy("train --run a").stderr
    assert "optim.lr: 0.004 -> 0.005" in toy("train --run a --config-dir moved").stderr


def test_a_run_with_no_record_of_its_presets_keeps_its_settings_and_says_so(toy):
    write_recipe(toy, "optim: {lr: 0.004}")
    toy(f"{BEGIN} {STOP}")
    record = {k: v for k, v in toy.record("a").items() if k not in ("presets", "checksum")}
    (toy.run("a") / "run.json").write_text(json.dumps(record | {"format_version": 3}))
    write_recipe(toy, "optim: {lr: 0.005}")
    for _ in range(2):  # The second time, the record has the current format.
        told = toy(f"{BEGIN} {STOP}").stderr
        assert "has no record of its presets" in told and "Changed" not in told
    assert toy.checkpoints("a")[-1] == 3 and stored(toy)["optim"]["lr"] == 0.004
