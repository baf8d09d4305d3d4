import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from nmt.data.batching import cut_micro_batches, equal_shares

LENGTHS = st.lists(st.tuples(st.integers(1, 60), st.integers(1, 60)), min_size=1, max_size=200)


@given(LENGTHS, st.integers(1, 900), st.integers(1, 300), st.integers(1, 5))
def test_the_updates_have_each_pair_once_and_batches_keep_the_budget(lengths, size, budget, ranks):
    source, target = np.array(lengths).T
    bounds = equal_shares(target, min(len(target), 1 + target.sum() // size))
    seen = []
    for update in np.split(np.arange(len(target)), bounds[1:-1]):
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
    plan = np.split(np.arange(50_000), equal_shares(target, round(target.sum() / 25_000))[1:-1])
    assert all(abs(target[plan[i]].sum() - 25_000) < 500 for i in range(len(plan)))
    batches = cut_micro_batches(plan[0], source, target, 4096)
    assert target[batches[-1]].mean() > 3 * target[batches[0]].mean()
    assert sum(len(batch) * target[batch].max() for batch in batches) < 1.4 * 25_000
    for rank in range(8):
        share = np.concatenate(cut_micro_batches(plan[0], source, target, 4096, rank, 8))
        assert abs(target[share].sum() - 25_000 / 8) < 350


@pytest.mark.parametrize("budget", [1, 700, 9000, 100_000])
def test_without_padding_micro_batches_are_few_and_even(budget):
    source, target = np.random.default_rng(0).integers(2, 100, (2, 500))
    batches = cut_micro_batches(np.arange(500), source, target, budget, is_padded=False)
    sizes = [max(source[batch].sum(), target[batch].sum()) for batch in batches]
    assert sorted(np.concatenate(batches)) == list(range(500))
    assert all(size <= budget or len(b) == 1 for size, b in zip(sizes, batches, strict=True))
    assert len(batches) <= min(500, 1 + 1.6 * source.sum() / budget)
