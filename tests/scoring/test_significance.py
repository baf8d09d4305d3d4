import math
from statistics import fmean

import numpy as np
import pytest

import nmt as library
from nmt.config.sections.score import ScoreConfig
from nmt.parts import Metric, Texts
from nmt.scoring import significance
from nmt.scoring.scorer import Scorers
from nmt.scoring.significance import p_between_groups, student_t_tails
from nmt.text.lines import Text


@pytest.fixture
def group():
    """This makes a group from a list of sentence scores for each run."""

    @library.register("metric", "given")
    class Given(Metric):
        needs_reference = False

        def sentence_scores(self, texts):
            return list(map(float, texts.hypotheses))

    scorer = Scorers({})["given"]
    return lambda runs: [
        scorer.measure(Texts(Text("", map(str, own)), [], None, ScoreConfig())) for own in runs
    ]


@pytest.mark.parametrize(
    ("t", "freedom", "p"),
    [(12.706, 1, 0.05), (4.303, 2, 0.05), (4.604, 4, 0.01), (1.812, 10, 0.1), (1.96, 1e5, 0.05)],
)
def test_the_tails_are_those_of_the_printed_tables(t, freedom, p):
    assert student_t_tails(t, freedom) == pytest.approx(p, rel=2e-3)


def test_with_sentences_that_agree_it_is_welchs_test(group):
    first, second = (group([[score] * 5 for score in own]) for own in ([1, 3], [6, 8]))
    # Each mean has variance 1, so t is 5 / sqrt(2). With two degrees of freedom, p has a formula.
    t = 5 / math.sqrt(2)
    assert p_between_groups(first, second) == pytest.approx(1 - t / math.sqrt(2 + t * t), rel=1e-4)
    # A lone run is as uncertain as one of the others: the variance is 1 + 2, with one degree.
    lone = 1 - 2 / math.pi * math.atan(4 / math.sqrt(3))
    assert p_between_groups(first, second[:1]) == pytest.approx(lone, rel=1e-4)
    assert p_between_groups(first, first) == 1


def test_seeds_that_agree_prove_nothing_on_too_few_sentences(group):
    scores = [3, -2, 2, -2]
    assert p_between_groups(group([[0] * 4] * 3), group([scores] * 3)) > 0.5
    assert p_between_groups(group([[0] * 1600] * 3), group([scores * 400] * 3)) < 0.001


@pytest.mark.slow
@pytest.mark.parametrize("seeds", [(2, 2), (3, 3), (5, 1)])
@pytest.mark.parametrize(("by_seed", "by_sentence"), [(1, 0), (0.2, 1), (0, 1)])
def test_equal_methods_are_seldom_told_apart(group, monkeypatch, seeds, by_seed, by_sentence):
    monkeypatch.setattr(significance, "_RESAMPLES", 100)
    random = np.random.default_rng(0)

    def method(runs, gain=0):
        shared = by_sentence * random.normal(size=50)  # Each method suits some sentences.
        own = by_seed * random.normal(size=(runs, 1)) + 0.3 * random.normal(size=(runs, 50))
        return group(gain + shared + own)

    assert fmean(p_between_groups(*map(method, seeds)) < 0.05 for _ in range(400)) < 0.075
    assert p_between_groups(method(seeds[0]), method(seeds[1], gain=50)) < 0.05
