import numpy as np
import pytest

from benchmarks.mining import check, read_corpus, read_ntrex, shuffled
from nmt.lexicon import misalignment
from nmt.lexicon.misalignment import find_misaligned
from tests.helpers import demo_lines


@pytest.fixture(scope="module")
def demo():
    return demo_lines("train.en")[:2000], demo_lines("train.de")[:2000]


def test_shuffled_pairs_go_and_the_others_stay(demo):
    targets, is_moved = shuffled(demo[1])
    result = check(demo[0], targets)
    assert result.doubt is None and not result.shifted_runs
    assert result.is_misaligned[is_moved].mean() > 0.9
    assert result.is_misaligned[~is_moved].mean() < 0.015
    assert (check(demo[0], targets).evidence == result.evidence).all()


def test_a_clean_corpus_keeps_even_pairs_of_unknown_words(demo):
    rare = ["Quartz sphinxes vex my gruff jackdaw."], ["Zwölf Boxkämpfer jagen Viktor quer."]
    result = check(demo[0] + rare[0], demo[1] + rare[1])
    assert result.doubt is None and result.is_misaligned.mean() < 0.002
    assert not result.is_misaligned[-1]


@pytest.mark.parametrize("step", [-1, 1])
def test_a_run_that_is_one_line_off_is_found_whole(demo, step):
    targets = demo[1][:500] + demo[1][500 + step : 800 + step] + demo[1][800:]
    result = check(demo[0], targets)
    (run,) = result.shifted_runs
    assert abs(run.start - 500) <= 1 and abs(run.stop - 800) <= 1
    assert result.is_misaligned[run].all() and result.is_misaligned.sum() < 305


def test_a_sample_is_enough_and_blocks_may_have_any_size(demo, monkeypatch):
    monkeypatch.setattr(misalignment, "SAMPLE_CHARACTERS", 220_000)
    targets, is_moved = shuffled(demo[1])
    cuts = [slice(0, 0), slice(0, 1), slice(1, 777), slice(777, None)]

    def blocks():
        return ((demo[0][cut], targets[cut]) for cut in cuts)

    numbers = misalignment._draw_sample(blocks).numbers
    assert 1000 < len(numbers) < 1800 and numbers[0] < 20 and numbers[-1] > 1980
    assert (find_misaligned(blocks).is_misaligned == is_moved).mean() > 0.95


@pytest.mark.parametrize(
    ("case", "reason"),
    [("none", "1,000 pairs"), ("few", "1,000 pairs"), ("words", "too short"), ("all", "belong")],
)
def test_where_it_cannot_tell_it_drops_nothing_and_says_why(demo, case, reason):
    sources, targets = {
        "none": ([], []),
        "few": (demo[0][:300], shuffled(demo[1][:300])[0]),
        "words": [[line.split()[-1] for line in side] for side in demo],
        "all": (demo[0], shuffled(demo[1], 1.0)[0]),
    }[case]
    result = check(sources, targets)
    assert reason in result.doubt and result.is_misaligned.tolist() == [False] * len(sources)


def test_a_model_can_judge_a_corpus_that_is_too_small_for_the_lexicon(demo):
    right, random = set(zip(*demo, strict=True)), np.random.default_rng(0)

    def model(sources, targets):
        scores = [100.0 + (pair in right) for pair in zip(sources, targets, strict=True)]
        scores = random.normal(scores, 0.05)
        return np.where([source == demo[0][0] for source in sources], np.nan, scores)

    targets, is_moved = shuffled(demo[1][:100])
    assert (check(demo[0][:100], targets, model).is_misaligned == is_moved)[1:].all()


def test_a_model_that_knows_nothing_is_named_and_changes_nothing(demo):
    targets, _ = shuffled(demo[1])
    with pytest.warns(UserWarning, match="knows both languages"):
        result = find_misaligned(
            lambda: [(demo[0], targets)],
            model=lambda sources, _: np.ones(len(sources)),
            reporter=misalignment.Reporter(quiet=True),
        )
    assert (result.evidence == check(demo[0], targets).evidence).all()


@pytest.mark.slow
@pytest.mark.parametrize("name", ["Europarl en-de", "KFTT", "Multi30k"])
def test_public_corpora(public_data, name):
    sources, targets = read_corpus(public_data, name, 20_000)
    assert check(sources, targets).is_misaligned.mean() <= 0.01
    targets, is_moved = shuffled(targets)
    dropped = check(sources, targets).is_misaligned
    assert dropped[is_moved].mean() >= 0.95 and dropped[~is_moved].mean() <= 0.015


@pytest.mark.slow
def test_a_few_right_pairs_in_other_scripts_stay(public_data):
    sources, targets = read_corpus(public_data, "Europarl en-de", 10_000)
    for language in ("rus", "hin", "jpn"):
        english, other = read_ntrex(public_data)[language]
        assert check(sources + english, targets + other).is_misaligned[10_000:].mean() < 0.04
