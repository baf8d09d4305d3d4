"""Test the length penalty that a run picks at its end."""

import json
import re

import pytest

from nmt.model.folder import ModelFolder
from nmt.training.length_penalty import climb
from nmt.training.validation import Trial
from tests.helpers import MICRO, write_demo


@pytest.mark.parametrize(
    ("peak", "tried"),
    [
        (0.6, [0.6, 1.0, 0.2]),
        (1.5, [0.6, 1.0, 1.4, 1.8]),
        (0.0, [0.6, 1.0, 0.2]),
        (9.0, [0.6, 1.0, 1.4, 1.8, 2.2, 2.6, 3.0]),
    ],
)
def test_the_climb_ends_one_step_past_the_peak_or_at_its_limit(peak, tried):
    best, trials = climb(lambda lenpen: Trial(-abs(lenpen - peak), 0), 0.6)
    assert list(trials) == tried and best == min(tried, key=lambda lenpen: abs(lenpen - peak))


def test_a_higher_score_does_not_excuse_output_without_end():
    assert climb(lambda lenpen: Trial(lenpen, cut_off=2 + (lenpen > 1.2)), 0.6)[0] == 1.0


def lenpens(nmt, run, models):
    return {ModelFolder(nmt.run(run) / model).config.search.lenpen for model in models.split()}


@pytest.mark.parametrize("how", ["", pytest.param("--lora 2", marks=pytest.mark.slow)])
def test_the_pick_has_the_score_that_a_user_gets_and_reaches_every_model(trained, how):
    """The run starts with a penalty under which many lines run to the length limit."""
    write_demo(trained.root / "more", test=200)
    trained("prepare more -s en -t de --train raw/train --valid more/test")
    picking = "search.lenpen=3 search.max_len_b=20 train.pick_lenpen=true train.save_every=1"
    start = f"train --run b --init-from runs/mine/best {how} train.validate_every=1"
    told = trained(f"{start} {picking} train.max_steps=2").stderr
    scores = {
        float(x): float(bleu) for bleu, x in re.findall(r"(\d+\.\d\d) at (\d(?:\.\d)?)", told)
    }
    best = max(scores, key=scores.get)
    assert best < 3 and "lines cut off" in told and f"Picked search.lenpen={best:g}." in told
    trained("average --last 2")
    assert lenpens(trained, "b", "best last average") == {best}
    trained("generate --model runs/b/last --corpus more --split valid -o out")
    found = json.loads(trained("score --hyp out --ref more/test.de --json").stdout)
    assert found["bleu"]["score"] == pytest.approx(scores[best], abs=0.006)

    trained("train --run b train.max_steps=3 search.lenpen=0.2")
    assert lenpens(trained, "b", "last") == {0.2}


def test_a_few_validation_lines_pick_nothing(toy):
    told = toy(f"train --run a {MICRO} train.max_steps=1 search.max_len_b=2").stderr
    assert "search.lenpen stays 0.6" in told and lenpens(toy, "a", "best last") == {0.6}


@pytest.mark.parametrize(
    ("given", "picks"),
    [("", True), ("search.lenpen=1", False), ("recipe=paper", False), ("recipe=quality", True)],
)
def test_a_penalty_that_the_user_gave_is_kept(toy, given, picks):
    assert ("pick_lenpen: true" in toy(f"train {given} --print-config").stdout) == picks
