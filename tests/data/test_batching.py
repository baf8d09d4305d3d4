import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from nmt.data.batching import Pool, count_updates, cut_micro_batches, plan_epoch
from nmt.data.token_files import Pairs, Sentences
from tests.helpers import EOS

LENGTHS = st.lists(st.tuples(st.integers(1, 60), st.integers(1, 60)), min_size=1, max_size=200)


@given(LENGTHS, st.integers(1, 900), st.integers(1, 300), st.integers(1, 5))
def test_an_epoch_has_each_pair_once_and_batches_keep_the_budget(lengths, size, budget, ranks):
    source, target = np.array(lengths).T
    pools = [Pool(np.arange(len(lengths)))]
    plan = plan_epoch(pools, target, count_updates(pools, target, size), seed=1, epoch=0)
    seen = []
    for update in (plan[index] for index in range(len(plan))):
        assert len(update)
        batches = [
            batch
            for rank in range(ranks)
            for batch in cut_micro_batches(update, source, target, budget, rank, ranks)
        ]
        assert sorted(np.concatenate(batches)) == sorted(update)
        for batch in batches:
            padded = len(batch) * max(source[batch].max(), target[batch].max())
            assert padded <= budget or len(batch) == 1
        seen += update.tolist()
    assert sorted(seen) == list(range(len(lengths)))


def news_like(count):
    random = np.random.default_rng(0)
    target = np.clip(random.lognormal(3.2, 0.55, count), 2, 250).astype(int)
    return np.maximum(2, target * random.normal(1, 0.12, count)).astype(int), target


def test_large_updates_are_even_mixed_and_shared_fairly():
    source, target = news_like(50_000)
    pools = [Pool(np.arange(50_000))]
    plan = plan_epoch(pools, target, count_updates(pools, target, 25_000), seed=1, epoch=0)
    assert all(abs(target[plan[i]].sum() - 25_000) < 500 for i in range(len(plan)))
    batches = cut_micro_batches(plan[0], source, target, 4096)
    assert target[batches[-1]].mean() > 3 * target[batches[0]].mean()
    assert sum(len(batch) * target[batch].max() for batch in batches) < 1.4 * 25_000
    for rank in range(8):
        share = np.concatenate(cut_micro_batches(plan[0], source, target, 4096, rank, 8))
        assert abs(target[share].sum() - 25_000 / 8) < 350


def test_the_plan_follows_seed_and_epoch():
    _, target = news_like(500)
    pools = [Pool(np.arange(500))]
    first, again, *others = (
        plan_epoch(pools, target, 10, *key)[0].tolist() for key in [(1, 0), (1, 0), (1, 1), (2, 0)]
    )
    assert first == again and first not in others


def test_weights_repeat_or_thin_a_corpus():
    target = np.full(300, 10)
    pools = [Pool(np.arange(100), 2.5), Pool(np.arange(100, 300), 0.25)]
    assert count_updates(pools, target, 100) == 30
    first, second = (np.bincount(plan_epoch(pools, target, 30, 1, e).order) for e in (0, 1))
    assert set(first[:100]) == {2, 3} and first[:100].sum() == 250
    assert first[100:].max() == 1 and first[100:].sum() == 50
    assert first.tolist() != second.tolist()


def test_pairs_of_several_corpora_stay_aligned():
    def corpus(*numbers):
        return tuple(Sentences.from_lists([[n] * size for n in numbers], EOS) for size in (1, 2))

    pairs = Pairs.joining([corpus(10, 11), corpus(12, 13, 14)])
    (source, _), (target, _) = (s.gather(np.array([4, 0, 2])) for s in (pairs.source, pairs.target))
    assert sorted(source[::2]) == [10, 12, 14]
    assert source[::2].tolist() == target[::3].tolist()
    assert [part.tolist() for part in pairs.no_longer_than(3)] == [[0, 1], [2, 3, 4]]
    assert [len(part) for part in pairs.no_longer_than(2)] == [0, 0]


@pytest.mark.parametrize("budget", [1, 700, 9000, 100_000])
def test_without_padding_micro_batches_are_few_and_even(budget):
    source, target = np.random.default_rng(0).integers(2, 100, (2, 500))
    batches = cut_micro_batches(np.arange(500), source, target, budget, is_padded=False)
    sizes = [max(source[batch].sum(), target[batch].sum()) for batch in batches]
    assert sorted(np.concatenate(batches)) == list(range(500))
    assert all(size <= budget or len(b) == 1 for size, b in zip(sizes, batches, strict=True))
    assert len(batches) <= min(500, 1 + 1.6 * source.sum() / budget)
