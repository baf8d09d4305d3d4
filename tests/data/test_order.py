"""The order of the data is computed, so these tests compare it with what a shuffle would give."""

import itertools
from collections import Counter

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from nmt.data.array_files import ArrayFile
from nmt.data.order import Segment, permuted, walk, window_at
from nmt.errors import NmtError


def drawn(sizes, segments, steps, seed=1):
    """List the pool and the rank of every draw in the windows of the first `steps`."""
    step, found = 1, []
    while step <= steps:
        window = window_at(segments, step, len(sizes))
        pools, ranks = walk(sizes, window.starts, window.ends, seed)
        assert window.steps.start == step and len(pools) >= len(window.steps)
        found += zip(pools.tolist(), ranks.tolist(), strict=True)
        step = window.steps.stop
    return found


@given(st.integers(1, 3000), st.integers(0, 2**64 - 1))
def test_each_key_gives_a_permutation(size, key):
    order = permuted(np.arange(size), size, np.full(size, key, np.uint64))
    assert sorted(order) == list(range(size))


def test_the_orders_of_a_few_pairs_are_equally_likely():
    _, ranks = walk([4], np.array([0]), np.array([4 * 4800]), seed=1)
    counts = Counter(map(tuple, ranks.reshape(-1, 4).tolist()))
    # With 23 degrees of freedom, chi-squared passes 49.7 once in a thousand.
    assert len(counts) == 24 and sum((n - 200) ** 2 / 200 for n in counts.values()) < 49.7


def test_a_stretch_of_the_walk_spreads_over_a_huge_pool():
    size = 3_000_000_000
    _, ranks = walk([size], np.array([size - 5000]), np.array([size + 5000]), seed=1)
    assert np.histogram(ranks, 10, (0, size))[0] == pytest.approx(1000, abs=100)
    assert abs(np.corrcoef(ranks[1:], ranks[:-1])[0, 1]) < 0.03


def test_the_order_is_the_one_that_stored_runs_rely_on():
    first, other = (drawn([10], [Segment(1, {}, [10], 1)], 2, seed) for seed in (1, 2))
    assert [rank for _, rank in first] == [
        4,
        0,
        2,
        3,
        9,
        6,
        7,
        8,
        5,
        1,
        8,
        3,
        4,
        2,
        1,
        7,
        9,
        0,
        6,
        5,
    ]
    assert first != other


@given(
    st.lists(st.tuples(st.integers(1, 90), st.integers(0, 200)), min_size=1, max_size=4), st.data()
)
def test_a_round_has_its_draws_and_no_pair_comes_again_before_all_have(pools, data):
    sizes, draws = map(list, zip(*pools, strict=True))
    draws[0] += 1
    updates = data.draw(st.integers(1, sum(draws)))
    found = drawn(sizes, [Segment(1, {}, draws, updates)], 2 * updates)
    for pool, (size, count) in enumerate(zip(sizes, draws, strict=True)):
        ranks = [rank for own, rank in found if own == pool]
        assert len(ranks) == 2 * count
        passes = [ranks[start : start + size] for start in range(0, len(ranks), size)]
        assert all(len(set(each)) == len(each) for each in passes)


def test_a_later_segment_goes_on_with_each_walk_and_changes_no_earlier_step():
    first, second = Segment(1, {}, [640], 64), Segment(33, {}, [320, 50], 37)
    found = drawn([640, 50], [first, second], 69)
    assert sorted(found) == [*((0, n) for n in range(640)), *((1, n) for n in range(50))]
    cut_short = [first, Segment(20, {}, [5, 5], 2)]
    for alone, before in zip(window_at([first], 19, 2), window_at(cut_short, 19, 2), strict=True):
        assert list(alone) == list(before)


@pytest.mark.parametrize("count", [0, 3, 500])  # Few spans are read one by one, and many at once.
def test_a_file_gives_the_spans_that_an_array_would(tmp_path, count):
    random = np.random.default_rng(0)
    (array := random.integers(0, 60_000, 50_000).astype("<u2")).tofile(tmp_path / "ids")
    starts, lengths = random.integers(0, 49_980, count), random.integers(1, 20, count)
    file = ArrayFile.open(tmp_path / "ids", "<u2")
    expected = itertools.chain(*(array[s : s + n] for s, n in zip(starts, lengths, strict=True)))
    assert file.spans(starts, lengths).tolist() == list(expected)
    with pytest.raises(NmtError, match="cut short"):
        file.between(49_000, 50_001)
